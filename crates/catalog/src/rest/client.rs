//! Requests to a REST catalog: headers, bearer tokens, OAuth2 and signatures.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bergsql_storage::{Aws, Expiring, Failure, Network, Renewing, Repeat, Request, Settings, invalid};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::form_urlencoded;

use crate::{Error, Result};

const DELEGATION: &str = "x-iceberg-access-delegation";

#[derive(Clone)]
pub(super) struct Client {
    pub catalog: String,
    pub settings: Settings,
    pub network: Network,
    /// Without a closing slash.
    pub uri: String,
    headers: HeaderMap,
    /// One that the user or the server has given us.
    token: Option<HeaderValue>,
    login: Option<Arc<Login>>,
    signer: Option<Arc<Aws>>,
}

/// OAuth2's client credentials flow.
struct Login {
    url: String,
    form: String,
    /// The server is the catalog itself, and so gets the catalog's headers.
    is_own: bool,
    token: Renewing<HeaderValue>,
}

#[derive(Deserialize)]
struct Issued {
    access_token: String,
    expires_in: Option<Value>,
}

fn bearer(token: &str) -> io::Result<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| invalid("a token cannot be sent in a header"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn uri_in(settings: &Settings) -> io::Result<String> {
    let uri = settings
        .url("uri")?
        .filter(|uri| uri.query().is_none())
        .ok_or_else(|| invalid("it needs a uri, without a query"))?;
    Ok(uri.as_str().trim_end_matches('/').replace('|', "%7C"))
}

fn headers_in(settings: &Settings) -> io::Result<HeaderMap> {
    let mut headers = HeaderMap::from_iter([
        (ACCEPT, HeaderValue::from_static("application/json")),
        (HeaderName::from_static(DELEGATION), HeaderValue::from_static("vended-credentials")),
    ]);
    for (name, value) in settings.below("header.") {
        let parsed = HeaderName::try_from(name)
            .ok()
            .zip(HeaderValue::try_from(value).ok().filter(|_| value.is_ascii()));
        match parsed.ok_or_else(|| invalid(format!("header.{name} cannot be sent as a header")))? {
            (name, value) if value.is_empty() => headers.remove(name),
            (name, value) => headers.insert(name, value),
        };
    }
    Ok(headers)
}

impl Login {
    fn new(settings: &Settings, uri: &str) -> io::Result<Option<Self>> {
        let Some(credential) = settings.get("credential").map(str::trim) else { return Ok(None) };
        let (id, secret) =
            credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
        let fields = [
            ("grant_type", Some("client_credentials")),
            ("client_id", id),
            ("client_secret", Some(secret)),
            ("scope", settings.get("scope").or(Some("catalog"))),
            ("audience", settings.get("audience")),
            ("resource", settings.get("resource")),
        ];
        let fields = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let url = settings.url("oauth2-server-uri")?.map_or(format!("{uri}/v1/oauth/tokens"), String::from);
        Ok(Some(Self { is_own: url.starts_with(&format!("{uri}/")), url, form, token: Renewing::new(None) }))
    }
}

impl Client {
    pub fn new(catalog: &str, settings: &Settings) -> io::Result<Self> {
        let (uri, is_signed) = (uri_in(settings)?, settings.flag("rest.sigv4-enabled")? == Some(true));
        settings.token("rest.signing-name")?;
        Ok(Self {
            catalog: catalog.into(),
            settings: settings.clone(),
            network: Network::new(settings)?,
            headers: headers_in(settings)?,
            token: settings.token("token")?.map(bearer).transpose()?,
            login: Login::new(settings, &uri)?.map(Arc::new),
            signer: is_signed
                .then(|| Aws::new(settings, &["rest", "client", "s3"]))
                .transpose()?
                .map(Arc::new),
            uri,
        })
    }

    /// With the settings that the server has added to. The way of logging in stays the user's.
    pub fn configured(&self, settings: Settings) -> io::Result<Self> {
        Ok(Self { uri: uri_in(&settings)?, headers: headers_in(&settings)?, settings, ..self.clone() })
    }

    /// For a table that the server has given a token of its own.
    pub fn with_token(&self, token: &str) -> Result<Self> {
        Ok(Self {
            token: Some(bearer(token).map_err(|cause| self.misled(cause))?),
            login: None,
            ..self.clone()
        })
    }

    pub fn misled(&self, cause: impl ToString) -> Error {
        Error::Protocol { catalog: self.catalog.clone(), cause: cause.to_string() }
    }

    pub fn misconfigured(&self, problem: io::Error) -> Error {
        Error::Settings { catalog: self.catalog.clone(), problem }
    }

    /// The parser's words are left out, since they can quote a credential.
    pub fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T> {
        serde_json::from_slice(json).map_err(|error| match error.is_data() {
            true => {
                self.misled(format!("a field at column {} is missing or of the wrong type", error.column()))
            }
            false => self.misled("it is not JSON; check uri"),
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.parse(&self.send(Method::GET, path, None).await?)
    }

    /// `path` follows `/v1/`. A request that changes something is sent again only if it certainly was not heard.
    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Bytes> {
        let repeat = if method.is_safe() { Repeat::Freely } else { Repeat::IfUnheard };
        let mut outcome = self.network.send(self.request(&method, path, body).await?, repeat).await;
        if let (Err(failure), Some(login)) = (&outcome, &self.login)
            && failure.has_status(&[401, 419])
        {
            login.token.forget().await;
            outcome = self.network.send(self.request(&method, path, body).await?, repeat).await;
        }
        outcome.map(http::Response::into_body).map_err(|failure| {
            let advice = self.advice(&failure);
            Error::Service { catalog: self.catalog.clone(), failure: failure.into(), advice }
        })
    }

    fn advice(&self, failure: &Failure) -> &'static str {
        match failure.status.map(|status| status.as_u16()) {
            None | Some(300..=399) => "check uri",
            Some(401 | 403) if self.signer.is_some() => {
                "check the AWS credentials, rest.signing-name and rest.signing-region"
            }
            Some(401 | 403 | 419) if self.login.is_some() => {
                "check credential and scope, and what they allow"
            }
            Some(401 | 403 | 419) if self.token.is_some() => "check token, and what it allows",
            Some(401 | 403) => "set token, credential or rest.sigv4-enabled",
            Some(_) => "",
        }
    }

    fn bare_request(&self, method: &Method, url: &str, body: String) -> Result<Request> {
        let request = http::Request::builder().method(method).uri(url).body(body.into());
        request.map_err(|_| {
            self.misconfigured(invalid("uri, prefix and the names in the statement do not make an address"))
        })
    }

    async fn request(&self, method: &Method, path: &str, body: Option<&Value>) -> Result<Request> {
        let url = format!("{}/v1/{path}", self.uri);
        let mut request = self.bare_request(method, &url, body.map(Value::to_string).unwrap_or_default())?;
        let token = match &self.login {
            Some(login) => Some(login.token.get(self.log_in(login)).await?),
            None => self.token.clone(),
        };
        let headers = request.headers_mut();
        headers.clone_from(&self.headers);
        headers.extend(body.map(|_| (CONTENT_TYPE, HeaderValue::from_static("application/json"))));
        // The signature takes the place of the token, which moves to where Java's client puts it.
        let place = if self.signer.is_some() {
            HeaderName::from_static("original-authorization")
        } else {
            AUTHORIZATION
        };
        headers.extend(token.map(|token| (place, token)));
        if let Some(signer) = &self.signer {
            let sign = async {
                let region = signer.region(self.settings.get("rest.signing-region"), true).await?;
                signer
                    .sign(
                        &mut request,
                        self.settings.token("rest.signing-name")?.unwrap_or("execute-api"),
                        &region,
                    )
                    .await
            };
            sign.await.map_err(|problem| self.misconfigured(problem))?;
        }
        Ok(request)
    }

    /// Never fails in a way that could be taken for the outcome of the request that the token is for.
    async fn log_in(&self, login: &Login) -> Result<Expiring<HeaderValue>> {
        let failed = |cause: String| self.misconfigured(io::Error::other(format!("cannot log in: {cause}")));
        let mut request = self.bare_request(&Method::POST, &login.url, login.form.clone())?;
        if login.is_own {
            request.headers_mut().clone_from(&self.headers);
        }
        request
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        let answer = self.network.send(request, Repeat::Freely).await.map_err(|failure| {
            let settings = match (failure.has_status(&[400, 401, 403]), login.is_own) {
                (true, _) => "credential and scope",
                (false, true) => "uri, or set oauth2-server-uri",
                (false, false) => "oauth2-server-uri",
            };
            failed(format!("{failure}; check {settings}"))
        })?;
        let issued: Issued = serde_json::from_slice(answer.body())
            .map_err(|_| failed("the answer has no token; check oauth2-server-uri".into()))?;
        // Some servers send the number as a string.
        let seconds = issued
            .expires_in
            .and_then(|life| life.as_u64().or(life.as_str().and_then(|text| text.parse().ok())));
        let expiry = seconds.and_then(|seconds| SystemTime::now().checked_add(Duration::from_secs(seconds)));
        Ok((bearer(&issued.access_token).map_err(|cause| failed(cause.to_string()))?, expiry))
    }
}
