//! The functions of Postgres that clients call. They run a row at a time, on few rows.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bergsql_syntax::parse_name;
use datafusion::arrow::datatypes::{DataType, IntervalUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};

use super::directory::{Directory, Relation};
use super::rows::SYSTEM_SCHEMAS;
use super::shape::Shape;
use super::types::{self, PostgresType};
use super::values::{format, like_escape, literal, quoted, scale_interval, time_format};
use crate::error::{Error, Kind, Result};
use crate::names::no_such_table;
use crate::settings::SEARCH_PATH;
use crate::{Role, SERVER_VERSION};
use Returns::*;

#[derive(Debug, Clone, Copy)]
enum Returns {
    Text,
    Texts,
    Bool,
    Int,
    Long,
    Oid,
    Interval,
}

type Body = fn(&Call) -> Result<ScalarValue>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Function {
    pub name: &'static str,
    returns: Returns,
    pub needs_listing: bool,
    body: Body,
}

const NULL: Body = |_| Ok(ScalarValue::Null);
const TRUE: Body = |_| Ok(true.into());

/// Each row has the names that share a body.
#[rustfmt::skip]
const PLAIN: &[(&str, Returns, Body)] = &[
    ("version", Text, |_| Ok(format!("PostgreSQL {SERVER_VERSION} on {}, 64-bit", std::env::consts::ARCH).into())),
    ("current_database current_catalog", Text, |call| Ok(call.directory.catalog.name().into())),
    ("current_user session_user pg_get_userbyid", Text, |call| Ok(call.directory.session.presence.user_name().into())),
    ("current_schema", Text, |call| Ok(ScalarValue::Utf8(call.schema()))),
    ("current_schemas", Texts, |call| Ok(list(call.flag(0).then(|| SYSTEM_SCHEMAS[0].1.into()).into_iter().chain(call.schema())))),
    ("current_setting", Text, current_setting),
    ("set_config", Text, set_config),
    ("pg_backend_pid", Int, |call| Ok(call.directory.session.presence.pid.into())),
    ("pg_cancel_backend", Bool, cancel),
    ("pg_is_in_recovery pg_is_other_temp_schema pg_relation_is_publishable", Bool, |_| Ok(false.into())),
    ("pg_my_temp_schema", Oid, |_| Ok(0.into())),
    ("pg_encoding_to_char pg_client_encoding getdatabaseencoding", Text, |_| Ok("UTF8".into())),
    ("format_type regtype_name", Text, format_type),
    ("to_regtype regtype", Oid, |call| Ok(call.oid(0).or_else(|| type_oid(&call.text(0)?)).into())),
    ("regproc", Oid, |call| Ok(call.oid(0).or_else(|| Some(types::routines().find(|(_, name)| Some(name) == call.text(0).map(unqualified).as_ref())?.0)).into())),
    ("regproc_name", Text, |call| Ok(types::routines().find(|(oid, _)| Some(*oid) == call.oid(0)).map_or("-".into(), |(_, name)| name).into())),
    ("quote_ident", Text, |call| Ok(ScalarValue::Utf8(call.text(0).map(|name| quoted(&name))))),
    ("quote_literal", Text, |call| Ok(ScalarValue::Utf8(call.text(0).map(|text| literal(&text))))),
    ("parse_ident", Texts, |call| Ok(list(parse_name(&call.text(0).unwrap_or_default())?.parts.iter().map(crate::plan::folded)))),
    ("format", Text, format),
    ("like_escape", Text, like_escape),
    ("time_format", Text, time_format),
    ("scale_interval", Interval, scale_interval),
    ("pg_size_pretty", Text, |call| Ok(ScalarValue::Utf8(call.text(0).and_then(|bytes| Some(bytesize::ByteSize(bytes.parse().ok()?).to_string()))))),
    ("pg_type_is_visible pg_function_is_visible pg_collation_is_visible has_schema_privilege has_database_privilege pg_has_role", Bool, TRUE),
    // These describe what we do not have, or what would take a load of every table.
    ("obj_description col_description shobj_description pg_get_expr pg_get_indexdef pg_get_constraintdef pg_get_viewdef \
      pg_get_ruledef pg_get_triggerdef pg_get_partkeydef pg_get_serial_sequence pg_get_function_arguments \
      pg_get_function_identity_arguments pg_get_function_result pg_tablespace_location pg_advisory_unlock_all", Text, NULL),
    ("pg_table_size pg_relation_size pg_indexes_size pg_total_relation_size pg_database_size pg_stat_get_numscans", Long, NULL),
];

