//! `bergsql ingest`: its flags, its signals, and what it says while it runs.

use std::io::{self, IsTerminal};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bergsql_engine::{Config, Engine, Ingest, Ingested};
use bergsql_syntax::{Position, file_option, parse_name};
use bytesize::ByteSize;
use clap::Args;
use futures::StreamExt;
use indicatif::{HumanCount, ProgressBar, ProgressFinish};
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Result, tell};
use crate::{interrupt, script};

const REDRAW: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Flags {
    /// The table, as namespace.table
    table: String,

    /// Files, folders or globs [default: standard input]
    #[arg(value_name = "FILE")]
    paths: Vec<String>,

    /// Commit once this many rows have come
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u64).range(1..))]
    batch_size: Option<u64>,

    /// Commit at the latest this long after a row has come
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    flush_interval: Duration,

    /// Write to this branch
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,

    /// Create the table, and the branch, if missing
    #[arg(long)]
    create: bool,

    /// Load all of each file, whatever earlier runs have loaded of it
    #[arg(long)]
    from_start: bool,

    /// How often in a row to try a failing service again
    #[arg(long, value_name = "N", default_value_t = 6)]
    retries: u32,

    /// An option of COPY INTO, such as on_error=continue; may be repeated
    #[arg(short, long = "option", value_name = "NAME[=VALUE]")]
    options: Vec<String>,
}

fn duration(argument: &str) -> std::result::Result<Duration, &'static str> {
    let of_seconds = argument.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = of_seconds.or_else(|| bergsql_engine::duration(argument));
    duration
        .filter(|duration| (1..=86_400_000).contains(&duration.as_millis()))
        .ok_or("expected a time from 1ms to 24h, such as 500ms, 10s or 5m")
}

impl Flags {
    fn ingest(self, stop: CancellationToken) -> Result<Ingest> {
        let usage = |error: bergsql_syntax::SyntaxError| {
            Failure::Usage([error.message].into_iter().chain(error.hint).collect::<Vec<_>>().join("; "))
        };
        let mut options = Vec::new();
        for option in &self.options {
            let (name, values) = option
                .split_once('=')
                .map_or((&**option, Vec::new()), |(name, value)| (name, vec![value.into()]));
            file_option(&mut options, name, values, Position::START).map_err(usage)?;
        }
        let paths = if self.paths == ["-"] { Vec::new() } else { self.paths };
        if paths.is_empty() && io::stdin().is_terminal() {
            return Err(Failure::Usage("name a file, or pipe rows in".into()));
        }
        let table = parse_name(&self.table)
            .map_err(|_| Failure::Usage(format!("{} is not the name of a table", self.table)))?;
        let Self { batch_size, flush_interval, branch, create: creates, from_start, retries, .. } = self;
        Ok(Ingest {
            table,
            paths,
            options,
            branch,
            creates,
            from_start,
            batch_size,
            flush_interval,
            retries,
            stop,
        })
    }
}

fn status(progress: &Ingested, started: Instant) -> String {
    let (bytes, seconds) =
        (progress.activity.progress().map_or(0, |progress| progress.done), started.elapsed().as_secs_f64());
    let (rows, commits) = (progress.committed_rows.load(Relaxed), progress.commits.load(Relaxed));
    let rate = |amount: u64| (amount as f64 / seconds) as u64;
    let rejected = Some(progress.rejected_rows.load(Relaxed))
        .filter(|rows| *rows > 0)
        .map(|rows| format!(", {} rejected", HumanCount(rows)));
    let speed =
        format!("{} rows/s, {}/s", HumanCount(rate(progress.read_rows.load(Relaxed))), ByteSize(rate(bytes)));
    format!("{} rows in {commits} commits{}; {speed}", HumanCount(rows), rejected.unwrap_or_default())
}

/// The first signal ends the input, and the second gives up what is not committed.
pub async fn run(flags: Flags, config: Config) -> Result<()> {
    let (stop, mut signals) = (CancellationToken::new(), std::pin::pin!(interrupt::stop_signals()?));
    let (ingest, engine) = (flags.ingest(stop.clone())?, Engine::open(config).await?);
    let (session, progress, started) = (engine.session(), Ingested::default(), Instant::now());
    let (bar, mut commits) = (ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear), 0);
    let mut running = Box::pin(session.ingest(&ingest, script::piped_input(), &progress));
    let outcome = loop {
        let outcome = tokio::select! {
            outcome = &mut running => Some(outcome.map_err(Failure::from)),
            _ = signals.next() => stop.is_cancelled().then_some(Err(Failure::Interrupted)).or_else(|| {
                stop.cancel();
                None
            }),
            () = tokio::time::sleep(REDRAW) => None,
        };
        for notice in progress.activity.take_notices() {
            bar.suspend(|| tell(format_args!("NOTICE: {notice}")));
        }
        if let Some(outcome) = outcome {
            break outcome;
        }
        bar.set_message(status(&progress, started));
        if std::mem::replace(&mut commits, progress.commits.load(Relaxed)) != commits && bar.is_hidden() {
            tracing::info!("{}", status(&progress, started));
        }
    };
    drop((running, bar));
    engine.drain().await;
    tell(format_args!("Ingested {}", status(&progress, started)));
    if stop.is_cancelled() && !ingest.paths.is_empty() && outcome.is_ok() {
        return Err(Failure::new(
            "stopped before the end of the files",
            Some("run it again, without --from-start, to go on from there"),
        ));
    }
    outcome
}
