//! Deleted rows are left out by every method, and the spans say where each live row went.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use iceberg::spec::{NestedField, PrimitiveType};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::WriterProperties;
use rand::prelude::*;
use roaring::RoaringTreemap;

use crate::{ONE_FILE, compact_without, generate, verify};

#[tokio::test]
async fn the_live_rows_come_out_in_the_order_of_the_spans() {
    let mut methods = [0; 3];
    for seed in 0..24 {
        println!("seed {seed}");
        let mut random = StdRng::seed_from_u64(seed);
        let limits = [
            ("write.parquet.page-row-limit", *["50", "20000"].choose(&mut random).unwrap()),
            ("write.parquet.dict-size-bytes", *["1", "900", "1048576"].choose(&mut random).unwrap()),
            ("write.parquet.row-group-limit", *["100", "300", "100000"].choose(&mut random).unwrap()),
        ];
        let table = generate::table(generate::every_type(), &limits);
        let inputs = Vec::from_iter([64, 300, 1, 0, 211, 300].map(|rows| {
            let mut writer = generate::any_writer(table.current_schema(), &mut random);
            if seed % 4 == 0 {
                writer = writer
                    .set_column_dictionary_enabled("c5".into(), false)
                    .set_column_encoding("c5".into(), Encoding::DELTA_BINARY_PACKED);
            }
            (generate::parquet(&generate::batch(table.current_schema(), rows, &mut random), writer), rows)
        }));
        let deleted = Vec::from_iter(inputs.iter().map(|&(_, rows)| {
            let (share, run) =
                (*[0.0, 0.0, 0.02, 0.5, 1.0].choose(&mut random).unwrap(), random.random_range(1..80));
            let runs = (0..rows as u64).step_by(run).filter(|_| random.random_bool(share));
            RoaringTreemap::from_iter(runs.flat_map(|start| start..(start + run as u64).min(rows as u64)))
        }));
        let compacted = compact_without(&table, ONE_FILE, &inputs, &deleted).await.unwrap();

        let before = Vec::from_iter(
            inputs.iter().map(|(content, _)| verify::rows([content.clone().into()].into_iter())),
        );
        let expected = Vec::from_iter(compacted.spans.iter().flat_map(|span| {
            let index: usize =
                span.input.location.file_name().trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap();
            let (rows, deleted) = (&before[index], &deleted[index]);
            span.positions
                .clone()
                .filter(|position| !deleted.contains(*position))
                .map(|position| rows[position as usize].clone())
        }));
        assert_eq!(
            expected.len() as u64,
            inputs.iter().zip(&deleted).map(|((_, rows), deleted)| *rows as u64 - deleted.len()).sum::<u64>()
        );
        assert!(
            expected == verify::rows(compacted.files.iter().map(|(_, content)| content.clone())),
            "the rows differ"
        );
        compacted
            .files
            .iter()
            .for_each(|(file, content)| verify::check_file(table.current_schema(), file, content.clone()));
        methods = std::array::from_fn(|method| methods[method] + compacted.chunks[method]);
    }
    assert!(methods.iter().all(|chunks| *chunks > 0), "{methods:?}");
}

#[tokio::test]
async fn a_deleted_value_is_not_left_in_the_dictionary() {
    let column = NestedField::optional(1, "name", PrimitiveType::String.into());
    let table = generate::table(vec![column], &[("write.parquet.compression-codec", "uncompressed")]);
    let schema = Arc::new(iceberg::arrow::schema_to_arrow_schema(table.current_schema()).unwrap());
    let batch =
        RecordBatch::try_new(schema, vec![Arc::new(StringArray::from(vec!["kept", "secret", "kept"]))])
            .unwrap();
    let input =
        generate::parquet(&batch, WriterProperties::builder().set_compression(Compression::UNCOMPRESSED));
    let compacted =
        compact_without(&table, ONE_FILE, &[(input, 3)], &[RoaringTreemap::from([1])]).await.unwrap();
    let written = String::from_utf8_lossy(&compacted.files[0].1);
    assert!(compacted.chunks == [0, 1, 0] && written.contains("kept") && !written.contains("secret"));
}
