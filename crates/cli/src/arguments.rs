//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use tracing::Level;

use crate::ingest;
use crate::output::Format;
use crate::script::Source;

const SHARED: &str = "Options for every command";

/// Query and maintain Apache Iceberg tables in SQL.
///
/// With no -c or -f, opens a prompt on a terminal, and otherwise runs the script on standard input.
#[derive(Parser)]
#[command(name = "bergsql", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Run SQL; may be repeated and mixed with -f
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true)]
    sql: Vec<String>,

    /// Run a script, or standard input for "-"; may be repeated
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The -c and -f arguments in the order given.
    #[arg(skip)]
    pub sources: Vec<Source>,

    /// Set a variable, used in SQL as :name, :'name' (a string) or :"name" (a quoted name)
    #[arg(short, long = "variable", value_name = "NAME=VALUE", value_parser = variable)]
    pub variables: Vec<(String, String)>,

    /// Parse the scripts, and run nothing
    #[arg(long, conflicts_with = "dry_run")]
    pub check: bool,

    /// Run on a copy that is thrown away; maintenance only says what it would do
    #[arg(long)]
    pub dry_run: bool,

    /// How to print results
    #[arg(long, default_value = "table")]
    pub format: Format,

    /// The folder of the embedded warehouse [default: ./warehouse]
    #[arg(long, value_name = "DIR", global = true, help_heading = SHARED)]
    pub warehouse: Option<PathBuf>,

    /// A file that names catalogs, users and server settings [default: ./bergsql.toml, if it exists]
    #[arg(long, value_name = "FILE", global = true, help_heading = SHARED)]
    pub config: Option<PathBuf>,

    #[command(flatten)]
    pub properties: Properties,

    /// Memory for all statements together, such as 512MB or 4GiB
    #[arg(long, value_name = "SIZE", value_parser = size, global = true, help_heading = SHARED)]
    pub memory_limit: Option<usize>,

    /// Threads to work on [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024), global = true, help_heading = SHARED)]
    pub threads: Option<u16>,

    /// Refuse every statement that would change something
    #[arg(long, global = true, help_heading = SHARED)]
    pub read_only: bool,

    /// Where work that does not fit in memory goes [default: the system's temporary folder]
    #[arg(long, value_name = "DIR", global = true, help_heading = SHARED)]
    pub spill_dir: Option<PathBuf>,

    /// The least severe log lines to print [default: warn, and info for serve and ingest]
    #[arg(long, value_name = "LEVEL", value_parser = level(), ignore_case = true, global = true, help_heading = SHARED)]
    pub log_level: Option<Level>,

    /// How to print log lines
    #[arg(long, value_name = "FORMAT", default_value = "text", global = true, help_heading = SHARED)]
    pub log_format: LogFormat,
}

// Declared on both sides of the subcommand, because of a global list clap keeps only the later side.
#[derive(Args)]
pub struct Properties {
    /// Set a property of the default catalog, or catalog.NAME.KEY of another
    // Not split by clap, whose errors repeat the argument: it may be a secret.
    #[arg(short = 'P', value_name = "KEY=VALUE", help_heading = SHARED)]
    pub pairs: Vec<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Accept psql and other Postgres clients
    ///
    /// The first user is "bergsql". Its password is BERGSQL_PASSWORD, or else is generated and kept in a file.
    Serve {
        /// The address to listen on; port 0 takes any free port
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:5432")]
        listen: String,

        /// Take connections without TLS, even from other machines
        #[arg(long)]
        allow_plaintext: bool,

        #[command(flatten)]
        properties: Properties,
    },
    /// Load CSV, JSON Lines or Parquet from files or a pipe, committing as it goes
    ///
    /// A second run goes on in each file where the first one stopped.
    Ingest {
        #[command(flatten)]
        flags: ingest::Flags,

        #[command(flatten)]
        properties: Properties,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Arguments {
    /// Exits with status 2 on wrong usage.
    pub fn from_command_line() -> Self {
        let matches = Self::command().get_matches();
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let indices = |id| matches.indices_of(id).into_iter().flatten();
        let mut sources: Vec<(usize, Source)> =
            indices("sql").zip(arguments.sql.drain(..).map(Source::Text)).collect();
        sources.extend(indices("files").zip(arguments.files.drain(..).map(Source::File)));
        sources.sort_by_key(|(index, _)| *index);
        arguments.sources = sources.into_iter().map(|(_, source)| source).collect();

        if let Some(Command::Serve { properties, .. } | Command::Ingest { properties, .. }) =
            &mut arguments.command
        {
            arguments.properties.pairs.append(&mut properties.pairs);
        }
        let was_given = |id| matches.value_source(id) == Some(clap::parser::ValueSource::CommandLine);
        if arguments.command.is_some()
            && ["sql", "files", "variables", "format", "check", "dry_run"].into_iter().any(was_given)
        {
            Self::command()
                .error(
                    ErrorKind::ArgumentConflict,
                    "serve and ingest take no -c, -f, -v, --format, --check or --dry-run",
                )
                .exit();
        }
        arguments
    }
}

fn variable(argument: &str) -> Result<(String, String), &'static str> {
    let (name, value) = argument.split_once('=').ok_or("expected NAME=VALUE")?;
    let is_word = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_alphanumeric() || character == '_');
    if !is_word {
        return Err("a name is letters, digits and underscores, and does not start with a digit");
    }
    Ok((name.to_owned(), value.to_owned()))
}

fn size(argument: &str) -> Result<usize, &'static str> {
    let bytes = argument.parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
    bytes
        .and_then(NonZeroUsize::new)
        .map(usize::from)
        .ok_or("expected a size above zero, such as 512MB or 4GiB")
}

fn level() -> impl TypedValueParser<Value = Level> {
    PossibleValuesParser::new(["error", "warn", "info", "debug", "trace"])
        .try_map(|name| name.parse::<Level>())
}
