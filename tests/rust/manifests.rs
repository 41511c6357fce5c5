//! Rewriting and merging manifests.

use std::collections::BTreeSet;

use bergsql_storage::Location;
use iceberg::spec::{FormatVersion, Manifest, ManifestList};

use crate::lake::{Lake, MERGE_ON_READ};

const MANIFESTS: &str = "SELECT count(*) FROM table_manifests('t')";

/// All that the live entries say of their files' place and age, as the iceberg library decodes them.
async fn live_entries(lake: &Lake) -> BTreeSet<String> {
    let read = |location: &str| std::fs::read(Location::new(location).local_path().unwrap()).unwrap();
    let list = read(lake.state().await.metadata.current_snapshot().unwrap().manifest_list());
    let mut all = BTreeSet::new();
    for listed in ManifestList::parse_with_version(&list, FormatVersion::V2).unwrap().entries() {
        for entry in Manifest::parse_avro(&read(&listed.manifest_path))
            .unwrap()
            .entries()
            .iter()
            .filter(|entry| entry.is_alive())
        {
            let ages = [entry.sequence_number, entry.file_sequence_number]
                .map(|age| age.unwrap_or(listed.sequence_number));
            all.insert(format!(
                "{} {} {:?} {ages:?} {:?}",
                entry.file_path(),
                listed.partition_spec_id,
                entry.data_file().partition(),
                entry.snapshot_id
            ));
        }
    }
    all
}

#[tokio::test]
async fn a_rewrite_keeps_every_entry_as_it_is_and_then_rests() {
    let lake = Lake::new().await;
    lake.run(&format!("CREATE TABLE t (id BIGINT, p INT) TBLPROPERTIES ({MERGE_ON_READ})")).await;
    for step in 0..6 {
        if step == 2 {
            lake.run("ALTER TABLE t ADD PARTITION FIELD p").await;
        }
        lake.run(&format!("INSERT INTO t SELECT value + {step} * 100, nullif(value % 4, 0) FROM range(12)"))
            .await;
        lake.run(&format!("DELETE FROM t WHERE id = {step} * 100")).await;
    }
    lake.rival_runs(&["INSERT INTO t VALUES (-1, 1)"]);
    let (before, planned) =
        (live_entries(&lake).await, lake.run("OPTIMIZE TABLE t REWRITE MANIFESTS DRY RUN").await);
    assert_eq!(
        (lake.run("OPTIMIZE TABLE t REWRITE MANIFESTS").await, planned.len()),
        (vec!["manifests replaced: 12, written: 4 12 4".into()], 12)
    );
    let after = live_entries(&lake).await;
    assert!(after.is_superset(&before) && after.len() == before.len() + 1);
    lake.run("OPTIMIZE TABLE t REWRITE MANIFESTS").await;
    let snapshots = lake.snapshots().await;
    assert!(lake.run("OPTIMIZE TABLE t REWRITE MANIFESTS").await[0].ends_with(" 0 0"));
    assert_eq!((lake.snapshots().await, live_entries(&lake).await), (snapshots, after));
}

#[tokio::test]
async fn rewritten_manifests_each_cover_their_own_range_of_partitions() {
    let lake = Lake::new().await;
    lake.run("CREATE TABLE t (id BIGINT, p INT) PARTITIONED BY (p) TBLPROPERTIES ('commit.manifest.target-size-bytes' = '900')").await;
    for _ in 0..3 {
        lake.run("INSERT INTO t SELECT value, value * 50 - 300 FROM range(12)").await;
    }
    lake.run("OPTIMIZE TABLE t REWRITE MANIFESTS").await;
    let bounds = "SELECT partition_summaries[1]['lower_bound']::int AS low, partition_summaries[1]['upper_bound']::int AS high FROM table_manifests('t')";
    let ends = lake.run(&format!("{bounds} ORDER BY low, high")).await.join(" ");
    let ends = Vec::from_iter(ends.split(' ').map(|end| end.parse::<i32>().unwrap()));
    assert!(ends.len() >= 4 && ends.is_sorted(), "{ends:?}");
}

#[tokio::test]
async fn appends_merge_manifests_as_the_table_says() {
    for (enabled, counts) in [(true, [2, 3, 2, 3, 2]), (false, [2, 3, 4, 5, 6])] {
        let lake = Lake::with_files(1).await;
        lake.run(&format!("ALTER TABLE t SET TBLPROPERTIES ('commit.manifest.min-count-to-merge' = '4', 'commit.manifest-merge.enabled' = '{enabled}')")).await;
        for count in counts {
            let before = live_entries(&lake).await;
            lake.run("INSERT INTO t VALUES (2)").await;
            assert!(lake.number(MANIFESTS).await == count && live_entries(&lake).await.is_superset(&before));
        }
    }
}

#[tokio::test]
async fn only_a_bare_optimize_tidies_manifests_that_it_has_no_other_reason_to_touch() {
    let lake = Lake::with_files(6).await;
    lake.run("OPTIMIZE TABLE t REWRITE DATA (MIN_FILE_SIZE_MB 0)").await;
    assert_eq!(
        (lake.number(MANIFESTS).await, lake.run("OPTIMIZE TABLE t (MIN_FILE_SIZE_MB 0) DRY RUN").await.len()),
        (6, 6)
    );
    assert_eq!(
        (lake.number("OPTIMIZE TABLE t (MIN_FILE_SIZE_MB 0)").await, lake.number(MANIFESTS).await),
        (0, 1)
    );
}
