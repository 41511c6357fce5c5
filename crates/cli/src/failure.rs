//! Why the program stops, as a message and an exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use bergsql_syntax::Position;

pub type Result<T> = std::result::Result<T, Failure>;

/// What a shell reports for a process that SIGINT ended.
pub const INTERRUPTED: u8 = 130;

/// What a shell reports for a process that SIGPIPE ended.
const BROKEN_PIPE: u8 = 141;

/// How many characters of a long line are shown on each side of the caret.
const CONTEXT: usize = 70;

pub enum Failure {
    Error {
        message: String,
        /// Finished lines that show where it happened.
        place: Vec<String>,
        hint: Option<String>,
    },
    Usage(String),
    Interrupted,
    /// The reader of the results has left, as `head` does. That needs no message.
    OutputClosed,
}

impl Failure {
    pub fn new(message: impl Display, hint: Option<&str>) -> Self {
        Self::Error { message: message.to_string(), place: Vec::new(), hint: hint.map(str::to_owned) }
    }

    pub fn because(what: impl Display, cause: impl Display) -> Self {
        Self::new(format!("{what}: {cause}"), None)
    }

    /// Adds the script's name and line.
    pub fn in_script(mut self, name: &str, line: usize) -> Self {
        if let Self::Error { place, .. } = &mut self {
            place.insert(0, format!("AT:    {name}:{line}"));
        }
        self
    }

    /// Adds the line of `statement` that holds `position`, with a caret under it.
    pub fn pointing_at(mut self, statement: &str, position: Position) -> Self {
        if let (Self::Error { place, .. }, Some(line)) = (&mut self, statement.lines().nth(position.line - 1))
        {
            let skipped = position.column.saturating_sub(1 + CONTEXT);
            let shown = line.chars().skip(skipped).take(2 * CONTEXT);
            let shown: String =
                shown.map(|character| if character.is_control() { ' ' } else { character }).collect();
            let before = if skipped > 0 { "..." } else { "" };
            let after = if line.chars().count() > skipped + 2 * CONTEXT { "..." } else { "" };
            place.push(format!("       {before}{shown}{after}"));
            place.push(format!("       {:>1$}", '^', before.len() + position.column - skipped));
        }
        self
    }

    /// Prints the failure.
    pub fn report(&self) -> ExitCode {
        match self {
            Self::Error { message, place, hint } => {
                tell(format_args!("ERROR: {message}"));
                place.iter().for_each(tell);
                hint.iter().for_each(|hint| tell(format_args!("HINT:  {hint}")));
                ExitCode::FAILURE
            }
            Self::Usage(message) => {
                tell(format_args!("ERROR: {message}"));
                ExitCode::from(2)
            }
            Self::Interrupted => {
                tell("ERROR: interrupted; the statement changed nothing unless it had begun to commit");
                ExitCode::from(INTERRUPTED)
            }
            Self::OutputClosed => ExitCode::from(BROKEN_PIPE),
        }
    }
}

impl From<bergsql_engine::Error> for Failure {
    fn from(error: bergsql_engine::Error) -> Self {
        Self::new(&error, error.hint())
    }
}

/// Writes a line to stderr. `eprintln!` would panic where that is closed, perhaps in the middle of a job.
pub fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
