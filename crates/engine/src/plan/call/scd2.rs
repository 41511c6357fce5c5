//! `scd2`: keeps every version of a dimension's rows, by one MERGE.

use bergsql_syntax::{Ident, Statement};
use bergsql_table::inspect::{Columns, quoted};
use bergsql_table::{Spelling, Table};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use futures::TryStreamExt;
use itertools::Itertools;

use super::{Arguments, Procedure};
use crate::error::{Error, Kind, Result};
use crate::plan::change::Counts;
use crate::plan::insert::position_of;
use crate::plan::step::Step;
use crate::plan::{Physical, Planner};

pub(super) const PROCEDURES: &[Procedure] = &[Procedure {
    name: "scd2",
    parameters: (&["source", "target", "on", "track_cols", "valid_from_col", "valid_to_col"], 4),
    schema: |_| result(&Counts::default()).schema(),
    plan: |planner, arguments| Box::pin(planner.scd2(arguments)),
}];

fn result(counts: &Counts) -> RecordBatch {
    Columns::of(&[()])
        .long("closed_rows_count", |_| counts.old_rows as i64)
        .long("inserted_rows_count", |_| (counts.rows - counts.old_rows) as i64)
        .finish()
}

/// Every name is in quotes. A column is its name in the target, and that in the source.
struct Dimension {
    source: String,
    target: String,
    keys: Vec<(String, String)>,
    tracked: Vec<(String, String)>,
    /// All that both have.
    copied: Vec<(String, String)>,
    valid_from: String,
    valid_to: String,
}

impl Dimension {
    fn repeated_key(&self) -> String {
        let keys = self.keys.iter().map(|(_, theirs)| theirs).join(", ");
        format!("SELECT {keys} FROM {} GROUP BY {keys} HAVING count(*) > 1 LIMIT 1", self.source)
    }

    /// A changed row goes into the MERGE twice: once to close the open version, and once, matching nothing, to be inserted.
    fn merge(&self) -> String {
        let Self { source, target, valid_from, valid_to, .. } = self;
        let compare = |columns: &[(String, String)], test: &str, joint: &str| {
            columns.iter().map(|(ours, theirs)| format!("(t.{ours} {test} s.{theirs})")).join(joint)
        };
        let (same_key, differs) = (
            compare(&self.keys, "IS NOT DISTINCT FROM", " AND "),
            compare(&self.tracked, "IS DISTINCT FROM", " OR "),
        );
        let (ours, theirs) = (
            self.copied.iter().map(|(ours, _)| ours).join(", "),
            self.copied.iter().map(|(_, theirs)| format!("s.{theirs}")).join(", "),
        );
        format!(
            r#"MERGE INTO {target} t USING (
                SELECT {theirs}, copies."closes#"
                FROM {source} s
                LEFT JOIN (SELECT *, true AS "open#" FROM {target} WHERE {valid_to} IS NULL) t ON {same_key}
                CROSS JOIN (VALUES (true), (false)) copies ("closes#")
                WHERE CASE WHEN t."open#" THEN {differs} ELSE NOT copies."closes#" END
            ) s ON {same_key} AND s."closes#" AND t.{valid_to} IS NULL
            WHEN MATCHED THEN UPDATE SET {valid_to} = now()
            WHEN NOT MATCHED THEN INSERT ({ours}, {valid_from}, {valid_to}) VALUES ({theirs}, now(), NULL)"#
        )
    }
}

impl Planner {
    /// The stored name of the column that `text` names.
    fn column_of(table: &Table, text: String, arguments: &Arguments) -> Result<String> {
        let (fields, column) = (
            table.schema().as_struct().fields(),
            Ident { value: text, quoted: false, position: arguments.call.procedure.position },
        );
        let missing = |error: Error| {
            Error::new(error.kind, format!("{error} in table {}", table.name()))
                .with_hint(error.hint().map(String::from))
        };
        Ok(quoted(&fields[position_of(&column, fields).map_err(missing)?].name))
    }

