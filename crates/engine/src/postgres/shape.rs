//! The names and columns of the system relations.

use std::sync::{Arc, LazyLock};

use bergsql_syntax::Name;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::record_batch::RecordBatch;
use datafusion::common::{Result, ScalarValue};

use crate::sql::instant_type;

const FIRST_OID: u32 = 12_000;

static SHAPES: LazyLock<Vec<Shape>> = LazyLock::new(|| {
    let text = include_str!("relations.txt").replace("\n    ", " ");
    text.lines().filter(|line| !line.starts_with('#')).zip(FIRST_OID..).filter_map(Shape::parse).collect()
});

/// The columns that have a value, by name.
pub(super) type Row = Vec<(&'static str, ScalarValue)>;

#[derive(Debug)]
pub(super) struct Shape {
    /// With its schema, unless that is `pg_catalog`.
    pub name: String,
    pub oid: u32,
    pub schema: SchemaRef,
    /// Whether each column has a zero, and not a null, where a row gives it no value.
    is_filled: Vec<bool>,
}

fn data_type(name: &str) -> DataType {
    match name {
        "oid" => DataType::UInt32,
        "bool" => DataType::Boolean,
        "int2" => DataType::Int16,
        "int4" => DataType::Int32,
        "int8" => DataType::Int64,
        "float4" => DataType::Float32,
        "timestamptz" => instant_type(),
        _ => name.strip_suffix("[]").map_or(DataType::Utf8, |item| DataType::new_list(data_type(item), true)),
    }
}

impl Shape {
    fn parse((line, oid): (&str, u32)) -> Option<Self> {
        let (name, columns) = line.split_once(' ')?;
        let field = |column: &str| {
            let (name, kind) = column
                .trim_end_matches('!')
                .split_once(':')
                .unwrap_or((column.trim_end_matches('!'), "text"));
            (Field::new(name, data_type(kind), true), column.ends_with('!') || kind == "bool")
        };
        let (fields, is_filled): (Vec<_>, _) = columns.split(' ').map(field).unzip();
        Some(Self { name: name.into(), oid, schema: Arc::new(Schema::new(fields)), is_filled })
    }

    pub fn named(name: &Name) -> Option<&'static Self> {
        let parts = Vec::from_iter(name.parts.iter().map(|part| part.value.to_lowercase()));
        let wanted = match &parts[..] {
            [bare] if bare.starts_with("pg_") => bare.clone(),
            [schema, table] | [_, schema, table] if schema == "pg_catalog" => table.clone(),
            [schema, table] | [_, schema, table] if schema == "information_schema" => {
                format!("{schema}.{table}")
            }
            _ => return None,
        };
        SHAPES.iter().find(|shape| shape.name == wanted)
    }

    pub fn with_oid(oid: u32) -> Option<&'static Self> {
        SHAPES.get(oid.checked_sub(FIRST_OID)? as usize)
    }

    /// Every column of a system relation that is an array is null.
    pub fn is_array_column(name: &str) -> bool {
        SHAPES
            .iter()
            .any(|shape| shape.schema.field_with_name(name).is_ok_and(|field| field.data_type().is_nested()))
    }

    pub fn batch(&self, rows: &[Row]) -> Result<RecordBatch> {
        if rows.is_empty() {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        let column = |(field, &is_filled): (&Arc<Field>, &bool)| {
            let (kind, is_given) =
                (field.data_type(), |(name, _): &&(&str, ScalarValue)| name == field.name());
            let blank =
                if is_filled { ScalarValue::new_default(kind)? } else { ScalarValue::try_new_null(kind)? };
            let values = rows.iter().map(|row| match row.iter().find(is_given) {
                Some((_, value)) if value.data_type() == *kind => Ok(value.clone()),
                Some((_, value)) => value.cast_to(kind),
                None => Ok(blank.clone()),
            });
            ScalarValue::iter_to_array(values.collect::<Result<Vec<_>>>()?)
        };
        let columns = self.schema.fields().iter().zip(&self.is_filled).map(column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}
