//! The one schema check: which column of the table each name in a file stands for.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Schema, SchemaRef};
use bergsql_datafile::sql_field;
use iceberg::spec::NestedFieldRef;

use crate::error::{Fault, Fit, shown};

const NEW_COLUMN_HINT: &str =
    "EVOLVE_SCHEMA adds new columns, and a list of columns after the table's name leaves the others out";

/// Names match whatever their case and the spaces around them.
pub(crate) fn key(name: &str) -> String {
    name.trim().to_lowercase()
}

/// Finds fields by name. An exact name wins, since a table may have two that differ only in case.
#[derive(Debug)]
pub(crate) struct Names(HashMap<String, usize>);

impl Names {
    pub fn of(fields: &[NestedFieldRef]) -> Self {
        let spelt = |spell: fn(&str) -> String| {
            fields.iter().enumerate().map(move |(position, field)| (spell(&field.name), position))
        };
        Self(spelt(key).chain(spelt(str::to_owned)).collect())
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.0.get(name).or_else(|| self.0.get(&key(name))).copied()
    }
}

/// What rows are read into.
#[derive(Debug)]
pub struct Columns {
    pub(crate) fields: Vec<NestedFieldRef>,
    /// One value for each.
    pub(crate) defaults: Vec<ArrayRef>,
    pub(crate) schema: SchemaRef,
    names: Names,
    /// The positions that the statement lists. All else in a file is then left out.
    listed: Option<Vec<usize>>,
    /// They come from the files themselves, whose headers must be found again as they were then.
    pub is_inferred: bool,
}

impl Columns {
    pub fn new(fields: Vec<NestedFieldRef>, defaults: Vec<ArrayRef>, listed: Option<Vec<usize>>) -> Self {
        let schema = Arc::new(Schema::new(Vec::from_iter(fields.iter().map(|field| sql_field(field)))));
        Self { names: Names::of(&fields), fields, defaults, schema, listed, is_inferred: false }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Those that are loaded, in the order of fields without names.
    pub fn loaded(&self) -> Vec<usize> {
        self.listed.clone().unwrap_or_else(|| (0..self.fields.len()).collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.find(name).is_some()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.loaded().into_iter().map(|position| self.fields[position].name.clone()).collect()
    }

    /// `None` for a name that is left out.
    pub(crate) fn slot(&self, name: &str) -> Fit<Option<usize>> {
        match (self.names.find(name), &self.listed) {
            (found, Some(listed)) => Ok(found.filter(|position| listed.contains(position))),
            (None, None) => {
                Err(Fault::new(format!("the table has no column {}", shown(name)), NEW_COLUMN_HINT))
            }
            (found, None) => Ok(found),
        }
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.listed.is_some()
    }

    pub(crate) fn count_known(&self, header: &[String]) -> usize {
        header.iter().filter(|name| self.has(name)).count()
    }

    /// Whether `header` calls some columns otherwise, and has the rest in their places.
    pub(crate) fn is_renamed_by(&self, header: &[String]) -> bool {
        let (loaded, found) =
            (self.loaded(), Vec::from_iter(header.iter().map(|name| self.slot(name).ok().flatten())));
        found.contains(&None)
            && found.len() == loaded.len()
            && found.iter().zip(loaded).all(|(found, position)| found.is_none_or(|found| found == position))
    }
}
