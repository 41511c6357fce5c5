//! Orphan removal and PURGE: what they must never touch, and that they do what their dry run lists.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use futures::FutureExt;
use serde_json::json;

use crate::lake::{DAY_MS, EXPIRE_ALL, Lake, Mishap};

const REMOVE: &str = "VACUUM TABLE t REMOVE ORPHAN FILES";

fn plant(lake: &Lake, relative: &str) -> PathBuf {
    let path = lake.path().join(relative);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, "stray").unwrap();
    path
}

/// Runs `sql` once every file is old, and returns the files that went, which its dry run must have listed.
async fn removed_by(lake: &Lake, sql: &str) -> BTreeSet<PathBuf> {
    lake.advance_clock(4 * DAY_MS);
    let (before, listed) = (lake.files(), lake.run(&format!("{sql} DRY RUN")).await);
    assert_eq!(lake.files(), before);
    lake.run(sql).await;
    let gone = &before - &lake.files();
    let deletions = Vec::from_iter(listed.iter().filter(|row| row.starts_with("delete ")));
    assert!(
        deletions.len() == gone.len()
            && gone.iter().all(|file| deletions.iter().any(|row| row.contains(file.to_str().unwrap()))),
        "{listed:?} {gone:?}"
    );
    gone
}

#[tokio::test]
async fn strays_go_and_everything_that_the_table_or_others_need_stays() {
    let lake = Lake::new().await;
    lake.run("CREATE TABLE t (id BIGINT, p STRING) PARTITIONED BY (p)").await;
    lake.run("INSERT INTO t VALUES (1, 'a b'), (2, '50%'), (3, 'a/b'), (4, 'x:y'), (5, '~+')").await;
    lake.run("DELETE FROM t WHERE id = 1").await;
    lake.run("CREATE TABLE t_2 AS SELECT 1 AS id").await;
    let [statistics, of_partitions] =
        ["n/t/metadata/a.stats", "n/t/metadata/b.parquet"].map(|name| plant(&lake, name));
    lake.edit_metadata(|metadata| {
        let id = metadata["current-snapshot-id"].clone();
        metadata["statistics"] = json!([{"snapshot-id": id, "statistics-path": statistics, "file-size-in-bytes": 5, "file-footer-size-in-bytes": 1, "blob-metadata": []}]);
        metadata["partition-statistics"] = json!([{"snapshot-id": id, "statistics-path": of_partitions, "file-size-in-bytes": 5}]);
        metadata["snapshots"][1]["summary"]["flink.job-id"] = "f11nk".into();
    })
    .await;
    for kept in [
        "n/t/metadata/version-hint.text",
        "n/t/metadata/f11nk-00000-1.avro",
        "n/t/data/_temporary/0/part",
        "n/t/lake.db",
        "n/t_2/data/stray",
    ] {
        plant(&lake, kept);
    }
    let strays = [
        "n/t/stray",
        "n/t/data/p=50%25/stray.parquet",
        "n/t/data/p=a%2Fb/a b",
        "n/t/metadata/00009-cut.metadata.json",
    ]
    .map(|name| plant(&lake, name));
    assert_eq!(lake.run(REMOVE).await, ["0 0.0"]);
    assert_eq!(removed_by(&lake, REMOVE).await, strays.into());
    assert_eq!(lake.ids().await, [2, 3, 4, 5]);
}

#[tokio::test]
async fn links_and_their_targets_stay() {
    let lake = Lake::with_files(1).await;
    let (inside, outside) = (plant(&lake, "n/t/data/real/linked"), plant(&lake, "elsewhere/precious"));
    symlink(inside.parent().unwrap(), lake.path().join("n/t/data/near")).unwrap();
    symlink(outside.parent().unwrap(), lake.path().join("n/t/data/far")).unwrap();
    symlink(plant(&lake, "n/t/target"), lake.path().join("n/t/link")).unwrap();
    assert_eq!(removed_by(&lake, REMOVE).await, [].into());
}

#[tokio::test]
async fn files_named_by_another_spelling_or_through_a_link_stay() {
    let lake = Lake::new().await;
    let (root, alias) = (lake.path().display(), lake.path().join("alias"));
    lake.run("CREATE TABLE t (id BIGINT)").await;
    symlink(lake.path().join("n/t"), &alias).unwrap();
    for folder in [
        format!("file:{root}/n/t/data"),
        format!("{root}//n/t/./data"),
        format!("file://localhost{root}/n/t/data"),
        format!("{}/data", alias.display()),
    ] {
        lake.run(&format!("ALTER TABLE t SET TBLPROPERTIES ('write.data.path' = '{folder}')")).await;
        lake.run("INSERT INTO t VALUES (1)").await;
    }
    assert_eq!(removed_by(&lake, REMOVE).await, [].into());
}

