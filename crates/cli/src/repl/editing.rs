//! What the line editor asks of us: completions, colours, and whether a statement is whole.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use arrow::array::AsArray;
use bergsql_engine::Session;
use bergsql_syntax::{Class, is_complete, outline, parse_name};
use console::style;
use rustyline::completion::{Completer, extract_word};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper, Hinter};
use tokio::runtime::Handle;

use super::help::{self, KEYWORDS};

/// After these only a table makes sense.
const BEFORE_TABLE: &[&str] = &["TABLE", "INTO", "\\d", "\\d+"];
/// After these a table usually stands.
const NAMING_TABLE: &[&str] = &["TABLE", "INTO", "FROM", "JOIN", "UPDATE", "USING", "OPTIMIZE"];
/// A slow catalog must not freeze the prompt.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Helper, Hinter)]
pub struct Editing {
    pub runtime: Handle,
    pub session: Session,
}

fn is_one_of(words: &[&str], word: &str) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

impl Editing {
    /// Asked for at each Tab, so that start-up reads nothing and new tables show. A catalog that cannot be
    /// read is reported by the next statement.
    async fn names(&self, text: &str) -> (Vec<String>, Vec<String>) {
        let words = Vec::from_iter(
            text.split(|c: char| c.is_whitespace() || "(),;".contains(c)).filter(|word| !word.is_empty()),
        );
        let mut columns = Vec::new();
        for table in words
            .windows(2)
            .filter(|pair| is_one_of(NAMING_TABLE, pair[0]))
            .filter_map(|pair| parse_name(pair[1]).ok())
        {
            for batch in self.session.sql(&format!("DESCRIBE TABLE {table}")).await.unwrap_or_default() {
                columns.extend(batch.column(0).as_string::<i32>().iter().flatten().map(String::from));
            }
        }
        (self.session.table_names().await.unwrap_or_default(), columns)
    }
}

impl Completer for Editing {
    type Candidate = String;

    fn complete(&self, text: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        let names = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, self.names(text)).await });
        let (tables, columns) = names.unwrap_or_default();
        Ok(candidates(text, cursor, &tables, &columns))
    }
}

fn candidates(text: &str, cursor: usize, tables: &[String], columns: &[String]) -> (usize, Vec<String>) {
    let (start, typed) = extract_word(text, cursor, None, |c| !c.is_alphanumeric() && c != '_' && c != '.');
    let previous = text[..start].split_whitespace().next_back().unwrap_or_default();
    let mut words = BTreeSet::new();
    if is_one_of(&["CALL"], previous) {
        words.extend(help::procedures().map(|procedure| format!("system.{procedure}")));
    } else if is_one_of(BEFORE_TABLE, previous) || text[..start].ends_with('\'') {
        words.extend(tables.iter().cloned());
    } else if is_one_of(&["FROM", "JOIN"], previous) {
        words.extend(tables.iter().cloned().chain(help::table_functions().map(String::from)));
    } else {
        words.extend(tables.iter().cloned());
        let is_lower_case = typed.starts_with(char::is_lowercase);
        words.extend(
            KEYWORDS.iter().map(|word| if is_lower_case { word.to_lowercase() } else { word.to_string() }),
        );
        let alias = typed.rfind('.').map_or("", |dot| &typed[..=dot]);
        words.extend(
            columns
                .iter()
                .filter(|_| !is_one_of(NAMING_TABLE, previous))
                .map(|column| format!("{alias}{column}")),
        );
    }
    let typed = typed.to_lowercase();
    let fits = |word: &str| word.to_lowercase().starts_with(&typed);
    // Where nothing starts so, the last part of a name brings the rest with it.
    let is_by_last_part = !words.iter().any(|word| fits(word));
    words.retain(|word| fits(word.rsplit('.').next().filter(|_| is_by_last_part).unwrap_or(word)));
    (start, words.into_iter().collect())
}

impl Highlighter for Editing {
    fn highlight<'l>(&self, text: &'l str, _: usize) -> Cow<'l, str> {
        let (mut coloured, mut end) = (String::new(), 0);
        for (class, range) in outline(text) {
            let token = &text[range.clone()];
            coloured += &text[std::mem::replace(&mut end, range.end)..range.start];
            coloured += &match class {
                Class::Word if KEYWORDS.contains(&*token.to_uppercase()) => {
                    style(token).cyan().bold().to_string()
                }
                Class::Literal => style(token).green().to_string(),
                _ => token.into(),
            };
        }
        (coloured + &text[end..]).into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        console::colors_enabled() && kind != CmdKind::MoveCursor
    }
}

impl Validator for Editing {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let is_whole = super::command(context.input()).is_some() || is_complete(context.input());
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn completes_keywords_in_the_typed_case_and_names_where_they_fit() {
        let cases: [(&str, &[&str]); 10] = [
            ("SELECT * FROM s", &["sales.items", "sales.orders"]),
            ("SELECT * FROM or", &["sales.orders"]),
            ("CALL exp", &["system.expire_snapshots"]),
            ("opt", &["optimize"]),
            ("VACUUM t RET", &["RETAIN_LAST"]),
            ("OPTIMIZE TABLE s", &["sales.items", "sales.orders"]),
            ("SELECT 'é' FROM Sales.o", &["sales.orders"]),
            ("SELECT * FROM table_history('s", &["sales.items", "sales.orders"]),
            ("SELECT * FROM sales.items WHERE pri", &["price"]),
            ("SELECT * FROM sales.items i\nWHERE i.p", &["i.price"]),
        ];
        for (text, expected) in cases {
            let tables = ["sales.items", "sales.orders"].map(String::from);
            assert_eq!(super::candidates(text, text.len(), &tables, &["price".into()]).1, expected, "{text}");
        }
    }
}
