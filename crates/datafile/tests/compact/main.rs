//! Row-group copy, page merge and re-encoding must each give the rows of their inputs, bit for bit,
//! with statistics that are true of them. The judge is the parquet crate's decoder.

mod deletes;
mod generate;
mod verify;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bergsql_datafile::compact::{Compactor, Span, Tally};
use bergsql_datafile::property::Properties;
use bergsql_datafile::read::Input;
use bergsql_datafile::write::{Destination, WrittenFile};
use bergsql_datafile::{Budget, Format, Result, SizeRange};
use bergsql_storage::{LocalStorage, Location};
use bytes::Bytes;
use iceberg::spec::{NestedField, PrimitiveType, TableMetadata, Type};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};
use rand::prelude::*;
use roaring::RoaringTreemap;

struct Compacted {
    files: Vec<(WrittenFile, Bytes)>,
    /// Copied, merged and re-encoded column chunks.
    chunks: [u64; 3],
    spans: Vec<Span>,
}

async fn compact(table: &TableMetadata, target: u64, inputs: &[(Vec<u8>, usize)]) -> Result<Compacted> {
    compact_without(table, target, inputs, &[]).await
}

/// `deleted` has the positions to leave out of each input, which is the file `input-<its index>.parquet`.
async fn compact_without(
    table: &TableMetadata,
    target: u64,
    inputs: &[(Vec<u8>, usize)],
    deleted: &[RoaringTreemap],
) -> Result<Compacted> {
    let folder = tempfile::tempdir().unwrap();
    let store = |(index, (content, rows)): (usize, &(Vec<u8>, usize))| {
        let path = folder.path().join(format!("input-{index}.parquet"));
        std::fs::write(&path, content).unwrap();
        let (location, size, rows) = (Location::of_path(&path).unwrap(), content.len() as u64, *rows as u64);
        Arc::new(Input {
            deleted: deleted.get(index).cloned().unwrap_or_default(),
            ..Input::new(location, size, rows)
        })
    };
    let (storage, tally) = (Arc::new(LocalStorage), Arc::new(Tally::default()));
    let format = Arc::new(Format::new(
        table.current_schema(),
        table.default_sort_order(),
        Properties(table.properties()),
        SizeRange::around(target),
    )?);
    let compactor = Compactor {
        format,
        storage: storage.clone(),
        budget: Budget::new(1 << 20),
        tally: tally.clone(),
        total_rows: 0,
    };
    let destination = Destination {
        storage,
        root: Location::of_path(folder.path()).unwrap(),
        is_spread: false,
        prefix: String::new(),
    };
    let bergsql_datafile::compact::Compacted { files, spans } =
        compactor.rewrite(inputs.iter().enumerate().map(store).collect(), destination).await?;
    let read = |file: WrittenFile| {
        (file.clone(), std::fs::read(file.location.local_path().unwrap()).unwrap().into())
    };
    let chunks = [&tally.copied_chunks, &tally.merged_chunks, &tally.reencoded_chunks]
        .map(|count| count.load(Relaxed));
    Ok(Compacted { files: files.into_iter().map(read).collect(), chunks, spans })
}

async fn compact_and_check(table: &TableMetadata, target: u64, inputs: &[(Vec<u8>, usize)]) -> Compacted {
    let compacted = compact(table, target, inputs).await.unwrap();
    let before = verify::row_multiset(inputs.iter().map(|(content, _)| content.clone().into()));
    assert!(
        before == verify::row_multiset(compacted.files.iter().map(|(_, content)| content.clone())),
        "the rows differ"
    );
    compacted
        .files
        .iter()
        .for_each(|(file, content)| verify::check_file(table.current_schema(), file, content.clone()));
    compacted
}

const ONE_FILE: u64 = 1 << 30;

/// Compacts random files of every type, and adds up how their chunks were handled.
async fn random_cases(
    properties: &[(&str, &str)],
    tweak: impl Fn(WriterPropertiesBuilder) -> WriterPropertiesBuilder,
) -> [u64; 3] {
    let mut total = [0; 3];
    for seed in 0..8 {
        println!("seed {seed}");
        let mut random = StdRng::seed_from_u64(seed);
        let limits = [
            ("write.parquet.page-row-limit", *["50", "133", "20000"].choose(&mut random).unwrap()),
            ("write.parquet.page-size-bytes", *["700", "1048576"].choose(&mut random).unwrap()),
            ("write.parquet.dict-size-bytes", *["1", "900", "1048576"].choose(&mut random).unwrap()),
        ];
        let table = generate::table(generate::every_type(), &[properties, &limits].concat());
        let inputs = Vec::from_iter([300, 1, 0, 211, 64].map(|rows| {
            let batch = generate::batch(table.current_schema(), rows, &mut random);
            (
                generate::parquet(&batch, tweak(generate::any_writer(table.current_schema(), &mut random))),
                rows,
            )
        }));
        let chunks = compact_and_check(&table, ONE_FILE, &inputs).await.chunks;
        total = std::array::from_fn(|method| total[method] + chunks[method]);
    }
    total
}

