//! The column metrics of a data file. They stay in their Avro encoding, which is several times
//! smaller than any map and can be copied to a new manifest as it is.

use bergsql_datafile::write::ColumnMetrics;
use bytes::Bytes;

use bergsql_datafile::avro::{Decoder, Encoder, Result, Shape};

#[derive(Debug, Default)]
pub struct Metrics {
    pub column_sizes: ByField<u64>,
    pub value_counts: ByField<u64>,
    pub null_counts: ByField<u64>,
    pub nan_counts: ByField<u64>,
    pub lower_bounds: ByField<Bytes>,
    pub upper_bounds: ByField<Bytes>,
}

impl Metrics {
    pub fn new(columns: &[ColumnMetrics]) -> Self {
        let bound = |bound: &Option<Vec<u8>>| bound.clone().map(Bytes::from);
        Self {
            column_sizes: ByField::new(columns, |column| Some(column.size)),
            value_counts: ByField::new(columns, |column| column.values),
            null_counts: ByField::new(columns, |column| column.nulls),
            nan_counts: ByField::new(columns, |column| column.nans),
            lower_bounds: ByField::new(columns, |column| bound(&column.lower)),
            upper_bounds: ByField::new(columns, |column| bound(&column.upper)),
        }
    }

    pub fn encoded_bytes(&self) -> usize {
        let counts = [&self.column_sizes, &self.value_counts, &self.null_counts, &self.nan_counts];
        let all = counts
            .map(|counts| &counts.encoded)
            .into_iter()
            .chain([&self.lower_bounds.encoded, &self.upper_bounds.encoded]);
        all.flatten().map(Bytes::len).sum()
    }
}

pub trait Metric: Sized {
    const SHAPE: Shape;
    /// Steps over a value, and gives a way to get it that costs nothing unless it is used.
    fn take<'a>(input: &mut Decoder<'a>, encoded: &'a Bytes) -> Result<impl FnOnce() -> Option<Self>>;
    fn put(&self, output: &mut Vec<u8>);
}

impl Metric for u64 {
    const SHAPE: Shape = Shape::Long;

    /// Some writers say -1 for unknown.
    fn take<'a>(input: &mut Decoder<'a>, _: &'a Bytes) -> Result<impl FnOnce() -> Option<Self>> {
        input.raw_long().map(|count| move || count.try_into().ok())
    }

    fn put(&self, output: &mut Vec<u8>) {
        output.long(*self as i64);
    }
}

impl Metric for Bytes {
    const SHAPE: Shape = Shape::Bytes;

    fn take<'a>(input: &mut Decoder<'a>, encoded: &'a Bytes) -> Result<impl FnOnce() -> Option<Self>> {
        input.raw_bytes().map(|bound| move || Some(encoded.slice_ref(bound)))
    }

    fn put(&self, output: &mut Vec<u8>) {
        output.bytes(self);
    }
}

/// An Avro array of (field id, `T`) records.
#[derive(Debug, Default)]
pub struct ByField<T> {
    encoded: Option<Bytes>,
    metric: std::marker::PhantomData<T>,
}

impl<T: Metric + Default> ByField<T> {
    fn new(columns: &[ColumnMetrics], metric: impl Fn(&ColumnMetrics) -> Option<T>) -> Self {
        let known: Vec<_> =
            columns.iter().filter_map(|column| Some((column.field_id, metric(column)?))).collect();
        let mut encoded = Vec::new();
        encoded.array(known.into_iter(), |output, (id, metric)| {
            output.long(id.into());
            metric.put(output);
        });
        Self { encoded: Some(encoded.into()), ..Self::default() }
    }

    /// Metrics in any other shape count as unknown, which is always safe.
    pub(super) fn read(input: &mut Decoder, shape: &Shape, block: &Bytes) -> Result<Self> {
        let Some(shape) = input.present(shape)? else { return Ok(Self::default()) };
        let is_pair = |item: &Shape| match item {
            Shape::Record(fields) => {
                matches!(&fields[..], [id, metric] if id.shape == Shape::Int && metric.shape == T::SHAPE)
            }
            _ => false,
        };
        if !matches!(shape, Shape::Array(item) if is_pair(item)) {
            return input.skip(shape).map(|()| Self::default());
        }
        let start = block.len() - input.rest.len();
        let mut pairs = Decoder { rest: &block[start..] };
        pairs.raw_items(|pair| pair.raw_long().and_then(|_id| T::take(pair, block)).map(drop))?;
        let end = block.len() - pairs.rest.len();
        input.take(end - start)?;
        Ok(Self { encoded: Some(block.slice(start..end)), ..Self::default() })
    }

    pub(super) fn write(&self, output: &mut Vec<u8>) {
        output.optional(self.encoded.as_deref(), Vec::extend_from_slice);
    }

    /// The pairs whose field id is `wanted`.
    pub fn select(&self, wanted: impl Fn(i32) -> bool) -> Vec<(i32, T)> {
        let (Some(encoded), mut found) = (&self.encoded, Vec::new()) else { return Vec::new() };
        // The bytes were checked when they were read.
        let _ = Decoder { rest: encoded }.raw_items(|pair| {
            let (id, metric) = (pair.raw_long()? as i32, T::take(pair, encoded)?);
            if wanted(id) {
                found.extend(metric().map(|metric| (id, metric)));
            }
            Ok(())
        });
        found
    }

    pub fn get(&self, field_id: i32) -> Option<T> {
        self.select(|id| id == field_id).pop().map(|(_, metric)| metric)
    }
}
