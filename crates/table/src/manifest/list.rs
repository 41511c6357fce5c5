//! Manifest lists.

use std::io;

use bergsql_datafile::value::Value;
use bergsql_storage::Location;
use bytes::Bytes;
use iceberg::spec::{FormatVersion, Snapshot};

use super::{Entry, Status, schema};
use bergsql_datafile::avro::{Container, Decoder, Encoder, Result, Shape, write_container};

/// A manifest, as its list describes it.
#[derive(Debug, Clone)]
pub struct Manifest {
    pub location: Location,
    pub length: i64,
    pub spec_id: i32,
    pub holds_deletes: bool,
    /// `None` in a manifest that is not committed yet, and takes the number of its commit.
    pub sequence_number: Option<i64>,
    pub min_sequence_number: Option<i64>,
    pub snapshot_id: i64,
    /// `None` if the list leaves any of them out.
    pub counts: Option<Counts>,
    pub partitions: Option<Vec<PartitionSummary>>,
    pub key_metadata: Option<Vec<u8>>,
    /// Where the row ids of its files start, on version 3.
    pub first_row_id: Option<i64>,
}

/// A manifest, with what its entries inherit from the list.
pub type ManifestKey = (Location, Option<i64>, Option<i64>);

impl Manifest {
    pub fn key(&self) -> ManifestKey {
        (self.location.clone(), self.sequence_number, self.first_row_id)
    }

    /// Zero if the list does not tell.
    pub(super) fn data_files(&self) -> i64 {
        self.counts.filter(|_| !self.holds_deletes).map_or(0, |counts| counts.live_files())
    }

    /// The description of a manifest that an early snapshot names without a list.
    pub fn unlisted(location: Location, content: &[u8], snapshot_id: i64) -> Result<Self> {
        let spec_id =
            Container::open(content, schema::id_by_name)?.property("partition-spec-id").unwrap_or(b"0");
        Ok(Self {
            location,
            length: content.len() as i64,
            spec_id: String::from_utf8_lossy(spec_id)
                .parse()
                .map_err(|_| "its partition spec id is not a number")?,
            holds_deletes: false,
            sequence_number: Some(0),
            min_sequence_number: Some(0),
            snapshot_id,
            counts: None,
            partitions: None,
            key_metadata: None,
            first_row_id: None,
        })
    }
}

/// Each is indexed by `Status`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Counts {
    pub files: [i64; 3],
    pub rows: [i64; 3],
}

impl Counts {
    pub fn of(entries: &[Entry]) -> Self {
        let mut counts = Self::default();
        for entry in entries {
            counts.files[entry.status as usize] += 1;
            counts.rows[entry.status as usize] += entry.file.rows as i64;
        }
        counts
    }

    pub fn live_files(&self) -> i64 {
        self.files[Status::Existing as usize].saturating_add(self.files[Status::Added as usize])
    }
}

/// The values that one partition field takes in a manifest.
#[derive(Debug, Clone, Default)]
pub struct PartitionSummary {
    pub contains_null: bool,
    pub contains_nan: Option<bool>,
    pub lower: Option<Value>,
    pub upper: Option<Value>,
}

pub fn decode_list(content: &[u8]) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    Container::open(content, schema::id_by_name)?.read(|input, shape, _| {
        manifests.push(decode_manifest_file(input, shape)?);
        Ok(())
    })?;
    Ok(manifests)
}

/// A list mostly repeats the one before it, byte for byte. This decodes only what it has not met.
#[derive(Default)]
pub struct ListReader {
    /// The live data files of each record.
    seen: foldhash::HashMap<Box<[u8]>, i64>,
    pub manifests: Vec<Manifest>,
}

impl ListReader {
    /// Returns the number of live data files in the list.
    pub fn add(&mut self, content: &[u8]) -> Result<i64> {
        let mut total = 0_i64;
        Container::open(content, schema::id_by_name)?.read(|input, shape, _| {
            let start = input.rest;
            input.skip(shape)?;
            let record = &start[..start.len() - input.rest.len()];
            total = total.saturating_add(match self.seen.get(record) {
                Some(files) => *files,
                None => {
                    let manifest = decode_manifest_file(&mut Decoder { rest: record }, shape)?;
                    let files = manifest.data_files();
                    self.seen.insert(record.into(), files);
                    self.manifests.push(manifest);
                    files
                }
            });
            Ok(())
        })?;
        Ok(total)
    }
}

