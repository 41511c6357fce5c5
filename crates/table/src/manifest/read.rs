//! Decodes a manifest.

use std::sync::Arc;

use bergsql_datafile::value;
use bergsql_storage::Location;
use bytes::Bytes;

use super::metrics::ByField;
use super::{Content, DataFile, Entry, Manifest, Metrics, Status, schema};
use crate::partition::{Partition, Partitioning};
use bergsql_datafile::avro::{Container, Decoder, Result, Shape};

pub fn decode_manifest(
    content: &[u8],
    manifest: &Manifest,
    partitioning: &Partitioning,
) -> Result<Vec<Entry>> {
    let (mut entries, mut next_row_id) = (Vec::new(), manifest.first_row_id);
    Container::open(content, schema::id_by_name)?.read(|input, shape, block| {
        entries.push(decode_entry(input, shape, block, manifest, partitioning, &mut next_row_id)?);
        Ok(())
    })?;
    // A file cut between two blocks is still valid Avro. Some writers get the length wrong and
    // others the counts, so a short file passes only if it has the entries that the list counts.
    let listed =
        manifest.counts.map_or(0, |counts| counts.files.iter().fold(0i64, |sum, &n| sum.saturating_add(n)));
    let is_short = (content.len() as i64) < manifest.length;
    if (entries.len() as i64) < listed || (is_short && listed == 0) {
        let (length, count) = (manifest.length, entries.len());
        return Err(format!(
            "it is truncated: it has {} of {length} bytes and {count} of {listed} entries",
            content.len()
        ));
    }
    Ok(entries)
}

fn decode_entry(
    input: &mut Decoder,
    shape: &Shape,
    block: &Bytes,
    manifest: &Manifest,
    partitioning: &Partitioning,
    next_row_id: &mut Option<i64>,
) -> Result<Entry> {
    let (mut numbers, mut file) = ([None; 5], None);
    input.record(shape, |input, id, shape| {
        match id {
            0 | 1 | 3 | 4 => numbers[id as usize] = input.long(shape)?,
            2 => file = Some(decode_file(input, shape, block, partitioning)?),
            _ => input.skip(shape)?,
        }
        Ok(())
    })?;
    let status = match numbers[0] {
        Some(0) => Status::Existing,
        Some(1) => Status::Added,
        Some(2) => Status::Deleted,
        _ => return Err("an entry in it has no valid status".into()),
    };
    // Only added files inherit, except in a manifest from format version 1, where all are 0.
    let inherited = manifest.sequence_number.filter(|&number| status == Status::Added || number == 0);
    let sequence_number = numbers[3].or(inherited);
    if status == Status::Existing && sequence_number.is_none() {
        return Err("an existing file in it has no sequence number".into());
    }
    let mut file = file.ok_or("an entry in it has no data_file")?;
    if file.first_row_id.is_none() && status != Status::Deleted {
        file.first_row_id = *next_row_id;
        *next_row_id = next_row_id.and_then(|id| id.checked_add(file.rows as i64));
    }
    Ok(Entry {
        status,
        snapshot_id: numbers[1].unwrap_or(manifest.snapshot_id),
        sequence_number,
        file_sequence_number: numbers[4].or(inherited),
        file: Arc::new(file),
    })
}

fn decode_file(
    input: &mut Decoder,
    shape: &Shape,
    block: &Bytes,
    partitioning: &Partitioning,
) -> Result<DataFile> {
    let (mut content, mut path, mut format, mut partition, mut rows, mut size) = Default::default();
    let (mut key_metadata, mut split_offsets, mut equality_ids, mut sort_order_id) = Default::default();
    let (mut first_row_id, mut referenced, mut blob_start, mut blob_size) = Default::default();
    let mut metrics = Metrics::default();
    let number = |input: &mut Decoder, shape: &Shape| {
        input.long(shape)?.ok_or_else(|| "a list in it holds a null".into())
    };
    input.record(shape, |input, id, shape| {
        match id {
            134 => content = input.long(shape)?,
            100 => path = input.text(shape)?,
            101 => format = input.text(shape)?,
            102 => partition = Some(decode_partition(input, shape, partitioning)?),
            103 => rows = input.long(shape)?,
            104 => size = input.long(shape)?,
            108 => metrics.column_sizes = ByField::read(input, shape, block)?,
            109 => metrics.value_counts = ByField::read(input, shape, block)?,
            110 => metrics.null_counts = ByField::read(input, shape, block)?,
            137 => metrics.nan_counts = ByField::read(input, shape, block)?,
            125 => metrics.lower_bounds = ByField::read(input, shape, block)?,
            128 => metrics.upper_bounds = ByField::read(input, shape, block)?,
            131 => key_metadata = input.bytes(shape)?.map(Vec::from),
            132 => split_offsets = input.array(shape, number)?,
            135 => equality_ids = input.array(shape, number)?,
            140 => sort_order_id = input.long(shape)?,
            142 => first_row_id = input.long(shape)?,
            143 => referenced = input.text(shape)?,
            144 => blob_start = input.long(shape)?,
            145 => blob_size = input.long(shape)?,
            _ => input.skip(shape)?,
        }
        Ok(())
    })?;
    let lacks = |name| format!("an entry in it has no valid {name}");
    // Sums of these must not overflow, and no real file comes near the limit.
    let amount = |number: Option<i64>| {
        number.filter(|number| (0..1 << 44).contains(number)).map(|number| number as u64)
    };
    Ok(DataFile {
        content: match content {
            None | Some(0) => Content::Data,
            Some(1) => Content::PositionDeletes,
            Some(2) => Content::EqualityDeletes,
            Some(_) => return Err(lacks("content")),
        },
        location: Location::new(path.ok_or_else(|| lacks("file_path"))?),
        format: format.ok_or_else(|| lacks("file_format"))?.into(),
        spec_id: partitioning.spec_id,
        partition: partition
            .or_else(|| partitioning.fields.is_empty().then(Vec::new))
            .ok_or_else(|| lacks("partition"))?,
        rows: amount(rows).ok_or_else(|| lacks("record_count"))?,
        size: amount(size).ok_or_else(|| lacks("file_size_in_bytes"))?,
        metrics,
        key_metadata,
        split_offsets,
        equality_ids,
        sort_order_id,
        first_row_id,
        referenced_data_file: referenced.map(Location::new),
        blob: amount(blob_start).zip(amount(blob_size)).map(|(start, size)| start..start + size),
    })
}

fn decode_partition(input: &mut Decoder, shape: &Shape, partitioning: &Partitioning) -> Result<Partition> {
    let fields = &partitioning.fields;
    let (mut values, mut position) = (vec![None; fields.len()], 0);
    input.record(shape, |input, id, shape| {
        // Format version 1 did not track the ids of partition fields, only their order.
        let slot = fields.iter().position(|field| field.id == id).unwrap_or(position);
        position += 1;
        let (stored, Some(field)) = (input.value(shape)?, fields.get(slot)) else { return Ok(()) };
        let misfit =
            || format!("a value of partition field {} in it is not of type {}", field.name, field.kind);
        values[slot] =
            Some(stored.map(|stored| value::canonical(&field.kind, &stored).ok_or_else(misfit)).transpose()?);
        Ok(())
    })?;
    values
        .into_iter()
        .collect::<Option<_>>()
        .ok_or_else(|| "its partitions do not have the fields of their spec".into())
}
