//! Which delete files apply to a data file, by the specification's rules for scan planning.

use std::collections::{HashMap, HashSet};

use bergsql_storage::Location;

use crate::manifest::{Content, DataFile, FileKey};
use crate::partition::Partition;
use crate::{Inventory, LiveFile};

/// A partition of a spec.
pub(crate) type Scope = (i32, Partition);

impl DataFile {
    pub(crate) fn scope(&self) -> Scope {
        (self.spec_id, self.partition.clone())
    }
}

/// Every list is oldest first.
#[derive(Debug, Default)]
pub struct DeleteIndex {
    /// Position deletes and vectors for one data file.
    by_file: HashMap<Location, Vec<LiveFile>>,
    /// Position deletes that may be for any file of a partition.
    shared: HashMap<Scope, Vec<LiveFile>>,
    /// Those of an unpartitioned spec have no scope: they apply everywhere.
    equalities: HashMap<Option<Scope>, Vec<LiveFile>>,
}

/// Those of `deletes` whose sequence number is `least` or more.
fn since(deletes: Option<&Vec<LiveFile>>, least: i64) -> &[LiveFile] {
    deletes
        .map_or(&[], |deletes| &deletes[deletes.partition_point(|delete| delete.sequence_number < least)..])
}

impl DeleteIndex {
    pub(crate) fn new(oldest_first: Vec<LiveFile>) -> Self {
        let mut index = Self::default();
        for delete in oldest_first {
            let list = match (delete.file.content, delete.file.only_target()) {
                (Content::EqualityDeletes, _) => {
                    let scope = (!delete.partitioning.is_unpartitioned()).then(|| delete.file.scope());
                    index.equalities.entry(scope).or_default()
                }
                (_, Some(target)) => index.by_file.entry(target).or_default(),
                (_, None) => index.shared.entry(delete.file.scope()).or_default(),
            };
            list.push(delete);
        }
        index
    }

    pub fn all(&self) -> impl Iterator<Item = &LiveFile> {
        self.by_file.values().chain(self.shared.values()).chain(self.equalities.values()).flatten()
    }

    pub fn applying_to<'a>(&'a self, file: &LiveFile) -> impl Iterator<Item = &'a LiveFile> + use<'a> {
        self.positions_for(file).into_iter().chain(self.equalities_for(file).flat_map(|(_, deletes)| deletes))
    }

    /// The position deletes and vectors that are for `file` alone.
    pub(crate) fn own(&self, file: &LiveFile) -> &[LiveFile] {
        since(self.by_file.get(file.location()), file.sequence_number)
    }

    pub(crate) fn positions_for(&self, file: &LiveFile) -> Vec<&LiveFile> {
        let own = self.own(file).iter();
        // A vector holds every earlier position delete of its file.
        let vectors = Vec::from_iter(own.clone().filter(|delete| delete.file.blob.is_some()));
        if !vectors.is_empty() {
            return vectors;
        }
        let shared = (!self.shared.is_empty()).then(|| self.shared.get(&file.file.scope())).flatten();
        own.chain(since(shared, file.sequence_number)).collect()
    }

    /// Each scope that has equality deletes newer than `file`, with those deletes.
    pub(crate) fn equalities_for<'a>(
        &'a self,
        file: &LiveFile,
    ) -> impl Iterator<Item = (&'a Option<Scope>, &'a [LiveFile])> + use<'a> {
        let scopes = (!self.equalities.is_empty()).then(|| [None, Some(file.file.scope())]);
        let least = file.sequence_number.saturating_add(1);
        let found = scopes.into_iter().flatten().filter_map(|scope| self.equalities.get_key_value(&scope));
        found
            .map(move |(scope, deletes)| (scope, since(Some(deletes), least)))
            .filter(|(_, deletes)| !deletes.is_empty())
    }

    pub(super) fn equalities_in(&self, scope: &Option<Scope>) -> &[LiveFile] {
        &self.equalities[scope]
    }

    pub(crate) fn has_equality_after(&self, scope: Scope, sequence_number: i64) -> bool {
        !since(self.equalities.get(&Some(scope)), sequence_number + 1).is_empty()
    }
}

impl Inventory {
    /// The delete files that nothing needs once the `removed` data files are gone, and files of the
    /// given scopes and sequence numbers have `arrived`.
    ///
    /// An equality delete stays while any older file is in its scope, whether it matches a row or not.
    pub(crate) fn needless_deletes(
        &self,
        removed: &HashSet<FileKey>,
        arrived: &[(Scope, i64)],
    ) -> Vec<&LiveFile> {
        let DeleteIndex { by_file, shared, equalities } = &self.deletes;
        if self.deletes.all().next().is_none() {
            return Vec::new();
        }
        let staying = self.files.iter().filter(|file| !removed.contains(&file.file.key()));
        let staying: HashMap<&Location, &LiveFile> =
            staying.rev().map(|file| (file.location(), file)).collect();
        let mut oldest: HashMap<Option<Scope>, i64> = HashMap::new();
        let ages = staying.values().map(|file| (file.file.scope(), file.sequence_number));
        for (scope, age) in ages.chain(arrived.iter().cloned()) {
            for scope in [None, Some(scope)] {
                oldest.entry(scope).and_modify(|oldest| *oldest = age.min(*oldest)).or_insert(age);
            }
        }
        let is_for = |delete: &LiveFile, target: &Location| {
            let applying = staying.get(target).map(|file| self.deletes.positions_for(file));
            applying.into_iter().flatten().any(|other| std::sync::Arc::ptr_eq(&other.file, &delete.file))
        };
        let mut needless = Vec::new();
        for (target, deletes) in by_file {
            needless.extend(deletes.iter().filter(|delete| !is_for(delete, target)));
        }
        for (scope, deletes) in shared {
            let oldest = oldest.get(&Some(scope.clone()));
            needless.extend(deletes.iter().filter(|delete| {
                match self.table.cache.positions.known(&delete.file) {
                    Some(targets) => !targets.keys().any(|target| is_for(delete, target)),
                    None => oldest.is_none_or(|oldest| *oldest > delete.sequence_number),
                }
            }));
        }
        for (scope, deletes) in equalities {
            needless.extend(
                deletes.iter().filter(|delete| {
                    oldest.get(scope).is_none_or(|oldest| *oldest >= delete.sequence_number)
                }),
            );
        }
        needless.sort_by_key(|delete| (delete.sequence_number, delete.location().as_str()));
        needless
    }
}
