//! Calls to Glue's JSON API.

use std::{env, io};

use bergsql_storage::{Aws, Failure, Network, Repeat, Settings, invalid};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::{Error, Result};

pub(super) struct Client {
    pub catalog: String,
    pub settings: Settings,
    network: Network,
    aws: Aws,
    endpoint: Option<String>,
    region: OnceCell<String>,
}

impl Client {
    pub fn new(catalog: &str, settings: &Settings, network: Network) -> io::Result<Self> {
        let from_environment =
            ["AWS_ENDPOINT_URL_GLUE", "AWS_ENDPOINT_URL"].into_iter().find_map(|name| env::var(name).ok());
        let fallback = Settings::from_iter(from_environment.map(|url| ("glue.endpoint".into(), url)));
        Ok(Self {
            catalog: catalog.into(),
            settings: settings.clone(),
            network,
            aws: Aws::new(settings, &["glue", "client"])?,
            endpoint: fallback.overridden_by(settings).url("glue.endpoint")?.map(String::from),
            region: OnceCell::new(),
        })
    }

    pub fn misconfigured(&self, problem: io::Error) -> Error {
        Error::Settings { catalog: self.catalog.clone(), problem }
    }

    pub async fn call(&self, operation: &str, mut body: Value) -> Result<Value> {
        if let Some(id) = self.settings.get("glue.id") {
            body["CatalogId"] = id.into();
        }
        let signed = async {
            let region = self.region.get_or_try_init(|| self.aws.region(None, true)).await?;
            let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
            let request = http::Request::post(
                self.endpoint.clone().unwrap_or(format!("https://glue.{region}.{domain}/")),
            )
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", format!("AWSGlue.{operation}"));
            let mut request = request
                .body(body.to_string().into())
                .map_err(|_| invalid("glue.endpoint is not an address"))?;
            self.aws.sign(&mut request, "glue", region).await.map(|()| request)
        };
        let request = signed.await.map_err(|problem| self.misconfigured(problem))?;
        let repeat = if operation.starts_with("Get") { Repeat::Freely } else { Repeat::IfUnheard };
        let answer = self.network.send(request, repeat).await.map_err(|failure| Error::Service {
            catalog: self.catalog.clone(),
            advice: advice(&failure),
            failure: failure.into(),
        })?;
        let json = if answer.body().is_empty() { b"{}" } else { &answer.body()[..] };
        serde_json::from_slice(json).map_err(|_| Error::Protocol {
            catalog: self.catalog.clone(),
            cause: "it is not JSON; check glue.endpoint".into(),
        })
    }

    /// The items under `key` on all pages.
    pub async fn list(&self, operation: &str, mut body: Value, key: &str) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        loop {
            let page = self.call(operation, body.clone()).await?;
            items.extend(page[key].as_array().into_iter().flatten().cloned());
            match page["NextToken"].as_str().filter(|token| !token.is_empty() && body["NextToken"] != *token)
            {
                Some(token) => body["NextToken"] = token.into(),
                None => return Ok(items),
            }
        }
    }
}

fn advice(failure: &Failure) -> &'static str {
    match failure.code.as_str() {
        _ if failure.status.is_none() => "check glue.region and glue.endpoint",
        "UnrecognizedClientException" | "InvalidClientTokenId" => {
            "check glue.access-key-id, or the AWS credentials"
        }
        "InvalidSignatureException" | "SignatureDoesNotMatch" => {
            "check glue.secret-access-key and glue.region"
        }
        "ExpiredTokenException" => "check glue.session-token",
        _ if failure.has_status(&[401, 403]) => {
            "check the credentials (glue.access-key-id and glue.secret-access-key) and what they allow"
        }
        "" if failure.has_status(&[400, 404, 405]) => "check glue.endpoint",
        _ => "",
    }
}