fn decode_manifest_file(input: &mut Decoder, shape: &Shape) -> Result<Manifest> {
    let (mut path, mut partitions, mut key_metadata) = (None, None, None);
    let mut numbers = [None; 21];
    input.record(shape, |input, id, shape| {
        match id {
            500 => path = input.text(shape)?,
            501..=506 | 512..=517 | 520 => numbers[id as usize - 500] = input.long(shape)?,
            3 => numbers[15] = input.long(shape)?,
            134 => numbers[17] = input.long(shape)?,
            507 => partitions = input.array(shape, decode_summary)?,
            519 => key_metadata = input.bytes(shape)?.map(Vec::from),
            _ => input.skip(shape)?,
        }
        Ok(())
    })?;
    let number = |id: usize| numbers[id - 500];
    let by_status = |added, existing, deleted| Some([number(existing)?, number(added)?, number(deleted)?]);
    let required = |id, name| number(id).ok_or_else(|| format!("an entry in it has no {name}"));
    Ok(Manifest {
        location: Location::new(path.ok_or("an entry in it has no manifest_path")?),
        length: required(501, "manifest_length")?,
        spec_id: required(502, "partition_spec_id")? as i32,
        holds_deletes: number(517).is_some_and(|content| content != 0),
        sequence_number: number(515).or(Some(0)),
        min_sequence_number: number(516).or(Some(0)),
        snapshot_id: required(503, "added_snapshot_id")?,
        counts: by_status(504, 505, 506)
            .zip(by_status(512, 513, 514))
            .map(|(files, rows)| Counts { files, rows }),
        partitions,
        key_metadata,
        first_row_id: number(520),
    })
}

fn decode_summary(input: &mut Decoder, shape: &Shape) -> Result<PartitionSummary> {
    let mut summary = PartitionSummary { contains_null: true, ..Default::default() };
    input.record(shape, |input, id, shape| {
        match id {
            509 => summary.contains_null = input.boolean(shape)?.unwrap_or(true),
            518 => summary.contains_nan = input.boolean(shape)?,
            510 => summary.lower = input.bytes(shape)?.map(Vec::from),
            511 => summary.upper = input.bytes(shape)?.map(Vec::from),
            _ => input.skip(shape)?,
        }
        Ok(())
    })?;
    Ok(summary)
}

/// Every manifest must have its counts.
pub fn encode_list(version: FormatVersion, snapshot: &Snapshot, manifests: &[Manifest]) -> io::Result<Bytes> {
    let parent = snapshot.parent_snapshot_id().map_or("null".into(), |id| id.to_string());
    let mut properties = vec![
        ("snapshot-id", snapshot.snapshot_id().to_string()),
        ("parent-snapshot-id", parent),
        ("sequence-number", snapshot.sequence_number().to_string()),
        ("format-version", (version as u8).to_string()),
    ];
    properties.extend(snapshot.first_row_id().map(|id| ("first-row-id", id.to_string())));
    write_container(&schema::manifest_list(version), &properties, manifests, |output, manifest| {
        output.bytes(manifest.location.as_str().as_bytes());
        output.long(manifest.length);
        output.long(manifest.spec_id.into());
        if version != FormatVersion::V1 {
            output.long(manifest.holds_deletes.into());
            output.long(manifest.sequence_number.unwrap_or(snapshot.sequence_number()));
            output.long(manifest.min_sequence_number.unwrap_or(snapshot.sequence_number()));
        }
        output.long(manifest.snapshot_id);
        let counts = manifest.counts.ok_or_else(|| io::Error::other("a manifest was not counted"))?;
        for [existing, added, deleted] in [counts.files, counts.rows] {
            [added, existing, deleted].into_iter().for_each(|count| output.long(count));
        }
        output.optional(manifest.partitions.as_ref(), |output, summaries| {
            output.array(summaries.iter(), |output, summary| {
                output.push(summary.contains_null.into());
                output.optional(summary.contains_nan.map(u8::from), Vec::push);
                output.optional(summary.lower.as_deref(), Encoder::bytes);
                output.optional(summary.upper.as_deref(), Encoder::bytes);
            });
        });
        output.optional(manifest.key_metadata.as_deref(), Encoder::bytes);
        if version >= FormatVersion::V3 {
            output.optional(manifest.first_row_id, Encoder::long);
        }
        Ok(())
    })
}
