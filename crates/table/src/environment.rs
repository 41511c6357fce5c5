//! What the jobs of a process share: the clock, memory, and work that outlives a statement.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use bergsql_datafile::{Budget, pool};
use tokio_util::task::TaskTracker;

/// More than this for each thread would only hold row groups that wait for their turn.
const ROW_GROUP_BYTES_PER_THREAD: u64 = 256 << 20;

const HELD_BYTES: u64 = 1 << 30;

pub trait Clock: Debug + Send + Sync {
    /// Milliseconds since 1970.
    fn now(&self) -> i64;
}

#[derive(Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> i64 {
        chrono::Utc::now().timestamp_millis()
    }
}

/// Tests put their own clock in.
#[derive(Debug, Clone)]
pub struct Environment {
    pub clock: Arc<dyn Clock>,
    pub memory: Memory,
    /// Commits and clean-ups, which must end even if their statement is cancelled.
    pub background: TaskTracker,
}

#[derive(Debug, Clone)]
pub struct Memory {
    /// For row groups that are being read or built. Work waits for it.
    pub(crate) row_groups: Budget,
    /// For rows that are being sorted, and for delete keys. Work spills when it runs out.
    pub(crate) spillable: Budget,
    pub(crate) spill_folder: PathBuf,
}

impl Memory {
    pub fn new(limit: u64, spill_folder: PathBuf) -> Self {
        let row_groups = (limit / 2).min(pool::threads() as u64 * ROW_GROUP_BYTES_PER_THREAD);
        Self { row_groups: Budget::new(row_groups), spillable: Budget::new(limit / 5 * 2), spill_folder }
    }

    /// For rows that must be kept until they are committed.
    pub fn for_holding(&self) -> u64 {
        (self.spillable.bytes() / 2).min(HELD_BYTES)
    }
}
