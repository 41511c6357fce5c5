//! The rules of schema evolution.

use bergsql_datafile::value::{self, Value};
use iceberg::spec::{
    Datum, FormatVersion, Literal, NestedField, NestedFieldRef, PrimitiveType, Schema, Transform, Type,
};
use itertools::Itertools;

use super::{ColumnEdit, Placement, tree};
use crate::inspect::term;
use crate::{Error, Result, Spelling, Table};

/// A schema under alteration.
pub(super) struct Draft<'a> {
    table: &'a Table,
    root: Type,
    last_id: i32,
}

impl<'a> Draft<'a> {
    pub fn new(table: &'a Table) -> Self {
        let root = Type::Struct(table.metadata().current_schema().as_struct().clone());
        Self { table, root, last_id: table.metadata().last_column_id() }
    }

    pub fn finish(self) -> Result<Schema> {
        let identifiers = self.table.metadata().current_schema().identifier_field_ids();
        let fields = self.root.to_struct_type().map(|root| root.fields().to_vec()).unwrap_or_default();
        check_version(&fields, self.table.metadata().format_version())?;
        Ok(Schema::builder().with_fields(fields).with_identifier_field_ids(identifiers).build()?)
    }

    pub fn has(&self, path: &[Spelling]) -> Result<bool> {
        Ok(tree::resolve(&self.root, path)?.is_some())
    }

    fn resolve(&self, path: &[Spelling]) -> Result<Vec<NestedFieldRef>> {
        tree::resolve(&self.root, path)?.ok_or_else(|| Error::NoSuchColumn(path.iter().join(".")))
    }

    pub fn add(
        &mut self,
        parent: &[Spelling],
        field: &NestedField,
        placement: Option<&Placement>,
    ) -> Result<()> {
        if field.required && field.initial_default.is_none() {
            return Err(Error::invalid_with_hint(
                format!(
                    "cannot add column \"{}\" as NOT NULL: rows written without it have no value",
                    field.name
                ),
                if self.table.is_v3() {
                    "give it a DEFAULT, or add it without NOT NULL"
                } else {
                    "add it without NOT NULL"
                },
            ));
        }
        let mut path = self.resolve(parent)?;
        match path.last().map(|parent| &*parent.field_type) {
            Some(Type::List(list)) => path.push(list.element_field.clone()),
            Some(Type::Map(map)) => path.push(map.value_field.clone()),
            _ => {}
        }
        if path.last().is_some_and(|parent| !parent.field_type.is_struct()) {
            return Err(Error::invalid(format!(
                "cannot add a field to \"{}\": it is not a struct",
                parent.iter().join(".")
            )));
        }
        let field = tree::numbered(field, &mut self.last_id)?;
        self.root = tree::edit(&self.root, &path, |siblings| {
            place(siblings, field.clone(), placement)?;
            check_name(siblings, &field)
        })?;
        Ok(())
    }

    pub fn edit(&mut self, column: &[Spelling], edit: &ColumnEdit) -> Result<()> {
        let (name, path) = (column.iter().join("."), self.resolve(column)?);
        let Some((field, parents)) = path.split_last() else { return Err(Error::NoSuchColumn(name)) };
        let parent = parents.last().map_or(&self.root, |parent| &parent.field_type);
        if matches!(parent, Type::Map(map) if map.key_field.id == field.id) {
            return Err(tree::map_key());
        }
        if !parent.is_struct() && !matches!(edit, ColumnEdit::SetType(_) | ColumnEdit::DropNotNull) {
            return Err(Error::invalid(format!(
                "\"{name}\" is part of a list or map: only its type can be changed"
            )));
        }
        if matches!(edit, ColumnEdit::Drop) {
            self.check_unused(field, &name)?;
        }
        self.root = tree::edit(&self.root, parents, |siblings| {
            let mut edited = NestedField::clone(field);
            match edit {
                ColumnEdit::Drop if siblings.len() == 1 => {
                    return Err(Error::invalid(format!("cannot drop column \"{name}\": it is the only one")));
                }
                ColumnEdit::Drop => siblings.retain(|sibling| sibling.id != field.id),
                ColumnEdit::Move(placement) => {
                    siblings.retain(|sibling| sibling.id != field.id);
                    place(siblings, field.clone(), Some(placement))?;
                }
                ColumnEdit::Rename(to) => edited.name = to.clone(),
                ColumnEdit::SetType(kind) => {
                    edited.field_type = widened(&name, &field.field_type, kind)?.into();
                    for default in [&mut edited.initial_default, &mut edited.write_default] {
                        let stored = default
                            .as_ref()
                            .and_then(|default| value::from_literal(&default.as_primitive_literal()?));
                        *default = stored.map(|stored| default_of(kind, &stored)).transpose()?;
                    }
                }
                ColumnEdit::SetNotNull => edited.required = true,
                ColumnEdit::SetDefault(stored) => {
                    edited.write_default =
                        stored.as_ref().map(|stored| default_of(&field.field_type, stored)).transpose()?;
                }
                ColumnEdit::DropNotNull => edited.required = false,
                ColumnEdit::SetComment(comment) => edited.doc = Some(comment.clone()),
            }
            tree::replace(siblings, edited.clone());
            if matches!(edit, ColumnEdit::Rename(_)) { check_name(siblings, &edited) } else { Ok(()) }
        })?;
        Ok(())
    }

