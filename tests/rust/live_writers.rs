//! Compactions while other writers delete rows, and compactions that are cut short.

use crate::lake::{Lake, MERGE_ON_READ, Mishap};

const ROWS: &str = "SELECT * FROM t ORDER BY id";
const LINEAGE: &str = "SELECT id, _row_id, _last_updated_sequence_number FROM t ORDER BY id";

#[tokio::test]
async fn deletes_that_land_during_a_compaction_hold_in_every_mode() {
    for (sql, carries_over) in
        [("OPTIMIZE TABLE t (REWRITE_ALL true)", true), ("OPTIMIZE TABLE t USING SORT BY (id DESC)", false)]
    {
        for (mode, lake) in Lake::in_every_mode().await.into_iter().enumerate() {
            lake.run("DELETE FROM t WHERE id IN (3, 50)").await;
            lake.rival_runs(&["DELETE FROM t WHERE id IN (0, 4, 51, 99)"]);
            lake.rival_runs(&["UPDATE t SET v = 1 WHERE id = 52"]);
            let (_, notices) = lake.attempt(sql).await.unwrap();
            let is_merge_on_read = mode % 2 == 1;
            assert_eq!(
                notices.iter().all(|notice| !notice.contains("planned again")),
                carries_over && is_merge_on_read,
                "{sql} {mode}: {notices:?}"
            );
            let expected = (0..100)
                .filter(|id| ![0, 3, 4, 50, 51, 99].contains(id))
                .map(|id| format!("{id} {}", u8::from(id == 52)));
            assert_eq!(lake.run(ROWS).await, Vec::from_iter(expected));
            assert_eq!(lake.delete_files().await, i64::from(carries_over && is_merge_on_read));
            lake.assert_tidy().await;
        }
    }
}

#[tokio::test]
async fn carried_deletes_find_their_rows_among_copied_and_merged_row_groups_in_several_files() {
    let lake = Lake::new().await;
    lake.run(&format!("CREATE TABLE t (id BIGINT, v STRING) TBLPROPERTIES ({MERGE_ON_READ}, 'write.parquet.row-group-limit' = '200')")).await;
    let mut start = 0;
    for rows in [30, 450, 20, 200, 35, 610, 10] {
        lake.run(&format!(
            "INSERT INTO t SELECT value, md5(value::text) FROM range({start}, {start} + {rows})"
        ))
        .await;
        start += rows;
    }
    lake.run("DELETE FROM t WHERE id % 7 = 0 AND id < 300").await;
    lake.rival_runs(&["DELETE FROM t WHERE id % 5 = 1"]);
    let (rows, notices) =
        lake.attempt("OPTIMIZE TABLE t (TARGET_FILE_SIZE_MB 0.015, REWRITE_ALL true)").await.unwrap();
    assert!(notices.is_empty() && lake.delete_files().await > 1, "{rows:?} {notices:?}");
    assert_eq!(
        lake.ids().await,
        Vec::from_iter((0..start).filter(|id| id % 5 != 1 && (id % 7 != 0 || *id >= 300)))
    );
}

#[tokio::test]
async fn a_rollback_during_a_compaction_brings_its_deleted_rows_back() {
    let lake = Lake::in_every_mode().await.swap_remove(1);
    let before = *lake.snapshots().await.last().unwrap();
    lake.run("DELETE FROM t WHERE id % 2 = 0").await;
    lake.rival_runs(&[&format!("ROLLBACK TABLE t TO SNAPSHOT {before}")]);
    assert_eq!(lake.number("OPTIMIZE TABLE t").await, 5);
    assert_eq!(lake.ids().await, Vec::from_iter(0..100));
}

#[tokio::test]
async fn row_lineage_survives_every_rewrite() {
    for lake in Lake::in_every_mode().await.split_off(2) {
        lake.run("UPDATE t SET v = 1 WHERE id = 30").await;
        lake.run("DELETE FROM t WHERE id = 31").await;
        let expected = (0..100)
            .filter(|id| *id != 31)
            .map(|id| format!("{id} {id} {}", if id == 30 { 6 } else { id / 20 + 1 }));
        let expected = Vec::from_iter(expected);
        for how in [
            "REWRITE MANIFESTS",
            "REWRITE DELETES",
            "(MAX_FILES 3)",
            "(REWRITE_ALL true)",
            "USING SORT BY (id DESC)",
            "USING ZORDER BY (id, v)",
        ] {
            lake.run(&format!("OPTIMIZE TABLE t {how}")).await;
            assert_eq!(lake.run(LINEAGE).await, expected, "{how}");
        }
    }
}

#[tokio::test]
async fn row_ids_given_out_during_a_compaction_are_kept() {
    let lake = Lake::with_files(5).await;
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('format-version' = '3')").await;
    lake.rival_runs(&["INSERT INTO t VALUES (6)"]);
    lake.run("OPTIMIZE TABLE t").await;
    let first_with_ids = lake.snapshots().await[5];
    assert_eq!(
        lake.run(LINEAGE).await,
        lake.run(&LINEAGE.replace("FROM t", &format!("FROM t AT SNAPSHOT {first_with_ids}"))).await
    );
}

