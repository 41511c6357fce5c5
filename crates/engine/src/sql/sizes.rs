//! Functions whose result can be any size. No pool counts it, and running out of memory ends the process.

use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature,
};

use crate::error::{Error, Kind};

/// For one batch of rows.
const MAX_BYTES: f64 = (1 << 30) as f64;
const GROWING: [&str; 7] =
    ["repeat", "lpad", "rpad", "array_repeat", "array_resize", "range", "generate_series"];

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded(Arc<ScalarUDF>, Signature);

pub(super) fn bound(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    match &mut expr {
        Expr::ScalarFunction(call)
            if GROWING.contains(&call.name()) && call.func.inner().downcast_ref::<Bounded>().is_none() =>
        {
            let kinds = call.args.iter().map(|argument| argument.get_type(schema)).collect::<Result<_>>()?;
            let signature = Signature::exact(kinds, call.func.signature().volatility);
            call.func = Arc::new(Bounded(call.func.clone(), signature).into());
            Ok(Transformed::yes(expr))
        }
        _ => Ok(Transformed::no(expr)),
    }
}

/// A count, or a time in nanoseconds.
fn amount(value: &ScalarValue) -> Option<f64> {
    const DAY: f64 = 86_400e9;
    match value {
        ScalarValue::Date32(days) => days.map(|days| f64::from(days) * DAY),
        ScalarValue::IntervalMonthDayNano(span) => span.map(|span| {
            (f64::from(span.months) * 28.0 + f64::from(span.days)) * DAY + span.nanoseconds as f64
        }),
        _ => i64::try_from(value.cast_to(&DataType::Int64).ok()?).ok().map(|count| count as f64),
    }
}

fn size_of_result(name: &str, arguments: &[ScalarValue]) -> Option<f64> {
    let number = |position: usize| amount(arguments.get(position)?);
    let size_of = |value: &ScalarValue| match value.try_as_str() {
        Some(text) => text.map(str::len),
        None if value.data_type().is_nested() => {
            value.to_array().ok().map(|array| array.get_buffer_memory_size())
        }
        None => Some(8),
    };
    Some(match (name, arguments) {
        ("range" | "generate_series", [_]) => 8.0 * number(0)?,
        ("range" | "generate_series", _) => {
            8.0 * (number(1)? - number(0)?) / number(2).filter(|step| *step != 0.0).unwrap_or(1.0)
        }
        ("repeat" | "array_repeat", [item, _]) | ("array_resize", [_, _, item]) => {
            size_of(item)?.max(1) as f64 * number(1)?
        }
        ("array_resize", _) => 8.0 * number(1)?,
        _ => number(1)?,
    })
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, kinds: &[DataType]) -> Result<DataType> {
        self.0.return_type(kinds)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (columns, mut bytes) = (ColumnarValue::values_to_arrays(&call.args)?, 0.0);
        for row in 0..columns.first().map_or(0, Array::len) {
            let arguments = columns
                .iter()
                .map(|column| ScalarValue::try_from_array(column, row))
                .collect::<Result<Vec<_>>>()?;
            bytes += size_of_result(self.name(), &arguments).unwrap_or(0.0).max(0.0);
        }
        match bytes > MAX_BYTES {
            true => {
                Err(Error::new(Kind::TooLarge, format!("{} would make more than 1 GiB at once", self.name()))
                    .into())
            }
            false => self.0.invoke_with_args(call),
        }
    }
}
