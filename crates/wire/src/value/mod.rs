//! Values between Arrow and the text and binary formats of Postgres.

mod column;
mod numeric;
pub(crate) mod parameter;
pub(crate) mod text;
pub(crate) mod types;

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use bytes::BytesMut;
use pgwire::api::Type;
use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::data::{DataRow, FieldDescription, NoData, RowDescription};

use self::column::Column;
use crate::failure::{Failure, Result, c_string, sqlstate};

/// Binary dates and timestamps count from 2000-01-01, and Arrow's from 1970-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Text = 0,
    Binary = 1,
}

impl Format {
    /// One format for each of `count` values. No code means text, and one code holds for all.
    pub(crate) fn from_codes(codes: &[i16], count: usize) -> Result<Vec<Self>> {
        let violation = |message: String| Failure::new(sqlstate::PROTOCOL_VIOLATION, message);
        let format = |code: &i16| match code {
            0 => Ok(Self::Text),
            1 => Ok(Self::Binary),
            _ => Err(violation(format!("unknown format code {code}"))),
        };
        match codes {
            [] => Ok(vec![Self::Text; count]),
            [code] => Ok(vec![format(code)?; count]),
            _ if codes.len() == count => codes.iter().map(format).collect(),
            _ => Err(violation(format!("{} format codes were given for {count} values", codes.len()))),
        }
    }
}

#[derive(Clone)]
struct Field {
    name: String,
    postgres_type: Type,
    format: Format,
}

/// The columns of a result as the client knows them. The default is a statement without a result, which
/// differs from a result without columns.
#[derive(Clone, Default)]
pub(crate) struct Columns(Option<Vec<Field>>);

impl Columns {
    pub(crate) fn of(schema: &Schema) -> Result<Self> {
        if i16::try_from(schema.fields().len()).is_err() {
            let message = format!("a result can have at most {} columns", i16::MAX);
            return Err(Failure::new(sqlstate::TOO_MANY_COLUMNS, message));
        }
        let fields = schema.fields().iter().map(|field| Field {
            name: c_string(field.name()),
            postgres_type: types::to_postgres(field.data_type()),
            format: Format::Text,
        });
        Ok(Self(Some(fields.collect())))
    }

    fn fields(&self) -> &[Field] {
        self.0.as_deref().unwrap_or_default()
    }

    pub(crate) fn with_formats(&self, codes: &[i16]) -> Result<Self> {
        let Some(fields) = &self.0 else { return Ok(Self(None)) };
        let formats = Format::from_codes(codes, fields.len())?;
        Ok(Self(Some(
            fields.iter().zip(formats).map(|(field, format)| Field { format, ..field.clone() }).collect(),
        )))
    }

    /// Whether a client that expects these columns would read the `actual` ones correctly.
    pub(crate) fn can_carry(&self, actual: &Self) -> bool {
        let mut pairs = self.fields().iter().zip(actual.fields());
        self.fields().len() == actual.fields().len()
            && pairs.all(|(expected, actual)| expected.postgres_type == actual.postgres_type)
    }

    pub(crate) fn description(&self) -> Reply {
        let Some(fields) = &self.0 else { return Reply::NoData(NoData::new()) };
        let describe = |field: &Field| {
            let (oid, size) = (field.postgres_type.oid(), types::size(&field.postgres_type));
            FieldDescription::new(field.name.clone(), 0, 0, oid, size, -1, field.format as i16)
        };
        Reply::RowDescription(RowDescription::new(fields.iter().map(describe).collect()))
    }

    pub(crate) fn rows(&self, batch: &RecordBatch) -> Result<Rows> {
        let columns = self.fields().iter().zip(batch.columns());
        let columns = columns.map(|(field, array)| Column::new(array, &field.postgres_type, field.format));
        Ok(Rows {
            columns: columns.collect::<std::result::Result<_, _>>()?,
            rows: 0..batch.num_rows(),
            buffer: BytesMut::new(),
        })
    }
}

/// The rows of one batch, encoded as they are asked for.
#[derive(Default)]
pub(crate) struct Rows {
    columns: Vec<Column>,
    rows: Range<usize>,
    buffer: BytesMut,
}

impl Iterator for Rows {
    type Item = Result<DataRow>;

    fn next(&mut self) -> Option<Result<DataRow>> {
        let row = self.rows.next()?;
        let written = self.columns.iter().try_for_each(|column| column.write_field(row, &mut self.buffer));
        Some(
            written
                .map(|()| DataRow::new(self.buffer.split(), self.columns.len() as i16))
                .map_err(Failure::from),
        )
    }
}
