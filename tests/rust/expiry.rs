//! Which snapshots VACUUM keeps, and that it deletes exactly what only the others could reach.

use futures::FutureExt;
use serde_json::{Value, json};

use crate::lake::{DAY_MS, EXPIRE_ALL, Lake, Mishap};

async fn set_ref(lake: &Lake, name: &str, snapshot: i64, mut reference: Value) {
    reference["snapshot-id"] = snapshot.into();
    lake.edit_metadata(|metadata| metadata["refs"][name] = reference).await;
}

/// Six snapshots, which were committed 6, 5, ... 1 days ago, less an hour.
async fn six_days() -> (Lake, Vec<i64>) {
    let lake = Lake::with_files(6).await;
    let backdate = |metadata: &mut Value| {
        for list in ["snapshots", "snapshot-log"] {
            for (entry, days) in metadata[list].as_array_mut().unwrap().iter_mut().rev().zip(1..) {
                entry["timestamp-ms"] =
                    (entry["timestamp-ms"].as_i64().unwrap() - days * DAY_MS + DAY_MS / 24).into();
            }
        }
    };
    lake.edit_metadata(backdate).await;
    let snapshots = lake.snapshots().await;
    (lake, snapshots)
}

#[tokio::test]
async fn options_win_over_properties_which_win_over_defaults() {
    let cases = [
        ("'none' = ''", "", 5),
        ("'none' = ''", "RETAIN_LAST 6", 6),
        ("'none' = ''", "OLDER_THAN now() - INTERVAL '2 days'", 2),
        ("'none' = ''", "OLDER_THAN now() RETAIN_LAST 3", 3),
        ("'history.expire.max-snapshot-age-ms' = '259200000'", "", 3),
        ("'history.expire.max-snapshot-age-ms' = '259200000'", "OLDER_THAN now()", 1),
        ("'history.expire.min-snapshots-to-keep' = '4'", "OLDER_THAN now()", 4),
        ("'history.expire.min-snapshots-to-keep' = '4'", "OLDER_THAN now() RETAIN_LAST 2", 2),
        ("'vacuum_max_snapshot_age_seconds' = '0', 'vacuum_min_snapshots_to_keep' = '2'", "", 2),
    ];
    for (properties, options, kept) in cases {
        let (lake, snapshots) = six_days().await;
        lake.run(&format!("ALTER TABLE t SET TBLPROPERTIES ({properties})")).await;
        lake.run(&format!("VACUUM TABLE t {options}")).await;
        assert_eq!(lake.snapshots().await, snapshots[6 - kept..], "{properties} {options}");
    }
}

#[tokio::test]
async fn a_notice_says_when_age_keeps_more_than_the_count() {
    let (lake, _) = six_days().await;
    let (_, notices) = lake.attempt("VACUUM TABLE t EXPIRE SNAPSHOTS RETAIN_LAST 2").await.unwrap();
    assert!(notices[0].starts_with("RETAIN_LAST is a floor: 5 snapshots stay"), "{notices:?}");
}

#[tokio::test]
async fn refs_keep_their_snapshots_by_their_own_rules() {
    let day = DAY_MS;
    let cases: [(Value, &[usize]); 6] = [
        (json!({"type": "tag"}), &[2, 5]),
        (json!({"type": "tag", "max-ref-age-ms": 4 * day}), &[2, 5]),
        (json!({"type": "tag", "max-ref-age-ms": 3 * day}), &[5]),
        (json!({"type": "branch"}), &[2, 5]),
        (json!({"type": "branch", "min-snapshots-to-keep": 3}), &[0, 1, 2, 5]),
        (json!({"type": "branch", "max-snapshot-age-ms": 5 * day}), &[1, 2, 5]),
    ];
    for (reference, kept) in cases {
        let (lake, snapshots) = six_days().await;
        set_ref(&lake, "r", snapshots[2], reference.clone()).await;
        lake.run(EXPIRE_ALL).await;
        assert_eq!(
            lake.snapshots().await,
            Vec::from_iter(kept.iter().map(|&index| snapshots[index])),
            "{reference}"
        );
        assert_eq!(lake.state().await.refs.contains_key("r"), kept.len() > 1);
    }
}

