//! CHECK TABLE: holds the current snapshot's metadata against its files. It changes nothing.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, Scalar};
use arrow::compute::kernels::cmp;
use bergsql_datafile::read::{Source, to_storage};
use bergsql_datafile::{pool, value};
use bergsql_storage::Location;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{NestedField, NestedFieldRef};
use itertools::Itertools;

use crate::inspect::literal;
use crate::manifest::{Content, Counts, PARALLEL_READS};
use crate::partition::{column_at, path_to};
use crate::{Activity, Error, Inventory, LiveFile, Result, Table, Unit, rows};

pub struct Problem {
    pub problem: &'static str,
    pub file: Location,
    pub detail: String,
    pub remedy: String,
}

/// What is wrong, and the details.
type Finding = (&'static str, String);

const MISSING: &str = "missing file";
const DAMAGED: &str = "damaged file";
const WRONG_SIZE: &str = "wrong size";
const WRONG_COUNT: &str = "wrong count";

impl Table {
    /// With `full`, every row is read.
    pub async fn check(&self, full: bool, activity: &Activity) -> Result<Vec<Problem>> {
        let mut problems = self.check_manifests().await?;
        if problems.iter().any(|problem| problem.problem != WRONG_COUNT) {
            return Ok(problems);
        }
        let inventory = self.inventory().await?;
        let files = inventory.files.iter().chain(inventory.deletes.all()).cloned().collect_vec();
        activity.begin("checking files", files.len() as u64, Unit::Files);
        let check = |file: LiveFile| {
            let table = self.clone();
            pool::spawn(async move { table.check_file(&file, full).await.map(|findings| (file, findings)) })
        };
        let mut checked = stream::iter(files)
            .map(check)
            .buffered(if full { 2 * pool::threads() } else { PARALLEL_READS })
            .boxed();
        while let Some((file, findings)) = checked.try_next().await?.transpose()? {
            problems.extend(findings.into_iter().map(|finding| self.problem(&file, finding)));
            activity.advance(1);
        }
        problems.extend(inventory.check_listings());
        Ok(problems)
    }

    async fn check_manifests(&self) -> Result<Vec<Problem>> {
        let Some(snapshot) = self.snapshot() else { return Ok(Vec::new()) };
        let lost = |file: Location, error| {
            let remedy = format!(
                "restore the file, or go back to a sound snapshot with ROLLBACK TABLE {}",
                self.name()
            );
            finding(error).map(|(problem, detail)| Problem { problem, file, detail, remedy })
        };
        let list = Location::new(snapshot.manifest_list());
        let manifests = match self.current_manifests().await {
            Err(error) => return Ok(vec![lost(list, error)?]),
            Ok(manifests) => manifests,
        };
        let count = |manifest| async move {
            (self.read_entries(&manifest).await.map(|entries| Counts::of(&entries)), manifest)
        };
        let mut counted = stream::iter(manifests).map(count).buffered(PARALLEL_READS).boxed();
        let mut problems = Vec::new();
        while let Some((counts, manifest)) = counted.next().await {
            match counts {
                Err(error) => problems.push(lost(manifest.location, error)?),
                Ok(counts) if manifest.counts.is_some_and(|stated| stated.files != counts.files) => problems
                    .push(Problem {
                        problem: WRONG_COUNT,
                        file: manifest.location,
                        detail: format!(
                            "the manifest list counts its entries wrongly: it has {} live files",
                            counts.live_files()
                        ),
                        remedy: format!("OPTIMIZE TABLE {} REWRITE MANIFESTS", self.name()),
                    }),
                Ok(_) => {}
            }
        }
        Ok(problems)
    }

    async fn check_file(&self, file: &LiveFile, full: bool) -> Result<Vec<Finding>> {
        let Some(size) = self.state.storage.size(file.location()).await? else {
            return Ok(vec![(MISSING, format!("it should hold {} rows", file.rows()))]);
        };
        let mut findings =
            Vec::from_iter((size != file.file.size).then(|| {
                (WRONG_SIZE, format!("it has {size} bytes, but the manifest says {}", file.file.size))
            }));
        match self.check_content(file, full).await {
            Ok(more) => findings.extend(more),
            // Nothing can be said of what we cannot read.
            Err(Error::Unsupported(_)) if !full => {}
            Err(error) => findings.push(finding(error)?),
        }
        Ok(findings)
    }

    async fn check_content(&self, file: &LiveFile, full: bool) -> Result<Vec<Finding>> {
        if file.file.blob.is_some() || (full && file.file.content == Content::PositionDeletes) {
            return self.targets_of(file).await.map(|_| Vec::new());
        }
        let source = Source::discover(self.state.storage.clone(), file.input()?).await?;
        if source.input().rows != file.rows() {
            return Ok(vec![(
                WRONG_COUNT,
                format!("it has {} rows, but the manifest says {}", source.input().rows, file.rows()),
            )]);
        }
        if !full || file.file.content != Content::Data {
            return Ok(Vec::new());
        }
        // Rows that were deleted before a column became NOT NULL are still in their file.
        let columns = self
            .schema()
            .as_struct()
            .fields()
            .iter()
            .filter(|column| self.check_readable(std::slice::from_ref(column)).is_ok());
        let columns = columns
            .map(|column| Arc::new(NestedField { required: false, ..NestedField::clone(column) }))
            .collect_vec();
        let paths = self
            .schema()
            .field_id_to_fields()
            .values()
            .filter(|field| field.field_type.is_primitive())
            .filter_map(|field| path_to(self.schema(), field.id).ok());
        let paths = paths.filter(|path| columns.iter().any(|column| column.id == path[0].id)).collect_vec();
        let can_partition = file.partitioning.schema == *self.schema();
        let (mut batches, mut findings) = (rows::in_order(source, &columns), BTreeSet::new());
        while let Some(batch) = batches.try_next().await? {
            let stray = can_partition
                .then(|| file.partitioning.runs(&batch))
                .transpose()?
                .into_iter()
                .flatten()
                .find(|(partition, _)| partition != file.partition());
            if let Some((partition, _)) = stray {
                return Ok(vec![(
                    "wrong partition",
                    format!(
                        "it is filed under {}, but has rows of {}",
                        file.label(),
                        file.partitioning.describe(&partition)
                    ),
                )]);
            }
            for path in &paths {
                if !is_within_metrics(file, &batch, path)? {
                    let name = path.iter().map(|field| &field.name).join(".");
                    findings.insert((
                        "wrong bounds",
                        format!("column \"{name}\" has values that its bounds or null count rule out"),
                    ));
                }
            }
        }
        Ok(findings.into_iter().collect())
    }

    fn problem(&self, file: &LiveFile, (problem, detail): Finding) -> Problem {
        let (table, path) = (self.name(), literal(file.location().as_str()));
        let forget = format!("DELETE FROM {table} WHERE _file = {path}");
        let remedy = match problem {
            _ if file.file.content != Content::Data && problem != WRONG_SIZE => {
                format!("restore the file, or go back to a sound snapshot with ROLLBACK TABLE {table}")
            }
            MISSING | DAMAGED => format!("restore the file, or give up its rows with {forget}"),
            WRONG_SIZE if file.file.content != Content::Data => {
                format!("OPTIMIZE TABLE {table} (MIN_DELETED_RATIO = 0)")
            }
            WRONG_SIZE | "wrong bounds" => format!("OPTIMIZE TABLE {table} (REWRITE_ALL = true)"),
            "wrong partition" => format!("INSERT OVERWRITE {table} SELECT * FROM {table}"),
            _ => format!("in one transaction, {forget} and CALL system.add_files('{table}', {path})"),
        };
        Problem { problem, file: file.location().clone(), detail, remedy }
    }
}

impl Inventory {
    fn check_listings(&self) -> Vec<Problem> {
        let table = &self.table;
        let twice = self.files.iter().duplicates_by(|file| file.location());
        let twice = twice.map(|file| {
            table.problem(file, ("live twice", "it is listed more than once, so its rows are too".into()))
        });
        let remedy = format!("OPTIMIZE TABLE {} REWRITE DELETES", table.name());
        let of_deletes = |problem, file: &LiveFile, detail: &str| Problem {
            problem,
            file: file.location().clone(),
            detail: detail.into(),
            remedy: remedy.clone(),
        };
        let crowded = self.files.iter().filter(|file| {
            self.deletes.own(file).iter().filter(|delete| delete.file.blob.is_some()).count() > 1
        });
        let crowded = crowded.map(|file| {
            of_deletes(
                "several vectors",
                file,
                "it has more than one deletion vector, which other engines refuse",
            )
        });
        let dangling = self.needless_deletes(&HashSet::new(), &[]).into_iter();
        let dangling =
            dangling.map(|delete| of_deletes("dangling delete", delete, "it applies to no data file"));
        twice.chain(crowded).chain(dangling).collect()
    }
}

/// Passes on the errors that say nothing about the table.
fn finding(error: Error) -> Result<Finding> {
    match &error {
        Error::Storage(cause) | Error::DataFile(bergsql_datafile::Error::Storage(cause))
            if cause.is_not_found() =>
        {
            Ok((MISSING, error.to_string()))
        }
        Error::Storage(cause) | Error::DataFile(bergsql_datafile::Error::Storage(cause))
            if cause.source.kind() == std::io::ErrorKind::UnexpectedEof =>
        {
            Ok((DAMAGED, error.to_string()))
        }
        Error::Damaged { cause, .. } | Error::DataFile(bergsql_datafile::Error::Damaged { cause, .. }) => {
            Ok((DAMAGED, cause.clone()))
        }
        _ => Err(error),
    }
}

/// Whether a filter that trusts the file's metrics would find all of these rows.
fn is_within_metrics(file: &LiveFile, batch: &RecordBatch, path: &[NestedFieldRef]) -> Result<bool> {
    let (field, values) = (&path[path.len() - 1], column_at(batch, path)?);
    let Some(kind) = field.field_type.as_primitive_type() else { return Ok(true) };
    let facts = file.facts(field.id, kind);
    let field = NestedField { required: false, ..NestedField::clone(field) };
    let passes = |bound: &Option<Vec<u8>>,
                  beyond: fn(&dyn arrow::array::Datum, &dyn arrow::array::Datum) -> _| {
        let bound: ArrayRef = to_storage(&value::to_array(kind, std::iter::once(bound.as_deref())), &field)?;
        let beyond: std::result::Result<arrow::array::BooleanArray, arrow::error::ArrowError> =
            beyond(&values, &Scalar::new(bound));
        Result::<_>::Ok(beyond?.true_count() == 0)
    };
    // Writers differ on whether a field of a null struct counts as a null.
    let nulls_hold = path.len() > 1
        || !((facts.no_nulls && values.null_count() > 0)
            || (facts.only_nulls && values.null_count() < values.len()));
    Ok(nulls_hold && passes(&facts.lower, cmp::lt)? && passes(&facts.upper, cmp::gt)?)
}
