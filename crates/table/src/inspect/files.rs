//! The manifests, files and partitions of the current snapshot, as rows.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::TryStreamExt;
use iceberg::spec::NestedFieldRef;
use itertools::Itertools;

use super::Columns;
use crate::manifest::{Content, DataFile, Manifest, Status};
use crate::partition::{Partitioning, value_text};
use crate::{Result, Table};

type WithSpec<T> = (T, Arc<Partitioning>);

pub(super) async fn current_manifests(table: &Table) -> Result<Vec<WithSpec<Manifest>>> {
    let manifests = table.current_manifests().await?;
    let specs = table.partitionings(manifests.iter().map(|manifest| manifest.spec_id))?;
    Ok(manifests
        .into_iter()
        .map(|manifest| (specs[&manifest.spec_id].clone(), manifest))
        .map(|(spec, m)| (m, spec))
        .collect())
}

/// Delete files too.
pub(super) async fn current_files(table: &Table) -> Result<Vec<WithSpec<Arc<DataFile>>>> {
    let manifests = table.current_manifests().await?;
    let specs = table.partitionings(manifests.iter().map(|manifest| manifest.spec_id))?;
    let files = table.live_entries(manifests).map_ok(|(manifest, entries)| {
        entries.iter().map(|entry| (entry.file.clone(), specs[&manifest.spec_id].clone())).collect_vec()
    });
    files.try_concat().await
}

pub(super) fn manifests(rows: &[WithSpec<Manifest>]) -> RecordBatch {
    let count = |of_deletes: bool, status: Status| {
        move |(manifest, _): &WithSpec<Manifest>| match manifest.holds_deletes == of_deletes {
            true => manifest.counts.map(|counts| counts.files[status as usize] as i32),
            false => Some(0),
        }
    };
    Columns::of(rows)
        .int("content", |(manifest, _)| i32::from(manifest.holds_deletes))
        .text("path", |(manifest, _)| manifest.location.to_string())
        .long("length", |(manifest, _)| manifest.length)
        .int("partition_spec_id", |(manifest, _)| manifest.spec_id)
        .long("added_snapshot_id", |(manifest, _)| manifest.snapshot_id)
        .int("added_data_files_count", count(false, Status::Added))
        .int("existing_data_files_count", count(false, Status::Existing))
        .int("deleted_data_files_count", count(false, Status::Deleted))
        .int("added_delete_files_count", count(true, Status::Added))
        .int("existing_delete_files_count", count(true, Status::Existing))
        .int("deleted_delete_files_count", count(true, Status::Deleted))
        .structs(
            "partition_summaries",
            |(manifest, spec)| manifest.partitions.iter().flatten().zip(&spec.fields).collect(),
            |summaries| {
                summaries
                    .boolean("contains_null", |(summary, _)| summary.contains_null)
                    .boolean("contains_nan", |(summary, _)| summary.contains_nan.unwrap_or(true))
                    .text("lower_bound", |(summary, field)| {
                        summary.lower.as_ref().map(|bound| field.text(bound))
                    })
                    .text("upper_bound", |(summary, field)| {
                        summary.upper.as_ref().map(|bound| field.text(bound))
                    })
            },
        )
        .finish()
}

pub(super) fn files(rows: &[WithSpec<Arc<DataFile>>], fields: &HashMap<i32, NestedFieldRef>) -> RecordBatch {
    let counts = |pairs: Vec<(i32, u64)>| pairs.into_iter().map(|(id, count)| (id, count as i64)).collect();
    let bounds = |pairs: Vec<(i32, Bytes)>| {
        let text = |(id, bound): (i32, Bytes)| {
            Some((id, value_text(fields.get(&id)?.field_type.as_primitive_type()?, &bound)))
        };
        pairs.into_iter().filter_map(text).collect()
    };
    let all = |_| true;
    Columns::of(rows)
        .text("content", |(file, _)| {
            ["DATA", "POSITION_DELETES", "EQUALITY_DELETES"][file.content as usize].to_owned()
        })
        .text("file_path", |(file, _)| file.location.to_string())
        .text("file_format", |(file, _)| file.format.to_uppercase())
        .text("partition", |(file, spec)| spec.describe(&file.partition))
        .long("record_count", |(file, _)| file.rows as i64)
        .long("file_size_in_bytes", |(file, _)| file.size as i64)
        .longs_by_field("column_sizes", |(file, _)| counts(file.metrics.column_sizes.select(all)))
        .longs_by_field("value_counts", |(file, _)| counts(file.metrics.value_counts.select(all)))
        .longs_by_field("null_value_counts", |(file, _)| counts(file.metrics.null_counts.select(all)))
        .longs_by_field("nan_value_counts", |(file, _)| counts(file.metrics.nan_counts.select(all)))
        .texts_by_field("lower_bounds", |(file, _)| bounds(file.metrics.lower_bounds.select(all)))
        .texts_by_field("upper_bounds", |(file, _)| bounds(file.metrics.upper_bounds.select(all)))
        .longs("split_offsets", |(file, _)| file.split_offsets.as_ref())
        .longs("equality_ids", |(file, _)| file.equality_ids.as_ref())
        .int("sort_order_id", |(file, _)| file.sort_order_id.map(|id| id as i32))
        .int("spec_id", |(file, _)| file.spec_id)
        .finish()
}

pub(super) fn partitions(files: &[WithSpec<Arc<DataFile>>]) -> RecordBatch {
    type Group<'a> = (String, Vec<&'a WithSpec<Arc<DataFile>>>);
    let groups = files.iter().into_group_map_by(|(file, _)| (file.spec_id, &file.partition)).into_values();
    let labelled = groups.map(|files| (files[0].1.describe(&files[0].0.partition), files));
    let rows: Vec<Group> =
        labelled.sorted_by(|a, b| (a.1[0].0.spec_id, &a.0).cmp(&(b.1[0].0.spec_id, &b.0))).collect();
    let total = |content: Content, amount: fn(&DataFile) -> u64| {
        move |(_, files): &Group| {
            files
                .iter()
                .filter(|(file, _)| file.content == content)
                .map(|(file, _)| amount(file) as i64)
                .sum::<i64>()
        }
    };
    Columns::of(&rows)
        .text("partition", |(label, _)| label.clone())
        .long("record_count", total(Content::Data, |file| file.rows))
        .long("file_count", total(Content::Data, |_| 1))
        .int("spec_id", |(_, files)| files[0].0.spec_id)
        .long("total_data_file_size_in_bytes", total(Content::Data, |file| file.size))
        .long("position_delete_record_count", total(Content::PositionDeletes, |file| file.rows))
        .long("position_delete_file_count", total(Content::PositionDeletes, |_| 1))
        .long("equality_delete_record_count", total(Content::EqualityDeletes, |file| file.rows))
        .long("equality_delete_file_count", total(Content::EqualityDeletes, |_| 1))
        .finish()
}
