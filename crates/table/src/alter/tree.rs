//! A schema as a tree of fields that can be edited in place.

use std::sync::Arc;

use iceberg::spec::{ListType, MapType, NestedField, NestedFieldRef, Schema, StructType, Transform, Type};
use itertools::Itertools;

use crate::inspect::type_name;
use crate::partition::path_to;
use crate::{Error, Result, Spelling};

/// The fields inside a struct, the element of a list, or the key and value of a map.
pub fn children(kind: &Type) -> Vec<NestedFieldRef> {
    match kind {
        Type::Struct(fields) => fields.fields().to_vec(),
        Type::List(list) => vec![list.element_field.clone()],
        Type::Map(map) => vec![map.key_field.clone(), map.value_field.clone()],
        Type::Primitive(_) | Type::Variant(_) => Vec::new(),
    }
}

pub fn with_children(kind: &Type, children: Vec<NestedFieldRef>) -> Type {
    match kind {
        Type::Struct(_) => Type::Struct(StructType::new(children)),
        Type::List(_) => Type::List(ListType::new(children[0].clone())),
        Type::Map(_) => Type::Map(MapType::new(children[0].clone(), children[1].clone())),
        Type::Primitive(_) | Type::Variant(_) => kind.clone(),
    }
}

/// `field` and everything below it, outermost first.
pub fn descendants(field: &NestedFieldRef) -> Vec<NestedFieldRef> {
    std::iter::once(field.clone()).chain(children(&field.field_type).iter().flat_map(descendants)).collect()
}

/// Numbers `field` and everything below it from `last_id + 1`. Ids are never reused, or a new
/// column would read the values of a dropped one.
pub fn numbered(field: &NestedField, last_id: &mut i32) -> Result<NestedFieldRef> {
    *last_id += 1;
    let id = *last_id;
    let inner: Vec<_> =
        children(&field.field_type).iter().map(|child| numbered(child, last_id)).try_collect()?;
    check_names(&inner)?;
    Ok(Arc::new(NestedField {
        id,
        field_type: with_children(&field.field_type, inner).into(),
        ..field.clone()
    }))
}

/// Spark and Trino ignore case, so they could not tell two such columns apart.
pub fn check_names(siblings: &[NestedFieldRef]) -> Result<()> {
    if siblings.iter().any(|field| field.name.is_empty()) {
        return Err(Error::invalid("a column must have a name"));
    }
    match siblings.iter().duplicates_by(|field| field.name.to_lowercase()).next() {
        Some(field) => Err(Error::ColumnExists(field.name.clone())),
        None => Ok(()),
    }
}

/// The fields along `path`, or `None` if there is no such column.
pub fn resolve(root: &Type, path: &[Spelling]) -> Result<Option<Vec<NestedFieldRef>>> {
    let mut found: Vec<NestedFieldRef> = Vec::new();
    for name in path {
        let parent = found.last().map_or(root, |field| &field.field_type);
        let mut siblings = children(parent);
        let mut position = name.find(siblings.iter().map(|field| field.name.as_str()))?;
        // As in Spark, `points.x` is short for `points.element.x`, and likewise for a map's value.
        if let (None, Type::List(_) | Type::Map(_), Some(inner)) =
            (position, parent, siblings.last().cloned())
        {
            siblings = children(&inner.field_type);
            position = name.find(siblings.iter().map(|field| field.name.as_str()))?;
            found.push(inner);
        }
        let Some(position) = position else { return Ok(None) };
        found.push(siblings.swap_remove(position));
    }
    Ok(Some(found))
}

/// The field that a partition field or a sort key reads, and its full name.
pub fn source(
    schema: &Schema,
    column: &[Spelling],
    transform: Transform,
) -> Result<(NestedFieldRef, String)> {
    let path = resolve(&Type::Struct(schema.as_struct().clone()), column)?.unwrap_or_default();
    let field = path.last().ok_or_else(|| Error::NoSuchColumn(column.iter().join(".")))?;
    let name = path_to(schema, field.id)?.iter().map(|field| &field.name).join(".");
    if transform.result_type(&field.field_type).is_err() {
        let kind = type_name(&field.field_type);
        return Err(Error::invalid(format!(
            "transform {transform} does not apply to column \"{name}\" of type {kind}"
        )));
    }
    Ok((field.clone(), name))
}

/// Lets `edit` change the children of the last field of `path`, or of the root if `path` is empty.
pub fn edit(
    root: &Type,
    path: &[NestedFieldRef],
    change: impl FnOnce(&mut Vec<NestedFieldRef>) -> Result<()>,
) -> Result<Type> {
    let mut fields = children(root);
    match path.split_first() {
        None => change(&mut fields)?,
        Some((next, _)) if matches!(root, Type::Map(map) if map.key_field.id == next.id) => {
            return Err(map_key());
        }
        Some((next, rest)) => {
            let edited = NestedField {
                field_type: edit(&next.field_type, rest, change)?.into(),
                ..NestedField::clone(next)
            };
            replace(&mut fields, edited);
        }
    }
    Ok(with_children(root, fields))
}

pub fn replace(siblings: &mut [NestedFieldRef], field: NestedField) {
    if let Some(slot) = siblings.iter_mut().find(|sibling| sibling.id == field.id) {
        *slot = Arc::new(field);
    }
}

pub fn map_key() -> Error {
    Error::invalid("the key of a map cannot be changed")
}
