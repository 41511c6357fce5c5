//! What a remote user may do: roles by namespace, and the files that statements may name.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use bergsql_catalog::{Catalog, Namespace, TableName};
use bergsql_storage::{Detour, Guide, LocalStorage, Location, Storage};
use bergsql_syntax::{Statement, parse_name};

use crate::Session;
use crate::error::{Error, Kind, Result};

/// The table properties that say where files go.
const LOCATION_PROPERTIES: [&str; 4] =
    ["write.data.path", "write.metadata.path", "write.object-storage.path", "write.folder-storage.path"];

/// Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Reader,
    Writer,
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Role {
    /// For the tables that `statement` is about. Those that it only reads from need a reader.
    pub(crate) fn needed_for(statement: &Statement) -> Self {
        use Statement::*;
        match statement {
            Explain { inner, .. } => Self::needed_for(inner),
            Query(_)
            | Show(_)
            | Describe(_)
            | CheckTable { .. }
            | DeclareCursor { .. }
            | CopyOut(..)
            | CopyTo(_)
            | Assert(_) => Self::Reader,
            Insert(_) | CopyIn(_) | RowChange(_) | Truncate(_) => Self::Writer,
            Call(call) if call.procedure.value.eq_ignore_ascii_case("scd2") => Self::Writer,
            _ => Self::Admin,
        }
    }
}

#[derive(Debug, Clone)]
pub struct User {
    pub name: String,
    /// Each with a catalog and the levels of a namespace, or as few of those as it takes.
    grants: Vec<(Role, Vec<String>)>,
}

impl User {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), grants: Vec::new() }
    }

    /// `scope` is `*`, a catalog, or a catalog and a namespace, spelt as they are stored.
    pub fn grant(mut self, role: Role, scope: &str) -> Result<Self> {
        let levels = match scope {
            "*" => Vec::new(),
            _ => {
                let unusable = |_| {
                    Error::new(
                        Kind::Config,
                        format!("user {}: {scope} is not *, a catalog or a namespace", self.name),
                    )
                };
                parse_name(scope).map_err(unusable)?.parts.into_iter().map(|part| part.value).collect()
            }
        };
        self.grants.push((role, levels));
        Ok(self)
    }

    pub fn catalogs(&self) -> impl Iterator<Item = &str> {
        self.grants.iter().filter_map(|(_, scope)| scope.first().map(String::as_str))
    }

    pub(crate) fn is_admin_of_all(&self) -> bool {
        self.grants.contains(&(Role::Admin, Vec::new()))
    }

    fn has(&self, role: Role, place: &[String]) -> bool {
        self.grants.iter().any(|(granted, scope)| *granted >= role && place.starts_with(scope))
    }
}

fn place(catalog: &dyn Catalog, namespace: &Namespace) -> Vec<String> {
    [catalog.name().to_owned()].into_iter().chain(namespace.0.iter().cloned()).collect()
}

/// Where remote users may point statements.
#[derive(Debug)]
pub(crate) struct Fence {
    pub allowed: Vec<Location>,
    /// Not even the folders that hold these are open.
    pub private: Vec<PathBuf>,
}

async fn real(location: &Location) -> io::Result<Location> {
    match location.absolute()? {
        remote if remote.local_path().is_none() => Ok(remote),
        local => LocalStorage.resolve(&local).await.map_err(|error| error.source),
    }
}

impl Fence {
    async fn admits(&self, location: &Location) -> io::Result<bool> {
        let location = real(location).await?;
        // What is left of links leads nowhere yet, and may lead anywhere later.
        if location.local_path().is_some_and(|path| path.ancestors().any(Path::is_symlink)) {
            return Ok(false);
        }
        for file in &self.private {
            let file = real(&Location::of_path(file)?).await?;
            // A database keeps its journal beside it, under a longer name.
            if file.is_within(&location) || location.as_str().starts_with(file.as_str()) {
                return Ok(false);
            }
        }
        for folder in &self.allowed {
            if location.is_within(&real(folder).await?) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[async_trait]
impl Guide for Fence {
    /// Every failure reads the same, or it would tell what lies outside.
    async fn direct(&self, location: &Location, _: bool) -> io::Result<Location> {
        match self.admits(location).await {
            Ok(true) => Ok(location.clone()),
            _ => {
                Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is not under the server's locations"))
            }
        }
    }
}

impl Session {
    pub(crate) fn may(&self, role: Role, catalog: &dyn Catalog, namespace: &Namespace) -> bool {
        self.presence.user.as_ref().is_none_or(|user| user.has(role, &place(catalog, namespace)))
    }

    /// Also true of a catalog or namespace on the way to one that the user may read.
    pub(crate) fn may_see(&self, catalog: &dyn Catalog, namespace: &Namespace) -> bool {
        let place = place(catalog, namespace);
        let leads_on = |user: &User| user.grants.iter().any(|(_, scope)| scope.starts_with(&place));
        self.may(Role::Reader, catalog, namespace) || self.presence.user.as_ref().is_some_and(leads_on)
    }

    pub(crate) fn require(&self, role: Role, catalog: &dyn Catalog, namespace: &Namespace) -> Result<()> {
        if self.may(role, catalog, namespace) {
            return Ok(());
        }
        let (user, place) = (self.presence.user_name(), place(catalog, namespace).join("."));
        Err(Error::new(
            Kind::Forbidden,
            format!("permission denied: user {user} needs the role {role} on {place}"),
        ))
    }

    /// For writing a file that is no table's.
    pub(crate) fn require_writer_of_any(&self) -> Result<()> {
        match self
            .presence
            .user
            .as_ref()
            .filter(|user| user.grants.iter().all(|(role, _)| *role < Role::Writer))
        {
            Some(user) => Err(Error::new(
                Kind::Forbidden,
                format!("permission denied: user {} needs the role writer", user.name),
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn require_on(
        &self,
        role: Role,
        found: (Arc<dyn Catalog>, TableName),
    ) -> Result<(Arc<dyn Catalog>, TableName)> {
        self.require(role, &*found.0, &found.1.namespace).map(|()| found)
    }

    pub(crate) async fn require_location(&self, location: &Location) -> Result<()> {
        if self.presence.user.is_none() {
            return Ok(());
        }
        self.engine.0.fence.direct(location, false).await.map(drop).map_err(|cause| {
            Error::new(Kind::Forbidden, format!("permission denied for {location}: {cause}"))
                .with_hint("locations under [server] in the configuration lists them".to_owned())
        })
    }

    pub(crate) async fn require_property(&self, key: &str, value: &str) -> Result<()> {
        if LOCATION_PROPERTIES.contains(&key) {
            self.require_location(&Location::new(value)).await
        } else {
            Ok(())
        }
    }

    /// For files that a statement names, and the files that those name in turn.
    pub(crate) fn fenced(&self, storage: Arc<dyn Storage>) -> Arc<dyn Storage> {
        match self.presence.user {
            Some(_) => Arc::new(Detour { storage, guide: self.engine.0.fence.clone() }),
            None => storage,
        }
    }
}
