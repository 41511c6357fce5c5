//! A warehouse in a scratch folder, with a session under test and a rival one.

mod faults;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bergsql_catalog::{Catalog, Namespace, SqlCatalog, TableName, TableState};
use bergsql_engine::{Config, Engine, Error, Session};
use bergsql_storage::{LocalStorage, Location};
use futures::{FutureExt, TryStreamExt};
use serde_json::Value;

pub use faults::Mishap;
use faults::{FastClock, MortalStorage, UnluckyCatalog};

pub const EXPIRE_ALL: &str = "VACUUM TABLE t EXPIRE SNAPSHOTS OLDER_THAN '2999-01-01'";
pub const MERGE_ON_READ: &str = "'write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read', 'write.merge.mode' = 'merge-on-read'";
pub const DAY_MS: i64 = 24 * 60 * 60 * 1000;

/// Tests keep to one table, `n.t`, which is plain `t` in their statements.
#[derive(Clone)]
pub struct Lake {
    folder: Arc<tempfile::TempDir>,
    pub engine: Engine,
    pub session: Session,
    pub rival: Session,
    catalog: Arc<UnluckyCatalog>,
    storage: Arc<MortalStorage>,
    clock: Arc<FastClock>,
}

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let rows = |batch: &RecordBatch| {
        let columns = Vec::from_iter(
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()),
        );
        Vec::from_iter(
            (0..batch.num_rows())
                .map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()),
        )
    };
    batches.iter().flat_map(rows).collect()
}

impl Lake {
    pub async fn new() -> Self {
        Self::with_memory(None).await
    }

