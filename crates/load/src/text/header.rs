//! Finds the delimiter and the header. A line is passed over only where it cannot well be a row.

use bergsql_table::Activity;
use itertools::Itertools;

use super::{Cutter, Dialect};
use crate::columns::key;
use crate::error::shown;
use crate::survey::is_value;
use crate::{Columns, Error, Format, Header, Options, Result};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// A header is looked for among this many records.
const TOP_RECORDS: usize = 50;
const HINT: &str = "SKIP_LINES passes over a title, FIELD_DELIMITER names the separator, and EXTRACT_HEADER says whether the first line is a header";

/// The first records of a file, as one dialect splits them.
struct Top {
    dialect: Dialect,
    rows: Vec<Vec<String>>,
    /// The first record that cannot be split, and why. Its row is empty.
    broken: Option<(usize, String)>,
}

/// Returns the name of each field, and leaves `cutter` at the first row. `None` if the input has no record.
pub(super) async fn read(
    cutter: &mut Cutter,
    format: Format,
    options: &Options,
    columns: Option<&Columns>,
    activity: &Activity,
) -> Result<Option<(Dialect, Vec<String>)>> {
    let (top, (header, names)) = loop {
        let top = Top::best(cutter, format, options, columns).await?;
        if top.rows.is_empty() {
            return Ok(None);
        }
        match top.names(options, columns, activity) {
            Ok(found) => break (top, found),
            // A pipe may have given only a title so far.
            Err(_) if top.rows.len() < TOP_RECORDS && cutter.await_more().await? => {}
            Err(problem) => return Err(Error::file(&cutter.blocks.name, problem, HINT)),
        }
    };
    let above = top.rows[..header.unwrap_or(0)].iter().filter(|row| filled(row) > 0).count();
    if above > 0 {
        let lines = if above == 1 { "line".into() } else { format!("{above} lines") };
        activity.notice(format!("{}: skipped the {lines} above the header", cutter.blocks.name));
    }
    let is_spaced =
        |header: &[String]| header.len() > 1 && header[1..].iter().all(|name| name.starts_with(' '));
    let is_spaced = !options.is_from_client && header.is_some_and(|header| is_spaced(&top.rows[header]));
    cutter.skip_records(&top.dialect, header.map_or(0, |header| header as u64 + 1)).await?;
    Ok(Some((Dialect { is_spaced, ..top.dialect }, names)))
}

fn filled(row: &[String]) -> usize {
    row.iter().filter(|name| !name.trim().is_empty()).count()
}

fn numbered(position: usize) -> String {
    format!("column{}", position + 1)
}

impl Top {
    async fn of(cutter: &mut Cutter, dialect: Dialect) -> Result<Self> {
        let (chunk, as_written) =
            (cutter.peek(&dialect).await?, Options { nulls: Vec::new(), ..Options::default() });
        let (text, mut cells) = (chunk.text(&cutter.blocks.name)?, Vec::new());
        let mut top = Self { dialect, rows: Vec::new(), broken: None };
        for (position, record) in chunk.records.iter().take(TOP_RECORDS).enumerate() {
            if let Err(fault) = top.dialect.split(&text[record.clone()], &as_written, &mut cells) {
                let line = chunk.lines([record.start]).sum::<u64>();
                top.broken.get_or_insert((position, format!("in line {line}, {}", fault.reason)));
                cells.clear();
            }
            top.rows.push(cells.iter().map(|cell| cell.text().unwrap_or_default().to_owned()).collect());
        }
        Ok(top)
    }

    /// The table's names settle the delimiter where there are any, and the shape of the lines where not.
    async fn best(
        cutter: &mut Cutter,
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
        let start = cutter.peek(&Dialect::default()).await?;
        let sample =
            start.text(&cutter.blocks.name)?.trim_start().split(['\r', '\n']).take(TOP_RECORDS).join("\n");
        let for_excel = match sample.as_bytes() {
            [b's', b'e', b'p', b'=', delimiter, b'\n', ..] => Some(*delimiter),
            _ => None,
        };
        if let Some(delimiter) = options.delimiter.or(for_excel) {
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
            let score = match (columns, options.header) {
                (Some(columns), _) => top.rows.iter().map(|row| columns.count_known(row)).max().unwrap_or(0),
                (None, Header::Promised) => {
                    usize::from(top.rows.get(top.first()).is_some_and(|names| names.len() > 1))
                }
                (None, _) => usize::from(top.width() > 1),
            };
            best = best.filter(|(best, _)| *best >= score).or((score > 0).then_some((score, top)));
        }
        match best {
            Some((_, top)) => Ok(top),
            None => Self::of(cutter, dialect(DELIMITERS[0])).await,
        }
    }

