//! Lists, maps and structs, written as JSON. A list may also be a Postgres array.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, NullBufferBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use bergsql_datafile::sql_type;
use iceberg::spec::{NestedField, Type};
use itertools::Itertools;

use super::{Builder, Failure, Style, Values};
use crate::columns::Names;
use crate::error::{Fault, Fit, Misfit, shown};
use crate::text::{Cell, array_items, json};

struct Nested<'a> {
    kind: DataType,
    /// The items of a list, the keys and values of a map, or the fields of a struct.
    children: Vec<Builder<'a>>,
    /// Of a struct.
    names: Names,
    lengths: Vec<usize>,
    nulls: NullBufferBuilder,
}

pub(super) fn values<'a>(kind: &'a Type, style: Style<'a>) -> Box<dyn Values + 'a> {
    let (children, names): (Vec<&NestedField>, _) = match kind {
        Type::List(list) => (vec![&list.element_field], &[][..]),
        Type::Map(map) => (vec![&map.key_field, &map.value_field], &[][..]),
        Type::Struct(fields) => (fields.fields().iter().map(|field| &**field).collect(), fields.fields()),
        _ => Default::default(),
    };
    let children = children.into_iter().map(|field| Builder::new(field, style, 0)).collect();
    Box::new(Nested {
        kind: sql_type(kind),
        children,
        names: Names::of(names),
        lengths: Vec::new(),
        nulls: NullBufferBuilder::new(0),
    })
}

fn members(text: &str) -> Result<json::Members<'_>, Failure> {
    let mut members = Vec::new();
    json::members(text, &mut members)
        .map(|()| members)
        .map_err(|_| Failure::Misfit(Misfit::Because("it is not a JSON object")))
}

fn items(text: &str) -> Result<Vec<Cell<'_>>, Failure> {
    let of_postgres = || {
        Some(
            array_items(text)?
                .into_iter()
                .map(|item| item.map_or(Cell::Null, |item| Cell::Quoted(item.into())))
                .collect(),
        )
    };
    json::items(text)
        .ok()
        .or_else(of_postgres)
        .ok_or(Failure::Misfit(Misfit::Because("it is not a JSON array")))
}

impl Nested<'_> {
    fn push_entries(&mut self, entries: json::Members) -> Fit<usize> {
        let mut seen = HashSet::new();
        for (key, value) in &entries {
            if !seen.insert(key) {
                return Err(Fault::new(format!("it has the key {} twice", shown(key)), None));
            }
            self.children[0].push(&Cell::Quoted(key.clone()))?;
            self.children[1].push(value)?;
        }
        Ok(entries.len())
    }

    fn push_fields(&mut self, members: json::Members) -> Fit<usize> {
        let mut cells = vec![None; self.children.len()];
        for (name, cell) in members {
            let position = self
                .names
                .find(&name)
                .ok_or_else(|| Fault::new(format!("the struct has no field {}", shown(&name)), None))?;
            if cells[position].replace(cell).is_some() {
                return Err(Fault::new(format!("it has the key {} twice", shown(&name)), None));
            }
        }
        self.children
            .iter_mut()
            .zip(cells)
            .try_for_each(|(child, cell)| child.push(&cell.unwrap_or(Cell::Null)))
            .map(|()| 1)
    }
}

impl Values for Nested<'_> {
    fn push(&mut self, text: &str, _: Option<char>) -> Result<(), Failure> {
        let length = match self.kind {
            DataType::List(_) => {
                let items = items(text)?;
                items.iter().try_for_each(|item| self.children[0].push(item)).map(|()| items.len())
            }
            DataType::Map(..) => self.push_entries(members(text)?),
            _ => self.push_fields(members(text)?),
        };
        self.lengths.push(length.map_err(Failure::Inside)?);
        self.nulls.append_non_null();
        Ok(())
    }

    fn push_null(&mut self) {
        if matches!(self.kind, DataType::Struct(_)) {
            self.children.iter_mut().for_each(|child| child.values.push_null());
        }
        self.lengths.push(0);
        self.nulls.append_null();
    }

    fn finish(mut self: Box<Self>) -> Result<ArrayRef, ArrowError> {
        let (rows, nulls, offsets) =
            (self.lengths.len(), self.nulls.finish(), OffsetBuffer::from_lengths(self.lengths));
        let mut children: Vec<ArrayRef> = self.children.into_iter().map(Builder::finish).try_collect()?;
        Ok(match &self.kind {
            DataType::List(item) => {
                Arc::new(ListArray::try_new(item.clone(), offsets, children.remove(0), nulls)?)
            }
            DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type().clone() => {
                Arc::new(MapArray::try_new(
                    entry.clone(),
                    offsets,
                    StructArray::try_new(pair, children, None)?,
                    nulls,
                    false,
                )?)
            }
            DataType::Struct(fields) => {
                Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, rows)?)
            }
            other => arrow::array::new_null_array(other, rows),
        })
    }
}
