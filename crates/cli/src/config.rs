//! The engine's configuration, from flags and `bergsql.toml`.
//!
//! Any value may be a secret, so errors here name keys and lines and never values.

use std::path::{Path, PathBuf};
use std::{env, fs};

use bergsql_engine::{Config, Role, User};
use toml::{Table, Value};

use crate::arguments::Arguments;
use crate::failure::{Failure, Result};

const DEFAULT_FILE: &str = "bergsql.toml";

/// What `-P` configures when nothing names a catalog.
const DEFAULT_CATALOG: &str = "lake";

/// The headings `[server]` and `[user.NAME]`.
#[derive(Default)]
pub struct Server {
    pub tls_certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub allows_plaintext: bool,
    pub max_connections: Option<u32>,
    pub drain_seconds: Option<u32>,
    /// Each with their password.
    pub users: Vec<(User, String)>,
}

type Problem = String;

pub fn load(arguments: &Arguments) -> Result<(Config, Server)> {
    let (mut server, is_serving) =
        (Server::default(), matches!(arguments.command, Some(crate::arguments::Command::Serve { .. })));
    let mut config = Config {
        memory_limit: arguments.memory_limit,
        threads: arguments.threads.map(usize::from),
        spill_dir: arguments.spill_dir.clone(),
        read_only: arguments.read_only,
        dry_run: arguments.dry_run,
        favours_queries: is_serving,
        ..Config::default()
    };
    // Whoever names a warehouse means that one, whatever file lies in the working folder.
    let found = Some(Path::new(DEFAULT_FILE)).filter(|path| arguments.warehouse.is_none() && path.exists());
    if let Some(path) = arguments.config.as_deref().or(found) {
        let text = fs::read_to_string(path)
            .map_err(|error| Failure::because(format!("cannot read {}", path.display()), error))?;
        apply_file(&mut config, is_serving.then_some(&mut server), &text)
            .map_err(|problem| Failure::because(path.display(), problem))?;
        config.private_files.extend([path.into()].into_iter().chain(server.tls_key.clone()));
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
    Ok((config, server))
}

/// A script that shares the file with a server does not need the variables that hold its passwords.
fn apply_file(
    config: &mut Config,
    mut server: Option<&mut Server>,
    text: &str,
) -> std::result::Result<(), Problem> {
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
            ("server", Value::Table(settings)) => {
                server.iter_mut().try_for_each(|server| apply_server(config, server, settings))?
            }
            ("user", Value::Table(users)) => {
                if let Some(server) = &mut server {
                    server.users = users
                        .iter()
                        .map(|(name, settings)| {
                            user(name, settings).map_err(|problem| format!("[user.{name}]: {problem}"))
                        })
                        .collect::<std::result::Result<_, _>>()?;
                }
            }
            _ => {
                return Err(format!(
                    "unknown key {key}; expected default-catalog, or a heading [catalog.NAME], [server] or [user.NAME]"
                ));
            }
        }
    }
    Ok(())
}

fn apply_server(
    config: &mut Config,
    server: &mut Server,
    settings: &Table,
) -> std::result::Result<(), Problem> {
    for (key, value) in settings {
        let number = |least| {
            let number = scalar(key, value)?.parse().ok().filter(|number| *number >= least);
            number.map(Some).ok_or(format!("{key} must be a whole number of at least {least}"))
        };
        match key.as_str() {
            "tls-certificate" => server.tls_certificate = Some(scalar(key, value)?.into()),
            "tls-key" => server.tls_key = Some(scalar(key, value)?.into()),
            "allow-plaintext" => {
                server.allows_plaintext =
                    scalar(key, value)?.parse().map_err(|_| format!("{key} must be true or false"))?
            }
            "max-connections" => server.max_connections = number(1)?,
            "drain-seconds" => server.drain_seconds = number(0)?,
            "locations" => config.locations = list(key, value)?,
            _ => {
                return Err(format!(
                    "unknown key {key} under [server]; the keys are tls-certificate, tls-key, allow-plaintext, max-connections, drain-seconds and locations"
                ));
            }
        }
    }
    Ok(())
}

fn user(name: &str, settings: &Value) -> std::result::Result<(User, String), Problem> {
    let (mut user, mut password) = (User::new(name), String::new());
    for (key, value) in settings.as_table().ok_or(format!("put {name} under a heading [user.NAME]"))? {
        let role =
            [Role::Reader, Role::Writer, Role::Admin].into_iter().find(|role| role.to_string() == *key);
        match role {
            Some(role) => {
                user = list(key, value)?
                    .iter()
                    .try_fold(user, |user, scope| user.grant(role, scope))
                    .map_err(|error| error.to_string())?
            }
            None if key == "password" => password = scalar(key, value)?,
            None => {
                return Err(format!("unknown key {key}; the keys are password, reader, writer and admin"));
            }
        }
    }
    if password.is_empty() { Err("it needs a password".into()) } else { Ok((user, password)) }
}

/// One value is a list of one. An empty one would stand for the working folder.
fn list(key: &str, value: &Value) -> std::result::Result<Vec<String>, Problem> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let filled = |item| {
        Some(scalar(key, item)?).filter(|text| !text.is_empty()).ok_or(format!("{key} has an empty entry"))
    };
    items.iter().map(filled).collect()
}

/// TOML reads `s3.region` as a table within a table, and Iceberg as one key.
fn flatten(prefix: &str, table: &Table) -> std::result::Result<Vec<(String, String)>, Problem> {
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

fn scalar(key: &str, value: &Value) -> std::result::Result<String, Problem> {
    match value {
        Value::String(text) => expand(text).map_err(|problem| format!("{key}: {problem}")),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => Err(format!("{key} must be a string, a number or a boolean")),
    }
}

/// Replaces each `${NAME}` by that environment variable.
fn expand(mut text: &str) -> std::result::Result<String, Problem> {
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
