use bergsql_storage::Location;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] bergsql_storage::Error),
    #[error("data file {location} is damaged: {cause}")]
    Damaged { location: Location, cause: String },
    #[error("{0}")]
    Unsupported(String),
    #[error("null value in column \"{0}\", which is NOT NULL")]
    NullInRequired(String),
    #[error("invalid value for column \"{column}\": {cause}")]
    InvalidValue { column: String, cause: String },
    #[error("table property '{key}' is '{value}', but must be {expected}")]
    InvalidProperty { key: String, value: String, expected: &'static str },
    #[error("cannot encode Parquet: {0}")]
    Encoding(#[from] parquet::errors::ParquetError),
}

impl Error {
    pub(crate) fn damaged(location: &Location, cause: impl ToString) -> Self {
        Self::Damaged { location: location.clone(), cause: cause.to_string() }
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Encoding(error.into())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Encoding(parquet::errors::ParquetError::External(error.into()))
    }
}
