//! What the options of COPY, `read_csv` and ingest mean.

use bergsql_load::{Filter, Format, Header, Options};
use bergsql_syntax::{CopyFormat, CopyLayout, FileOption};

use crate::error::{At, Error, Kind, Result};
use crate::postgres::strftime;

#[derive(Default)]
pub(super) struct Stated {
    pub options: Options,
    pub filter: Filter,
    pub evolves_schema: bool,
}

/// As Postgres reads what a client sends: nothing is worked out from the data.
pub(super) fn of_client(layout: &CopyLayout) -> Options {
    Options {
        format: Some(if layout.format == CopyFormat::Csv { Format::Csv } else { Format::PostgresText }),
        delimiter: Some(layout.delimiter),
        quote: Some(layout.quote),
        escape: Some(layout.escape),
        header: if layout.has_header { Header::Advisory } else { Header::Absent },
        nulls: vec![layout.null.clone()],
        keeps_blank_rows: true,
        is_from_client: true,
        ..Options::default()
    }
}

/// Refuses the options called `names`, or with `only` all others.
pub(super) fn refuse(given: &[FileOption], statement: &str, only: bool, names: &[&str]) -> Result<()> {
    match given.iter().find(|option| names.contains(&option.name) != only) {
        Some(option) => {
            Err(Error::new(Kind::InvalidOption, format!("{statement} has no option {}", option.name))
                .at(option.position))
        }
        None => Ok(()),
    }
}

impl Stated {
    /// `zone` is the session's, unless that is UTC.
    pub fn new(defaults: Options, given: &[FileOption], zone: Option<&str>) -> Result<Self> {
        let mut stated = Self {
            options: Options { zone: zone.map(str::parse).transpose()?, ..defaults },
            ..Self::default()
        };
        given.iter().try_for_each(|option| stated.set(option).at(option.position))?;
        match stated.options.delimiter.is_some() && stated.options.delimiter == stated.options.quote {
            true => Err(Error::new(Kind::InvalidOption, "FIELD_DELIMITER and QUOTE_CHAR must differ")),
            false => Ok(stated),
        }
    }

    fn set(&mut self, FileOption { name, values, .. }: &FileOption) -> Result<()> {
        let (options, value) = (&mut self.options, values.first().map_or("true", String::as_str));
        let invalid = |expected: &str| {
            Error::new(Kind::InvalidOption, format!("{name} must be {expected}, not '{value}'"))
        };
        let choice = |yes: &[&str], no: &[&str]| match &*value.to_lowercase() {
            word if yes.contains(&word) || no.contains(&word) => Ok(yes.contains(&word)),
            _ => Err(invalid(&format!("'{}' or '{}'", yes[0], no[0]))),
        };
        let flag = || choice(&["true", "on"], &["false", "off"]);
        let character = || match value.as_bytes() {
            b"\\t" => Ok(b'\t'),
            [byte] if !b"\r\n".contains(byte) => Ok(*byte),
            _ => Err(invalid("one ASCII character")),
        };
        // Dremio's templates are Postgres's, but for the fractions of a second.
        let format = || match value.contains('%') {
            // chrono would pass over the name, and so take every zone for UTC.
            true if value.contains("%Z") => Err(invalid("a format without the name of a zone")),
            true => Ok(value.to_owned()),
            false => {
                value.split(".FFF").map(strftime).collect::<Result<Vec<_>>>().map(|parts| parts.join("%.f"))
            }
        };
        match *name {
            "FILES" => self.filter.names = values.clone(),
            "REGEX" => self.filter.regex = Some(value.parse().map_err(|_| invalid("a regular expression"))?),
            "FILE_FORMAT" => {
                options.format =
                    Some(Format::named(value).ok_or_else(|| invalid("'csv', 'json' or 'parquet'"))?)
            }
            "FIELD_DELIMITER" => options.delimiter = Some(character()?),
            "QUOTE_CHAR" => options.quote = (!value.is_empty()).then(character).transpose()?,
            "ESCAPE_CHAR" => options.escape = Some(character()?),
            "EXTRACT_HEADER" => options.header = if flag()? { Header::Promised } else { Header::Absent },
            "SKIP_LINES" => options.skip_lines = Some(value.parse().map_err(|_| invalid("a whole number"))?),
            "NULL_IF" => options.nulls.extend(values.clone()),
            "EMPTY_AS_NULL" => {
                flag().map(|is_null| options.nulls.retain(|null| is_null || !null.is_empty()))?
            }
            "TRIM_SPACE" => options.trims = flag()?,
            "KEEP_BLANK_ROWS" => options.keeps_blank_rows = flag()?,
            "DATE_FORMAT" => options.date_format = Some(format()?),
            "TIME_FORMAT" => options.time_format = Some(format()?),
            "TIMESTAMP_FORMAT" => options.timestamp_format = Some(format()?),
            "DECIMAL_SEPARATOR" => {
                options.decimal_separator = Some(if choice(&[","], &["."])? { ',' } else { '.' })
            }
            "ENCODING" => {
                options.encoding = Some(
                    Options::encoding_named(value)
                        .ok_or_else(|| invalid("one such as 'windows-1252' or 'shift_jis'"))?,
                )
            }
            "ON_ERROR" => options.continues = choice(&["continue", "ignore"], &["abort", "stop"])?,
            "ALL_TEXT" => options.is_all_text = flag()?,
            "EVOLVE_SCHEMA" => self.evolves_schema = flag()?,
            _ => return Err(Error::new(Kind::Unsupported, format!("{name} is not supported"))),
        }
        Ok(())
    }
}
