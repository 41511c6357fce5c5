//! What an ALTER must check against the table's files, and not just its metadata.

use std::collections::HashSet;

use bergsql_datafile::read::to_storage;
use futures::TryStreamExt;
use iceberg::spec::{NestedField, NestedFieldRef, Schema};
use itertools::Itertools;

use super::tree;
use crate::deletes::Resolver;
use crate::manifest::listed_manifests;
use crate::table::Version;
use crate::{Activity, Error, Result, Table};

/// Checks that the files of `before` can be read as `after`.
pub(crate) async fn check(before: &Table, after: &Table) -> Result<()> {
    let (old, new) = (before.metadata().current_schema(), after.metadata().current_schema());
    let dropped: HashSet<i64> = old
        .field_id_to_fields()
        .keys()
        .filter(|id| new.field_by_id(**id).is_none())
        .map(|id| i64::from(*id))
        .collect();
    for (name, reference) in after.state.refs.iter().filter(|(_, reference)| reference.is_branch()) {
        if before.state.refs.get(name).is_none_or(|was| was.snapshot_id != reference.snapshot_id) {
            after.at_snapshot(reference.snapshot_id)?.check_has_required_values(new).await?;
            continue;
        }
        let branch = Table { version: Version::Branch(name.clone()), ..before.clone() };
        branch.check_has_required_values(new).await?;
        if !dropped.is_empty() {
            let inventory = branch.inventory().await?;
            let mut keys =
                inventory.deletes.all().flat_map(|delete| delete.file.equality_ids.iter().flatten());
            if let Some(id) = keys.find(|id| dropped.contains(id)) {
                let (column, table) = (old.name_by_field_id(*id as i32).unwrap_or_default(), before.name());
                return Err(Error::invalid_with_hint(
                    format!(
                        "cannot drop column \"{column}\" of {table}: equality deletes on branch {name} compare it"
                    ),
                    format!(
                        "run OPTIMIZE TABLE {table} AT BRANCH {name} (MIN_DELETED_RATIO = 0) first, to fold them in"
                    ),
                ));
            }
        }
    }
    check_specs_unused(before, after).await
}

/// Other engines cannot read a manifest whose partition source is gone, even in an old snapshot.
async fn check_specs_unused(before: &Table, after: &Table) -> Result<()> {
    let is_removed = |id| after.metadata().partition_spec_by_id(id).is_none();
    if !before.metadata().partition_specs_iter().any(|spec| is_removed(spec.spec_id())) {
        return Ok(());
    }
    let manifests =
        listed_manifests(before, &before.metadata().snapshots().cloned().collect_vec(), &Activity::default())
            .await?;
    let used = manifests
        .values()
        .filter(|manifest| is_removed(manifest.spec_id))
        .find_map(|manifest| before.metadata().partition_spec_by_id(manifest.spec_id));
    let Some(field) = used.and_then(|spec| {
        spec.fields().iter().find(|field| after.schema().field_by_id(field.source_id).is_none())
    }) else {
        return Ok(());
    };
    let (column, table) =
        (before.schema().name_by_field_id(field.source_id).unwrap_or_default(), before.name());
    Err(Error::invalid_with_hint(
        format!(
            "cannot drop column \"{column}\" of {table}: older files are partitioned by it, in partition field {}",
            field.name
        ),
        format!(
            "run OPTIMIZE TABLE {table} (REWRITE_OLD_SPECS = true), then OPTIMIZE TABLE {table} REWRITE MANIFESTS, \
             then expire the snapshots before that with VACUUM"
        ),
    ))
}

impl Table {
    /// Checks that no live row has a null where `wanted` forbids one and this version's schema does not.
    pub(crate) async fn check_has_required_values(&self, wanted: &Schema) -> Result<()> {
        let is_new_rule = |field: &NestedFieldRef| {
            field.required && self.schema().field_by_id(field.id).is_none_or(|old| !old.required)
        };
        let has_default = |field: &NestedFieldRef| {
            field.initial_default.is_some() && self.schema().field_by_id(field.id).is_none()
        };
        for column in wanted.as_struct().fields() {
            // Rows that lack a whole column have nothing inside it.
            let inside = self
                .schema()
                .field_by_id(column.id)
                .map_or(vec![column.clone()], |_| tree::descendants(column));
            let rules =
                inside.into_iter().filter(|field| is_new_rule(field) && !has_default(field)).collect_vec();
            if rules.is_empty() {
                continue;
            }
            let inventory = self.inventory().await?;
            let may_break = |file: &&crate::LiveFile| {
                rules.iter().any(|rule| file.file.metrics.null_counts.get(rule.id) != Some(0))
            };
            let files = inventory.files.iter().filter(may_break).collect_vec();
            let resolver = Resolver::new(&inventory, files.iter().copied());
            for file in files {
                let mut batches = self.rows(resolver.input(file).await?, &[relaxed(column, &rules)]);
                while let Some(batch) = batches.try_next().await? {
                    if to_storage(batch.column(0), column).is_err() {
                        let name = wanted.name_by_field_id(rules[0].id).unwrap_or_default();
                        let problem = format!(
                            "column \"{name}\" of {} cannot be NOT NULL: it has nulls in {}",
                            self.name(),
                            file.location()
                        );
                        return Err(Error::invalid_with_hint(
                            problem,
                            "UPDATE or DELETE those rows first, or run ALTER COLUMN ... DROP NOT NULL",
                        ));
                    }
                }
            }
        }
        Ok(())
    }
}

/// `field` with `rules` lifted.
fn relaxed(field: &NestedFieldRef, rules: &[NestedFieldRef]) -> NestedFieldRef {
    let children = tree::children(&field.field_type).iter().map(|child| relaxed(child, rules)).collect();
    let required = field.required && rules.iter().all(|rule| rule.id != field.id);
    NestedField {
        required,
        field_type: tree::with_children(&field.field_type, children).into(),
        ..NestedField::clone(field)
    }
    .into()
}