#[tokio::test]
async fn page_merge_takes_every_type_and_page_version() {
    let [copied, merged, reencoded] = random_cases(&[], |writer| writer).await;
    assert_eq!((copied, merged, reencoded), (0, 8 * 37, 0));
}

#[tokio::test]
async fn large_row_groups_are_copied_and_columns_that_cannot_be_are_merged() {
    let [copied, merged, reencoded] =
        random_cases(&[("write.parquet.row-group-limit", "300")], |writer| writer).await;
    assert!(copied > 100 && merged > 100 && reencoded == 0, "{copied} {merged} {reencoded}");
}

#[tokio::test]
async fn oversized_row_groups_are_split() {
    let [_, _, reencoded] = random_cases(&[("write.parquet.row-group-limit", "100")], |writer| writer).await;
    assert!(reencoded >= 8 * 5 * 37, "{reencoded}");
}

#[tokio::test]
async fn a_column_in_another_encoding_is_reencoded_alone() {
    // c5 is a BIGINT.
    let delta = |writer: WriterPropertiesBuilder| {
        writer
            .set_column_dictionary_enabled("c5".into(), false)
            .set_column_encoding("c5".into(), Encoding::DELTA_BINARY_PACKED)
    };
    assert_eq!(random_cases(&[], delta).await, [0, 8 * 36, 8]);
}

#[tokio::test]
async fn every_codec_can_be_written() {
    let mut random = StdRng::seed_from_u64(0);
    for codec in ["zstd", "snappy", "gzip", "lz4", "brotli", "uncompressed"] {
        let table = generate::table(generate::every_type(), &[("write.parquet.compression-codec", codec)]);
        let file = generate::parquet(
            &generate::batch(table.current_schema(), 40, &mut random),
            WriterProperties::builder(),
        );
        let (_, once) = compact_and_check(&table, ONE_FILE, &[(file, 40)]).await.files.remove(0);
        let stored = verify::open(once.clone()).metadata().row_group(0).column(0).compression();
        assert!(stored.to_string().to_lowercase().starts_with(codec), "{stored}");
        assert_eq!(
            compact_and_check(&table, ONE_FILE, &[(once.to_vec(), 40), (once.to_vec(), 40)]).await.chunks,
            [0, 37, 0]
        );
    }
}

fn longs_table(properties: &[(&str, &str)]) -> TableMetadata {
    generate::table(vec![NestedField::optional(1, "n", Type::Primitive(PrimitiveType::Long))], properties)
}

fn random_longs(
    table: &TableMetadata,
    rows: usize,
    writer: WriterPropertiesBuilder,
    random: &mut StdRng,
) -> (Vec<u8>, usize) {
    let values = (0..rows).map(|_| random.random::<i64>() >> 20);
    (generate::parquet(&generate::longs(table.current_schema(), values), writer), rows)
}

#[tokio::test]
async fn large_pages_of_plain_values_pass_through_still_compressed() {
    use WriterVersion::{PARQUET_1_0, PARQUET_2_0};
    // A dictionary that holds each row's value once is such a page too.
    let cases = [
        (PARQUET_1_0, false, true),
        (PARQUET_2_0, false, true),
        (PARQUET_2_0, true, true),
        (PARQUET_1_0, true, false),
    ];
    for ((version, dictionary, passes_with_nulls), required) in
        cases.into_iter().flat_map(|case| [(case, true), (case, false)])
    {
        let column = NestedField::new(1, "n", Type::Primitive(PrimitiveType::Long), required);
        let (table, mut random) = (
            generate::table(vec![column], &[("write.parquet.dict-size-bytes", "1000")]),
            StdRng::seed_from_u64(0),
        );
        let inputs = [19_000, 19_000].map(|rows| {
            let values =
                (0..rows).map(|row| (required || row % 50 != 0).then(|| random.random::<i64>() >> 20));
            // Another level than the table's, so that compressing again would give other bytes.
            let level = Compression::ZSTD(parquet::basic::ZstdLevel::try_new(19).unwrap());
            let writer = WriterProperties::builder().set_writer_version(version).set_compression(level);
            let writer = writer.set_dictionary_enabled(dictionary).set_encoding(Encoding::PLAIN);
            (generate::parquet(&generate::longs(table.current_schema(), values), writer), rows)
        });
        let (_, output) = compact_and_check(&table, ONE_FILE, &inputs).await.files.remove(0);
        let values = &inputs[1].0[5_000..90_000];
        let passed = output.windows(values.len()).any(|window| window == values);
        assert_eq!(passed, required || passes_with_nulls, "{version:?} {dictionary} {required}");
    }
}

