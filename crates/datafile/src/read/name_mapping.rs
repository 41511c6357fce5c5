//! Gives field ids to a file that was written without them, by the table's name mapping.

use std::sync::Arc;

use iceberg::spec::{MappedField, NameMapping};
use parquet::basic::{ConvertedType, Repetition};
use parquet::errors::Result;
use parquet::schema::types::{SchemaDescriptor, Type as Node, TypePtr};

pub(super) fn lacks_ids(schema: &SchemaDescriptor) -> bool {
    let roots = schema.root_schema().get_fields().iter().map(|root| &**root);
    roots
        .chain(schema.columns().iter().map(|leaf| leaf.self_type()))
        .any(|node| !node.get_basic_info().has_id())
}

pub(super) fn with_ids(schema: &SchemaDescriptor, mapping: &NameMapping) -> Result<SchemaDescriptor> {
    let (root, mapped) = (schema.root_schema(), Vec::from_iter(mapping.fields()));
    let fields = Mapper { last_unknown: 0 }.members(root, &mapped)?;
    Ok(SchemaDescriptor::new(Node::group_type_builder(root.name()).with_fields(fields).build()?.into()))
}

struct Mapper {
    /// Fields that the mapping does not know get negative ids, which no table has.
    last_unknown: i32,
}

fn named<'m>(mapped: &[&'m MappedField], name: &str) -> Option<&'m MappedField> {
    mapped.iter().copied().find(|field| field.names().iter().any(|known| known == name))
}

fn inside(mapped: Option<&MappedField>) -> Vec<&MappedField> {
    mapped.iter().flat_map(|field| field.fields()).map(|field| &**field).collect()
}

impl Mapper {
    fn members(&mut self, group: &Node, mapped: &[&MappedField]) -> Result<Vec<TypePtr>> {
        let member = |node: &TypePtr| {
            let field = named(mapped, node.name());
            // A field that repeats by itself is both a list and its element.
            let is_bare_list = node.get_basic_info().repetition() == Repetition::REPEATED;
            self.field(node, field, if is_bare_list { named(&inside(field), "element") } else { field })
        };
        group.get_fields().iter().map(member).collect()
    }

    /// `node` takes its id from `field`, and its children take theirs from those of `contents`.
    fn field(
        &mut self,
        node: &Node,
        field: Option<&MappedField>,
        contents: Option<&MappedField>,
    ) -> Result<TypePtr> {
        let info = node.get_basic_info();
        self.last_unknown -= 1;
        let id = if info.has_id() {
            info.id()
        } else {
            field.and_then(MappedField::field_id).unwrap_or(self.last_unknown)
        };
        if node.is_primitive() {
            return rebuilt(node, Some(id), Vec::new());
        }
        let mapped = inside(contents);
        // Writers call the parts of lists and maps what they like. A mapping has Iceberg's names.
        let mut parts = |nodes: &[TypePtr], names: &[&str]| -> Result<Vec<TypePtr>> {
            nodes
                .iter()
                .zip(names)
                .map(|(node, name)| self.field(node, named(&mapped, name), named(&mapped, name)))
                .collect()
        };
        let children = match (info.converted_type(), node.get_fields()) {
            (ConvertedType::LIST, [repeated]) if is_element(repeated, node) => {
                parts(node.get_fields(), &["element"])?
            }
            (ConvertedType::LIST, [repeated]) => {
                vec![rebuilt(repeated, None, parts(repeated.get_fields(), &["element"])?)?]
            }
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [repeated]) if repeated.is_group() => {
                vec![rebuilt(repeated, None, parts(repeated.get_fields(), &["key", "value"])?)?]
            }
            _ => self.members(node, &mapped)?,
        };
        rebuilt(node, Some(id), children)
    }
}

/// Parquet's rules for old lists, in which the repeated field is the element and not its wrapper.
fn is_element(repeated: &Node, list: &Node) -> bool {
    let name = repeated.name();
    repeated.is_primitive()
        || repeated.get_fields().len() != 1
        || name == "array"
        || name.strip_suffix("_tuple") == Some(list.name())
}

fn rebuilt(node: &Node, id: Option<i32>, children: Vec<TypePtr>) -> Result<TypePtr> {
    let info = node.get_basic_info();
    let (repetition, old, logical) =
        (info.repetition(), info.converted_type(), info.logical_type_ref().cloned());
    let node = match *node {
        Node::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            let leaf = Node::primitive_type_builder(info.name(), physical_type)
                .with_id(id)
                .with_repetition(repetition);
            let leaf = leaf.with_converted_type(old).with_logical_type(logical);
            leaf.with_length(type_length).with_scale(scale).with_precision(precision).build()
        }
        Node::GroupType { .. } => {
            let group = Node::group_type_builder(info.name()).with_id(id).with_repetition(repetition);
            group.with_converted_type(old).with_logical_type(logical).with_fields(children).build()
        }
    };
    node.map(Arc::new)
}
