//! Turns each kind of statement into a physical plan.

mod alter;
mod call;
mod change;
mod check;
mod create;
mod cursor;
mod explain;
mod insert;
mod kinds;
mod load;
mod optimize;
mod preview;
mod query;
mod rollback;
mod session;
mod show;
mod step;
mod sync;
mod types;
mod vacuum;
mod write;

use std::sync::Arc;

use bergsql_catalog::{Catalog, TableName};
use bergsql_syntax::{Name, Statement};
use bergsql_table::{Activity, Table, Transaction};
use datafusion::arrow::datatypes::DataType;
use datafusion::execution::SessionState;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::scalar::ScalarValue;
use futures::future::BoxFuture;

pub(crate) use cursor::{Cursor, folded};
pub(crate) use kinds::{may_plan_again, rehearsed, writes};
pub(crate) use load::READ_FUNCTIONS;
pub use load::{Fed, Feed, Ingest, Ingested};
pub(crate) use types::type_name;

use crate::error::{At, Error, Kind, Result};
use crate::names::no_such_table;
use crate::scan::Changing;
use crate::{Description, Output, Role, Session};
use kinds::{follows_time_zone, tag};

pub(crate) type Physical = Arc<dyn ExecutionPlan>;

/// Plans one statement.
pub(crate) struct Planner {
    pub session: Session,
    /// A statement sees one snapshot of each table, however often it names it.
    pub transaction: Arc<Transaction>,
    pub datafusion: SessionState,
    pub activity: Arc<Activity>,
    pub parameter_types: Vec<Option<DataType>>,
    /// The positions of those that stand for a uuid, which to the engine is text.
    pub uuid_parameters: Vec<usize>,
    /// `None` while the statement is only described.
    pub parameters: Option<Vec<ScalarValue>>,
    /// Those of the tables that the statement has named so far.
    pub schemas: Vec<iceberg::spec::SchemaRef>,
    /// The table whose rows the statement changes.
    pub changing: Option<Arc<Changing>>,
    /// For tables that must go by one name in all the queries of a statement.
    pub aliases: Vec<crate::sql::Alias>,
    /// The plan will be shown and not run.
    pub is_only_explained: bool,
    /// The views whose queries are being planned, outermost first.
    pub open_views: Vec<String>,
    /// What the user needs on each table that is looked up. It is lowered only inside a FROM clause.
    pub role: Role,
    /// Where the rows of a COPY FROM STDIN go in.
    pub feed: Option<Feed>,
}

impl Planner {
    pub fn new(
        session: &Session,
        parameter_types: Vec<Option<DataType>>,
        parameters: Option<Vec<ScalarValue>>,
    ) -> Self {
        let mut datafusion = session.engine.0.datafusion.clone();
        datafusion.mark_start_execution();
        let (transaction, activity, schemas) = (session.transaction(), Arc::default(), Vec::new());
        Self {
            session: session.clone(),
            transaction,
            datafusion,
            activity,
            parameter_types,
            uuid_parameters: Vec::new(),
            parameters,
            schemas,
            changing: None,
            aliases: Vec::new(),
            is_only_explained: false,
            open_views: Vec::new(),
            role: Role::Admin,
            feed: None,
        }
    }

    /// For planning the same statement on the tables as they are now.
    pub fn afresh(self) -> Self {
        Self { activity: self.activity, ..Self::new(&self.session, self.parameter_types, self.parameters) }
    }

    async fn existing(&self, name: &Name) -> Result<(Arc<dyn Catalog>, TableName)> {
        let found = self.session.find_table(name).await?.ok_or_else(|| no_such_table(name))?;
        self.session.require_on(self.role, found).at(name.position())
    }

    async fn new_table(&self, name: &Name) -> Result<(Arc<dyn Catalog>, TableName)> {
        self.session.require_on(Role::Admin, self.session.new_table(name).await?).at(name.position())
    }

    fn prepare_for(&mut self, statement: &Statement) {
        self.role = Role::needed_for(statement);
        let zone = self.session.settings().time_zone();
        if follows_time_zone(statement) && zone != crate::sql::UTC {
            self.datafusion.config_mut().options_mut().execution.time_zone = Some(zone);
            self.datafusion.mark_start_execution();
        }
    }

    pub async fn table(&mut self, name: &Name) -> Result<Table> {
        let (catalog, found) = self.existing(name).await?;
        let table = self.transaction.load(&catalog, &found).await.at(name.position())?;
        self.schemas.push(table.schema().clone());
        Ok(table)
    }

    /// The table as it is now, for maintenance, which does not wait for a transaction to commit.
    async fn maintained_table(&mut self, name: &Name) -> Result<Table> {
        let (catalog, found) = self.existing(name).await?;
        let table = self.transaction.load_apart(&catalog, &found).await.at(name.position())?;
        self.schemas.push(table.schema().clone());
        Ok(table)
    }

    pub async fn plan(&mut self, statement: &Statement) -> Result<(Output, Physical)> {
        if writes(statement) && self.session.engine.0.read_only {
            return Err(Error::new(
                Kind::ReadOnly,
                "cannot change anything: bergsql was started with --read-only",
            ));
        }
        if writes(statement) && self.session.setting(crate::settings::READ_ONLY)? == "on" {
            return Err(Error::new(Kind::ReadOnly, "cannot change anything in a READ ONLY transaction"));
        }
        self.prepare_for(statement);
        let planned = match statement {
            Statement::Query(query) | Statement::CopyOut(query, _) => Box::pin(self.rows(query)).await,
            _ => self.physical(statement).await.map(|plan| (plan.clone(), plan.schema())),
        };
        match planned {
            Ok((plan, schema)) => Ok((tag(statement).unwrap_or(Output::Rows(schema)), plan)),
            Err(error) => Err(self.session.suggesting(error).await),
        }
    }

