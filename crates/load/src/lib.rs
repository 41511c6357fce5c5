//! Files and pipes of CSV, JSON Lines or Parquet come in; batches with a table's columns go out. [`export`]
//! goes the other way.
//!
//! A [`Source`] is cut into [`Part`]s in order, and a [`Reader`] converts parts on all threads. [`survey`]
//! finds the columns of parts that have no table yet. No value is rounded, cut or guessed at: what does not
//! fit is an error, or a [`Reject`] where the user asked for that.

mod arrays;
mod columns;
mod error;
pub mod export;
mod files;
mod options;
mod parts;
mod reader;
mod survey;
mod text;
mod value;

pub use columns::Columns;
pub use error::{Error, Reject, Result};
pub use files::{File, Filter, find};
pub use options::{Format, Header, Options};
pub use parts::{Part, Parts, Source, parts};
pub use reader::{Piece, Reader};
pub use survey::survey;
pub use text::array_items;
pub use value::offset_on_the_clock;
