//! Writes manifests.

use std::io;

use bergsql_datafile::pool;
use bergsql_datafile::value::{self, Order};
use bergsql_storage::Storage;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{FormatVersion, PrimitiveType, TableMetadata};
use itertools::Itertools;

use super::{Content, Counts, Entry, Manifest, PARALLEL_READS, PartitionSummary, schema};
use crate::partition::{Field, Partitioning};
use crate::{Result, Table};
use bergsql_datafile::avro::{Encoder, write_container};

const TARGET_BYTES: u64 = 8 << 20;
/// About what deflate does to manifest entries.
const COMPRESSION_RATIO: u64 = 3;
/// Version 1 requires a block size, which nothing reads.
const BLOCK_SIZE: i64 = 64 << 20;

impl Table {
    pub(crate) fn manifest_target_bytes(&self) -> Result<u64> {
        Ok(self.properties().positive("commit.manifest.target-size-bytes")?.unwrap_or(TARGET_BYTES))
    }
}

/// Deals `entries` into manifests near the target size, each of one spec and one kind of content,
/// and in the order of their partitions. The same entries are always dealt the same way.
pub fn deal(table: &Table, mut entries: Vec<Entry>) -> Result<Vec<Vec<Entry>>> {
    let class = |entry: &Entry| (entry.file.spec_id, entry.file.content != Content::Data);
    let specs = table.partitionings(entries.iter().map(|entry| entry.file.spec_id))?;
    entries.sort_by(|a, b| {
        let by_partition = || specs[&a.file.spec_id].compare(&a.file.partition, &b.file.partition);
        let by_age = || {
            (a.sequence_number, a.file.location.as_str()).cmp(&(b.sequence_number, b.file.location.as_str()))
        };
        class(a).cmp(&class(b)).then_with(by_partition).then_with(by_age)
    });
    let (target, mut room) = (table.manifest_target_bytes()?, 0u64);
    let mut batches: Vec<Vec<Entry>> = Vec::new();
    for entry in entries {
        let size = (entry.file.location.as_str().len() + entry.file.metrics.encoded_bytes()) as u64;
        match batches.last_mut() {
            Some(batch) if room > 0 && class(&batch[0]) == class(&entry) => batch.push(entry),
            _ => {
                batches.push(vec![entry]);
                room = target;
            }
        }
        room = room.saturating_sub(size / COMPRESSION_RATIO);
    }
    Ok(batches)
}

/// Writes `entries` for the snapshot `snapshot_id`.
pub async fn write_manifests(
    table: &Table,
    files: &dyn Storage,
    snapshot_id: i64,
    entries: Vec<Entry>,
) -> Result<Vec<Manifest>> {
    let batches = deal(table, entries)?;
    let writes = stream::iter(batches).map(|batch| write_manifest(table, files, snapshot_id, batch));
    writes.buffered(PARALLEL_READS).boxed().try_collect().await
}

async fn write_manifest(
    table: &Table,
    files: &dyn Storage,
    snapshot_id: i64,
    entries: Vec<Entry>,
) -> Result<Manifest> {
    let partitioning = Partitioning::of_spec(table.metadata(), entries[0].file.spec_id)?;
    let summaries =
        partitioning.fields.iter().enumerate().map(|(index, field)| summarise(&entries, index, field));
    let mut manifest = Manifest {
        location: table.state.metadata_folder().join(&format!("{}-m0.avro", uuid::Uuid::new_v4())),
        length: 0,
        spec_id: partitioning.spec_id,
        holds_deletes: entries[0].file.content != Content::Data,
        sequence_number: None,
        min_sequence_number: entries
            .iter()
            .filter(|entry| entry.is_live())
            .filter_map(|entry| entry.sequence_number)
            .min(),
        snapshot_id,
        counts: Some(Counts::of(&entries)),
        partitions: summaries.collect(),
        key_metadata: None,
        first_row_id: None,
    };
    let metadata = table.state.metadata.clone();
    let content = pool::run(move || encode_manifest(&metadata, &partitioning, &entries)).await;
    let content = content.map_err(|cause| bergsql_storage::Error::new("write", &manifest.location, cause))?;
    manifest.length = content.len() as i64;
    files.write(&manifest.location, content).await?;
    Ok(manifest)
}

