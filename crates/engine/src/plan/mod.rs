//! Turns each kind of statement into a physical plan.

mod alter;
mod create;
mod explain;
mod insert;
mod optimize;
mod session;
mod show;
mod step;
mod types;
mod vacuum;
mod write;

use std::collections::HashMap;
use std::sync::Arc;

use bergsql_catalog::TableName;
use bergsql_syntax::{Name, Statement};
use bergsql_table::{Activity, Table};
use datafusion::arrow::datatypes::DataType;
use datafusion::execution::SessionState;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::scalar::ScalarValue;

pub(crate) use types::type_name;

use crate::error::{Error, Kind, Result};
use crate::{Description, Output, Session};

type Physical = Arc<dyn ExecutionPlan>;

/// Plans one statement.
pub(crate) struct Planner {
    pub session: Session,
    pub datafusion: SessionState,
    pub activity: Arc<Activity>,
    pub parameter_types: Vec<Option<DataType>>,
    /// `None` while the statement is only described.
    pub parameters: Option<Vec<ScalarValue>>,
    /// A statement sees one snapshot of each table, however often it names it.
    tables: HashMap<(String, TableName), Table>,
}

/// Whether running `statement` can change a catalog or a table.
pub(crate) fn writes(statement: &Statement) -> bool {
    use Statement::*;
    match statement {
        Insert(_)
        | CreateNamespace { .. }
        | DropNamespace { .. }
        | CreateTable(_)
        | DropTable { .. }
        | AlterTable(_) => true,
        Optimize(optimize) => !optimize.dry_run,
        Vacuum(vacuum) => !vacuum.dry_run,
        Explain { analyze, inner, .. } => *analyze && writes(inner),
        Query(_) | Show(_) | Describe(_) | Use(_) | Set { .. } | Reset(_) => false,
        Begin | Commit | Rollback | Deallocate(_) | Discard { .. } => false,
    }
}

/// The command tag of a statement that returns no rows.
fn tag(statement: &Statement) -> Option<Output> {
    use Statement::*;
    Some(match statement {
        Insert(_) => Output::Count("INSERT 0"),
        CreateTable(create) if create.query.is_some() => Output::Count("SELECT"),
        CreateTable(_) => Output::Done("CREATE TABLE"),
        CreateNamespace { .. } => Output::Done("CREATE SCHEMA"),
        DropNamespace { .. } => Output::Done("DROP SCHEMA"),
        DropTable { .. } => Output::Done("DROP TABLE"),
        AlterTable(_) => Output::Done("ALTER TABLE"),
        Use(_) => Output::Done("USE"),
        Set { .. } => Output::Done("SET"),
        Reset(_) => Output::Done("RESET"),
        Begin => Output::Done("BEGIN"),
        Commit => Output::Done("COMMIT"),
        Rollback => Output::Done("ROLLBACK"),
        Deallocate(Some(_)) => Output::Done("DEALLOCATE"),
        Deallocate(None) => Output::Done("DEALLOCATE ALL"),
        Discard { all } => Output::Done(if *all { "DISCARD ALL" } else { "DISCARD" }),
        Query(_) | Explain { .. } | Optimize(_) | Vacuum(_) | Show(_) | Describe(_) => return None,
    })
}

impl Planner {
    pub fn new(
        session: &Session,
        parameter_types: Vec<Option<DataType>>,
        parameters: Option<Vec<ScalarValue>>,
    ) -> Self {
        let mut datafusion = session.engine.0.datafusion.clone();
        datafusion.mark_start_execution();
        Self {
            session: session.clone(),
            datafusion,
            activity: Arc::default(),
            parameter_types,
            parameters,
            tables: HashMap::new(),
        }
    }

