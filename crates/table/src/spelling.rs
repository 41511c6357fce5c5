//! How a name that a user wrote finds the name that is stored.

use std::fmt;

use itertools::Itertools;

use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct Spelling {
    pub text: String,
    /// True for a quoted name.
    pub exact: bool,
}

impl Spelling {
    /// The position of the name that is spelt just so, or else of the one that differs only in case.
    pub fn find<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Option<usize>> {
        let lower = self.text.to_lowercase();
        let alike =
            names.into_iter().enumerate().filter(|(_, name)| name.to_lowercase() == lower).collect_vec();
        match (alike.iter().find(|(_, name)| *name == self.text), &alike[..]) {
            (Some((position, _)), _) => Ok(Some(*position)),
            (None, []) => Ok(None),
            (None, _) if self.exact => Ok(None),
            (None, [(position, _)]) => Ok(Some(*position)),
            (None, several) => Err(Error::invalid_with_hint(
                format!(
                    "{self} could mean {}",
                    several.iter().map(|(_, name)| format!("\"{name}\"")).join(" or ")
                ),
                "put the one you mean in double quotes",
            )),
        }
    }
}

impl fmt::Display for Spelling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