    /// That is not blank.
    fn first(&self) -> usize {
        self.rows.iter().position(|row| filled(row) > 0).unwrap_or(0)
    }

    /// That of most rows.
    fn width(&self) -> usize {
        let widths = self.rows.iter().filter(|row| filled(row) > 0).map(Vec::len).counts();
        widths.into_iter().max_by_key(|(width, count)| (*count, *width)).map_or(0, |(width, _)| width)
    }

    /// The first line that mostly names columns, or else the one that names most.
    fn header_of(&self, columns: &Columns) -> Option<usize> {
        let known = Vec::from_iter(self.rows.iter().map(|row| columns.count_known(row)));
        let most = *known.iter().max().filter(|most| **most > 0)?;
        let is_header = |(row, known): (&Vec<String>, &usize)| {
            *known == most || (*known > 0 && 2 * known >= filled(row) && filled(row) > 1)
        };
        let header = self.rows.iter().zip(&known).position(is_header)?;
        let looks_like_row = |row: &&Vec<String>| row.len() > 1 && filled(row) >= filled(&self.rows[header]);
        (self.rows[..header].iter().filter(looks_like_row).count() < 2).then_some(header)
    }

    /// Without names to go by, a title must show itself: by a blank line, or by values below the header.
    fn likely_header(&self, options: &Options) -> Option<usize> {
        let (first, width) = (self.first(), self.width());
        let fullest = self.rows.iter().map(|row| filled(row)).max().unwrap_or(0).min(width);
        // pandas gives its index no name.
        let is_full = |row: &Vec<String>| {
            2 * filled(row) > fullest || (row.len() == width && width > 1 && filled(&row[1..]) == width - 1)
        };
        let header = self.rows.iter().position(is_full).unwrap_or(first);
        let has_values = |row: &Vec<String>| row.iter().any(|text| is_value(text, options));
        let is_set_off =
            header == first || filled(&self.rows[header - 1]) == 0 || self.rows[first][0].starts_with("sep=");
        (!has_values(&self.rows[header]) && (is_set_off || self.rows[header..].iter().any(has_values)))
            .then_some(header)
    }

    /// The position of the header, and the name of each field.
    fn names(
        &self,
        options: &Options,
        columns: Option<&Columns>,
        activity: &Activity,
    ) -> Result<(Option<usize>, Vec<String>), String> {
        let first = self.first();
        let header = match (options.header, columns) {
            (Header::Absent, Some(columns)) => return Ok((None, columns.names())),
            (Header::Absent, None) => {
                return Ok((None, (0..self.rows[first].len().max(1)).map(numbered).collect()));
            }
            (Header::Advisory, Some(columns)) if columns.is_renamed_by(&self.rows[0]) => {
                activity.notice(
                    "the header has other names than the table, so the fields are taken in their order",
                );
                return Ok((Some(0), columns.names()));
            }
            (Header::Sought, Some(columns)) if options.skip_lines.is_none() => self.header_of(columns),
            (Header::Sought, None) if options.skip_lines.is_none() => self.likely_header(options),
            _ => Some(first)
                .filter(|first| columns.is_none_or(|columns| columns.count_known(&self.rows[*first]) > 0)),
        };
        if let Some((_, problem)) =
            self.broken.as_ref().filter(|(position, _)| *position <= header.unwrap_or(first))
        {
            return Err(problem.clone());
        }
        let start = shown(&self.rows[first].join(&char::from(self.dialect.delimiter).to_string()));
        let header = header.ok_or_else(|| match columns {
            Some(_) => format!("no header names a column of the table; the first line is {start}"),
            None => format!("cannot tell which line is the header; the first is {start}"),
        })?;
        let mut names = Vec::from_iter(self.rows[header].iter().map(|name| name.trim().to_owned()));
        let named = names.iter().rposition(|name| !name.is_empty()).unwrap_or(0);
        for (position, name) in names[..named].iter_mut().enumerate() {
            if name.is_empty() && columns.is_none_or(|columns| columns.has(&numbered(position))) {
                *name = numbered(position);
            }
        }
        match names.iter().filter(|name| !name.is_empty()).duplicates_by(|name| key(name)).next() {
            Some(name) => Err(format!("the header has {} twice", shown(name))),
            None => Ok((Some(header), names)),
        }
    }
}
