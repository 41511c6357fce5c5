//! The engine's configuration, from flags and `bergsql.toml`.
//!
//! Any value may be a secret, so errors here name keys and lines and never values.

use std::path::Path;
use std::{env, fs};

use bergsql_engine::Config;
use toml::{Table, Value};

use crate::arguments::Arguments;
use crate::failure::{Failure, Result};

const DEFAULT_FILE: &str = "bergsql.toml";

/// What `-P` configures when nothing names a catalog.
const DEFAULT_CATALOG: &str = "lake";

pub fn load(arguments: &Arguments) -> Result<Config> {
    let mut config = Config {
        memory_limit: arguments.memory_limit,
        threads: arguments.threads.map(usize::from),
        spill_dir: arguments.spill_dir.clone(),
        read_only: arguments.read_only,
        ..Config::default()
    };
    // Whoever names a warehouse means that one, whatever file lies in the working folder.
    let found = Some(Path::new(DEFAULT_FILE)).filter(|path| arguments.warehouse.is_none() && path.exists());
    if let Some(path) = arguments.config.as_deref().or(found) {
        let text = fs::read_to_string(path)
            .map_err(|error| Failure::because(format!("cannot read {}", path.display()), error))?;
        apply_file(&mut config, &text).map_err(|problem| Failure::because(path.display(), problem))?;
    }
    apply_properties(&mut config, &arguments.properties.pairs)?;
    if let Some(warehouse) = &arguments.warehouse {
        if !config.catalogs.is_empty() {
            return Err(Failure::Usage(
                "--warehouse cannot be combined with catalogs from --config or -P".into(),
            ));
        }
        config.warehouse = warehouse.clone();
    }
    Ok(config)
}

fn apply_file(config: &mut Config, text: &str) -> std::result::Result<(), String> {
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        format!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })?;
    for (key, value) in &table {
        match (key.as_str(), value) {
            ("default-catalog", _) => config.default_catalog = Some(scalar(key, value)?),
            ("catalog", Value::Table(catalogs)) => {
                for (name, catalog) in catalogs {
                    let catalog =
                        catalog.as_table().ok_or(format!("put {name} under a heading [catalog.NAME]"))?;
                    config.catalogs.insert(name.clone(), flatten("", catalog)?.into_iter().collect());
                }
            }
            _ => {
                return Err(format!(
                    "unknown key {key}; expected default-catalog or a heading [catalog.NAME]"
                ));
            }
        }
    }
    Ok(())
}

/// TOML reads `s3.region` as a table within a table, and Iceberg as one key.
fn flatten(prefix: &str, table: &Table) -> std::result::Result<Vec<(String, String)>, String> {
    let mut properties = Vec::new();
    for (key, value) in table {
        let key = format!("{prefix}{key}");
        match value {
            Value::Table(inner) => properties.extend(flatten(&format!("{key}."), inner)?),
            _ => properties.push((key.clone(), scalar(&key, value)?)),
        }
    }
    Ok(properties)
}

fn scalar(key: &str, value: &Value) -> std::result::Result<String, String> {
    match value {
        Value::String(text) => expand(text).map_err(|problem| format!("{key}: {problem}")),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => Err(format!("{key} must be a string, a number or a boolean")),
    }
}

/// Replaces each `${NAME}` by that environment variable.
fn expand(mut text: &str) -> std::result::Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let (name, after) = rest.split_once('}').ok_or("${ is never closed")?;
        let value = env::var(name).map_err(|_| format!("the environment variable {name} is not set"))?;
        expanded.extend([before, &value]);
        text = after;
    }
    Ok(expanded + text)
}

fn apply_properties(config: &mut Config, arguments: &[String]) -> Result<()> {
    let mut unaddressed = Vec::new();
    for argument in arguments {
        let pair = argument.split_once('=').filter(|(key, _)| !key.is_empty());
        let (key, value) = pair.ok_or(Failure::Usage("-P takes KEY=VALUE".into()))?;
        if key == "default-catalog" {
            config.default_catalog = Some(value.to_owned());
        } else if let Some((catalog, key)) =
            key.strip_prefix("catalog.").and_then(|rest| rest.split_once('.'))
        {
            config.catalogs.entry(catalog.to_owned()).or_default().insert(key.to_owned(), value.to_owned());
        } else {
            unaddressed.push((key.to_owned(), value.to_owned()));
        }
    }
    let Some((key, _)) = unaddressed.first() else { return Ok(()) };
    let mut names = config.catalogs.keys();
    let catalog = match (&config.default_catalog, names.next(), names.next()) {
        (Some(name), ..) | (None, Some(name), None) => name.clone(),
        (None, None, _) => DEFAULT_CATALOG.to_owned(),
        _ => {
            return Err(Failure::Usage(format!(
                "-P {key} could mean several catalogs; write catalog.NAME.{key}"
            )));
        }
    };
    config.catalogs.entry(catalog).or_default().extend(unaddressed);
    Ok(())
}
