//! add_files: Parquet files join a table where they lie.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::StringArray;
use arrow::compute::{CastOptions, cast_with_options};
use async_trait::async_trait;
use bergsql_datafile::read::{Input, Source, to_storage};
use bergsql_datafile::write::WrittenFile;
use bergsql_datafile::{SizeRange, sql_type, value};
use bergsql_storage::{Listed, Location};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{MappedField, NameMapping, NestedField, Transform};
use itertools::Itertools;

use super::folders::{HIVE_NULL, hive_values, is_hidden};
use crate::alter::{Alter, Edit, name_mapping};
use crate::commit::{Append, Attempt, Operation};
use crate::manifest::PARALLEL_READS;
use crate::partition::path_to;
use crate::write::{NewFile, Target};
use crate::{Activity, Error, Result, Spelling, Table, Unit, rows};

pub struct Import {
    target: Target,
    pub files: Vec<NewFile>,
}

impl Import {
    /// Takes the files at or below `folder` whose `key=value` folders have the values in `only`.
    pub async fn plan(
        table: &Table,
        folder: &Location,
        only: &HashMap<String, String>,
        activity: &Activity,
    ) -> Result<Self> {
        let target = table.target(SizeRange::around(1), false)?;
        let mapping = name_mapping::updated(table.state.property(name_mapping::PROPERTY), table.schema())?;
        let below = |file: &Listed| {
            file.location.bare_path().strip_prefix(folder.bare_path()).unwrap_or_default().to_owned()
        };
        let mut listed = table.state.storage.list(folder, None).try_concat().await?;
        listed.retain(|file| !is_hidden(&below(file)));
        listed.retain(|file| {
            only.iter().all(|(key, wanted)| {
                hive_values(&below(file)).any(|(name, value)| {
                    name.eq_ignore_ascii_case(key) && value.as_deref().unwrap_or(HIVE_NULL) == wanted
                })
            })
        });
        listed.sort_by(|a, b| a.location.as_str().cmp(b.location.as_str()));
        if listed.is_empty() {
            return Err(Error::invalid(format!("there are no files to add at {folder}")));
        }
        activity.begin("reading footers", listed.len() as u64, Unit::Files);
        let (parsed, planned) = (&Arc::new(name_mapping::parse(&mapping)?), &target);
        let describe = |file: Listed| async move {
            describe(planned, parsed, below(&file), file.location).await.inspect(|_| activity.advance(1))
        };
        let files: Vec<_> =
            stream::iter(listed).map(describe).buffered(PARALLEL_READS).boxed().try_collect().await?;
        Ok(Self { target, files: files.into_iter().flatten().collect() })
    }

    pub fn partitions(&self) -> usize {
        self.files.iter().map(|file| &file.partition).unique().count()
    }

    pub async fn commit(self, checks_duplicates: bool, activity: &Arc<Activity>) -> Result<()> {
        let table = &self.target.table;
        let admit = Admit(
            self.files
                .iter()
                .filter(|_| checks_duplicates)
                .map(|file| file.written.location.clone())
                .collect(),
        );
        let append = Append::new(table, self.files, self.target.staging.clone());
        table.submit(vec![table.step(admit), table.step(append)], activity).await
    }
}

/// Gives the table a name mapping, and fails if one of these files is in it.
struct Admit(HashSet<Location>);

#[async_trait]
impl Operation for Admit {
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        match base.inventory().await?.files.iter().find(|file| self.0.contains(file.location())) {
            Some(file) => Err(Error::invalid_with_hint(
                format!("{} is in table {} already", file.location(), base.name()),
                "check_duplicate_files => false adds it again, and so doubles its rows",
            )),
            None => {
                let value =
                    name_mapping::updated(base.state.property(name_mapping::PROPERTY), base.schema())?;
                Alter(vec![Edit::SetProperty { key: name_mapping::PROPERTY.into(), value }])
                    .prepare(base)
                    .await
            }
        }
    }
}