    async fn dimension(&mut self, arguments: &mut Arguments<'_>) -> Result<Dimension> {
        let names = (self.table_name(arguments, "source")?, self.table_name(arguments, "target")?);
        let role = std::mem::replace(&mut self.role, crate::Role::Reader);
        let source = self.versioned_table(&names.0).await;
        self.role = role;
        let ((source, _), (target, _)) = (source?, self.versioned_table(&names.1).await?);
        let mut lists = Vec::new();
        for list in ["on", "track_cols"] {
            let mut columns = Vec::new();
            for item in self.items(arguments.take(list))? {
                let text = self.text(list, &Some(item))?.unwrap_or_default();
                columns.push((
                    Self::column_of(&target, text.clone(), arguments)?,
                    Self::column_of(&source, text, arguments)?,
                ));
            }
            lists.push(
                Some(columns)
                    .filter(|columns| !columns.is_empty())
                    .ok_or_else(|| Error::new(Kind::InvalidOption, format!("{list} must name a column")))?,
            );
        }
        let mut bound = |name: &str| {
            let parameter = format!("{name}_col");
            Self::column_of(
                &target,
                self.text(&parameter, &arguments.take(&parameter))?.unwrap_or(name.into()),
                arguments,
            )
        };
        let (valid_from, valid_to, mut copied) = (bound("valid_from")?, bound("valid_to")?, Vec::new());
        let theirs = source.schema().as_struct().fields();
        for field in target
            .schema()
            .as_struct()
            .fields()
            .iter()
            .filter(|field| ![&valid_from, &valid_to].contains(&&quoted(&field.name)))
        {
            let position = Spelling { text: field.name.clone(), exact: false }
                .find(theirs.iter().map(|field| field.name.as_str()))?;
            copied.extend(position.map(|position| (quoted(&field.name), quoted(&theirs[position].name))));
        }
        let (tracked, keys) = (lists.pop().unwrap_or_default(), lists.pop().unwrap_or_default());
        Ok(Dimension {
            source: names.0.to_string(),
            target: names.1.to_string(),
            keys,
            tracked,
            copied,
            valid_from,
            valid_to,
        })
    }

    async fn scd2(&mut self, mut arguments: Arguments<'_>) -> Result<Physical> {
        if arguments.call.dry_run {
            return Err(Error::new(Kind::Unsupported, "scd2 has no DRY RUN")
                .with_hint("run it between BEGIN and ROLLBACK".to_owned()));
        }
        let (dimension, position) =
            (self.dimension(&mut arguments).await?, arguments.call.procedure.position);
        let (Statement::Query(repeated), Statement::RowChange(merge)) =
            (bergsql_syntax::parse(&dimension.repeated_key())?, bergsql_syntax::parse(&dimension.merge())?)
        else {
            unreachable!("they are a SELECT and a MERGE")
        };
        let repeated = self.query(&repeated, &[]).await.map_err(|error| error.only_at(position))?;
        let repeated = self.datafusion.create_physical_plan(&repeated).await?;
        let merge =
            self.commit_change(&merge, None, result).await.map_err(|error| error.only_at(position))?;
        Ok(Step::stream(
            ("Scd2Exec", format!("target={}", dimension.target)),
            vec![repeated, merge.clone()],
            merge.schema(),
            |mut step| async move {
                let (merge, repeated) =
                    (step.inputs.remove(1), step.inputs.remove(0).try_collect::<Vec<_>>().await?);
                if let Some(batch) = repeated.iter().find(|batch| batch.num_rows() > 0) {
                    let key = batch
                        .columns()
                        .iter()
                        .map(|column| array_value_to_string(column, 0).unwrap_or_default())
                        .join(", ");
                    return Err(Error::new(
                        Kind::Cardinality,
                        format!("the source has more than one row for key ({key})"),
                    ));
                }
                Ok(merge.map_err(Error::from))
            },
        ))
    }
}
