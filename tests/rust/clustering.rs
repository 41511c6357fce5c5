//! Sorting and Z-order: the order is true, files are disjoint, and a second run rests.

use rand::prelude::*;

use crate::lake::Lake;

const SMALL_FILES: &str = "'write.target-file-size-bytes' = '30000'";

async fn add_rows(lake: &Lake, seed: u64, rows: u64, low: u64, span: u64) {
    let hash =
        |salt| format!("(((value + {seed} * 7919 + {salt}) * 2654435761 % 4294967291) * 48271 % 2147483647)");
    let (a, b) = (hash(0), hash(500_000));
    lake.run(&format!("INSERT INTO t SELECT {low} + {a} % {span}, nullif({b} % 1000, 0), 'one long common prefix ' || lpad(({b} % 9973)::text, 4, '0') FROM range({rows})")).await;
}

async fn scattered(memory: Option<usize>, files: u64, rows: u64) -> Lake {
    let lake = Lake::with_memory(memory).await;
    lake.run(&format!("CREATE TABLE t (a BIGINT, b BIGINT, s STRING) TBLPROPERTIES ({SMALL_FILES})")).await;
    for seed in 0..files {
        add_rows(&lake, seed, rows, 0, 1_000_000).await;
    }
    lake
}

/// Asserts that the rows of each file are in `order`, and that no two files interleave in it.
async fn assert_sorted(lake: &Lake, order: &str) {
    let ranked = format!("SELECT _file AS f, _pos AS p, dense_rank() OVER (ORDER BY {order}) AS r FROM t");
    let steps_back = format!(
        "SELECT count(*) FROM (SELECT r < lag(r) OVER (PARTITION BY f ORDER BY p) AS back FROM ({ranked})) WHERE back"
    );
    let ranges = format!("SELECT f, min(r) AS low, max(r) AS high FROM ({ranked}) GROUP BY f");
    let overlaps = format!(
        "WITH x AS ({ranges}) SELECT count(*) FROM x, x y WHERE x.f < y.f AND x.low < y.high AND y.low < x.high"
    );
    assert_eq!((lake.number(&steps_back).await, lake.number(&overlaps).await), (0, 0), "{order}");
}

const DIGEST: &str = "SELECT count(*), count(b), sum(a * coalesce(b, 3) * ascii(right(s, 1))) FROM t";

#[tokio::test]
async fn sorting_gives_disjoint_files_and_then_rests() {
    let lake = scattered(None, 4, 4000).await;
    let digest = lake.run(DIGEST).await;
    for order in
        ["a ASC NULLS FIRST", "s DESC NULLS LAST, a ASC NULLS FIRST", "b ASC NULLS LAST, a DESC NULLS LAST"]
    {
        let sql = format!("OPTIMIZE TABLE t USING SORT BY ({order})");
        assert!(lake.number(&sql).await > 1);
        assert_sorted(&lake, order).await;
        assert_eq!((lake.number(&sql).await, lake.run(DIGEST).await), (0, digest.clone()), "{order}");
    }
}

#[tokio::test]
async fn sorting_rewrites_only_the_files_that_new_rows_overlap() {
    let (lake, mut random) = (scattered(None, 4, 8000).await, StdRng::seed_from_u64(0));
    lake.run("ALTER TABLE t LOCALSORT BY (a), SET TBLPROPERTIES ('compaction.strategy' = 'sort')").await;
    lake.run("OPTIMIZE TABLE t").await;
    assert!(lake.number("SELECT count(*) FROM table_files('t')").await >= 6);
    for seed in 10..14 {
        add_rows(&lake, seed, 300, random.random_range(0..990_000), 1000).await;
        let rewritten = lake.number("OPTIMIZE TABLE t").await;
        assert!((2..=4).contains(&rewritten), "{rewritten}");
        assert_sorted(&lake, "a").await;
        assert_eq!(lake.number("OPTIMIZE TABLE t").await, 0);
    }
}

#[tokio::test]
async fn a_sort_many_times_its_memory_spills_and_keeps_every_row() {
    // Each batch is a run of its own, and there are more than one merge takes.
    let lake = scattered(Some(20 << 10), 70, 100).await;
    let roomy = lake.as_rival();
    let digest = roomy.run(DIGEST).await;
    assert_eq!(lake.number("OPTIMIZE TABLE t USING SORT BY (s, a)").await, 70);
    assert_sorted(&roomy, "s, a").await;
    assert_eq!(roomy.run(DIGEST).await, digest);
}

#[tokio::test]
async fn a_file_that_is_not_in_the_order_it_claims_is_sorted_all_the_same() {
    let lake = scattered(None, 0, 0).await;
    lake.run("ALTER TABLE t LOCALSORT BY (b)").await;
    for seed in 0..3 {
        add_rows(&lake, seed, 500, 0, 1000).await;
    }
    lake.edit_metadata(|metadata| metadata["sort-orders"][1]["fields"][0]["source-id"] = 1.into()).await;
    assert_eq!(lake.number("OPTIMIZE TABLE t USING SORT").await, 3);
    assert_sorted(&lake, "a").await;
}

#[tokio::test]
async fn z_order_clusters_a_skewed_column_and_one_with_a_long_prefix() {
    let lake = scattered(None, 4, 12_000).await;
    lake.run("INSERT OVERWRITE t SELECT power(1.00004, a)::bigint, b, s FROM t").await;
    let (digest, sql) = (
        lake.run("SELECT count(*), count(DISTINCT a), sum(b) FROM t").await,
        "OPTIMIZE TABLE t USING ZORDER BY (a, s)",
    );
    lake.run(sql).await;
    let files = lake.number("SELECT count(*) FROM table_files('t')").await;
    for narrow in ["a BETWEEN 1000 AND 2000", "s LIKE '% 12__'"] {
        let holding = lake.number(&format!("SELECT count(DISTINCT _file) FROM t WHERE {narrow}")).await;
        assert!(files >= 12 && holding * 2 <= files, "{narrow}: {holding} of {files}");
    }
    assert_eq!(
        (lake.number(sql).await, lake.run("SELECT count(*), count(DISTINCT a), sum(b) FROM t").await),
        (0, digest)
    );
    add_rows(&lake, 9, 100, 0, 1000).await;
    assert!((1..=2).contains(&lake.number(sql).await));
    assert_eq!(lake.number(sql).await, 0);
}
