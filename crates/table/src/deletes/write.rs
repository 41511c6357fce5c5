//! Writes position deletes: Parquet files on version 2, and deletion vectors on version 3.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use bergsql_datafile::property::Properties;
use bergsql_datafile::write::{Destination, RowEncoder, Series, WrittenFile};
use bergsql_datafile::{Format, SizeRange, pool, reserved};
use bergsql_storage::Storage;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{Schema, SortOrder};
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::vector;
use crate::manifest::{Content, DataFile};
use crate::{Result, Staging, Table};

const BATCH_ROWS: usize = 8192;
/// Never reached, so that the deletes of one data file stay in one file.
const TARGET_BYTES: u64 = 1 << 40;

/// What one new position delete file covers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Granularity {
    File,
    Partition,
}

/// A data file, and positions in it.
type Deleted = (Arc<DataFile>, RoaringTreemap);

impl Table {
    pub(crate) fn granularity(&self) -> Result<Granularity> {
        let stated =
            self.properties().parse("write.delete.granularity", "file or partition", |text| match text {
                "file" => Some(Granularity::File),
                "partition" => Some(Granularity::Partition),
                _ => None,
            })?;
        Ok(stated.filter(|_| !self.is_v3()).unwrap_or(Granularity::File))
    }

    pub(crate) async fn write_deletes(
        &self,
        deleted: Vec<Deleted>,
        granularity: Granularity,
        staging: &Arc<Staging>,
    ) -> Result<Vec<DataFile>> {
        if deleted.is_empty() {
            return Ok(Vec::new());
        }
        if self.is_v3() {
            return self.write_vectors(&deleted, staging).await;
        }
        let specs = self.partitionings(deleted.iter().map(|(file, _)| file.spec_id))?;
        let groups = match granularity {
            Granularity::File => deleted.into_iter().map(|one| vec![one]).collect_vec(),
            Granularity::Partition => {
                deleted.into_iter().into_group_map_by(|(file, _)| file.scope()).into_values().collect()
            }
        };
        let format = self.delete_format()?;
        let write = |group: Vec<Deleted>| {
            let first = &group[0].0;
            let destination = self.destination(&specs[&first.spec_id], &first.partition, staging, "deletes-");
            let task = pool::spawn(write_file(group, format.clone(), destination));
            async { task.await? }
        };
        stream::iter(groups).map(write).buffer_unordered(self.partitions_at_once()).boxed().try_concat().await
    }

    /// Whole paths as bounds let readers tell which data files a delete file is for.
    fn delete_format(&self) -> Result<Arc<Format>> {
        let mut stated = HashMap::from([("write.metadata.metrics.default".to_owned(), "full".to_owned())]);
        for setting in ["compression-codec", "compression-level"] {
            let key = format!("write.parquet.{setting}");
            let value =
                self.state.property(&format!("write.delete.parquet.{setting}")).or(self.state.property(&key));
            stated.extend(value.map(|value| (key, value.to_owned())));
        }
        let schema = Schema::builder().with_fields(reserved::position_delete()).build()?;
        Ok(Arc::new(Format::new(
            &schema,
            &SortOrder::unsorted_order(),
            Properties(&stated),
            SizeRange::around(TARGET_BYTES),
        )?))
    }

    async fn write_vectors(&self, deleted: &[Deleted], staging: &Arc<Staging>) -> Result<Vec<DataFile>> {
        let location = self.destination_in(std::iter::empty(), staging, "deletes-").new_file("puffin");
        let vectors = deleted.iter().map(|(file, positions)| (&file.location, positions)).collect_vec();
        let (content, blobs) = vector::encode(&vectors)
            .map_err(|cause| bergsql_storage::Error::new("write", &location, cause))?;
        let size = content.len() as u64;
        staging.write(&location, content.into()).await?;
        let describe = |((target, positions), blob): (&Deleted, _)| {
            let written = WrittenFile {
                location: location.clone(),
                size,
                rows: positions.len(),
                split_offsets: Vec::new(),
                columns: Vec::new(),
            };
            DataFile {
                format: "PUFFIN".into(),
                split_offsets: None,
                referenced_data_file: Some(target.location.clone()),
                blob: Some(blob),
                ..DataFile::new(Content::PositionDeletes, written, target.spec_id, target.partition.clone())
            }
        };
        Ok(deleted.iter().zip(blobs).map(describe).collect())
    }
}

/// The data files of `group` share a partition. The delete file takes their spec, however old it is.
async fn write_file(
    mut group: Vec<Deleted>,
    format: Arc<Format>,
    destination: Destination,
) -> Result<Vec<DataFile>> {
    group.sort_by(|(a, _), (b, _)| a.location.as_str().cmp(b.location.as_str()));
    let (mut encoder, mut series) = (RowEncoder::new(format.clone()), Series::new(format, destination));
    for (file, positions) in &group {
        let mut positions = positions.iter().map(|position| position as i64).peekable();
        while positions.peek().is_some() {
            let some = Int64Array::from_iter_values(positions.by_ref().take(BATCH_ROWS).collect_vec());
            let paths: ArrayRef = Arc::new(StringArray::new_repeated(file.location.as_str(), some.len()));
            for row_group in encoder
                .push(&RecordBatch::try_from_iter([("file_path", paths), ("pos", Arc::new(some))])?)
                .await?
            {
                series.append(row_group, None).await?;
            }
        }
    }
    for row_group in encoder.finish().await? {
        series.append(row_group, None).await?;
    }
    let first = &group[0].0;
    let describe = |written| DataFile {
        referenced_data_file: (group.len() == 1).then(|| first.location.clone()),
        ..DataFile::new(Content::PositionDeletes, written, first.spec_id, first.partition.clone())
    };
    Ok(series.finish().await?.into_iter().map(describe).collect())
}
