//! How a text file is laid out, going by its first lines: the format, the delimiter and the header.

use std::collections::HashMap;
use std::sync::OnceLock;

use bergsql_table::Activity;
use itertools::Itertools;

use super::{Cell, Chunk, Cutter, Dialect, json};
use crate::columns::key;
use crate::error::{Fault, Fit, shown};
use crate::survey::is_value;
use crate::value::DayOrder;
use crate::{Columns, Error, Format, Header, Options, Result};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// A header is looked for among this many records.
const TOP_RECORDS: usize = 50;
const HEADER_HINT: &str = "SKIP_LINES passes over a title, FIELD_DELIMITER names the separator, and EXTRACT_HEADER says whether there is a header";

pub(crate) struct Layout {
    pub dialect: Dialect,
    /// `None` for JSON. An empty one is a field that must be empty.
    pub names: Option<Vec<String>>,
    /// The first rows.
    sample: Chunk,
    day_orders: OnceLock<HashMap<String, Option<DayOrder>>>,
}

/// The first records of a file, as one dialect splits them.
struct Top {
    dialect: Dialect,
    rows: Vec<Vec<String>>,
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
    let start = cutter.peek(&lines).await?;
    let text = start.text(&name)?.trim_start();
    if start.records.is_empty() || (text.is_empty() && !options.keeps_blank_rows && !cutter.blocks.may_pause)
    {
        if !options.keeps_blank_rows {
            activity.notice(format!("{name} is empty"));
        }
        return Ok(None);
    }
    let (dialect, names) =
        match format.unwrap_or(if text.starts_with(['{', '[']) { Format::Json } else { Format::Csv }) {
            Format::Json if text.starts_with('[') => {
                return Err(Error::file(
                    name,
                    "it is one JSON array, not an object on each line",
                    "jq -c '.[]' turns it into JSON Lines",
                ));
            }
            Format::Json => (lines, None),
            format => {
                let top = Top::best(cutter, text, format, options, columns).await?;
                let (header, names) = top
                    .names(options, columns, activity)
                    .map_err(|problem| Error::file(&name, problem, HEADER_HINT))?;
                let above = top.rows[..header.unwrap_or(0)].iter().filter(|row| filled(row) > 0).count();
                if above > 0 {
                    activity.notice(format!(
                        "{name}: skipped the {} above the header",
                        if above == 1 { "line".into() } else { format!("{above} lines") }
                    ));
                }
                let is_spaced = |header: &[String]| {
                    header.len() > 1 && header[1..].iter().all(|name| name.starts_with(' '))
                };
                let dialect = Dialect {
                    is_spaced: header.is_some_and(|header| is_spaced(&top.rows[header])),
                    ..top.dialect
                };
                cutter.skip_records(&dialect, header.map_or(0, |header| header as u64 + 1)).await?;
                (dialect, Some(names))
            }
        };
    Ok(Some(Layout { sample: cutter.peek(&dialect).await?, dialect, names, day_orders: OnceLock::new() }))
}

fn filled(row: &[String]) -> usize {
    row.iter().filter(|name| !name.trim().is_empty()).count()
}

impl Top {
    async fn of(cutter: &mut Cutter, dialect: Dialect) -> Result<Self> {
        let (chunk, as_written) =
            (cutter.peek(&dialect).await?, Options { nulls: Vec::new(), ..Options::default() });
        let (text, mut cells) = (chunk.text(&cutter.blocks.name)?, Vec::new());
        let mut row = |record| {
            let is_whole = dialect.split(&text[record], &as_written, &mut cells).is_ok();
            cells.iter().filter(|_| is_whole).map(|cell| cell.text().unwrap_or_default().to_owned()).collect()
        };
        Ok(Self { rows: chunk.records.iter().take(TOP_RECORDS).cloned().map(&mut row).collect(), dialect })
    }

