//! A call's arguments, by the names of its procedure's parameters.

use std::collections::HashMap;

use bergsql_syntax::{Argument, Call, Caller, Located, Name};
use datafusion::arrow::array::Array;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Value};

use super::Procedure;
use crate::error::{Error, Kind, Result, did_you_mean};
use crate::names::name_in;
use crate::plan::Planner;

pub(super) struct Arguments<'a> {
    pub call: &'a Call,
    values: HashMap<String, Argument>,
}

fn invalid(problem: String, argument: &Argument) -> Error {
    Error::new(Kind::InvalidOption, problem).at(argument.position)
}

impl<'a> Arguments<'a> {
    pub fn bind(call: &'a Call, procedure: &Procedure) -> Result<Self> {
        let ((parameters, required), mut values) = (procedure.parameters, HashMap::new());
        for (position, (name, argument)) in call.arguments.iter().enumerate() {
            let name = name
                .as_ref()
                .map(|name| name.value.to_lowercase())
                .or(parameters.get(position).map(|name| name.to_string()));
            let name = name.ok_or_else(|| {
                invalid(format!("{} takes {} arguments at most", procedure.name, parameters.len()), argument)
            })?;
            if !parameters.contains(&&*name) {
                let hint = did_you_mean(&name, parameters.iter().map(|known| known.to_string()))
                    .unwrap_or(format!("it has {}", parameters.join(", ")));
                return Err(
                    invalid(format!("{} has no argument {name}", procedure.name), argument).with_hint(hint)
                );
            }
            if values.insert(name.clone(), argument.clone()).is_some() {
                return Err(invalid(format!("argument {name} is given more than once"), argument));
            }
        }
        values.retain(
            |_, argument| !matches!(&argument.value, Expr::Value(value) if value.value == Value::Null),
        );
        match parameters[..required].iter().find(|name| !values.contains_key(**name)) {
            Some(name) => {
                Err(Error::new(Kind::InvalidOption, format!("{} needs argument {name}", procedure.name)))
            }
            None => Ok(Self { call, values }),
        }
    }

    pub fn take(&mut self, name: &str) -> Option<Argument> {
        self.values.remove(name)
    }

    /// One that [`Self::bind`] has made sure of.
    pub fn required(&self, name: &str) -> &Argument {
        &self.values[name]
    }

    /// Refuses whatever has not been taken, but for `harmless` hints that change no result.
    pub fn finish(mut self, harmless: &[&str]) -> Result<()> {
        self.values.retain(|name, _| !harmless.contains(&&**name));
        match self.values.iter().min_by_key(|(_, argument)| argument.position) {
            Some((name, argument)) => Err(Error::new(
                Kind::Unsupported,
                format!("{name} of {} is not supported", self.call.procedure),
            )
            .at(argument.position)),
            None => Ok(()),
        }
    }
}

impl Planner {
    /// The table that the argument `parameter` names, or that the statement is addressed to.
    pub(super) fn table_name(&mut self, arguments: &mut Arguments, parameter: &str) -> Result<Name> {
        let catalog = match &arguments.call.caller {
            Caller::Table { name, .. } => return Ok(name.clone()),
            Caller::System { catalog } => {
                catalog.as_ref().map(|catalog| self.session.catalog(catalog)).transpose()?
            }
        };
        let position = arguments.required(parameter).position;
        let name = name_in(&self.text(parameter, &arguments.take(parameter))?.unwrap_or_default(), position)?;
        Ok(catalog.map_or(name.clone(), |catalog| self.session.within(&catalog, name)))
    }

    /// The items of an array, or a lone value as the only one.
    pub(super) fn items(&mut self, argument: Option<Argument>) -> Result<Vec<Argument>> {
        let Some(Located { value, position }) = argument else { return Ok(Vec::new()) };
        let values = match value {
            Expr::Array(array) => array.elem,
            Expr::Value(_) => match self.constant(&Located { value: value.clone(), position })? {
                ScalarValue::List(list) => {
                    let text = |at| {
                        Ok(Expr::value(Value::SingleQuotedString(
                            ScalarValue::try_from_array(list.values(), at)?.to_string(),
                        )))
                    };
                    (0..list.values().len()).map(text).collect::<Result<_>>()?
                }
                _ => vec![value],
            },
            other => vec![other],
        };
        Ok(values.into_iter().map(|value| Located { value, position }).collect())
    }

    /// The entries of a `map(key, value, ...)`, as arguments of their own.
    pub(super) fn entries<'a>(
        &mut self,
        arguments: &mut Arguments<'a>,
        parameter: &str,
    ) -> Result<Arguments<'a>> {
        let mut entries = Arguments { call: arguments.call, values: HashMap::new() };
        let Some(argument) = arguments.take(parameter) else { return Ok(entries) };
        let usage =
            || invalid(format!("{parameter} must be keys and values, as in map('key', 'value')"), &argument);
        let Expr::Function(function) = &argument.value else { return Err(usage()) };
        let FunctionArguments::List(list) = &function.args else { return Err(usage()) };
        for pair in list.args.chunks(2) {
            let [
                FunctionArg::Unnamed(FunctionArgExpr::Expr(key)),
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)),
            ] = pair
            else {
                return Err(usage());
            };
            let located = |value: &Expr| match value {
                Expr::Identifier(word) if word.quote_style == Some('"') => Located {
                    value: Expr::value(Value::SingleQuotedString(word.value.clone())),
                    position: argument.position,
                },
                other => Located { value: other.clone(), position: argument.position },
            };
            entries
                .values
                .insert(self.text(parameter, &Some(located(key)))?.unwrap_or_default(), located(value));
        }
        Ok(entries)
    }

    pub(super) fn texts(&mut self, entries: Arguments) -> Result<HashMap<String, String>> {
        entries.values.into_iter().map(|(key, value)| Ok((key, self.constant(&value)?.to_string()))).collect()
    }
}
