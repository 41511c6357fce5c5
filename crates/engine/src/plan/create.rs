//! CREATE and DROP of namespaces and tables.

use std::sync::Arc;

use bergsql_catalog::{Action, Catalog};
use bergsql_storage::Location;
use bergsql_syntax::{CreateTable, Located, Name};
use bergsql_table::create::{Definition, Purpose};
use bergsql_table::orphans::{Neighbours, Purge};
use bergsql_table::{Activity, Table};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Query, SelectItem, SetExpr};
use iceberg::spec::{NestedField, PrimitiveType};
use itertools::Itertools;

use super::insert::{count_batch, fit, new_rows_target};
use super::optimize::check_strategy;
use super::preview::{self, Line};
use super::step::Step;
use super::types::{returned_field, sort_key, transform};
use super::write::{Rows, Written};
use super::{Physical, Planner};
use crate::Role;
use crate::error::{At, Error, Kind, Result};
use crate::names::{no_such_table, spellings};

/// With IF [NOT] EXISTS, the `expected` failure becomes a notice.
fn excuse(
    outcome: Result<(), impl Into<Error>>,
    excused: bool,
    expected: Kind,
    activity: &Activity,
) -> Result<()> {
    match outcome.map_err(Into::into) {
        Err(error) if excused && error.kind == expected => {
            activity.notice(format!("{error}, skipping"));
            Ok(())
        }
        other => other,
    }
}

impl Planner {
    /// The plan of a statement that planning has found to be pointless, which is an error unless `excused`.
    fn skip(&self, reason: Error, excused: bool) -> Result<Physical> {
        if !excused {
            return Err(reason);
        }
        let (activity, kind) = (self.activity.clone(), reason.kind);
        Ok(Step::plan(
            ("SkipExec", reason.to_string()),
            Vec::new(),
            count_batch(0).schema(),
            move |_| async move { excuse(Err(reason), true, kind, &activity).map(|()| count_batch(0)) },
        ))
    }

