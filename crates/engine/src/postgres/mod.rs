//! What Postgres clients expect to find: `pg_catalog`, `information_schema`, and the functions and syntax
//! of their queries.
//!
//! A catalog is a database and a namespace is a schema. The relations are ordinary tables to DataFusion,
//! filled when they are scanned. Those for things that Iceberg lacks, such as indexes, are empty.

mod dialect;
mod directory;
mod emptiness;
mod functions;
mod rows;
mod shape;
mod table;
mod types;
mod values;

use std::sync::Arc;

use bergsql_syntax::Name;
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::ScalarUDF;
use datafusion::sql::sqlparser::ast::Query;

pub(crate) use directory::Oids;
pub(crate) use table::narrow;
pub use types::PostgresType;
pub(crate) use types::{marked, type_named};
pub(crate) use values::strftime;

use crate::error::Result;
use crate::plan::Planner;
use directory::Directory;
use shape::Shape;
use table::SystemTable;

impl Planner {
    /// Puts `query` into terms that DataFusion has, and returns the functions that it then needs.
    pub(crate) async fn read_as_postgres(&mut self, query: &mut Query) -> Result<Vec<Arc<ScalarUDF>>> {
        let is_system = dialect::names_system_relation(query);
        if is_system {
            // Some drivers leave out ORDER BY, and count on getting a table's columns in their order.
            self.datafusion.config_mut().options_mut().execution.target_partitions = 1;
        }
        let used = dialect::translate(query, is_system);
        if used.is_empty() {
            return Ok(Vec::new());
        }
        let directory = Directory::new(self.session.clone(), self.session.defaults().catalog);
        // A function cannot wait for a catalog.
        if used.iter().any(|function| function.needs_listing) && self.parameters.is_some() {
            directory.listing().await?;
        }
        Ok(used.into_iter().map(|function| function.bound_to(directory.clone())).collect())
    }

    pub(crate) fn system_table(&self, name: &Name) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(shape) = Shape::named(name) else { return Ok(None) };
        let catalog = match &name.parts[..] {
            [catalog, _, _] => self.session.catalog(catalog)?,
            _ => self.session.defaults().catalog,
        };
        Ok(Some(Arc::new(SystemTable::new(shape, Directory::new(self.session.clone(), catalog)))))
    }
}
