//! Procedures: Spark's `CALL system.*`, Trino's `ALTER TABLE ... EXECUTE`, and ours. Each reads its
//! arguments as its engine does, and then plans what the statement of the same meaning would.

mod arguments;
mod import;
mod refs;
mod scd2;
mod spark;
mod trino;

use bergsql_syntax::{Call, Caller};
use datafusion::arrow::datatypes::SchemaRef;
use futures::future::BoxFuture;

use super::{Physical, Planner};
use crate::error::{Error, Kind, Result, did_you_mean};
use arguments::Arguments;

struct Procedure {
    name: &'static str,
    /// In their order. The first so many are required.
    parameters: (&'static [&'static str], usize),
    /// The argument is whether it is a dry run.
    schema: fn(bool) -> SchemaRef,
    plan: for<'a> fn(&'a mut Planner, Arguments<'a>) -> BoxFuture<'a, Result<Physical>>,
}

fn find(call: &Call) -> Result<&'static Procedure> {
    let known = match call.caller {
        Caller::System { .. } => Vec::from_iter(
            [spark::PROCEDURES, refs::PROCEDURES, import::PROCEDURES, scd2::PROCEDURES].into_iter().flatten(),
        ),
        Caller::Table { .. } => trino::PROCEDURES.iter().collect(),
    };
    known
        .iter()
        .copied()
        .find(|procedure| procedure.name.eq_ignore_ascii_case(&call.procedure.value))
        .ok_or_else(|| {
            let names = Vec::from_iter(known.iter().map(|procedure| procedure.name.to_owned()));
            let hint = did_you_mean(&call.procedure.value, names.clone())
                .unwrap_or(format!("there are {}", names.join(", ")));
            Error::new(Kind::Unsupported, format!("procedure {} is not supported", call.procedure))
                .with_hint(hint)
                .at(call.procedure.position)
        })
}

pub(super) fn is_maintenance(call: &Call) -> bool {
    let is_sparks =
        spark::PROCEDURES.iter().any(|procedure| procedure.name.eq_ignore_ascii_case(&call.procedure.value));
    is_sparks || matches!(call.caller, Caller::Table { .. })
}

impl Planner {
    pub(super) fn describe_call(&mut self, call: &Call) -> Result<SchemaRef> {
        call.arguments.iter().for_each(|(_, argument)| self.count_parameters(&argument.value));
        if let Caller::Table { filter: Some(filter), .. } = &call.caller {
            self.count_parameters(&filter.value);
        }
        Ok((find(call)?.schema)(call.dry_run))
    }

    pub(super) async fn call(&mut self, call: &Call) -> Result<Physical> {
        let procedure = find(call)?;
        (procedure.plan)(self, Arguments::bind(call, procedure)?)
            .await
            .map_err(|error| error.at(call.procedure.position))
    }
}
