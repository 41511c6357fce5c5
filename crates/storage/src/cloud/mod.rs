//! Object storage: each kind of store is opened in its own way, and used in the same.

mod azure;
mod bucket;
mod gcs;
mod lease;
mod s3;
mod upload;

use std::io;

use object_store::{ObjectStore, RetryConfig};

pub(crate) use bucket::Bucket;
pub(crate) use lease::Lease;
pub use lease::{Grant, Vendor};
pub use upload::drain;

use crate::{Aws, Failure, Location, Network, Settings, invalid};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    S3,
    Gcs,
    Azure,
}

/// A location, taken apart.
pub(crate) struct Address<'a> {
    kind: Kind,
    /// The scheme and the authority, as they were written.
    pub root: &'a str,
    authority: &'a str,
    key: &'a str,
}

impl<'a> Address<'a> {
    pub fn of(location: &'a Location) -> io::Result<Self> {
        let (scheme, rest) = location.as_str().split_once("://").unwrap_or_default();
        let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
        let kind = match scheme {
            "s3" | "s3a" | "s3n" => Kind::S3,
            "gs" => Kind::Gcs,
            "abfs" | "abfss" | "wasb" | "wasbs" => Kind::Azure,
            _ => {
                let problem = format!("{scheme}:// is not supported; file://, s3://, gs:// and abfss:// are");
                return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
            }
        };
        // The name becomes part of a host name, so it must not be able to end one.
        let is_plain = |byte: u8| {
            byte.is_ascii_alphanumeric() || b"-._".contains(&byte) || (byte == b'@' && kind == Kind::Azure)
        };
        if !authority.starts_with(|first: char| first.is_ascii_alphanumeric())
            || !authority.bytes().all(is_plain)
        {
            return Err(invalid(format!("\"{authority}\" is not the name of a bucket")));
        }
        Ok(Self {
            kind,
            root: &location.as_str()[..scheme.len() + "://".len() + authority.len()],
            authority,
            key,
        })
    }
}

/// What a store is opened with.
pub(crate) struct Access<'a> {
    pub settings: Settings,
    pub network: &'a Network,
    pub aws: &'a std::sync::Arc<Aws>,
    /// Credentials from here come before any others.
    pub lease: Option<lease::Leased>,
}

impl Kind {
    async fn open(self, authority: &str, access: Access<'_>) -> io::Result<Box<dyn ObjectStore>> {
        Ok(match self {
            Self::S3 => Box::new(s3::open(authority, access).await?),
            Self::Gcs => Box::new(gcs::open(authority, access)?),
            Self::Azure => Box::new(azure::open(authority, access)?),
        })
    }

    /// How many files one request can delete.
    fn bulk_deletes(self) -> usize {
        match self {
            Self::S3 => 1000,
            Self::Gcs => 100,
            Self::Azure => 256,
        }
    }

    /// The setting that is most likely to blame.
    fn advice(self, failure: &Failure) -> Option<String> {
        let (endpoint, credentials) = match self {
            Self::S3 => ("s3.endpoint", "s3.access-key-id and s3.secret-access-key"),
            Self::Gcs => ("gcs.service.host", "gcs.credentials-path or gcs.oauth2.token"),
            Self::Azure => ("adls.endpoint", "adls.account-key, adls.sas-token or adls.client-secret"),
        };
        let is_elsewhere = self == Self::S3 && failure.has_status(&[301])
            || ["AuthorizationHeaderMalformed", "InvalidRegion", "IllegalLocationConstraintException"]
                .contains(&&*failure.code);
        Some(match (failure.code.as_str(), &failure.region) {
            (_, Some(region)) if is_elsewhere => {
                format!("the bucket is in {region}, so set s3.region to that")
            }
            _ if is_elsewhere => "check s3.region".into(),
            _ if is_missing_bucket(failure) => {
                "check the bucket's name in warehouse, or in the location".into()
            }
            ("InvalidAccessKeyId", _) => "check s3.access-key-id".into(),
            ("SignatureDoesNotMatch", _) if self == Self::S3 => "check s3.secret-access-key".into(),
            ("ExpiredToken" | "InvalidToken" | "InvalidTokenId", _) if self == Self::S3 => {
                "check s3.session-token".into()
            }
            _ if failure.has_status(&[401, 403]) => {
                format!("check the credentials ({credentials}) and what they allow")
            }
            // A store gives its errors a code, and another kind of server does not.
            ("", _) if !failure.has_status(&[500, 503]) && !is_missing_file(failure) => {
                format!("check {endpoint}")
            }
            _ => return None,
        })
    }
}

/// A bare 404 may come from a gateway, and says nothing of the file.
fn is_missing_file(failure: &Failure) -> bool {
    let is_named = ["NoSuchKey", "BlobNotFound"].contains(&&*failure.code);
    failure.has_status(&[404]) && (is_named || failure.is_head && !is_missing_bucket(failure))
}

fn is_missing_bucket(failure: &Failure) -> bool {
    ["NoSuchBucket", "ContainerNotFound", "InvalidBucketName"].contains(&&*failure.code)
}

/// [`Network`] does the retrying, except for the errors that S3 puts into an answer of 200.
fn retries() -> RetryConfig {
    RetryConfig { max_retries: 2, ..RetryConfig::default() }
}

pub(crate) fn from_io(error: io::Error) -> object_store::Error {
    object_store::Error::Generic { store: "bergsql", source: error.into() }
}
