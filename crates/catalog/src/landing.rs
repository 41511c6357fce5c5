//! Looks for a commit whose answer cannot be trusted.
//!
//! Finding it proves that it landed. Not finding it proves nothing, since it may still be on its way.

use std::time::Duration;

use iceberg::TableUpdate;

use crate::{Catalog, Change, Error, Outcome, TableState};

const PAUSES_MS: [u64; 3] = [0, 250, 1000];

/// A change to one table that has been sent.
pub(crate) struct Sent<'a> {
    pub base: &'a TableState,
    pub change: &'a Change,
    /// What it leads to. Its metadata location is that of `base`, unless we wrote the file.
    pub next: &'a TableState,
}

impl Sent<'_> {
    /// By something that only this commit can have put there.
    pub fn is_signed_in(&self, now: &TableState) -> bool {
        let own_file = self
            .next
            .metadata_location
            .as_ref()
            .filter(|_| self.next.metadata_location != self.base.metadata_location);
        let is_logged = |own: &bergsql_storage::Location| {
            now.metadata_location.as_ref() == Some(own)
                || now.metadata.metadata_log().iter().any(|entry| entry.metadata_file == own.as_str())
        };
        now.metadata.uuid() == self.next.metadata.uuid()
            && (self.base.metadata_location.is_none() && self.change.updates.is_empty()
                || own_file.is_some_and(is_logged)
                || self.snapshot_ids().any(|id| now.metadata.snapshot_by_id(id).is_some()))
    }

    fn snapshot_ids(&self) -> impl Iterator<Item = i64> {
        self.change.updates.iter().filter_map(|update| match update {
            TableUpdate::AddSnapshot { snapshot } => Some(snapshot.snapshot_id()),
            _ => None,
        })
    }

    /// Whether a later version of the table has all that the change asks for, whoever made it.
    fn is_fulfilled_in(&self, now: &TableState) -> bool {
        let (wanted, found) = (&self.next.metadata, &now.metadata);
        let is_same_property = |key: &String| self.next.property(key) == now.property(key);
        let holds = |update: &TableUpdate| match update {
            TableUpdate::SetProperties { updates } => updates.keys().all(is_same_property),
            TableUpdate::RemoveProperties { removals } => removals.iter().all(is_same_property),
            TableUpdate::SetSnapshotRef { ref_name, .. } | TableUpdate::RemoveSnapshotRef { ref_name } => {
                self.next.refs.get(ref_name) == now.refs.get(ref_name)
            }
            TableUpdate::RemoveSnapshots { snapshot_ids } => {
                snapshot_ids.iter().all(|id| found.snapshot_by_id(*id).is_none())
            }
            TableUpdate::AddSnapshot { .. } => false,
            _ => true,
        };
        now.metadata_location != self.base.metadata_location
            && (found.uuid(), found.format_version()) == (wanted.uuid(), wanted.format_version())
            && found.current_schema().as_struct() == wanted.current_schema().as_struct()
            && found.default_partition_spec().fields() == wanted.default_partition_spec().fields()
            && found.default_sort_order().fields == wanted.default_sort_order().fields
            && self.change.updates.iter().all(holds)
    }
}

/// After `cause` left it open whether `sent`, which land together or not at all, have landed.
pub(crate) async fn look_for(catalog: &dyn Catalog, sent: &[Sent<'_>], cause: Error) -> Outcome {
    for pause in PAUSES_MS.into_iter().filter(|_| !sent.is_empty()) {
        tokio::time::sleep(Duration::from_millis(pause)).await;
        let mut is_fulfilled = true;
        for sent in sent {
            match catalog.load_table(&sent.base.name).await {
                Ok(now) if sent.is_signed_in(&now) => return Outcome::Found,
                Ok(now) => is_fulfilled &= sent.is_fulfilled_in(&now),
                Err(Error::NoSuchTable(_)) => is_fulfilled = false,
                Err(_) => return Outcome::Unknown(cause),
            }
        }
        if is_fulfilled {
            return Outcome::Found;
        }
    }
    Outcome::Unknown(cause)
}

/// After the catalog refused `sent` with `refusal`. A proxy may have sent it twice, and the rival be itself.
pub(crate) async fn after_refusal(
    catalog: &dyn Catalog,
    sent: &[Sent<'_>],
    refusal: Error,
) -> crate::Result<Outcome> {
    let (mut has_moved, mut is_fulfilled) = (false, true);
    for sent in sent {
        match catalog.load_table(&sent.base.name).await {
            Ok(now) if sent.is_signed_in(&now) => return Ok(Outcome::Found),
            Ok(_) if sent.base.metadata_location.is_none() => {
                return Err(Error::TableExists(sent.base.name.clone()));
            }
            Ok(now) => {
                has_moved |= now.metadata_location != sent.base.metadata_location;
                // Where we wrote the file, its absence from the log says enough.
                is_fulfilled &=
                    sent.next.metadata_location == sent.base.metadata_location && sent.is_fulfilled_in(&now);
            }
            Err(Error::NoSuchTable(_)) if sent.base.metadata_location.is_none() => is_fulfilled = false,
            Err(gone @ Error::NoSuchTable(_)) => return Err(gone),
            Err(unreachable) => return Ok(Outcome::Unknown(unreachable)),
        }
    }
    if is_fulfilled {
        return Ok(Outcome::Found);
    }
    // Sending the same again to an unchanged table helps only if the server says that it was busy with another.
    let is_contended = refusal.failure().is_some_and(|failure| {
        failure.code == "ConcurrentModificationException"
            || failure.has_status(&[409]) && !failure.message.to_lowercase().contains("requirement")
    });
    if has_moved || is_contended { Ok(Outcome::Rejected) } else { Err(refusal) }
}
