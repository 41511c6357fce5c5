//! Statements while they run: bound to their parameters, and sending their rows a batch at a time.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::timezone::Tz;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use bergsql_engine::{Execution, Feed, Output, ScalarValue, Session};
use bergsql_syntax::{CopyFormat, CopySource, Show, Statement};
use futures::StreamExt;
use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::copy::CopyDone;
use pgwire::messages::extendedquery::{Bind, PortalSuspended};
use pgwire::messages::response::CommandComplete;
use tokio::time::{Instant, timeout_at};

use crate::client::Client;
use crate::copy::CopyOut;
use crate::copy_in;
use crate::failure::{Failure, Result, report, sqlstate};
use crate::prepared::{self, Parsed, Prepared};
use crate::value::{Columns, Format, Rows, message, parameter};

const REPORT_EVERY: Duration = Duration::from_secs(5);
const DATA_ROW: u8 = b'D';

pub(crate) struct Portal {
    prepared: Arc<Prepared>,
    parameters: Vec<ScalarValue>,
    /// As described to the client, in the formats that it asked for.
    columns: Columns,
    running: Option<Running>,
}

impl Portal {
    pub(crate) fn bind(prepared: Arc<Prepared>, bind: &Bind, zone: &str) -> Result<Self> {
        let (given, needed) = (bind.parameters.len(), prepared.parameters.len());
        if given != needed {
            let message = format!("the statement has {needed} parameters, but {given} were bound");
            return Err(Failure::new(sqlstate::PROTOCOL_VIOLATION, message));
        }
        let formats = Format::from_codes(&bind.parameter_format_codes, needed)?;
        let decode = |i: usize| {
            parameter::decode(i + 1, &prepared.parameters[i], formats[i], bind.parameters[i].as_deref(), zone)
        };
        let parameters = (0..needed).map(decode).collect::<Result<_>>()?;
        let columns = prepared.columns.with_formats(&bind.result_column_format_codes)?;
        Ok(Self { prepared, parameters, columns, running: None })
    }

    pub(crate) fn parsed(&self) -> Option<Arc<Parsed>> {
        self.prepared.parsed.clone()
    }

    pub(crate) fn description(&self) -> Reply {
        self.columns.description()
    }

    /// Starts the statement, or resumes it where the last row limit suspended it.
    pub(crate) async fn execute(
        &mut self,
        client: &mut Client,
        session: &Session,
        parsed: Arc<Parsed>,
        limit: usize,
    ) -> Result<()> {
        let running = match &mut self.running {
            Some(running) => running,
            None => {
                let mut running =
                    Running::start(client, session, parsed, std::mem::take(&mut self.parameters)).await?;
                // The client will decode by the description it has, and the table may have been altered
                // since.
                if running.copy.is_none() {
                    if !self.columns.can_carry(&running.columns) {
                        let failure = Failure::new(
                            sqlstate::FEATURE_NOT_SUPPORTED,
                            "cached plan must not change result type",
                        );
                        return Err(failure.with_hint(Some("prepare the statement again")));
                    }
                    running.columns = self.columns.clone();
                }
                self.running.insert(running)
            }
        };
        running.send_rows(client, limit).await
    }
}

pub(crate) struct Running {
    parsed: Arc<Parsed>,
    execution: Execution,
    columns: Columns,
    /// What a row limit has left of the last batch.
    unsent: Rows,
    ended: bool,
    copy: Option<CopyOut>,
    next_report: Instant,
    zone: Tz,
}

impl Running {
    pub(crate) async fn start(
        client: &mut Client,
        session: &Session,
        parsed: Arc<Parsed>,
        parameters: Vec<ScalarValue>,
    ) -> Result<Self> {
        let execution = client.wait(session.execute(&parsed.statement, parsed.text(), parameters)).await?;
        let execution = execution.map_err(|error| parsed.failure(error))?;
        let copy = if let Statement::CopyOut(_, layout) = &parsed.statement {
            Some(CopyOut::new(layout))
        } else {
            None
        };
        let columns = prepared::columns(&execution.output)?
            .with_formats(&[copy.as_ref().map_or(Format::Text, CopyOut::format) as i16])?;
        Ok(Self {
            parsed,
            execution,
            columns,
            unsent: Rows::default(),
            ended: false,
            copy,
            zone: session.settings().time_zone().parse()?,
            next_report: Instant::now() + REPORT_EVERY,
        })
    }

    /// For the simple protocol, which says nothing where the extended one says NoData.
    pub(crate) async fn send_description(&mut self, client: &mut Client) -> Result<()> {
        match self.columns.description() {
            Reply::NoData(_) => Ok(()),
            _ if self.copy.is_some() => Ok(()),
            description => client.send(description).await,
        }
    }

