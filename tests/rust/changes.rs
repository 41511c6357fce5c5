//! DELETE, UPDATE and MERGE against a model, and against rivals.

use std::collections::BTreeMap;

use rand::prelude::*;

use crate::lake::{Lake, MERGE_ON_READ};

#[tokio::test]
async fn random_changes_and_maintenance_give_the_rows_of_a_model() {
    for seed in 0..6 {
        let (mut random, lake) = (StdRng::seed_from_u64(seed), Lake::new().await);
        let mode = if seed % 3 == 0 { "'k' = 'v'" } else { MERGE_ON_READ };
        let granularity = if seed == 4 { "partition" } else { "file" };
        lake.run(&format!(
            "CREATE TABLE t (id BIGINT, v BIGINT) PARTITIONED BY (bucket(2, id)) TBLPROPERTIES ('format-version' = '{}', {mode},
             'write.parquet.row-group-limit' = '7', 'write.delete.granularity' = '{granularity}')",
            2 + seed % 2
        ))
        .await;
        let (mut model, mut is_partitioned) = (BTreeMap::<i64, Option<i64>>::new(), true);
        for step in 0..25 {
            let (low, every) = (random.random_range(0..150), random.random_range(1..4));
            let ids = (low..low + 40).filter(|id| id % every == 0);
            let among = format!("id >= {low} AND id < {low} + 40 AND id % {every} = 0");
            let source = format!(
                "(SELECT * FROM (SELECT value AS id, nullif(value % 5, 0) AS v FROM range(200)) WHERE {among}) s"
            );
            let sql = match random.random_range(0..9) {
                0..3 => {
                    model.extend(ids.map(|id| (id, Some(id % 5).filter(|v| *v != 0))));
                    format!(
                        "MERGE INTO t USING {source} ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
                    )
                }
                3 => {
                    ids.for_each(|id| _ = model.remove(&id));
                    format!("DELETE FROM t WHERE {among}")
                }
                4 => {
                    model.retain(|id, v| *id < low || v.is_none_or(|v| v == every));
                    format!("DELETE FROM t WHERE id >= {low} AND v <> {every}")
                }
                5 => {
                    ids.for_each(|id| _ = model.entry(id).and_modify(|v| *v = v.map(|v| v + step)));
                    format!("UPDATE t SET v = v + {step} WHERE {among}")
                }
                6 => {
                    is_partitioned = !is_partitioned;
                    format!(
                        "ALTER TABLE t {} PARTITION FIELD bucket(2, id)",
                        if is_partitioned { "ADD" } else { "DROP" }
                    )
                }
                _ => format!(
                    "OPTIMIZE TABLE t {}",
                    ["", "REWRITE DELETES", "REWRITE MANIFESTS", "USING SORT BY (v)", "(MAX_FILES 2)"]
                        .choose(&mut random)
                        .unwrap()
                ),
            };
            lake.run(&sql).await;
            let expected = Vec::from_iter(
                model.iter().map(|(id, v)| format!("{id} {}", v.map_or("NULL".into(), |v| v.to_string()))),
            );
            assert_eq!(lake.run("SELECT * FROM t ORDER BY id").await, expected, "seed {seed}, after {sql}");
        }
        lake.run("OPTIMIZE TABLE t").await;
        assert_eq!(
            (lake.number("SELECT count(*) FROM t").await, lake.delete_files().await),
            (model.len() as i64, 0),
            "seed {seed}"
        );
        lake.assert_tidy().await;
    }
}

#[tokio::test]
async fn a_change_that_loses_to_a_compaction_is_planned_again() {
    let cases = [
        ("DELETE FROM t WHERE id = 7", "99 0"),
        // These are whole files.
        ("DELETE FROM t WHERE id < 40", "60 0"),
        ("UPDATE t SET v = 1 WHERE id % 10 = 0", "100 10"),
        (
            "MERGE INTO t USING range(95, 105) s ON id = value WHEN MATCHED THEN UPDATE SET v = 1 WHEN NOT MATCHED THEN INSERT VALUES (value, 1)",
            "105 10",
        ),
    ];
    for (sql, expected) in cases {
        for lake in Lake::in_every_mode().await {
            lake.rival_runs(&["OPTIMIZE TABLE t"]);
            lake.run(sql).await;
            assert_eq!(lake.run("SELECT count(*), sum(v) FROM t").await, [expected], "{sql}");
            lake.assert_tidy().await;
        }
    }
}

#[tokio::test]
async fn two_changes_to_one_file_both_hold() {
    for lake in Lake::in_every_mode().await {
        lake.rival_runs(&["UPDATE t SET v = v + 1 WHERE id = 1", "DELETE FROM t WHERE id = 2"]);
        assert_eq!(lake.number("UPDATE t SET v = v + 10 WHERE id IN (1, 2, 3)").await, 2);
        assert_eq!(lake.run("SELECT * FROM t WHERE id < 4 ORDER BY id").await, ["0 0", "1 11", "3 10"]);
        lake.assert_tidy().await;
    }
}

