//! Keeps the rows that a load could not take in a table beside its own.

use std::sync::Arc;

use bergsql_catalog::TableName;
use bergsql_load::Reject;
use bergsql_table::create::{Definition, Purpose, Staged};
use bergsql_table::inspect::Columns;
use bergsql_table::write::{NewFile, Target};
use bergsql_table::{Activity, Table, Transaction};
use datafusion::arrow::array::RecordBatch;
use futures::stream;
use iceberg::spec::NestedField;
use itertools::Itertools;

use crate::error::{Error, Kind, Result};
use crate::plan::Planner;
use crate::plan::insert::new_rows_target;
use crate::plan::types::returned_field;

const HELD_BYTES: usize = 32 << 20;

pub(super) struct Rejects {
    /// The one that is loaded.
    table: Table,
    transaction: Arc<Transaction>,
    activity: Arc<Activity>,
    started_at: i64,
    held: Vec<Reject>,
    held_bytes: usize,
    count: u64,
    /// With the table itself, if it is new.
    target: Option<(Target, Option<Staged>)>,
    files: Vec<NewFile>,
}

impl Rejects {
    pub fn of(planner: &Planner, table: &Table) -> Self {
        Self {
            table: table.clone(),
            transaction: planner.transaction.clone(),
            activity: planner.activity.clone(),
            started_at: table.environment.clock.now(),
            held: Vec::new(),
            held_bytes: 0,
            count: 0,
            target: None,
            files: Vec::new(),
        }
    }

    fn rows(&self) -> RecordBatch {
        Columns::of(&self.held)
            .instant("loaded_at", |_| self.started_at)
            .text("file", |reject| reject.file.clone())
            .long("line", |reject| reject.line as i64)
            .text("column_name", |reject| reject.column.clone())
            .text("value", |reject| reject.value.clone())
            .text("reason", |reject| reject.reason.clone())
            .text("record", |reject| reject.record.clone())
            .finish()
    }

    pub async fn add(&mut self, rejects: Vec<Reject>) -> Result<()> {
        self.held_bytes += rejects
            .iter()
            .map(|reject| size_of::<Reject>() + reject.file.len() + 2 * reject.record.len())
            .sum::<usize>();
        self.count += rejects.len() as u64;
        self.held.extend(rejects);
        if self.held_bytes > HELD_BYTES { self.write().await } else { Ok(()) }
    }

    async fn open(&self, columns: Vec<NestedField>) -> Result<(Target, Option<Staged>)> {
        let (catalog, name) = (
            &self.table.catalog,
            TableName { name: format!("{}_rejected", self.table.name().name), ..self.table.name().clone() },
        );
        if !self.transaction.has_table(&**catalog, &name).await? {
            let staged = Definition::new(&columns, None)?
                .stage(name, catalog.clone(), &self.transaction, Purpose::Fill)
                .await?;
            return Ok((new_rows_target(&staged.table, false)?, Some(staged)));
        }
        let table = self.transaction.load(catalog, &name).await?;
        let shape = |field: &NestedField| (field.name.clone(), field.field_type.clone());
        if !table.schema().as_struct().fields().iter().map(|field| shape(field)).eq(columns.iter().map(shape))
        {
            let problem = format!("rejected rows go to table {name}, but that has other columns");
            return Err(Error::new(Kind::InvalidQuery, problem)
                .with_hint("rename it, and it is made anew".to_owned()));
        }
        Ok((new_rows_target(&table, false)?, None))
    }

    async fn write(&mut self) -> Result<()> {
        let rows = self.rows();
        (self.held, self.held_bytes) = (Vec::new(), 0);
        let opened = match self.target.take() {
            Some(opened) => opened,
            None => {
                self.open(
                    rows.schema().fields().iter().map(|field| returned_field(field, false)).try_collect()?,
                )
                .await?
            }
        };
        self.files.extend(self.target.insert(opened).0.write(stream::iter([Ok(rows)])).await?);
        Ok(())
    }

    /// Returns their number.
    pub async fn commit(mut self) -> Result<u64> {
        if !self.held.is_empty() {
            self.write().await?;
        }
        let Some((target, staged)) = self.target else { return Ok(0) };
        match staged {
            Some(staged) => staged.commit(self.files, target.staging.clone(), &self.activity).await?,
            None => target.append(self.files, &self.activity).await?,
        }
        let rows = if self.count == 1 { "1 row was".into() } else { format!("{} rows were", self.count) };
        self.activity.notice(format!("{rows} rejected; SELECT * FROM {} shows why", target.table.name()));
        Ok(self.count)
    }
}
