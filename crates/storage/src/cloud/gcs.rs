//! Google Cloud Storage.

use std::io;
use std::sync::Arc;

use object_store::StaticCredentialProvider;
use object_store::gcp::{GcpCredential, GoogleCloudStorage, GoogleCloudStorageBuilder};

use super::{Access, retries};
use crate::{Settings, invalid};

pub(super) fn open(
    bucket: &str,
    Access { settings, network, lease, .. }: Access<'_>,
) -> io::Result<GoogleCloudStorage> {
    let mut builder = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(bucket)
        .with_http_connector(network.clone())
        .with_retry(retries());
    if let Some(host) = settings.url("gcs.service.host")? {
        builder = builder.with_base_url(host.as_str().trim_end_matches('/'));
    }
    let leased = lease.map(|lease| lease.provider(token)).transpose()?.flatten();
    let fixed = |token| Arc::new(StaticCredentialProvider::new(token));
    builder = match (leased, token(&settings)?, settings.get("gcs.credentials-path")) {
        (Some(leased), ..) => builder.with_credentials(leased),
        (_, Some(token), _) => builder.with_credentials(fixed(token)),
        (.., Some(path)) => builder.with_application_credentials(path),
        // Some requests ask for a token even when none is to be sent.
        _ if settings.flag("gcs.no-auth")? == Some(true) => {
            builder.with_skip_signature(true).with_credentials(fixed(GcpCredential { bearer: String::new() }))
        }
        _ => builder,
    };
    // The cause could quote the file, which holds a private key.
    builder.build().map_err(|_| {
        invalid("the file that gcs.credentials-path or GOOGLE_APPLICATION_CREDENTIALS names is missing, or not of a service account or a user")
    })
}

fn token(settings: &Settings) -> io::Result<Option<GcpCredential>> {
    Ok(settings.token("gcs.oauth2.token")?.map(|token| GcpCredential { bearer: token.into() }))
}
