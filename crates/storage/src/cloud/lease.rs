//! The credentials that a catalog lends for one table.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use async_trait::async_trait;
use object_store::CredentialProvider;
use serde::Deserialize;

use super::from_io;
use crate::{Expiring, Location, Renewing, Settings};

/// Assumed where a catalog does not say. No cloud lends credentials for less.
const USUAL_LIFE: Duration = Duration::from_secs(15 * 60);
const EXPIRY_KEYS: [&str; 3] =
    ["s3.session-token-expires-at-ms", "gcs.oauth2.token-expires-at", "adls.sas-token-expires-at-ms"];

/// Settings for the locations that start with `prefix`.
#[derive(Debug, Clone, Deserialize)]
pub struct Grant {
    pub prefix: String,
    pub config: Settings,
}

#[async_trait]
pub trait Vendor: Send + Sync {
    async fn renew(&self) -> io::Result<Vec<Grant>>;
}

pub(crate) struct Lease {
    /// The longest prefix comes first.
    first: Arc<[Grant]>,
    current: Renewing<Arc<[Grant]>>,
    vendor: Box<dyn Vendor>,
}

fn in_order(mut grants: Vec<Grant>) -> Expiring<Arc<[Grant]>> {
    grants.sort_by_key(|grant| Reverse(grant.prefix.len()));
    let stated = grants.iter().flat_map(|grant| EXPIRY_KEYS.iter().flat_map(|key| grant.config.below(key)));
    let expiry = stated
        .filter_map(|(_, time)| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(time.parse().ok()?)))
        .min();
    (grants.into(), expiry.or(Some(SystemTime::now() + USUAL_LIFE)))
}

fn covering<'a>(grants: &'a [Grant], location: &'a Location) -> impl DoubleEndedIterator<Item = &'a Grant> {
    grants.iter().filter(|grant| {
        location.as_str().starts_with(&grant.prefix)
            || location.is_within(&Location::new(grant.prefix.trim_end_matches('/')))
    })
}

impl Lease {
    pub fn new(grants: Vec<Grant>, vendor: Box<dyn Vendor>) -> Self {
        let grants = in_order(grants);
        Self { first: grants.0.clone(), current: Renewing::new(Some(grants)), vendor }
    }

    /// Locations with the same prefix here can share a store.
    pub fn prefix<'a>(&'a self, location: &'a Location) -> &'a str {
        covering(&self.first, location).next().map_or("", |grant| &grant.prefix)
    }

    pub fn settings(&self, base: &Settings, location: &Location) -> Settings {
        covering(&self.first, location).rfold(base.clone(), |all, grant| all.overridden_by(&grant.config))
    }

    pub fn at(self: &Arc<Self>, location: &Location) -> Leased {
        Leased { lease: self.clone(), location: location.clone() }
    }
}

pub(crate) struct Leased {
    lease: Arc<Lease>,
    location: Location,
}

struct Provider<F> {
    leased: Leased,
    read: F,
}

impl Leased {
    /// `read` finds one kind of store's credential in a grant. `None` if no grant has one.
    pub fn provider<T: 'static, F>(
        self,
        read: F,
    ) -> io::Result<Option<Arc<dyn CredentialProvider<Credential = T>>>>
    where
        F: Fn(&Settings) -> io::Result<Option<T>> + Send + Sync + 'static,
    {
        let provider = Provider { leased: self, read };
        let is_lent = provider.find(&provider.leased.lease.first)?.is_some();
        Ok(is_lent.then(|| Arc::new(provider) as _))
    }
}

impl<T, F: Fn(&Settings) -> io::Result<Option<T>>> Provider<F> {
    /// All its parts come from one grant.
    fn find(&self, grants: &[Grant]) -> io::Result<Option<T>> {
        covering(grants, &self.leased.location)
            .find_map(|grant| (self.read)(&grant.config).transpose())
            .transpose()
    }
}

impl<F> fmt::Debug for Provider<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.leased.location.fmt(f)
    }
}

#[async_trait]
impl<T, F: Fn(&Settings) -> io::Result<Option<T>> + Send + Sync> CredentialProvider for Provider<F> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        let Lease { current, vendor, .. } = &*self.leased.lease;
        let grants = current.get(async { vendor.renew().await.map(in_order) }).await.map_err(from_io)?;
        let withdrawn = || {
            io::Error::new(io::ErrorKind::PermissionDenied, "the catalog no longer lends credentials for it")
        };
        self.find(&grants).and_then(|found| found.ok_or_else(withdrawn)).map(Arc::new).map_err(from_io)
    }
}
