//! Azure Blob Storage and Data Lake Storage, both through the Blob API.

use std::io;
use std::sync::Arc;

use object_store::StaticCredentialProvider;
use object_store::azure::{
    AzureAccessKey, AzureConfigKey, AzureCredential, MicrosoftAzure, MicrosoftAzureBuilder,
};
use url::form_urlencoded;

use super::{Access, retries};
use crate::{Settings, invalid};

/// `authority` is `container@account.dfs.core.windows.net`, or only the container.
pub(super) fn open(
    authority: &str,
    Access { settings, network, lease, .. }: Access<'_>,
) -> io::Result<MicrosoftAzure> {
    let (container, host) = authority.split_once('@').unwrap_or((authority, ""));
    let settings = for_account(&settings, host);
    let mut builder = MicrosoftAzureBuilder::from_env()
        .with_container_name(container)
        .with_http_connector(network.clone())
        .with_retry(retries());
    let named = host.split('.').next().filter(|account| !account.is_empty());
    if let Some(account) = named.or(settings.get("adls.account-name")) {
        builder = builder.with_account(account);
    }
    match (settings.url("adls.endpoint")?, host.split_once(".dfs.").or(host.split_once(".blob."))) {
        (Some(endpoint), _) => {
            builder = builder.with_endpoint(endpoint.as_str().trim_end_matches('/').into())
        }
        // Our credentials go to no host that a table's metadata alone has named.
        (None, Some((account, domain))) if !account.contains('.') && AZURE_DOMAINS.contains(&domain) => {
            builder = builder.with_endpoint(format!("https://{account}.blob.{domain}"));
        }
        (None, _) if host.contains('.') => {
            return Err(invalid(format!("{host} is not in Azure, so it needs adls.endpoint")));
        }
        (None, _) => {}
    }
    for (key, theirs) in [
        ("adls.tenant-id", AzureConfigKey::AuthorityId),
        ("adls.client-id", AzureConfigKey::ClientId),
        ("adls.client-secret", AzureConfigKey::ClientSecret),
    ] {
        builder =
            settings.get(key).into_iter().fold(builder, |builder, value| builder.with_config(theirs, value));
    }
    let host = host.to_owned();
    let leased = lease.map(|lease| lease.provider(move |settings| credential(&for_account(settings, &host))));
    builder = match (leased.transpose()?.flatten(), credential(&settings)?) {
        (Some(leased), _) => builder.with_credentials(leased),
        (None, Some(stated)) => builder.with_credentials(Arc::new(StaticCredentialProvider::new(stated))),
        (None, None) => builder,
    };
    builder
        .build()
        .map_err(|_| invalid("check adls.account-name, and the AZURE_ variables of the environment"))
}

const AZURE_DOMAINS: [&str; 4] =
    ["core.windows.net", "core.usgovcloudapi.net", "core.chinacloudapi.cn", "fabric.microsoft.com"];

/// Brings the other ways of stating an account's settings to one.
fn for_account(settings: &Settings, host: &str) -> Settings {
    let account = host.split('.').next().unwrap_or_default();
    let own = |key: &str| settings.first(&[&format!("{key}.{host}"), &format!("{key}.{account}"), key]);
    let connection = own("adls.connection-string").unwrap_or_default();
    let part =
        |name: &str| connection.split(';').find_map(|part| part.trim().strip_prefix(name)?.strip_prefix('='));
    let found = [
        ("adls.account-name", settings.get("adls.auth.shared-key.account.name").or(part("AccountName"))),
        ("adls.account-key", settings.get("adls.auth.shared-key.account.key").or(part("AccountKey"))),
        ("adls.sas-token", own("adls.sas-token").or(part("SharedAccessSignature"))),
        ("adls.endpoint", settings.get("adls.endpoint").or(part("BlobEndpoint"))),
    ];
    settings.overridden_by(
        &found.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))).collect(),
    )
}

fn credential(settings: &Settings) -> io::Result<Option<AzureCredential>> {
    if let Some(sas) = settings.token("adls.sas-token")? {
        // A plus sign in a signature is not a space.
        let query = sas.trim_start_matches('?').replace('+', "%2B");
        return Ok(Some(AzureCredential::SASToken(
            form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        )));
    }
    if let Some(key) = settings.token("adls.account-key")? {
        let key = AzureAccessKey::try_new(key).map_err(|_| invalid("adls.account-key is not in base64"))?;
        return Ok(Some(AzureCredential::AccessKey(key)));
    }
    Ok(settings.token("adls.token")?.map(|token| AzureCredential::BearerToken(token.into())))
}
