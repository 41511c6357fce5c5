//! How a text file is laid out, going by its first lines: the format, the delimiter and the header.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use bergsql_table::Activity;

use super::{Cell, Chunk, Cutter, Dialect, header, json};
use crate::columns::key;
use crate::error::{Fault, Fit};
use crate::value::DayOrder;
use crate::{Columns, Error, Format, Options, Result};

pub(crate) struct Layout {
    pub dialect: Dialect,
    /// `None` for JSON. An empty one is a field that must be empty.
    pub names: Option<Vec<String>>,
    /// The first rows.
    sample: Chunk,
    day_orders: OnceLock<HashMap<String, Option<DayOrder>>>,
}

/// Leaves `cutter` at the first row. `None` for a file without even a header.
pub(crate) async fn layout(
    cutter: &mut Cutter,
    format: Option<Format>,
    options: &Options,
    columns: Option<&Columns>,
    activity: &Activity,
) -> Result<Option<Layout>> {
    let (name, lines) = (cutter.blocks.name.clone(), Dialect::default());
    cutter.skip_records(&lines, options.skip_lines.unwrap_or(0)).await?;
    let mut start = cutter.peek(&lines).await?;
    let is_blank = |start: &Chunk, record: &Range<usize>| start.bytes[record.clone()].trim_ascii().is_empty();
    while !options.keeps_blank_rows && start.records.first().is_some_and(|first| is_blank(&start, first)) {
        let filled = start.records.iter().find(|record| !is_blank(&start, record));
        cutter.take(filled.map_or(start.bytes.len(), |record| record.start));
        start = cutter.peek(&lines).await?;
    }
    let text = start.text(&name)?.trim_start();
    let found = match format.unwrap_or(if text.starts_with(['{', '[']) { Format::Json } else { Format::Csv })
    {
        _ if start.records.is_empty() => None,
        Format::Json if text.starts_with('[') => {
            return Err(Error::file(
                name,
                "it is one JSON array, not an object on each line",
                "jq -c '.[]' turns it into JSON Lines",
            ));
        }
        Format::Json => Some((lines, None)),
        format => header::read(cutter, format, options, columns, activity)
            .await?
            .map(|(dialect, names)| (dialect, Some(names))),
    };
    let Some((dialect, names)) = found else {
        if !options.is_from_client {
            activity.notice(format!("{name} has no rows"));
        }
        return Ok(None);
    };
    Ok(Some(Layout { sample: cutter.peek(&dialect).await?, dialect, names, day_orders: OnceLock::new() }))
}

impl Layout {
    /// Returns false for a record that is no row.
    pub fn cells<'a>(&self, record: &'a str, options: &Options, cells: &mut Vec<Cell<'a>>) -> Fit<bool> {
        let names = self.names.as_deref().unwrap_or_default();
        // COPY's old end mark, and an empty line where that cannot be a row.
        if (options.is_from_client && record == "\\.") || (record.is_empty() && names.len() > 1) {
            return Ok(false);
        }
        self.dialect.split(record, options, cells)?;
        let is_absent = |cell: &Cell| cell.is_blank() && !matches!(cell, Cell::Quoted(_));
        if !options.keeps_blank_rows
            && cells.iter().all(is_absent)
            && !record.contains(char::is_alphanumeric)
            && (cells.len() > 1 || record.trim().is_empty())
        {
            return Ok(false);
        }
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if cells.len() < named || !cells[named..].iter().all(Cell::is_blank) {
            return Err(Fault::new(
                format!("it has {} fields, where {named} are expected", cells.len()),
                None,
            ));
        }
        cells.truncate(named);
        Ok(true)
    }

    /// Returns false for a record that is no row.
    pub fn members<'a>(record: &'a str, members: &mut json::Members<'a>) -> Fit<bool> {
        if record.trim().is_empty() {
            return Ok(false);
        }
        json::members(record, members).map(|()| true).map_err(|cause| {
            let message = cause.to_string().replace("at line 1 column", "at character");
            Fault::new(
                format!("it is not a JSON object: {message}"),
                cause.is_eof().then_some("each object must be on one line, as jq -c writes them"),
            )
        })
    }

    /// Whether the day or the month comes first in a column, if its first rows show that.
    pub fn day_order(&self, column: &str, options: &Options) -> Option<DayOrder> {
        let survey = || {
            let (mut orders, mut cells, mut members) = (HashMap::new(), Vec::new(), Vec::new());
            let mut note = |name: &str, cell: &Cell| {
                if let Some(order) = cell.text().and_then(DayOrder::shown_by) {
                    let known: &mut Option<_> = orders.entry(key(name)).or_insert(Some(order));
                    *known = known.filter(|known| *known == order);
                }
            };
            let text = str::from_utf8(&self.sample.bytes).unwrap_or_default();
            for record in self.sample.records.iter().filter_map(|record| text.get(record.clone())) {
                match &self.names {
                    Some(names) if matches!(self.cells(record, options, &mut cells), Ok(true)) => {
                        names.iter().zip(&cells).for_each(|(name, cell)| note(name, cell))
                    }
                    None if matches!(Self::members(record, &mut members), Ok(true)) => {
                        members.iter().for_each(|(name, cell)| note(name, cell))
                    }
                    _ => {}
                }
            }
            orders
        };
        *self.day_orders.get_or_init(survey).get(&key(column))?
    }
}
