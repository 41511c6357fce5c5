//! Keeps literals meaning what they say.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::arrow::datatypes::DECIMAL128_MAX_PRECISION;
use datafusion::sql::sqlparser::ast::*;
use iceberg::spec::{PrimitiveType, SchemaRef, Type};

use super::context::UUID_FUNCTION;
use super::nodes::call;

/// `schemas` are those of the tables that `node` uses.
pub(super) fn keep_exact(node: &mut impl VisitMut, schemas: &[SchemaRef]) {
    let (mut uuids, mut others) = (HashSet::new(), HashSet::new());
    for field in schemas.iter().flat_map(|schema| schema.field_id_to_fields().values()) {
        let names =
            if *field.field_type == Type::Primitive(PrimitiveType::Uuid) { &mut uuids } else { &mut others };
        names.insert(field.name.to_lowercase());
    }
    let uuid_columns = &uuids - &others;
    let _ = visit_expressions_mut(node, |expr| {
        keep_digits(expr);
        spell_uuids(expr, &uuid_columns);
        ControlFlow::<()>::Continue(())
    });
}

/// DataFusion reads a number with a point as a double. One that a double cannot hold becomes a decimal.
fn keep_digits(expr: &mut Expr) {
    let Expr::Value(ValueWithSpan { value: Value::Number(number, _), .. }) = expr else { return };
    let significant = |number: &str| number.replace('.', "").trim_matches('0').to_owned();
    let loses_digits =
        || number.parse::<f64>().is_ok_and(|double| significant(&double.to_string()) != significant(number));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let precision = whole.trim_start_matches('0').len() + fraction.len();
    let is_plain = number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if number.parse::<u64>().is_err()
        && is_plain
        && precision <= DECIMAL128_MAX_PRECISION.into()
        && loses_digits()
    {
        let data_type =
            DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision as u64, fraction.len() as i64));
        let value = Value::SingleQuotedString(number.clone()).into();
        *expr = Expr::TypedString(TypedString { data_type, value, uses_odbc_syntax: false });
    }
}

/// A uuid is read as lower-case text, so what is cast to one or compared with one is spelt so too.
fn spell_uuids(expr: &mut Expr, columns: &HashSet<String>) {
    let is_column = |expr: &Expr| match expr {
        Expr::Identifier(name) => columns.contains(&name.value.to_lowercase()),
        Expr::CompoundIdentifier(path) => {
            path.last().is_some_and(|name| columns.contains(&name.value.to_lowercase()))
        }
        _ => false,
    };
    let respell = |value: &mut Expr| {
        if let Expr::Value(ValueWithSpan {
            value: Value::SingleQuotedString(_) | Value::Placeholder(_),
            ..
        }) = value
        {
            *value = call(UUID_FUNCTION, value.clone());
        }
    };
    match expr {
        Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon,
            expr: text,
            data_type: DataType::Uuid,
            ..
        } => {
            *expr = call(UUID_FUNCTION, *text.clone());
        }
        Expr::TypedString(TypedString { data_type: DataType::Uuid, value, .. }) => {
            *expr = call(UUID_FUNCTION, Expr::Value(value.clone()));
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::NotEq, right }
            if is_column(left) || is_column(right) =>
        {
            [left, right].into_iter().for_each(|operand| respell(operand));
        }
        Expr::InList { expr, list, .. } if is_column(expr) => list.iter_mut().for_each(respell),
        _ => {}
    }
}
