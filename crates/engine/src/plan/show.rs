//! SHOW and DESCRIBE.

use bergsql_catalog::{Namespace, TableName};
use bergsql_syntax::{Located, Name, Show};
use bergsql_table::inspect::{self, Columns};
use datafusion::arrow::array::RecordBatch;
use itertools::Itertools;

use super::session::SEARCH_PATH;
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
                let names = self
                    .session
                    .engine
                    .0
                    .catalogs
                    .iter()
                    .map(|catalog| catalog.name())
                    .sorted()
                    .collect_vec();
                Columns::of(&names).text("catalog", |name| name.to_string()).finish()
            }
            Show::Namespaces { parent } => {
                Columns::of(&self.namespaces(parent).await?).text("namespace", Namespace::to_string).finish()
            }
            Show::Tables { namespace } => Columns::of(&self.tables(namespace).await?)
                .text("namespace", |table| table.namespace.to_string())
                .text("table_name", |table| table.name.clone())
                .finish(),
            Show::Views { namespace } => Columns::of(&self.views(namespace).await?)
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
            None => Defaults { namespace: None, ..self.session.state().defaults.clone() },
        };
        let is_below = |other: &Namespace| {
            namespace.as_ref().is_none_or(|parent| other != parent && other.0.starts_with(&parent.0))
        };
        Ok(self.transaction.namespaces(&*catalog).await?.into_iter().filter(is_below).collect())
    }

    /// Those of the namespace, or of the whole catalog if there is none.
    async fn tables(&self, within: &Option<Name>) -> Result<Vec<TableName>> {
        let Defaults { catalog, namespace } = self.scope(within).await?;
        let Some(namespace) = namespace else { return self.session.all_tables(&*catalog).await };
        let names = self.transaction.tables(&*catalog, &namespace).await?;
        Ok(names.into_iter().map(|name| TableName { namespace: namespace.clone(), name }).collect())
    }

    async fn views(&self, within: &Option<Name>) -> Result<Vec<TableName>> {
        let (Defaults { catalog, namespace }, mut views) = (self.scope(within).await?, Vec::new());
        let namespaces = match namespace {
            Some(namespace) => vec![namespace],
            None => catalog.namespaces().await?,
        };
        for namespace in namespaces {
            let names = catalog.views(&namespace).await?.into_iter();
            views.extend(names.map(|name| TableName { namespace: namespace.clone(), name }));
        }
        Ok(views)
    }

    async fn scope(&self, within: &Option<Name>) -> Result<Defaults> {
        match within {
            Some(name) => self.place(name).await,
            None => Ok(self.session.state().defaults.clone()),
        }
    }

    fn settings(&self, Located { value: wanted, position }: &Located<String>) -> Result<RecordBatch> {
        let state = self.session.state();
        let value = |name: &str| match name {
            SEARCH_PATH => Ok(state.defaults.namespace.iter().join("")),
            other => state.settings.get(other),
        };
        if wanted != "all" {
            return Ok(Columns::of(&[value(wanted).at(*position)?]).text(wanted, String::clone).finish());
        }
        let names = Settings::names().chain([SEARCH_PATH]).sorted().collect_vec();
        Ok(Columns::of(&names)
            .text("name", |name| name.to_string())
            .text("setting", |name| value(name).ok())
            .finish())
    }
}
