//! Names of namespaces and tables within one catalog.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The levels of a namespace, outermost first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Serialize, Deserialize)]
pub struct Namespace(pub Vec<String>);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub namespace: Namespace,
    pub name: String,
}

impl Namespace {
    pub fn is_child_of(&self, parent: &Self) -> bool {
        self.0.split_last().is_some_and(|(_, above)| above == parent.0)
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace, self.name)
    }
}