#[tokio::test]
async fn main_never_ages_out_and_keeps_its_own_retention_across_commits() {
    let (lake, snapshots) = six_days().await;
    set_ref(&lake, "main", snapshots[5], json!({"type": "branch", "min-snapshots-to-keep": 3})).await;
    set_ref(&lake, "old", snapshots[0], json!({"type": "tag"})).await;
    lake.run("INSERT INTO t VALUES (7)").await;
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('history.expire.max-ref-age-ms' = '0')").await;
    lake.advance_clock(DAY_MS);
    lake.run(&format!("{EXPIRE_ALL} RETAIN_LAST 1")).await;
    assert_eq!(
        (lake.snapshots().await.len(), lake.run("SELECT name FROM table_refs('t')").await),
        (3, vec!["main".into()])
    );
}

#[tokio::test]
async fn a_snapshot_on_no_branch_stays_until_it_is_old() {
    let (lake, snapshots) = six_days().await;
    let roll_back = |metadata: &mut Value| {
        metadata["current-snapshot-id"] = snapshots[1].into();
        metadata["refs"]["main"]["snapshot-id"] = snapshots[1].into();
        let entry = json!({"snapshot-id": snapshots[1], "timestamp-ms": metadata["last-updated-ms"]});
        metadata["snapshot-log"].as_array_mut().unwrap().push(entry);
    };
    lake.edit_metadata(roll_back).await;
    assert_eq!(lake.number("SELECT count(*) FROM table_history('t') WHERE NOT is_current_ancestor").await, 4);
    lake.run("VACUUM TABLE t OLDER_THAN now() - INTERVAL '1 day'").await;
    assert_eq!(
        (lake.snapshots().await, lake.files_ending(".parquet").len()),
        (vec![snapshots[1], snapshots[5]], 6)
    );
    lake.run(EXPIRE_ALL).await;
    assert_eq!((lake.ids().await, lake.stored_files()), (vec![1, 2], lake.current_files().await));
}

#[tokio::test]
async fn exactly_the_files_that_became_unreachable_are_deleted() {
    let lake = Lake::with_files(2).await;
    let mut reachable = vec![lake.current_files().await];
    for sql in [
        "INSERT INTO t VALUES (3)",
        "OPTIMIZE TABLE t (MIN_INPUT_FILES 2, MAX_FILES 2)",
        "INSERT INTO t VALUES (4)",
        "OPTIMIZE TABLE t (MIN_INPUT_FILES 2)",
    ] {
        lake.run(sql).await;
        reachable.push(lake.current_files().await);
    }
    let snapshots = lake.snapshots().await;
    set_ref(&lake, "aged", snapshots[1], json!({"type": "tag", "max-ref-age-ms": 1})).await;
    set_ref(&lake, "kept", snapshots[3], json!({"type": "tag"})).await;
    let stranger = lake.path().join("n/t/data/not-ours.parquet");
    std::fs::write(&stranger, "").unwrap();
    lake.advance_clock(DAY_MS);

    let before = lake.stored_files();
    let previewed = lake.run(&format!("{EXPIRE_ALL} DRY RUN")).await;
    assert_eq!(lake.number(EXPIRE_ALL).await, 3);
    let mut expected = &reachable[2] | &reachable[4];
    expected.insert(stranger);
    assert_eq!(lake.stored_files(), expected);
    let deletions = Vec::from_iter(previewed.iter().filter(|row| row.starts_with("delete")));
    assert_eq!(deletions.len(), before.len() - expected.len());
    assert!(
        (&before - &expected)
            .iter()
            .all(|file| deletions.iter().any(|row| row.contains(file.to_str().unwrap())))
    );
}

#[tokio::test]
async fn a_tag_made_during_the_expiry_saves_its_snapshot() {
    let lake = Lake::with_files(5).await;
    let (tagged, files, rival) = (lake.snapshots().await[4], lake.current_files().await, lake.clone());
    lake.run("OPTIMIZE TABLE t").await;
    lake.schedule(Mishap::Rival(
        async move { set_ref(&rival, "late", tagged, json!({"type": "tag"})).await }.boxed(),
    ));
    lake.run(EXPIRE_ALL).await;
    assert_eq!(
        (lake.snapshots().await[0], lake.stored_files()),
        (tagged, &files | &lake.current_files().await)
    );
}

#[tokio::test]
async fn tags_of_a_v1_table_survive_our_commits() {
    let lake = Lake::new().await;
    lake.run("CREATE TABLE t TBLPROPERTIES ('format-version' = '1') AS SELECT 1 AS id").await;
    let first = lake.snapshots().await[0];
    set_ref(&lake, "first", first, json!({"type": "tag"})).await;
    for sql in [
        "INSERT INTO t VALUES (2)",
        "OPTIMIZE TABLE t (MIN_INPUT_FILES 2)",
        "ALTER TABLE t SET TBLPROPERTIES ('format-version' = '2')",
        EXPIRE_ALL,
    ] {
        lake.run(sql).await;
        assert_eq!(
            (lake.state().await.refs["first"].snapshot_id, lake.ids().await),
            (first, vec![1, 2]),
            "{sql}"
        );
    }
}