#[tokio::test]
async fn files_land_in_the_size_range_whatever_the_inputs() {
    let (table, mut random) = (longs_table(&[]), StdRng::seed_from_u64(0));
    let sizes = SizeRange::around(100_000);
    for rows in [vec![500; 120], vec![18_000, 300], vec![70_000], vec![5_000, 40, 30_000, 9_000, 2]] {
        let inputs = Vec::from_iter(
            rows.iter().map(|&rows| random_longs(&table, rows, WriterProperties::builder(), &mut random)),
        );
        let files = compact_and_check(&table, sizes.target, &inputs).await.files;
        let written: Vec<u64> = files.iter().map(|(file, _)| file.size).collect();
        assert!(written.iter().all(|&size| size <= sizes.max), "{written:?}");
        assert!(written.iter().rev().skip(1).all(|&size| size >= sizes.min), "{written:?}");
    }
}

#[tokio::test]
async fn bloom_filters_are_built_and_then_carried() {
    let properties =
        [("write.parquet.bloom-filter-enabled.column.n", "true"), ("write.parquet.row-group-limit", "200")];
    let table = longs_table(&properties);
    let mut input =
        generate::parquet(&generate::longs(table.current_schema(), 0..200), WriterProperties::builder());
    for expected in [[0, 0, 1], [1, 0, 0]] {
        let compacted = compact_and_check(&table, ONE_FILE, &[(input, 200)]).await;
        assert_eq!(compacted.chunks, expected);
        let content = compacted.files[0].1.clone();
        let filter = verify::open(content.clone()).get_row_group_column_bloom_filter(0, 0).unwrap().unwrap();
        assert!(
            (0..200i64).all(|value| filter.check(&value)) && (200..300i64).any(|value| !filter.check(&value))
        );
        input = content.to_vec();
    }
}

#[tokio::test]
async fn metrics_follow_the_tables_mode() {
    let text = |id, name| NestedField::optional(id, name, Type::Primitive(PrimitiveType::String));
    let modes = [
        ("write.metadata.metrics.default", "counts"),
        ("write.metadata.metrics.column.b", "none"),
        ("write.parquet.stats-enabled.column.d", "false"),
        ("write.metadata.metrics.column.c", "truncate(2)"),
    ];
    let table = generate::table(vec![text(1, "a"), text(2, "b"), text(3, "c"), text(4, "d")], &modes);
    let schema = Arc::new(iceberg::arrow::schema_to_arrow_schema(table.current_schema()).unwrap());
    let column = Arc::new(arrow::array::StringArray::from(vec!["apple", "pear"]));
    let batch = arrow::array::RecordBatch::try_new(
        schema,
        vec![column; 4].into_iter().map(|column| column as _).collect(),
    )
    .unwrap();
    let compacted = compact(&table, ONE_FILE, &[(generate::parquet(&batch, WriterProperties::builder()), 2)])
        .await
        .unwrap();
    let footer = verify::open(compacted.files[0].1.clone()).metadata().clone();
    assert_eq!(
        Vec::from_iter(footer.row_group(0).columns().iter().map(|chunk| chunk.statistics().is_some())),
        [true, true, true, false]
    );
    let metrics = compacted.files[0]
        .0
        .columns
        .iter()
        .map(|column| (column.field_id, column.values, column.lower.clone(), column.upper.clone()));
    assert_eq!(
        Vec::from_iter(metrics),
        [(1, Some(2), None, None), (3, Some(2), Some(b"ap".into()), Some(b"pf".into()))]
    );
}

#[tokio::test]
async fn a_file_with_other_rows_than_its_manifest_says_is_refused() {
    let table = longs_table(&[]);
    let file =
        generate::parquet(&generate::longs(table.current_schema(), 0..10), WriterProperties::builder());
    let error = compact(&table, ONE_FILE, &[(file, 11)]).await.err().unwrap().to_string();
    assert!(
        error.ends_with("input-0.parquet is damaged: it has 10 rows, but the manifest says 11"),
        "{error}"
    );
}

/// Without checksums some damage is just another valid file. The rest must be an error, not a panic.
#[tokio::test]
async fn damaged_bytes_give_an_error_or_the_right_number_of_rows() {
    let mut random = StdRng::seed_from_u64(0);
    let table = generate::table(generate::every_type().into_iter().skip(17).step_by(2).collect(), &[]);
    let batch = generate::batch(table.current_schema(), 60, &mut random);
    let mut errors = 0;
    for _ in 0..300 {
        let mut file = generate::parquet(&batch, generate::any_writer(table.current_schema(), &mut random));
        for _ in 0..3 {
            *file.choose_mut(&mut random).unwrap() = random.random();
        }
        match compact(&table, ONE_FILE, &[(file, 60)]).await {
            Ok(compacted) => assert_eq!(compacted.files[0].0.rows, 60),
            Err(error) => {
                assert!(error.to_string().contains("input-0.parquet"), "{error}");
                errors += 1;
            }
        }
    }
    assert!(errors > 50, "{errors}");
}