    pub async fn with_memory(memory_limit: Option<usize>) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let warehouse = Location::of_path(folder.path()).unwrap();
        let real =
            Arc::new(SqlCatalog::embedded(folder.path(), warehouse, Arc::new(LocalStorage)).await.unwrap());
        let (storage, clock) =
            (Arc::new(MortalStorage { calls_left: i64::MAX.into() }), Arc::new(FastClock::default()));
        let catalog =
            Arc::new(UnluckyCatalog { real, storage: storage.clone(), mishaps: Default::default() });
        let config = Config { warehouse: folder.path().into(), memory_limit, ..Config::default() };
        let engine = Engine::assemble(&config, vec![catalog.clone()], clock.clone()).unwrap();
        let (session, rival) = (
            engine.session(),
            Engine::open(Config { memory_limit: None, ..config }).await.unwrap().session(),
        );
        session.sql("CREATE NAMESPACE n").await.unwrap();
        session.sql("USE n").await.unwrap();
        rival.sql("USE n").await.unwrap();
        Self { folder, engine, session, rival, catalog, storage, clock }
    }

    /// `t` has the ids from 1 to `files`, each in a file and a commit of its own.
    pub async fn with_files(files: u32) -> Self {
        let lake = Self::new().await;
        lake.run("CREATE TABLE t (id BIGINT)").await;
        for id in 1..=files {
            lake.run(&format!("INSERT INTO t VALUES ({id})")).await;
        }
        lake
    }

    /// A lake for each way that rows can be deleted. `t (id, v)` has the ids below 100, in five files.
    pub async fn in_every_mode() -> Vec<Self> {
        let mut lakes = Vec::new();
        for (version, mode) in [(2, "'k' = 'v'"), (2, MERGE_ON_READ), (3, "'k' = 'v'"), (3, MERGE_ON_READ)] {
            let lake = Self::new().await;
            lake.run(&format!(
                "CREATE TABLE t (id BIGINT, v BIGINT) TBLPROPERTIES ('format-version' = '{version}', {mode})"
            ))
            .await;
            for start in (0..100).step_by(20) {
                lake.run(&format!("INSERT INTO t SELECT value, 0 FROM range({start}, {start} + 20)")).await;
            }
            lakes.push(lake);
        }
        lakes
    }

    /// Asserts that the table is sound, and that once its history is gone no other file is left.
    pub async fn assert_tidy(&self) {
        assert_eq!(self.run("CHECK TABLE t FULL").await, [""; 0]);
        self.run(EXPIRE_ALL).await;
        assert_eq!(self.stored_files(), self.current_files().await);
    }

    /// The same lake through the other engine, which has the usual memory and no faults.
    pub fn as_rival(&self) -> Self {
        Self { session: self.rival.clone(), ..self.clone() }
    }

    pub async fn delete_files(&self) -> i64 {
        self.number("SELECT count(*) FROM table_files('t') WHERE content <> 'DATA'").await
    }

    /// The rows, with spaces between their cells, and the notices.
    pub async fn attempt(&self, sql: &str) -> Result<(Vec<String>, Vec<String>), Error> {
        let outcome = async {
            let execution = self.session.execute(&bergsql_syntax::parse(sql)?, sql, Vec::new()).await?;
            let rows = cells(&execution.batches.try_collect::<Vec<_>>().await?);
            Ok((rows.iter().map(|row| row.join(" ")).collect(), execution.activity.take_notices()))
        };
        let outcome = outcome.await;
        if !self.session.in_transaction() {
            self.engine.drain().await;
        }
        outcome
    }

    pub async fn run(&self, sql: &str) -> Vec<String> {
        self.attempt(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}")).0
    }

    pub async fn number(&self, sql: &str) -> i64 {
        self.run(sql).await[0].split(' ').next().unwrap().parse().unwrap()
    }

    pub async fn error(&self, sql: &str) -> Error {
        self.attempt(sql).await.expect_err(sql)
    }

    /// Asserts that `sql` fails and leaves the table and every file as they were.
    pub async fn refusal(&self, sql: &str) -> String {
        let before = (self.files(), self.state().await.metadata_location);
        let error = self.error(sql).await;
        assert_eq!((self.files(), self.state().await.metadata_location), before, "{sql}: {error}");
        error.to_string()
    }

    pub async fn ids(&self) -> Vec<i64> {
        self.run("SELECT id FROM t ORDER BY id").await.iter().map(|id| id.parse().unwrap()).collect()
    }

    /// Oldest first.
    pub async fn snapshots(&self) -> Vec<i64> {
        self.run("SELECT snapshot_id FROM table_snapshots('t')")
            .await
            .iter()
            .map(|id| id.parse().unwrap())
            .collect()
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn files(&self) -> BTreeSet<PathBuf> {
        fn below(path: PathBuf) -> Vec<PathBuf> {
            match path.read_dir() {
                Ok(entries) => entries.flat_map(|entry| below(entry.unwrap().path())).collect(),
                Err(_) => vec![path],
            }
        }
        below(self.path().into()).into_iter().collect()
    }

    pub fn files_ending(&self, ending: &str) -> Vec<PathBuf> {
        self.files().into_iter().filter(|file| file.to_string_lossy().ends_with(ending)).collect()
    }

    /// The files that `query` names in its one column.
    pub async fn paths(&self, query: &str) -> Vec<PathBuf> {
        self.run(query)
            .await
            .into_iter()
            .map(|text| Location::new(text).local_path().unwrap().into())
            .collect()
    }

    /// The data files, manifests and manifest list of the current snapshot.
    pub async fn current_files(&self) -> BTreeSet<PathBuf> {
        let list = Location::new(self.state().await.metadata.current_snapshot().unwrap().manifest_list());
        let listed = self
            .paths("SELECT file_path FROM table_files('t') UNION SELECT path FROM table_manifests('t')")
            .await;
        listed.into_iter().chain([list.local_path().unwrap().into()]).collect()
    }

    /// Everything but the catalog and the table's JSON files.
    pub fn stored_files(&self) -> BTreeSet<PathBuf> {
        self.files()
            .into_iter()
            .filter(|file| file.extension().is_none_or(|ending| ending != "json" && ending != "db"))
            .collect()
    }

    pub async fn state(&self) -> TableState {
        self.catalog
            .load_table(&TableName { namespace: Namespace(vec!["n".into()]), name: "t".into() })
            .await
            .unwrap()
    }

    /// Commits the table's metadata as `edit` leaves its JSON, as another engine might have written it.
    pub async fn edit_metadata(&self, edit: impl FnOnce(&mut Value)) {
        self.rival
            .sql(&format!("ALTER TABLE t SET TBLPROPERTIES ('edit' = '{}')", rand::random::<u64>()))
            .await
            .unwrap();
        let location = self.state().await.metadata_location.unwrap();
        let mut metadata =
            serde_json::from_slice(&std::fs::read(location.local_path().unwrap()).unwrap()).unwrap();
        edit(&mut metadata);
        std::fs::write(location.local_path().unwrap(), metadata.to_string()).unwrap();
    }

    /// Befalls the first commit that has none yet.
    pub fn schedule(&self, mishap: Mishap) {
        self.catalog.mishaps.lock().unwrap().push_back(mishap);
    }

    pub fn rival_runs(&self, statements: &[&str]) {
        let (rival, statements) =
            (self.rival.clone(), Vec::from_iter(statements.iter().map(|sql| sql.to_string())));
        let run = async move {
            for sql in statements {
                rival.sql(&sql).await.unwrap();
            }
        };
        self.schedule(Mishap::Rival(run.boxed()));
    }

    pub fn die_after(&self, storage_calls: i64) {
        self.storage.calls_left.store(storage_calls, Ordering::SeqCst);
    }

    pub fn advance_clock(&self, milliseconds: i64) {
        self.clock.ahead_ms.fetch_add(milliseconds, Ordering::SeqCst);
    }
}
