//! The Postgres session settings that clients send and ask for. A value that would change results,
//! and that we would not honour, is refused.

use std::collections::BTreeMap;

use crate::error::{Error, Kind, Result, did_you_mean};

/// The Postgres version whose protocol and manners we follow, and then our own.
pub const SERVER_VERSION: &str = concat!("16.0 (bergsql ", env!("CARGO_PKG_VERSION"), ")");

enum Accepts {
    Anything,
    /// These spellings of the default, in lower case.
    Only(&'static [&'static str]),
    /// The default, or this.
    Or(&'static str),
}

use Accepts::{Anything, Only, Or};

pub(crate) const OVERWRITE_MODE: &str = "partition_overwrite_mode";
/// Trino's lower limits on a `retention_threshold`.
pub(crate) const EXPIRY_FLOOR: &str = "expire_snapshots_min_retention";
pub(crate) const ORPHAN_FLOOR: &str = "remove_orphan_files_min_retention";

const SETTINGS: [(&str, &str, Accepts); 22] = [
    ("application_name", "", Anything),
    ("bytea_output", "hex", Only(&[])),
    ("client_encoding", "UTF8", Only(&["utf-8", "unicode"])),
    ("client_min_messages", "notice", Anything),
    ("datestyle", "ISO, MDY", Only(&["iso", "iso, ymd", "iso, dmy"])),
    ("default_transaction_isolation", "repeatable read", Only(&["read committed"])),
    (EXPIRY_FLOOR, "0s", Anything),
    ("extra_float_digits", "1", Anything),
    ("idle_in_transaction_session_timeout", "0", Only(&[])),
    ("integer_datetimes", "on", Only(&[])),
    ("intervalstyle", "postgres", Only(&[])),
    ("lock_timeout", "0", Anything),
    ("max_identifier_length", "255", Only(&[])),
    (OVERWRITE_MODE, "static", Or("dynamic")),
    (ORPHAN_FLOOR, "24h", Anything),
    ("server_encoding", "UTF8", Only(&[])),
    ("server_version", SERVER_VERSION, Only(&[])),
    ("server_version_num", "160000", Only(&[])),
    ("standard_conforming_strings", "on", Only(&["true"])),
    ("statement_timeout", "0", Only(&[])),
    ("timezone", "UTC", Only(&["etc/utc", "gmt", "+00:00", "0"])),
    ("transaction_isolation", "repeatable read", Only(&["read committed"])),
];

/// The values that differ from the defaults.
#[derive(Debug, Default, Clone)]
pub(crate) struct Settings(BTreeMap<&'static str, String>);

fn find(name: &str) -> Result<&'static (&'static str, &'static str, Accepts)> {
    let name = match name.split_once('.') {
        Some(("spark", "sql.sources.partitionoverwritemode")) => OVERWRITE_MODE,
        // Trino puts a catalog's name first.
        Some((_, of_catalog)) if of_catalog.ends_with("_min_retention") => of_catalog,
        _ => name,
    };
    SETTINGS.iter().find(|(known, ..)| *known == name).ok_or_else(|| {
        let hint = did_you_mean(name, SETTINGS.iter().map(|(known, ..)| known.to_string()));
        Error::new(Kind::NoSuchSetting, format!("setting {name} does not exist")).with_hint(hint)
    })
}

impl Settings {
    /// `None` goes back to the default.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        match (find(name)?, value) {
            ((name, ..), None) => drop(self.0.remove(name)),
            ((name, _, Anything), Some(value)) => drop(self.0.insert(name, value.into())),
            ((name, default, Or(other)), Some(value)) => {
                match [default, other].iter().find(|word| word.eq_ignore_ascii_case(value)) {
                    Some(word) => drop(self.0.insert(name, word.to_string())),
                    None => {
                        return Err(Error::new(
                            Kind::InvalidOption,
                            format!("setting {name} must be '{default}' or '{other}'"),
                        ));
                    }
                }
            }
            ((_, default, Only(others)), Some(value)) => {
                if !others.iter().chain([default]).any(|accepted| accepted.eq_ignore_ascii_case(value)) {
                    return Err(Error::new(
                        Kind::Unsupported,
                        format!("setting {name} can only be '{default}'"),
                    ));
                }
            }
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<String> {
        find(name).map(|(name, default, _)| self.0.get(name).map_or(*default, String::as_str).into())
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        SETTINGS.iter().map(|(name, ..)| *name)
    }
}
