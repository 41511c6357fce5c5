//! The interactive prompt.

mod editing;
mod help;

use std::collections::BTreeMap;
use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use tokio::runtime::Runtime;

use crate::failure::{Failure, Result, tell};
use crate::runner::Runner;
use crate::screen::Screen;
use crate::script::{self, Script, Source};
use crate::state;
use editing::Editing;

const HISTORY_LENGTH: usize = 5000;

const HELP: &str = r"End a statement with a semicolon. Tab completes keywords, options, tables and columns.
Ctrl-C cancels the running statement, or drops what you have typed.

  \l                  list catalogs
  \dn [CATALOG]       list namespaces
  \dt [NAMESPACE]     list tables
  \dv [NAMESPACE]     list views
  \d TABLE            describe a table; \d+ also shows its definition
  \c NAME             use a catalog or namespace
  \i FILE             run a script
  \x [on|off|auto]    show a record at a time; auto does so for wide results
  \timing [on|off]    show how long statements take
  \h [STATEMENT]      show the syntax of a statement
  \?                  show this help
  \q                  quit (also Ctrl-D)";

enum Entry {
    Sql(String),
    Include(PathBuf),
    Say(String),
    /// `None` is the other of on and off.
    Timing(Option<bool>),
    Expand(Option<Option<bool>>),
    Quit,
    Unknown(String),
}

pub fn run(runtime: &Runtime, runner: &mut Runner, variables: BTreeMap<String, String>) -> Result<()> {
    let mut prompt =
        Prompt::new(Editing { runtime: runtime.handle().clone(), session: runner.session.clone() })?;
    (runner.timing, runner.screen) = (true, Some(Screen::default()));
    tell(format_args!("bergsql {}. Type \\? for help.", env!("CARGO_PKG_VERSION")));
    let word = |is_on| if is_on { "on" } else { "off" };
    loop {
        let scripts = match prompt.read(runner.session.in_transaction())? {
            Entry::Quit => return Ok(()),
            Entry::Sql(text) => Ok(vec![Script { name: None, text }]),
            Entry::Include(path) => script::read_all(&[Source::File(path)]),
            Entry::Unknown(command) => {
                Err(Failure::new(format!("unknown command {command}"), Some("\\? lists the commands")))
            }
            Entry::Say(text) => {
                tell(text);
                continue;
            }
            Entry::Timing(wanted) => {
                runner.timing = wanted.unwrap_or(!runner.timing);
                tell(format_args!("Timing is {}.", word(runner.timing)));
                continue;
            }
            Entry::Expand(wanted) => {
                let Screen { is_expanded } = runner.screen.get_or_insert_default();
                *is_expanded = wanted.unwrap_or(Some(*is_expanded != Some(true)));
                tell(format_args!("Expanded display is {}.", is_expanded.map_or("automatic", word)));
                continue;
            }
        };
        runner.interrupt.clear();
        let run = |script: &Script| runtime.block_on(runner.run(&script.parse(&variables)?));
        if let Err(failure) = scripts.and_then(|scripts| scripts.iter().try_for_each(run)) {
            let _ = failure.report();
        }
    }
}

struct Prompt {
    editor: Editor<Editing, FileHistory>,
    history: Option<PathBuf>,
}

impl Prompt {
    fn new(editing: Editing) -> Result<Self> {
        let config =
            Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_LENGTH)?.build();
        let mut editor = Editor::with_config(config)?;
        editor.set_helper(Some(editing));
        let history = state::file("history").ok();
        // There is no file the first time, and the prompt is of use without one.
        let _ = history.as_ref().map(|path| editor.load_history(path));
        Ok(Self { editor, history })
    }

    /// Reads up to a closing semicolon, or one command.
    fn read(&mut self, is_in_transaction: bool) -> Result<Entry> {
        let mut text = String::new();
        // A terminal that cannot edit gives us a line at a time.
        loop {
            match self.editor.readline(if !text.is_empty() {
                "      -> "
            } else if is_in_transaction {
                "bergsql*> "
            } else {
                "bergsql> "
            }) {
                Ok(line) => text.extend([&line, "\n"]),
                Err(ReadlineError::Interrupted) => return Ok(Entry::Sql(String::new())),
                Err(ReadlineError::Eof) => return Ok(Entry::Quit),
                Err(error) => return Err(error.into()),
            }
            if let Some(entry) = command(&text)
                .or_else(|| bergsql_syntax::is_complete(&text).then(|| Entry::Sql(text.clone())))
            {
                self.remember(text.trim());
                return Ok(entry);
            }
        }
    }

    /// Saved at once, so that prompts open side by side all keep their history.
    fn remember(&mut self, entry: &str) {
        let _ = self.editor.add_history_entry(entry);
        if let Some(Err(error)) = self.history.as_ref().map(|path| self.editor.append_history(path)) {
            tracing::warn!("cannot save the history: {error}");
            self.history = None;
        }
    }
}

fn command(line: &str) -> Option<Entry> {
    let line = line.trim().trim_end_matches(';');
    let (name, argument) =
        line.split_once(char::is_whitespace).map_or((line, ""), |(name, rest)| (name, rest.trim()));
    // psql's pattern for all of a schema.
    let within = Some(argument.trim_end_matches(".*"))
        .filter(|place| !place.is_empty())
        .map(|place| format!(" IN {place}"));
    let within = within.unwrap_or_default();
    Some(match (name, argument) {
        ("\\q" | "quit" | "exit", "") => Entry::Quit,
        ("\\?" | "help", "") => Entry::Say(HELP.into()),
        ("\\h", topic) => Entry::Say(help::on(topic)),
        ("\\timing", "" | "on" | "off") => Entry::Timing((!argument.is_empty()).then_some(argument == "on")),
        ("\\x", "") => Entry::Expand(None),
        ("\\x", "on" | "off" | "auto") => {
            Entry::Expand(Some((argument != "auto").then_some(argument == "on")))
        }
        ("\\i", path) if !["", "-"].contains(&path) => Entry::Include(path.trim_matches('\'').into()),
        ("\\c", place) if !place.is_empty() => Entry::Sql(format!("USE {place}")),
        ("\\l", "") => Entry::Sql("SHOW CATALOGS".into()),
        ("\\dn", _) => Entry::Sql(format!("SHOW NAMESPACES{within}")),
        ("\\dv", _) => Entry::Sql(format!("SHOW VIEWS{within}")),
        ("\\dt", _) | ("\\d" | "\\d+", "") => Entry::Sql(format!("SHOW TABLES{within}")),
        ("\\d", table) => Entry::Sql(format!("DESCRIBE TABLE {table}")),
        ("\\d+", table) => Entry::Sql(format!("DESCRIBE TABLE {table}; SHOW CREATE TABLE {table}")),
        _ if name.starts_with('\\') => Entry::Unknown(line.to_owned()),
        _ => return None,
    })
}

impl From<ReadlineError> for Failure {
    fn from(error: ReadlineError) -> Self {
        Self::because("cannot use the terminal", error)
    }
}
