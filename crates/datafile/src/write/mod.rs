//! Arrow batches become row groups ([`RowEncoder`]), and row groups become files ([`Series`]).

mod encoder;
mod file;
mod series;

pub(crate) use encoder::ColumnEncoder;
pub use encoder::RowEncoder;
pub use file::{ColumnMetrics, WrittenFile};
pub use series::{Destination, Series};

pub use crate::chunk::RowGroup;
