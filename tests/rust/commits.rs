//! The commit loop against rivals, lost replies, cancels and deaths.

use bergsql_engine::{Config, Engine};
use futures::{FutureExt, StreamExt};

use crate::lake::{DAY_MS, EXPIRE_ALL, Lake, Mishap};

#[tokio::test]
async fn appends_never_fail_a_compaction() {
    let lake = Lake::with_files(5).await;
    (6..=13).for_each(|id| lake.rival_runs(&[&format!("INSERT INTO t VALUES ({id})")]));
    assert_eq!(lake.number("OPTIMIZE TABLE t").await, 5);
    assert_eq!(lake.ids().await, Vec::from_iter(1..=13));
    // The lost attempts leave nothing behind.
    lake.run(EXPIRE_ALL).await;
    assert_eq!(lake.stored_files(), lake.current_files().await);
}

#[tokio::test]
async fn a_compaction_that_loses_some_inputs_does_the_rest_again() {
    let lake = Lake::with_files(5).await;
    lake.rival_runs(&["OPTIMIZE TABLE t (MAX_FILES 2)"]);
    assert_eq!(lake.number("OPTIMIZE TABLE t").await, 3);
    assert_eq!(lake.ids().await, [1, 2, 3, 4, 5]);
    lake.run(EXPIRE_ALL).await;
    assert_eq!(lake.stored_files(), lake.current_files().await);
}

#[tokio::test]
async fn compactions_of_two_partitions_in_the_same_manifests_both_land() {
    let lake = Lake::new().await;
    lake.run("CREATE TABLE t (id BIGINT, p INT) PARTITIONED BY (p)").await;
    for id in 0..5 {
        lake.run(&format!("INSERT INTO t VALUES ({id}, 1), ({id} + 5, 2)")).await;
    }
    lake.rival_runs(&["OPTIMIZE TABLE t WHERE p = 2"]);
    lake.run("OPTIMIZE TABLE t WHERE p = 1").await;
    assert_eq!(lake.ids().await, Vec::from_iter(0..10));
    lake.run(EXPIRE_ALL).await;
    assert_eq!((lake.files_ending(".parquet").len(), lake.stored_files()), (2, lake.current_files().await));
}

#[tokio::test]
async fn a_compaction_survives_a_schema_change() {
    let lake = Lake::new().await;
    lake.run("CREATE TABLE t (id INT, gone INT) PARTITIONED BY (truncate(10, id))").await;
    for id in 1..=5 {
        lake.run(&format!("INSERT INTO t VALUES ({id}, 7)")).await;
    }
    lake.rival_runs(&[
        "ALTER TABLE t DROP COLUMN gone",
        "ALTER TABLE t ADD COLUMN gone INT",
        "ALTER TABLE t ALTER COLUMN id TYPE BIGINT",
    ]);
    lake.run("OPTIMIZE TABLE t").await;
    assert_eq!(lake.run("SELECT sum(id), count(gone) FROM t WHERE id < 10").await, ["15 0"]);
}

#[tokio::test]
async fn a_compaction_survives_an_upgrade_of_the_format() {
    let lake = Lake::new().await;
    lake.run("CREATE TABLE t (id BIGINT, p INT) PARTITIONED BY (p) TBLPROPERTIES ('format-version' = '1')")
        .await;
    lake.run("INSERT INTO t VALUES (1, 1), (2, 2)").await;
    lake.run("INSERT INTO t VALUES (3, 1)").await;
    lake.rival_runs(&["ALTER TABLE t SET TBLPROPERTIES ('format-version' = '2')"]);
    assert_eq!(
        (lake.number("OPTIMIZE TABLE t (MIN_INPUT_FILES 2)").await, lake.ids().await),
        (2, vec![1, 2, 3])
    );
}

#[tokio::test]
async fn a_null_is_not_committed_to_a_column_that_has_become_required() {
    let lake = Lake::with_files(1).await;
    let rival = lake.clone();
    let require = async move {
        rival.edit_metadata(|json| json["schemas"][0]["fields"][0]["required"] = true.into()).await
    };
    lake.schedule(Mishap::Rival(require.boxed()));
    assert_eq!(
        (lake.error("INSERT INTO t VALUES (NULL)").await.sqlstate(), lake.ids().await),
        ("40001", vec![1])
    );
}

