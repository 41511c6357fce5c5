//! Avro data files. One is turned into Parquet in memory when it is opened, so that projection,
//! deletes and compaction are each written for one format.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, MapArray, NullArray, RecordBatch, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Field;
use arrow::error::ArrowError;
use bytes::Bytes;
use iceberg::spec::PrimitiveType;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::Value as Json;

use super::{Container, Decoder, Result, Shape};
use crate::value::{self, Value};

const BATCH_ROWS: usize = 8192;
const ROW_GROUP_ROWS: usize = 1 << 17;

pub(crate) fn to_parquet(file: &[u8]) -> Result<Bytes> {
    let container = Container::open(file, |_| None)?;
    let schema = serde_json::from_slice(container.property("avro.schema").unwrap_or_default());
    let schema: Json = schema.map_err(|error| error.to_string())?;
    let mut root = Column::new("", &Json::Null, &schema, &mut HashMap::new())?;
    let batch = |root: &mut Column| match root
        .take()
        .map_err(|error| error.to_string())?
        .1
        .as_any()
        .downcast_ref::<StructArray>()
    {
        Some(rows) if rows.nulls().is_none() => Ok(RecordBatch::from(rows)),
        _ => Err("its rows are not records".to_owned()),
    };
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    let writer = ArrowWriter::try_new(Vec::new(), batch(&mut root)?.schema(), Some(properties.build()));
    let mut writer = writer.map_err(|error| error.to_string())?;
    let mut flush = |root: &mut Column| writer.write(&batch(root)?).map_err(|error| error.to_string());
    container.read(|input, shape, _| {
        root.read(input, shape)?;
        if root.present.len() < BATCH_ROWS { Ok(()) } else { flush(&mut root) }
    })?;
    flush(&mut root)?;
    writer.into_inner().map(Bytes::from).map_err(|error| error.to_string())
}

struct Column {
    name: String,
    id: Option<i64>,
    kind: Kind,
    present: Vec<bool>,
    /// Of each list or map.
    lengths: Vec<usize>,
    values: Vec<Option<Value>>,
    children: Vec<Column>,
}

enum Kind {
    Null,
    Primitive(PrimitiveType),
    Struct,
    List,
    Map,
}

