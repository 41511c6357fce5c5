//! Iceberg tables and their metadata, as DataFusion tables.

mod certainty;
mod exec;
mod pruning;
mod statistics;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bergsql_datafile::{reserved, sql_field};
use bergsql_table::deletes::Resolver;
use bergsql_table::inspect::View;
use bergsql_table::scan::FileFilter;
use bergsql_table::{Inventory, LiveFile, Table};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use iceberg::spec::{NestedField, NestedFieldRef};
use itertools::Itertools;

pub(crate) use pruning::Pruner;

use crate::Error;
use exec::{Scan, ScanExec};

/// Columns of the table that a statement changes: a number that tells its rows apart, and their row ids.
pub(crate) const ADDRESS: &str = "address#";
pub(crate) const ROW_ID: &str = "row_id#";

/// What a statement that changes rows shares with the scan of its target.
#[derive(Debug)]
pub(crate) struct Changing {
    pub table: Table,
    /// What addresses refer to, and the first addresses of the files that need no reading.
    files: OnceLock<(Arc<Inventory>, HashSet<u64>)>,
    pruner: OnceLock<Arc<Pruner>>,
}

impl Changing {
    pub fn new(table: Table) -> Self {
        Self { table, files: OnceLock::new(), pruner: OnceLock::new() }
    }

    /// Returns the files whose every row certainly meets `condition`. The scan leaves those out.
    pub fn begin(
        &self,
        inventory: Arc<Inventory>,
        state: &SessionState,
        condition: Option<Expr>,
    ) -> crate::Result<Vec<LiveFile>> {
        let columns = IcebergTable::new(self.table.clone(), &reserved::place()).fields;
        let whole = condition
            .map(|condition| certainty::whole_files(state, condition, &columns, &inventory))
            .transpose()?
            .unwrap_or_default();
        let skipped = whole.iter().filter(|file| file.rows() > 0).map(|file| file.first_address).collect();
        let _ = self.files.set((inventory, skipped));
        Ok(whole)
    }

    /// What the scan pruned by, once it is planned.
    pub fn filter(&self) -> Option<Arc<dyn FileFilter>> {
        self.pruner.get().map(|pruner| pruner.clone() as _)
    }
}

#[derive(Debug)]
pub(crate) struct IcebergTable {
    table: Table,
    pub fields: Vec<NestedFieldRef>,
    changing: Option<Arc<Changing>>,
}

pub(crate) fn arrow_schema(fields: &[NestedFieldRef]) -> SchemaRef {
    Arc::new(Schema::new(fields.iter().map(|field| sql_field(field)).collect_vec()))
}

impl IcebergTable {
    /// Those of `hidden` that make sense for the table come after its own columns.
    pub fn new(table: Table, hidden: &[NestedFieldRef]) -> Self {
        let own = table.schema().as_struct();
        let applies = |field: &&NestedFieldRef| {
            own.field_by_name(&field.name).is_none()
                && (table.is_v3() || !reserved::lineage().contains(field))
        };
        Self {
            fields: own.fields().iter().chain(hidden.iter().filter(applies)).cloned().collect(),
            table,
            changing: None,
        }
    }

    pub fn changed(changing: Arc<Changing>, hidden: &[NestedFieldRef]) -> Self {
        let mut this = Self::new(changing.table.clone(), hidden);
        let ([_, position], [row_id, _]) = (reserved::place(), reserved::lineage());
        let renamed = |field: NestedFieldRef, name: &str| {
            Arc::new(NestedField { name: name.into(), ..NestedField::clone(&field) })
        };
        this.fields.extend([renamed(position, ADDRESS), renamed(row_id, ROW_ID)]);
        Self { changing: Some(changing), ..this }
    }

    /// The names of the columns that `*` leaves out.
    pub fn hidden(&self) -> impl Iterator<Item = &str> {
        self.fields[self.table.schema().as_struct().fields().len()..].iter().map(|field| field.name.as_str())
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        fields: Vec<NestedFieldRef>,
        filters: &[Expr],
    ) -> crate::Result<Scan> {
        self.table.check_readable(&fields)?;
        let pruner = Pruner::new(session, filters, &self.fields)?.map(Arc::new);
        let filter = pruner.as_deref().map(|pruner| pruner as &dyn FileFilter);
        let (inventory, skipped) = match self.changing.as_ref().and_then(|changing| changing.files.get()) {
            Some(files) => files.clone(),
            None => (self.table.partial_inventory(filter).await?, HashSet::new()),
        };
        if let Some((changing, pruner)) = self.changing.as_ref().zip(pruner.clone()) {
            let _ = changing.pruner.set(pruner);
        }
        let files = inventory
            .matching(filter)
            .into_iter()
            .filter(|file| !skipped.contains(&file.first_address))
            .cloned()
            .collect_vec();
        let has_deletes = files.iter().any(|file| inventory.deletes.applying_to(file).next().is_some());
        Ok(Scan {
            table: self.table.name().to_string(),
            storage: self.table.state.storage.clone(),
            statistics: statistics::estimate(
                &files,
                &fields,
                self.fields.len(),
                pruner.is_none() && !has_deletes,
            ),
            schema: arrow_schema(&fields),
            resolver: Resolver::new(&inventory, &files),
            fields,
            files,
            pruner,
        })
    }
}

#[async_trait]
impl TableProvider for IcebergTable {
    fn schema(&self) -> SchemaRef {
        arrow_schema(&self.fields)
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
        let fields = projection.map_or(self.fields.clone(), |projection| {
            projection.iter().map(|&index| self.fields[index].clone()).collect()
        });
        Ok(Arc::new(ScanExec::new(
            self.plan_scan(session, fields, filters).await?,
            session.config().target_partitions(),
        )))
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
