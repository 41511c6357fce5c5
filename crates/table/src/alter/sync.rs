//! SYNC SCHEMA: the edits that turn a table's columns into the wanted ones.

use iceberg::spec::{NestedFieldRef, Type};
use itertools::Itertools;

use super::{ColumnEdit, Edit, Placement, tree};
use crate::inspect::{declaration, default_text, literal, quoted, type_name};
use crate::{Result, Spelling, Table};

pub struct Difference {
    /// `added`, `removed` or `changed`.
    pub change: &'static str,
    pub column: String,
    pub old_type: Option<String>,
    pub new_type: Option<String>,
    pub statement: String,
    pub edit: Edit,
}

/// Columns are matched by name at every depth. Their order is left as it is, and so are a comment and
/// a default that `wanted` does not state.
pub fn differences(table: &Table, wanted: &[NestedFieldRef]) -> Result<Vec<Difference>> {
    let name = table.name().namespace.0.iter().chain([&table.name().name]).map(|part| quoted(part)).join(".");
    let mut comparison = Comparison { table: name, found: Vec::new() };
    comparison.siblings(&[], table.schema().as_struct().fields(), wanted)?;
    Ok(comparison.found)
}

struct Comparison {
    table: String,
    found: Vec<Difference>,
}

fn exact(name: &str) -> Spelling {
    Spelling { text: name.into(), exact: true }
}

impl Comparison {
    /// `clause` is what stands before and after the column's name.
    fn note(
        &mut self,
        path: &[Spelling],
        [old, new]: [Option<&NestedFieldRef>; 2],
        clause: (&str, String),
        edit: Edit,
    ) {
        let change = match (old, new) {
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        let described = |field: &NestedFieldRef| {
            format!("{}{}", type_name(&field.field_type), if field.required { " NOT NULL" } else { "" })
        };
        let statement = format!(
            "ALTER TABLE {} {} COLUMN {} {}",
            self.table,
            clause.0,
            path.iter().map(|part| quoted(&part.text)).join("."),
            clause.1
        );
        let (column, statement) = (path.iter().join("."), statement.trim_end().to_owned());
        self.found.push(Difference {
            change,
            column,
            old_type: old.map(described),
            new_type: new.map(described),
            statement,
            edit,
        });
    }

    fn siblings(
        &mut self,
        parent: &[Spelling],
        stored: &[NestedFieldRef],
        wanted: &[NestedFieldRef],
    ) -> Result<()> {
        let (mut matched, mut previous) = (Vec::new(), None::<String>);
        for new in wanted {
            let position = Spelling { text: new.name.clone(), exact: false }
                .find(stored.iter().map(|old| old.name.as_str()))?;
            let name = position.map_or(&new.name, |position| &stored[position].name);
            let path = [parent, &[exact(name)]].concat();
            match position {
                Some(position) => self.field(&path, &stored[position], new)?,
                None => {
                    let place =
                        previous.as_ref().map_or("FIRST".into(), |name| format!("AFTER {}", quoted(name)));
                    let placement = Some(
                        previous.as_ref().map_or(Placement::First, |name| Placement::After(exact(name))),
                    );
                    let edit = Edit::AddColumn {
                        parent: parent.into(),
                        field: (**new).clone(),
                        placement,
                        if_not_exists: false,
                    };
                    self.note(
                        &path,
                        [None, Some(new)],
                        ("ADD", format!("{} {place}", declaration(new))),
                        edit,
                    );
                }
            }
            matched.extend(position);
            previous = Some(name.clone());
        }
        for (_, old) in stored.iter().enumerate().filter(|(position, _)| !matched.contains(position)) {
            let path = [parent, &[exact(&old.name)]].concat();
            let edit = Edit::Column { path: path.clone(), edit: ColumnEdit::Drop, if_exists: false };
            self.note(&path, [Some(old), None], ("DROP", String::new()), edit);
        }
        Ok(())
    }

    fn field(&mut self, path: &[Spelling], old: &NestedFieldRef, new: &NestedFieldRef) -> Result<()> {
        let mut edits = Vec::new();
        match (&*old.field_type, &*new.field_type) {
            (Type::Struct(stored), Type::Struct(wanted)) => {
                self.siblings(path, stored.fields(), wanted.fields())?
            }
            (Type::List(_), Type::List(_)) | (Type::Map(_), Type::Map(_)) => {
                for (old, new) in tree::children(&old.field_type).iter().zip(tree::children(&new.field_type))
                {
                    // A statement cannot say whether an element or a value is required.
                    let new = iceberg::spec::NestedField { required: old.required, ..(*new).clone() };
                    self.field(&[path, &[exact(&old.name)]].concat(), old, &new.into())?;
                }
            }
            (stored, wanted) if stored != wanted => {
                edits.push((format!("TYPE {}", type_name(wanted)), ColumnEdit::SetType(wanted.clone())))
            }
            _ => {}
        }
        match (old.required, new.required) {
            (true, false) => edits.push(("DROP NOT NULL".into(), ColumnEdit::DropNotNull)),
            (false, true) => edits.push(("SET NOT NULL".into(), ColumnEdit::SetNotNull)),
            _ => {}
        }
        if let Some(comment) = new.doc.as_ref().filter(|_| new.doc != old.doc) {
            edits.push((format!("COMMENT {}", literal(comment)), ColumnEdit::SetComment(comment.clone())));
        }
        if let Some(text) = default_text(new).filter(|text| default_text(old).as_ref() != Some(text)) {
            let stored = new
                .write_default
                .as_ref()
                .and_then(|default| bergsql_datafile::value::from_literal(&default.as_primitive_literal()?));
            edits.push((format!("SET DEFAULT {text}"), ColumnEdit::SetDefault(stored)));
        }
        for (clause, edit) in edits {
            self.note(
                path,
                [Some(old), Some(new)],
                ("ALTER", clause),
                Edit::Column { path: path.into(), edit, if_exists: false },
            );
        }
        Ok(())
    }
}
