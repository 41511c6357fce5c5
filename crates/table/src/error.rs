use bergsql_storage::Location;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Catalog(#[from] bergsql_catalog::Error),
    #[error(transparent)]
    Storage(#[from] bergsql_storage::Error),
    #[error(transparent)]
    DataFile(#[from] bergsql_datafile::Error),
    /// `what` is the kind of file.
    #[error("{what} {location} is damaged: {cause}")]
    Damaged { what: &'static str, location: Location, cause: String },
    /// The request breaks a rule.
    #[error("{message}")]
    Invalid { message: String, hint: Option<String> },
    #[error("column \"{0}\" does not exist")]
    NoSuchColumn(String),
    #[error("there is already a column named \"{0}\"")]
    ColumnExists(String),
    #[error("{0}")]
    Unsupported(String),
    /// Another writer got in the way. Nothing changed, and the statement can be run again.
    #[error("{0}")]
    Conflict(String),
    /// Another writer changed what the statement read. Nothing changed, and it can be planned again.
    #[error("{0}")]
    Stale(String),
    /// A file is not in the order that its manifest entry claims.
    #[error("a data file is not sorted as it claims")]
    Unsorted,
    /// The rows that were to be written could not be produced.
    #[error("{0}")]
    Source(Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot use the spill folder: {0}")]
    Spill(#[from] std::io::Error),
    /// Earlier batches of the job landed.
    #[error("{cause}")]
    Partial { committed_files: u64, cause: Box<Error> },
    #[error("outcome unknown: the commit may have landed, or may yet: {0}")]
    OutcomeUnknown(bergsql_catalog::Error),
    /// The commit landed.
    #[error("{failures} files that the table no longer needs could not be deleted: {first}")]
    CleanUp { failures: usize, first: bergsql_storage::Error },
    /// A safety check caught a fault of ours before the commit.
    #[error("internal error: {0}")]
    Internal(String),
}

impl Error {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid { message: message.into(), hint: None }
    }

    pub fn invalid_with_hint(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Invalid { message: message.into(), hint: Some(hint.into()) }
    }
}

impl From<iceberg::Error> for Error {
    fn from(error: iceberg::Error) -> Self {
        Self::invalid(error.message())
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Internal(error.to_string())
    }
}
