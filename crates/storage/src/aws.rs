//! Who we are to Amazon: keys from the settings, or else whatever its SDK's chain finds.

use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use object_store::CredentialProvider;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequest;
use tokio::sync::OnceCell;

use crate::failure::{Secrets, causes};
use crate::{Patience, Renewing, Settings, invalid};

const FALLBACK_REGION: &str = "us-east-1";

pub struct Aws {
    settings: Settings,
    /// The first parts of the keys that count, best first.
    services: &'static [&'static str],
    keys: Option<Arc<AwsCredential>>,
    chain: OnceCell<(Option<Region>, Option<SharedCredentialsProvider>)>,
    found: Renewing<Arc<AwsCredential>>,
}

impl fmt::Debug for Aws {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.services.fmt(f)
    }
}

/// The keys that `settings` have for `service`, such as "s3".
pub(crate) fn keys(settings: &Settings, service: &str) -> io::Result<Option<AwsCredential>> {
    let [id, secret, token] =
        ["access-key-id", "secret-access-key", "session-token"].map(|key| format!("{service}.{key}"));
    match (settings.token(&id)?, settings.get(&secret)) {
        (Some(key_id), Some(secret)) => Ok(Some(AwsCredential {
            key_id: key_id.into(),
            secret_key: secret.trim().into(),
            token: settings.token(&token)?.map(String::from),
        })),
        (None, None) => Ok(None),
        _ => Err(invalid(format!("{id} and {secret} must be set together"))),
    }
}

impl Aws {
    pub fn new(settings: &Settings, services: &'static [&'static str]) -> io::Result<Self> {
        let keys = services
            .iter()
            .find_map(|service| keys(settings, service).transpose())
            .transpose()?
            .map(Arc::new);
        Ok(Self {
            settings: settings.clone(),
            services,
            keys,
            chain: OnceCell::new(),
            found: Renewing::new(None),
        })
    }

    fn stated(&self, key: &str) -> Option<&str> {
        self.services.iter().find_map(|service| self.settings.get(&format!("{service}.{key}")))
    }

    fn role(&self) -> Option<&str> {
        self.settings.get("client.assume-role.arn").or(self.stated("role-arn"))
    }

    /// The region that the environment or the profile states.
    async fn local_region(&self) -> Option<String> {
        let mut profile = ProfileFileRegionProvider::builder();
        if let Some(name) = self.stated("profile-name") {
            profile = profile.profile_name(name);
        }
        let local =
            RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new()).or_else(profile.build());
        local.region().await.map(|region| region.to_string())
    }

    /// `stated` wins. The machine's metadata service is asked only where it may supply the keys too.
    pub async fn region(&self, stated: Option<&str>, needs_keys: bool) -> io::Result<String> {
        let region = match stated.or(self.stated("region")) {
            Some(region) => Some(region.trim().into()),
            None if self.keys.is_some() || !needs_keys => self.local_region().await,
            None => self.chain().await?.0.as_ref().map(Region::to_string),
        };
        let region = region.unwrap_or(FALLBACK_REGION.into());
        match region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            true => Ok(region),
            false => Err(invalid(format!("{}.region is not the name of a region", self.services[0]))),
        }
    }

    async fn chain(&self) -> io::Result<&(Option<Region>, Option<SharedCredentialsProvider>)> {
        let load = || async {
            let patience = Patience::new(&self.settings)?;
            let http =
                aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::AwsLc));
            let limits =
                TimeoutConfig::builder().connect_timeout(patience.connect).read_timeout(patience.silence);
            let http = http.build_https();
            let mut loader = aws_config::defaults(BehaviorVersion::latest())
                .http_client(http.clone())
                .timeout_config(limits.build());
            let region = match self.stated("region") {
                Some(region) => Some(region.to_owned()),
                None => self.local_region().await.or(self.keys.is_some().then(|| FALLBACK_REGION.into())),
            };
            let region = region.map(Region::new);
            if let Some(region) = &region {
                loader = loader.region(region.clone());
            }
            if let Some(name) = self.stated("profile-name") {
                // The chain would ask the environment first, and act as someone else.
                let base = ProviderConfig::without_region().with_http_client(http).with_region(region);
                let profile = ProfileFileCredentialsProvider::builder().configure(&base).profile_name(name);
                loader = loader.profile_name(name).credentials_provider(profile.build());
            }
            if let Some(AwsCredential { key_id, secret_key, token }) = self.keys.as_deref() {
                loader = loader.credentials_provider(Credentials::new(
                    key_id,
                    secret_key,
                    token.clone(),
                    None,
                    "settings",
                ));
            }
            let config = loader.load().await;
            let Some(role) = self.role() else {
                return Ok((config.region().cloned(), config.credentials_provider()));
            };
            let session =
                self.settings.get("client.assume-role.session-name").or(self.stated("role-session-name"));
            let mut assumed = AssumeRoleProvider::builder(role)
                .configure(&config)
                .region(config.region().cloned().unwrap_or(Region::new(FALLBACK_REGION)))
                .session_name(session.unwrap_or("bergsql"));
            if let Some(id) = self.settings.get("client.assume-role.external-id") {
                assumed = assumed.external_id(id);
            }
            Ok((config.region().cloned(), Some(SharedCredentialsProvider::new(assumed.build().await))))
        };
        self.chain.get_or_try_init(|| Box::pin(load())).await
    }

    pub(crate) async fn credential(&self) -> io::Result<Arc<AwsCredential>> {
        if let (Some(keys), None) = (&self.keys, self.role()) {
            return Ok(keys.clone());
        }
        let fetch = async {
            let provider =
                self.chain().await?.1.as_ref().ok_or_else(|| self.missing("there is no provider"))?;
            let found = provider.provide_credentials().await.map_err(|error| {
                self.missing(&causes(&error).last().map(ToString::to_string).unwrap_or_default())
            })?;
            let stated =
                [("access-key-id", found.access_key_id()), ("secret-access-key", found.secret_access_key())];
            let stated =
                stated.into_iter().chain(found.session_token().map(|token| ("session-token", token)));
            let stated = Settings::from_iter(stated.map(|(key, value)| (format!("aws.{key}"), value.into())));
            let keys = keys(&stated, "aws")?.ok_or_else(|| self.missing("they are empty"))?;
            Ok((Arc::new(keys), found.expiry()))
        };
        self.found.get(fetch).await
    }

    fn missing(&self, cause: &str) -> io::Error {
        let (service, cause) = (self.services[0], Secrets::in_settings(&self.settings).taken_out_of(cause));
        let advice = format!("set {service}.access-key-id and {service}.secret-access-key, or a profile");
        let problem = match self.role() {
            Some(role) => format!(
                "cannot assume role {role}, so check client.assume-role.arn and the keys that may assume it: {cause}"
            ),
            // The rest is a report on every place that was tried.
            None if cause.starts_with("no credentials found") => {
                format!("found no AWS credentials; {advice}")
            }
            None => format!("cannot get AWS credentials; {advice}: {cause}"),
        };
        io::Error::new(io::ErrorKind::PermissionDenied, problem)
    }

    /// With Signature Version 4.
    pub async fn sign(&self, request: &mut HttpRequest, service: &str, region: &str) -> io::Result<()> {
        AwsAuthorizer::new(&*self.credential().await?, service, region)
            .try_authorize(request, None)
            .map_err(io::Error::other)
    }
}

#[async_trait]
impl CredentialProvider for Aws {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.credential().await.map_err(crate::cloud::from_io)
    }
}
