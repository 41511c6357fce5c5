//! Where SQL text comes from, and the statements in it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bergsql_syntax::{Piece, Position, Statement, parse, split, substitute};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use crate::failure::{Failure, Result};

pub enum Source {
    Text(String),
    File(PathBuf),
}

impl Source {
    pub fn is_standard_input(&self) -> bool {
        matches!(self, Self::File(path) if path == Path::new("-"))
    }
}

/// Standard input as data. Nothing is read before it is asked for.
pub fn piped_input() -> BoxStream<'static, io::Result<Bytes>> {
    let read = || {
        let mut block = vec![0; 256 << 10];
        io::stdin()
            .read(&mut block)
            .map(|length| (length > 0).then(|| (Bytes::copy_from_slice(&block[..length]), ())))
    };
    stream::try_unfold((), move |()| async move { tokio::task::spawn_blocking(read).await? }).boxed()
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
        _ if source.is_standard_input() => standard_input(),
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

/// A statement, and where it stands.
pub struct Parsed {
    pub statement: Statement,
    pub origin: Origin,
}

pub struct Origin {
    /// With its variables filled in.
    pub text: String,
    script: Option<String>,
    start: Position,
}

impl Origin {
    pub fn locate(&self, error: bergsql_engine::Error) -> Failure {
        let position = error.position();
        let failure = position
            .into_iter()
            .fold(Failure::from(error), |failure, position| failure.pointing_at(&self.text, position));
        let line = position.unwrap_or(Position::START).within(self.start).line;
        self.script.iter().fold(failure, |failure, name| failure.in_script(name, line))
    }
}

impl Script {
    pub fn parse(&self, variables: &BTreeMap<String, String>) -> Result<Vec<Parsed>> {
        let parse = |piece: Piece| {
            let origin = Origin {
                text: substitute(piece.text, variables),
                script: self.name.clone(),
                start: piece.start,
            };
            Ok(Parsed {
                statement: parse(&origin.text).map_err(|error| origin.locate(error.into()))?,
                origin,
            })
        };
        split(&self.text).into_iter().map(parse).collect()
    }
}
