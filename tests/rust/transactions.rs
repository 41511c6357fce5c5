//! Transactions against rivals and lost connections. What one connection sees is in `transactions.slt`.

use crate::lake::{DAY_MS, EXPIRE_ALL, Lake};

async fn run_all(lake: &Lake, script: &str) {
    for piece in bergsql_syntax::split(script) {
        lake.run(piece.text).await;
    }
}

#[tokio::test]
async fn a_transaction_is_replayed_on_top_of_writers_it_does_not_depend_on() {
    let lake = Lake::in_every_mode().await.swap_remove(1);
    run_all(&lake, "BEGIN; INSERT INTO t VALUES (100, 0), (101, 0); UPDATE t SET v = 1 WHERE id IN (0, 100); DELETE FROM t WHERE id = 101").await;
    lake.rival.sql("INSERT INTO t VALUES (500, 0)").await.unwrap();
    lake.rival_runs(&["DELETE FROM t WHERE id = 50"]);
    lake.run("COMMIT").await;
    assert_eq!(lake.run("SELECT count(*), sum(v), max(id) FROM t").await, ["101 2 500"]);
    lake.assert_tidy().await;
}

#[tokio::test]
async fn a_conflict_in_one_table_commits_none() {
    let lake = Lake::with_files(2).await;
    run_all(&lake, "CREATE TABLE u (id INT); BEGIN; INSERT INTO u VALUES (1); CREATE TABLE w AS SELECT 1 AS id; UPDATE t SET id = 7 WHERE id = 1").await;
    lake.rival.sql("UPDATE t SET id = 8 WHERE id = 1").await.unwrap();
    assert_eq!(lake.error("COMMIT").await.sqlstate(), "40001");
    assert!(!lake.session.in_transaction());
    assert_eq!(
        (lake.ids().await, lake.number("SELECT count(*) FROM u").await, lake.run("SHOW TABLES").await.len()),
        (vec![2, 8], 0, 2)
    );
    lake.assert_tidy().await;
}

#[tokio::test]
async fn rows_for_a_new_column_are_never_published_under_a_rival_column() {
    let lake = Lake::with_files(1).await;
    run_all(&lake, "BEGIN; ALTER TABLE t ADD COLUMN ours INT; INSERT INTO t VALUES (2, 2)").await;
    lake.rival.sql("ALTER TABLE t ADD COLUMN theirs INT").await.unwrap();
    assert_eq!(lake.error("COMMIT").await.sqlstate(), "40001");
    assert_eq!(lake.run("SELECT * FROM t").await, ["1 NULL"]);
}

#[tokio::test]
async fn row_ids_that_a_transaction_has_copied_are_never_given_out_twice() {
    let lake = Lake::in_every_mode().await.swap_remove(2);
    run_all(&lake, "BEGIN; INSERT INTO t VALUES (100, 0), (101, 0); UPDATE t SET v = 1 WHERE id = 100").await;
    lake.rival.sql("INSERT INTO t VALUES (500, 0)").await.unwrap();
    assert_eq!(lake.error("COMMIT").await.sqlstate(), "40001");
}

#[tokio::test]
async fn a_rollback_or_a_lost_connection_leaves_no_file() {
    let lake = Lake::with_files(2).await;
    let before = lake.files();
    for ends_well in [true, false] {
        let session = lake.engine.session();
        for sql in [
            "BEGIN",
            "USE n",
            "INSERT INTO t VALUES (3), (4)",
            "DELETE FROM t WHERE id = 3",
            "CREATE TABLE u AS SELECT * FROM t",
        ] {
            session.sql(sql).await.unwrap();
        }
        assert_ne!(lake.files(), before);
        if ends_well {
            session.sql("ROLLBACK").await.unwrap();
        }
        drop(session);
        lake.engine.drain().await;
        assert_eq!(lake.files(), before);
    }
}

#[tokio::test]
async fn whatever_deletes_files_waits_for_commit() {
    for sql in [EXPIRE_ALL, "VACUUM TABLE t REMOVE ORPHAN FILES", "DROP TABLE t PURGE"] {
        let lake = Lake::with_files(3).await;
        std::fs::write(lake.path().join("n/t/data/stray"), "x").unwrap();
        lake.advance_clock(9 * DAY_MS);
        let before = lake.files();
        run_all(&lake, &format!("BEGIN; {sql}; ROLLBACK; BEGIN")).await;
        let (_, notices) = lake.attempt(sql).await.unwrap();
        assert!(
            lake.files() == before && notices.iter().any(|notice| notice.contains("at COMMIT")),
            "{sql}: {notices:?}"
        );
        lake.run("COMMIT").await;
        assert!(!lake.files().is_superset(&before), "{sql}");
    }
}

#[tokio::test]
async fn a_deferred_expiry_takes_no_more_than_it_reported() {
    let lake = Lake::with_files(3).await;
    run_all(&lake, &format!("BEGIN; {EXPIRE_ALL}; INSERT INTO t VALUES (4); COMMIT")).await;
    assert_eq!((lake.snapshots().await.len(), lake.ids().await), (2, vec![1, 2, 3, 4]));
}

#[tokio::test]
async fn a_purge_drops_only_the_table_that_it_looked_at() {
    let lake = Lake::with_files(2).await;
    run_all(&lake, "BEGIN; DROP TABLE t PURGE").await;
    for sql in ["ALTER TABLE t RENAME TO kept", "CREATE TABLE t (id INT)"] {
        lake.rival.sql(sql).await.unwrap();
    }
    assert_eq!(lake.error("COMMIT").await.sqlstate(), "40001");
    assert_eq!(lake.number("SELECT sum(id) FROM kept").await, 3);
}

#[tokio::test]
async fn a_transaction_never_discards_a_commit_that_it_has_not_seen() {
    let first = "ROLLBACK TABLE t TO SNAPSHOT ";
    let swap = "CREATE TABLE u AS SELECT * FROM t; DROP TABLE t; ALTER TABLE u RENAME TO t";
    for script in [
        "INSERT INTO t VALUES (2); CREATE OR REPLACE TABLE t AS SELECT * FROM t",
        &format!("INSERT INTO t VALUES (2); {first}"),
        swap,
    ] {
        let lake = Lake::with_files(1).await;
        run_all(
            &lake,
            &format!("BEGIN; {}", script.replace(first, &format!("{first}{}", lake.snapshots().await[0]))),
        )
        .await;
        lake.rival.sql("INSERT INTO t VALUES (99)").await.unwrap();
        assert_eq!(
            (lake.error("COMMIT").await.sqlstate(), lake.ids().await),
            ("40001", vec![1, 99]),
            "{script}"
        );
    }
}

#[tokio::test]
async fn a_deferred_purge_spares_the_files_of_a_table_that_came_meanwhile() {
    let lake = Lake::with_files(2).await;
    let metadata = lake.state().await.metadata_location.unwrap();
    run_all(&lake, &format!("BEGIN; DROP TABLE t PURGE; CALL system.register_table('t', '{metadata}')"))
        .await;
    assert!(lake.error("COMMIT").await.to_string().contains("keeps files there too"));
    assert_eq!(lake.ids().await, [1, 2]);
}

#[tokio::test]
async fn tables_that_take_one_name_in_turn_get_their_own_folders() {
    let lake = Lake::new().await;
    run_all(
        &lake,
        "BEGIN; CREATE TABLE t (id INT); ALTER TABLE t RENAME TO u; CREATE TABLE t (id INT); COMMIT",
    )
    .await;
    assert_eq!(lake.path().join("n").read_dir().unwrap().count(), 2);
}
