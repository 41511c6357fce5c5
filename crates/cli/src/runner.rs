//! Runs a script's statements one after another, for `-c`, `-f`, standard input and the prompt alike.

use std::collections::BTreeMap;
use std::time::Instant;

use bergsql_engine::{Engine, Execution, Session};
use bergsql_syntax::{Piece, Position, parse, split, substitute};
use futures::StreamExt;

use crate::failure::{Failure, Result, tell};
use crate::interrupt::Interrupt;
use crate::output::{Format, Printer};
use crate::progress::ProgressDisplay;
use crate::script::Script;

pub struct Runner {
    engine: Engine,
    pub session: Session,
    pub interrupt: Interrupt,
    /// Whether each statement is followed by the time it took.
    pub timing: bool,
    format: Format,
    variables: BTreeMap<String, String>,
}

impl Runner {
    pub fn new(engine: Engine, format: Format, variables: BTreeMap<String, String>) -> Result<Self> {
        let session = engine.session();
        Ok(Self { engine, session, interrupt: Interrupt::catch()?, timing: false, format, variables })
    }

    /// Stops at the first failure. Outside a transaction, no commit or clean-up is under way when it returns.
    pub async fn run(&self, script: &Script) -> Result<()> {
        let statements = async {
            for piece in split(&script.text) {
                self.run_piece(script.name.as_deref(), piece).await?;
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

    async fn run_piece(&self, script: Option<&str>, piece: Piece<'_>) -> Result<()> {
        let started = Instant::now();
        let text = substitute(piece.text, &self.variables);
        let locate = |error: bergsql_engine::Error| {
            let position = error.position();
            let mut failure = Failure::from(error);
            if let Some(position) = position {
                failure = failure.pointing_at(&text, position);
            }
            match script {
                Some(name) => {
                    failure.in_script(name, position.unwrap_or(Position::START).within(piece.start).line)
                }
                None => failure,
            }
        };
        let statement = parse(&text).map_err(|error| locate(error.into()))?;
        let execution = self.session.execute(&statement, Vec::new()).await.map_err(locate)?;
        self.print(execution, locate).await?;
        if self.timing {
            tell(format_args!("Time: {:.3} s", started.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    async fn print(
        &self,
        execution: Execution,
        locate: impl Fn(bergsql_engine::Error) -> Failure,
    ) -> Result<()> {
        let Execution { output, mut batches, activity } = execution;
        let mut printer = Printer::new(output, self.format);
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
            display.suspend(|| printer.add(&batch))?;
        }
        drop(display);
        printer.finish()
    }
}
