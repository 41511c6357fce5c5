//! From settings to a catalog.

use std::sync::Arc;

use bergsql_storage::{Settings, invalid};

use crate::glue::GlueCatalog;
use crate::rest::RestCatalog;
use crate::{Catalog, Error, Result, SqlCatalog};

/// One that ends in a dot stands for all that start with it. Others are refused: a misspelt
/// `s3.sse.type` would store files unencrypted.
pub const KEYS: &str = "\
    type uri warehouse jdbc.user jdbc.password \
    network.connect-timeout-ms network.timeout-ms network.retries network.min-wait-ms network.max-wait-ms \
    prefix token credential oauth2-server-uri scope audience resource header. rest-page-size namespace-separator \
    rest.sigv4-enabled rest.signing-name rest.signing-region rest.access-key-id rest.secret-access-key \
    rest.session-token \
    glue.id glue.endpoint glue.region glue.access-key-id glue.secret-access-key glue.session-token \
    glue.profile-name glue.skip-archive \
    client.region client.access-key-id client.secret-access-key client.session-token client.profile-name \
    client.assume-role.arn client.assume-role.external-id client.assume-role.session-name client.role-arn \
    client.role-session-name \
    s3.endpoint s3.region s3.access-key-id s3.secret-access-key s3.session-token s3.profile-name s3.role-arn \
    s3.role-session-name s3.anonymous s3.path-style-access s3.sse.type s3.sse.key \
    gcs.service.host gcs.oauth2.token gcs.oauth2.token-expires-at gcs.credentials-path gcs.no-auth gcs.project-id \
    adls.account-name adls.account-key adls.auth.shared-key.account.name adls.auth.shared-key.account.key \
    adls.sas-token adls.sas-token. adls.token adls.connection-string adls.connection-string. adls.endpoint \
    adls.tenant-id adls.client-id adls.client-secret \
    io-impl py-io-impl";

pub fn open(name: &str, settings: &Settings) -> Result<Arc<dyn Catalog>> {
    let is_known = |key: &str| {
        KEYS.split(' ').any(|known| key == known || known.ends_with('.') && key.starts_with(known))
    };
    if let Some((key, _)) = settings.below("").find(|(key, _)| !is_known(key)) {
        return Err(Error::UnknownKey { catalog: name.into(), key: key.into() });
    }
    let implied = if settings.get("uri").is_some_and(|uri| uri.starts_with("http")) { "rest" } else { "sql" };
    let opened: std::io::Result<Arc<dyn Catalog>> =
        match &*settings.get("type").unwrap_or(implied).to_lowercase() {
            "sql" | "jdbc" => SqlCatalog::new(name, settings).map(|catalog| Arc::new(catalog) as _),
            "rest" => RestCatalog::new(name, settings).map(|catalog| Arc::new(catalog) as _),
            "glue" => GlueCatalog::new(name, settings).map(|catalog| Arc::new(catalog) as _),
            "nessie" => {
                Err(invalid("Nessie is reached with type = \"rest\" and a uri that ends in /iceberg"))
            }
            _ => Err(invalid("type must be sql, rest or glue")),
        };
    opened.map_err(|problem| Error::Settings { catalog: name.into(), problem })
}

/// The absolute location that the setting `warehouse` stands for.
pub(crate) fn warehouse(settings: &Settings) -> std::io::Result<Option<bergsql_storage::Location>> {
    let absolute = |text: &str| {
        let location = bergsql_storage::Location::new(text);
        if location.local_path().is_some_and(std::path::Path::is_file) {
            return Err(invalid("it is a file, not a folder"));
        }
        location.absolute()
    };
    settings
        .get("warehouse")
        .map(absolute)
        .transpose()
        .map_err(|cause| invalid(format!("warehouse: {cause}")))
}
