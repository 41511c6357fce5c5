//! MERGE: a join of target and source, and for each row the first clause that holds.

use bergsql_syntax::{MergeAction, MergeClause, Name, When};
use bergsql_table::Spelling;
use bergsql_table::change::Command;
use datafusion::logical_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{
    self, Join, JoinConstraint, JoinOperator, SelectItem, TableFactor, TableWithJoins,
};
use itertools::Itertools;

use super::scope::{alone, select};
use super::{Assignments, Changed, Scope, own};
use crate::error::{At, Error, Kind, Result};
use crate::plan::Planner;
use crate::plan::insert::{positions_of, row};
use crate::scan::ADDRESS;
use crate::sql::{Alias, check_width, is_default, last_word, qualifier, table_alias};

/// True in every source row, and so null where the join found none.
const IN_SOURCE: &str = "in_source#";
/// The number of the clause that acts on a row.
const CLAUSE: &str = "clause#";

impl Planner {
    pub(super) async fn merged_rows(
        &mut self,
        scope: &Scope<'_>,
        source: &TableFactor,
        on: &ast::Expr,
        clauses: &[MergeClause],
    ) -> Result<Changed> {
        let acts = |when| {
            clauses.iter().any(|clause| clause.when == when && clause.action.value != MergeAction::Nothing)
        };
        let (keeps_source, keeps_target) = (acts(When::NotMatched), acts(When::NotMatchedBySource));
        let alias = self.tell_apart(scope, source).await?;
        let (source, on) = (
            if keeps_target { marked(source, alias)? } else { source.clone() },
            JoinConstraint::On(on.clone()),
        );
        let join_operator = match (keeps_source, keeps_target) {
            (false, false) => JoinOperator::Inner(on),
            (true, false) => JoinOperator::RightOuter(on),
            (false, true) => JoinOperator::LeftOuter(on),
            (true, true) => JoinOperator::FullOuter(on),
        };
        let both = TableWithJoins {
            relation: scope.target(),
            joins: vec![Join { relation: source.clone(), global: false, join_operator }],
        };
        let (mut guards, mut new_rows) = (Vec::new(), Vec::new());
        for (number, clause) in clauses.iter().enumerate().filter(|(_, clause)| acts(clause.when)) {
            // A clause sees only the sides that have a row, so a name that both have is not ambiguous in it.
            let from = match clause.when {
                When::Matched => both.clone(),
                When::NotMatched => alone(source.clone()),
                When::NotMatchedBySource => alone(scope.target()),
            };
            let (guard, values) = self.clause(scope, clause, from).await?;
            let number = lit(number as i32);
            guards.push((
                clause.when,
                guard,
                if clause.action.value == MergeAction::Nothing { none() } else { number.clone() },
            ));
            new_rows.extend(values.map(|values| (number, values)));
        }
        let first_of = |when| {
            case(
                guards
                    .iter()
                    .filter(|(of, ..)| *of == when)
                    .map(|(_, guard, number)| (guard.clone(), number.clone())),
                none(),
            )
        };
        let sides =
            [(keeps_source, ADDRESS, When::NotMatched), (keeps_target, IN_SOURCE, When::NotMatchedBySource)];
        let unmatched = sides
            .into_iter()
            .filter(|(is_kept, ..)| *is_kept)
            .map(|(_, mark, when)| (own(mark).is_null(), first_of(when)));
        let (joined, _) = self.plan_in(scope, vec![both], None, Vec::new()).await?;
        let columns = joined.schema().columns().into_iter().map(Expr::Column).chain([case(
            unmatched,
            first_of(When::Matched),
        )
        .alias(CLAUSE)]);
        let rows =
            LogicalPlanBuilder::from(joined).project(columns)?.filter(own(CLAUSE).is_not_null())?.build()?;

        let is_clause = |number: &Expr| own(CLAUSE).eq(number.clone());
        let column = |position: usize| match &new_rows[..] {
            // A CASE also keeps a value from being worked out, and failing, for rows of other clauses.
            [(_, only)] if clauses.len() == 1 => only[position].clone(),
            all => Expr::Case(Case::new(
                None,
                all.iter()
                    .map(|(number, values)| (is_clause(number).into(), values[position].clone().into()))
                    .collect(),
                None,
            )),
        };
        let values = new_rows.first().map(|(_, first)| (0..first.len()).map(column).collect());
        let is_written =
            new_rows.iter().map(|(number, _)| is_clause(number)).reduce(Expr::or).unwrap_or(lit(false));
        let may_repeat = clauses
            .iter()
            .filter(|clause| clause.when == When::Matched)
            .all(|clause| clause.guard.is_none() && clause.action.value == MergeAction::Delete);
        Ok(Changed { rows, values, is_written, may_repeat, command: Command::Merge })
    }

