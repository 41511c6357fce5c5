//! The current version of an Iceberg view.

use serde::Deserialize;

use crate::Namespace;

#[derive(Debug, Clone)]
pub struct View {
    /// The query in each dialect that it was stored in.
    pub queries: Vec<Representation>,
    /// Set where the query's names start from another catalog than the view's own.
    pub default_catalog: Option<String>,
    pub default_namespace: Namespace,
    pub columns: Vec<iceberg::spec::NestedFieldRef>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Representation {
    #[serde(default)]
    pub dialect: String,
    #[serde(default)]
    pub sql: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct ViewMetadata {
    current_version_id: i32,
    versions: Vec<Version>,
    schemas: Vec<iceberg::spec::Schema>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Version {
    version_id: i32,
    schema_id: i32,
    representations: Vec<Representation>,
    default_catalog: Option<String>,
    #[serde(default)]
    default_namespace: Namespace,
}

impl ViewMetadata {
    pub fn current(self) -> Result<View, &'static str> {
        let version = self.versions.into_iter().find(|version| version.version_id == self.current_version_id);
        let Version { schema_id, representations, default_catalog, default_namespace, .. } =
            version.ok_or("the view lacks its current version")?;
        let schema = self.schemas.iter().find(|schema| schema.schema_id() == schema_id);
        let columns = schema.ok_or("the view lacks its schema")?.as_struct().fields().into();
        Ok(View { queries: representations, default_catalog, default_namespace, columns })
    }
}