    fn physical<'a>(&'a mut self, statement: &'a Statement) -> BoxFuture<'a, Result<Physical>> {
        use Statement::*;
        match statement {
            Query(query) | CopyOut(query, _) => Box::pin(async { Ok(self.rows(query).await?.0) }),
            Assert(assert) => Box::pin(self.assert(assert)),
            DeclareCursor { name, is_held, query } => Box::pin(self.declare_cursor(name, *is_held, query)),
            Fetch { cursor, count, skips } => Box::pin(async { self.fetch(cursor, *count, *skips) }),
            CloseCursor(name) => Box::pin(async { Ok(self.close_cursor(name)) }),
            Savepoint(action, name) => Box::pin(async { self.savepoint(*action, name) }),
            Explain { analyze, verbose, inner } => Box::pin(async {
                self.is_only_explained |= !*analyze;
                let plan = self.physical(inner).await?;
                Ok(explain::plan(plan, *analyze, *verbose, self.datafusion.task_ctx()))
            }),
            Insert(insert) => Box::pin(self.insert(insert)),
            CopyIn(copy) => Box::pin(self.copy_in(copy)),
            CopyTo(copy) => Box::pin(self.copy_to(copy)),
            RowChange(change) => Box::pin(self.change_rows(change)),
            Truncate(target) => Box::pin(self.truncate(target)),
            CreateTable(create) => Box::pin(self.create_table(create)),
            CreateIndex(table) => Box::pin(self.create_index(table)),
            CreateNamespace { name, if_not_exists } => Box::pin(self.create_namespace(name, *if_not_exists)),
            DropNamespace { name, if_exists } => Box::pin(self.drop_namespace(name, *if_exists)),
            DropTable { name, if_exists, purge, dry_run } => {
                Box::pin(self.drop_table(name, *if_exists, *purge, *dry_run))
            }
            AlterTable(alter) => Box::pin(self.alter_table(alter)),
            SyncSchema(sync) => Box::pin(self.sync_schema(sync)),
            Optimize(optimize) => Box::pin(self.optimize(optimize)),
            Vacuum(vacuum) => Box::pin(self.vacuum(vacuum)),
            RemoveOrphans(remove) => Box::pin(self.remove_orphans(remove)),
            VacuumCatalog(vacuum) => Box::pin(self.vacuum_catalog(vacuum)),
            RollbackTable(rollback) => Box::pin(self.rollback_table(rollback)),
            CheckTable { name, full } => Box::pin(self.check_table(name, *full)),
            Call(call) => Box::pin(self.call(call)),
            Show(show) => Box::pin(self.show(show)),
            Describe(name) => Box::pin(self.describe_table(name)),
            Begin { read_only } => Box::pin(async { Ok(self.begin(*read_only)) }),
            Commit | Rollback => {
                Box::pin(async move { Ok(self.end_transaction(matches!(statement, Commit))) })
            }
            Use(_) | Set { .. } | SetDefault { .. } | Reset(_) | Deallocate(_) | Discard { .. } => {
                Box::pin(self.change_session(statement))
            }
        }
    }

    /// Plans no more than it takes to know the parameters and the columns.
    pub async fn describe(mut self, statement: &Statement) -> Result<Description> {
        self.prepare_for(statement);
        match self.output(statement).await {
            Ok(output) => Ok(Description {
                parameters: self.parameter_types,
                uuid_parameters: self.uuid_parameters,
                output,
            }),
            Err(error) => Err(self.session.suggesting(error).await),
        }
    }

    async fn output(&mut self, statement: &Statement) -> Result<Output> {
        use Statement::*;
        match statement {
            Insert(insert) => drop(self.insert_rows(insert).await?),
            RowChange(change) => drop(self.changed_rows(change).await?),
            CreateTable(create) => drop(self.create_table_rows(create).await?),
            CopyTo(copy) => self.describe_copy_to(copy).await?,
            AlterTable(alter) => self.describe_alter(alter),
            DeclareCursor { query, .. } => drop(self.describe_query(query).await?),
            Assert(assert) => drop(self.describe_query(&assert.query).await?),
            _ => {}
        }
        Ok(Output::Rows(match (statement, tag(statement)) {
            (_, Some(tag)) => return Ok(tag),
            (Query(query) | CopyOut(query, _), _) => self.describe_query(query).await?,
            (Explain { inner, .. }, _) => Box::pin(self.output(inner)).await.map(|_| explain::schema())?,
            (CopyIn(copy), _) => self.describe_copy_in(copy),
            (Optimize(optimize), _) => self.describe_optimize(optimize),
            (Vacuum(vacuum), _) => self.describe_vacuum(vacuum),
            (RemoveOrphans(remove), _) => self.describe_remove_orphans(remove),
            (RollbackTable(rollback), _) => self.describe_rollback(rollback),
            (Call(call), _) => self.describe_call(call)?,
            _ => self.physical(statement).await?.schema(),
        }))
    }
}
