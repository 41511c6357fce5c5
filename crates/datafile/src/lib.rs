//! The data files of an Iceberg table. Parquet is read and written, and [`avro`] is read.
//!
//! - [`read`]: a file comes in; Arrow arrays go out, matched by field id.
//! - [`write`]: Arrow batches come in; files near a target size go out, with their metrics.
//! - [`compact`]: files come in; fewer files go out, with as little decoding as their columns allow.
//!
//! All writing meets in one form, the encoded column chunk, whether it was copied, merged from
//! pages or encoded from arrays.

pub mod avro;
mod budget;
mod chunk;
pub mod compact;
mod copy;
mod error;
mod format;
mod merge;
mod page;
pub mod pool;
pub mod property;
pub mod read;
pub mod reserved;
mod schema;
pub mod value;
pub mod write;

pub use budget::{Budget, Reservation};
pub use error::{Error, Result};
pub use format::{Format, SizeRange};
pub use schema::{Form, sql_field, sql_type, storage_type};
