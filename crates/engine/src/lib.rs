//! The one session behind every front end. A statement comes in, becomes a DataFusion physical
//! plan, and Arrow batches go out.
//!
//! Planning reads metadata and changes nothing. Work starts when the batches are first polled.

mod access;
mod config;
mod engine;
mod error;
mod execute;
mod memory;
mod names;
mod plan;
mod postgres;
mod presence;
mod scan;
mod session;
mod settings;
mod sql;

pub use access::{Role, User};
pub use bergsql_table::{Activity, Progress, Unit};
pub use config::Config;
pub use datafusion::scalar::ScalarValue;
pub use engine::Engine;
pub use error::{Error, Result};
pub use plan::{Fed, Feed, Ingest, Ingested};
pub use postgres::PostgresType;
pub use session::{Description, Execution, Login, Output, Session};
pub use settings::{SERVER_VERSION, Settings};
pub use sql::duration;
