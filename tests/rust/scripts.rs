//! Runs the sqllogictest scripts in `tests/slt` and the examples in `sql`. Both are found at run
//! time, so a new case needs no rebuild.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bergsql_engine::{Config, Engine, Error, Output, Session};
use futures::TryStreamExt;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::lake::cells;

fn scripts(folder: &str) -> Vec<PathBuf> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
    let scripts = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    assert!(!scripts.is_empty());
    scripts
}

async fn engine(warehouse: &Path) -> Engine {
    Engine::open(Config { warehouse: warehouse.into(), ..Config::default() }).await.unwrap()
}

struct Database(Session);

/// Scripts match the message, then the hint, then the position.
#[derive(Debug)]
struct Failure(Error);

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.0)?;
        self.0.hint().iter().try_for_each(|hint| write!(f, " HINT: {hint}"))?;
        self.0.position().iter().try_for_each(|at| write!(f, " AT {}:{}", at.line, at.column))
    }
}

impl std::error::Error for Failure {}

#[async_trait]
impl AsyncDB for Database {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        let statement = bergsql_syntax::parse(sql).map_err(|error| Failure(error.into()))?;
        let described = self.0.describe(&statement, &[]).await;
        let execution = self.0.execute(&statement, sql, Vec::new()).await.map_err(Failure)?;
        let rows = cells(&execution.batches.try_collect::<Vec<_>>().await.map_err(Failure)?);
        Ok(match (execution.output, described.unwrap().output) {
            (Output::Rows(schema), Output::Rows(described)) => {
                let columns = |schema: &arrow::datatypes::Schema| {
                    Vec::from_iter(schema.fields().iter().map(|f| (f.name().clone(), f.data_type().clone())))
                };
                assert_eq!(columns(&described), columns(&schema), "{sql}");
                let rows = rows.into_iter().map(|row| {
                    row.into_iter()
                        .map(|cell| if cell.is_empty() { "(empty)".into() } else { cell })
                        .collect()
                });
                DBOutput::Rows {
                    types: vec![DefaultColumnType::Any; schema.fields().len()],
                    rows: rows.collect(),
                }
            }
            (Output::Count(_), _) => DBOutput::StatementComplete(rows[0][0].parse().unwrap()),
            _ => DBOutput::StatementComplete(0),
        })
    }

    async fn shutdown(&mut self) {}
}

#[test]
fn sqllogictest_scripts_pass() {
    let run = async || {
        let mut failures = Vec::new();
        for script in scripts("slt") {
            let warehouse = tempfile::tempdir().unwrap();
            let engine = engine(warehouse.path()).await;
            let mut runner = Runner::new(|| async { Ok(Database(engine.session())) });
            failures.extend(
                runner.run_file_async(&script).await.err().map(|failure| failure.display(false).to_string()),
            );
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    };
    let thread = std::thread::Builder::new().stack_size(bergsql_syntax::STACK_SIZE);
    thread.spawn(move || tokio::runtime::Runtime::new().unwrap().block_on(run())).unwrap().join().unwrap();
}

#[tokio::test]
async fn example_scripts_give_the_same_result_twice() {
    for script in scripts("../sql") {
        let warehouse = tempfile::tempdir().unwrap();
        let (session, text) =
            (engine(warehouse.path()).await.session(), std::fs::read_to_string(&script).unwrap());
        let mut results = [Vec::new(), Vec::new()];
        for last in &mut results {
            for piece in bergsql_syntax::split(&text) {
                *last = cells(
                    &session.sql(piece.text).await.unwrap_or_else(|error| panic!("{}: {error}", piece.text)),
                );
            }
        }
        assert!(!results[0].is_empty() && results[0] == results[1], "{}", script.display());
    }
}
