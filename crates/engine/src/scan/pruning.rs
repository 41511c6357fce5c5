//! Rules out manifests, files and row groups, by what is known of their columns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bergsql_datafile::read::to_storage;
use bergsql_datafile::{reserved, sql_field, sql_type, value};
use bergsql_table::partition;
use bergsql_table::scan::{ColumnFacts, Describe, FileFilter};
use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt64Array, new_null_array,
};
use datafusion::arrow::datatypes::{DataType, Int32Type, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, TryCast};
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::scalar::ScalarValue;
use iceberg::spec::{NestedFieldRef, PrimitiveType, Transform};
use itertools::Itertools;

/// DataFusion wants counts, and we know only "none", "all" or neither. So every candidate is said
/// to have this many rows.
const NOMINAL_ROWS: u64 = 2;

#[derive(Debug)]
pub(crate) struct Pruner {
    /// Those that the filters name, and no others.
    fields: Vec<NestedFieldRef>,
    schema: SchemaRef,
    by_bounds: PruningPredicate,
    /// Each with the names of its columns.
    conjuncts: Vec<(Arc<dyn PhysicalExpr>, Vec<String>)>,
}

impl Pruner {
    /// `None` if there is nothing to prune by.
    pub fn new(session: &dyn Session, filters: &[Expr], fields: &[NestedFieldRef]) -> Result<Option<Self>> {
        let columns =
            |filter: &Expr| filter.column_refs().into_iter().map(|column| column.name.clone()).collect_vec();
        let named: HashSet<String> = filters.iter().flat_map(columns).collect();
        let fields = fields.iter().filter(|field| named.contains(&field.name)).cloned().collect_vec();
        let schema = Arc::new(Schema::new(
            fields.iter().map(|field| sql_field(field).with_nullable(true)).collect_vec(),
        ));
        let logical = DFSchema::try_from(schema.clone())?;
        let (mut conjuncts, mut ordered) = (Vec::new(), Vec::new());
        for filter in filters.iter().flat_map(split_conjunction).filter(|filter| !filter.is_volatile()) {
            let Ok(conjunct) = session.create_physical_expr(filter.clone(), &logical) else { continue };
            if !filter.exists(|expr| Ok(disturbs_order(expr, &logical)))? {
                ordered.push(conjunct.clone());
            }
            conjuncts.push((conjunct, columns(filter)));
        }
        if conjuncts.is_empty() {
            return Ok(None);
        }
        let by_bounds = PruningPredicate::try_new(conjunction(ordered), schema.clone())?;
        Ok(Some(Self { fields, schema, by_bounds, conjuncts }))
    }

    /// Runs each conjunct on the candidates whose partition fixes all of its columns. That decides
    /// conditions such as `lower(region) = 'eu'`, about which bounds say nothing.
    fn rule_out_by_value(&self, candidates: &Candidates, keep: &mut [bool]) -> Result<()> {
        let constants = self.schema.fields().iter().map(|field| {
            let constants = candidates.array(field.name(), |facts| facts.constant.as_ref()?.as_deref());
            constants.unwrap_or_else(|| new_null_array(field.data_type(), keep.len()))
        });
        let options = RecordBatchOptions::new().with_row_count(Some(keep.len()));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), constants.collect(), &options)?;
        for (conjunct, columns) in &self.conjuncts {
            let is_fixed = |index: usize, column: &String| {
                candidates
                    .columns
                    .get(column.as_str())
                    .is_some_and(|known| known.facts[index].constant.is_some())
            };
            let decided = (0..keep.len())
                .filter(|&index| columns.iter().all(|column| is_fixed(index, column)))
                .collect_vec();
            // A conjunct that fails here will fail on the rows too, with a better message.
            let outcome = (!decided.is_empty())
                .then(|| conjunct.evaluate(&batch)?.into_array(keep.len()))
                .and_then(Result::ok);
            if let Some(matches) = outcome.as_ref().and_then(|outcome| outcome.as_boolean_opt()) {
                let matches = matches.iter().collect_vec();
                decided.into_iter().for_each(|index| keep[index] &= matches[index] == Some(true));
            }
        }
        Ok(())
    }
}

