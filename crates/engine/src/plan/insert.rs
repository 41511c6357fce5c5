//! INSERT, INSERT OVERWRITE and TRUNCATE.

use bergsql_datafile::SizeRange;
use bergsql_syntax::{self as syntax, Ident, Insert, RowChange, RowChangeKind};
use bergsql_table::Table;
use bergsql_table::change::RowChanges;
use bergsql_table::inspect::Columns;
use bergsql_table::write::Target;
use datafusion::arrow::array::RecordBatch;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast;
use iceberg::spec::{NestedFieldRef, Transform};
use itertools::Itertools;

use super::step::Step;
use super::write::Rows;
use super::{Physical, Planner};
use crate::error::{At, Error, Kind, Result, did_you_mean};
use crate::names::spelling;
use crate::settings::OVERWRITE_MODE;
use crate::sql::{Conversion, check_width, write_default};

pub(super) fn count_batch(rows: u64) -> RecordBatch {
    Columns::of(&[rows]).long("count", |rows| *rows as i64).finish()
}

pub(super) fn new_rows_target(table: &Table, keeps_lineage: bool) -> Result<Target> {
    Ok(table.target(SizeRange::around(table.target_file_size()?), keeps_lineage)?)
}

pub(super) fn position_of(column: &Ident, fields: &[NestedFieldRef]) -> Result<usize> {
    let names = || fields.iter().map(|field| field.name.as_str());
    spelling(column).find(names()).at(column.position)?.ok_or_else(|| {
        let missing = Error::from(bergsql_table::Error::NoSuchColumn(column.value.clone()));
        missing.with_hint(did_you_mean(&column.value, names().map(String::from))).at(column.position)
    })
}

pub(super) fn positions_of<'a>(
    columns: impl IntoIterator<Item = &'a Ident>,
    fields: &[NestedFieldRef],
) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for column in columns {
        let position = position_of(column, fields)?;
        if positions.contains(&position) {
            return Err(Error::new(Kind::InvalidQuery, format!("column {column} is listed twice"))
                .at(column.position));
        }
        positions.push(position);
    }
    Ok(positions)
}

/// A whole row. `values` go to the columns at `positions`, and the others get their defaults.
pub(super) fn row(fields: &[NestedFieldRef], positions: &[usize], values: Vec<Expr>) -> Result<Vec<Expr>> {
    check_width(values.len(), positions.len())?;
    let value = |(index, field): (usize, &NestedFieldRef)| match positions
        .iter()
        .position(|&position| position == index)
    {
        Some(at) => Ok(Conversion::assign(field, values[at].clone())),
        None => write_default(field).map(lit),
    };
    fields.iter().enumerate().map(value).collect()
}

/// Gives `source` the table's columns. `constants` and then its own go to those at `positions`.
pub(super) fn fit(
    source: LogicalPlan,
    fields: &[NestedFieldRef],
    positions: &[usize],
    constants: Vec<Expr>,
) -> Result<LogicalPlan> {
    check_width(source.schema().fields().len(), positions.len() - constants.len())?;
    let values =
        constants.into_iter().chain(source.schema().columns().into_iter().map(Expr::Column)).collect();
    let named = row(fields, positions, values)?
        .into_iter()
        .zip(fields)
        .map(|(value, field)| value.alias(&field.name));
    Ok(LogicalPlanBuilder::from(source).project(named)?.build()?)
}

impl Planner {
    /// The table, on the branch that is written to.
    pub(super) async fn target_table(&mut self, target: &syntax::Target) -> Result<Table> {
        let (table, _) = self.versioned_table(&target.name).await?;
        table.check_supported().and(table.branch()).at(target.name.position())?;
        target
            .branch
            .as_ref()
            .map_or(Ok(table.clone()), |branch| table.on_ref(&branch.value, Some(true)).at(branch.position))
    }

