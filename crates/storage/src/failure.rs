//! Why a request failed, in words that hold no secret.
//!
//! Servers echo requests in their errors: S3 repeats the session token with every wrong signature. So only
//! the code and the message are kept, and whatever we sent as a secret is taken out of those.

use std::error::Error;
use std::fmt;

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use object_store::client::{HttpError, HttpErrorKind, HttpRequest};
use serde_json::Value;
use url::form_urlencoded;

use crate::Settings;

const MAX_MESSAGE_CHARS: usize = 500;
/// Taking out anything shorter would only garble the message.
const MIN_SECRET_BYTES: usize = 6;
const SECRET_HEADERS: [&str; 3] =
    ["authorization", "x-amz-security-token", "x-amz-server-side-encryption-customer-key"];

#[derive(Debug, Clone)]
pub struct Failure {
    /// With its port.
    pub host: String,
    /// `None` if there was no answer.
    pub status: Option<StatusCode>,
    /// The service's own name for the error, or nothing.
    pub code: String,
    pub message: String,
    /// Where S3 says that the bucket is.
    pub(crate) region: Option<String>,
    was_sent: bool,
    /// The answer to a HEAD has no body, and so no code.
    pub(crate) is_head: bool,
}

pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub fn in_settings(settings: &Settings) -> Self {
        Self(settings.secrets().map(String::from).collect())
    }

    pub fn of(settings: &Settings, request: &HttpRequest) -> Self {
        let Self(mut all) = Self::in_settings(settings);
        let headers = SECRET_HEADERS.iter().filter_map(|name| request.headers().get(*name)?.to_str().ok());
        all.extend(headers.filter_map(|value| value.rsplit(' ').next()).map(String::from));
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        all.extend(query.filter(|(key, _)| key == "sig").map(|(_, signature)| signature.into()));
        Self(all)
    }

    pub fn taken_out_of(&self, text: &str) -> String {
        let encoded =
            |secret: &String| [secret.clone(), form_urlencoded::byte_serialize(secret.as_bytes()).collect()];
        let secrets = self.0.iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES).flat_map(encoded);
        let text = secrets.fold(text.to_owned(), |text, secret| text.replace(&secret, "***"));
        text.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_MESSAGE_CHARS).collect()
    }
}

/// `error` and what led to it, outermost first.
pub(crate) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

impl Failure {
    fn new(request: &HttpRequest, message: String, was_sent: bool) -> Self {
        let host = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        Self {
            host,
            status: None,
            code: String::new(),
            message,
            region: None,
            was_sent,
            is_head: request.method() == Method::HEAD,
        }
    }

    pub(crate) fn answered(request: &HttpRequest, response: &Response<Bytes>, secrets: &Secrets) -> Self {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let body = String::from_utf8_lossy(response.body());
        let json: Value = serde_json::from_str(&body).unwrap_or_default();
        let field = |paths: &[&str]| paths.iter().find_map(|path| json.pointer(path)?.as_str());
        let element = |name| Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        // Iceberg's errors, Amazon's and OAuth2's in JSON, and those of the three stores in XML.
        let code = field(&["/error/type", "/__type", "/error"]).or(element("Code"));
        let code = code.or(header("x-ms-error-code")).or(header("x-amzn-errortype")).unwrap_or_default();
        let code = code.rsplit('#').next().and_then(|code| code.split(':').next()).unwrap_or_default();
        let message =
            field(&["/error/message", "/message", "/Message", "/error_description"]).or(element("Message"));
        let message = message.or((!body.trim_start().starts_with('<')).then_some(&body)).unwrap_or_default();
        Self {
            status: Some(response.status()),
            code: secrets.taken_out_of(code),
            region: header("x-amz-bucket-region").or(element("Region")).map(String::from),
            ..Self::new(request, secrets.taken_out_of(message), true)
        }
    }

    pub(crate) fn unanswered(request: &HttpRequest, error: &HttpError) -> Self {
        let never_connected = error.kind() == HttpErrorKind::Connect
            || causes(error).any(|cause| cause.downcast_ref().is_some_and(reqwest::Error::is_connect));
        let message = match error.kind() {
            HttpErrorKind::Timeout if never_connected => "timed out after network.connect-timeout-ms".into(),
            HttpErrorKind::Timeout => "timed out after network.timeout-ms".into(),
            _ => causes(error).last().map(ToString::to_string).unwrap_or_default(),
        };
        Self::new(request, message, !never_connected)
    }

    pub fn has_status(&self, statuses: &[u16]) -> bool {
        self.status.is_some_and(|status| statuses.contains(&status.as_u16()))
    }

    /// Whether the service may have carried the request out, or may yet.
    pub fn may_have_happened(&self) -> bool {
        self.was_sent && self.status.is_none_or(|status| status.is_server_error())
            || self.has_status(&[408])
            || self.code == "OperationTimeoutException"
    }

    pub(crate) fn is_passing(&self) -> bool {
        self.status.is_none()
            || self.has_status(&[408, 429, 500, 502, 503, 504])
            || ["ThrottlingException", "RequestTimeout"].contains(&self.code.as_str())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "{} answered {}", self.host, status.as_u16())?,
            None if self.was_sent => write!(f, "{} did not answer", self.host)?,
            None => write!(f, "cannot connect to {}", self.host)?,
        }
        let mut details = [&self.code, &self.message].into_iter().filter(|detail| !detail.is_empty());
        details.try_for_each(|detail| write!(f, ": {}", detail.trim_end_matches('.')))
    }
}

impl Error for Failure {}
