//! Finds the rows that equality deletes match, by a hash join that spills.
//!
//! Each key is held once, with the sequence number of its newest delete. A row is deleted if its
//! key is there with a number above that of its file. So the cost is rows plus keys, however many
//! commits they came in.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, Rows, SortField};
use bergsql_datafile::read::Source;
use bergsql_datafile::{Reservation, pool, storage_type};
use foldhash::fast::RandomState;
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashTable;
use iceberg::spec::{NestedField, NestedFieldRef, StructType, Type};
use itertools::Itertools;
use roaring::RoaringTreemap;

use crate::partition::{column_at, path_to};
use crate::spool::Spool;
use crate::{Error, LiveFile, Result, Table};

/// The hash table's share of a key, with room for the table to double.
const BYTES_PER_KEY: u64 = 64;
const MAX_BUCKETS: u64 = 128;

/// Positions, by the first address of their file.
pub(super) type Matches = HashMap<u64, RoaringTreemap>;

pub(super) async fn matches(table: &Table, deletes: &[LiveFile], files: &[LiveFile]) -> Result<Matches> {
    let oldest = files.iter().map(|file| file.sequence_number).min().unwrap_or(i64::MAX);
    let ids = |delete: &&LiveFile| {
        delete.file.equality_ids.iter().flatten().map(|&id| id as i32).sorted().dedup().collect_vec()
    };
    let mut matches = Matches::new();
    for (ids, deletes) in
        deletes.iter().filter(|delete| delete.sequence_number > oldest).into_group_map_by(ids)
    {
        let key = Arc::new(Key::new(table, &ids, deletes[0])?);
        let newest = deletes[deletes.len() - 1].sequence_number;
        let files = files.iter().filter(|file| file.sequence_number < newest).cloned().collect_vec();
        let join = Arc::new(Join::load(table, &key, deletes.into_iter().cloned().collect()).await?);
        let probe = |file: LiveFile| pool::spawn(join.clone().probe(table.clone(), key.clone(), file));
        let mut probes = stream::iter(files).map(probe).buffer_unordered(2 * pool::threads()).boxed();
        while let Some((address, positions)) = probes.try_next().await?.transpose()? {
            *matches.entry(address).or_default() |= positions;
        }
        drop(probes);
        matches = pool::run(move || join.finish(&mut matches).map(|()| matches)).await?;
    }
    Ok(matches)
}

/// The columns that some equality deletes compare.
struct Key {
    ids: Vec<i32>,
    /// The top-level columns, cut down to the fields that are needed.
    columns: Vec<NestedFieldRef>,
    paths: Vec<Vec<NestedFieldRef>>,
    converter: RowConverter,
}

impl Key {
    /// A column that was dropped since still counts, so it is looked for in older schemas too.
    fn new(table: &Table, ids: &[i32], delete: &LiveFile) -> Result<Self> {
        let schemas =
            table.metadata().schemas_iter().sorted_by_key(|schema| -schema.schema_id()).collect_vec();
        let path = |&id: &i32| {
            [table.metadata().current_schema()]
                .iter()
                .chain(&schemas)
                .find_map(|schema| path_to(schema, id).ok())
        };
        let paths = ids.iter().map(path).collect::<Option<Vec<_>>>().filter(|paths| !paths.is_empty());
        let paths = paths.ok_or_else(|| {
            damaged(delete, format!("its key, {ids:?}, is not a list of the table's fields"))
        })?;
        // Named by id, since fields from different schemas may share a name.
        let by_id = |field: &NestedFieldRef| {
            Arc::new(NestedField { name: field.id.to_string(), required: false, ..NestedField::clone(field) })
        };
        let paths = paths.iter().map(|path| path.iter().map(by_id).collect_vec()).collect_vec();
        let kinds = paths.iter().map(|path| SortField::new(storage_type(&path[path.len() - 1].field_type)));
        let converter = RowConverter::new(kinds.collect())?;
        Ok(Self {
            ids: ids.into(),
            columns: needed(paths.iter().map(|path| &path[..]).collect()),
            paths,
            converter,
        })
    }

    fn of(&self, batch: &RecordBatch) -> Result<Rows> {
        let columns: Vec<_> = self.paths.iter().map(|path| column_at(batch, path)).try_collect()?;
        Ok(self.converter.convert_columns(&columns)?)
    }
}

/// The first fields of `paths`, each holding only what the rest of the paths name.
fn needed(paths: Vec<&[NestedFieldRef]>) -> Vec<NestedFieldRef> {
    let cut = |paths: Vec<&[NestedFieldRef]>| match paths.iter().any(|path| path.len() == 1) {
        true => paths[0][0].clone(),
        false => {
            let inner = StructType::new(needed(paths.iter().map(|path| &path[1..]).collect()));
            Arc::new(NestedField {
                field_type: Type::Struct(inner).into(),
                ..NestedField::clone(&paths[0][0])
            })
        }
    };
    paths.into_iter().into_group_map_by(|path| path[0].id).into_values().map(cut).collect()
}

fn damaged(delete: &LiveFile, cause: String) -> Error {
    Error::Damaged { what: "equality delete file", location: delete.location().clone(), cause }
}

#[derive(Default)]
struct Keys {
    content: Vec<u8>,
    /// Where each key starts and ends in `content`, and its newest sequence number.
    table: HashTable<(usize, usize, i64)>,
    hasher: RandomState,
}

