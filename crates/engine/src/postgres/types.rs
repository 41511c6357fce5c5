//! The Postgres types that we have, and which stands for which Arrow type.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::sql::sqlparser::ast::ObjectName;
use iceberg::spec::{PrimitiveType, Type};

/// In the metadata of a column of text, or of lists of it, that holds uuids.
const UUID_MARK: &str = "bergsql.uuid";
/// What a type modifier adds to the number that it holds.
const MODIFIER_BASE: i32 = 4;

pub(super) struct Known {
    pub oid: u32,
    pub array_oid: u32,
    pub name: &'static str,
    /// As SQL spells it.
    pub title: &'static str,
    pub size: i16,
    pub category: &'static str,
    /// What the names of its routines start with, and their oids. Drivers pick their codecs by these.
    pub routines: (&'static str, [u32; 4]),
}

pub(super) const ROUTINES: [&str; 4] = ["in", "out", "recv", "send"];
pub(super) const ARRAY_ROUTINES: (&str, [u32; 4]) = ("array_", [750, 751, 2400, 2401]);

macro_rules! known {
    ($(($oid:expr, $array:expr, $name:expr, $title:expr, $size:expr, $category:expr, $stem:expr, $routines:expr),)*) => {
        &[$(Known { oid: $oid, array_oid: $array, name: $name, title: $title, size: $size, category: $category, routines: ($stem, $routines) }),*]
    };
}

#[rustfmt::skip]
pub(super) const KNOWN: &[Known] = known![
    (16, 1000, "bool", "boolean", 1, "B", "bool", [1242, 1243, 2436, 2437]),
    (17, 1001, "bytea", "bytea", -1, "U", "bytea", [1244, 31, 2412, 2413]),
    (18, 1002, "char", "\"char\"", 1, "Z", "char", [1245, 33, 2434, 2435]),
    (19, 1003, "name", "name", 64, "S", "name", [34, 35, 2422, 2423]),
    (20, 1016, "int8", "bigint", 8, "N", "int8", [460, 461, 2408, 2409]),
    (21, 1005, "int2", "smallint", 2, "N", "int2", [38, 39, 2404, 2405]),
    (23, 1007, "int4", "integer", 4, "N", "int4", [42, 43, 2406, 2407]),
    (25, 1009, "text", "text", -1, "S", "text", [46, 47, 2414, 2415]),
    (26, 1028, "oid", "oid", 4, "N", "oid", [1798, 1799, 2418, 2419]),
    (114, 199, "json", "json", -1, "U", "json_", [321, 322, 323, 324]),
    (700, 1021, "float4", "real", 4, "N", "float4", [200, 201, 2424, 2425]),
    (701, 1022, "float8", "double precision", 8, "N", "float8", [214, 215, 2426, 2427]),
    (1042, 1014, "bpchar", "character", -1, "S", "bpchar", [1044, 1045, 2430, 2431]),
    (1043, 1015, "varchar", "character varying", -1, "S", "varchar", [1046, 1047, 2432, 2433]),
    (1082, 1182, "date", "date", 4, "D", "date_", [1084, 1085, 2468, 2469]),
    (1083, 1183, "time", "time without time zone", 8, "D", "time_", [1143, 1144, 2470, 2471]),
    (1114, 1115, "timestamp", "timestamp without time zone", 8, "D", "timestamp_", [1312, 1313, 2474, 2475]),
    (1184, 1185, "timestamptz", "timestamp with time zone", 8, "D", "timestamptz_", [1150, 1151, 2476, 2477]),
    (1186, 1187, "interval", "interval", 16, "T", "interval_", [1160, 1161, 2478, 2479]),
    (1700, 1231, "numeric", "numeric", -1, "N", "numeric_", [1701, 1702, 2460, 2461]),
    (2950, 2951, "uuid", "uuid", 16, "U", "uuid_", [2952, 2953, 2961, 2962]),
    (3802, 3807, "jsonb", "jsonb", -1, "U", "jsonb_", [3806, 3804, 3805, 3803]),
];

pub(super) fn named(name: &str) -> Option<&'static Known> {
    KNOWN.iter().find(|known| name.eq_ignore_ascii_case(known.name) || name.eq_ignore_ascii_case(known.title))
}

/// The oid and the name of every routine.
pub(super) fn routines() -> impl Iterator<Item = (u32, String)> {
    let sets = KNOWN.iter().map(|known| known.routines).chain([ARRAY_ROUTINES]);
    sets.flat_map(|(stem, oids)| oids.into_iter().zip(ROUTINES.map(|end| format!("{stem}{end}"))))
}

