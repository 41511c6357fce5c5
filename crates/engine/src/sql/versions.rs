//! Which version of a table a name and a time-travel clause stand for.

use bergsql_syntax::{Argument, Name, Version};
use bergsql_table::Table;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::scalar::ScalarValue;

use crate::error::{At, Error, Kind, Result};
use crate::plan::Planner;

pub(crate) fn instant_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
}

impl Planner {
    /// Also takes Spark's `t.branch_b`, `t.tag_g`, `t.snapshot_id_1` and `t.at_timestamp_1`. Returns the
    /// name without that part.
    pub(crate) async fn versioned_table(&mut self, name: &Name) -> Result<(Table, Name)> {
        let missing = match self.table(name).await {
            Err(error) if error.kind == Kind::NoSuchTable && name.parts.len() > 1 => error,
            found => return found.map(|table| (table, name.clone())),
        };
        let (last, shorter) =
            (&name.parts[name.parts.len() - 1], Name { parts: name.parts[..name.parts.len() - 1].into() });
        let split = ["branch_", "tag_", "snapshot_id_", "at_timestamp_"]
            .into_iter()
            .find_map(|kind| Some((kind, last.value.strip_prefix(kind)?)));
        let Some((kind, value)) = split else { return Err(missing) };
        let table = match self.table(&shorter).await {
            Err(error) if error.kind == Kind::NoSuchTable => return Err(missing),
            found => found?,
        };
        let table = match (kind, value.parse()) {
            ("branch_" | "tag_", _) => table.on_ref(value, Some(kind == "branch_")),
            ("snapshot_id_", Ok(id)) => table.at_snapshot(id),
            (_, Ok(time)) => table.as_of(time),
            (_, Err(_)) => return Err(missing),
        };
        Ok((table.at(last.position)?, shorter))
    }

    pub(crate) fn describe_version(&mut self, version: &Version) -> Option<Argument> {
        let (argument, kind) = match version {
            Version::Snapshot(id) => (id, DataType::Int64),
            Version::Timestamp(time) => (time, instant_type()),
            Version::Any(either) => (either, DataType::Utf8),
            Version::Branch(_) | Version::Tag(_) => return None,
        };
        self.expect_arguments([&Some(argument.clone())], &kind);
        Some(argument.clone())
    }

    pub(crate) fn at_version(&mut self, table: Table, version: &Version) -> Result<Table> {
        // A description has no parameter values, so it shows the columns as they are now.
        if self.describe_version(version).is_some_and(|argument| {
            self.parameters.is_none() && super::parameters::has_parameters(&argument.value)
        }) {
            return Ok(table);
        }
        let table = match version {
            Version::Branch(name) | Version::Tag(name) => {
                table.on_ref(&name.value, Some(matches!(version, Version::Branch(_)))).at(name.position)
            }
            Version::Snapshot(id) => table.at_snapshot(self.snapshot_id(id)?).at(id.position),
            Version::Timestamp(time) => {
                table.as_of(self.micros("the time", time)?.div_euclid(1000)).at(time.position)
            }
            Version::Any(either) => match (
                self.snapshot_id(either).and_then(|id| Ok(table.at_snapshot(id)?)),
                self.constant(either)?.try_as_str().flatten(),
            ) {
                (Err(_), Some(name))
                    if table.state.refs.contains_key(name) || name.parse::<i64>().is_err() =>
                {
                    table.on_ref(name, None).at(either.position)
                }
                (by_id, _) => by_id.at(either.position),
            },
        }?;
        self.schemas.push(table.schema().clone());
        Ok(table)
    }

    /// Through text, since a double would round it.
    pub(crate) fn snapshot_id(&mut self, argument: &Argument) -> Result<i64> {
        let value = Some(self.constant(argument)?)
            .filter(|value| !value.data_type().is_floating() && !matches!(value, ScalarValue::Boolean(_)));
        let id = value.and_then(|value| value.to_string().trim().parse().ok());
        id.ok_or_else(|| {
            Error::new(Kind::InvalidOption, format!("{} is not a snapshot id", argument.value))
                .at(argument.position)
        })
    }
}
