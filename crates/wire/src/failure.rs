//! What can stop a message from being handled, and how the client is told.

use arrow::error::ArrowError;
use pgwire::error::ErrorInfo;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// The SQLSTATEs that the endpoint itself raises. The engine has its own.
pub(crate) mod sqlstate {
    pub(crate) const SUCCESS: &str = "00000";
    pub(crate) const PROTOCOL_VIOLATION: &str = "08P01";
    pub(crate) const FEATURE_NOT_SUPPORTED: &str = "0A000";
    pub(crate) const DATA_EXCEPTION: &str = "22000";
    pub(crate) const INVALID_TEXT: &str = "22P02";
    pub(crate) const INVALID_BINARY: &str = "22P03";
    pub(crate) const BAD_COPY_FORMAT: &str = "22P04";
    pub(crate) const IN_FAILED_TRANSACTION: &str = "25P02";
    pub(crate) const UNKNOWN_STATEMENT: &str = "26000";
    pub(crate) const LOGIN_REFUSED: &str = "28000";
    pub(crate) const INVALID_PASSWORD: &str = "28P01";
    pub(crate) const UNKNOWN_PORTAL: &str = "34000";
    pub(crate) const SYNTAX_ERROR: &str = "42601";
    pub(crate) const DUPLICATE_PORTAL: &str = "42P03";
    pub(crate) const DUPLICATE_STATEMENT: &str = "42P05";
    pub(crate) const TOO_MANY_CONNECTIONS: &str = "53300";
    pub(crate) const TOO_LARGE: &str = "54000";
    pub(crate) const TOO_MANY_COLUMNS: &str = "54011";
    pub(crate) const WRONG_STATE: &str = "55000";
    pub(crate) const CANCELED: &str = "57014";
    pub(crate) const SHUTDOWN: &str = "57P01";
}

pub(crate) enum Failure {
    /// The client is told, and may go on.
    Error(Box<ErrorInfo>),
    /// Nobody is left to tell.
    Disconnected,
}

impl Failure {
    pub(crate) fn new(code: &str, message: impl AsRef<str>) -> Self {
        Self::Error(Box::new(report("ERROR", code, message.as_ref())))
    }

    pub(crate) fn with_hint(mut self, hint: Option<&str>) -> Self {
        if let Self::Error(info) = &mut self {
            info.hint = hint.map(c_string);
        }
        self
    }
}

pub(crate) fn report(severity: &str, code: &str, message: &str) -> ErrorInfo {
    let mut info = ErrorInfo::new(severity.to_owned(), code.to_owned(), c_string(message));
    info.severity_nonlocalized = Some(severity.to_owned());
    info
}

/// Messages and column names can quote data, and a zero byte in one would end the protocol's field early.
pub(crate) fn c_string(text: &str) -> String {
    text.replace('\0', "\\0")
}

impl From<std::io::Error> for Failure {
    fn from(_: std::io::Error) -> Self {
        Self::Disconnected
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        Self::new(sqlstate::DATA_EXCEPTION, format!("cannot send the result: {error}"))
    }
}