    /// Old specs are checked against the table's files, when the change is committed.
    fn check_unused(&self, field: &NestedFieldRef, name: &str) -> Result<()> {
        let (metadata, table) = (self.table.metadata(), self.table.name());
        let ids = tree::descendants(field).iter().map(|field| field.id).collect_vec();
        let partitioned =
            metadata.default_partition_spec().fields().iter().find(|field| ids.contains(&field.source_id));
        let (user, way_out) = match partitioned {
            Some(field)
                if field.transform == Transform::Void && metadata.format_version() == FormatVersion::V1 =>
            {
                (
                    format!("format version 1 keeps its dropped partition field {}", field.name),
                    format!(
                        "run ALTER TABLE {table} SET TBLPROPERTIES ('format-version' = '2'), DROP PARTITION FIELD {} first",
                        field.name
                    ),
                )
            }
            Some(field) => {
                let source = metadata.current_schema().name_by_field_id(field.source_id).unwrap_or(name);
                let term = if field.transform == Transform::Void {
                    field.name.clone()
                } else {
                    term(field.transform, source)
                };
                (
                    format!("partition field {term} uses it"),
                    format!("run ALTER TABLE {table} DROP PARTITION FIELD {term} first"),
                )
            }
            None if metadata
                .default_sort_order()
                .fields
                .iter()
                .any(|field| ids.contains(&field.source_id)) =>
            {
                (
                    "the table's sort order uses it".into(),
                    format!("run ALTER TABLE {table} DROP LOCALSORT first, or sort by other columns"),
                )
            }
            None if metadata.current_schema().identifier_field_ids().any(|id| ids.contains(&id)) => (
                "it is part of the table's identifier".into(),
                "change the identifier with the engine that set it".into(),
            ),
            None => return Ok(()),
        };
        Err(Error::invalid_with_hint(format!("cannot drop column \"{name}\" of {table}: {user}"), way_out))
    }
}

/// The default that a column of type `kind` stores for the value `stored`.
pub fn default_of(kind: &Type, stored: &Value) -> Result<Literal> {
    // JSON, which defaults are stored in, has no infinity and no NaN.
    let is_finite = |kind: &&PrimitiveType| {
        value::Order::of(kind) != value::Order::Float || value::float(stored).is_some_and(f64::is_finite)
    };
    let canonical = kind
        .as_primitive_type()
        .filter(is_finite)
        .and_then(|kind| Some((value::canonical(kind, stored)?, kind.clone())));
    let (stored, kind) =
        canonical.ok_or_else(|| Error::invalid("a default must be a finite value of a primitive type"))?;
    Ok(Datum::try_from_bytes(&stored, kind)?.into())
}

/// Refuses what format versions before 3 do not have.
pub(crate) fn check_version(columns: &[NestedFieldRef], version: FormatVersion) -> Result<()> {
    for field in columns.iter().flat_map(tree::descendants).filter(|_| version < FormatVersion::V3) {
        let feature = match &*field.field_type {
            Type::Primitive(PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs) => {
                "a nanosecond timestamp"
            }
            _ if field.initial_default.is_some() || field.write_default.is_some() => "a default",
            _ => continue,
        };
        let problem = format!("column \"{}\" has {feature}, which needs format version 3", field.name);
        return Err(Error::invalid_with_hint(problem, "set table property 'format-version' to '3'"));
    }
    Ok(())
}

/// Only the new name is checked, so that a table with clashing names can still be altered.
fn check_name(siblings: &[NestedFieldRef], field: &NestedField) -> Result<()> {
    let alike = siblings.iter().filter(|sibling| sibling.name.to_lowercase() == field.name.to_lowercase());
    tree::check_names(&alike.cloned().collect_vec())
}

fn place(
    siblings: &mut Vec<NestedFieldRef>,
    field: NestedFieldRef,
    placement: Option<&Placement>,
) -> Result<()> {
    let position = match placement {
        None => siblings.len(),
        Some(Placement::First) => 0,
        Some(Placement::After(other)) => {
            let found = other.find(siblings.iter().map(|sibling| sibling.name.as_str()))?;
            1 + found.ok_or_else(|| Error::NoSuchColumn(other.to_string()))?
        }
    };
    siblings.insert(position, field);
    Ok(())
}

pub(crate) fn widened(name: &str, from: &Type, to: &Type) -> Result<Type> {
    use PrimitiveType::{Decimal, Double, Float, Int, Long};
    let allowed = match (from.as_primitive_type(), to.as_primitive_type()) {
        (Some(Int), Some(Long)) | (Some(Float), Some(Double)) => true,
        (Some(Decimal { precision, scale }), Some(Decimal { precision: wider, scale: same })) => {
            wider >= precision && same == scale
        }
        (Some(from), Some(to)) => from == to,
        _ => false,
    };
    if allowed {
        return Ok(to.clone());
    }
    Err(Error::invalid_with_hint(
        format!(
            "cannot change column \"{name}\" from {} to {}",
            crate::inspect::type_name(from),
            crate::inspect::type_name(to)
        ),
        "a column can be widened from INT to BIGINT, from FLOAT to DOUBLE, and to a DECIMAL of more digits and the same scale; \
         for any other change add a column, fill it with UPDATE, drop the old one and rename the new",
    ))
}