/// The identity partition values that the folders of `path` give.
fn constants(Target { table, partitioning, .. }: &Target, path: &str) -> Result<Vec<(i32, value::Value)>> {
    let (columns, mut constants) = (table.schema().as_struct().fields(), Vec::new());
    for (name, text) in hive_values(path).filter_map(|(name, text)| Some((name, text?))) {
        let Some(position) = (Spelling { text: name, exact: false })
            .find(columns.iter().map(|column| column.name.as_str()))?
        else {
            continue;
        };
        let column = &columns[position];
        if !partitioning
            .fields
            .iter()
            .any(|field| field.source_id == column.id && field.transform == Transform::Identity)
        {
            return Err(Error::invalid(format!(
                "the folder of {path} gives column \"{}\", which {} is not partitioned by",
                column.name,
                table.name()
            )));
        }
        let strict = CastOptions { safe: false, ..Default::default() };
        let typed =
            cast_with_options(&StringArray::from(vec![&*text]), &sql_type(&column.field_type), &strict);
        let typed = typed.map_err(|_| {
            Error::invalid(format!("'{text}' in {path} is not a value of column \"{}\"", column.name))
        })?;
        constants.extend(value::from_array(&to_storage(&typed, column)?, 0).map(|value| (column.id, value)));
    }
    Ok(constants)
}

/// `None` for a file without rows.
async fn describe(
    target: &Target,
    mapping: &Arc<NameMapping>,
    path: String,
    location: Location,
) -> Result<Option<NewFile>> {
    let Target { table, partitioning, format, .. } = target;
    let storage = &table.state.storage;
    let size = storage.size(&location).await?.unwrap_or(0);
    let input = Input {
        constants: constants(target, &path)?,
        name_mapping: Some(mapping.clone()),
        ..Input::new(location.clone(), size, 0)
    };
    let source = Source::discover(storage.clone(), input).await?;
    check_columns(table, &source, mapping)?;
    let (written, input) = (WrittenFile::describe(&source, format), source.input().clone());
    // One batch shows that the types fit. What is required or partitioned by is read in full.
    rows::in_order(source, &format.fields()).try_next().await?;
    let sources: Vec<_> =
        partitioning.fields.iter().map(|field| path_to(table.schema(), field.source_id)).try_collect()?;
    let has_rule = |column: &&Arc<NestedField>| {
        crate::alter::tree::descendants(column).iter().any(|field| field.required)
            || sources.iter().any(|path| path[0].id == column.id)
    };
    let mut batches = table.rows(input, &format.fields().iter().filter(has_rule).cloned().collect_vec());
    let mut partitions = HashSet::new();
    while let Some(batch) = batches.try_next().await? {
        partitions.extend(partitioning.runs(&batch)?.into_iter().map(|(partition, _)| partition));
        if partitions.len() > 1 {
            let hint = "make a table without partitions of such files, and INSERT from that";
            return Err(Error::invalid_with_hint(
                format!("{location} has rows of several partitions of {}", table.name()),
                hint,
            ));
        }
    }
    Ok(partitions.into_iter().next().map(|partition| NewFile {
        written,
        spec_id: partitioning.spec_id,
        partition,
        sort_order_id: None,
    }))
}

/// Refuses a file whose values would come out under the wrong column, or under none.
fn check_columns(table: &Table, source: &Source, mapping: &NameMapping) -> Result<()> {
    fn knows(field: &MappedField, id: i32, name: &str) -> bool {
        (field.field_id() == Some(id) && field.names().iter().any(|known| known == name))
            || field.fields().iter().any(|inner| knows(inner, id, name))
    }
    let mapping_knows = |id, name| mapping.fields().iter().any(|field| knows(field, id, name));
    let (stored, fields) = (source.stored_fields(), table.schema().field_id_to_fields());
    let is_named = |name: &str| {
        fields.values().find(|field| {
            field.name.eq_ignore_ascii_case(name) && stored.iter().all(|(id, _)| *id != field.id)
        })
    };
    let is_part = |name: &str| ["element", "key", "value"].contains(&name);
    for &(id, name) in &stored {
        let problem = match (fields.get(&id), is_named(name)) {
            (Some(field), _) if field.name != name && !mapping_knows(id, name) && !is_part(&field.name) => {
                format!("has the field id of the table's \"{}\"", field.name)
            }
            (None, Some(field)) if field.name != name => {
                format!("differs in case from the table's \"{}\"", field.name)
            }
            (None, Some(_)) if id >= 0 => "has another field id than in the table".into(),
            _ => continue,
        };
        return Err(Error::invalid(format!(
            "cannot add {}: its column \"{name}\" {problem}",
            source.input().location
        )));
    }
    match stored.iter().any(|(id, _)| fields.contains_key(id)) {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "cannot add {}: it has none of the columns of {}",
            source.input().location,
            table.name()
        ))),
    }
}
