//! Builds a record batch from rows, one named column at a time.

use std::sync::Arc;

use arrow::array::builder::{Int32Builder, Int64Builder, MapBuilder, MapFieldNames, StringBuilder};
use arrow::array::*;
use arrow::datatypes::{Field, Int64Type, Schema};

/// Every column may be null, so that the schema is the same whatever the rows are.
pub struct Columns<'a, R> {
    rows: &'a [R],
    columns: Vec<(String, ArrayRef)>,
}

/// The entries of a map column are named as those of a table's own maps.
fn entry_names() -> Option<MapFieldNames> {
    Some(MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() })
}

macro_rules! map_column {
    ($name:ident, $key:ty, $keys:ty, $value:ty, $values:ty) => {
        pub fn $name(self, name: &str, entries: impl Fn(&'a R) -> Vec<($key, $value)>) -> Self {
            let mut maps = MapBuilder::new(entry_names(), <$keys>::new(), <$values>::new());
            for row in self.rows {
                for (key, value) in entries(row) {
                    maps.keys().append_value(key);
                    maps.values().append_value(value);
                }
                maps.append(true).expect("each key has a value");
            }
            self.with(name, maps.finish())
        }
    };
}

impl<'a, R> Columns<'a, R> {
    pub fn of(rows: &'a [R]) -> Self {
        Self { rows, columns: Vec::new() }
    }

    fn with(mut self, name: &str, array: impl Array + 'static) -> Self {
        self.columns.push((name.into(), Arc::new(array)));
        self
    }

    fn collect<T, A: FromIterator<Option<T>>, V: Into<Option<T>>>(&self, value: impl Fn(&'a R) -> V) -> A {
        self.rows.iter().map(|row| value(row).into()).collect()
    }

    pub fn text<V: Into<Option<String>>>(self, name: &str, value: impl Fn(&'a R) -> V) -> Self {
        let array: StringArray = self.collect::<String, _, _>(value);
        self.with(name, array)
    }

    pub fn long<V: Into<Option<i64>>>(self, name: &str, value: impl Fn(&'a R) -> V) -> Self {
        let array: Int64Array = self.collect::<i64, _, _>(value);
        self.with(name, array)
    }

    pub fn int<V: Into<Option<i32>>>(self, name: &str, value: impl Fn(&'a R) -> V) -> Self {
        let array: Int32Array = self.collect::<i32, _, _>(value);
        self.with(name, array)
    }

    pub fn double(self, name: &str, value: impl Fn(&'a R) -> f64) -> Self {
        let array: Float64Array = self.collect::<f64, _, _>(value);
        self.with(name, array)
    }

    pub fn boolean(self, name: &str, value: impl Fn(&'a R) -> bool) -> Self {
        let array: BooleanArray = self.collect::<bool, _, _>(value);
        self.with(name, array)
    }

    pub fn instant(self, name: &str, milliseconds: impl Fn(&'a R) -> i64) -> Self {
        let array: TimestampMicrosecondArray =
            self.collect::<i64, _, _>(|row| milliseconds(row).checked_mul(1000));
        self.with(name, array.with_timezone_utc())
    }

    pub fn longs(self, name: &str, value: impl Fn(&'a R) -> Option<&'a Vec<i64>>) -> Self {
        let lists = self.rows.iter().map(|row| Some(value(row)?.iter().copied().map(Some)));
        let array = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);
        self.with(name, array)
    }

    /// A list of structs, whose fields `describe` gives as columns over all the items.
    pub fn structs<T>(
        self,
        name: &str,
        items: impl Fn(&'a R) -> Vec<T>,
        describe: impl FnOnce(Columns<T>) -> Columns<T>,
    ) -> Self {
        let lists: Vec<Vec<T>> = self.rows.iter().map(items).collect();
        let offsets = arrow::buffer::OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
        let all: Vec<T> = lists.into_iter().flatten().collect();
        let structs = StructArray::from(describe(Columns::of(&all)).finish());
        let item = Field::new_list_field(structs.data_type().clone(), true);
        self.with(name, ListArray::new(item.into(), offsets, Arc::new(structs), None))
    }

    map_column!(texts_by_key, String, StringBuilder, String, StringBuilder);
    map_column!(texts_by_field, i32, Int32Builder, String, StringBuilder);
    map_column!(longs_by_field, i32, Int32Builder, i64, Int64Builder);

    pub fn finish(self) -> RecordBatch {
        let field =
            |(name, array): (String, ArrayRef)| (Field::new(name, array.data_type().clone(), true), array);
        let (fields, arrays): (Vec<_>, Vec<_>) = self.columns.into_iter().map(field).unzip();
        RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)
            .expect("each column has one value for each row")
    }
}
