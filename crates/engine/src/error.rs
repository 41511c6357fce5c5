//! What went wrong, where, and what to do next. This file has the one table of SQLSTATEs.

use std::fmt;

use bergsql_syntax::{ErrorKind, Position, SyntaxError};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Syntax,
    InvalidQuery,
    InvalidOption,
    InvalidData,
    InvalidText,
    BadFile,
    NoSuchFile,
    OutOfRange,
    DivisionByZero,
    NullInRequired,
    NoSuchNamespace,
    NoSuchTable,
    NoSuchColumn,
    NoSuchFunction,
    AmbiguousColumn,
    ColumnExists,
    NoSuchSetting,
    NamespaceExists,
    TableExists,
    NamespaceNotEmpty,
    NoSuchCursor,
    CursorExists,
    NoSuchSavepoint,
    NoTransaction,
    ReadOnly,
    Forbidden,
    Cancelled,
    Assertion,
    TooLarge,
    TooComplex,
    Unsupported,
    Conflict,
    /// A conflict after which the statement can be planned again.
    Stale,
    Cardinality,
    OutcomeUnknown,
    /// The commit landed, and something after it failed.
    AfterCommit,
    Io,
    Damaged,
    OutOfMemory,
    Config,
    Internal,
}

impl Kind {
    fn of_storage(error: &bergsql_storage::Error) -> Self {
        if error.source.kind() == std::io::ErrorKind::PermissionDenied { Self::Forbidden } else { Self::Io }
    }
}

#[derive(Debug, Clone)]
pub struct Error {
    pub(crate) kind: Kind,
    message: String,
    hint: Option<String>,
    position: Option<Position>,
    /// The name of a table that was not found, until the hint for it has been worked out.
    pub(crate) missing: Option<Box<bergsql_syntax::Name>>,
}

impl Error {
    pub(crate) fn new(kind: Kind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), hint: None, position: None, missing: None }
    }

    pub(crate) fn with_hint(self, hint: impl Into<Option<String>>) -> Self {
        Self { hint: hint.into().or(self.hint), ..self }
    }

    /// Keeps a position that is already known, since the innermost is the most exact.
    pub(crate) fn at(self, position: Position) -> Self {
        Self { position: self.position.or(Some(position)), ..self }
    }

    /// For an error in text that the statement holds as a string, whose own positions mean nothing here.
    pub(crate) fn only_at(self, position: Position) -> Self {
        Self { position: Some(position), ..self }
    }

    /// For the failure of a statement that writes.
    pub(crate) fn saying_what_changed(self) -> Self {
        match self.kind {
            Kind::OutcomeUnknown | Kind::AfterCommit | Kind::Internal => self,
            _ => Self { hint: self.hint.or(Some("nothing was changed".into())), ..self },
        }
    }

    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    pub fn position(&self) -> Option<Position> {
        self.position
    }

    pub fn sqlstate(&self) -> &'static str {
        match self.kind {
            Kind::Syntax => "42601",
            Kind::InvalidQuery => "42000",
            Kind::InvalidOption => "22023",
            Kind::InvalidData => "22000",
            Kind::InvalidText => "22P02",
            Kind::BadFile => "22P04",
            Kind::NoSuchFile => "58P01",
            Kind::OutOfRange => "22003",
            Kind::DivisionByZero => "22012",
            Kind::NullInRequired => "23502",
            Kind::NoSuchNamespace => "3F000",
            Kind::NoSuchTable => "42P01",
            Kind::NoSuchColumn => "42703",
            Kind::NoSuchFunction => "42883",
            Kind::AmbiguousColumn => "42702",
            Kind::ColumnExists => "42701",
            Kind::NoSuchSetting => "42704",
            Kind::NamespaceExists => "42P06",
            Kind::TableExists => "42P07",
            Kind::NamespaceNotEmpty => "2BP01",
            Kind::NoSuchCursor => "34000",
            Kind::CursorExists => "42P03",
            Kind::NoSuchSavepoint => "3B001",
            Kind::NoTransaction => "25P01",
            Kind::ReadOnly => "25006",
            Kind::Forbidden => "42501",
            Kind::Cancelled => "57014",
            Kind::Assertion => "P0004",
            Kind::TooLarge => "54000",
            Kind::TooComplex => "54001",
            Kind::Unsupported => "0A000",
            Kind::Conflict | Kind::Stale => "40001",
            Kind::Cardinality => "21000",
            Kind::OutcomeUnknown => "40003",
            Kind::AfterCommit | Kind::Io => "58030",
            Kind::Damaged => "XX001",
            Kind::OutOfMemory => "53200",
            Kind::Config => "F0000",
            Kind::Internal => "XX000",
        }
    }
}

