//! The syntax of each statement, for `\h`. Its words are also those that are completed and highlighted.

use std::collections::BTreeSet;
use std::sync::LazyLock;

/// A paragraph for each statement. Keywords are in upper case, and functions have an underscore.
const STATEMENTS: &str = include_str!("statements.txt");

pub static KEYWORDS: LazyLock<BTreeSet<&str>> =
    LazyLock::new(|| words(STATEMENTS).filter(|word| word.starts_with(char::is_uppercase)).collect());

pub fn procedures() -> impl Iterator<Item = &'static str> {
    let listed = paragraph("CALL").into_iter().flat_map(|paragraph| paragraph.lines().skip(1));
    listed.flat_map(|line| line.split([',', ' '])).filter(|name| !name.is_empty())
}

pub fn table_functions() -> impl Iterator<Item = &'static str> {
    let all = words(paragraph("SELECT").unwrap_or_default());
    all.filter(|word| word.starts_with(char::is_lowercase) && word.contains('_'))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphabetic() && c != '_').filter(|word| !word.is_empty())
}

/// The statements that the lines of `paragraph` start.
fn topics(paragraph: &str) -> impl Iterator<Item = &str> {
    let starts = paragraph.lines().filter(|line| !line.starts_with(' '));
    starts.filter_map(|line| words(line).next()).map(|word| if word == "WITH" { "SELECT" } else { word })
}

fn paragraph(topic: &str) -> Option<&'static str> {
    STATEMENTS.split("\n\n").find(|paragraph| topics(paragraph).any(|own| own.eq_ignore_ascii_case(topic)))
}

/// By the first word of `topic`. Without one that is known, the list of them.
pub fn on(topic: &str) -> String {
    match paragraph(words(topic).next().unwrap_or_default()) {
        Some(paragraph) => paragraph.trim_end().into(),
        None => format!("\\h knows {}", Vec::from_iter(BTreeSet::from_iter(topics(STATEMENTS))).join(", ")),
    }
}