    pub async fn table(&mut self, name: &Name) -> Result<Table> {
        let Some((catalog, found)) = self.session.find_table(name).await? else {
            return Err(self.session.no_such_table(name).await);
        };
        let key = (catalog.name().to_owned(), found.clone());
        if !self.tables.contains_key(&key) {
            let table = self.session.load(catalog, found).await.map_err(|error| error.at(name.position()))?;
            self.tables.insert(key.clone(), table);
        }
        Ok(self.tables[&key].clone())
    }

    /// Those of the tables that the statement has named so far.
    pub fn schemas(&self) -> impl Iterator<Item = &iceberg::spec::Schema> {
        self.tables.values().map(|table| &**table.metadata().current_schema())
    }

    pub async fn plan(&mut self, statement: &Statement) -> Result<(Output, Physical)> {
        if writes(statement) && self.session.engine.0.read_only {
            return Err(Error::new(
                Kind::ReadOnly,
                "cannot change anything: bergsql was started with --read-only",
            ));
        }
        if writes(statement) && self.session.in_transaction() {
            return Err(Error::new(
                Kind::Unsupported,
                "writes inside BEGIN are not supported: ROLLBACK could not undo them",
            )
            .with_hint("end the transaction first, or turn on your driver's autocommit".to_owned()));
        }
        let plan = self.physical(statement).await?;
        Ok((tag(statement).unwrap_or_else(|| Output::Rows(plan.schema())), plan))
    }

    async fn physical(&mut self, statement: &Statement) -> Result<Physical> {
        use Statement::*;
        match statement {
            Query(query) => {
                let logical = self.query(query, &[]).await?;
                Ok(self.datafusion.create_physical_plan(&logical).await?)
            }
            Explain { analyze, verbose, inner } => {
                let plan = Box::pin(self.physical(inner)).await?;
                Ok(explain::plan(plan, *analyze, *verbose, self.datafusion.task_ctx()))
            }
            Insert(insert) => self.insert(insert).await,
            CreateTable(create) => self.create_table(create).await,
            CreateNamespace { name, if_not_exists } => self.create_namespace(name, *if_not_exists).await,
            DropNamespace { name, if_exists } => self.drop_namespace(name, *if_exists).await,
            DropTable { name, if_exists } => self.drop_table(name, *if_exists).await,
            AlterTable(alter) => self.alter_table(alter).await,
            Optimize(optimize) => self.optimize(optimize).await,
            Vacuum(vacuum) => self.vacuum(vacuum).await,
            Show(show) => self.show(show).await,
            Describe(name) => self.describe_table(name).await,
            Use(_) | Set { .. } | Reset(_) | Begin | Commit | Rollback | Deallocate(_) | Discard { .. } => {
                self.change_session(statement).await
            }
        }
    }

    /// Plans no more than it takes to know the parameters and the columns.
    pub async fn describe(mut self, statement: &Statement) -> Result<Description> {
        let output = self.output(statement).await?;
        Ok(Description { parameters: self.parameter_types, output })
    }

    async fn output(&mut self, statement: &Statement) -> Result<Output> {
        use Statement::*;
        match statement {
            Insert(insert) => drop(self.insert_rows(insert).await?),
            CreateTable(create) => drop(self.create_table_rows(create).await?),
            _ => {}
        }
        Ok(Output::Rows(match (statement, tag(statement)) {
            (_, Some(tag)) => return Ok(tag),
            // Some types are settled only by coercion, such as those of a UNION.
            (Query(query), _) => {
                let logical = self.query(query, &[]).await?;
                let coerced = self.datafusion.analyzer().execute_and_check(
                    logical.clone(),
                    self.datafusion.config_options(),
                    |_, _| {},
                );
                coerced.unwrap_or(logical).schema().inner().clone()
            }
            (Explain { inner, .. }, _) => Box::pin(self.output(inner)).await.map(|_| explain::schema())?,
            (Optimize(optimize), _) => self.describe_optimize(optimize),
            (Vacuum(vacuum), _) => self.describe_vacuum(vacuum),
            _ => self.physical(statement).await?.schema(),
        }))
    }
}
