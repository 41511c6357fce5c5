//! Who is connected and what they are running: for the system view, for cancelling, and for the log.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use bergsql_table::Activity;
use tokio_util::sync::CancellationToken;

use crate::User;
use crate::error::{Error, Kind, Result};

/// Of a statement in the view and in the log.
const MAX_TEXT_BYTES: usize = 4096;

pub(crate) struct Presence {
    pub pid: i32,
    /// `None` for whoever runs the process, who may do anything.
    pub user: Option<User>,
    pub client: Option<SocketAddr>,
    pub since_ms: i64,
    pub latest: Mutex<Latest>,
}

/// The statement that is running, or else the one that ran last.
#[derive(Default, Clone)]
pub(crate) struct Latest {
    pub text: String,
    pub since_ms: Option<i64>,
    pub catalog: String,
    pub application: String,
    pub is_in_transaction: bool,
    pub running: Weak<Running>,
}

pub(crate) struct Running {
    pub activity: Arc<Activity>,
    pub cancel: CancellationToken,
}

impl Presence {
    pub fn user_name(&self) -> &str {
        self.user.as_ref().map_or("bergsql", |user| &user.name)
    }

    pub fn latest(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Only of remote users. An error's message is left out, since it can quote a value.
    pub fn log(&self, outcome: &str, statement: &str, sqlstate: &str) {
        if let Some(user) = &self.user {
            tracing::info!(user = user.name, pid = self.pid, statement, sqlstate, "{outcome}");
        }
    }

    /// Whether this user may see what `other` runs, and cancel it.
    pub fn oversees(&self, other: &Self) -> bool {
        self.user.as_ref().is_none_or(|user| {
            user.is_admin_of_all() || other.user.as_ref().is_some_and(|other| other.name == user.name)
        })
    }
}

#[derive(Default)]
pub(crate) struct Roster(Mutex<Vec<Weak<Presence>>>);

impl Roster {
    pub fn add(&self, presence: &Arc<Presence>) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(presence));
    }

    pub fn present(&self) -> Vec<Arc<Presence>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade).collect()
    }
}

pub(crate) fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

/// Goes with one statement from its planning to its last row.
pub(crate) struct Watch {
    pub running: Arc<Running>,
    /// What is left of statement_timeout. The time that a client takes to ask for more does not count.
    pub time_left: Option<Duration>,
    /// Who runs it and its redacted text, if this is a change that goes into the log.
    pub entry: Option<(Arc<Presence>, String)>,
}

impl Watch {
    pub async fn over<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let started = Instant::now();
        let stopped = |reason| {
            let error = Error::new(Kind::Cancelled, format!("canceling statement due to {reason}"));
            Err(error.with_hint("it changed nothing unless it had begun to commit".to_owned()))
        };
        let outcome = tokio::select! {
            biased;
            () = self.running.cancel.cancelled() => stopped("user request"),
            () = std::future::ready(()), if self.time_left == Some(Duration::ZERO) => stopped("statement timeout"),
            outcome = work => outcome,
            () = async { tokio::time::sleep(self.time_left.unwrap_or_default()).await }, if self.time_left.is_some() => stopped("statement timeout"),
        };
        self.time_left = self.time_left.map(|left| left.saturating_sub(started.elapsed()));
        match outcome.as_ref().map_err(|error| (error.kind, error.sqlstate())) {
            Ok(_) => {}
            Err((Kind::AfterCommit, state)) => self.log("changed", state),
            Err((Kind::Cancelled | Kind::OutcomeUnknown, state)) => self.log("perhaps changed", state),
            Err((_, state)) => self.log("not changed", state),
        }
        outcome
    }

    pub fn log(&mut self, outcome: &str, sqlstate: &str) {
        if let Some((presence, statement)) = self.entry.take() {
            presence.log(outcome, &statement, sqlstate);
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.log("perhaps changed", "57014");
    }
}
