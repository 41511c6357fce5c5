//! Builds the metadata of a new table. It stays staged, unseen by others, until its first commit.

use std::collections::HashMap;
use std::sync::Arc;

use bergsql_catalog::{Catalog, TableName, TableState};
use bergsql_storage::Location;
use iceberg::spec::{
    FormatVersion, NestedField, NestedFieldRef, NullOrder, PartitionSpec, Schema, SortDirection, SortField,
    SortOrder, TableMetadataBuilder, Transform, Type,
};
use itertools::Itertools;

use crate::alter::{FORMAT_VERSION, check_properties, format_version, tree};
use crate::inspect::type_name;
use crate::partition::path_to;
use crate::{Environment, Error, Result, Spelling, Table};

pub struct Definition {
    schema: Schema,
    partition_fields: Vec<(String, String, Transform)>,
    sort_fields: Vec<SortField>,
    pub properties: HashMap<String, String>,
    /// The catalog chooses if this is `None`.
    pub location: Option<Location>,
}

impl Definition {
    /// The ids in `columns` are replaced with fresh ones.
    pub fn new(columns: &[NestedField]) -> Result<Self> {
        let mut last_id = 0;
        let fields: Vec<_> =
            columns.iter().map(|column| tree::numbered(column, &mut last_id)).try_collect()?;
        tree::check_names(&fields)?;
        // Other engines write the codec into new tables, because Java takes its absence for gzip.
        let properties = HashMap::from([("write.parquet.compression-codec".into(), "zstd".into())]);
        let schema = Schema::builder().with_fields(fields).build()?;
        Ok(Self { schema, partition_fields: Vec::new(), sort_fields: Vec::new(), properties, location: None })
    }

    /// The field, and its full name.
    fn source(&self, column: &[Spelling], transform: Transform) -> Result<(NestedFieldRef, String)> {
        let path = tree::resolve(&Type::Struct(self.schema.as_struct().clone()), column)?.unwrap_or_default();
        let field = path.last().ok_or_else(|| Error::NoSuchColumn(column.iter().join(".")))?;
        let name = path_to(&self.schema, field.id)?.iter().map(|(_, field)| &field.name).join(".");
        if transform.result_type(&field.field_type).is_err() {
            let kind = type_name(&field.field_type);
            return Err(Error::invalid(format!(
                "transform {transform} does not apply to column \"{name}\" of type {kind}"
            )));
        }
        Ok((field.clone(), name))
    }

    pub fn partition_by(&mut self, column: &[Spelling], transform: Transform) -> Result<()> {
        let (_, source) = self.source(column, transform)?;
        let name = match transform {
            Transform::Identity => source.clone(),
            Transform::Bucket(_) => format!("{source}_bucket"),
            Transform::Truncate(_) => format!("{source}_trunc"),
            time => format!("{source}_{time}"),
        };
        self.partition_fields.push((source, name, transform));
        self.spec().map(drop)
    }

    pub fn sort_by(&mut self, column: &[Spelling], descending: bool, nulls_first: bool) -> Result<()> {
        self.sort_fields.push(SortField {
            source_id: self.source(column, Transform::Identity)?.0.id,
            transform: Transform::Identity,
            direction: if descending { SortDirection::Descending } else { SortDirection::Ascending },
            null_order: if nulls_first { NullOrder::First } else { NullOrder::Last },
        });
        Ok(())
    }

    fn spec(&self) -> Result<PartitionSpec> {
        let mut spec = PartitionSpec::builder(self.schema.clone());
        for (source, name, transform) in &self.partition_fields {
            spec = spec.add_partition_field(source, name, *transform)?;
        }
        Ok(spec.build()?)
    }

    pub async fn stage(
        mut self,
        name: TableName,
        catalog: Arc<dyn Catalog>,
        environment: Environment,
    ) -> Result<Table> {
        let location = match self.location.take() {
            Some(location) if environment.storage.size(&location.join("metadata")).await?.is_some() => {
                return Err(Error::invalid_with_hint(
                    format!(
                        "{location} already holds a table, and cleaning up either would destroy the other"
                    ),
                    "leave out LOCATION, or name another folder",
                ));
            }
            Some(location) => location,
            None => {
                // A dropped or renamed table leaves its files, and two tables must not share a folder.
                let usual = catalog.default_location(&name).await?;
                match environment.storage.size(&usual).await? {
                    Some(_) => Location::new(format!("{usual}-{}", uuid::Uuid::new_v4().simple())),
                    None => usual,
                }
            }
        };
        let version = self
            .properties
            .remove(FORMAT_VERSION)
            .map_or(Ok(FormatVersion::V2), |text| format_version(&text))?;
        let spec = self.spec()?;
        let order = SortOrder { order_id: (!self.sort_fields.is_empty()).into(), fields: self.sort_fields };
        let builder = TableMetadataBuilder::new(
            self.schema,
            spec,
            order,
            location.to_string(),
            version,
            self.properties,
        )?;
        let table = Table::new(TableState::staged(name, builder.build()?.metadata), catalog, environment);
        check_properties(&table, table.metadata().properties())?;
        Ok(table)
    }
}