#[tokio::test]
async fn the_isolation_level_decides_whether_a_row_added_meanwhile_is_seen() {
    for (level, left) in [("serializable", vec![1]), ("snapshot", vec![1, 9])] {
        let lake = Lake::with_files(3).await;
        lake.run(&format!("ALTER TABLE t SET TBLPROPERTIES ('write.delete.isolation-level' = '{level}')"))
            .await;
        lake.rival_runs(&["INSERT INTO t VALUES (9)"]);
        lake.run("DELETE FROM t WHERE id > 1").await;
        assert_eq!(lake.ids().await, left);
    }
}

#[tokio::test]
async fn a_change_that_keeps_losing_fails_and_commits_nothing() {
    let lake = Lake::with_files(2).await;
    (0..6).for_each(|_| lake.rival_runs(&["INSERT INTO t VALUES (9)"]));
    assert_eq!(lake.error("UPDATE t SET id = 0 WHERE id > 1").await.sqlstate(), "40001");
    assert_eq!(lake.ids().await, [1, 2, 9, 9, 9, 9, 9, 9]);
    lake.assert_tidy().await;
}

#[tokio::test]
async fn rewriting_a_table_from_itself_loses_no_row_that_arrives_meanwhile() {
    for sql in [
        "INSERT OVERWRITE t SELECT id + 10 FROM t",
        "CREATE OR REPLACE TABLE t AS SELECT id + 10 AS id FROM t",
    ] {
        let lake = Lake::with_files(2).await;
        lake.rival_runs(&["INSERT INTO t VALUES (3)"]);
        lake.run(sql).await;
        assert_eq!(lake.ids().await, [11, 12, 13]);
        lake.assert_tidy().await;
    }
}

#[tokio::test]
async fn whole_files_are_deleted_without_being_opened() {
    let lake = Lake::with_files(4).await;
    for file in lake.paths("SELECT file_path FROM table_files('t') WHERE lower_bounds[1] > '2'").await {
        std::fs::remove_file(file).unwrap();
    }
    assert_eq!(lake.number("DELETE FROM t WHERE id BETWEEN 3 AND 9").await, 2);
    assert_eq!(lake.ids().await, [1, 2]);
}

#[tokio::test]
async fn a_repeated_merge_adds_no_rows_whatever_the_partition_values() {
    let lake = Lake::new().await;
    lake.run(&format!(
        "CREATE TABLE t (id BIGINT, p STRING) PARTITIONED BY (p) TBLPROPERTIES ({MERGE_ON_READ})"
    ))
    .await;
    let source = "SELECT * FROM range(2), (VALUES ('a b'), ('50%'), ('a/b'), ('x:y'), ('~+'), ('%2F')) v (p)";
    for _ in 0..3 {
        lake.run(&format!(
            "MERGE INTO t USING ({source}) s ON t.p = s.p AND id = value
             WHEN MATCHED AND id = 1 THEN UPDATE SET p = s.p WHEN NOT MATCHED THEN INSERT VALUES (value, p)"
        ))
        .await;
        assert_eq!(lake.number("SELECT count(*) FROM t").await, 12);
    }
    lake.assert_tidy().await;
}

#[tokio::test]
async fn a_merge_whose_join_outgrows_memory_spills() {
    let lake = Lake::with_memory(Some(64 << 20)).await;
    lake.run("CREATE TABLE t AS SELECT value AS id, repeat('x', 150) || value AS text FROM range(360000)")
        .await;
    let merge = "MERGE INTO t USING t s ON t.id = s.id + 1 WHEN MATCHED AND t.text <> s.text THEN UPDATE SET text = right(s.text, 1)";
    assert_eq!(lake.number(merge).await, 359_999);
    assert_eq!(lake.run("SELECT count(*), max(text) FROM t WHERE id > 0").await, ["359999 9"]);
}

#[tokio::test]
async fn a_table_with_two_time_transforms_of_one_column_can_be_changed() {
    let lake = Lake::new().await;
    lake.run("CREATE TABLE t (id BIGINT, ts TIMESTAMP) PARTITIONED BY (day(ts), bucket(2, ts))").await;
    lake.edit_metadata(|metadata| metadata["partition-specs"][0]["fields"][1]["transform"] = "hour".into())
        .await;
    lake.run("INSERT INTO t VALUES (1, '2024-01-01 05:00'), (2, '2024-01-01 05:00')").await;
    lake.run("DELETE FROM t WHERE id = 1").await;
    assert_eq!(
        lake.run("SELECT partition FROM table_files('t')").await,
        ["{ts_day=2024-01-01, ts_bucket=2024-01-01-05}"]
    );
    lake.run("ALTER TABLE t DROP PARTITION FIELD day(ts)").await;
}
