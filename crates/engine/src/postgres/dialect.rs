//! Rewrites what Postgres has and DataFusion spells otherwise.
//!
//! A query that names no system relation gets only what is safe anywhere: qualified functions, casts,
//! collations and escapes.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use bergsql_syntax::Name;
use datafusion::sql::sqlparser::ast::*;

use super::emptiness;
use super::functions::Function as SystemFunction;
use super::shape::Shape;
use crate::sql::nodes::{arguments, function_name, last_word};

const NAMED_OIDS: [&str; 4] = ["regclass", "regtype", "regproc", "regnamespace"];
const ROUTINE_COLUMNS: [&str; 4] = ["typinput", "typoutput", "typreceive", "typsend"];

pub(super) fn names_system_relation(query: &Query) -> bool {
    let stop = |name: &ObjectName| {
        Shape::named(&Name::from(name)).map_or(ControlFlow::Continue(()), ControlFlow::Break)
    };
    visit_relations(query, stop).is_break()
}

/// Returns the system functions that the query calls.
pub(super) fn translate(query: &mut Query, is_system: bool) -> Vec<SystemFunction> {
    let mut translator = Translator { is_system, depth: 0, functions: HashMap::new() };
    let _ = VisitMut::visit(query, &mut translator);
    translator.functions.into_values().collect()
}

struct Translator {
    is_system: bool,
    depth: usize,
    functions: HashMap<&'static str, SystemFunction>,
}

pub(super) fn null() -> Expr {
    Expr::value(Value::Null)
}

/// `pattern` has `a` and `b` where the operands go.
pub(super) fn parsed(pattern: &str, operands: &[&Expr]) -> Expr {
    let mut expr = bergsql_syntax::parse_expression(pattern).unwrap_or_else(|_| null());
    let _ = visit_expressions_mut(&mut expr, |part| {
        if let Expr::Identifier(word) = part
            && let Some((_, operand)) = ["a", "b"].iter().zip(operands).find(|(name, _)| word.value == **name)
        {
            *part = (*operand).clone();
        }
        ControlFlow::<()>::Continue(())
    });
    expr
}

fn unqualify(name: &mut ObjectName) {
    if let [ObjectNamePart::Identifier(schema), _] = &name.0[..]
        && ["pg_catalog", "information_schema"].contains(&&*schema.value.to_lowercase())
    {
        name.0.remove(0);
    }
}

fn column_of(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(column) => Some(column),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    }
}

/// What Postgres calls a column that has no alias.
fn column_name(expr: &Expr) -> Ident {
    match expr {
        Expr::Cast { expr, .. } | Expr::Nested(expr) | Expr::Collate { expr, .. } => column_name(expr),
        Expr::Function(call) => Ident::new(function_name(call)),
        Expr::Case { .. } => Ident::with_quote('"', "case"),
        other => column_of(other).cloned().unwrap_or(Ident::with_quote('"', "?column?")),
    }
}

/// `'{a,"b c"}'` as an array.
fn array_literal(expr: &Expr) -> Option<Expr> {
    let Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text), .. }) = expr else { return None };
    let items =
        text.strip_prefix('{')?.strip_suffix('}').filter(|items| !items.contains(['"', '\\', '{']))?;
    let item = |item: &str| {
        if item.eq_ignore_ascii_case("null") {
            null()
        } else {
            Expr::value(Value::SingleQuotedString(item.into()))
        }
    };
    Some(Expr::Array(Array {
        elem: items.split(',').map(str::trim).filter(|item| !item.is_empty()).map(item).collect(),
        named: true,
    }))
}

impl Translator {
    fn call(&mut self, name: &str, operands: &[&Expr]) -> Expr {
        self.functions.extend(SystemFunction::named(name).map(|function| (function.name, function)));
        parsed(&format!("{name}({})", ["a", "b"][..operands.len()].join(", ")), operands)
    }

    /// A `regclass` and its kin are oids that print as names.
    fn printed(&mut self, expr: &Expr) -> Option<Expr> {
        let kind = match expr {
            Expr::Nested(inner) => return self.printed(inner),
            Expr::Function(call) => {
                NAMED_OIDS.into_iter().find(|kind| function_name(call).trim_start_matches("to_") == *kind)?
            }
            _ => column_of(expr)
                .filter(|column| self.is_system && ROUTINE_COLUMNS.contains(&&*column.value.to_lowercase()))
                .map(|_| "regproc")?,
        };
        Some(self.call(&format!("{kind}_name"), &[expr]))
    }