    /// With `excused`, that kind of failure becomes a notice.
    pub(super) fn act(
        &self,
        label: (&'static str, String),
        catalog: Arc<dyn Catalog>,
        action: Action,
        excused: Option<Kind>,
        name: &Name,
    ) -> Physical {
        let (transaction, activity, position) =
            (self.transaction.clone(), self.activity.clone(), name.position());
        Step::effect(label, async move {
            let outcome = transaction.apply(&catalog, action, &activity).await;
            excuse(outcome, excused.is_some(), excused.unwrap_or(Kind::Internal), &activity).at(position)
        })
    }

    pub(super) async fn create_namespace(&self, name: &Name, if_not_exists: bool) -> Result<Physical> {
        let (catalog, namespace) = self.session.new_namespace(name).await?;
        self.session.require(Role::Admin, &*catalog, &namespace)?;
        let (label, excused) =
            (("CreateNamespaceExec", namespace.to_string()), if_not_exists.then_some(Kind::NamespaceExists));
        Ok(self.act(label, catalog, Action::CreateNamespace(namespace), excused, name))
    }

    pub(super) async fn create_index(&self, table: &Name) -> Result<Physical> {
        let ((_, table), activity) = (self.existing(table).await?, self.activity.clone());
        Ok(Step::effect(("SkipExec", table.to_string()), async move {
            activity.notice(format!(
                "Iceberg has no indexes, so none was made; ALTER TABLE {table} LOCALSORT BY speeds up filters"
            ));
            Ok(())
        }))
    }

    pub(super) async fn drop_namespace(&self, name: &Name, if_exists: bool) -> Result<Physical> {
        let (catalog, namespace) = match self.session.namespace(&name.parts).await.at(name.position()) {
            Err(error) if error.kind == Kind::NoSuchNamespace => return self.skip(error, if_exists),
            found => found?,
        };
        self.session.require(Role::Admin, &*catalog, &namespace)?;
        let (label, excused) =
            (("DropNamespaceExec", namespace.to_string()), if_exists.then_some(Kind::NoSuchNamespace));
        Ok(self.act(label, catalog, Action::DropNamespace(namespace), excused, name))
    }

    pub(super) async fn drop_table(
        &mut self,
        name: &Name,
        if_exists: bool,
        purge: bool,
        dry_run: bool,
    ) -> Result<Physical> {
        let Some((catalog, found)) = self.session.find_table(name).await? else {
            let skip = self.skip(no_such_table(name), if_exists)?;
            return Ok(if dry_run { preview::step(name.to_string(), Vec::new()) } else { skip });
        };
        self.session.require(Role::Admin, &*catalog, &found.namespace)?;
        let drop = Line::new("drop", "table", found.to_string(), "named by the statement");
        match (purge, dry_run) {
            (false, true) => return Ok(preview::step(found.to_string(), vec![drop])),
            (false, false) => {
                return Ok(self.act(
                    ("DropTableExec", found.to_string()),
                    catalog,
                    Action::Drop(found, None),
                    if_exists.then_some(Kind::NoSuchTable),
                    name,
                ));
            }
            (true, _) => {}
        }
        let (table, engine) = (self.maintained_table(name).await?, self.session.engine.clone());
        let (transaction, activity) = (self.transaction.clone(), self.activity.clone());
        let label = (if dry_run { "DryRunExec" } else { "DropTableExec" }, format!("{found}, purge"));
        Ok(Step::plan(label, Vec::new(), preview::schema(), move |_| async move {
            let purge = Purge::plan(&table, &Neighbours::of(&engine.0.catalogs).await?, &activity).await?;
            if purge.foreign_files > 0 {
                activity.notice(format!(
                    "{} files stay, because they are outside the table's folders",
                    purge.foreign_files
                ));
            }
            if dry_run {
                return Ok(preview::rows(
                    &[drop]
                        .into_iter()
                        .chain(Line::deletions(&purge.files, "the table is purged"))
                        .collect_vec(),
                ));
            }
            transaction
                .apply(&catalog, Action::Drop(found, table.state.metadata_location.clone()), &activity)
                .await?;
            if transaction.is_explicit {
                activity.notice(format!("{} files will be deleted at COMMIT", purge.files.len()));
                let later = |activity| async move {
                    purge.check_alone(&Neighbours::of(&engine.0.catalogs).await?).await?;
                    purge.delete(&activity).await.map(std::mem::drop)
                };
                transaction.defer(later).await;
            } else {
                purge.delete(&activity).await?;
            }
            Ok(preview::rows(&[]))
        }))
    }

    /// The new table's columns, and the query that fills it.
    pub(super) async fn create_table_rows(
        &mut self,
        create: &CreateTable,
    ) -> Result<(Vec<NestedField>, Option<LogicalPlan>)> {
        let declared: Vec<_> =
            create.columns.iter().map(|column| self.declared_field(column, false)).try_collect()?;
        let Some(query) = &create.query else { return Ok((declared, None)) };
        let rows = self.query(query, &declared.iter().cloned().map(Arc::new).collect_vec()).await?;
        // The types of a UNION or a CASE are settled only by coercion.
        let rows = self.datafusion.analyzer().execute_and_check(
            rows,
            self.datafusion.config_options(),
            |_, _| {},
        )?;
        // `now()` is in nanoseconds too, and only what may come from such a column needs to stay so.
        let stored_kinds = self
            .schemas
            .iter()
            .flat_map(|schema| schema.field_id_to_fields().values())
            .filter_map(|field| field.field_type.as_primitive_type());
        let keeps_nanos = { stored_kinds }
            .any(|kind| matches!(kind, PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs));
        let field = |field: &FieldRef| {
            Ok(NestedField { name: as_written(query, field.name()), ..returned_field(field, keeps_nanos)? })
        };
        let returned = || rows.schema().fields().iter().map(field).collect::<Result<_>>();
        Ok((if declared.is_empty() { returned()? } else { declared }, Some(rows)))
    }

    pub(super) async fn create_table(&mut self, create: &CreateTable) -> Result<Physical> {
        let position = create.name.position();
        let (catalog, name) = self.new_table(&create.name).await?;
        let replaced = match self.session.find_table(&create.name).await? {
            Some(_) if create.or_replace => Some(self.table(&create.name).await?),
            Some((_, existing)) => {
                return self.skip(
                    Error::from(bergsql_catalog::Error::TableExists(existing)).at(position),
                    create.if_not_exists,
                );
            }
            None => None,
        };
        let (columns, rows) = self.create_table_rows(create).await?;
        let definition = definition(create, &columns, replaced.as_ref())?;
        if let Some(location) = &definition.location {
            self.session.require_location(location).await?;
        }
        for property in &create.properties {
            self.session.require_property(&property.key.value, &property.value.value).await?;
        }
        let purpose = match &rows {
            _ if self.is_only_explained => Purpose::Explain,
            Some(_) => Purpose::Fill,
            None => Purpose::CreateEmpty,
        };
        let staged = match &replaced {
            Some(old) => definition.replace(old),
            None => definition.stage(name, catalog, &self.transaction, purpose).await,
        };
        let staged =
            staged.at(create.properties.first().map_or(position, |property| property.key.position))?;

        let (table, mut staging, mut write) = (&staged.table, staged.table.staging(), None);
        if let Some(rows) = rows {
            let (target, all) = (new_rows_target(table, false)?, (0..columns.len()).collect_vec());
            staging = target.staging.clone();
            write = Some(
                self.write_rows(
                    Some(target),
                    &fit(rows, table.schema().as_struct().fields(), &all, Vec::new())?,
                    Rows::New,
                )
                .await?,
            );
        }
        let (input, written) = write.unzip();
        let (label, activity, if_not_exists) =
            (("CreateTableExec", table.name().to_string()), self.activity.clone(), create.if_not_exists);
        Ok(Step::plan(
            label,
            input.into_iter().collect(),
            count_batch(0).schema(),
            move |mut step| async move {
                let written = match written.zip(step.inputs.pop()) {
                    Some((written, input)) => written.take(input).await?,
                    None => Written::default(),
                };
                let outcome = staged.commit(written.files, staging, &activity).await;
                let count = if outcome.is_ok() { written.count } else { 0 };
                excuse(outcome, if_not_exists, Kind::TableExists, &activity).map(|()| count_batch(count))
            },
        ))
    }
}

/// Planning changes the case of an unquoted alias.
fn as_written(query: &Query, column: &str) -> String {
    let mut first = &*query.body;
    while let SetExpr::SetOperation { left, .. } = first {
        first = left;
    }
    let alias = first.as_select().iter().flat_map(|select| &select.projection).find_map(|item| match item {
        SelectItem::ExprWithAlias { alias, .. } if alias.value.to_lowercase() == column.to_lowercase() => {
            Some(&*alias.value)
        }
        _ => None,
    });
    alias.unwrap_or(column).into()
}

fn definition(create: &CreateTable, columns: &[NestedField], replaced: Option<&Table>) -> Result<Definition> {
    let mut definition = Definition::new(columns, replaced).at(create.name.position())?;
    for field in &create.partition_by {
        definition
            .partition_by(&spellings(&field.column.parts), transform(field.transform))
            .at(field.position)?;
    }
    for key in &create.sort_by {
        definition.sort_by(&sort_key(key)).at(key.column.position())?;
    }
    create.properties.iter().try_for_each(check_strategy)?;
    definition.properties.extend(
        create.properties.iter().map(|property| (property.key.value.clone(), property.value.value.clone())),
    );
    definition.properties.extend(create.comment.clone().map(|comment| ("comment".into(), comment)));
    definition.location = create.location.as_ref().map(absolute).transpose()?;
    Ok(definition)
}

pub(super) fn absolute(Located { value, position }: &Located<String>) -> Result<Location> {
    Location::new(value.as_str()).absolute().map_err(|cause| {
        Error::new(Kind::InvalidOption, format!("cannot use that location: {cause}")).at(*position)
    })
}
