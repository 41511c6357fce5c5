//! CREATE and DROP of namespaces and tables.

use std::sync::Arc;

use bergsql_datafile::sql_field;
use bergsql_storage::Location;
use bergsql_syntax::{self as syntax, CreateTable, Located, Name};
use bergsql_table::create::Definition;
use bergsql_table::{Activity, Staging};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Query, SelectItem, SetExpr};
use iceberg::spec::{NestedField, Transform};
use itertools::Itertools;

use super::insert::{columns_of, count_batch, fit};
use super::step::Step;
use super::types::{declared_field, returned_field};
use super::{Physical, Planner};
use crate::error::{At, Error, Kind, Result};
use crate::names::spellings;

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

    pub(super) async fn create_namespace(&self, name: &Name, if_not_exists: bool) -> Result<Physical> {
        let ((catalog, namespace), activity) =
            (self.session.new_namespace(name).await?, self.activity.clone());
        let position = name.position();
        Ok(Step::effect(("CreateNamespaceExec", namespace.to_string()), async move {
            excuse(
                catalog.create_namespace(&namespace).await,
                if_not_exists,
                Kind::NamespaceExists,
                &activity,
            )
            .at(position)
        }))
    }

    pub(super) async fn drop_namespace(&self, name: &Name, if_exists: bool) -> Result<Physical> {
        let (catalog, namespace) = match self.session.namespace(&name.parts).await.at(name.position()) {
            Err(error) if error.kind == Kind::NoSuchNamespace => return self.skip(error, if_exists),
            found => found?,
        };
        let activity = self.activity.clone();
        Ok(Step::effect(("DropNamespaceExec", namespace.to_string()), async move {
            excuse(catalog.drop_namespace(&namespace).await, if_exists, Kind::NoSuchNamespace, &activity)
        }))
    }

    pub(super) async fn drop_table(&self, name: &Name, if_exists: bool) -> Result<Physical> {
        let Some((catalog, table)) = self.session.find_table(name).await? else {
            return self.skip(self.session.no_such_table(name).await, if_exists);
        };
        let activity = self.activity.clone();
        Ok(Step::effect(("DropTableExec", table.to_string()), async move {
            excuse(catalog.drop_table(&table).await, if_exists, Kind::NoSuchTable, &activity)
        }))
    }

    /// The new table's columns, and the query that fills it.
    pub(super) async fn create_table_rows(
        &mut self,
        create: &CreateTable,
    ) -> Result<(Vec<NestedField>, Option<LogicalPlan>)> {
        let declared = create.columns.iter().map(declared_field).collect_vec();
        let Some(query) = &create.query else { return Ok((declared, None)) };
        let rows =
            self.query(query, &declared.iter().map(|field| Arc::new(sql_field(field))).collect_vec()).await?;
        // The types of a UNION or a CASE are settled only by coercion.
        let rows = self.datafusion.analyzer().execute_and_check(
            rows,
            self.datafusion.config_options(),
            |_, _| {},
        )?;
        let returned = || {
            let field = |field: &FieldRef| {
                Ok(NestedField { name: as_written(query, field.name()), ..returned_field(field)? })
            };
            rows.schema().fields().iter().map(field).collect::<Result<_>>()
        };
        Ok((if declared.is_empty() { returned()? } else { declared }, Some(rows)))
    }

    pub(super) async fn create_table(&mut self, create: &CreateTable) -> Result<Physical> {
        let position = create.name.position();
        if let Some((_, existing)) = self.session.find_table(&create.name).await? {
            return self.skip(
                Error::from(bergsql_catalog::Error::TableExists(existing)).at(position),
                create.if_not_exists,
            );
        }
        let (catalog, name) = self.session.new_table(&create.name).await?;
        let (columns, rows) = self.create_table_rows(create).await?;
        let environment = self.session.engine.0.environment.clone();
        let table = definition(create, &columns)?.stage(name, catalog, environment).await;
        let table = table.at(create.properties.first().map_or(position, |property| property.key.position))?;
        if let Some(rows) = rows {
            let rows = fit(rows, &columns_of(&table), &(0..columns.len()).collect_vec())?;
            return self.append(table, rows, create.if_not_exists).await;
        }
        let (activity, if_not_exists) = (self.activity.clone(), create.if_not_exists);
        Ok(Step::effect(("CreateTableExec", table.name().to_string()), async move {
            let created = table.append(Vec::new(), &Staging::new(&table.environment), &activity).await;
            excuse(created, if_not_exists, Kind::TableExists, &activity)
        }))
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

fn definition(create: &CreateTable, columns: &[NestedField]) -> Result<Definition> {
    let mut definition = Definition::new(columns).at(create.name.position())?;
    for field in &create.partition_by {
        let transform = match field.transform {
            syntax::Transform::Identity => Transform::Identity,
            syntax::Transform::Year => Transform::Year,
            syntax::Transform::Month => Transform::Month,
            syntax::Transform::Day => Transform::Day,
            syntax::Transform::Hour => Transform::Hour,
            syntax::Transform::Bucket(count) => Transform::Bucket(count),
            syntax::Transform::Truncate(width) => Transform::Truncate(width),
        };
        definition.partition_by(&spellings(&field.column.parts), transform).at(field.position)?;
    }
    for key in &create.sort_by {
        definition
            .sort_by(&spellings(&key.column.parts), key.descending, key.nulls_first)
            .at(key.column.position())?;
    }
    definition.properties.extend(
        create.properties.iter().map(|property| (property.key.value.clone(), property.value.value.clone())),
    );
    definition.properties.extend(create.comment.clone().map(|comment| ("comment".into(), comment)));
    definition.location = create.location.as_ref().map(absolute).transpose()?;
    Ok(definition)
}

/// Other engines have other working folders, so only absolute locations are stored.
fn absolute(Located { value, position }: &Located<String>) -> Result<Location> {
    let written = Location::new(value.as_str());
    let path = written
        .local_path()
        .ok_or_else(|| Error::new(Kind::Unsupported, "only local locations are supported").at(*position))?;
    Location::of_path(path).map_err(|cause| {
        Error::new(Kind::InvalidOption, format!("cannot use that location: {cause}")).at(*position)
    })
}
