//! SHOW and DESCRIBE.

use bergsql_catalog::{Namespace, TableName};
use bergsql_syntax::{Located, Name, Show};
use bergsql_table::inspect::{self, Columns};
use datafusion::arrow::array::RecordBatch;
use itertools::Itertools;

use super::step::Step;
use super::{Physical, Planner};
use crate::error::{At, Result};
use crate::names::Defaults;
use crate::settings::Settings;

impl Planner {
    pub(super) async fn describe_table(&mut self, name: &Name) -> Result<Physical> {
        Ok(Step::rows(("DescribeExec", name.to_string()), inspect::describe(&self.table(name).await?)))
    }

    pub(super) async fn show(&mut self, show: &Show) -> Result<Physical> {
        let rows = match show {
            Show::Catalogs => {
                let catalogs = self.session.engine.0.catalogs.iter();
                let visible =
                    catalogs.filter(|catalog| self.session.may_see(&***catalog, &Namespace::default()));
                Columns::of(&visible.map(|catalog| catalog.name()).sorted().collect_vec())
                    .text("catalog", |name| name.to_string())
                    .finish()
            }
            Show::Namespaces { parent } => {
                Columns::of(&self.namespaces(parent).await?).text("namespace", Namespace::to_string).finish()
            }
            Show::Tables { namespace } => Columns::of(&self.relations(namespace, false).await?)
                .text("namespace", |table| table.namespace.to_string())
                .text("table_name", |table| table.name.clone())
                .finish(),
            Show::Views { namespace } => Columns::of(&self.relations(namespace, true).await?)
                .text("namespace", |view| view.namespace.to_string())
                .text("view_name", |view| view.name.clone())
                .finish(),
            Show::CreateTable(name) => inspect::show_create_table(&self.table(name).await?),
            Show::TblProperties(name) => inspect::show_properties(&self.table(name).await?),
            Show::Variable(name) => self.settings(name)?,
        };
        Ok(Step::rows(("ShowExec", format!("rows={}", rows.num_rows())), rows))
    }

    async fn namespaces(&self, parent: &Option<Name>) -> Result<Vec<Namespace>> {
        let Defaults { catalog, namespace } = match parent {
            Some(name) => self.place(name).await?,
            None => Defaults { namespace: None, ..self.session.defaults() },
        };
        let is_below = |other: &Namespace| {
            namespace.as_ref().is_none_or(|parent| other != parent && other.0.starts_with(&parent.0))
        };
        Ok(self.session.namespaces(&*catalog).await?.into_iter().filter(is_below).collect())
    }

    /// Those of the namespace, or of the whole catalog if there is none.
    async fn relations(&self, within: &Option<Name>, are_views: bool) -> Result<Vec<TableName>> {
        let Defaults { catalog, namespace } = match within {
            Some(name) => self.place(name).await?,
            None => self.session.defaults(),
        };
        let namespaces = match namespace {
            Some(namespace) => vec![namespace],
            None => self.session.namespaces(&*catalog).await?,
        };
        self.session.relations(&*catalog, namespaces, are_views).await
    }

    fn settings(&self, Located { value: wanted, position }: &Located<String>) -> Result<RecordBatch> {
        let value = |name: &str| self.session.setting(name);
        if wanted != "all" {
            return Ok(Columns::of(&[value(wanted).at(*position)?]).text(wanted, String::clone).finish());
        }
        let names = Settings::names().sorted().collect_vec();
        Ok(Columns::of(&names)
            .text("name", |name| name.to_string())
            .text("setting", |name| value(name).ok())
            .finish())
    }
}
