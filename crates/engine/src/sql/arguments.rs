//! The expressions in maintenance statements: option values, timestamps and filters.

use bergsql_syntax::Argument;
use datafusion::arrow::datatypes::{DataType, IntervalUnit, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast;

use super::context::{Context, Tables, simplify};
use super::convert::with_seconds;
use super::{identifiers, instant_type, literals};
use crate::error::{At, Error, Kind, Result};
use crate::plan::Planner;

const MEGABYTE: f64 = (1 << 20) as f64;

impl Planner {
    /// Notes the parameters in `arguments`. One that is a whole argument is a `kind`.
    pub(crate) fn expect_arguments<const N: usize>(
        &mut self,
        arguments: [&Option<Argument>; N],
        kind: &DataType,
    ) {
        for argument in arguments.into_iter().flatten() {
            self.expect_parameter(&argument.value, Some(kind));
            self.count_parameters(&argument.value);
        }
    }

    fn planned(&self, expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let provider =
            Context { state: &self.datafusion, tables: &Tables::new(), functions: &[], target: &[] };
        Ok(SqlToRel::new(&provider).sql_to_expr(expr, schema, &mut self.planner_context())?)
    }

    pub(super) fn type_of(&self, constant: ast::Expr) -> Option<DataType> {
        self.planned(constant, &DFSchema::empty()).ok()?.get_type(&DFSchema::empty()).ok()
    }

    fn expression(&mut self, expr: &ast::Expr, schema: &DFSchema) -> Result<Expr> {
        self.count_parameters(expr);
        let planned = self.planned(expr.clone(), schema)?;
        let values = self.parameter_values(self.parameters.as_deref().unwrap_or_default())?;
        let bound = planned.transform(|expr| {
            let Expr::Placeholder(placeholder) = &expr else { return Ok(Transformed::no(expr)) };
            let value = placeholder.id[1..].parse::<usize>().ok().and_then(|number| values.get(number - 1));
            Ok(value.map_or(Transformed::no(expr), |value| Transformed::yes(lit(value.clone()))))
        })?;
        Ok(simplify(&self.datafusion, bound.data, schema)?)
    }

    pub(crate) fn constant(&mut self, argument: &Argument) -> Result<ScalarValue> {
        let schema = DFSchema::empty();
        let evaluate = |this: &mut Self| {
            let mut written = argument.value.clone();
            literals::keep_exact(&mut written, &[]);
            let expr = this.expression(&written, &schema)?;
            let one_row = datafusion::arrow::array::RecordBatch::new_empty(schema.inner().clone());
            match this.datafusion.create_physical_expr(expr, &schema)?.evaluate(&one_row)? {
                datafusion::logical_expr::ColumnarValue::Scalar(value) => Ok(value),
                _ => Err(Error::new(Kind::InvalidOption, format!("{} is not a constant", argument.value))),
            }
        };
        evaluate(self).at(argument.position)
    }

    /// A condition on the rows of a table with `schema`.
    pub(crate) fn predicate(&mut self, argument: &Argument, schema: SchemaRef) -> Result<Expr> {
        let mut written = argument.value.clone();
        identifiers::respell(&mut written, [("", schema.clone())].into_iter());
        literals::keep_exact(&mut written, &self.schemas);
        let schema = DFSchema::try_from(schema)?;
        let predicate = self.expression(&written, &schema).at(argument.position)?;
        if !matches!(predicate.get_type(&schema)?, DataType::Boolean | DataType::Null)
            || predicate.is_volatile()
        {
            return Err(invalid("the filter", argument, "a condition on the table's columns"));
        }
        self.datafusion.create_physical_expr(predicate.clone(), &schema).at(argument.position)?;
        Ok(predicate)
    }

    /// Evaluates an option, if it is given. `read` returns `None` for a value that is not `expected`.
    pub(crate) fn option<T>(
        &mut self,
        name: &str,
        argument: &Option<Argument>,
        expected: &str,
        read: impl FnOnce(ScalarValue) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(argument) = argument else { return Ok(None) };
        read(self.constant(argument)?).map(Some).ok_or_else(|| invalid(name, argument, expected))
    }

    pub(crate) fn count(&mut self, name: &str, argument: &Option<Argument>) -> Result<Option<u64>> {
        self.option(name, argument, "a whole number, 1 or more", |value| whole(&value))
    }

    /// In bytes.
    pub(crate) fn megabytes(
        &mut self,
        name: &str,
        argument: &Option<Argument>,
        may_be_zero: bool,
    ) -> Result<Option<u64>> {
        let expected =
            if may_be_zero { "a number from 0 to 1,000,000" } else { "a number from 0.001 to 1,000,000" };
        let range = if may_be_zero { 0.0 } else { 0.001 }..=1e6;
        self.option(name, argument, expected, |value| {
            number(&value).filter(|size| range.contains(size)).map(|size| (size * MEGABYTE) as u64)
        })
    }

    pub(crate) fn bytes(&mut self, name: &str, argument: &Option<Argument>) -> Result<Option<u64>> {
        self.option(name, argument, "a number of bytes, or a size such as '10GB'", |value| {
            whole(&value).or_else(|| Some(value.try_as_str()??.parse::<bytesize::ByteSize>().ok()?.as_u64()))
        })
    }

    pub(crate) fn flag(&mut self, name: &str, argument: &Option<Argument>) -> Result<Option<bool>> {
        self.option(name, argument, "true or false", |value| {
            value.to_string().trim().to_lowercase().parse().ok()
        })
    }

    pub(crate) fn ratio(&mut self, name: &str, argument: &Option<Argument>) -> Result<Option<f64>> {
        self.option(name, argument, "a number from 0 to 1", |value| {
            number(&value).filter(|ratio| (0.0..=1.0).contains(ratio))
        })
    }

    /// As in Spark, a word in double quotes is text here too.
    pub(crate) fn text(&mut self, name: &str, argument: &Option<Argument>) -> Result<Option<String>> {
        match argument.as_ref().map(|argument| &argument.value) {
            Some(ast::Expr::Identifier(word)) if word.quote_style == Some('"') => {
                Ok(Some(word.value.clone()))
            }
            _ => self.option(name, argument, "text in single quotes", |value| {
                Some(value.try_as_str()??.to_owned())
            }),
        }
    }

    /// In milliseconds.
    pub(crate) fn duration(&mut self, name: &str, argument: &Option<Argument>) -> Result<Option<u64>> {
        self.option(name, argument, "a length of time such as '10 minutes' or INTERVAL '7 days'", |value| {
            milliseconds(&value)
        })
    }

    /// Since 1970.
    pub(crate) fn micros(&mut self, name: &str, argument: &Argument) -> Result<i64> {
        let value = self.constant(argument)?;
        let value =
            value.try_as_str().flatten().and_then(with_seconds).map_or(value.clone(), ScalarValue::from);
        let is_instant = value.data_type().is_string()
            || matches!(value.data_type(), DataType::Timestamp(..) | DataType::Date32);
        match value.cast_to(&instant_type()) {
            Ok(ScalarValue::TimestampMicrosecond(Some(micros), _)) if is_instant => Ok(micros),
            _ => Err(invalid(
                name,
                argument,
                "a timestamp such as '2024-03-01 12:00:00' or now() - INTERVAL '7 days'",
            )),
        }
    }

    /// In milliseconds since 1970, rounded up so that whatever was before it still is.
    pub(crate) fn instant(&mut self, name: &str, argument: &Option<Argument>) -> Result<Option<i64>> {
        argument
            .as_ref()
            .map(|argument| Ok(self.micros(name, argument)?.saturating_add(999).div_euclid(1000)))
            .transpose()
    }
}

/// Reads a length of time such as `10s` or `5 minutes`.
pub fn duration(text: &str) -> Option<std::time::Duration> {
    milliseconds(&text.into()).map(std::time::Duration::from_millis)
}

pub(crate) fn milliseconds(value: &ScalarValue) -> Option<u64> {
    // A bare number has no unit, and a month no fixed length.
    let interval = value
        .cast_to(&DataType::Interval(IntervalUnit::MonthDayNano))
        .ok()
        .filter(|_| number(value).is_none())?;
    let ScalarValue::IntervalMonthDayNano(Some(span)) = interval else { return None };
    (i64::from(span.days) * 86_400_000 + span.nanoseconds / 1_000_000)
        .try_into()
        .ok()
        .filter(|_| span.months == 0)
}

fn invalid(name: &str, argument: &Argument, expected: &str) -> Error {
    Error::new(Kind::InvalidOption, format!("{name} must be {expected}, not {}", argument.value))
        .at(argument.position)
}

fn number(value: &ScalarValue) -> Option<f64> {
    match value.cast_to(&DataType::Float64).ok()? {
        ScalarValue::Float64(number) if value.data_type() != DataType::Boolean => number,
        _ => None,
    }
}

fn whole(value: &ScalarValue) -> Option<u64> {
    number(value).filter(|number| *number >= 1.0 && number.fract() == 0.0).map(|number| number as u64)
}