    /// Settles what target and source go by, for each clause is planned apart. Returns the source's name.
    async fn tell_apart(&mut self, scope: &Scope<'_>, source: &TableFactor) -> Result<Option<ast::Ident>> {
        let Some(parts) = qualifier(source) else { return Ok(None) };
        let (source, target) = (Name::from(&ast::ObjectName::from(parts)), &scope.change.target);
        let (_, target_name) = self.versioned_table(&target.name).await?;
        let is_shared =
            target.alias.as_ref().map_or(last_word(&target_name), |alias| alias.value.to_lowercase())
                == last_word(&source);
        let alias = if is_shared { Alias::whole(&source) } else { Alias::last(&source) };
        self.aliases =
            Vec::from_iter(is_shared.then(|| Alias::whole(&target_name)).into_iter().chain([alias.clone()]));
        Ok(Some(alias.ident))
    }

    /// The guard of `clause`, and the row that it writes if it writes one.
    async fn clause(
        &mut self,
        scope: &Scope<'_>,
        clause: &MergeClause,
        from: TableWithJoins,
    ) -> Result<(Expr, Option<Vec<Expr>>)> {
        let fields = scope.table.schema().as_struct().fields();
        let (mut assignments, mut positions) = (None, Vec::new());
        let mut expressions = match &clause.action.value {
            MergeAction::Update(written) => {
                assignments.insert(Assignments::new(self, scope, written)?).expressions()
            }
            MergeAction::Insert { columns, values } => {
                let named = columns
                    .iter()
                    .map(|name| {
                        scope.unqualified(&name.parts).iter().exactly_one().map_err(|_| whole_column(name))
                    })
                    .collect::<Result<Vec<_>>>()?;
                let all = if columns.is_empty() {
                    (0..fields.len()).collect()
                } else {
                    positions_of(named, fields)?
                };
                check_width(values.len(), all.len()).at(clause.action.position)?;
                let given = all.into_iter().zip(values).filter(|(_, value)| !is_default(value));
                let expect = |(position, value): (usize, &ast::Expr)| {
                    self.expect_value(value, &fields[position].field_type);
                    positions.push(position);
                    value.clone()
                };
                given.map(expect).collect()
            }
            _ => Vec::new(),
        };
        expressions.extend(clause.guard.clone());
        let (rows, mut planned) = self.plan_in(scope, vec![from], None, expressions).await?;
        let guard = clause.guard.as_ref().and_then(|_| planned.pop()).unwrap_or(lit(true));
        let values = match (&clause.action.value, assignments) {
            (_, Some(assignments)) => assignments.row(scope, &rows, planned)?,
            (MergeAction::Insert { .. }, _) => row(fields, &positions, planned)?,
            (MergeAction::UpdateAll | MergeAction::InsertAll, _) => row(
                fields,
                &(0..fields.len()).collect_vec(),
                by_name(scope, &rows).at(clause.action.position)?,
            )?,
            _ => return Ok((guard, None)),
        };
        Ok((guard, Some(values)))
    }
}

fn none() -> Expr {
    lit(datafusion::scalar::ScalarValue::Int32(None))
}

fn case(branches: impl Iterator<Item = (Expr, Expr)>, otherwise: Expr) -> Expr {
    let branches = branches.map(|(when, then)| (Box::new(when), Box::new(then))).collect_vec();
    if branches.is_empty() {
        otherwise
    } else {
        Expr::Case(Case::new(None, branches, Some(otherwise.into())))
    }
}

fn whole_column(name: &Name) -> Error {
    Error::new(Kind::InvalidQuery, format!("INSERT takes whole columns of the target, and {name} is not one"))
        .at(name.position())
}

/// For each of the target's columns, the source's of that name.
fn by_name(scope: &Scope, rows: &LogicalPlan) -> Result<Vec<Expr>> {
    let target = rows
        .schema()
        .qualified_field_with_unqualified_name(ADDRESS)
        .ok()
        .map(|(relation, _)| relation.cloned());
    let source = rows
        .schema()
        .columns()
        .into_iter()
        .filter(|column| Some(&column.relation) != target.as_ref())
        .collect_vec();
    let find = |name: &String| {
        let position = Spelling { text: name.clone(), exact: false }
            .find(source.iter().map(|column| column.name.as_str()))?;
        let missing = || {
            Error::new(Kind::NoSuchColumn, format!("* needs a column \"{name}\" in the source"))
                .with_hint("list the columns instead".to_owned())
        };
        position.map(|position| Expr::Column(source[position].clone())).ok_or_else(missing)
    };
    scope.table.schema().as_struct().fields().iter().map(|field| find(&field.name)).collect()
}

/// `source` under `name`, with the column [`IN_SOURCE`].
fn marked(source: &TableFactor, name: Option<ast::Ident>) -> Result<TableFactor> {
    let mark = SelectItem::ExprWithAlias {
        expr: ast::Expr::value(ast::Value::Boolean(true)),
        alias: ast::Ident::with_quote('"', IN_SOURCE),
    };
    let name = name.unwrap_or_else(|| ast::Ident::with_quote('"', "source#"));
    let subquery =
        select(vec![SelectItem::Wildcard(Default::default()), mark], vec![alone(source.clone())], None)?;
    Ok(TableFactor::Derived { lateral: false, subquery, alias: Some(table_alias(name)), sample: None })
}
