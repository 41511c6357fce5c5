//! Where SQL text comes from.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::failure::{Failure, Result};

pub enum Source {
    Text(String),
    File(PathBuf),
}

pub struct Script {
    /// For errors. What is typed at the prompt has none.
    pub name: Option<String>,
    pub text: String,
}

/// No sources means standard input.
pub fn read_all(sources: &[Source]) -> Result<Vec<Script>> {
    if sources.is_empty() {
        return Ok(vec![standard_input()?]);
    }
    let mut commands = 0;
    let read = |source: &Source| match source {
        Source::Text(text) => {
            commands += 1;
            script(format!("<command {commands}>"), Ok(text.clone()))
        }
        Source::File(path) if path == Path::new("-") => standard_input(),
        Source::File(path) => script(path.display().to_string(), fs::read_to_string(path)),
    };
    sources.iter().map(read).collect()
}

fn standard_input() -> Result<Script> {
    script("<stdin>".to_owned(), io::read_to_string(io::stdin()))
}

fn script(name: String, text: io::Result<String>) -> Result<Script> {
    let text = text.map_err(|error| Failure::because(format!("cannot read {name}"), error))?;
    Ok(Script { name: Some(name), text })
}