    pub(super) async fn insert_rows(&mut self, insert: &Insert) -> Result<(Table, LogicalPlan)> {
        let table = self.target_table(&insert.target).await?;
        let (fields, partitioned) =
            (table.schema().as_struct().fields(), table.metadata().default_partition_spec().fields());
        let mut constants = Vec::new();
        for (column, value) in &insert.partition {
            let field = &fields[position_of(column, fields)?];
            if !partitioned.iter().any(|partition| {
                partition.source_id == field.id && partition.transform == Transform::Identity
            }) {
                return Err(Error::new(
                    Kind::InvalidQuery,
                    format!("table {} is not partitioned by column {column} itself", table.name()),
                )
                .at(column.position));
            }
            self.expect_arguments([value], &bergsql_datafile::sql_type(&field.field_type));
            if let Some(value) = value {
                constants.push(lit(if self.parameters.is_some() {
                    self.constant(value)?
                } else {
                    write_default(field)?
                }));
            }
        }
        let fixed = insert.partition.iter().filter(|(_, value)| value.is_some()).map(|(column, _)| column);
        let mut positions = positions_of(fixed.chain(&insert.columns), fields)?;
        if insert.columns.is_empty() {
            positions
                .extend((0..fields.len()).filter(|position| !positions.contains(position)).collect_vec());
        }
        let given =
            positions[constants.len()..].iter().map(|&position| fields[position].clone()).collect_vec();
        let source = self.query(&insert.source, &given).await?;
        fit(source, fields, &positions, constants).map(|rows| (table.clone(), rows))
    }

    pub(super) async fn insert(&mut self, insert: &Insert) -> Result<Physical> {
        let (table, rows) = self.insert_rows(insert).await?;
        let (target, overwrite) = (new_rows_target(&table, false)?, insert.overwrite);
        let (write, written) = self.write_rows(Some(target.clone()), &rows, Rows::New).await?;
        let is_dynamic = self.session.settings().get(OVERWRITE_MODE)? == "dynamic";
        if let Some(filter) = self.partition_filter(&table, insert)?.filter(|_| overwrite && !is_dynamic) {
            let delete = RowChange {
                with: None,
                target: insert.target.clone(),
                kind: RowChangeKind::Delete { using: Vec::new(), filter: Some(filter) },
            };
            return self.replace_rows(&delete, (write, written), target.staging).await;
        }
        let operation = if overwrite { "overwrite" } else { "append" };
        let (label, activity) =
            (("CommitExec", format!("table={}, operation={operation}", table.name())), self.activity.clone());
        Ok(Step::plan(label, vec![write], count_batch(0).schema(), move |mut step| async move {
            let written = written.take(step.inputs.remove(0)).await?;
            match overwrite {
                true => {
                    RowChanges::overwrite(&table, written.files, target.staging, is_dynamic)
                        .await?
                        .commit(&activity)
                        .await?
                }
                false => target.append(written.files, &activity).await?,
            }
            Ok(count_batch(written.count))
        }))
    }

    /// The rows that have the values of the PARTITION clause, if it gives any.
    fn partition_filter(&mut self, table: &Table, insert: &Insert) -> Result<Option<ast::Expr>> {
        let mut conditions = Vec::new();
        for (column, value) in
            insert.partition.iter().filter_map(|(column, value)| Some((column, value.as_ref()?)))
        {
            let left = Box::new(ast::Expr::Identifier(crate::sql::ident(column)));
            // The value that is inserted, and not the one that was written: 1 is the partition '1', and never '01'.
            let field = &table.schema().as_struct().fields()
                [position_of(column, table.schema().as_struct().fields())?];
            conditions.push(match self.assigned(field, value)? {
                null if null.is_null() => ast::Expr::IsNull(left),
                value => {
                    ast::Expr::BinaryOp { left, op: ast::BinaryOperator::Eq, right: self.bind(value).into() }
                }
            });
        }
        Ok(conditions.into_iter().reduce(|left, right| ast::Expr::BinaryOp {
            left: left.into(),
            op: ast::BinaryOperator::And,
            right: right.into(),
        }))
    }

    pub(super) async fn truncate(&mut self, target: &syntax::Target) -> Result<Physical> {
        let (table, activity) = (self.target_table(target).await?, self.activity.clone());
        Ok(Step::effect(("CommitExec", format!("table={}, operation=delete", table.name())), async move {
            Ok(RowChanges::overwrite(&table, Vec::new(), table.staging(), false)
                .await?
                .commit(&activity)
                .await?)
        }))
    }
}
