//! OPTIMIZE keeps every row, hits its sizes, and comes to rest.

use rand::prelude::*;
use serde_json::{Value, json};

use crate::lake::Lake;

const FINGERPRINT: &str =
    "SELECT count(*), sum(id), md5(string_agg(payload, '' ORDER BY id, payload)) FROM t";

async fn sizes(lake: &Lake) -> Vec<u64> {
    lake.run("SELECT file_size_in_bytes FROM table_files('t') ORDER BY 1")
        .await
        .iter()
        .map(|size| size.parse().unwrap())
        .collect()
}

async fn assert_at_rest(lake: &Lake, sql: &str) {
    let snapshots = lake.snapshots().await;
    assert_eq!((lake.number(sql).await, lake.snapshots().await), (0, snapshots), "{:?}", sizes(lake).await);
}

#[tokio::test]
async fn any_mix_of_sizes_and_codecs_converges_in_one_run() {
    for seed in 0..12 {
        let (lake, mut random) = (Lake::new().await, StdRng::seed_from_u64(seed));
        let order = if seed % 4 == 0 { "LOCALSORT BY (payload)" } else { "" };
        lake.run(&format!("CREATE TABLE t (id BIGINT, payload STRING) {order}")).await;
        let codec = |random: &mut StdRng| {
            let codec = ["zstd", "uncompressed", "snappy"].choose(random).unwrap();
            format!("ALTER TABLE t SET TBLPROPERTIES ('write.parquet.compression-codec' = '{codec}')")
        };
        for file in 0..random.random_range(2..9) {
            let (rows, repeats) =
                ([3, 200, 1500, 6000].choose(&mut random).unwrap(), random.random_range(1..6));
            lake.run(&codec(&mut random)).await;
            lake.run(&format!("INSERT INTO t SELECT value, repeat(md5((value + {file} * 1e6)::text), {repeats}) FROM range({rows})")).await;
        }
        lake.run(&codec(&mut random)).await;
        let (rows, sql) =
            (lake.run(FINGERPRINT).await, "OPTIMIZE TABLE t (TARGET_FILE_SIZE_MB 0.0625, MIN_INPUT_FILES 2)");
        lake.run(sql).await;
        assert_eq!(lake.run(FINGERPRINT).await, rows, "seed {seed}");
        let sizes = sizes(&lake).await;
        assert!(
            sizes.iter().all(|&size| size <= 117_965) && sizes.iter().skip(1).all(|&size| size >= 49_152),
            "seed {seed}: {sizes:?}"
        );
        assert_at_rest(&lake, sql).await;
    }
}

#[tokio::test]
async fn a_file_just_over_the_target_keeps_all_its_rows() {
    let lake = Lake::new().await;
    lake.run("CREATE TABLE t AS SELECT value AS id, md5(value::text) AS payload FROM range(20000)").await;
    let (rows, target) = (lake.run(FINGERPRINT).await, sizes(&lake).await[0] as f64 / 1.1 / 1048576.0);
    assert_at_rest(&lake, &format!("OPTIMIZE TABLE t (TARGET_FILE_SIZE_MB {target})")).await;
    let strict = format!(
        "OPTIMIZE TABLE t (TARGET_FILE_SIZE_MB {target}, MAX_FILE_SIZE_MB {target}, MIN_FILE_SIZE_MB {target} / 2)"
    );
    assert_eq!(lake.number(&strict).await, 1);
    assert_eq!((lake.run(FINGERPRINT).await, sizes(&lake).await.len()), (rows, 2));
    assert_at_rest(&lake, &strict).await;
}

#[tokio::test]
async fn rows_larger_than_the_maximum_do_not_keep_it_busy() {
    let lake = Lake::new().await;
    lake.run("CREATE TABLE t (id BIGINT, payload STRING) TBLPROPERTIES ('write.parquet.compression-codec' = 'uncompressed')").await;
    lake.run(
        "INSERT INTO t SELECT value, repeat('x', CASE WHEN value = 20 THEN 100000 ELSE 1 END) FROM range(41)",
    )
    .await;
    let sql = "OPTIMIZE TABLE t (TARGET_FILE_SIZE_MB 0.02)";
    lake.run(sql).await;
    assert_at_rest(&lake, sql).await;
    assert_eq!(lake.ids().await, Vec::from_iter(0..41));
}