#[tokio::test]
async fn the_same_path_under_an_unknown_host_stops_everything() {
    let lake = Lake::with_files(1).await;
    let (twin, _) = (plant(&lake, "n/t/metadata/a.stats"), plant(&lake, "n/t/stray"));
    lake.edit_metadata(|metadata| {
        let (id, path) =
            (metadata["current-snapshot-id"].clone(), format!("hdfs://node:8020{}", twin.display()));
        metadata["partition-statistics"] =
            json!([{"snapshot-id": id, "statistics-path": path, "file-size-in-bytes": 5}]);
    })
    .await;
    lake.advance_clock(4 * DAY_MS);
    assert!(lake.refusal(REMOVE).await.starts_with("cannot tell whether"));
}

#[tokio::test]
async fn a_folder_that_another_table_uses_is_refused() {
    let lake = Lake::with_files(1).await;
    let folder = lake.path().join("n/t");
    lake.run(&format!("CREATE TABLE nested LOCATION '{}/nested' AS SELECT 1 AS id", folder.display())).await;
    lake.advance_clock(4 * DAY_MS);
    for sql in [REMOVE, &format!("{REMOVE} ALLOW_FOREIGN_METADATA = true"), "DROP TABLE t PURGE"] {
        assert!(lake.refusal(sql).await.ends_with("table lake.n.nested keeps files there too"));
    }
    lake.run("DROP TABLE nested").await;
    for sql in [REMOVE, "DROP TABLE t PURGE"] {
        assert!(lake.refusal(sql).await.ends_with("which is metadata of another table"));
    }
    let theirs = lake
        .files()
        .into_iter()
        .find(|file| file.starts_with(folder.join("nested/metadata")) && file.extension().unwrap() == "json");
    let beside_ours = folder.join("metadata/theirs.metadata.json");
    std::fs::copy(theirs.unwrap(), &beside_ours).unwrap();
    assert!(
        lake.refusal(&format!("{REMOVE} LOCATION '{}/data'", folder.display()))
            .await
            .ends_with("metadata of another table")
    );
    std::fs::remove_file(beside_ours).unwrap();
    let gone = removed_by(&lake, &format!("{REMOVE} ALLOW_FOREIGN_METADATA = true")).await;
    assert!(gone.len() == 4 && gone.iter().all(|file| file.starts_with(folder.join("nested"))));
}

#[tokio::test]
async fn a_data_path_outside_the_table_is_listed_only_when_it_is_named() {
    let lake = Lake::with_files(1).await;
    let (stray, shared) = (plant(&lake, "shared/stray"), lake.path().join("shared"));
    assert!(
        lake.refusal(&format!("{REMOVE} LOCATION '{}'", shared.display()))
            .await
            .contains("is not in the location")
    );
    lake.run(&format!("ALTER TABLE t SET TBLPROPERTIES ('write.data.path' = '{}')", shared.display())).await;
    lake.run("INSERT INTO t VALUES (2)").await;
    assert_eq!(removed_by(&lake, REMOVE).await, [].into());
    assert_eq!(removed_by(&lake, &format!("{REMOVE} LOCATION '{}'", shared.display())).await, [stray].into());
}

#[tokio::test]
async fn a_write_that_is_under_way_keeps_its_files() {
    let lake = Lake::with_files(1).await;
    assert!(
        lake.refusal(&format!("{REMOVE} OLDER_THAN now() - INTERVAL '23 hours'"))
            .await
            .contains("a write that is under way")
    );
    let rival = lake.rival.clone();
    lake.schedule(
        Mishap::Rival(
            async move {
                drop(rival.sql(&format!("{REMOVE} OLDER_THAN now() - INTERVAL '24 hours'")).await.unwrap())
            }
            .boxed(),
        ),
    );
    lake.run("INSERT INTO t VALUES (2)").await;
    assert_eq!(lake.ids().await, [1, 2]);
}

#[tokio::test]
async fn a_file_that_joins_the_table_after_the_search_stays() {
    let lake = Lake::with_files(1).await;
    let copy = lake.path().join("n/t/data/copy.parquet");
    std::fs::copy(&lake.files_ending(".parquet")[0], &copy).unwrap();
    lake.advance_clock(4 * DAY_MS);
    lake.run("BEGIN").await;
    assert_eq!(lake.number(REMOVE).await, 1);
    lake.rival.sql(&format!("CALL system.add_files('t', '{}')", copy.display())).await.unwrap();
    lake.run("COMMIT").await;
    assert_eq!(lake.ids().await, [1, 1]);
}

