//! A table that is not read as it is now goes by an alias, and DataFusion takes a column of `staging.t`
//! for one of the alias `t`. So tables that share a last name are known by the whole of it.

use std::collections::HashSet;
use std::ops::ControlFlow;

use bergsql_syntax::Name;
use datafusion::sql::sqlparser::ast::*;

use super::ident;

/// A table's name as it is written, and what its columns go by.
#[derive(Clone)]
pub(crate) struct Alias {
    pub name: Name,
    pub ident: Ident,
}

pub(crate) fn last_word(name: &Name) -> String {
    name.parts.last().map(|last| last.value.to_lowercase()).unwrap_or_default()
}

fn words(name: &Name) -> Vec<String> {
    name.parts.iter().map(|part| part.value.to_lowercase()).collect()
}

pub(super) fn is_same(one: &Name, other: &Name) -> bool {
    words(one) == words(other)
}

impl Alias {
    pub fn last(name: &Name) -> Self {
        Self { name: name.clone(), ident: ident(&name.parts[name.parts.len() - 1]) }
    }

    pub fn whole(name: &Name) -> Self {
        match name.parts.len() {
            1 => Self::last(name),
            _ => Self { name: name.clone(), ident: Ident::with_quote('"', words(name).join(".")) },
        }
    }

    /// How many of `parts` spell the name, with or without its catalog, and whether just as it was written.
    fn spelt_by(&self, parts: &[Ident]) -> Option<(bool, usize)> {
        let (name, parts) =
            (words(&self.name), Vec::from_iter(parts.iter().map(|part| part.value.to_lowercase())));
        let forms = [(0, 0), (1, 0), (0, 1)].map(|(extra, short)| (extra, &name[short..]));
        let (extra, form) = forms.into_iter().find(|(extra, form)| {
            form.len() > 1 && parts.get(*extra..).is_some_and(|rest| rest.starts_with(form))
        })?;
        Some((extra == 0 && form.len() == name.len(), extra + form.len()))
    }
}

/// The words that stand between a namespace and a column somewhere in `query`.
pub(super) fn qualified(query: &Query) -> HashSet<String> {
    let mut found = HashSet::new();
    let _ = visit_expressions(query, |expr| {
        if let Expr::CompoundIdentifier(parts) = expr {
            found.extend(parts.iter().rev().skip(1).rev().skip(1).map(|part| part.value.to_lowercase()));
        }
        ControlFlow::<()>::Continue(())
    });
    found
}

/// Has the columns of each table go by its alias.
pub(super) struct Requalify(pub Vec<Alias>);

impl Requalify {
    /// `after` words follow the table's name.
    fn shorten(&self, parts: &mut Vec<Ident>, after: usize) {
        let before = &parts[..parts.len().saturating_sub(after)];
        let spelt = self.0.iter().filter_map(|alias| Some((alias.spelt_by(before)?, alias)));
        if let Some(((_, count), alias)) = spelt.max_by_key(|(fit, _)| *fit) {
            parts.splice(..count, [alias.ident.clone()]);
        }
    }
}

impl VisitorMut for Requalify {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::CompoundIdentifier(parts) = expr {
            self.shorten(parts, 1);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for item in &mut select.projection {
            if let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) = item
            {
                let mut parts = name.0.iter().filter_map(ObjectNamePart::as_ident).cloned().collect();
                self.shorten(&mut parts, 0);
                *name = parts.into();
            }
        }
        ControlFlow::Continue(())
    }
}
