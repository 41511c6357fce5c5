//! Statements before they run: parsed, and for the extended protocol also described.

use std::ops::Range;
use std::sync::Arc;

use bergsql_engine::{Error, Output, PostgresType, Session};
use bergsql_syntax::{Piece, Position, Statement, parse, split};
use pgwire::api::Type;

use crate::failure::{Failure, Result, sqlstate};
use crate::value::{Columns, types};

pub(crate) struct Parsed {
    pub(crate) statement: Statement,
    /// Its place in the source.
    range: Range<usize>,
    origin: Origin,
}

/// Where a statement stands in the client's query string, to which the position of an error must refer.
#[derive(Clone)]
struct Origin {
    source: Arc<str>,
    start: Position,
}

impl Origin {
    fn failure(&self, error: Error) -> Failure {
        let mut failure = Failure::new(error.sqlstate(), error.to_string()).with_hint(error.hint());
        if let (Failure::Error(info), Some(position)) = (&mut failure, error.position()) {
            info.position = Some(position.within(self.start).char_offset(&self.source).to_string());
        }
        failure
    }
}

impl Parsed {
    pub(crate) fn new(source: &Arc<str>, piece: Piece) -> Result<Self> {
        let origin = Origin { source: source.clone(), start: piece.start };
        let statement = parse(piece.text).map_err(|error| origin.failure(error.into()))?;
        let start = piece.text.as_ptr().addr() - source.as_ptr().addr();
        Ok(Self { statement, range: start..start + piece.text.len(), origin })
    }

    pub(crate) fn text(&self) -> &str {
        &self.origin.source[self.range.clone()]
    }

    /// `None` for a text of only comments and semicolons.
    pub(crate) fn at_most_one(source: &Arc<str>) -> Result<Option<Self>> {
        match split(source)[..] {
            [] => Ok(None),
            [piece] => Self::new(source, piece).map(Some),
            _ => Err(Failure::new(sqlstate::SYNTAX_ERROR, "a prepared statement can hold only one command")),
        }
    }

    pub(crate) fn replaced_by(&self, statement: Statement) -> Self {
        Self { statement, range: self.range.clone(), origin: self.origin.clone() }
    }

    pub(crate) fn failure(&self, error: Error) -> Failure {
        self.origin.failure(error)
    }
}

pub(crate) struct Prepared {
    pub(crate) parsed: Option<Arc<Parsed>>,
    pub(crate) parameters: Vec<Type>,
    pub(crate) columns: Columns,
}

impl Prepared {
    /// A parameter has the type that the client declared, or else the one the engine infers, or else is text.
    pub(crate) async fn new(session: &Session, parsed: Option<Arc<Parsed>>, oids: &[u32]) -> Result<Self> {
        let declared: Vec<Option<Type>> = oids
            .iter()
            .map(|&oid| Type::from_oid(oid).filter(|declared| *declared != Type::UNKNOWN))
            .collect();
        let (inferred, columns) = match &parsed {
            None => (Vec::new(), Columns::default()),
            Some(parsed) => {
                let arrow_types: Vec<_> =
                    declared.iter().map(|declared| declared.as_ref().map(types::to_arrow)).collect();
                let description = session
                    .describe(&parsed.statement, &arrow_types)
                    .await
                    .map_err(|error| parsed.failure(error))?;
                // To the protocol the rows of a COPY are not a result.
                let is_copy = matches!(parsed.statement, Statement::CopyOut(..));
                let inferred =
                    |(index, kind): (usize, &Option<_>)| match description.uuid_parameters.contains(&index) {
                        true => Some(Type::UUID),
                        false => Some(types::to_postgres(PostgresType::of_type(kind.as_ref()?))),
                    };
                (
                    description.parameters.iter().enumerate().map(inferred).collect(),
                    if is_copy { Columns::default() } else { columns(&description.output)? },
                )
            }
        };
        let parameter = |index: usize| {
            [&declared, &inferred].iter().find_map(|types| types.get(index)?.clone()).unwrap_or(Type::TEXT)
        };
        let parameters = (0..declared.len().max(inferred.len())).map(parameter).collect();
        Ok(Self { parsed, parameters, columns })
    }
}

pub(crate) fn columns(output: &Output) -> Result<Columns> {
    match output {
        Output::Rows(schema) => Columns::of(schema),
        Output::Count(_) | Output::Done(_) => Ok(Columns::default()),
    }
}