#[tokio::test]
async fn flink_keeps_the_snapshot_it_restarts_from_until_it_is_retired() {
    let (lake, snapshots) = six_days().await;
    let mark = |metadata: &mut Value| {
        for (index, job, operator) in [(0, "a", "x"), (1, "a", "y"), (3, "a", "x"), (4, "b", "x")] {
            let summary = &mut metadata["snapshots"][index]["summary"];
            (summary["flink.job-id"], summary["flink.operator-id"]) = (job.into(), operator.into());
            summary["flink.max-committed-checkpoint-id"] = "7".into();
        }
    };
    lake.edit_metadata(mark).await;
    let (_, notices) = lake.attempt(EXPIRE_ALL).await.unwrap();
    assert_eq!(lake.snapshots().await, snapshots[1..]);
    assert!(
        notices
            .iter()
            .any(|notice| notice.contains("Flink job a")
                && notice.contains("history.expire.retired-flink-jobs"))
    );
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('history.expire.retired-flink-jobs' = 'c, a')").await;
    lake.run(EXPIRE_ALL).await;
    assert_eq!(lake.snapshots().await, snapshots[4..]);
}

#[tokio::test]
async fn statistics_files_go_with_the_last_snapshot_that_has_them() {
    let lake = Lake::with_files(3).await;
    let snapshots = lake.snapshots().await;
    let [own, shared] = ["own.stats", "shared.stats"].map(|name| lake.path().join("n/t/metadata").join(name));
    let entry = |snapshot: i64, path: &std::path::Path| {
        std::fs::write(path, "x").unwrap();
        json!({"snapshot-id": snapshot, "statistics-path": path, "file-size-in-bytes": 1, "file-footer-size-in-bytes": 1, "blob-metadata": []})
    };
    let statistics =
        json!([entry(snapshots[0], &own), entry(snapshots[1], &shared), entry(snapshots[2], &shared)]);
    lake.edit_metadata(|metadata| metadata["statistics"] = statistics).await;
    lake.run(EXPIRE_ALL).await;
    assert_eq!(
        (lake.files_ending(".stats"), lake.state().await.metadata.statistics_iter().len()),
        (vec![shared], 1)
    );
}

#[tokio::test]
async fn a_table_with_gc_disabled_loses_nothing() {
    let lake = Lake::with_files(5).await;
    lake.run("OPTIMIZE TABLE t").await;
    lake.run("ALTER TABLE t SET TBLPROPERTIES ('gc.enabled' = 'False')").await;
    assert!(lake.refusal(EXPIRE_ALL).await.contains("gc.enabled is false"));
}

#[tokio::test]
async fn files_outside_the_tables_folders_are_left_and_reported() {
    let lake = Lake::with_files(1).await;
    let sibling = lake.path().join("n/t_2");
    lake.run(&format!("ALTER TABLE t SET TBLPROPERTIES ('write.data.path' = '{}')", sibling.display())).await;
    lake.run("INSERT INTO t VALUES (2)").await;
    lake.run("ALTER TABLE t UNSET TBLPROPERTIES ('write.data.path')").await;
    lake.run("OPTIMIZE TABLE t (MIN_INPUT_FILES 2)").await;
    let (rows, notices) = lake.attempt(EXPIRE_ALL).await.unwrap();
    assert!(
        rows[0].starts_with("1 ") && notices[0].starts_with("1 unreachable files were left"),
        "{rows:?} {notices:?}"
    );
    assert_eq!(sibling.read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn a_file_that_is_still_reachable_by_another_path_stays() {
    let lake = Lake::with_files(2).await;
    std::os::unix::fs::symlink(lake.path().join("n"), lake.path().join("link")).unwrap();
    // The first snapshot gets the second's manifest list, which the second reaches through the link.
    let alias = |metadata: &mut Value| {
        let list = metadata["snapshots"][1]["manifest-list"].as_str().unwrap().to_owned();
        metadata["snapshots"][1]["manifest-list"] = list.replace("/n/t/", "/link/t/").into();
        metadata["snapshots"][0]["manifest-list"] = list.into();
    };
    lake.edit_metadata(alias).await;
    lake.run(EXPIRE_ALL).await;
    assert_eq!((lake.snapshots().await.len(), lake.ids().await), (1, vec![1, 2]));
}