/// DataFusion prunes through a cast by casting the bounds, which bound nothing once a timestamp has
/// become a time of day, or a number a boolean.
fn disturbs_order(expr: &Expr, schema: &DFSchema) -> bool {
    let (Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })) = expr else {
        return false;
    };
    let is_instant = |kind: &DataType| match kind {
        DataType::Timestamp(_, zone) => zone.as_deref().is_none_or(|zone| zone == "+00:00"),
        other => *other == DataType::Date32,
    };
    let families = [DataType::is_numeric, DataType::is_string, is_instant];
    let keeps_order =
        |from| families.iter().any(|is_member| is_member(&from) && is_member(field.data_type()));
    expr.any_column_refs() && !expr.get_type(schema).is_ok_and(keeps_order)
}

impl FileFilter for Pruner {
    fn may_match(&self, count: usize, describe: Describe) -> Vec<bool> {
        // A null in a lineage column is a value to inherit, so its statistics say nothing.
        let is_lineage = |id| matches!(id, reserved::ROW_ID | reserved::LAST_UPDATED);
        let columns = self.fields.iter().filter(|field| !is_lineage(field.id)).filter_map(|field| {
            let kind = field.field_type.as_primitive_type()?;
            Some((
                field.name.as_str(),
                Known {
                    field,
                    kind,
                    facts: (0..count).map(|index| describe(index, field.id, kind)).collect(),
                },
            ))
        });
        let candidates = Candidates { count, columns: columns.collect() };
        // Pruning is only a short cut, so where it fails everything is read.
        let mut keep = self.by_bounds.prune(&candidates).unwrap_or_else(|_| vec![true; count]);
        let _ = self.rule_out_by_value(&candidates, &mut keep);
        keep
    }
}

struct Candidates<'a> {
    count: usize,
    columns: HashMap<&'a str, Known<'a>>,
}

struct Known<'a> {
    field: &'a NestedFieldRef,
    kind: &'a PrimitiveType,
    facts: Vec<ColumnFacts>,
}

impl Candidates<'_> {
    fn array(&self, column: &str, value: impl Fn(&ColumnFacts) -> Option<&[u8]>) -> Option<ArrayRef> {
        self.columns.get(column).map(|known| value::to_array(known.kind, known.facts.iter().map(value)))
    }
}

impl PruningStatistics for Candidates<'_> {
    fn num_containers(&self) -> usize {
        self.count
    }

    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.array(&column.name, |facts| facts.lower.as_deref())
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.array(&column.name, |facts| facts.upper.as_deref())
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_value(NOMINAL_ROWS, self.count)))
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let nulls = |facts: &ColumnFacts| {
            if facts.only_nulls { Some(NOMINAL_ROWS) } else { facts.no_nulls.then_some(0) }
        };
        Some(Arc::new(
            self.columns.get(column.name.as_str())?.facts.iter().map(nulls).collect::<UInt64Array>(),
        ))
    }

    /// False for a candidate that has none of the buckets of `values`.
    fn contained(&self, column: &Column, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let known = self.columns.get(column.name.as_str())?;
        let values = ScalarValue::iter_to_array(values.iter().cloned()).ok();
        let values = to_storage(
            &values.filter(|values| *values.data_type() == sql_type(&known.field.field_type))?,
            known.field,
        )
        .ok()?;
        let mut buckets = HashMap::new();
        for &(count, _) in known.facts.iter().flat_map(|facts| &facts.buckets).unique_by(|(count, _)| *count)
        {
            let of_values = partition::apply(Transform::Bucket(count), &values).ok()?;
            buckets.insert(
                count,
                of_values.as_primitive::<Int32Type>().iter().flatten().map(i64::from).collect_vec(),
            );
        }
        let lacks_all = |facts: &ColumnFacts| {
            facts
                .buckets
                .iter()
                .any(|(count, held)| !buckets[count].iter().any(|bucket| held.contains(bucket)))
        };
        Some(known.facts.iter().map(|facts| lacks_all(facts).then_some(false)).collect())
    }
}