    /// Sends at most `limit` rows, and then says whether the statement is complete or suspended.
    pub(crate) async fn send_rows(&mut self, client: &mut Client, limit: usize) -> Result<()> {
        if let Some(feed) = self.execution.feed.take() {
            self.copy_in(client, feed).await?;
        }
        let tag = match self.execution.output {
            Output::Count(_) | Output::Done(_) if self.ended => {
                return Err(Failure::new(sqlstate::WRONG_STATE, "the portal has already run"));
            }
            Output::Count(tag) => format!("{tag} {}", self.count(client).await?),
            Output::Done(tag) => self.count(client).await.map(|_| tag.to_owned())?,
            Output::Rows(_) if self.copy.is_some() => format!("COPY {}", self.copy_out(client).await?),
            Output::Rows(_) => match (self.stream(client, limit).await?, &self.parsed.statement) {
                (sent, _) if sent == limit => {
                    return client.send(Reply::PortalSuspended(PortalSuspended::new())).await;
                }
                (_, Statement::Explain { .. }) => "EXPLAIN".to_owned(),
                (_, Statement::Show(Show::Variable(_))) => "SHOW".to_owned(),
                (sent, Statement::Fetch { .. }) => format!("FETCH {sent}"),
                (sent, _) => format!("SELECT {sent}"),
            },
        };
        client.send(Reply::CommandComplete(CommandComplete::new(tag))).await
    }

    /// The statement gives nothing before the rows have ended, unless it is an error.
    async fn copy_in(&mut self, client: &mut Client, feed: Feed) -> Result<()> {
        let Statement::CopyIn(copy) = &self.parsed.statement else {
            return Err(Failure::new(
                sqlstate::FEATURE_NOT_SUPPORTED,
                "EXPLAIN ANALYZE cannot run COPY FROM STDIN",
            ));
        };
        let is_binary =
            matches!(&copy.source, CopySource::Client(layout) if layout.format == CopyFormat::Binary);
        tokio::select! {
            biased;
            received = copy_in::receive(client, feed, is_binary) => received,
            Some(Err(error)) = self.execution.batches.next() => Err(self.parsed.failure(error)),
        }
    }

    async fn copy_out(&mut self, client: &mut Client) -> Result<usize> {
        if let Some(copy) = &self.copy {
            client.send(copy.response(&self.columns)).await?;
            copy.write_header(&self.columns, client.buffer())?;
        }
        let sent = self.stream(client, usize::MAX).await?;
        self.copy.iter().try_for_each(|copy| copy.write_trailer(client.buffer()))?;
        client.send(Reply::CopyDone(CopyDone::new())).await.map(|()| sent)
    }

    async fn stream(&mut self, client: &mut Client, limit: usize) -> Result<usize> {
        let mut sent = 0;
        while sent < limit {
            if let Some(row) = self.unsent.left.next() {
                match &mut self.copy {
                    Some(copy) => copy.write_row(&self.unsent, row, client.buffer())?,
                    None => message(DATA_ROW, client.buffer(), |out| self.unsent.write_fields(row, out))?,
                }
                if client.is_full() {
                    client.flush().await?;
                }
                sent += 1;
            } else if let Some(batch) = self.next_batch(client).await? {
                self.unsent = self.columns.rows(&batch, self.zone)?;
            } else {
                break;
            }
        }
        Ok(sent)
    }

    /// Runs a statement that has no rows to its end, and returns how many rows it says it wrote.
    async fn count(&mut self, client: &mut Client) -> Result<i64> {
        let mut count = 0;
        while let Some(batch) = self.next_batch(client).await? {
            let counts = batch.columns().first().and_then(|column| column.as_primitive_opt::<Int64Type>());
            count += counts.and_then(arrow::compute::sum).unwrap_or(0);
        }
        Ok(count)
    }

    async fn next_batch(&mut self, client: &mut Client) -> Result<Option<RecordBatch>> {
        if self.ended {
            return Ok(None);
        }
        let batch = loop {
            let waited = client.wait(timeout_at(self.next_report, self.execution.batches.next())).await?;
            let activity = &self.execution.activity;
            let progress =
                activity.progress().filter(|_| waited.is_err()).map(|progress| progress.to_string());
            for notice in activity.take_notices().into_iter().chain(progress) {
                client
                    .send(Reply::NoticeResponse(report("NOTICE", sqlstate::SUCCESS, &notice).into()))
                    .await?;
            }
            match waited {
                Ok(batch) => break batch,
                Err(_) => self.next_report = Instant::now() + REPORT_EVERY,
            }
            client.flush().await?;
        };
        self.ended = batch.is_none();
        batch.transpose().map_err(|error| self.parsed.failure(error))
    }
}
