//! CHECK TABLE finds each kind of damage, and its remedy mends it.

use std::path::PathBuf;

use crate::lake::Lake;

/// The kind of each problem, and the remedies.
async fn problems(lake: &Lake, check: &str) -> (Vec<String>, Vec<String>) {
    let rows = crate::lake::cells(&lake.session.sql(check).await.unwrap());
    rows.into_iter().map(|row| (row[0].clone(), row[3].clone())).unzip()
}

async fn file_with(lake: &Lake, id: i64) -> PathBuf {
    lake.paths(&format!("SELECT DISTINCT _file FROM t WHERE id = {id}")).await.remove(0)
}

#[tokio::test]
async fn a_missing_file_is_found_and_can_be_given_up() {
    let lake = Lake::with_files(3).await;
    std::fs::remove_file(file_with(&lake, 2).await).unwrap();
    let (kinds, remedies) = problems(&lake, "CHECK TABLE t").await;
    assert_eq!(kinds, ["missing file"]);
    lake.run(remedies[0].split_once("rows with ").unwrap().1).await;
    assert_eq!((lake.run("CHECK TABLE t FULL").await, lake.ids().await), (vec![], vec![1, 3]));
}

#[tokio::test]
async fn a_file_with_other_content_than_its_entry_says_is_found() {
    let cases = [
        ("(20, 1), (21, 1)", vec!["wrong size", "wrong count"]),
        ("(20, 1)", vec!["wrong bounds"]),
        ("(2, 7)", vec!["wrong partition"]),
    ];
    for (rows, expected) in cases {
        let lake = Lake::new().await;
        for (table, rows) in [("t", "(2, 1)"), ("other", rows)] {
            lake.run(&format!("CREATE TABLE {table} (id BIGINT, p INT) PARTITIONED BY (p) AS VALUES {rows}"))
                .await;
        }
        std::fs::copy(
            &lake.paths("SELECT file_path FROM table_files('other')").await[0],
            file_with(&lake, 2).await,
        )
        .unwrap();
        let (kinds, remedies) = problems(&lake, "CHECK TABLE t FULL").await;
        assert_eq!(kinds, expected);
        if let [remedy] = &remedies[..] {
            assert_eq!(lake.run("CHECK TABLE t").await, [""; 0]);
            lake.run(remedy).await;
            assert_eq!(
                (lake.run("CHECK TABLE t FULL").await, lake.run("SELECT * FROM t").await),
                (vec![], lake.run("SELECT * FROM other").await)
            );
        }
    }
}

#[tokio::test]
async fn a_file_that_is_live_twice_is_found_and_never_half_changed() {
    let lake = Lake::new().await;
    lake.run("CREATE TABLE t (id BIGINT) AS VALUES (1), (2)").await;
    let file = file_with(&lake, 1).await.display().to_string();
    assert!(
        lake.refusal(&format!("CALL system.add_files('t', '{file}')"))
            .await
            .ends_with("is in table n.t already")
    );
    lake.run(&format!("CALL system.add_files('t', '{file}', check_duplicate_files => false)")).await;
    assert!(lake.refusal("DELETE FROM t WHERE id = 1").await.contains("is in the table twice"));
    let (kinds, remedies) = problems(&lake, "CHECK TABLE t").await;
    assert_eq!(kinds, ["live twice"]);
    for sql in remedies[0].strip_prefix("in one transaction, ").unwrap().split(" and ") {
        lake.run(sql).await;
    }
    assert_eq!(lake.ids().await, [1, 2]);
}

#[tokio::test]
async fn damaged_deletes_and_manifests_are_found_and_stop_a_read() {
    for ending in [".puffin", "-m0.avro"] {
        let lake = Lake::in_every_mode().await.swap_remove(3);
        lake.run("DELETE FROM t WHERE id = 1").await;
        let file = &lake.files_ending(ending)[0];
        std::fs::write(file, vec![0; file.metadata().unwrap().len() as usize]).unwrap();
        assert_eq!(problems(&lake, "CHECK TABLE t").await.0, ["damaged file"]);
        assert!(lake.refusal("SELECT count(*) FROM t").await.contains("is damaged"));
    }
}