#[rustfmt::skip]
const ON_LISTING: &[(&str, Returns, Body)] = &[
    ("to_regclass", Oid, |call| Ok(call.relation_oid(0).into())),
    ("regclass", Oid, regclass),
    ("regclass_name", Text, regclass_name),
    ("to_regnamespace regnamespace", Oid, |call| Ok(call.oid(0).or_else(|| Some(call.schemas().find(|(_, name)| Some(name) == call.text(0).as_ref())?.0)).into())),
    ("regnamespace_name", Text, |call| Ok(ScalarValue::Utf8(call.schemas().find(|(oid, _)| Some(*oid) == call.oid(0)).map(|(_, name)| name)))),
    ("pg_table_is_visible", Bool, |call| Ok(call.relation(0).map(|relation| call.directory.is_visible(relation)).into())),
    ("has_table_privilege has_any_column_privilege", Bool, has_privilege),
];

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        [(PLAIN, false), (ON_LISTING, true)].into_iter().find_map(|(table, needs_listing)| {
            table.iter().find_map(|&(names, returns, body)| {
                let name = names.split(' ').find(|own| own.eq_ignore_ascii_case(name))?;
                Some(Self { name, returns, needs_listing, body })
            })
        })
    }

    pub fn bound_to(self, directory: Arc<Directory>) -> Arc<ScalarUDF> {
        let has_effect = ["set_config", "pg_cancel_backend"].contains(&self.name);
        let volatility = if has_effect { Volatility::Volatile } else { Volatility::Stable };
        let signature =
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], volatility);
        Arc::new(Bound { function: self, directory, signature }.into())
    }
}

#[derive(Debug)]
struct Bound {
    function: Function,
    directory: Arc<Directory>,
    signature: Signature,
}

impl PartialEq for Bound {
    fn eq(&self, other: &Self) -> bool {
        self.function.name == other.function.name
    }
}

impl Eq for Bound {}

impl Hash for Bound {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.function.name.hash(state);
    }
}

impl ScalarUDFImpl for Bound {
    fn name(&self) -> &str {
        self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(match self.function.returns {
            Text => DataType::Utf8,
            Texts => DataType::new_list(DataType::Utf8, true),
            Bool => DataType::Boolean,
            Int => DataType::Int32,
            Long => DataType::Int64,
            Oid => DataType::UInt32,
            Interval => DataType::Interval(IntervalUnit::MonthDayNano),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let kind = call.return_type();
        let run = |row| {
            let argument = |value: &ColumnarValue| match value {
                ColumnarValue::Array(column) => ScalarValue::try_from_array(column, row),
                ColumnarValue::Scalar(value) => Ok(value.clone()),
            };
            let arguments = call.args.iter().map(argument).collect::<Result<_, _>>()?;
            (self.function.body)(&Call { directory: &self.directory, arguments })?.cast_to(kind)
        };
        Ok(match call.number_rows {
            0 => datafusion::arrow::array::new_empty_array(kind).into(),
            rows => ScalarValue::iter_to_array((0..rows).map(run).collect::<Result<Vec<_>, _>>()?)?.into(),
        })
    }
}

pub(super) struct Call<'a> {
    directory: &'a Directory,
    pub arguments: Vec<ScalarValue>,
}

impl Call<'_> {
    pub fn text(&self, position: usize) -> Option<String> {
        self.arguments.get(position).filter(|value| !value.is_null()).map(ToString::to_string)
    }

    fn flag(&self, position: usize) -> bool {
        self.text(position).is_some_and(|text| text.starts_with('t'))
    }

    fn oid(&self, position: usize) -> Option<u32> {
        self.text(position)?.parse().ok()
    }

    fn schema(&self) -> Option<String> {
        self.directory.session.defaults().namespace.map(|namespace| namespace.to_string())
    }

    fn schemas(&self) -> impl Iterator<Item = (u32, String)> {
        let own = self.directory.listed().into_iter().flat_map(|listing| &listing.namespaces);
        SYSTEM_SCHEMAS
            .map(|(oid, name)| (oid, name.into()))
            .into_iter()
            .chain(own.map(|(oid, name)| (*oid, name.to_string())))
    }