    fn cast(&mut self, operand: &Expr, to: &DataType) -> Option<Expr> {
        let name = match to {
            DataType::Custom(name, _) => last_word(name),
            other => other.to_string().to_lowercase(),
        };
        let operand = match &*name {
            kind if NAMED_OIDS.contains(&kind) => return Some(self.call(kind, &[operand])),
            "text" | "varchar" | "name" => return self.printed(operand),
            _ if matches!(to, DataType::Array(_)) => array_literal(operand)?,
            _ => return None,
        };
        Some(Expr::Cast {
            kind: CastKind::Cast,
            expr: operand.into(),
            data_type: to.clone(),
            array: false,
            format: None,
        })
    }

    fn function(&mut self, call: &mut Function) -> Option<Expr> {
        unqualify(&mut call.name);
        let name = function_name(call);
        if let Some(function) = SystemFunction::named(&name) {
            self.functions.insert(function.name, function);
        }
        if let ("to_char" | "to_date" | "to_timestamp", FunctionArguments::List(list)) =
            (&*name, &mut call.args)
            && let [_, FunctionArg::Unnamed(FunctionArgExpr::Expr(template))] = &mut list.args[..]
            && matches!(template, Expr::Value(text) if matches!(&text.value, Value::SingleQuotedString(text) if !text.contains('%')))
        {
            *template = self.call("time_format", &[template]);
        }
        match (&*name, &arguments(call)[..]) {
            ("user", []) if self.is_system => Some(self.call("current_user", &[])),
            ("array_upper", [array, dimension]) => {
                Some(parsed("nullif(CAST(array_length(a, b) AS BIGINT), 0)", &[array, dimension]))
            }
            ("array_lower", [array, _]) => Some(parsed("CASE WHEN array_length(a) > 0 THEN 1 END", &[array])),
            _ => None,
        }
    }

    fn replacement(&mut self, expr: &mut Expr) -> Option<Expr> {
        match expr {
            Expr::Function(call) => return self.function(call),
            Expr::Identifier(word)
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("current_schema") =>
            {
                return Some(self.call("current_schema", &[]));
            }
            Expr::Cast { expr, data_type, .. } => return self.cast(expr, data_type),
            // Both compare bytes, as we do.
            Expr::Collate { expr, collation }
                if ["default", "c", "posix"].contains(&&*last_word(collation)) =>
            {
                return Some(*expr.clone());
            }
            Expr::Like { pattern, escape_char: escape @ Some(_), .. }
            | Expr::ILike { pattern, escape_char: escape @ Some(_), .. } => {
                let escape = escape.take_if(|escape| escape.to_string() != "'\\'")?;
                **pattern = self.call("like_escape", &[pattern, &Expr::Value(escape)]);
            }
            Expr::BinaryOp { left, op: BinaryOperator::Multiply, right } => {
                let (span, factor) =
                    if matches!(**left, Expr::Interval(_)) { (left, right) } else { (right, left) };
                return matches!(**span, Expr::Interval(_))
                    .then(|| self.call("scale_interval", &[span, factor]));
            }
            Expr::TypedString(TypedString { value, .. }) if value.to_string() == "'epoch'" => {
                value.value = Value::SingleQuotedString("1970-01-01 00:00:00+00".into());
            }
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => **right = array_literal(right)?,
            _ => {}
        }
        None
    }

    /// DataFusion wants a different name for each column.
    fn name_columns(&self, select: &mut Select) {
        let mut taken = HashSet::new();
        let starred = |item: &SelectItem| match item {
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                Some(last_word(name))
            }
            _ => None,
        };
        let starred = Vec::from_iter(select.projection.iter().filter_map(starred));
        for item in &mut select.projection {
            let (expr, mut alias) = match item {
                SelectItem::ExprWithAlias { expr, alias } => (expr.clone(), alias.clone()),
                SelectItem::UnnamedExpr(expr) => (expr.clone(), column_name(expr)),
                _ => continue,
            };
            if matches!(&expr, Expr::CompoundIdentifier(parts) if starred.contains(&parts[0].value.to_lowercase()))
            {
                taken.extend(column_of(&expr).map(|column| column.value.to_lowercase()));
            }
            let is_function = matches!(&expr, Expr::Function(call) if SystemFunction::named(&function_name(call)).is_some());
            while !taken.insert(alias.value.to_lowercase()) && self.is_system {
                alias = Ident::with_quote('"', format!("{}_", alias.value));
            }
            if self.is_system || is_function {
                *item = SelectItem::ExprWithAlias { expr, alias };
            }
        }
    }
}

/// Every type of ours is a base type, so a branch for domains, composites or enums is never taken.
fn is_never_so(condition: &Expr) -> bool {
    matches!(condition, Expr::BinaryOp { left, op: BinaryOperator::Eq, right }
        if column_of(left).is_some_and(|column| column.value == "typtype")
            && matches!(&**right, Expr::Value(kind) if kind.value != Value::SingleQuotedString("b".into()) && kind.clone().into_string().is_some()))
}