#[tokio::test]
async fn rows_never_land_in_another_table_of_the_same_name() {
    let lake = Lake::with_files(1).await;
    lake.rival_runs(&["DROP TABLE t", "CREATE TABLE t (id BIGINT)"]);
    assert!(lake.error("INSERT INTO t VALUES (2)").await.to_string().contains("replaced"));
    assert_eq!(lake.ids().await, [0; 0]);
}

#[tokio::test]
async fn rival_alters_both_apply_with_their_own_field_ids() {
    let lake = Lake::with_files(0).await;
    lake.rival_runs(&["ALTER TABLE t ADD COLUMN a INT", "INSERT INTO t VALUES (1, 2)"]);
    lake.run("ALTER TABLE t ADD COLUMN b INT").await;
    assert_eq!(lake.run("SELECT id, a, b FROM t").await, ["1 2 NULL"]);
}

#[tokio::test]
async fn nothing_is_deleted_when_the_outcome_is_unknown() {
    for (sql, rows_if_landed) in [("INSERT INTO t VALUES (6)", 6), ("OPTIMIZE TABLE t", 5), (EXPIRE_ALL, 5)] {
        for lands in [true, false] {
            let lake = Lake::with_files(5).await;
            let before = lake.files();
            lake.schedule(Mishap::LostReply { lands });
            assert_eq!(lake.error(sql).await.sqlstate(), "40003");
            assert!(lake.files().is_superset(&before));
            assert_eq!(lake.ids().await, Vec::from_iter(1..=if lands { rows_if_landed } else { 5 }));
            // The commit may yet land, so its new data file must stay too.
            assert_eq!(lake.files_ending(".parquet").len(), if sql == EXPIRE_ALL { 5 } else { 6 });
        }
    }
}