impl Keys {
    fn insert(&mut self, key: &[u8], sequence_number: i64) {
        let Self { content, table, hasher } = self;
        let hash = |&(start, end, _): &(usize, usize, i64)| hasher.hash_one(&content[start..end]);
        let entry = table.entry(hasher.hash_one(key), |&(start, end, _)| content[start..end] == *key, hash);
        let (.., newest) = entry
            .or_insert_with(|| {
                content.extend_from_slice(key);
                (content.len() - key.len(), content.len(), sequence_number)
            })
            .into_mut();
        *newest = sequence_number.max(*newest);
    }

    fn deletes(&self, key: &[u8], sequence_number: i64) -> bool {
        let found =
            self.table.find(self.hasher.hash_one(key), |&(start, end, _)| self.content[start..end] == *key);
        found.is_some_and(|&(.., newest)| newest > sequence_number)
    }
}

/// The keys and the rows whose hashes fall together.
struct Bucket {
    /// With the delete's sequence number.
    keys: Spool<1>,
    /// With the file's sequence number and first address, and the row's position.
    rows: Spool<3>,
}

#[derive(Default)]
struct Join {
    keys: Keys,
    memory: Vec<Reservation>,
    /// Empty while the keys fit in memory.
    buckets: Mutex<Vec<Bucket>>,
    /// Not that of `keys`, or a bucket's keys would crowd into one corner of their table.
    bucket_hasher: RandomState,
}

impl Join {
    async fn load(table: &Table, key: &Arc<Key>, deletes: Vec<LiveFile>) -> Result<Self> {
        let (memory, total) = (&table.environment.memory, deletes.iter().map(LiveFile::rows).sum::<u64>());
        let read = |delete: LiveFile| {
            let (storage, key) = (table.state.storage.clone(), key.clone());
            let opened = async move {
                let source = Source::open(storage, Arc::new(delete.input()?)).await?;
                // Read as null, a missing key column would delete the wrong rows.
                if let Some(id) =
                    key.ids.iter().find(|id| !source.stored_fields().iter().any(|(stored, _)| stored == *id))
                {
                    return Err(damaged(&delete, format!("it lacks field {id} of its key")));
                }
                let batches = crate::rows::in_order(source, &key.columns);
                Ok(batches.map(move |batch| Ok((key.of(&batch?)?, delete.sequence_number))))
            };
            futures::TryFutureExt::try_flatten_stream(opened).boxed()
        };
        let (mut join, mut batches) =
            (Self::default(), stream::iter(deletes).map(read).flatten_unordered(4 * pool::threads()).boxed());
        while let Some((rows, sequence_number)) = batches.try_next().await? {
            let bytes = 2 * rows.size() as u64 + BYTES_PER_KEY * rows.num_rows() as u64;
            let buckets = join.buckets.get_mut().unwrap_or_else(PoisonError::into_inner);
            if let Some(reservation) =
                buckets.is_empty().then(|| memory.spillable.try_reserve(bytes)).flatten()
            {
                join.memory.push(reservation);
                rows.iter().for_each(|row| join.keys.insert(row.data(), sequence_number));
                continue;
            }
            if buckets.is_empty() {
                let expected = bytes / rows.num_rows() as u64 * total;
                for _ in 0..(4 * expected / memory.spillable.bytes()).clamp(4, MAX_BUCKETS) {
                    buckets.push(Bucket { keys: Spool::new(memory)?, rows: Spool::new(memory)? });
                }
            }
            let held = std::mem::take(&mut join.keys);
            let held_keys =
                held.table.iter().map(|&(start, end, newest)| (&held.content[start..end], newest));
            for (key, newest) in held_keys.chain(rows.iter().map(|row| (row.data(), sequence_number))) {
                let bucket = join.bucket_hasher.hash_one(key) as usize % buckets.len();
                buckets[bucket].keys.push([newest as u64], key)?;
            }
            join.memory.clear();
        }
        Ok(join)
    }

    /// The file's first address and its matches, but for those that have to wait in a bucket.
    async fn probe(
        self: Arc<Self>,
        table: Table,
        key: Arc<Key>,
        file: LiveFile,
    ) -> Result<(u64, RoaringTreemap)> {
        let mut batches = table.rows(file.input()?, &key.columns);
        let (mut matched, mut first) = (RoaringTreemap::new(), 0);
        let (age, address) = (file.sequence_number, file.first_address);
        while let Some(batch) = batches.try_next().await? {
            let (this, key, positions) = (self.clone(), key.clone(), first..);
            first += batch.num_rows() as u64;
            let probe = move || {
                let rows = key.of(&batch)?;
                let mut buckets = this.buckets.lock().unwrap_or_else(PoisonError::into_inner);
                if buckets.is_empty() {
                    drop(buckets);
                    let hits =
                        rows.iter().zip(positions).filter(|(row, _)| this.keys.deletes(row.data(), age));
                    return Ok(hits.map(|(_, position)| position).collect());
                }
                for (row, position) in rows.iter().zip(positions) {
                    let bucket = this.bucket_hasher.hash_one(row.data()) as usize % buckets.len();
                    buckets[bucket].rows.push([age as u64, address, position], row.data())?;
                }
                Result::<_>::Ok(Vec::new())
            };
            matched.extend(pool::run(probe).await?);
        }
        Ok((address, matched))
    }

    fn finish(&self, matches: &mut Matches) -> io::Result<()> {
        for mut bucket in self.buckets.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
            let mut keys = Keys::default();
            for record in bucket.keys.records()? {
                record.map(|([newest], key)| keys.insert(&key, newest as i64))?;
            }
            for record in bucket.rows.records()? {
                let ([age, address, position], key) = record?;
                if keys.deletes(&key, age as i64) {
                    matches.entry(address).or_default().insert(position);
                }
            }
        }
        Ok(())
    }
}
