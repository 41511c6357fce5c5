//! Iceberg's rules. A loaded [`Table`] and an intent come in; a plan goes out, and then a commit.
//!
//! Plans are plain values ([`compaction::Plan`], [`expiry::Retention`], [`alter::plan`]). Every
//! change goes through the one loop in `commit`, alone or with the rest of its [`Transaction`], and
//! every file that is ever deleted is deleted in `deletion`.

mod activity;
pub mod alter;
pub mod bookmarks;
pub mod change;
pub mod check;
mod commit;
pub mod compaction;
pub mod create;
pub mod deletes;
mod deletion;
mod environment;
mod error;
pub mod expiry;
pub mod import;
pub mod inspect;
mod inventory;
mod manifest;
pub mod orphans;
pub mod partition;
pub mod refs;
mod rows;
pub mod scan;
mod spelling;
mod spool;
mod staging;
mod table;
mod transaction;
pub mod write;

pub use activity::{Activity, Progress, Unit};
pub use deletion::{Deleted, Doomed, FileKind};
pub use environment::{Clock, Environment, Memory, SystemClock};
pub use error::{Error, Result};
pub use inventory::{Inventory, LiveFile};
pub use spelling::Spelling;
pub use staging::Staging;
pub use table::Table;
pub use transaction::{Savepoint, Transaction};