/// Points the error of a result at a place in the statement.
pub(crate) trait At<T> {
    fn at(self, position: Position) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, position: Position) -> Result<T> {
        self.map_err(|error| error.into().at(position))
    }
}

/// A hint that names the candidate nearest to `wanted`, if any is near.
pub(crate) fn did_you_mean(wanted: &str, candidates: impl IntoIterator<Item = String>) -> Option<String> {
    let likeness = |candidate: &str| {
        strsim::normalized_damerau_levenshtein(&wanted.to_lowercase(), &candidate.to_lowercase())
    };
    let rated = candidates.into_iter().map(|candidate| (likeness(&candidate), candidate));
    let nearest = rated.filter(|(likeness, _)| *likeness >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, candidate)| format!("did you mean {candidate}?"))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<SyntaxError> for Error {
    fn from(SyntaxError { kind, message, hint, position }: SyntaxError) -> Self {
        let kind = match kind {
            ErrorKind::Syntax => Kind::Syntax,
            ErrorKind::InvalidValue => Kind::InvalidOption,
            ErrorKind::DuplicateColumn => Kind::ColumnExists,
            ErrorKind::TooComplex => Kind::TooComplex,
            ErrorKind::Unsupported => Kind::Unsupported,
        };
        Self { kind, message, hint, position, missing: None }
    }
}

impl From<bergsql_catalog::Error> for Error {
    fn from(error: bergsql_catalog::Error) -> Self {
        use bergsql_catalog::Error::*;
        let kind = match &error {
            NoSuchNamespace(_) => Kind::NoSuchNamespace,
            NoSuchTable(_) => Kind::NoSuchTable,
            NamespaceExists(_) => Kind::NamespaceExists,
            TableExists(_) => Kind::TableExists,
            NamespaceNotEmpty(_) => Kind::NamespaceNotEmpty,
            TableChanged(_) => Kind::Conflict,
            InvalidName(_) | InvalidChange(_) => Kind::InvalidOption,
            Damaged { .. } => Kind::Damaged,
            Storage(cause) => Kind::of_storage(cause),
            Database { .. } | Service { .. } | Protocol { .. } => Kind::Io,
            Unsupported(_) => Kind::Unsupported,
            Settings { .. } => Kind::Config,
            UnknownKey { key, .. } => {
                let hint = did_you_mean(key, bergsql_catalog::KEYS.split(' ').map(String::from));
                return Self::new(Kind::Config, error).with_hint(hint);
            }
        };
        Self::new(kind, error)
    }
}

impl From<bergsql_datafile::Error> for Error {
    fn from(error: bergsql_datafile::Error) -> Self {
        use bergsql_datafile::Error::*;
        let kind = match &error {
            Storage(cause) => Kind::of_storage(cause),
            Damaged { .. } => Kind::Damaged,
            Unsupported(_) => Kind::Unsupported,
            NullInRequired(_) => Kind::NullInRequired,
            InvalidValue { .. } => Kind::InvalidData,
            InvalidProperty { .. } => Kind::InvalidOption,
            Encoding(_) => Kind::Internal,
        };
        Self::new(kind, error)
    }
}

impl From<bergsql_load::Error> for Error {
    fn from(error: bergsql_load::Error) -> Self {
        use bergsql_load::Error::*;
        let message = error.to_string();
        let (kind, hint) = match error {
            DataFile(error) => return error.into(),
            Arrow(error) => return error.into(),
            Storage(cause) => (Kind::of_storage(&cause), None),
            NoFiles(_) => (Kind::NoSuchFile, None),
            File { hint, .. } => (Kind::BadFile, hint),
            Row(reject) => {
                let kind = match (&reject.column, &reject.value) {
                    (_, Some(_)) => Kind::InvalidText,
                    _ if reject.reason.contains("NOT NULL") => Kind::NullInRequired,
                    _ => Kind::BadFile,
                };
                (kind, reject.hint.map(String::from))
            }
        };
        Self::new(kind, message).with_hint(hint)
    }
}