/// `None` if engines would read the bounds differently. Without summaries they all read the manifest.
fn summarise(entries: &[Entry], index: usize, field: &Field) -> Option<PartitionSummary> {
    let order = Order::of(&field.kind);
    let values = || entries.iter().map(|entry| entry.file.partition[index].as_deref());
    let numbers = values().flatten().filter(|value| !order.is_nan(value));
    let (lower, upper) = numbers.minmax_by(|a, b| order.compare(a, b)).into_option().unzip();
    let is_disputed =
        |(lower, upper)| field.kind == PrimitiveType::Uuid && !value::is_uuid_range(lower, upper);
    (!lower.zip(upper).is_some_and(is_disputed)).then(|| PartitionSummary {
        contains_null: values().any(|value| value.is_none()),
        contains_nan: Some(values().flatten().any(|value| order.is_nan(value))),
        lower: lower.and_then(|bound| value::canonical(&field.kind, bound)),
        upper: upper.and_then(|bound| value::canonical(&field.kind, bound)),
    })
}

fn encode_manifest(
    table: &TableMetadata,
    partitioning: &Partitioning,
    entries: &[Entry],
) -> io::Result<bytes::Bytes> {
    let version = table.format_version();
    let spec = table.partition_spec_by_id(partitioning.spec_id).map(|spec| spec.fields());
    let properties = [
        ("schema", serde_json::to_string(&partitioning.schema)?),
        ("schema-id", partitioning.schema.schema_id().to_string()),
        ("partition-spec", serde_json::to_string(&spec)?),
        ("partition-spec-id", partitioning.spec_id.to_string()),
        ("format-version", (version as u8).to_string()),
        ("content", if entries[0].file.content == Content::Data { "data" } else { "deletes" }.into()),
    ];
    write_container(&schema::manifest(version, partitioning), &properties, entries, |output, entry| {
        encode_entry(output, entry, version, partitioning)
    })
}

fn encode_entry(
    output: &mut Vec<u8>,
    entry: &Entry,
    version: FormatVersion,
    partitioning: &Partitioning,
) -> io::Result<()> {
    let (file, metrics) = (&*entry.file, &entry.file.metrics);
    let (v1, v3) = (version == FormatVersion::V1, version >= FormatVersion::V3);
    output.long(entry.status as i64);
    if v1 {
        output.long(entry.snapshot_id);
    } else {
        for number in [Some(entry.snapshot_id), entry.sequence_number, entry.file_sequence_number] {
            output.optional(number, Encoder::long);
        }
        output.long(file.content as i64);
    }
    output.bytes(file.location.as_str().as_bytes());
    output.bytes(file.format.as_bytes());
    for (field, value) in partitioning.fields.iter().zip(&file.partition) {
        output.long(value.is_some().into());
        if value.as_ref().is_some_and(|value| encode_value(output, &field.kind, value).is_none()) {
            return Err(io::Error::other(format!(
                "a value of partition field {} does not fit its type",
                field.name
            )));
        }
    }
    output.long(file.rows as i64);
    output.long(file.size as i64);
    if v1 {
        output.long(BLOCK_SIZE);
    }
    for counts in [&metrics.column_sizes, &metrics.value_counts, &metrics.null_counts, &metrics.nan_counts] {
        counts.write(output);
    }
    metrics.lower_bounds.write(output);
    metrics.upper_bounds.write(output);
    output.optional(file.key_metadata.as_deref(), Encoder::bytes);
    let numbers =
        |output: &mut Vec<u8>, numbers: &Vec<i64>| output.array(numbers.iter().copied(), Encoder::long);
    output.optional(file.split_offsets.as_ref(), numbers);
    if !v1 {
        output.optional(file.equality_ids.as_ref(), numbers);
    }
    output.optional(file.sort_order_id, Encoder::long);
    if v3 {
        output.optional(file.first_row_id, Encoder::long);
    }
    if !v1 {
        output.optional(
            file.referenced_data_file.as_ref().map(|file| file.as_str().as_bytes()),
            Encoder::bytes,
        );
    }
    if v3 {
        output.optional(file.blob.as_ref().map(|blob| blob.start as i64), Encoder::long);
        output.optional(file.blob.as_ref().map(|blob| (blob.end - blob.start) as i64), Encoder::long);
    }
    Ok(())
}

fn encode_value(output: &mut Vec<u8>, kind: &PrimitiveType, stored: &[u8]) -> Option<()> {
    // The column may have been widened since the value was read.
    let stored = value::canonical(kind, stored)?;
    match kind {
        PrimitiveType::String | PrimitiveType::Binary => output.bytes(&stored),
        PrimitiveType::Decimal { precision, .. } => {
            let size = Some(schema::decimal_bytes(*precision)).filter(|&size| size >= stored.len())?;
            output.extend_from_slice(&value::decimal(&stored)?.to_be_bytes()[16 - size..]);
        }
        _ if Order::of(kind) == Order::Integer => output.long(value::integer(&stored)?),
        _ => output.extend_from_slice(&stored),
    }
    Some(())
}
