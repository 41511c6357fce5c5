//! The rows of files, as streams of batches of storage types.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bergsql_datafile::read::{Input, Source};
use bergsql_datafile::{Form, pool};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use iceberg::spec::NestedFieldRef;

use crate::{Error, Result, Table};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A row group of an open file.
type RowGroup = (Arc<Source>, usize);

fn live_row_groups(source: Source) -> impl Iterator<Item = RowGroup> {
    let source = Arc::new(source);
    let all = (0..source.row_groups()).map(move |index| (source.clone(), index));
    all.filter(|(source, index)| source.live_rows_in(*index) > 0)
}

pub(crate) fn in_order(source: Source, fields: &[NestedFieldRef]) -> Batches {
    let fields: Arc<[_]> = fields.into();
    stream::iter(live_row_groups(source)).flat_map(move |row_group| decode(row_group, fields.clone())).boxed()
}

impl Table {
    /// The live rows of one file, in order.
    pub(crate) fn rows(&self, input: impl Into<Arc<Input>>, fields: &[NestedFieldRef]) -> Batches {
        let (opened, fields) = (Source::open(self.state.storage.clone(), input.into()), fields.to_vec());
        opened.err_into().map_ok(move |source| in_order(source, &fields)).try_flatten_stream().boxed()
    }

    /// The live rows of many files, in no order, read on all threads as far as memory allows.
    pub(crate) fn mixed_rows(&self, inputs: Vec<Arc<Input>>, fields: &[NestedFieldRef]) -> Batches {
        let (fields, budget): (Arc<[_]>, _) = (fields.into(), self.environment.memory.row_groups.clone());
        let read = move |(source, index): RowGroup| {
            let (fields, budget) = (fields.clone(), budget.clone());
            let read = async move {
                // Pages are held both compressed and not.
                let memory = budget.reserve(2 * source.bytes_in(index)).await;
                Result::<_>::Ok(decode((source, index), fields).inspect(move |_| _ = &memory))
            };
            read.try_flatten_stream().boxed()
        };
        let (storage, ahead) = (self.state.storage.clone(), self.state.data_folder().reads_at_once());
        let sources =
            stream::iter(inputs).map(move |input| Source::open(storage.clone(), input)).buffered(ahead);
        let row_groups = sources
            .map_err(Error::from)
            .map_ok(|source| stream::iter(live_row_groups(source).map(Result::<_>::Ok)));
        row_groups.try_flatten().boxed().map_ok(read).try_flatten_unordered(pool::threads() + 1).boxed()
    }
}

fn decode((source, index): RowGroup, fields: Arc<[NestedFieldRef]>) -> Batches {
    let batches = async move { source.read(index, &fields, Form::Storage).await.map(pool::stream) };
    batches.try_flatten_stream().map_err(Error::from).boxed()
}