#[tokio::test]
async fn a_notice_says_what_a_limit_leaves_undone() {
    let (rows, notices) = Lake::with_files(5).await.attempt("OPTIMIZE TABLE t (MAX_FILES 3)").await.unwrap();
    assert!(
        rows[0].starts_with("3 0 1 5 3 ")
            && notices[0].contains("leave 2 files")
            && rows[0].split(' ').nth(8) == Some("2"),
        "{rows:?} {notices:?}"
    );
}

#[tokio::test]
async fn twenty_rounds_of_rewrites_and_appends_repeat_no_row() {
    let lake = Lake::with_files(0).await;
    for round in 0..20 {
        lake.run(&format!("INSERT INTO t VALUES ({round})")).await;
        lake.run(&format!("OPTIMIZE TABLE t (MIN_INPUT_FILES 2, MAX_FILES {})", 1 + round % 3)).await;
        assert_eq!(lake.ids().await, Vec::from_iter(0..=round));
    }
    let totals = "SELECT summary['total-records'], summary['total-data-files'], summary['total-files-size'] FROM table_snapshots('t')";
    let listed =
        "SELECT sum(record_count), count(DISTINCT file_path), sum(file_size_in_bytes) FROM table_files('t')";
    assert_eq!(lake.run(totals).await.last(), lake.run(listed).await.last());
}

#[tokio::test]
async fn files_of_an_old_spec_move_to_the_current_one_in_one_run() {
    let lake = Lake::with_files(5).await;
    let evolve = |metadata: &mut Value| {
        let field = json!({"source-id": 1, "field-id": 1000, "name": "id_trunc", "transform": "truncate[4]"});
        metadata["partition-specs"].as_array_mut().unwrap().push(json!({"spec-id": 1, "fields": [field]}));
        (metadata["default-spec-id"], metadata["last-partition-id"]) = (1.into(), 1000.into());
    };
    lake.edit_metadata(evolve).await;
    for _ in 0..4 {
        lake.run("INSERT INTO t VALUES (0)").await;
    }
    assert!(
        lake.run("EXPLAIN OPTIMIZE TABLE t").await[1]
            .contains("method=re-encode (files have an old partition spec)")
    );
    lake.run("OPTIMIZE TABLE t").await;
    let partitions =
        lake.run("SELECT partition, record_count, file_count, spec_id FROM table_partitions('t')").await;
    assert_eq!(partitions, ["{id_trunc=0} 7 1 1", "{id_trunc=4} 2 1 1"]);
    assert_at_rest(&lake, "OPTIMIZE TABLE t").await;
}

#[tokio::test]
async fn explain_says_which_method_and_analyze_what_it_did() {
    let cases = [
        ("", "page merge", "copied_chunks=0, merged_chunks=2"),
        (
            "TBLPROPERTIES ('write.parquet.row-group-limit' = '100')",
            "row-group copy",
            "copied_chunks=10, merged_chunks=0",
        ),
        ("LOCALSORT BY (payload)", "re-encode", "new_files=1"),
    ];
    for (clause, method, metrics) in cases {
        let lake = Lake::new().await;
        lake.run(&format!("CREATE TABLE t (id BIGINT, payload STRING) {clause}")).await;
        for _ in 0..5 {
            lake.run("INSERT INTO t SELECT value, md5(value::text) FROM range(100)").await;
        }
        let rows = lake.run(FINGERPRINT).await;
        let plan = lake.run("EXPLAIN ANALYZE OPTIMIZE TABLE t").await;
        assert!(plan[1].contains(&format!("method={method} (")) && plan[1].contains(metrics), "{plan:#?}");
        assert_eq!((lake.run(FINGERPRINT).await, sizes(&lake).await.len()), (rows, 1));
    }
}