#[tokio::test]
async fn nothing_goes_while_a_manifest_cannot_be_read_or_the_files_may_be_shared() {
    let lake = Lake::with_files(2).await;
    plant(&lake, "n/t/stray");
    lake.advance_clock(4 * DAY_MS);
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('gc.enabled' = 'false')").await;
    for sql in [REMOVE, "DROP TABLE t PURGE", "CALL system.remove_orphan_files('t')"] {
        assert!(lake.refusal(sql).await.contains("gc.enabled is false"));
    }
    lake.run("ALTER TABLE t UNSET TBLPROPERTIES ('gc.enabled')").await;
    std::fs::write(&lake.files_ending("-m0.avro")[0], "Obj").unwrap();
    for sql in [REMOVE, "DROP TABLE t PURGE"] {
        assert!(lake.refusal(sql).await.contains("is damaged"));
    }
}

#[tokio::test]
async fn a_registered_table_writes_and_deletes_nothing_in_its_old_folder_until_it_is_adopted() {
    let lake = Lake::with_files(5).await;
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('write.metadata.delete-after-commit.enabled' = 'true', 'write.metadata.previous-versions-max' = '1')").await;
    let (metadata, old_folder) = (lake.state().await.metadata_location.unwrap(), lake.path().join("n/t"));
    let old_files =
        || BTreeSet::from_iter(lake.files().into_iter().filter(|file| file.starts_with(&old_folder)));
    let before = old_files();
    lake.run("DROP TABLE t").await;
    lake.run(&format!("CALL system.register_table('t', '{metadata}')")).await;
    for sql in [
        "INSERT INTO t VALUES (6)",
        "OPTIMIZE TABLE t",
        "ALTER TABLE t SET TBLPROPERTIES ('gc.enabled' = 'true')",
    ] {
        lake.run(sql).await;
    }
    for sql in [EXPIRE_ALL, REMOVE, "DROP TABLE t PURGE"] {
        assert!(lake.refusal(sql).await.contains("it was registered"));
    }
    assert_eq!(old_files(), before);
    lake.run("ALTER TABLE t ADOPT").await;
    assert_eq!((lake.number(EXPIRE_ALL).await, lake.ids().await), (6, vec![1, 2, 3, 4, 5, 6]));
}

#[tokio::test]
async fn a_purge_takes_the_files_of_the_table_and_no_others() {
    let lake = Lake::with_files(3).await;
    let imported = lake.path().join("imported.parquet");
    std::fs::copy(&lake.files_ending(".parquet")[0], &imported).unwrap();
    lake.run(&format!("CALL system.add_files('t', '{}')", imported.display())).await;
    let notes = plant(&lake, "n/t/notes.txt");
    removed_by(&lake, "DROP TABLE t PURGE").await;
    assert_eq!(lake.files(), [lake.path().join("catalog.db"), imported, notes].into());
}

#[tokio::test]
async fn a_sweep_goes_only_by_what_each_table_states() {
    let lake = Lake::with_files(2).await;
    for table in ["stated", "excluded"] {
        let ages = "'history.expire.max-snapshot-age-ms' = '1000', 'maintenance.orphan-age-ms' = '86400000'";
        lake.run(&format!("CREATE TABLE {table} TBLPROPERTIES ({ages}) AS SELECT 1 AS id")).await;
        lake.run(&format!("UPDATE {table} SET id = 2")).await;
    }
    let [_, stray, _] = ["t", "stated", "excluded"].map(|table| plant(&lake, &format!("n/{table}/stray")));
    let gone = removed_by(&lake, "VACUUM CATALOG lake EXCLUDE (n.excluded)").await;
    assert!(
        gone.len() == 4
            && gone.contains(&stray)
            && gone.iter().all(|file| file.starts_with(stray.parent().unwrap())),
        "{gone:?}"
    );
}

#[tokio::test]
async fn a_second_name_for_a_live_table_cannot_adopt_its_files() {
    let lake = Lake::with_files(2).await;
    let metadata = lake.state().await.metadata_location.unwrap();
    lake.run(&format!("CALL system.register_table('u', '{metadata}')")).await;
    assert!(lake.refusal("ALTER TABLE u ADOPT").await.ends_with(".n.t uses that folder too"));
    lake.run("DROP TABLE t").await;
    lake.run("ALTER TABLE u ADOPT").await;
}
