//! Iceberg tables and their metadata, as DataFusion tables.

mod exec;
mod pruning;
mod statistics;

use std::sync::Arc;

use async_trait::async_trait;
use bergsql_datafile::read::Input;
use bergsql_datafile::sql_field;
use bergsql_table::Table;
use bergsql_table::inspect::View;
use bergsql_table::scan::{FileFilter, LiveFile};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

pub(crate) use pruning::Pruner;

use crate::Error;
use exec::{Scan, ScanExec};

#[derive(Debug)]
pub(crate) struct IcebergTable {
    table: Table,
    schema: SchemaRef,
    /// Read instead of the table's current files.
    only: Option<Vec<Arc<Input>>>,
}

impl IcebergTable {
    pub fn new(table: Table) -> Self {
        let fields =
            table.metadata().current_schema().as_struct().fields().iter().map(|field| sql_field(field));
        Self { schema: Arc::new(Schema::new(fields.collect_vec())), table, only: None }
    }

    pub fn of_files(table: Table, files: Vec<Arc<Input>>) -> Self {
        Self { only: Some(files), ..Self::new(table) }
    }
}

#[async_trait]
impl TableProvider for IcebergTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Filters only rule out files and row groups. DataFusion still applies them to the rows.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all = self.table.metadata().current_schema().as_struct().fields();
        let projection = projection.cloned().unwrap_or_else(|| (0..all.len()).collect());
        let fields = projection.iter().map(|&index| all[index].clone()).collect_vec();
        let pruner = Pruner::new(session, filters, &self.table, &self.schema)?;
        let files = match self.only {
            Some(_) => Vec::new(),
            None => self
                .table
                .live_files(pruner.as_ref().map(|pruner| pruner as &dyn FileFilter))
                .await
                .map_err(Error::from)?,
        };
        let inputs: Vec<_> = self
            .only
            .clone()
            .map_or_else(|| files.iter().map(LiveFile::input).try_collect(), Ok)
            .map_err(Error::from)?;
        let scan = Scan {
            table: self.table.name().to_string(),
            storage: self.table.environment.storage.clone(),
            statistics: statistics::estimate(&inputs, &files, &fields, all.len(), pruner.is_none()),
            schema: Arc::new(self.schema.project(&projection)?),
            fields,
            inputs,
            pruner,
        };
        Ok(Arc::new(ScanExec::new(scan, session.config().target_partitions())))
    }
}

/// The result of a `table_*` function.
#[derive(Debug)]
pub(crate) struct MetadataTable {
    pub view: View,
    /// `None` in a statement that is only described.
    pub table: Option<Table>,
}

#[async_trait]
impl TableProvider for MetadataTable {
    fn schema(&self) -> SchemaRef {
        self.view.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let rows = match &self.table {
            Some(table) => self.view.rows(table).await.map_err(Error::from)?,
            None => RecordBatch::new_empty(self.schema()),
        };
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned())?)
    }
}
