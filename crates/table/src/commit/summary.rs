//! A snapshot's summary: what it adds and removes, and the totals after it.

use std::collections::{HashMap, HashSet};

use iceberg::spec::{Operation, Summary};

use crate::manifest::{Content, DataFile};

/// The keys for what is added, what is removed and the total, and how much one file counts.
type Measure = (&'static str, &'static str, Option<&'static str>, fn(&DataFile) -> u64);

#[rustfmt::skip]
const MEASURES: [Measure; 9] = [
    ("added-data-files", "deleted-data-files", Some("total-data-files"), |file| only(file, Content::Data, 1)),
    ("added-records", "deleted-records", Some("total-records"), |file| only(file, Content::Data, file.rows)),
    ("added-files-size", "removed-files-size", Some("total-files-size"), DataFile::content_size),
    ("added-delete-files", "removed-delete-files", Some("total-delete-files"), |file| 1 - only(file, Content::Data, 1)),
    ("added-position-delete-files", "removed-position-delete-files", None, |file| only(file, Content::PositionDeletes, file.blob.is_none().into())),
    ("added-dvs", "removed-dvs", None, |file| file.blob.is_some().into()),
    ("added-equality-delete-files", "removed-equality-delete-files", None, |file| only(file, Content::EqualityDeletes, 1)),
    ("added-position-deletes", "removed-position-deletes", Some("total-position-deletes"), |file| only(file, Content::PositionDeletes, file.rows)),
    ("added-equality-deletes", "removed-equality-deletes", Some("total-equality-deletes"), |file| only(file, Content::EqualityDeletes, file.rows)),
];

fn only(file: &DataFile, content: Content, amount: u64) -> u64 {
    if file.content == content { amount } else { 0 }
}

/// What stays the same from one attempt to the next.
pub(super) struct Changes {
    /// Added and removed, for each measure.
    amounts: [(i64, i64); MEASURES.len()],
    partitions: usize,
}

impl Changes {
    pub fn new(added: &[&DataFile], removed: &[&DataFile]) -> Self {
        let sum = |files: &[&DataFile], amount: fn(&DataFile) -> u64| {
            files.iter().map(|file| amount(file) as i64).sum()
        };
        let partitions: HashSet<_> =
            added.iter().chain(removed).map(|file| (file.spec_id, &file.partition)).collect();
        Self {
            amounts: MEASURES.map(|(.., amount)| (sum(added, amount), sum(removed, amount))),
            partitions: partitions.len(),
        }
    }

    pub fn summary(
        &self,
        operation: Operation,
        parent: Option<&Summary>,
        mut properties: HashMap<String, String>,
    ) -> Summary {
        let mut numbers = vec![("changed-partition-count", self.partitions as i64)];
        for ((added_key, removed_key, ..), (added, removed)) in MEASURES.into_iter().zip(self.amounts) {
            numbers.extend([(added_key, added), (removed_key, removed)]);
        }
        numbers.retain(|(_, number)| *number > 0);
        // A total that the parent does not have cannot be known.
        let total = |((.., key, _), (added, removed)): (Measure, (i64, i64))| {
            let before: i64 =
                parent.map_or(Some(0), |parent| parent.additional_properties.get(key?)?.parse().ok())?;
            Some((key?, before.checked_add(added - removed).filter(|total| *total >= 0)?))
        };
        numbers.extend(MEASURES.into_iter().zip(self.amounts).filter_map(total));
        properties.extend(numbers.into_iter().map(|(key, number)| (key.into(), number.to_string())));
        properties.insert("engine-name".into(), "bergsql".into());
        properties.insert("engine-version".into(), env!("CARGO_PKG_VERSION").into());
        Summary { operation, additional_properties: properties }
    }
}
