//! The `bergsql` binary: flags, scripts and typed lines in; results on stdout and all else on stderr.
//!
//! It only chooses where SQL comes from and how results look. Every statement goes to an engine session.

mod arguments;
mod config;
mod failure;
mod ingest;
mod interrupt;
mod output;
mod progress;
mod repl;
mod runner;
mod screen;
mod script;
mod serve;
mod state;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::thread;

use bergsql_engine::{Config, Engine};
use bergsql_syntax::STACK_SIZE;
use tokio::runtime::{self, Runtime};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::arguments::{Arguments, Command, LogFormat};
use crate::failure::{Failure, Result, tell};
use crate::runner::Runner;
use crate::script::Parsed;

fn main() -> ExitCode {
    // glibc hands free memory back to the kernel once it has twice the largest block freed so far. Freeing a
    // large one now, untouched, stops it doing so after every row group, only to fault the pages in again.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(30 << 20)));
    let arguments = Arguments::from_command_line();
    start_logging(&arguments);
    // Planning recurses deeply, and the size of the main thread's stack is not ours to choose.
    let outcome = match thread::Builder::new().stack_size(STACK_SIZE).spawn(move || run(arguments)) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(Failure::because("cannot start a thread", error)),
    };
    outcome.map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

fn run(mut arguments: Arguments) -> Result<()> {
    if arguments.check {
        return parse_scripts(&arguments).map(drop);
    }
    let (config, mut server) = config::load(&arguments)?;
    let mut builder = runtime::Builder::new_multi_thread();
    if let Some(threads) = config.threads {
        builder.worker_threads(threads);
    }
    let runtime = builder.thread_stack_size(STACK_SIZE).enable_all().build();
    let runtime = runtime.map_err(|error| Failure::because("cannot start the runtime", error))?;
    let outcome = match arguments.command.take() {
        Some(Command::Serve { listen, allow_plaintext, .. }) => {
            server.allows_plaintext |= allow_plaintext;
            runtime.block_on(serve::serve(&listen, config, server))
        }
        Some(Command::Ingest { flags, .. }) => runtime.block_on(ingest::run(flags, config)),
        None => run_sql(&runtime, config, arguments),
    };
    // Commits and clean-ups have been waited for. What may still run only computes a cancelled result.
    // A shutdown would detach threads while they exit, and glibc can then read a stack that it has just unmapped.
    std::mem::forget(runtime);
    outcome
}

/// All are read and parsed first: a missing file or a slip of the pen must not stop a job halfway.
fn parse_scripts(arguments: &Arguments) -> Result<Vec<Parsed>> {
    let (variables, mut statements) = (arguments.variables.iter().cloned().collect(), Vec::new());
    for script in script::read_all(&arguments.sources)? {
        statements.extend(script.parse(&variables)?);
    }
    Ok(statements)
}

fn run_sql(runtime: &Runtime, config: Config, arguments: Arguments) -> Result<()> {
    let is_interactive = arguments.sources.is_empty() && io::stdin().is_terminal();
    let statements = if is_interactive { Vec::new() } else { parse_scripts(&arguments)? };
    let (engine, _context) = (runtime.block_on(Engine::open(config))?, runtime.enter());
    let mut runner = Runner::new(engine, arguments.format)?;
    runner.may_read_input =
        !arguments.sources.is_empty() && !arguments.sources.iter().any(script::Source::is_standard_input);
    if arguments.dry_run {
        tell("NOTICE: this is a dry run, and nothing that follows is kept");
    }
    let outcome = match is_interactive {
        true => repl::run(runtime, &mut runner, arguments.variables.into_iter().collect()),
        false => runtime.block_on(runner.run(&statements)),
    };
    outcome.and(runtime.block_on(runner.close()))
}

fn start_logging(arguments: &Arguments) {
    let default = if arguments.command.is_some() { Level::INFO } else { Level::WARN };
    let level = arguments.log_level.unwrap_or(default);
    // At their finer levels libraries log requests and queries, which may hold secrets.
    // What these libraries warn of reaches the user as an error of ours, and their words can hold a secret.
    let quiet = ["aws", "sqlx", "object_store"].map(|library| (library, LevelFilter::OFF));
    let filter =
        Targets::new().with_target("bergsql", level).with_targets(quiet).with_default(level.min(Level::WARN));
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(false).with_target(false);
    let lines = match arguments.log_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines.with_filter(filter)))
        .expect("logging is started once");
}