async fn partitions_of(files: [u32; 3]) -> Lake {
    let lake = Lake::new().await;
    lake.run("CREATE TABLE t (id BIGINT, p INT) PARTITIONED BY (p)").await;
    for id in 0..files.into_iter().max().unwrap() {
        let rows = Vec::from_iter((0..3).filter(|p| id < files[*p]).map(|p| format!("({id}, {p})")));
        lake.run(&format!("INSERT INTO t VALUES {}", rows.join(", "))).await;
    }
    lake
}

#[tokio::test]
async fn a_job_that_fails_halfway_keeps_its_batches_and_says_so() {
    let lake = partitions_of([5, 5, 5]).await;
    lake.rival_runs(&[]);
    lake.schedule(Mishap::LostReply { lands: false });
    let error = lake.error("OPTIMIZE TABLE t (COMMIT_SIZE_MB 0.001)").await;
    assert!(error.hint().unwrap().contains("the rewrite of 5 files was committed"), "{error:?}");
    assert_eq!(lake.run("SELECT count(*), count(DISTINCT _file) FROM t").await, ["15 11"]);
    assert_eq!(lake.number("OPTIMIZE TABLE t").await, 10);
}

#[tokio::test]
async fn limits_take_the_most_valuable_partition_and_the_result_says_what_remains() {
    let lake = partitions_of([5, 8, 6]).await;
    let remaining = |rows: Vec<String>| Vec::from_iter(rows[0].split(' ').map(String::from)).swap_remove(8);
    assert_eq!(remaining(lake.run("OPTIMIZE TABLE t (MAX_DURATION '0 seconds')").await), "19");
    assert_eq!(remaining(lake.run("OPTIMIZE TABLE t (MAX_FILES 8)").await), "11");
    assert_eq!(lake.run("SELECT file_count FROM table_partitions('t')").await, ["5", "1", "6"]);
}

#[tokio::test]
async fn a_partition_whose_rows_just_changed_can_be_left_to_go_quiet() {
    let lake = partitions_of([5, 6, 0]).await;
    lake.run("UPDATE t SET id = 9 WHERE p = 1 AND id = 0").await;
    assert_eq!(lake.number("OPTIMIZE TABLE t (MIN_PARTITION_IDLE '10 minutes')").await, 5);
    lake.advance_clock(11 * 60 * 1000);
    assert_eq!(lake.number("OPTIMIZE TABLE t (MIN_PARTITION_IDLE '10 minutes')").await, 6);
}

#[tokio::test]
async fn a_shared_delete_file_stays_until_the_last_file_it_is_for_is_rewritten() {
    let lake = Lake::in_every_mode().await.swap_remove(1);
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('write.delete.granularity' = 'partition')").await;
    lake.run("DELETE FROM t WHERE id IN (1, 99)").await;
    for (filter, delete_files) in [("id < 20", 1), ("id >= 80", 0)] {
        let sql = format!("OPTIMIZE TABLE t WHERE {filter}");
        let dropped =
            lake.run(&format!("{sql} DRY RUN")).await.iter().filter(|row| row.contains(" drop ")).count()
                as i64;
        assert!(lake.run(&sql).await[0].starts_with(&format!("1 {dropped} 1 ")));
        assert_eq!(
            (lake.delete_files().await, lake.number("SELECT count(*) FROM t").await),
            (delete_files, 98)
        );
    }
}

#[tokio::test]
async fn a_well_sized_file_is_rewritten_only_for_a_large_enough_deleted_share() {
    let lake = Lake::in_every_mode().await.swap_remove(3);
    lake.run("DELETE FROM t WHERE id IN (0, 20, 21)").await;
    assert_eq!(lake.number("OPTIMIZE TABLE t (MIN_FILE_SIZE_MB 0)").await, 1);
    assert_eq!(lake.number("OPTIMIZE TABLE t (MIN_FILE_SIZE_MB 0, MIN_DELETED_RATIO 0)").await, 1);
    assert_eq!(lake.delete_files().await, 0);
}

#[tokio::test]
async fn rewriting_deletes_leaves_one_file_for_each_data_file_and_then_rests() {
    let lake = Lake::in_every_mode().await.swap_remove(1);
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('write.delete.granularity' = 'partition')").await;
    for id in 0..3 {
        lake.run(&format!("DELETE FROM t WHERE id IN ({id}, {id} + 20)")).await;
    }
    let (data, rows) = (lake.run("SELECT DISTINCT _file FROM t ORDER BY 1").await, lake.run(ROWS).await);
    for (change, counts) in [
        ("'k' = 'v'", "3 1 "),
        ("'k' = 'w'", "0 0 "),
        ("'format-version' = '3'", "1 2 "),
        ("'k' = 'x'", "0 0 "),
    ] {
        lake.run(&format!("ALTER TABLE t SET TBLPROPERTIES ({change})")).await;
        let result = lake.run("OPTIMIZE TABLE t REWRITE DELETES").await;
        assert!(result[0].starts_with(counts), "{change}: {result:?}");
        assert_eq!(
            (lake.run("SELECT DISTINCT _file FROM t ORDER BY 1").await, lake.run(ROWS).await),
            (data.clone(), rows.clone())
        );
    }
}
