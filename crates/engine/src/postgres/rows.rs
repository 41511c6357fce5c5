//! The rows of the system relations that have any.

use bergsql_datafile::sql_field;
use datafusion::common::ScalarValue;
use iceberg::spec::NestedFieldRef;

use super::directory::{Directory, Relation};
use super::shape::{Row, Shape};
use super::types::{ARRAY_ROUTINES, KNOWN, Known, PostgresType, marked, routines};
use crate::error::Result;
use crate::presence::Presence;
use crate::sql::UTC;
use crate::{Role, Settings};

pub(super) const SYSTEM_SCHEMAS: [(u32, &str); 2] = [(11, "pg_catalog"), (13_000, "information_schema")];
/// The user owns everything.
pub(super) const OWNER: u32 = 10;
const TABLESPACE: u32 = 1663;
/// Words of ours that standard SQL lacks.
const KEYWORDS: [&str; 7] = ["explain", "ilike", "limit", "offset", "optimize", "tblproperties", "vacuum"];
const UTF8: i32 = 6;

pub(super) const ATTRIBUTES: &str = "pg_attribute";
pub(super) const COLUMNS: &str = "information_schema.columns";
const FILLED: &[&str] = &[
    ATTRIBUTES,
    COLUMNS,
    "pg_class",
    "pg_database",
    "pg_get_keywords",
    "pg_namespace",
    "pg_proc",
    "pg_roles",
    "pg_settings",
    "pg_stat_activity",
    "pg_tables",
    "pg_tablespace",
    "pg_timezone_names",
    "pg_type",
    "pg_user",
    "pg_views",
    "information_schema.character_sets",
    "information_schema.schemata",
    "information_schema.tables",
];

macro_rules! row {
    ($($column:ident: $value:expr),* $(,)?) => { vec![$((stringify!($column), ScalarValue::from($value))),*] };
}

pub(super) fn is_always_empty(shape: &Shape) -> bool {
    !FILLED.contains(&&*shape.name)
}

/// All but those with a row for each column.
pub(super) async fn rows(shape: &Shape, directory: &Directory) -> Result<Vec<Row>> {
    let (session, database) = (&directory.session, directory.catalog.name());
    let user = session.presence.user_name();
    Ok(match &*shape.name {
        "pg_database" => {
            let visible = session.engine.0.catalogs.iter().filter(|catalog| session.may_see(&***catalog, &Default::default()));
            let describe = |name| row![oid: directory.oid(&[name]), datname: name, datdba: OWNER, encoding: UTF8, datallowconn: true,
                datconnlimit: -1, dattablespace: TABLESPACE, datlocprovider: "c", datcollate: "C", datctype: "C"];
            visible.map(|catalog| describe(catalog.name())).collect()
        }
        "pg_namespace" | "information_schema.schemata" => {
            let own = directory.namespaces().await?.into_iter().map(|(oid, namespace)| (oid, namespace.to_string()));
            let describe = |(oid, name): (u32, String)| row![oid: oid, nspname: &*name, nspowner: OWNER,
                catalog_name: database, schema_name: &*name, schema_owner: user];
            SYSTEM_SCHEMAS.map(|(oid, name)| (oid, name.into())).into_iter().chain(own).map(describe).collect()
        }
        "pg_class" | "pg_tables" | "pg_views" | "information_schema.tables" => {
            let left_out = if shape.name == "pg_tables" { Some(true) } else { (shape.name == "pg_views").then_some(false) };
            let relations = directory.listing().await?.relations.iter().filter(|relation| Some(relation.is_view) != left_out);
            relations.map(|relation| relation_row(relation, directory)).collect()
        }
        "pg_get_keywords" => KEYWORDS.map(|word| row![word: word, catcode: "U", catdesc: "unreserved"]).into(),
        "pg_tablespace" => vec![row![oid: TABLESPACE, spcname: "pg_default", spcowner: OWNER]],
        "pg_type" => KNOWN.iter().flat_map(type_rows).collect(),
        "pg_proc" => routines().map(|(oid, name)| row![oid: oid, proname: name, pronamespace: SYSTEM_SCHEMAS[0].0, proowner: OWNER, prokind: "f"]).collect(),
        "pg_roles" | "pg_user" => vec![row![oid: OWNER, rolname: user, rolinherit: true, rolcanlogin: true, rolconnlimit: -1, usesysid: OWNER, usename: user]],
        "pg_settings" => {
            let describe = |name| Ok(row![name: name, setting: session.setting(name)?, context: "user", vartype: "string", source: "session"]);
            Settings::names().map(describe).collect::<Result<_>>()?
        }
        "pg_stat_activity" => {
            let present = session.engine.0.roster.present();
            present.iter().filter(|other| session.presence.oversees(other)).map(|other| activity_row(other)).collect()
        }
        "pg_timezone_names" => chrono_tz::TZ_VARIANTS.iter().map(|zone| row![name: zone.name()]).collect(),
        "information_schema.character_sets" => vec![row![character_set_name: "UTF8", form_of_use: "UTF8", default_collate_catalog: database]],
        _ => Vec::new(),
    })
}