impl From<bergsql_table::Error> for Error {
    fn from(error: bergsql_table::Error) -> Self {
        use bergsql_table::Error::*;
        let message = error.to_string();
        let (kind, hint) = match error {
            Catalog(error) => return error.into(),
            DataFile(error) => return error.into(),
            Source(cause) => {
                return cause.downcast().map_or_else(|other| Self::new(Kind::Internal, other), |ours| *ours);
            }
            Partial { committed_files, cause } => {
                let hint = format!(
                    "the rewrite of {committed_files} files was committed before this, and the table is whole"
                );
                return Self::from(*cause).with_hint(hint);
            }
            Storage(cause) => (Kind::of_storage(&cause), None),
            Spill(_) => (Kind::Io, Some("--spill-dir names another folder".into())),
            Stale(_) => {
                (Kind::Stale, Some("nothing was changed; run the statement or its transaction again".into()))
            }
            Damaged { .. } => (Kind::Damaged, None),
            Invalid { hint, .. } => (Kind::InvalidOption, hint),
            ColumnExists(_) => (Kind::ColumnExists, None),
            NoSuchColumn(_) => (Kind::NoSuchColumn, None),
            Unsupported(_) => (Kind::Unsupported, None),
            Conflict(_) => (Kind::Conflict, Some("nothing was changed; run the statement again".into())),
            OutcomeUnknown(_) => (
                Kind::OutcomeUnknown,
                Some("no file was deleted; look at table_history() before you run it again".into()),
            ),
            CleanUp { .. } => {
                (Kind::AfterCommit, Some("the table is whole, and those files only take up space".into()))
            }
            Internal(_) | Unsorted => (Kind::Internal, None),
        };
        Self::new(kind, message).with_hint(hint)
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        use DataFusionError::*;
        let root = error.find_root();
        let mut converted = match root {
            External(cause) => {
                return cause.downcast_ref().cloned().unwrap_or_else(|| Self::new(Kind::Internal, cause));
            }
            SchemaError(cause, _) => Self::from(&**cause),
            ArrowError(cause, _) => Self::from(&**cause),
            SQL(..) => Self::new(Kind::Syntax, root.message()),
            // The rest of this message is a dump of DataFusion's structures.
            NotImplemented(message)
                if message.starts_with("Physical plan does not support logical expression") =>
            {
                Self::new(
                    Kind::Unsupported,
                    "this kind of subquery or lateral reference is not supported in this place",
                )
                .with_hint("write it as a join, or put unnest() in the select list".to_owned())
            }
            NotImplemented(message) => Self::new(Kind::Unsupported, format!("not supported: {message}")),
            // A call that fits no signature is the user's to mend, whatever came before.
            Plan(message)
                if let Some(at) =
                    message.find("No function matches").or(message.find("Invalid function")) =>
            {
                Self::new(Kind::NoSuchFunction, &message[at..])
            }
            Plan(message) => Self::new(Kind::InvalidQuery, message),
            Execution(message) if message.contains("more than one row") => {
                Self::new(Kind::Cardinality, message)
            }
            Execution(message) => Self::new(Kind::InvalidData, message),
            ResourcesExhausted(message) => {
                Self::new(Kind::OutOfMemory, message).with_hint("raise --memory-limit".to_owned())
            }
            IoError(cause) => Self::new(Kind::Io, cause),
            // DataFusion would ask for a report to its own tracker.
            Internal(message) => Self::new(Kind::Internal, message),
            other => Self::new(Kind::Internal, other.strip_backtrace()),
        };
        if let Some(start) = error.diagnostic().and_then(|diagnostic| diagnostic.span).map(|span| span.start)
        {
            converted.position = (start.line > 0)
                .then_some(Position { line: start.line as usize, column: start.column as usize });
        }
        converted
    }
}

impl From<&SchemaError> for Error {
    fn from(error: &SchemaError) -> Self {
        match error {
            SchemaError::FieldNotFound { field, valid_fields } => {
                let hint = did_you_mean(&field.name, valid_fields.iter().map(|column| column.name.clone()));
                Self::new(Kind::NoSuchColumn, format!("column \"{}\" does not exist", field.flat_name()))
                    .with_hint(hint)
            }
            SchemaError::AmbiguousReference { .. } => Self::new(Kind::AmbiguousColumn, error),
            _ => Self::new(Kind::InvalidQuery, error),
        }
    }
}

impl From<&ArrowError> for Error {
    fn from(error: &ArrowError) -> Self {
        match error {
            ArrowError::DivideByZero => Self::new(Kind::DivisionByZero, "division by zero"),
            ArrowError::ArithmeticOverflow(_) => Self::new(Kind::OutOfRange, error),
            ArrowError::CastError(message) if message.starts_with("Cannot cast string") => {
                Self::new(Kind::InvalidText, message)
            }
            ArrowError::CastError(message)
            | ArrowError::ParseError(message)
            | ArrowError::InvalidArgumentError(message) => Self::new(Kind::InvalidData, message),
            other => Self::new(Kind::InvalidData, other),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::from(&error)
    }
}

impl From<Error> for bergsql_table::Error {
    fn from(error: Error) -> Self {
        Self::Source(Box::new(error))
    }
}

/// Our errors travel through DataFusion's operators, and come out as they went in.
impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}
