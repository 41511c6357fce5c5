//! What an OPTIMIZE asks for: its options, its strategy and its filter.

use bergsql_syntax::{self as syntax, FileFilter, FilterKind, Optimize, Property, parse_strategy};
use bergsql_table::compaction::{Options, Policy, Strategy};
use bergsql_table::write::Clustering;
use bergsql_table::{Table, partition};
use bytesize::ByteSize;
use iceberg::spec::Transform;
use itertools::Itertools;

use crate::error::{At, Error, Kind, Result};
use crate::names::spellings;
use crate::plan::Planner;
use crate::plan::types::sort_key;
use crate::scan::{Pruner, arrow_schema};

const STRATEGY: &str = "compaction.strategy";

fn stored_strategy(text: &str) -> Result<syntax::Strategy> {
    let problem = || {
        format!(
            "table property '{STRATEGY}' is '{text}', but must be binpack, sort, sort(columns) or zorder(columns)"
        )
    };
    parse_strategy(text).map_err(|_| Error::new(Kind::InvalidOption, problem()))
}

pub(in crate::plan) fn check_strategy(Property { key, value }: &Property) -> Result<()> {
    if key.value == STRATEGY { stored_strategy(&value.value).map(drop).at(value.position) } else { Ok(()) }
}

/// `None` for bin-packing.
pub(in crate::plan) fn clustering(table: &Table, strategy: &syntax::Strategy) -> Result<Option<Clustering>> {
    Ok(Some(match strategy {
        syntax::Strategy::BinPack => return Ok(None),
        syntax::Strategy::Sort(keys) if keys.is_empty() => {
            Clustering::of(table.metadata()).ok_or_else(|| {
                Error::new(Kind::InvalidOption, format!("table {} has no sort order", table.name()))
                    .with_hint(format!(
                        "name the columns to sort by, or run ALTER TABLE {} LOCALSORT BY (...)",
                        table.name()
                    ))
            })?
        }
        syntax::Strategy::Sort(keys) => {
            Clustering::Sort(keys.iter().map(|key| sort_key(key).bind(table.schema())).try_collect()?)
        }
        syntax::Strategy::ZOrder(columns) => Clustering::z_order(
            table.schema(),
            &columns.iter().map(|column| spellings(&column.parts)).collect_vec(),
        )?,
    }))
}

impl Planner {
    pub(super) fn policy(&mut self, table: &Table, optimize: &Optimize) -> Result<Policy> {
        let clustering = match (&optimize.strategy, table.state.property(STRATEGY)) {
            (Some(strategy), _) => clustering(table, &strategy.value).at(strategy.position)?,
            (None, Some(text)) => clustering(table, &stored_strategy(text)?).map_err(|error| {
                error.with_hint(format!(
                    "table property '{STRATEGY}' is '{text}'; set it anew, or name a strategy with USING"
                ))
            })?,
            (None, None) => None,
        };
        let written = &optimize.options;
        let is_limited = optimize.filter.is_some()
            || written.max_bytes.is_some()
            || written.max_files.is_some()
            || written.max_duration.is_some();
        let options = Options {
            strategy: clustering.map_or(Strategy::BinPack, Strategy::Cluster),
            target_size: self.megabytes("TARGET_FILE_SIZE_MB", &written.target_file_size_mb, false)?,
            min_size: self.megabytes("MIN_FILE_SIZE_MB", &written.min_file_size_mb, true)?,
            max_size: self.megabytes("MAX_FILE_SIZE_MB", &written.max_file_size_mb, false)?,
            min_input_files: self.count("MIN_INPUT_FILES", &written.min_input_files)?,
            min_deleted_ratio: self.ratio("MIN_DELETED_RATIO", &written.min_deleted_ratio)?,
            rewrite_all: self.flag("REWRITE_ALL", &written.rewrite_all)?.unwrap_or(false),
            rewrite_old_specs: self.flag("REWRITE_OLD_SPECS", &written.rewrite_old_specs)?.unwrap_or(false),
            min_idle_ms: self.duration("MIN_PARTITION_IDLE", &written.min_partition_idle)?,
            max_bytes: self.bytes("MAX_BYTES", &written.max_bytes)?,
            max_files: self.count("MAX_FILES", &written.max_files)?,
            max_duration_ms: self.duration("MAX_DURATION", &written.max_duration)?,
            commit_bytes: self.megabytes("COMMIT_SIZE_MB", &written.commit_size_mb, false)?,
            tidies_manifests: optimize.rewrite.is_none() && !is_limited,
            ..Options::default()
        };
        let policy = Policy::new(table, options)?;
        let min = ("MIN_FILE_SIZE_MB", policy.sizes.min, &written.min_file_size_mb);
        let target = ("TARGET_FILE_SIZE_MB", policy.sizes.target, &written.target_file_size_mb);
        let max = ("MAX_FILE_SIZE_MB", policy.sizes.max, &written.max_file_size_mb);
        for (low, high, may_be_equal) in [(min, max, false), (min, target, true), (target, max, true)] {
            if low.1 > high.1 || (low.1 == high.1 && !may_be_equal) {
                let relation = if may_be_equal { "must not be above" } else { "must be below" };
                let problem =
                    format!("{} ({}) {relation} {} ({})", low.0, ByteSize(low.1), high.0, ByteSize(high.1));
                let hint =
                    "unless stated, the minimum is 0.75 and the maximum 1.8 times the target".to_owned();
                let error = Error::new(Kind::InvalidOption, problem)
                    .with_hint((low.2.is_none() || high.2.is_none()).then_some(hint));
                return Err(low
                    .2
                    .iter()
                    .chain(high.2)
                    .fold(error, |error, argument| error.at(argument.position)));
            }
        }
        Ok(policy)
    }

    pub(in crate::plan) fn file_filter(
        &mut self,
        table: &Table,
        filter: &FileFilter,
    ) -> Result<Option<Pruner>> {
        let fields = table.schema().as_struct().fields();
        let metadata = table.metadata();
        let by_source = |error: Error| {
            let mut derived = metadata
                .default_partition_spec()
                .fields()
                .iter()
                .filter(|field| field.transform != Transform::Identity);
            let written = filter.predicate.value.to_string().to_lowercase();
            let meant = derived.find(|field| {
                written.contains(&field.name.to_lowercase())
                    || written.contains(&format!("{}(", field.transform))
            });
            let source = meant.and_then(|field| metadata.current_schema().name_by_field_id(field.source_id));
            error.with_hint(source.map(|source| {
                format!(
                    "pick partitions by a range of their column, as in {source} >= ... AND {source} < ..."
                )
            }))
        };
        let predicate = self.predicate(&filter.predicate, arrow_schema(fields)).map_err(by_source)?;
        let sources = metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        let sources = sources
            .filter_map(|field| partition::path_to(metadata.current_schema(), field.source_id).ok())
            .collect_vec();
        let other = predicate
            .column_refs()
            .into_iter()
            .find(|column| sources.iter().all(|path| path[0].name != column.name));
        if let (FilterKind::ForPartitions, Some(column)) = (filter.kind, other) {
            let problem = format!("table {} is not partitioned by column \"{}\"", table.name(), column.name);
            let hint = "WHERE picks files by any column".to_owned();
            return Err(Error::new(Kind::InvalidOption, problem)
                .with_hint(hint)
                .at(filter.predicate.position));
        }
        Ok(Pruner::new(&self.datafusion, &[predicate], fields)?)
    }
}
