//! OPTIMIZE. A [`Policy`] picks files and groups them into a [`Plan`]; each group is rewritten by its
//! [`Method`]; and the groups are committed in batches as they come.

mod deletes;
mod manifests;
mod overlap;
mod plan;
mod policy;
mod run;

use std::fmt;
use std::sync::Arc;

use bergsql_datafile::SizeRange;
use bergsql_datafile::read::Input;
use bergsql_storage::Location;
use serde::{Deserialize, Serialize};

pub use deletes::DeletePlan;
pub use manifests::{ManifestPlan, ManifestReport};
pub use policy::{Options, Policy, Strategy};
pub use run::{Job, Report, Rewritten};

use crate::partition::Partition;
use crate::write::Clustering;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Method {
    /// Large row groups are copied, and any small ones merged.
    Copy,
    Merge,
    /// The row groups are too large to keep.
    Split,
    Sort,
    Repartition,
}

impl Method {
    /// Whether rows change places, so that it is not known afterwards where each went.
    pub fn moves_rows(self) -> bool {
        matches!(self, Self::Sort | Self::Repartition)
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Copy => "row groups are already large enough to scan well",
            Self::Merge => "row groups are too small to keep, or have deleted rows",
            Self::Split => "row groups are too large to keep",
            Self::Sort => "rows are put in order",
            Self::Repartition => "files have an old partition spec",
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Copy => "row-group copy",
            Self::Merge => "page merge",
            Self::Split | Self::Sort | Self::Repartition => "re-encode",
        })
    }
}

/// Why a file is rewritten.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    Small,
    Large,
    Deletes,
    OldSpec,
    Overlap,
    Unclustered,
    Asked,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Member {
    pub input: Arc<Input>,
    pub reason: Reason,
    pub(crate) sequence_number: i64,
    /// The size of its row groups, if it claims to be in the plan's order already.
    sorted_row_group_bytes: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Group {
    /// In the current spec. Empty for a group that is repartitioned.
    partition: Partition,
    /// The partition as people read it.
    pub label: String,
    pub method: Method,
    pub members: Vec<Member>,
}

impl Group {
    pub fn inputs(&self) -> impl Iterator<Item = &Arc<Input>> {
        self.members.iter().map(|member| &member.input)
    }

    pub fn files(&self) -> Files {
        self.inputs().map(|input| input.size).collect()
    }
}

/// A delete file or a manifest that goes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Retired {
    pub location: Location,
    pub label: Option<String>,
    pub size: u64,
    /// Rows of a delete file, or entries of a manifest.
    pub records: u64,
}

/// A number of files, and their size.
#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
pub struct Files {
    pub count: u64,
    pub bytes: u64,
}

impl FromIterator<u64> for Files {
    fn from_iter<I: IntoIterator<Item = u64>>(sizes: I) -> Self {
        sizes.into_iter().fold(Self::default(), |all, bytes| all + Self { count: 1, bytes })
    }
}

impl std::ops::Add for Files {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { count: self.count + other.count, bytes: self.bytes + other.bytes }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub sizes: SizeRange,
    /// The order that is written.
    pub clustering: Option<Clustering>,
    /// The most valuable first.
    pub groups: Vec<Group>,
    /// Those that nothing needs once the groups are rewritten.
    pub delete_files: Vec<Retired>,
    /// Small manifests that the rewrite would not touch, and that are merged along with it.
    pub manifests: Vec<Retired>,
    /// All the table's data files.
    pub before: Files,
    /// Files that are due, and that the limits leave for another run.
    pub postponed: Files,
}

impl Plan {
    pub fn inputs(&self) -> impl Iterator<Item = &Arc<Input>> {
        self.groups.iter().flat_map(Group::inputs)
    }
}

impl From<&crate::LiveFile> for Retired {
    fn from(delete: &crate::LiveFile) -> Self {
        Self {
            location: delete.location().clone(),
            label: Some(delete.label()),
            size: delete.size(),
            records: delete.rows(),
        }
    }
}

impl From<&crate::manifest::Manifest> for Retired {
    fn from(manifest: &crate::manifest::Manifest) -> Self {
        let records = manifest.counts.map_or(0, |counts| counts.live_files().max(0) as u64);
        Self {
            location: manifest.location.clone(),
            label: None,
            size: manifest.length.max(0) as u64,
            records,
        }
    }
}
