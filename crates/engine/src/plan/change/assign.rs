//! SET lists: which fields they name, and the row that they make of the old one.

use bergsql_syntax::{Assignment, Ident};
use datafusion::common::Column;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions::core::expr_fn::named_struct;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast;
use iceberg::spec::{NestedFieldRef, Type};
use itertools::Itertools;

use super::Scope;
use crate::error::{Error, Kind, Result};
use crate::plan::Planner;
use crate::plan::insert::position_of;
use crate::scan::ADDRESS;
use crate::sql::{Conversion, is_default, write_default};

/// Each path of fields, with its value unless that is DEFAULT.
pub(super) struct Assignments(Vec<(Vec<NestedFieldRef>, Option<ast::Expr>)>);

impl Scope<'_> {
    /// `name` without the target's name or alias before it.
    pub fn unqualified<'n>(&self, name: &'n [Ident]) -> &'n [Ident] {
        let target = &self.change.target;
        let is_column = position_of(&name[0], self.table.schema().as_struct().fields()).is_ok();
        let is_qualifier = |ident: &Ident| {
            target
                .alias
                .iter()
                .chain(&target.name.parts)
                .any(|part| part.value.eq_ignore_ascii_case(&ident.value))
        };
        let is_struct = self
            .table
            .schema()
            .field_by_name_case_insensitive(&name[0].value)
            .is_some_and(|field| field.field_type.is_struct());
        match name {
            [first, rest @ ..] if !rest.is_empty() && is_qualifier(first) && !(is_column && is_struct) => {
                self.unqualified(rest)
            }
            _ => name,
        }
    }

    /// The target's columns in `rows`.
    pub fn old_row(&self, rows: &LogicalPlan) -> Result<Vec<Expr>> {
        let (relation, _) = rows.schema().qualified_field_with_unqualified_name(ADDRESS)?;
        Ok(self
            .table
            .schema()
            .as_struct()
            .fields()
            .iter()
            .map(|field| Expr::Column(Column::new(relation.cloned(), &field.name)))
            .collect())
    }
}

impl Assignments {
    pub fn new(planner: &mut Planner, scope: &Scope, written: &[Assignment]) -> Result<Self> {
        let mut all: Vec<(Vec<NestedFieldRef>, _)> = Vec::new();
        for Assignment { column, value } in written {
            let mut path: Vec<NestedFieldRef> = Vec::new();
            for part in scope.unqualified(&column.parts) {
                let siblings = match path.last().map(|parent| &*parent.field_type) {
                    None => scope.table.schema().as_struct().fields(),
                    Some(Type::Struct(inner)) => inner.fields(),
                    Some(_) => {
                        return Err(Error::new(
                            Kind::InvalidQuery,
                            format!("cannot set {column}: only a struct has fields to set"),
                        )
                        .at(part.position));
                    }
                };
                path.push(siblings[position_of(part, siblings)?].clone());
            }
            if all.iter().any(|(other, _)| other.starts_with(&path) || path.starts_with(other)) {
                return Err(Error::new(Kind::InvalidQuery, format!("column {column} is set twice"))
                    .at(column.position()));
            }
            planner.expect_value(value, &path[path.len() - 1].field_type);
            all.push((path, Some(value.clone()).filter(|value| !is_default(value))));
        }
        Ok(Self(all))
    }

    pub fn expressions(&self) -> Vec<ast::Expr> {
        self.0.iter().filter_map(|(_, value)| value.clone()).collect()
    }

    /// `planned` are the [`Self::expressions`].
    pub fn row(&self, scope: &Scope, rows: &LogicalPlan, planned: Vec<Expr>) -> Result<Vec<Expr>> {
        let (mut planned, mut values) = (planned.into_iter(), Vec::new());
        for (path, written) in &self.0 {
            let field = &path[path.len() - 1];
            let value = written
                .as_ref()
                .and_then(|_| planned.next())
                .map_or_else(|| write_default(field).map(lit), Ok)?;
            values.push((&path[..], Conversion::assign(field, value)));
        }
        let fields = scope.table.schema().as_struct().fields();
        Ok(fields.iter().zip(scope.old_row(rows)?).map(|(field, old)| updated(field, old, &values)).collect())
    }
}

/// The paths of `values` start at the level of `field`.
fn updated(field: &NestedFieldRef, old: Expr, values: &[(&[NestedFieldRef], Expr)]) -> Expr {
    let below = values
        .iter()
        .filter(|(path, _)| path[0].id == field.id)
        .map(|(path, value)| (&path[1..], value.clone()))
        .collect_vec();
    match (&below[..], &*field.field_type) {
        ([([], value)], _) => value.clone(),
        ([_, ..], Type::Struct(inner)) => {
            let member = |child: &NestedFieldRef| {
                [lit(&child.name), updated(child, old.clone().field(child.name.as_str()), &below)]
            };
            Conversion::assign(field, named_struct(inner.fields().iter().flat_map(member).collect()))
        }
        _ => old,
    }
}