    /// The table's names settle the delimiter where there are any, and the shape of the lines where not.
    async fn best(
        cutter: &mut Cutter,
        text: &str,
        format: Format,
        options: &Options,
        columns: Option<&Columns>,
    ) -> Result<Self> {
        let has_backslashes = format == Format::PostgresText;
        let quote = options.quote.filter(|_| !has_backslashes);
        let dialect = |delimiter| Dialect {
            delimiter,
            quote,
            escape: options.escape,
            has_backslashes,
            is_spaced: false,
        };
        let (first, sample) =
            (text.lines().next().unwrap_or_default(), text.split(['\r', '\n']).take(TOP_RECORDS).join("\n"));
        let for_excel =
            first.strip_prefix("sep=").and_then(|delimiter| <[u8; 1]>::try_from(delimiter.as_bytes()).ok());
        if let Some(delimiter) = options.delimiter.or(for_excel.map(|[delimiter]| delimiter)) {
            return Self::of(cutter, dialect(delimiter)).await;
        }
        let mut candidates =
            Vec::from_iter(DELIMITERS.into_iter().filter(|delimiter| sample.as_bytes().contains(delimiter)));
        let columns = columns.filter(|_| options.header != Header::Absent);
        if columns.is_none() && candidates.len() > 1 {
            let sniffed = csv_nose::Sniffer::new()
                .sniff_bytes(sample.as_bytes())
                .map(|found| found.dialect.delimiter)
                .ok();
            candidates.sort_by_key(|delimiter| Some(*delimiter) != sniffed);
        }
        let mut best = None;
        for delimiter in candidates {
            let top = Self::of(cutter, dialect(delimiter)).await?;
            let score = match columns {
                Some(columns) => top.rows.iter().map(|row| columns.count_known(row)).max().unwrap_or(0),
                None => usize::from(top.width() > 1),
            };
            best = best.filter(|(best, _)| *best >= score).or((score > 0).then_some((score, top)));
        }
        match best {
            Some((_, top)) => Ok(top),
            None => Self::of(cutter, dialect(DELIMITERS[0])).await,
        }
    }

    /// That of most rows.
    fn width(&self) -> usize {
        let widths = self.rows.iter().filter(|row| filled(row) > 0).map(Vec::len).counts();
        widths.into_iter().max_by_key(|(width, count)| (*count, *width)).map_or(0, |(width, _)| width)
    }

    /// The position of the header, and the name of each field.
    fn names(
        &self,
        options: &Options,
        columns: Option<&Columns>,
        activity: &Activity,
    ) -> Result<(Option<usize>, Vec<String>), String> {
        let numbered = |position: usize| format!("column{}", position + 1);
        let first = self.rows.iter().position(|row| filled(row) > 0).unwrap_or(0);
        let header = match (options.header, columns) {
            (Header::Absent, Some(columns)) => return Ok((None, columns.names())),
            (Header::Absent, None) => return Ok((None, (0..self.rows[first].len()).map(numbered).collect())),
            (Header::Advisory, Some(columns)) if columns.is_renamed_by(&self.rows[0]) => {
                activity.notice(
                    "the header has other names than the table, so the fields are taken in their order",
                );
                return Ok((Some(0), columns.names()));
            }
            (Header::Advisory, _) => 0,
            _ if options.skip_lines.is_some() => first,
            (_, Some(columns)) => self
                .rows
                .iter()
                .rev()
                .position_max_by_key(|row| columns.count_known(row))
                .map_or(0, |back| self.rows.len() - 1 - back),
            (_, None) => {
                let fullest = self.rows.iter().map(|row| filled(row)).max().unwrap_or(0).min(self.width());
                self.rows.iter().position(|row| 2 * filled(row) > fullest).unwrap_or(first)
            }
        };
        let mut names = Vec::from_iter(self.rows[header].iter().map(|name| name.trim().to_owned()));
        let start = shown(&self.rows[first].join(&char::from(self.dialect.delimiter).to_string()));
        match columns {
            Some(columns) if columns.count_known(&names) == 0 => {
                return Err(format!("no header names a column of the table; the first line is {start}"));
            }
            None if options.header == Header::Sought && names.iter().any(|name| is_value(name, options)) => {
                return Err(format!("cannot tell which line is the header; the first is {start}"));
            }
            Some(_) => {}
            None => {
                let named = names.iter().rposition(|name| !name.is_empty()).unwrap_or(0);
                names[..named]
                    .iter_mut()
                    .enumerate()
                    .filter(|(_, name)| name.is_empty())
                    .for_each(|(position, name)| *name = numbered(position));
            }
        }
        match names.iter().filter(|name| !name.is_empty()).duplicates_by(|name| key(name)).next() {
            Some(name) => Err(format!("the header has {} twice", shown(name))),
            None => Ok((Some(header), names)),
        }
    }
}

impl Layout {
    /// Returns false for a record that is no row.
    pub fn cells<'a>(&self, record: &'a str, options: &Options, cells: &mut Vec<Cell<'a>>) -> Fit<bool> {
        let names = self.names.as_deref().unwrap_or_default();
        // COPY's old end mark, and an empty line where that cannot be a row.
        if options.keeps_blank_rows && (record == "\\." || (record.is_empty() && names.len() > 1)) {
            return Ok(false);
        }
        self.dialect.split(record, options, cells)?;
        if !options.keeps_blank_rows
            && cells.iter().all(Cell::is_blank)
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
