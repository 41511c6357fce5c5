//! What a running statement has to say for itself: its progress and its notices.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use bergsql_datafile::compact::Tally;
use bytesize::ByteSize;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Unit {
    Bytes,
    Files,
    Rows,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Progress {
    pub stage: &'static str,
    pub done: u64,
    /// 0 if it is not known.
    pub total: u64,
    pub unit: Unit,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |amount: u64| {
            if self.unit == Unit::Bytes { ByteSize(amount).to_string() } else { amount.to_string() }
        };
        write!(f, "{}: {}", self.stage, show(self.done))?;
        if self.total > 0 {
            write!(f, " of {}", show(self.total))?;
        }
        f.write_str(match self.unit {
            Unit::Bytes => "",
            Unit::Files => " files",
            Unit::Rows => " rows",
        })
    }
}

#[derive(Debug, Default)]
pub struct Activity {
    stage: Mutex<Option<Progress>>,
    done: Arc<AtomicU64>,
    notices: Mutex<Vec<String>>,
}

impl Activity {
    pub fn begin(&self, stage: &'static str, total: u64, unit: Unit) {
        self.done.store(0, Ordering::Relaxed);
        *self.stage.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(Progress { stage, done: 0, total, unit });
    }

    pub fn advance(&self, amount: u64) {
        self.done.fetch_add(amount, Ordering::Relaxed);
    }

    /// Counts of a rewrite, whose bytes read add to the progress.
    pub fn tally(&self) -> Tally {
        Tally { input_bytes: self.done.clone(), ..Tally::default() }
    }

    pub fn progress(&self) -> Option<Progress> {
        let stage = (*self.stage.lock().unwrap_or_else(PoisonError::into_inner))?;
        let done = self.done.load(Ordering::Relaxed);
        // A total can be an estimate.
        Some(Progress { done, total: if stage.total == 0 { 0 } else { stage.total.max(done) }, ..stage })
    }

    pub fn notice(&self, text: impl Into<String>) {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner).push(text.into());
    }

    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.notices.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
