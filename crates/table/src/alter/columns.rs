//! The rules of schema evolution.

use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Schema, Type};
use itertools::Itertools;

use super::{ColumnEdit, Placement, tree};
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
        if field.required {
            return Err(Error::invalid_with_hint(
                format!(
                    "cannot add column \"{}\" as NOT NULL: rows written without it have no value",
                    field.name
                ),
                "add it without NOT NULL",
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
                    edited.field_type = widened(&name, &field.field_type, kind)?.into()
                }
                ColumnEdit::DropNotNull => edited.required = false,
                ColumnEdit::SetComment(comment) => edited.doc = Some(comment.clone()),
            }
            tree::replace(siblings, edited.clone());
            if matches!(edit, ColumnEdit::Rename(_)) { check_name(siblings, &edited) } else { Ok(()) }
        })?;
        Ok(())
    }

    /// Old specs count too: other engines cannot read a manifest whose source column is gone.
    fn check_unused(&self, field: &NestedFieldRef, name: &str) -> Result<()> {
        let metadata = self.table.metadata();
        let ids = tree::descendants(field).iter().map(|field| field.id).collect_vec();
        let mut partition_fields = metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        let user = if let Some(field) = partition_fields.find(|field| ids.contains(&field.source_id)) {
            format!("partition field {} uses it", field.name)
        } else if metadata.default_sort_order().fields.iter().any(|field| ids.contains(&field.source_id)) {
            "the table's sort order uses it".into()
        } else if metadata.current_schema().identifier_field_ids().any(|id| ids.contains(&id)) {
            "it is part of the table's identifier".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("cannot drop column \"{name}\" of {}: {user}", self.table.name())))
    }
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

fn widened(name: &str, from: &Type, to: &Type) -> Result<Type> {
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
        "a column can be widened from INT to BIGINT, from FLOAT to DOUBLE, and to a DECIMAL of more digits and the same scale",
    ))
}
