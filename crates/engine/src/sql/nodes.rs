//! Small pieces of sqlparser's trees, for the statements that are planned as queries.

use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::tokenizer::{Location, Span};

pub(crate) fn ident(written: &bergsql_syntax::Ident) -> Ident {
    let start = Location::new(written.position.line as u64, written.position.column as u64);
    Ident {
        value: written.value.clone(),
        quote_style: written.quoted.then_some('"'),
        span: Span::new(start, start),
    }
}

pub(crate) fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

pub(crate) fn table_alias(name: Ident) -> TableAlias {
    TableAlias { explicit: true, name, columns: Vec::new(), at: None }
}

pub(crate) fn table_factor(name: ObjectName, alias: Option<Ident>) -> TableFactor {
    TableFactor::Table {
        name,
        alias: alias.map(table_alias),
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

/// What stands before the name of one of the relation's columns, if the relation has a name.
pub(crate) fn qualifier(relation: &TableFactor) -> Option<Vec<Ident>> {
    match relation {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. }
        | TableFactor::NestedJoin { alias: Some(alias), .. } => Some(vec![alias.name.clone()]),
        TableFactor::Table { name, args: None, .. } => {
            Some(name.0.iter().filter_map(|part| part.as_ident().cloned()).collect())
        }
        _ => None,
    }
}

pub(super) fn call(function: &str, argument: Expr) -> Expr {
    let args = vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))];
    Expr::Function(Function {
        name: vec![Ident::with_quote('"', function)].into(),
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        parameters: FunctionArguments::None,
        uses_odbc_syntax: false,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

pub(crate) fn last_word(name: &ObjectName) -> String {
    name.0.last().and_then(ObjectNamePart::as_ident).map(|last| last.value.to_lowercase()).unwrap_or_default()
}

pub(crate) fn function_name(call: &Function) -> String {
    last_word(&call.name)
}

pub(crate) fn arguments(call: &Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &call.args else { return Vec::new() };
    list.args
        .iter()
        .filter_map(|argument| {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument { Some(expr) } else { None }
        })
        .collect()
}
