//! Values between Arrow and the text and binary formats of Postgres.

mod column;
mod numeric;
pub(crate) mod parameter;
pub(crate) mod text;
pub(crate) mod types;

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::array::timezone::Tz;
use arrow::datatypes::Schema;
use bergsql_engine::PostgresType;
use bytes::{BufMut, BytesMut};
use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::data::{FieldDescription, NoData, RowDescription};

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
    postgres_type: PostgresType,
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
            postgres_type: PostgresType::of(field),
            format: Format::Text,
        });
        Ok(Self(Some(fields.collect())))
    }

    fn fields(&self) -> &[Field] {
        self.0.as_deref().unwrap_or_default()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.fields().iter().map(|field| &*field.name)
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
            && pairs.all(|(expected, actual)| expected.postgres_type.oid == actual.postgres_type.oid)
    }

    pub(crate) fn description(&self) -> Reply {
        let Some(fields) = &self.0 else { return Reply::NoData(NoData::new()) };
        let describe = |field: &Field| {
            let kind = field.postgres_type;
            FieldDescription::new(
                field.name.clone(),
                0,
                0,
                kind.oid,
                kind.size(),
                kind.modifier,
                field.format as i16,
            )
        };
        Reply::RowDescription(RowDescription::new(fields.iter().map(describe).collect()))
    }

    pub(crate) fn rows(&self, batch: &RecordBatch, zone: Tz) -> Result<Rows> {
        let columns = self.fields().iter().zip(batch.columns());
        let columns = columns.map(|(field, array)| {
            Column::new(array, &types::to_postgres(field.postgres_type), field.format, zone)
        });
        Ok(Rows { columns: columns.collect::<std::result::Result<_, _>>()?, left: 0..batch.num_rows() })
    }
}

/// The rows of one batch, encoded as they are asked for.
#[derive(Default)]
pub(crate) struct Rows {
    columns: Vec<Column>,
    pub(crate) left: Range<usize>,
}

impl Rows {
    pub(crate) fn width(&self) -> usize {
        self.columns.len()
    }

    pub(crate) fn write_field(&self, row: usize, column: usize, out: &mut BytesMut) -> Result<()> {
        Ok(self.columns[column].write_field(row, out)?)
    }

    /// After their number.
    pub(crate) fn write_fields(&self, row: usize, out: &mut BytesMut) -> Result<()> {
        out.put_i16(self.width() as i16);
        Ok(self.columns.iter().try_for_each(|column| column.write_field(row, out))?)
    }
}

/// Writes a whole message of the protocol, or nothing.
pub(crate) fn message(
    kind: u8,
    out: &mut BytesMut,
    body: impl FnOnce(&mut BytesMut) -> Result<()>,
) -> Result<()> {
    let start = out.len();
    out.extend_from_slice(&[kind, 0, 0, 0, 0]);
    let too_long = |_| Failure::new(sqlstate::TOO_LARGE, "a row of the result is larger than 2 GiB");
    let length = body(out).and_then(|()| i32::try_from(out.len() - start - 1).map_err(too_long));
    let length = length.inspect_err(|_| out.truncate(start))?;
    out[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
    Ok(())
}