fn yes_or_no(is_so: bool) -> &'static str {
    if is_so { "YES" } else { "NO" }
}

/// What identifies a relation in the rows of its columns.
pub(super) fn key_row(Relation { oid, name, .. }: &Relation, directory: &Directory) -> Row {
    row![attrelid: *oid, table_catalog: directory.catalog.name(), table_schema: name.namespace.to_string(), table_name: &*name.name]
}

fn relation_row(relation: &Relation, directory: &Directory) -> Row {
    let (Relation { oid, namespace_oid, name, is_view }, session) = (relation, &directory.session);
    let (user, is_writable) = (
        session.presence.user_name(),
        !is_view && session.may(Role::Writer, &*directory.catalog, &name.namespace),
    );
    let mut row = key_row(relation, directory);
    row.extend(row![oid: *oid, relname: &*name.name, relnamespace: *namespace_oid, relowner: OWNER, reltuples: -1_f32,
        relkind: if *is_view { "v" } else { "r" }, relpersistence: "p", relispopulated: true, relreplident: "d",
        schemaname: name.namespace.to_string(), tablename: &*name.name, tableowner: user, viewname: &*name.name, viewowner: user,
        table_type: if *is_view { "VIEW" } else { "BASE TABLE" }, is_insertable_into: yes_or_no(is_writable), is_typed: "NO"]);
    row
}

pub(super) fn column_row(mut key: Row, field: &NestedFieldRef, position: i16) -> Row {
    let kind = PostgresType::of(&marked(sql_field(field), &field.field_type));
    let Some((known, is_array)) = kind.known() else { return key };
    key.extend(row![attname: &*field.name, atttypid: kind.oid, attlen: kind.size(), attnum: position, atttypmod: kind.modifier,
        attndims: i32::from(is_array), attnotnull: field.required, attislocal: true, attstorage: "p", attalign: "i", attstattarget: -1,
        column_name: &*field.name, ordinal_position: i32::from(position), is_nullable: yes_or_no(!field.required),
        data_type: if is_array { "ARRAY" } else { known.title }, udt_schema: SYSTEM_SCHEMAS[0].1,
        udt_name: format!("{}{}", if is_array { "_" } else { "" }, known.name), dtd_identifier: position.to_string(),
        is_self_referencing: "NO", is_identity: "NO", is_generated: "NEVER", is_updatable: "YES"]);
    key.extend(match (known.name, kind.digits()) {
        _ if is_array => Vec::new(),
        (_, Some((precision, scale))) => {
            row![numeric_precision: precision, numeric_precision_radix: 10, numeric_scale: scale]
        }
        ("int4" | "int8", _) => {
            row![numeric_precision: i32::from(known.size) * 8, numeric_precision_radix: 2, numeric_scale: 0]
        }
        ("float4", _) => row![numeric_precision: f32::MANTISSA_DIGITS, numeric_precision_radix: 2],
        ("float8", _) => row![numeric_precision: f64::MANTISSA_DIGITS, numeric_precision_radix: 2],
        ("time" | "timestamp" | "timestamptz", _) => row![datetime_precision: 6],
        _ => Vec::new(),
    });
    key
}

/// The type, and the type of its arrays.
fn type_rows(known: &Known) -> [Row; 2] {
    let plain = row![oid: known.oid, typname: known.name, typlen: known.size, typcategory: known.category, typarray: known.array_oid];
    let array = row![oid: known.array_oid, typname: format!("_{}", known.name), typlen: -1_i16, typcategory: "A", typelem: known.oid];
    [(plain, known.routines), (array, ARRAY_ROUTINES)].map(|(mut row, (_, [input, output, receive, send]))| {
        row.extend(row![typnamespace: SYSTEM_SCHEMAS[0].0, typowner: OWNER, typtype: "b", typisdefined: true, typdelim: ",", typtypmod: -1,
            typalign: "i", typstorage: "p", typinput: input, typoutput: output, typreceive: receive, typsend: send]);
        row
    })
}

fn activity_row(presence: &Presence) -> Row {
    let latest = presence.latest().clone();
    let (running, instant) =
        (latest.running.upgrade(), |ms: Option<i64>| ScalarValue::TimestampMillisecond(ms, Some(UTC.into())));
    let state = match (&running, latest.is_in_transaction) {
        (Some(_), _) => "active",
        (None, true) => "idle in transaction",
        (None, false) => "idle",
    };
    let mut row = row![datname: latest.catalog, pid: presence.pid, usename: presence.user_name(), application_name: latest.application,
        backend_start: instant(Some(presence.since_ms)), query_start: instant(latest.since_ms), state: state, query: latest.text];
    if let Some(client) = presence.client {
        row.extend(row![client_addr: client.ip().to_string(), client_port: client.port()]);
    }
    if let Some(progress) = running.and_then(|running| running.activity.progress()) {
        row.extend(row![stage: progress.stage, progress_done: progress.done, progress_total: Some(progress.total).filter(|total| *total > 0),
            progress_unit: format!("{:?}", progress.unit).to_lowercase()]);
    }
    row
}
