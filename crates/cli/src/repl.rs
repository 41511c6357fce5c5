//! The interactive prompt.

use std::path::PathBuf;

use bergsql_syntax::is_complete;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use tokio::runtime::Runtime;

use crate::completion::Completion;
use crate::failure::{Failure, Result, tell};
use crate::runner::Runner;
use crate::script::Script;
use crate::state;

const HISTORY_LENGTH: usize = 5000;

const HELP: &str = r"End a statement with a semicolon. Tab completes keywords and table names.
Ctrl-C cancels the running statement, or drops what you have typed.

  \dn [CATALOG]     list namespaces
  \dt [NAMESPACE]   list tables
  \d TABLE          describe a table
  \timing           stop or start showing how long statements take
  \?                show this help
  \q                quit (also Ctrl-D)

  OPTIMIZE TABLE t [WHERE ...] [(TARGET_FILE_SIZE_MB = n, ...)] [DRY RUN];
  VACUUM TABLE t EXPIRE SNAPSHOTS [OLDER_THAN ts] [RETAIN_LAST n] [DRY RUN];
  SELECT * FROM table_history('t');";

enum Entry {
    Sql(String),
    Help,
    Timing,
    Quit,
    Unknown(String),
}

pub fn run(runtime: &Runtime, runner: &mut Runner) -> Result<()> {
    let mut prompt = Prompt::new(Completion::new(runtime.handle().clone(), runner.session.clone()))?;
    runner.timing = true;
    tell(format_args!("bergsql {}. Type \\? for help.", env!("CARGO_PKG_VERSION")));
    loop {
        match prompt.read()? {
            Entry::Quit => return Ok(()),
            Entry::Help => tell(HELP),
            Entry::Timing => {
                runner.timing = !runner.timing;
                tell(if runner.timing { "Timing is on." } else { "Timing is off." });
            }
            Entry::Unknown(command) => {
                _ = Failure::new(format!("unknown command {command}"), Some("\\? lists the commands"))
                    .report()
            }
            Entry::Sql(text) => {
                runner.interrupt.clear();
                if let Err(failure) = runtime.block_on(runner.run(&Script { name: None, text })) {
                    failure.report();
                }
            }
        }
    }
}

struct Prompt {
    editor: Editor<Completion, FileHistory>,
    history: Option<PathBuf>,
}

impl Prompt {
    fn new(completion: Completion) -> Result<Self> {
        let config =
            Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_LENGTH)?.build();
        let mut editor = Editor::with_config(config)?;
        editor.set_helper(Some(completion));
        let history = state::file("history").ok();
        // There is no file the first time, and the prompt is of use without one.
        let _ = history.as_ref().map(|path| editor.load_history(path));
        Ok(Self { editor, history })
    }

    /// Reads lines up to a closing semicolon, or one command.
    fn read(&mut self) -> Result<Entry> {
        let mut buffer = String::new();
        loop {
            let line = match self.editor.readline(if buffer.is_empty() { "bergsql> " } else { "      -> " }) {
                Ok(line) => line,
                Err(ReadlineError::Interrupted) => return Ok(Entry::Sql(String::new())),
                Err(ReadlineError::Eof) => return Ok(Entry::Quit),
                Err(error) => return Err(error.into()),
            };
            if buffer.is_empty()
                && let Some(entry) = command(&line)
            {
                self.remember(&line);
                return Ok(entry);
            }
            buffer.extend([&line, "\n"]);
            if is_complete(&buffer) {
                self.remember(buffer.trim());
                return Ok(Entry::Sql(buffer));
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
    let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let within = if argument.is_empty() { String::new() } else { format!(" IN {argument}") };
    Some(match (name, argument) {
        ("\\q" | "quit" | "exit", "") => Entry::Quit,
        ("\\?" | "help", "") => Entry::Help,
        ("\\timing", "") => Entry::Timing,
        ("\\dn", _) => Entry::Sql(format!("SHOW NAMESPACES{within}")),
        ("\\dt", _) | ("\\d", "") => Entry::Sql(format!("SHOW TABLES{within}")),
        ("\\d", table) => Entry::Sql(format!("DESCRIBE TABLE {table}")),
        _ if name.starts_with('\\') => Entry::Unknown(line.to_owned()),
        _ => return None,
    })
}

impl From<ReadlineError> for Failure {
    fn from(error: ReadlineError) -> Self {
        Self::because("cannot use the terminal", error)
    }
}