    /// The argument is an oid or a name.
    fn relation_oid(&self, position: usize) -> Option<u32> {
        self.oid(position).or_else(|| {
            let name = parse_name(&self.text(position)?).ok()?;
            let (last, levels) = name.parts.split_last()?;
            let schema = Vec::from_iter(levels.iter().map(|level| &*level.value)).join(".");
            let is_it = |relation: &&Relation| {
                (relation.name.name == last.value
                    || !last.quoted && relation.name.name.eq_ignore_ascii_case(&last.value))
                    && if levels.is_empty() {
                        self.directory.is_visible(relation)
                    } else {
                        relation.name.namespace.to_string() == schema
                    }
            };
            let own = || Some(self.directory.listed()?.relations.iter().find(is_it)?.oid);
            Shape::named(&name).map(|shape| shape.oid).or_else(own)
        })
    }

    fn relation(&self, position: usize) -> Option<&Relation> {
        self.directory.relation(self.relation_oid(position)?)
    }
}

fn list(items: impl Iterator<Item = String>) -> ScalarValue {
    ScalarValue::List(ScalarValue::new_list_nullable(
        &Vec::from_iter(items.map(ScalarValue::from)),
        &DataType::Utf8,
    ))
}

fn unqualified(name: String) -> String {
    name.trim_start_matches("pg_catalog.").into()
}

fn type_oid(name: &str) -> Option<u32> {
    let known = types::named(unqualified(name.into()).trim_end_matches("[]"))?;
    Some(if name.ends_with("[]") { known.array_oid } else { known.oid })
}

fn format_type(call: &Call) -> Result<ScalarValue> {
    let modifier = call.text(1).and_then(|text| text.parse().ok()).unwrap_or(-1);
    Ok(ScalarValue::Utf8(call.oid(0).map(|oid| PostgresType { oid, modifier }.title().unwrap_or("-".into()))))
}

fn regclass(call: &Call) -> Result<ScalarValue> {
    match (call.relation_oid(0), call.text(0)) {
        (None, Some(name)) => {
            Err(no_such_table(&parse_name(&name)?).only_at(bergsql_syntax::Position::START))
        }
        (oid, _) => Ok(oid.into()),
    }
}

fn regclass_name(call: &Call) -> Result<ScalarValue> {
    let own = call.relation(0).map(|Relation { name, .. }| {
        format!("{}.{}", quoted(&name.namespace.to_string()), quoted(&name.name))
    });
    Ok(ScalarValue::Utf8(own.or_else(|| Some(Shape::with_oid(call.oid(0)?)?.name.clone())).or(call.text(0))))
}

fn has_privilege(call: &Call) -> Result<ScalarValue> {
    let last = call.arguments.len().saturating_sub(1);
    let role = if call.text(last).is_some_and(|wanted| wanted.to_lowercase().contains("select")) {
        Role::Reader
    } else {
        Role::Writer
    };
    let may = |relation: &Relation| {
        call.directory.session.may(role, &*call.directory.catalog, &relation.name.namespace)
    };
    Ok(call.relation(last.saturating_sub(1)).is_some_and(may).into())
}

fn current_setting(call: &Call) -> Result<ScalarValue> {
    match call.directory.session.setting(&call.text(0).unwrap_or_default().to_lowercase()) {
        Err(_) if call.flag(1) => Ok(ScalarValue::Null),
        value => value.map(Into::into),
    }
}

fn set_config(call: &Call) -> Result<ScalarValue> {
    let (name, value) = (call.text(0).unwrap_or_default().to_lowercase(), call.text(1).unwrap_or_default());
    if name == SEARCH_PATH || name == crate::settings::READ_ONLY {
        return Err(Error::new(
            Kind::Unsupported,
            format!("{name} is changed with SET, not with set_config"),
        ));
    }
    call.directory.session.prefer(call.flag(2), |now| now.settings.set(&name, &value)).map(|()| value.into())
}

fn cancel(call: &Call) -> Result<ScalarValue> {
    let session = &call.directory.session;
    let present = session.engine.0.roster.present();
    let Some(other) = present.iter().find(|other| call.text(0) == Some(other.pid.to_string())) else {
        return Ok(false.into());
    };
    if !session.presence.oversees(other) {
        return Err(Error::new(
            Kind::Forbidden,
            "permission denied: only an admin of * may cancel another user's statement",
        ));
    }
    other.latest().running.upgrade().inspect(|running| running.cancel.cancel());
    Ok(true.into())
}
