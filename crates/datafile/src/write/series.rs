//! Deals row groups into files so that each lands inside the table's size range.

use std::sync::Arc;

use bergsql_storage::{Location, Storage, blocking};
use tokio_util::task::AbortOnDropHandle;

use super::file::{OpenFile, WrittenFile};
use crate::chunk::RowGroup;
use crate::format::{Format, SizeRange};
use crate::{Result, pool};

/// Where new files go.
#[derive(Clone)]
pub struct Destination {
    pub storage: Arc<dyn Storage>,
    pub root: Location,
    /// Puts random folders first, so that a store shares the requests out among its servers.
    pub is_spread: bool,
    /// Each path goes on with this: folders, and the start of the name.
    pub prefix: String,
}

impl Destination {
    pub fn new_file(&self, extension: &str) -> Location {
        let id = uuid::Uuid::new_v4();
        let [a, b, c, ..] = *id.as_bytes();
        let spread = self.is_spread.then(|| format!("{:04b}/{:04b}/{:04b}/{c:08b}", a >> 4, a & 15, b >> 4));
        self.root.join(&format!("{}{}{id}.{extension}", spread.unwrap_or_default(), self.prefix))
    }
}

/// The files that the rows of one partition go to.
pub struct Series {
    format: Arc<Format>,
    destination: Destination,
    open: Option<OpenFile>,
    /// Syncing a full file goes on while the next is written.
    closing: Vec<AbortOnDropHandle<bergsql_storage::Result<WrittenFile>>>,
}

impl Series {
    pub fn new(format: Arc<Format>, destination: Destination) -> Self {
        Self { format, destination, open: None, closing: Vec::new() }
    }

    /// `to_come` estimates the bytes that will follow `row_group`, where that can be known.
    pub async fn append(&mut self, row_group: RowGroup, to_come: Option<u64>) -> Result<()> {
        let (next, next_footer) = (row_group.bytes(), row_group.footer_bytes());
        if self.open.as_ref().is_some_and(|file| {
            let overflows = file.bytes() + file.footer_bytes + next + next_footer > self.format.sizes.max;
            overflows || is_a_good_end(self.format.sizes, file.bytes(), next, to_come)
        }) {
            self.close();
        }
        let mut file = match self.open.take() {
            Some(file) => file,
            None => {
                let location = self.destination.new_file("parquet");
                let upload = self.destination.storage.create(&location).await?;
                OpenFile::new(self.format.clone(), location, upload)?
            }
        };
        let location = file.location.clone();
        self.open = Some(blocking("write", &location, move || file.append(row_group).map(|()| file)).await?);
        Ok(())
    }

    /// Returns once every file is durable.
    pub async fn finish(mut self) -> Result<Vec<WrittenFile>> {
        self.close();
        let mut files = Vec::new();
        for closing in self.closing {
            files.push(closing.await??);
        }
        Ok(files)
    }

    fn close(&mut self) {
        if let Some(file) = self.open.take() {
            self.closing.push(pool::spawn(async move {
                blocking("write", &file.location.clone(), || file.finish()).await
            }));
        }
    }
}

/// Whether to end a file of `written` bytes rather than add `next` more.
///
/// No file ends below the minimum, so only the last of a series can be small, and a second
/// compaction finds nothing to pair it with. Where the total is known it is shared out evenly, so
/// that 580 MB at a target of 512 stay one file and leave no stub.
fn is_a_good_end(sizes: SizeRange, written: u64, next: u64, to_come: Option<u64>) -> bool {
    let goal = to_come.map_or(sizes.target, |to_come| {
        let total = written + next + to_come;
        let nearest = (total + sizes.target / 2) / sizes.target;
        total / nearest.min(total / sizes.min.max(1)).max(total.div_ceil(sizes.max)).max(1)
    });
    written >= sizes.min && written + next / 2 > goal
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_sizes(row_groups: u64, each: u64) -> Vec<u64> {
        let mut files = vec![0];
        for left in (0..row_groups).rev() {
            if is_a_good_end(SizeRange::around(512), *files.last().unwrap(), each, Some(left * each)) {
                files.push(0);
            }
            *files.last_mut().unwrap() += each;
        }
        files
    }

    #[test]
    fn totals_are_shared_out_evenly() {
        assert_eq!(file_sizes(58, 10), [580]);
        assert_eq!(file_sizes(90, 10), [450, 450]);
        assert_eq!(file_sizes(3, 10), [30]);
    }

    #[test]
    fn every_file_lands_in_range() {
        for (row_groups, each) in (4..200).flat_map(|count| [(count, 128), (count * 10, 13)]) {
            let files = file_sizes(row_groups, each);
            assert!(files.iter().all(|size| (384..=921).contains(size)), "{row_groups} x {each}: {files:?}");
        }
    }
}
