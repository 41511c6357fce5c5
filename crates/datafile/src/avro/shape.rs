//! An Avro schema, reduced to what decoding needs.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use serde_json::Value;

use super::Result;

const CACHED_SHAPES: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    /// Floats, doubles and Avro's `fixed`: so many bytes as they stand.
    Fixed(usize),
    /// Strings too.
    Bytes,
    Array(Box<Shape>),
    Map(Box<Shape>),
    Union(Vec<Shape>),
    Record(Vec<Field>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    pub id: Option<i32>,
    pub shape: Shape,
}

impl Shape {
    /// `id_by_name` supplies the ids of fields whose writer left them out.
    pub fn parse(json: &[u8], id_by_name: fn(&str) -> Option<i32>) -> Result<Arc<Self>> {
        // A table's manifests share a few schemas, and parsing one costs more than a small manifest.
        type Known = HashMap<Vec<u8>, Arc<Shape>>;
        static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
        let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(shape) = known().get(json) {
            return Ok(shape.clone());
        }
        let schema =
            serde_json::from_slice(json).map_err(|error| format!("its Avro schema is not JSON: {error}"))?;
        let shape = Parser { id_by_name, fixed: HashMap::new() }.shape(&schema);
        let shape = Arc::new(shape.ok_or("its Avro schema is not valid")?);
        let mut known = known();
        if known.len() >= CACHED_SHAPES {
            known.clear();
        }
        known.insert(json.into(), shape.clone());
        Ok(shape)
    }
}

struct Parser<'a> {
    id_by_name: fn(&str) -> Option<i32>,
    /// The sizes of named `fixed` types, the only ones that Iceberg refers back to.
    fixed: HashMap<&'a str, usize>,
}

impl<'a> Parser<'a> {
    fn shape(&mut self, schema: &'a Value) -> Option<Shape> {
        let kind = match schema {
            Value::String(name) => name,
            Value::Array(branches) => {
                return branches
                    .iter()
                    .map(|branch| self.shape(branch))
                    .collect::<Option<_>>()
                    .map(Shape::Union);
            }
            _ => match schema.get("type")? {
                Value::String(name) => name,
                nested => return self.shape(nested),
            },
        };
        let short = |name: &'a str| name.rsplit('.').next();
        Some(match kind.as_str() {
            "null" => Shape::Null,
            "boolean" => Shape::Boolean,
            "int" | "enum" => Shape::Int,
            "long" => Shape::Long,
            "float" => Shape::Fixed(4),
            "double" => Shape::Fixed(8),
            "bytes" | "string" => Shape::Bytes,
            "array" => Shape::Array(self.shape(schema.get("items")?)?.into()),
            "map" => Shape::Map(self.shape(schema.get("values")?)?.into()),
            "record" => Shape::Record(
                schema["fields"].as_array()?.iter().map(|f| self.field(f)).collect::<Option<_>>()?,
            ),
            "fixed" => {
                let size = schema["size"].as_u64()?.try_into().ok()?;
                self.fixed.insert(short(schema["name"].as_str()?)?, size);
                Shape::Fixed(size)
            }
            name => Shape::Fixed(*self.fixed.get(short(name)?)?),
        })
    }

    fn field(&mut self, field: &'a Value) -> Option<Field> {
        let stated = field["field-id"].as_i64().and_then(|id| id.try_into().ok());
        let id = stated.or_else(|| (self.id_by_name)(field["name"].as_str()?));
        Some(Field { id, shape: self.shape(field.get("type")?)? })
    }
}
