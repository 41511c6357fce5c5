//! What the user says about the files. The defaults are for files as people save them.

use arrow::array::timezone::Tz;
use encoding_rs::Encoding;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Csv,
    Json,
    Parquet,
    /// COPY's own, with backslashes in place of quotes.
    PostgresText,
}

impl Format {
    pub fn named(name: &str) -> Option<Self> {
        match &*name.to_lowercase() {
            "csv" | "tsv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" => Some(Self::Parquet),
            _ => None,
        }
    }

    /// By the extension, or the one before that of a compression.
    pub fn of_file(name: &str) -> Option<Self> {
        name.split('.').skip(1).collect::<Vec<_>>().into_iter().rev().take(2).find_map(Self::named)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Header {
    /// It may stand below a title.
    #[default]
    Sought,
    /// The user says that it is the first line, so its names may look like values.
    Promised,
    /// COPY's HEADER: the first line, whose names count only where they are the table's.
    Advisory,
    /// The fields are in the order of the columns.
    Absent,
}

#[derive(Debug, Clone)]
pub struct Options {
    pub format: Option<Format>,
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
    /// What stands before a quote inside quotes, if not another quote.
    pub escape: Option<u8>,
    pub header: Header,
    pub skip_lines: Option<u64>,
    /// What is NULL when it has no quotes.
    pub nulls: Vec<String>,
    pub trims: bool,
    pub keeps_blank_rows: bool,
    /// The rows of COPY FROM STDIN, about which nothing is worked out.
    pub is_from_client: bool,
    /// These three are strftime's.
    pub date_format: Option<String>,
    pub time_format: Option<String>,
    pub timestamp_format: Option<String>,
    pub decimal_separator: Option<char>,
    /// Of times without an offset. `None` is UTC.
    pub zone: Option<Tz>,
    /// Rows that do not fit are set aside.
    pub continues: bool,
    pub is_all_text: bool,
    /// A part ends after every so many records of a file.
    pub batch_records: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            format: None,
            encoding: None,
            delimiter: None,
            quote: Some(b'"'),
            escape: None,
            header: Header::default(),
            skip_lines: None,
            nulls: vec![String::new()],
            trims: false,
            keeps_blank_rows: false,
            is_from_client: false,
            date_format: None,
            time_format: None,
            timestamp_format: None,
            decimal_separator: None,
            zone: None,
            continues: false,
            is_all_text: false,
            batch_records: u64::MAX,
        }
    }
}

impl Options {
    /// By any of its labels on the web, such as `latin1` or `shift_jis`.
    pub fn encoding_named(label: &str) -> Option<&'static Encoding> {
        Encoding::for_label_no_replacement(label.as_bytes())
    }
}
