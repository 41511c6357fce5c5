//! Runs a script's statements one after another, for `-c`, `-f`, standard input and the prompt alike.

use std::time::Instant;

use bergsql_engine::{Engine, Execution, Fed, Feed, Session};
use bergsql_syntax::{CopyFormat, CopySource, Statement};
use futures::{StreamExt, TryStreamExt, stream};

use crate::failure::{Failure, Result, tell};
use crate::interrupt::Interrupt;
use crate::output::{Format, Printer};
use crate::progress::ProgressDisplay;
use crate::screen::Screen;
use crate::script::{Parsed, piped_input};

pub struct Runner {
    engine: Engine,
    pub session: Session,
    pub interrupt: Interrupt,
    /// Whether each statement is followed by the time it took.
    pub timing: bool,
    /// Standard input holds no script, so COPY FROM STDIN may read it.
    pub may_read_input: bool,
    format: Format,
    /// Set at the prompt, where a person reads the results.
    pub screen: Option<Screen>,
}

impl Runner {
    pub fn new(engine: Engine, format: Format) -> Result<Self> {
        let session = engine.session();
        Ok(Self {
            engine,
            session,
            interrupt: Interrupt::catch()?,
            timing: false,
            may_read_input: false,
            format,
            screen: None,
        })
    }

    /// Stops at the first failure. Outside a transaction, no commit or clean-up is under way when it returns.
    pub async fn run(&self, script: &[Parsed]) -> Result<()> {
        let statements = async {
            for parsed in script {
                self.run_one(parsed).await?;
                // A statement that never waits would otherwise keep Ctrl-C from being seen.
                tokio::task::yield_now().await;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            biased;
            () = self.interrupt.pressed() => Err(Failure::Interrupted),
            outcome = statements => outcome,
        };
        // The files of an open transaction count as work under way.
        if !self.session.in_transaction() {
            self.engine.drain().await;
        }
        outcome
    }

    /// Rolls back a transaction that was left open. It is a failure if that loses changes.
    pub async fn close(&self) -> Result<()> {
        let undid_changes = self.session.roll_back().await;
        self.engine.drain().await;
        match undid_changes {
            true => Err(Failure::new(
                "the transaction was not committed, so its changes were rolled back",
                Some("end it with COMMIT"),
            )),
            false => Ok(()),
        }
    }

    async fn run_one(&self, Parsed { statement, origin }: &Parsed) -> Result<()> {
        let (started, locate) = (Instant::now(), |error| origin.locate(error));
        let mut execution =
            self.session.execute(statement, &origin.text, Vec::new()).await.map_err(locate)?;
        let feeding = self.feed(execution.feed.take(), statement);
        let ((), printer) = tokio::try_join!(
            feeding,
            self.collect(execution, matches!(statement, Statement::Query(_)), locate)
        )?;
        // The time that a person spends in the pager is not the statement's.
        let elapsed = started.elapsed();
        printer.finish()?;
        if self.timing {
            tell(format_args!("Time: {:.3} s", elapsed.as_secs_f64()));
        }
        Ok(())
    }

    async fn feed(&self, feed: Option<Feed>, statement: &Statement) -> Result<()> {
        let Some(Feed { sender, .. }) = feed else { return Ok(()) };
        let is_text = matches!(statement, Statement::CopyIn(copy) if matches!(&copy.source, CopySource::Client(layout) if layout.format != CopyFormat::Binary));
        if !self.may_read_input || !is_text {
            return Err(Failure::new(
                "here COPY FROM STDIN takes only text or CSV, and only under -c or -f",
                Some("COPY INTO loads files"),
            ));
        }
        let mut blocks = piped_input().map_ok(Fed::Text).chain(stream::iter([Ok(Fed::End)]));
        while let Some(fed) =
            blocks.try_next().await.map_err(|cause| Failure::because("cannot read standard input", cause))?
            && sender.send(fed).await.is_ok()
        {}
        Ok(())
    }

    async fn collect(
        &self,
        execution: Execution,
        is_query: bool,
        locate: impl Fn(bergsql_engine::Error) -> Failure,
    ) -> Result<Printer> {
        let Execution { output, mut batches, activity, .. } = execution;
        let mut printer = Printer::new(output, self.format, self.screen);
        let mut display = ProgressDisplay::new();
        loop {
            let batch = tokio::select! {
                biased;
                () = display.due() => {
                    display.draw(activity.progress());
                    continue;
                }
                batch = batches.next() => batch,
            };
            for notice in activity.take_notices() {
                display.suspend(|| tell(format_args!("NOTICE: {notice}")));
            }
            let Some(batch) = batch.transpose().map_err(&locate)? else { break };
            if display.suspend(|| printer.add(&batch))?.is_break() && is_query {
                break;
            }
        }
        Ok(printer)
    }
}
