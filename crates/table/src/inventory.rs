//! The live files of a snapshot.

use std::sync::Arc;

use bergsql_datafile::read::{Input, Lineage};
use bergsql_storage::Location;
use futures::TryStreamExt;
use iceberg::spec::{NameMapping, Transform};

use crate::alter::name_mapping;
use crate::deletes::DeleteIndex;
use crate::manifest::{Content, DataFile, Entry, Manifest};
use crate::partition::{Partition, Partitioning};
use crate::scan::{FileFilter, keep, manifest_facts};
use crate::{Error, Result, Table};

/// A data file or a delete file.
#[derive(Debug, Clone)]
pub struct LiveFile {
    pub(crate) file: Arc<DataFile>,
    pub(crate) sequence_number: i64,
    /// The snapshot that added it.
    pub(crate) snapshot_id: i64,
    pub partitioning: Arc<Partitioning>,
    name_mapping: Option<Arc<NameMapping>>,
    /// The rows of the inventory's data files are numbered end to end. This is the number of its first.
    pub first_address: u64,
}

#[derive(Debug)]
pub struct Inventory {
    pub table: Table,
    /// The data files, oldest first.
    pub files: Vec<LiveFile>,
    pub deletes: DeleteIndex,
    pub(crate) manifests: Vec<(Manifest, Arc<[Entry]>)>,
}

impl LiveFile {
    pub fn location(&self) -> &Location {
        &self.file.location
    }

    pub fn size(&self) -> u64 {
        self.file.content_size()
    }

    /// Deleted ones too.
    pub fn rows(&self) -> u64 {
        self.file.rows
    }

    pub fn partition(&self) -> &Partition {
        &self.file.partition
    }

    /// The partition as people read it.
    pub fn label(&self) -> String {
        self.partitioning.describe(self.partition())
    }

    pub(crate) fn lineage(&self) -> Option<Lineage> {
        Some(Lineage { first_row_id: self.file.first_row_id?, sequence_number: self.sequence_number })
    }

    /// What a reader needs, with no row deleted yet. Fails for a file that it cannot read.
    pub fn input(&self) -> Result<Input> {
        let file = &self.file;
        let is = |format| file.format.eq_ignore_ascii_case(format);
        if !(is("parquet") || is("avro")) || file.key_metadata.is_some() {
            let what = if file.key_metadata.is_some() { "encrypted" } else { &file.format };
            return Err(Error::Unsupported(format!(
                "data file {} is {what}, which is not supported",
                file.location
            )));
        }
        let identities = self
            .partitioning
            .fields
            .iter()
            .zip(&file.partition)
            .filter(|(f, _)| f.transform == Transform::Identity);
        let nan_counts = file.metrics.nan_counts.select(|_| true).into_iter();
        Ok(Input {
            is_avro: is("avro"),
            name_mapping: self.name_mapping.clone(),
            constants: identities
                .filter_map(|(field, value)| Some((field.source_id, value.clone()?)))
                .collect(),
            nan_free: nan_counts.filter_map(|(id, nans)| (nans == 0).then_some(id)).collect(),
            lineage: self.lineage(),
            ..Input::new(file.location.clone(), file.size, file.rows)
        })
    }
}

impl Inventory {
    /// The data files that may have rows matching `filter`.
    pub fn matching(&self, filter: Option<&dyn FileFilter>) -> Vec<&LiveFile> {
        keep(self.files.iter().collect(), filter, |file, id, kind| file.facts(id, kind))
    }
}

impl Table {
    pub async fn inventory(&self) -> Result<Arc<Inventory>> {
        self.partial_inventory(None).await
    }

    /// Leaves out the manifests that `filter` rules out. The deletes that could apply to the rest stay.
    pub async fn partial_inventory(&self, filter: Option<&dyn FileFilter>) -> Result<Arc<Inventory>> {
        self.check_supported()?;
        let listed = self.current_manifests().await?;
        let specs = self.partitionings(listed.iter().map(|manifest| manifest.spec_id))?;
        let (of_deletes, of_data): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|manifest| manifest.holds_deletes);
        let mut listed = keep(of_data, filter, |manifest, id, kind| {
            manifest_facts(manifest, &specs[&manifest.spec_id], id, kind)
        });
        // Lists put the newest manifest first.
        listed.reverse();
        listed.extend(of_deletes);
        let manifests: Vec<_> = self.live_entries(listed).try_collect().await?;
        let name_mapping =
            self.state.property(name_mapping::PROPERTY).map(name_mapping::parse).transpose()?.map(Arc::new);
        let mut files =
            Vec::from_iter(manifests.iter().flat_map(|(_, entries)| entries.iter()).map(|entry| LiveFile {
                file: entry.file.clone(),
                sequence_number: entry.sequence_number.unwrap_or(0),
                snapshot_id: entry.snapshot_id,
                partitioning: specs[&entry.file.spec_id].clone(),
                name_mapping: name_mapping.clone(),
                first_address: 0,
            }));
        files.sort_by_key(|file| file.sequence_number);
        let deletes =
            DeleteIndex::new(files.extract_if(.., |file| file.file.content != Content::Data).collect());
        let mut next_address = 0u64;
        for file in &mut files {
            file.first_address = next_address;
            next_address = next_address.saturating_add(file.rows());
        }
        Ok(Arc::new(Inventory { table: self.clone(), files, deletes, manifests }))
    }
}
