//! INSERT, and the filling of a table that CREATE TABLE ... AS makes.

use bergsql_datafile::{SizeRange, sql_field};
use bergsql_syntax::Insert;
use bergsql_table::Table;
use bergsql_table::inspect::Columns;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::step::Step;
use super::write::new_files;
use super::{Physical, Planner};
use crate::error::{At, Error, Kind, Result, did_you_mean};
use crate::names::spelling;
use crate::sql::{Conversion, check_width};

pub(super) fn count_batch(rows: u64) -> RecordBatch {
    Columns::of(&[rows]).long("count", |rows| *rows as i64).finish()
}

pub(super) fn columns_of(table: &Table) -> Vec<FieldRef> {
    table
        .metadata()
        .current_schema()
        .as_struct()
        .fields()
        .iter()
        .map(|field| sql_field(field).into())
        .collect()
}

/// Gives `source` the table's columns. Its own go, in order, to those at `positions`, and the
/// others are null.
pub(super) fn fit(source: LogicalPlan, columns: &[FieldRef], positions: &[usize]) -> Result<LogicalPlan> {
    let given: Vec<Column> = source.schema().columns();
    check_width(given.len(), positions.len())?;
    let value = |(index, column): (usize, &FieldRef)| {
        let value = match positions.iter().position(|&position| position == index) {
            None => lit(ScalarValue::try_new_null(column.data_type())?),
            Some(at) => {
                let assign = Conversion::Assign(column.name().clone(), column.data_type().clone());
                assign.function().call(vec![Expr::Column(given[at].clone())])
            }
        };
        Result::<_>::Ok(value.alias(column.name()))
    };
    let values: Vec<Expr> = columns.iter().enumerate().map(value).try_collect()?;
    Ok(LogicalPlanBuilder::from(source).project(values)?.build()?)
}

impl Planner {
    pub(super) async fn insert_rows(&mut self, insert: &Insert) -> Result<(Table, LogicalPlan)> {
        let table = self.table(&insert.table).await?;
        table.check_supported().at(insert.table.position())?;
        let columns = columns_of(&table);
        let names = || columns.iter().map(|column| column.name().as_str());
        let mut positions = if insert.columns.is_empty() { (0..columns.len()).collect() } else { Vec::new() };
        for column in &insert.columns {
            let Some(position) = spelling(column).find(names()).at(column.position)? else {
                let missing = Error::from(bergsql_table::Error::NoSuchColumn(column.value.clone()));
                return Err(missing
                    .with_hint(did_you_mean(&column.value, names().map(String::from)))
                    .at(column.position));
            };
            if positions.contains(&position) {
                return Err(Error::new(Kind::InvalidQuery, format!("column {column} is listed twice"))
                    .at(column.position));
            }
            positions.push(position);
        }
        let source = self
            .query(&insert.source, &positions.iter().map(|&position| columns[position].clone()).collect_vec())
            .await?;
        Ok((table, fit(source, &columns, &positions)?))
    }

    pub(super) async fn insert(&mut self, insert: &Insert) -> Result<Physical> {
        let (table, rows) = self.insert_rows(insert).await?;
        self.append(table, rows, false).await
    }

    /// `may_exist` excuses a staged table that someone else has created meanwhile.
    pub(super) async fn append(&self, table: Table, rows: LogicalPlan, may_exist: bool) -> Result<Physical> {
        let target = table.target(SizeRange::around(table.target_file_size()?))?;
        let write = self.write_rows(&table, target.clone(), rows, String::new()).await?;
        let (label, activity) =
            (("CommitExec", format!("table={}, operation=append", table.name())), self.activity.clone());
        Ok(Step::plan(label, vec![write], count_batch(0).schema(), move |step| async move {
            let files = new_files(step.inputs).await?;
            let rows = files.iter().map(|file| file.written.rows).sum();
            match table.append(files, &target.staging, &activity).await.map_err(Error::from) {
                Err(error) if may_exist && error.kind == Kind::TableExists => Ok(count_batch(0)),
                committed => committed.map(|()| count_batch(rows)),
            }
        }))
    }
}