#[tokio::test]
async fn dying_at_any_step_leaves_the_table_whole() {
    for sql in ["INSERT INTO t VALUES (4)", "OPTIMIZE TABLE t (MIN_INPUT_FILES 2)", EXPIRE_ALL] {
        for calls in 0.. {
            let lake = Lake::with_files(3).await;
            lake.run("OPTIMIZE TABLE t (MIN_INPUT_FILES 2, MAX_FILES 2)").await;
            let (files, version) = (lake.files(), lake.state().await.metadata_location);
            lake.die_after(calls);
            let survived = lake.attempt(sql).await.is_ok();
            lake.die_after(i64::MAX);
            let committed = lake.state().await.metadata_location != version;
            assert!(committed || lake.files().is_superset(&files), "{sql} deleted before its commit");
            let last = if committed && sql.starts_with("INSERT") { 4 } else { 3 };
            assert_eq!(lake.ids().await, Vec::from_iter(1..=last), "{sql} after {calls} calls");
            if survived {
                assert!(committed && calls > 3);
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_cancel_during_the_commit_lets_it_finish() {
    let lake = Lake::with_files(5).await;
    let ((reached, has_reached), (resume, resumed)) =
        (tokio::sync::oneshot::channel(), tokio::sync::oneshot::channel());
    lake.schedule(Mishap::Rival(
        async { reached.send(()).map(|()| resumed).unwrap().await.unwrap() }.boxed(),
    ));
    let mut execution = lake
        .session
        .execute(&bergsql_syntax::parse("OPTIMIZE TABLE t").unwrap(), "", Vec::new())
        .await
        .unwrap();
    tokio::select! {
        _ = execution.batches.next() => panic!("the commit was not held up"),
        _ = has_reached => drop(execution),
    }
    resume.send(()).unwrap();
    lake.engine.drain().await;
    assert_eq!(
        (lake.ids().await, lake.number("SELECT count(*) FROM table_files('t')").await),
        (vec![1, 2, 3, 4, 5], 1)
    );
}

#[tokio::test]
async fn a_failed_insert_leaves_no_file() {
    let lake = Lake::new().await;
    lake.run("CREATE TABLE t (id BIGINT NOT NULL) TBLPROPERTIES ('write.target-file-size-bytes' = '20000')")
        .await;
    let error = lake.refusal("INSERT INTO t SELECT nullif(value, 59999) FROM range(60000)").await;
    assert_eq!(error, "null value in column \"id\", which is NOT NULL");
    assert!(lake.path().join("n/t/data").exists(), "the failure came before any file was written");
    lake.refusal("CREATE TABLE u AS SELECT 1 / (59999 - value) AS id FROM range(60000)").await;
    assert_eq!(lake.run("SHOW TABLES").await, ["n t"]);
}

#[tokio::test]
async fn files_that_waited_long_enough_to_be_taken_for_orphans_are_checked() {
    let lake = Lake::with_files(0).await;
    let rival = lake.clone();
    let remove_orphans = async move {
        rival.edit_metadata(|_| {}).await;
        rival.files_ending(".parquet").iter().for_each(|file| std::fs::remove_file(file).unwrap());
        rival.advance_clock(3 * DAY_MS);
    };
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('commit.retry.total-timeout-ms' = '999999999999')").await;
    lake.schedule(Mishap::Rival(remove_orphans.boxed()));
    assert!(
        lake.error("INSERT INTO t VALUES (1)")
            .await
            .to_string()
            .contains("was deleted before it could be committed")
    );
    assert_eq!(lake.ids().await, [0; 0]);
}

#[tokio::test]
async fn planning_and_dry_runs_change_nothing() {
    let lake = Lake::with_files(5).await;
    let before = lake.files();
    for sql in [
        "OPTIMIZE TABLE t",
        EXPIRE_ALL,
        "INSERT INTO t VALUES (1)",
        "ALTER TABLE t ADD COLUMN c INT",
        "DROP TABLE t",
        "CREATE TABLE u AS SELECT 1 AS a",
    ] {
        let statement = bergsql_syntax::parse(sql).unwrap();
        lake.session.describe(&statement, &[]).await.unwrap();
        drop(lake.session.execute(&statement, "", Vec::new()).await.unwrap());
        assert!(lake.run(&format!("EXPLAIN {sql}")).await[0].contains("Exec"));
    }
    assert_eq!(lake.run("OPTIMIZE TABLE t DRY RUN").await.len(), 5);
    assert_eq!(lake.run(&format!("{EXPIRE_ALL} DRY RUN")).await.len(), 4 + 4);
    assert_eq!((lake.files(), lake.ids().await.len()), (before, 5));
}

#[tokio::test]
async fn a_read_only_engine_refuses_writes_and_creates_no_warehouse() {
    let lake = Lake::with_files(5).await;
    let open = async |warehouse| {
        Engine::open(Config { warehouse, read_only: true, ..Config::default() }).await.unwrap().session()
    };
    let session = open(lake.path().into()).await;
    for sql in
        ["OPTIMIZE TABLE n.t", "EXPLAIN ANALYZE VACUUM TABLE n.t", "DROP TABLE n.t", "CREATE NAMESPACE m"]
    {
        assert_eq!(session.sql(sql).await.unwrap_err().sqlstate(), "25006");
    }
    session.sql("OPTIMIZE TABLE n.t DRY RUN").await.unwrap();
    open(lake.path().join("absent")).await.sql("SHOW TABLES").await.unwrap();
    assert!(!lake.path().join("absent").exists());
}

#[tokio::test]
async fn old_metadata_files_go_only_when_the_table_says_so() {
    let lake = Lake::with_files(0).await;
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('write.metadata.previous-versions-max' = '2', 'write.metadata.delete-after-commit.enabled' = 'true', 'write.metadata.compression-codec' = 'gzip')").await;
    for id in 1..=4 {
        lake.run(&format!("INSERT INTO t VALUES ({id})")).await;
    }
    assert_eq!((lake.files_ending(".json").len(), lake.files_ending(".gz.metadata.json").len()), (3, 3));
    lake.run("ALTER TABLE t UNSET TBLPROPERTIES ('write.metadata.delete-after-commit.enabled')").await;
    assert_eq!((lake.files_ending(".json").len(), lake.ids().await.len()), (4, 4));
}

#[tokio::test]
async fn a_new_table_never_shares_a_folder_with_another() {
    let lake = Lake::with_files(1).await;
    let copied = lake.run("SHOW CREATE TABLE t").await[0].replacen("\"t\"", "u", 1);
    assert!(lake.refusal(&copied).await.contains("already holds a table"));
    let first = lake.state().await.location();
    lake.run("DROP TABLE t").await;
    lake.run("CREATE TABLE t (id BIGINT)").await;
    assert_ne!(lake.state().await.location(), first);
}