fn is_ungrouped(select: &Select) -> bool {
    !emptiness::is_one_group(select)
        && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
}

/// DataFusion takes a subquery on the outer row only if it aggregates.
fn aggregate(query: &mut Query) {
    let is_bare = query.order_by.is_none()
        && query.limit_clause.as_ref().is_none_or(|limit| limit.to_string().trim() == "LIMIT 1");
    let SetExpr::Select(select) = &mut *query.body else { return };
    let is_plain = is_ungrouped(select);
    if let ([SelectItem::ExprWithAlias { expr, .. }], true) =
        (&mut select.projection[..], is_bare && is_plain)
    {
        (*expr, query.limit_clause) = (parsed("max(a)", &[expr]), None);
    }
}

/// DataFusion gives the recursive term the column names of the first term, not those of the list.
fn name_first_term(Cte { alias, query, .. }: &mut Cte) {
    let SetExpr::SetOperation { left, .. } = &mut *query.body else { return };
    let SetExpr::Select(first) = &mut **left else { return };
    let is_plain =
        |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. });
    if first.projection.iter().all(is_plain) {
        for (item, column) in first.projection.iter_mut().zip(&alias.columns) {
            if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: column.name.clone() };
            }
        }
    }
}

/// In Postgres a function in FROM has one column, named as its alias, and need not return a set.
fn as_relation(factor: &TableFactor) -> Option<TableFactor> {
    let TableFactor::Table { name, args: Some(arguments), alias: Some(alias), .. } = factor else {
        return None;
    };
    let operands = arguments.args.iter().map(|argument| {
        if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument { Some(expr) } else { None }
    });
    let value = match (&*last_word(name), &operands.collect::<Option<Vec<_>>>()?[..]) {
        ("generate_series", [first, last]) => parsed("unnest(generate_series(a, b))", &[first, last]),
        ("string_to_array", [text, separator]) => parsed("string_to_array(a, b)", &[text, separator]),
        _ => return None,
    };
    let Expr::Subquery(mut subquery) = parsed("(SELECT a)", &[&value]) else { return None };
    let SetExpr::Select(select) = &mut *subquery.body else { return None };
    let column = alias.columns.first().map_or(&alias.name, |column| &column.name).clone();
    select.projection = vec![SelectItem::ExprWithAlias { expr: value, alias: column }];
    Some(TableFactor::Derived {
        lateral: false,
        subquery,
        alias: Some(TableAlias { columns: Vec::new(), ..alias.clone() }),
        sample: None,
    })
}

/// DataFusion plans `IN (SELECT ...)` only as a condition of its own, and not inside a CASE.
fn as_array_test(part: &mut Expr) -> ControlFlow<()> {
    if let Expr::InSubquery { expr, subquery, negated: false } = part
        && subquery.limit_clause.is_none()
        && let SetExpr::Select(select) = &mut *subquery.body
        && is_ungrouped(select)
        && let [SelectItem::ExprWithAlias { expr: member, .. }] = &mut select.projection[..]
    {
        *member = parsed("array_agg(a)", &[member]);
        *part = parsed("coalesce(array_has(a, b), false)", &[&Expr::Subquery(subquery.clone()), expr]);
    }
    ControlFlow::Continue(())
}

impl VisitorMut for Translator {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        query
            .with
            .iter_mut()
            .filter(|with| with.recursive)
            .flat_map(|with| &mut with.cte_tables)
            .for_each(name_first_term);
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        if self.is_system && emptiness::gives_no_rows(&query.body) {
            query.order_by = None;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        self.name_columns(select);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if self.is_system {
            emptiness::prune(select);
        }
        for item in select.projection.iter_mut().filter(|_| self.depth == 1).collect::<Vec<_>>() {
            if let SelectItem::ExprWithAlias { expr, .. } | SelectItem::UnnamedExpr(expr) = item {
                *expr = self.printed(expr).unwrap_or(expr.clone());
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args, .. } = factor
            && args.is_some()
        {
            unqualify(name);
            args.take_if(|_| Shape::named(&Name::from(&*name)).is_some());
        }
        if let Some(relation) = as_relation(factor).filter(|_| self.is_system) {
            *factor = relation;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (true, Expr::Case { operand: None, conditions, .. }) = (self.is_system, expr) {
            conditions
                .iter_mut()
                .filter(|branch| is_never_so(&branch.condition))
                .for_each(|branch| branch.result = null());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let settled = if self.is_system { emptiness::settle(expr) } else { None };
        match (settled.or_else(|| self.replacement(expr)), &mut *expr) {
            (Some(other), _) => *expr = other,
            (None, Expr::Subquery(query)) if self.is_system => aggregate(query),
            (None, Expr::Case { .. }) if self.is_system => return visit_expressions_mut(expr, as_array_test),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