/// For the names in a cast that DataFusion does not know.
pub(crate) fn type_named(name: &ObjectName) -> Option<DataType> {
    Some(match &*name.0.last()?.as_ident()?.value.to_lowercase() {
        "oid" | "xid" => DataType::UInt32,
        "bool" => DataType::Boolean,
        "int2" => DataType::Int16,
        "int4" | "cardinal_number" => DataType::Int32,
        "int8" => DataType::Int64,
        "float4" => DataType::Float32,
        "float8" => DataType::Float64,
        "name" | "char" | "bpchar" | "text" | "varchar" | "sql_identifier" | "character_data" => {
            DataType::Utf8
        }
        _ => return None,
    })
}

/// To the engine a uuid is text, so a column that is `stored` as uuids is marked.
pub(crate) fn marked(field: Field, stored: &Type) -> Field {
    let item = if let Type::List(list) = stored { &list.element_field.field_type } else { stored };
    match item.as_primitive_type() {
        Some(PrimitiveType::Uuid) => field.with_metadata([(UUID_MARK.into(), String::new())].into()),
        _ => field,
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PostgresType {
    pub oid: u32,
    /// The precision and scale of a decimal, and otherwise -1.
    pub modifier: i32,
}

impl PostgresType {
    pub fn of(field: &Field) -> Self {
        match field.data_type() {
            kind if kind.is_string() && field.metadata().contains_key(UUID_MARK) => Self::called("uuid"),
            DataType::List(_) if field.metadata().contains_key(UUID_MARK) => Self::called("uuid").array(),
            kind => Self::of_type(kind),
        }
    }

    fn array(self) -> Self {
        Self { oid: self.known().map_or(0, |(known, _)| known.array_oid), ..self }
    }

    fn called(name: &str) -> Self {
        Self { oid: named(name).map_or(0, |known| known.oid), modifier: -1 }
    }

    pub fn of_type(kind: &DataType) -> Self {
        use DataType::*;
        Self::called(match kind {
            Boolean => "bool",
            Int8 | UInt8 | Int16 => "int2",
            UInt16 | Int32 => "int4",
            UInt32 => "oid",
            // UInt64 is what row_number() and its kin return, and clients expect bigint of them.
            Int64 | UInt64 => "int8",
            Float16 | Float32 => "float4",
            Float64 => "float8",
            Decimal32(digits, scale)
            | Decimal64(digits, scale)
            | Decimal128(digits, scale)
            | Decimal256(digits, scale) => {
                let modifier = u8::try_from(*scale)
                    .map_or(-1, |scale| (i32::from(*digits) << 16 | i32::from(scale)) + MODIFIER_BASE);
                return Self { modifier, ..Self::called("numeric") };
            }
            Null | Utf8 | LargeUtf8 | Utf8View => "text",
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "bytea",
            Date32 | Date64 => "date",
            Time32(_) | Time64(_) => "time",
            Timestamp(_, None) => "timestamp",
            Timestamp(_, Some(_)) => "timestamptz",
            Interval(_) | Duration(_) => "interval",
            Dictionary(_, values) => return Self::of_type(values),
            RunEndEncoded(_, values) => return Self::of_type(values.data_type()),
            // A Postgres array of arrays must be rectangular, so a list of lists is JSON.
            List(item) | LargeList(item) | FixedSizeList(item, _) if !item.data_type().is_nested() => {
                return Self::of_type(item.data_type()).array();
            }
            List(_) | LargeList(_) | FixedSizeList(..) | ListView(_) | LargeListView(_) | Struct(_)
            | Map(..) | Union(..) => "json",
        })
    }

    /// With whether this is an array of it.
    pub(super) fn known(self) -> Option<(&'static Known, bool)> {
        let known = KNOWN.iter().find(|known| [known.oid, known.array_oid].contains(&self.oid))?;
        Some((known, known.array_oid == self.oid))
    }

    /// In bytes, or -1 where it varies.
    pub fn size(self) -> i16 {
        self.known().filter(|(_, is_array)| !is_array).map_or(-1, |(known, _)| known.size)
    }

    /// The precision and the scale.
    pub(super) fn digits(self) -> Option<(i32, i32)> {
        let packed = self.modifier.checked_sub(MODIFIER_BASE).filter(|packed| *packed > 0xffff)?;
        Some((packed >> 16, packed & 0xffff))
    }

    pub(super) fn title(self) -> Option<String> {
        let ((known, is_array), digits) =
            (self.known()?, self.digits().map(|(precision, scale)| format!("({precision},{scale})")));
        Some(format!("{}{}{}", known.title, digits.unwrap_or_default(), if is_array { "[]" } else { "" }))
    }
}