impl Column {
    /// `named` has the `fixed` types that are defined so far.
    fn new<'a>(
        name: &str,
        id: &Json,
        schema: &'a Json,
        named: &mut HashMap<&'a str, &'a Json>,
    ) -> Result<Self> {
        let unknown = || format!("column \"{name}\" has Avro type {schema}, which Iceberg does not use");
        if let Json::Array(branches) = schema {
            return match Vec::from_iter(branches.iter().filter(|branch| *branch != "null"))[..] {
                [only] => Self::new(name, id, only, named),
                _ => Err(unknown()),
            };
        }
        let short = |name: &'a Json| name.as_str()?.rsplit('.').next();
        let schema = short(schema).and_then(|name| named.get(name).copied()).unwrap_or(schema);
        let fields = |record: &'a Json, named: &mut _| -> Result<Vec<Self>> {
            let field = |field: &'a Json| {
                let name = field["iceberg-field-name"].as_str().or(field["name"].as_str());
                Self::new(name.unwrap_or_default(), &field["field-id"], &field["type"], named)
            };
            record["fields"].as_array().into_iter().flatten().map(field).collect()
        };
        static TEXT: std::sync::LazyLock<Json> = std::sync::LazyLock::new(|| "string".into());
        let (kind, children) = match schema.as_str().or(schema["type"].as_str()).ok_or_else(unknown)? {
            "null" => (Kind::Null, Vec::new()),
            "record" => (Kind::Struct, fields(schema, named)?),
            "array" if schema["logicalType"] == "map" => (Kind::Map, fields(&schema["items"], named)?),
            "array" => {
                (Kind::List, vec![Self::new("element", &schema["element-id"], &schema["items"], named)?])
            }
            "map" => {
                let key = Self::new("key", &schema["key-id"], &TEXT, named)?;
                (Kind::Map, vec![key, Self::new("value", &schema["value-id"], &schema["values"], named)?])
            }
            plain => {
                named.extend(short(&schema["name"]).map(|name| (name, schema)));
                (Kind::Primitive(primitive(plain, schema).ok_or_else(unknown)?), Vec::new())
            }
        };
        let (present, lengths, values) = Default::default();
        Ok(Self { name: name.into(), id: id.as_i64(), kind, present, lengths, values, children })
    }

    fn read(&mut self, input: &mut Decoder, shape: &Shape) -> Result<()> {
        let shape = input.present(shape)?;
        self.present.push(shape.is_some());
        let children = &mut self.children;
        let mut length = 0;
        match (&self.kind, shape) {
            (Kind::Primitive(_), shape) => self.values.push(input.value(shape.unwrap_or(&Shape::Null))?),
            (Kind::Struct, None) => {
                children.iter_mut().try_for_each(|child| child.read(input, &Shape::Null))?
            }
            (Kind::Struct, Some(record)) => read_fields(children, input, record)?,
            (_, None) => {}
            (kind, Some(shape)) => input.raw_items(|input| {
                length += 1;
                match (kind, shape, &mut children[..]) {
                    (Kind::List, Shape::Array(item), [element]) => element.read(input, item),
                    (Kind::Map, Shape::Array(pair), children) => read_fields(children, input, pair),
                    (Kind::Map, Shape::Map(of), [key, value]) => {
                        key.read(input, &Shape::Bytes).and_then(|()| value.read(input, of))
                    }
                    _ => Err("its Avro schema is not valid".into()),
                }
            })?,
        }
        self.lengths.push(length);
        Ok(())
    }

    /// The rows read since the last call.
    fn take(&mut self) -> std::result::Result<(Field, ArrayRef), ArrowError> {
        let (present, values) = (std::mem::take(&mut self.present), std::mem::take(&mut self.values));
        let (rows, nulls) =
            (present.len(), Some(NullBuffer::from(present)).filter(|nulls| nulls.null_count() > 0));
        let offsets = OffsetBuffer::from_lengths(self.lengths.drain(..));
        let (mut fields, mut arrays): (Vec<_>, Vec<_>) =
            self.children.iter_mut().map(Self::take).collect::<std::result::Result<_, _>>()?;
        let array: ArrayRef = match &self.kind {
            Kind::Null => Arc::new(NullArray::new(rows)),
            Kind::Primitive(kind) => {
                let array = value::to_array(kind, values.iter().map(Option::as_deref));
                if array.null_count() != nulls.map_or(0, |nulls| nulls.null_count()) {
                    return Err(ArrowError::CastError(format!(
                        "a value of column \"{}\" is not a {kind}",
                        self.name
                    )));
                }
                array
            }
            Kind::Struct => Arc::new(StructArray::try_new_with_length(fields.into(), arrays, nulls, rows)?),
            Kind::List => {
                Arc::new(ListArray::try_new(fields.remove(0).into(), offsets, arrays.remove(0), nulls)?)
            }
            Kind::Map => {
                fields.iter_mut().take(1).for_each(|key| key.set_nullable(false));
                let entries = StructArray::try_new(fields.into(), arrays, None)?;
                let entry = Field::new("key_value", entries.data_type().clone(), false);
                Arc::new(MapArray::try_new(entry.into(), offsets, entries, nulls, false)?)
            }
        };
        let id = self.id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
        Ok((
            Field::new(&self.name, array.data_type().clone(), true).with_metadata(id.into_iter().collect()),
            array,
        ))
    }
}

fn read_fields(columns: &mut [Column], input: &mut Decoder, record: &Shape) -> Result<()> {
    let mut columns = columns.iter_mut();
    input.record(record, |input, _, shape| {
        columns.next().ok_or("its Avro schema is not valid")?.read(input, shape)
    })
}

/// Zones and uuids are left to the table's schema to tell.
fn primitive(name: &str, schema: &Json) -> Option<PrimitiveType> {
    let number = |key: &str| schema[key].as_u64();
    Some(match (name, schema["logicalType"].as_str()) {
        ("boolean", _) => PrimitiveType::Boolean,
        ("int", None) => PrimitiveType::Int,
        ("int", Some("date")) => PrimitiveType::Date,
        ("long", None) => PrimitiveType::Long,
        ("long", Some("time-micros")) => PrimitiveType::Time,
        ("long", Some("timestamp-micros" | "local-timestamp-micros")) => PrimitiveType::Timestamp,
        ("long", Some("timestamp-nanos" | "local-timestamp-nanos")) => PrimitiveType::TimestampNs,
        ("float", _) => PrimitiveType::Float,
        ("double", _) => PrimitiveType::Double,
        ("string", _) => PrimitiveType::String,
        ("bytes" | "fixed", Some("decimal")) => PrimitiveType::Decimal {
            precision: number("precision").filter(|digits| (1..=38).contains(digits))? as u32,
            scale: number("scale").unwrap_or(0).min(38) as u32,
        },
        ("bytes", _) => PrimitiveType::Binary,
        ("fixed", _) => PrimitiveType::Fixed(number("size").filter(|size| *size <= 1 << 20)?),
        _ => return None,
    })
}
