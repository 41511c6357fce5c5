//! The Postgres session settings that clients send and ask for. A value that would change results,
//! and that we would not honour, is refused.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::error::{Error, Kind, Result, did_you_mean};
use crate::sql::UTC;

/// The Postgres version whose protocol and manners we follow, and then our own.
pub const SERVER_VERSION: &str = concat!("16.0 (bergsql ", env!("CARGO_PKG_VERSION"), ")");

enum Accepts {
    Anything,
    /// These spellings of the default, in lower case.
    Only(&'static [&'static str]),
    /// The default, or this.
    Or(&'static str),
    /// What the function can read, and how that is described.
    Readable(fn(&str) -> bool, &'static str),
}

use Accepts::{Anything, Only, Or, Readable};

pub(crate) const OVERWRITE_MODE: &str = "partition_overwrite_mode";
/// Trino's lower limits on a `retention_threshold`.
pub(crate) const EXPIRY_FLOOR: &str = "expire_snapshots_min_retention";
pub(crate) const ORPHAN_FLOOR: &str = "remove_orphan_files_min_retention";
/// Postgres's name for the default namespace.
pub(crate) const SEARCH_PATH: &str = "search_path";
pub(crate) const READ_ONLY: &str = "transaction_read_only";

const WEAKER_LEVELS: Accepts = Only(&["read committed", "read uncommitted"]);

const SETTINGS: &[(&str, &str, Accepts)] = &[
    ("application_name", "", Anything),
    ("bytea_output", "hex", Only(&[])),
    ("client_encoding", "UTF8", Only(&["utf-8", "unicode"])),
    ("client_min_messages", "notice", Anything),
    ("datestyle", "ISO, MDY", Only(&["iso", "iso, ymd", "iso, dmy"])),
    ("default_transaction_isolation", "repeatable read", WEAKER_LEVELS),
    ("default_transaction_read_only", "off", Or("on")),
    (EXPIRY_FLOOR, "0s", Anything),
    ("extra_float_digits", "1", Anything),
    ("idle_in_transaction_session_timeout", "0", Only(&[])),
    ("in_hot_standby", "off", Only(&[])),
    ("integer_datetimes", "on", Only(&[])),
    ("intervalstyle", "postgres", Only(&[])),
    ("is_superuser", "off", Only(&[])),
    ("jit", "off", Anything),
    ("lc_collate", "C", Only(&[])),
    ("lc_ctype", "C", Only(&[])),
    ("lock_timeout", "0", Anything),
    ("max_identifier_length", "255", Only(&[])),
    ("max_index_keys", "32", Only(&[])),
    (OVERWRITE_MODE, "static", Or("dynamic")),
    (ORPHAN_FLOOR, "24h", Anything),
    (SEARCH_PATH, "", Anything),
    ("server_encoding", "UTF8", Only(&[])),
    ("server_version", SERVER_VERSION, Only(&[])),
    ("server_version_num", "160000", Only(&[])),
    ("standard_conforming_strings", "on", Only(&["true"])),
    (
        "statement_timeout",
        "0",
        Readable(|text| duration(text).is_some(), "milliseconds, or a time such as '30s' or '5min'"),
    ),
    (
        "timezone",
        "UTC",
        Readable(|text| zone(text).is_some(), "a zone such as 'Europe/Berlin', or hours east of UTC"),
    ),
    ("transaction_isolation", "repeatable read", WEAKER_LEVELS),
    (READ_ONLY, "off", Or("on")),
];

/// The values that have been set.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Settings(BTreeMap<&'static str, String>);

fn find(name: &str) -> Result<&'static (&'static str, &'static str, Accepts)> {
    let name = match name.split_once('.') {
        Some(("spark", "sql.sources.partitionoverwritemode")) => OVERWRITE_MODE,
        // Trino puts a catalog's name first.
        Some((_, of_catalog)) if of_catalog.ends_with("_min_retention") => of_catalog,
        _ => name,
    };
    SETTINGS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let hint = did_you_mean(name, Settings::names().map(String::from));
        Error::new(Kind::NoSuchSetting, format!("setting {name} does not exist")).with_hint(hint)
    })
}

fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units =
        [("", 0.001), ("us", 1e-6), ("ms", 0.001), ("s", 1.0), ("min", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    let seconds = number.trim().parse::<f64>().ok()? * units.iter().find(|(name, _)| *name == unit.trim())?.1;
    Duration::try_from_secs_f64(seconds).ok().filter(|time| time.as_millis() <= i32::MAX as u128)
}

/// The zone as Arrow spells it.
fn zone(text: &str) -> Option<String> {
    if ["utc", "etc/utc", "gmt", "etc/gmt", "z"].iter().any(|name| name.eq_ignore_ascii_case(text)) {
        return Some(UTC.into());
    }
    if let Some(named) = chrono_tz::TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(text)) {
        return Some(named.name().into());
    }
    // As in Postgres, a number counts hours east, and POSIX's `GMT+02:00` or `+02:00` hours west.
    let minutes = text.parse::<f64>().ok().map(|hours| hours * 60.0).or_else(|| {
        let offset = text.trim_start_matches(char::is_alphabetic);
        let (hours, minutes) = offset.split_once(':').unwrap_or((offset, "0"));
        let (hours, minutes) = (hours.parse::<f64>().ok()?, minutes.parse::<u8>().ok()?);
        Some(-(hours * 60.0 + f64::from(minutes).copysign(hours)))
    });
    let minutes = minutes.filter(|minutes| minutes.abs() < 16.0 * 60.0)?.round() as i32;
    Some(format!(
        "{}{:02}:{:02}",
        if minutes < 0 { '-' } else { '+' },
        minutes.abs() / 60,
        minutes.abs() % 60
    ))
}

impl Settings {
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, default, accepts) = find(name)?;
        let is_spelt = |word: &&&str| word.eq_ignore_ascii_case(value);
        let refuse = |kind, wanted: &str| Err(Error::new(kind, format!("setting {name} {wanted}")));
        let kept = match accepts {
            Anything => value,
            Readable(is_readable, _) if is_readable(value) => value,
            Readable(_, form) => return refuse(Kind::InvalidOption, &format!("must be {form}")),
            Or(other) => match [default, other].into_iter().find(is_spelt) {
                Some(word) => word,
                None => return refuse(Kind::InvalidOption, &format!("must be '{default}' or '{other}'")),
            },
            Only(others) if others.iter().chain([default]).any(|word| is_spelt(&word)) => default,
            Only(_) => return refuse(Kind::Unsupported, &format!("can only be '{default}'")),
        };
        self.0.insert(name, kept.into());
        Ok(())
    }

    /// For what a client sends as it connects. Drivers send much that means nothing here, and that is let by.
    pub fn offer(&mut self, name: &str, value: &str) -> Result<()> {
        self.set(name, value)
            .or_else(|error| if error.kind == Kind::InvalidOption { Err(error) } else { Ok(()) })
    }

    pub fn get(&self, name: &str) -> Result<String> {
        find(name).map(|(name, default, _)| self.0.get(name).map_or(*default, String::as_str).into())
    }

    /// As Arrow spells it.
    pub fn time_zone(&self) -> String {
        self.0.get("timezone").and_then(|text| zone(text)).unwrap_or(UTC.into())
    }

    pub(crate) fn statement_timeout(&self) -> Option<Duration> {
        duration(self.0.get("statement_timeout")?).filter(|time| !time.is_zero())
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.0.get("default_transaction_read_only").is_some_and(|value| value == "on")
    }

    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        SETTINGS.iter().map(|(name, ..)| *name)
    }
}
