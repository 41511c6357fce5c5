//! The orders that rows can be written in, and how a file shows which one it has.

use iceberg::spec::{NullOrder, Schema, SortDirection, SortField, TableMetadata, Transform};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::alter::tree;
use crate::inspect::term;
use crate::{Error, LiveFile, Result, Spelling};

/// Each column needs some of the 128 bits of a Z-value.
pub(super) const MAX_ZORDER_COLUMNS: usize = 16;

/// A sort field as a statement names it.
#[derive(Debug, Clone)]
pub struct SortKey {
    pub column: Vec<Spelling>,
    pub transform: Transform,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn bind(&self, schema: &Schema) -> Result<SortField> {
        Ok(SortField {
            source_id: tree::source(schema, &self.column, self.transform)?.0.id,
            transform: self.transform,
            direction: if self.descending { SortDirection::Descending } else { SortDirection::Ascending },
            null_order: if self.nulls_first { NullOrder::First } else { NullOrder::Last },
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Clustering {
    Sort(Vec<SortField>),
    /// Field ids.
    ZOrder(Vec<i32>),
}

impl Clustering {
    /// The table's sort order, if it has one.
    pub fn of(table: &TableMetadata) -> Option<Self> {
        let order = table.default_sort_order();
        (!order.is_unsorted()).then(|| Self::Sort(order.fields.clone()))
    }

    pub fn z_order(schema: &Schema, columns: &[Vec<Spelling>]) -> Result<Self> {
        let ids: Vec<_> = columns
            .iter()
            .map(|column| tree::source(schema, column, Transform::Identity).map(|(field, _)| field.id))
            .try_collect()?;
        if ids.len() > MAX_ZORDER_COLUMNS || !ids.iter().all_unique() {
            return Err(Error::invalid(format!(
                "a Z-order takes up to {MAX_ZORDER_COLUMNS} columns, each once"
            )));
        }
        Ok(Self::ZOrder(ids))
    }

    /// The id of the table's sort order that this is.
    pub(crate) fn id_in(&self, table: &TableMetadata) -> Option<i64> {
        let Self::Sort(fields) = self else { return None };
        let mut orders = std::iter::once(table.default_sort_order()).chain(table.sort_orders_iter());
        orders.find(|order| order.fields == *fields).map(|order| order.order_id)
    }

    pub fn describe(&self, schema: &Schema) -> String {
        let name = |id| schema.name_by_field_id(id).unwrap_or("?");
        match self {
            Self::ZOrder(ids) => format!("zorder({})", ids.iter().map(|id| name(*id)).join(", ")),
            Self::Sort(fields) => {
                let key = |field: &SortField| {
                    let direction = if field.direction == SortDirection::Descending { " DESC" } else { "" };
                    format!("{}{direction}", term(field.transform, name(field.source_id)))
                };
                format!("sort({})", fields.iter().map(key).join(", "))
            }
        }
    }

    /// Stored in file names, so it must stay as it is.
    fn fingerprint(&self) -> u32 {
        let key = |field: &SortField| {
            let (descending, nulls_first) =
                (field.direction == SortDirection::Descending, field.null_order == NullOrder::First);
            format!("{} {} {descending} {nulls_first}", field.source_id, field.transform)
        };
        let text = match self {
            Self::Sort(fields) => fields.iter().map(key).join(","),
            Self::ZOrder(ids) => format!("z {}", ids.iter().join(",")),
        };
        crc32fast::hash(text.as_bytes())
    }
}

/// The files that one sort wrote. They do not overlap, whatever their shortened bounds suggest.
///
/// Iceberg has no place for this, nor for a Z-order, so it is in their names, where it outlives
/// snapshots and manifests. It only ever decides what is worth rewriting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Run {
    order: u32,
    id: u64,
}

impl Run {
    pub fn new(clustering: &Clustering) -> Self {
        Self { order: clustering.fingerprint(), id: rand::random() }
    }

    pub fn prefix(self) -> String {
        format!("run-{:08x}-{:016x}-", self.order, self.id)
    }

    pub fn in_name(file: &LiveFile) -> Option<Self> {
        let (order, id) = file.location().file_name().strip_prefix("run-")?.split('-').next_tuple()?;
        Some(Self { order: u32::from_str_radix(order, 16).ok()?, id: u64::from_str_radix(id, 16).ok()? })
    }

    /// `None` unless `file` claims to be in the order of `clustering`. Another engine's is a run alone.
    pub fn of(file: &LiveFile, clustering: &Clustering, table: &TableMetadata) -> Option<Self> {
        let order = clustering.fingerprint();
        let is_sorted =
            file.file.sort_order_id.is_some() && file.file.sort_order_id == clustering.id_in(table);
        Self::in_name(file)
            .filter(|run| run.order == order)
            .or(is_sorted.then_some(Self { order, id: file.first_address }))
    }
}
