//! Missing and truncated files are named, and then nothing is committed or deleted.

use std::fs;
use std::path::Path;

use crate::lake::Lake;

const MAINTENANCE: [&str; 2] = ["OPTIMIZE TABLE t", "VACUUM TABLE t OLDER_THAN '2999-01-01'"];

/// Removes `file`, then cuts it short in several places, and expects each statement to name it.
async fn expect_named(lake: &Lake, file: &Path, statements: &[&str]) {
    let whole = fs::read(file).unwrap();
    // An Avro header ends with the marker that ends each block. Cut there, the file is still valid Avro.
    let marker = &whole[whole.len() - 16..];
    let header = whole
        .windows(16)
        .position(|window| window == marker)
        .map(|at| at + 16)
        .filter(|&end| end < whole.len());
    for length in [None, Some(0), Some(whole.len() / 2), Some(whole.len() - 1), header] {
        length.map_or_else(|| fs::remove_file(file), |length| fs::write(file, &whole[..length])).unwrap();
        for sql in statements {
            let error = lake.refusal(sql).await;
            assert!(
                error.contains(file.file_name().unwrap().to_str().unwrap()),
                "{sql} at {length:?}: {error}"
            );
        }
        fs::write(file, &whole).unwrap();
    }
}

#[tokio::test]
async fn damage_to_the_current_snapshot_stops_everything() {
    let lake = Lake::with_files(5).await;
    for query in [
        "SELECT file_path FROM table_files('t')",
        "SELECT path FROM table_manifests('t')",
        "SELECT manifest_list FROM table_snapshots('t') WHERE summary['total-records'] = '5'",
    ] {
        expect_named(
            &lake,
            &lake.paths(query).await[0],
            &[MAINTENANCE[0], MAINTENANCE[1], "SELECT sum(id) FROM t"],
        )
        .await;
    }
    assert_eq!(lake.number(MAINTENANCE[0]).await, 5);
}

#[tokio::test]
async fn history_is_kept_while_it_has_the_only_copy_of_a_row() {
    let lake = Lake::with_files(5).await;
    let old_manifest = lake.paths("SELECT path FROM table_manifests('t')").await.remove(0);
    lake.run(MAINTENANCE[0]).await;
    expect_named(&lake, &lake.paths("SELECT file_path FROM table_files('t')").await[0], &MAINTENANCE[1..])
        .await;
    expect_named(&lake, &old_manifest, &MAINTENANCE[1..]).await;
}

#[tokio::test]
async fn a_manifest_list_that_lacks_its_last_blocks_is_noticed() {
    let lake = Lake::with_files(5).await;
    let lists = lake.paths("SELECT manifest_list FROM table_snapshots('t')").await;
    fs::copy(&lists[1], &lists[4]).unwrap();
    for sql in MAINTENANCE.into_iter().chain(["SELECT count(*) FROM t", "INSERT INTO t VALUES (6)"]) {
        assert!(lake.refusal(sql).await.contains("it has 2 of the 5 data files of its snapshot"));
    }
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('read.check-snapshot-totals' = 'false')").await;
    assert_eq!(lake.ids().await, [1, 2]);
}

#[tokio::test]
async fn a_table_whose_metadata_is_gone_can_still_be_dropped() {
    let lake = Lake::with_files(1).await;
    let location = lake.state().await.metadata_location.unwrap();
    fs::write(location.local_path().unwrap(), "{").unwrap();
    assert!(lake.error("SELECT * FROM t").await.to_string().contains(location.file_name()));
    lake.run("DROP TABLE t").await;
    assert_eq!(lake.run("SHOW TABLES").await.len(), 0);
}

#[tokio::test]
async fn an_encrypted_table_is_refused_by_name_but_can_be_looked_at() {
    let lake = Lake::with_files(5).await;
    lake.edit_metadata(|metadata| metadata["properties"]["encryption.key-id"] = "k".into()).await;
    for sql in MAINTENANCE.into_iter().chain([
        "SELECT count(*) FROM t",
        "INSERT INTO t VALUES (1)",
        "ALTER TABLE t ADD COLUMN c INT",
    ]) {
        assert_eq!(lake.refusal(sql).await, "table n.t is encrypted, which is not supported");
    }
    assert_eq!(lake.number("SELECT count(*) FROM table_files('t')").await, 5);
}
