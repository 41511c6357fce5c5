//! Cursors, which go only forward: a cursor is a query that is running, and waits between fetches.

use std::sync::{Arc, Mutex};

use bergsql_syntax::Ident;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_plan::execute_stream;
use datafusion::sql::sqlparser::ast::Query;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::insert::count_batch;
use super::step::Step;
use super::{Physical, Planner};
use crate::error::{Error, Kind, Result};

const MAX_CURSORS: usize = 1000;

pub(crate) struct Cursor {
    pub is_held: bool,
    /// Its transaction has committed, so no rollback closes it.
    pub is_settled: bool,
    /// How many the session has declared, up to this one.
    pub number: u64,
    schema: SchemaRef,
    /// Never locked. It only lets the state of a session be shared.
    batches: Mutex<BoxStream<'static, Result<RecordBatch>>>,
    /// What the last fetch left of a batch.
    rest: Option<RecordBatch>,
}

/// Postgres folds the names of cursors and savepoints.
pub(crate) fn folded(name: &Ident) -> String {
    if name.quoted { name.value.clone() } else { name.value.to_lowercase() }
}

fn unknown(name: &Ident) -> Error {
    Error::new(Kind::NoSuchCursor, format!("cursor \"{}\" does not exist", folded(name))).at(name.position)
}

impl Cursor {
    async fn next(&mut self, most: u64) -> Result<Option<RecordBatch>> {
        let batches = self.batches.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        let batch = match self.rest.take() {
            Some(rest) => Some(rest),
            None => batches.try_next().await?,
        };
        Ok(batch.map(|batch| {
            let (all, taken) = (batch.num_rows(), most.min(batch.num_rows() as u64) as usize);
            self.rest = (taken < all).then(|| batch.slice(taken, all - taken));
            batch.slice(0, taken)
        }))
    }
}

impl Planner {
    pub(super) async fn declare_cursor(
        &mut self,
        name: &Ident,
        is_held: bool,
        query: &Query,
    ) -> Result<Physical> {
        let is_settled = !self.transaction.is_explicit;
        if is_settled && !is_held {
            return Err(Error::new(Kind::NoTransaction, "a cursor needs a transaction, or WITH HOLD"));
        }
        let (rows, schema) = self.rows(query).await?;
        let (session, context, name) = (self.session.clone(), self.datafusion.task_ctx(), folded(name));
        Ok(Step::effect(("DeclareCursorExec", name.clone()), async move {
            let mut state = session.state();
            if state.cursors.contains_key(&name) {
                return Err(Error::new(Kind::CursorExists, format!("cursor \"{name}\" already exists")));
            }
            if state.cursors.len() == MAX_CURSORS {
                return Err(Error::new(
                    Kind::TooLarge,
                    format!("a session can have {MAX_CURSORS} cursors open"),
                ));
            }
            let batches =
                stream::once(async { execute_stream(rows, context) }).try_flatten().err_into().fuse().boxed();
            state.cursors_declared += 1;
            let number = state.cursors_declared;
            state.cursors.insert(
                name,
                Cursor { is_held, is_settled, number, schema, batches: batches.into(), rest: None },
            );
            Ok(())
        }))
    }

    pub(super) fn cursor_schema(&self, name: &Ident) -> Result<SchemaRef> {
        self.session
            .state()
            .cursors
            .get(&folded(name))
            .map(|cursor| Arc::clone(&cursor.schema))
            .ok_or_else(|| unknown(name))
    }

    /// The cursor is put back only when the fetch is whole. One that lost rows on the way must not go on.
    pub(super) fn fetch(&self, name: &Ident, count: Option<u64>, skips: bool) -> Result<Physical> {
        let schema = if skips { count_batch(0).schema() } else { self.cursor_schema(name)? };
        let (session, name) = (self.session.clone(), name.clone());
        Ok(Step::stream(("FetchExec", folded(&name)), Vec::new(), schema, move |_| async move {
            let cursor = session.state().cursors.remove(&folded(&name)).ok_or_else(|| unknown(&name))?;
            let start = (session, folded(&name), cursor, count.unwrap_or(u64::MAX));
            Ok(stream::try_unfold(start, move |(session, name, mut cursor, wanted)| async move {
                let Some(batch) = (if wanted > 0 { cursor.next(wanted).await? } else { None }) else {
                    session.state().cursors.insert(name, cursor);
                    return Ok(None);
                };
                let rows = batch.num_rows() as u64;
                Ok(Some((
                    if skips { count_batch(rows) } else { batch },
                    (session, name, cursor, wanted - rows),
                )))
            }))
        }))
    }

    pub(super) fn close_cursor(&self, name: &Option<Ident>) -> Physical {
        let (session, name) = (self.session.clone(), name.clone());
        Step::effect(("CloseCursorExec", String::new()), async move {
            let cursors = &mut session.state().cursors;
            match name {
                Some(name) => drop(cursors.remove(&folded(&name)).ok_or_else(|| unknown(&name))?),
                None => cursors.clear(),
            }
            Ok(())
        })
    }
}
