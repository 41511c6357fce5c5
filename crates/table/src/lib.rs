//! Iceberg's rules. A loaded [`Table`] and an intent come in; a plan goes out, and then a commit.
//!
//! Plans are plain values made by pure functions ([`compaction::plan`], [`expiry::Retention`],
//! [`alter::plan`]). Every change goes through the one loop in `commit`, and every file that is
//! ever deleted is deleted in `deletion`.

mod activity;
pub mod alter;
mod avro;
mod commit;
pub mod compaction;
pub mod create;
mod deletion;
mod error;
pub mod expiry;
pub mod inspect;
mod manifest;
pub mod partition;
pub mod scan;
mod spelling;
mod table;
pub mod write;

pub use activity::{Activity, Progress, Unit};
pub use deletion::{Deleted, FileKind, Staging};
pub use error::{Error, Result};
pub use spelling::Spelling;
pub use table::{Clock, Environment, SystemClock, Table};
