//! Tab completion of keywords and table names.

use bergsql_engine::Session;
use rustyline::completion::{Completer, extract_word};
use rustyline::{Context, Helper, Highlighter, Hinter, Validator};
use tokio::runtime::Handle;

const KEYWORDS: &str = "\
    ADD AFTER ALTER ANALYZE AND BEGIN BETWEEN BIGINT BIN_PACK BOOLEAN BY CASE CAST CATALOGS COLUMN COMMENT \
    COMMIT CREATE DATA DATE DECIMAL DESCRIBE DISTINCT DOUBLE DROP DRY EXISTS EXPIRE EXPLAIN FIRST FOR FROM \
    GROUP HAVING INSERT INTERVAL INTO JOIN LIMIT LOCALSORT LOCATION MAX_BYTES MAX_FILES MAX_FILE_SIZE_MB \
    MIN_FILE_SIZE_MB MIN_INPUT_FILES NAMESPACE NAMESPACES NOT NULL OLDER_THAN OPTIMIZE ORDER PARTITION \
    PARTITIONS RENAME RETAIN_LAST REWRITE ROLLBACK RUN SELECT SET SHOW SNAPSHOTS STRING TABLE TABLES \
    TARGET_FILE_SIZE_MB TBLPROPERTIES TIMESTAMP TIMESTAMPTZ TYPE UNION UNSET USE USING VACUUM VALUES WHERE \
    WITH";

const FUNCTIONS: &str =
    "table_files table_history table_manifests table_partitions table_refs table_snapshot";

/// After these only a table makes sense.
const BEFORE_TABLE: &[&str] = &["TABLE", "INTO", "\\d"];

#[derive(Helper, Highlighter, Hinter, Validator)]
pub struct Completion {
    runtime: Handle,
    session: Session,
}

impl Completion {
    pub fn new(runtime: Handle, session: Session) -> Self {
        Self { runtime, session }
    }
}

impl Completer for Completion {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        // Asked for at each Tab, so that start-up reads nothing and new tables show. A catalog that cannot be
        // read is reported by the next statement.
        let tables = self.runtime.block_on(self.session.table_names()).unwrap_or_default();
        Ok(candidates(line, cursor, tables))
    }
}

fn candidates(line: &str, cursor: usize, mut words: Vec<String>) -> (usize, Vec<String>) {
    let (start, typed) = extract_word(line, cursor, None, |c| !c.is_alphanumeric() && c != '_' && c != '.');
    let previous = line[..start].split_whitespace().next_back().unwrap_or_default();
    if !BEFORE_TABLE.iter().any(|word| word.eq_ignore_ascii_case(previous)) && !line[..start].ends_with('\'')
    {
        let is_lower_case = typed.starts_with(char::is_lowercase);
        let in_typed_case = |word: &str| if is_lower_case { word.to_lowercase() } else { word.to_owned() };
        words.extend(KEYWORDS.split(' ').map(in_typed_case));
        words.extend(FUNCTIONS.split(' ').filter(|_| is_lower_case).map(str::to_owned));
    }
    let typed = typed.to_lowercase();
    words.retain(|word| word.to_lowercase().starts_with(&typed));
    (start, words)
}

#[cfg(test)]
mod tests {
    use super::candidates;

    #[test]
    fn completes_keywords_in_the_typed_case_and_tables_where_they_fit() {
        let cases: [(&str, &[&str]); 5] = [
            ("opt", &["optimize"]),
            ("VACUUM t RET", &["RETAIN_LAST"]),
            ("OPTIMIZE TABLE s", &["sales.items", "sales.orders"]),
            ("SELECT 'é' FROM Sales.o", &["sales.orders"]),
            ("SELECT * FROM table_history('s", &["sales.items", "sales.orders"]),
        ];
        for (line, expected) in cases {
            let tables = vec!["sales.items".to_owned(), "sales.orders".to_owned()];
            assert_eq!(candidates(line, line.len(), tables).1, expected, "{line}");
        }
    }
}
