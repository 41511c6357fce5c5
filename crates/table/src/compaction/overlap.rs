//! Which files of a partition spoil its order, judged by their bounds. Whatever is picked comes out
//! as one run that the next look leaves alone.

use std::cmp::Ordering;

use bergsql_datafile::value::{Order, Value};
use iceberg::spec::{NullOrder, SortDirection, SortField, TableMetadata, Transform};
use itertools::Itertools;

use super::policy::{Candidate, Due};
use super::{Policy, Reason};
use crate::LiveFile;
use crate::write::{Clustering, Run};

pub(super) fn pick<'a>(
    table: &TableMetadata,
    files: Vec<&'a Candidate<'a>>,
    clustering: &Clustering,
    policy: &Policy,
) -> Vec<Vec<Due<'a>>> {
    let run_of = |candidate: &Candidate| Run::of(candidate.file, clustering, table);
    let groups = match clustering {
        Clustering::Sort(fields) => stretches(files, &Axes::new(table, fields.clone()), &run_of, policy),
        Clustering::ZOrder(ids) => {
            let axis = |&source_id| {
                let field = SortField {
                    source_id,
                    transform: Transform::Identity,
                    direction: SortDirection::Ascending,
                    null_order: NullOrder::First,
                };
                Axes::new(table, vec![field])
            };
            vec![cube(files, &ids.iter().map(axis).collect_vec(), &run_of, policy)]
        }
    };
    groups.into_iter().filter(|due| policy.is_worth_rewriting(due)).collect()
}

/// A place on one sort field.
#[derive(Clone, PartialEq)]
enum Point {
    Before,
    /// The nulls.
    First,
    At(Value),
    Last,
    After,
}

/// From and to, each with a point for as many sort fields as it takes.
type Interval = (Vec<Point>, Vec<Point>);

struct Axes(Vec<(SortField, iceberg::spec::PrimitiveType)>);

impl Axes {
    fn new(table: &TableMetadata, fields: Vec<SortField>) -> Self {
        let kind = |field: &SortField| {
            table.current_schema().field_by_id(field.source_id)?.field_type.as_primitive_type().cloned()
        };
        Self(fields.into_iter().map_while(|field| kind(&field).map(|kind| (field, kind))).collect())
    }

    /// A later field counts only where the file has one value for the earlier ones. Where it has more,
    /// its ends are drawn in, so that files which only share a first or last value do not overlap.
    fn interval(&self, file: &LiveFile) -> Interval {
        let (mut from, mut to) = (Vec::new(), Vec::new());
        for (field, kind) in &self.0 {
            let facts = file.facts(field.source_id, kind);
            let nulls = if field.null_order == NullOrder::First { Point::First } else { Point::Last };
            let (mut start, mut end) =
                match facts.lower.zip(facts.upper).filter(|_| field.transform.preserves_order()) {
                    _ if facts.only_nulls => (nulls.clone(), nulls.clone()),
                    Some((lower, upper)) if field.direction == SortDirection::Descending => {
                        (Point::At(upper), Point::At(lower))
                    }
                    Some((lower, upper)) => (Point::At(lower), Point::At(upper)),
                    None => (Point::Before, Point::After),
                };
            if !facts.no_nulls && matches!(start, Point::At(_)) {
                *(if nulls == Point::First { &mut start } else { &mut end }) = nulls.clone();
            }
            let is_constant = start == end;
            from.push(start);
            to.push(end);
            if !is_constant {
                from.push(Point::After);
                to.push(Point::Before);
                break;
            }
        }
        (from, to)
    }

    fn compare(&self, a: &[Point], b: &[Point]) -> Ordering {
        let rank = |point: &Point| {
            [Point::Before, Point::First, Point::Last, Point::After]
                .iter()
                .position(|other| other == point)
                .map_or(3, |rank| 2 * rank)
        };
        let of_field = |(at, pair): (usize, (Option<&Point>, Option<&Point>))| match (pair, self.0.get(at)) {
            ((Some(Point::At(a)), Some(Point::At(b))), Some((field, kind))) => {
                let order = Order::of(kind).compare(a, b);
                if field.direction == SortDirection::Descending { order.reverse() } else { order }
            }
            ((a, b), _) => a.map_or(3, rank).cmp(&b.map_or(3, rank)),
        };
        (0..a.len().max(b.len()))
            .map(|at| of_field((at, (a.get(at), b.get(at)))))
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    }
}

/// Files that overlap are one knot. Knots that are due and lie side by side are one group, and a knot
/// that is well ends the group, so that the new files cannot come to span it.
fn stretches<'a>(
    files: Vec<&'a Candidate<'a>>,
    axes: &Axes,
    run_of: &dyn Fn(&Candidate) -> Option<Run>,
    policy: &Policy,
) -> Vec<Vec<Due<'a>>> {
    let is_alone = files.len() == 1;
    let placed = files.into_iter().map(|file| (axes.interval(file.file), file));
    let mut knots: Vec<(Vec<Point>, Vec<&Candidate>)> = Vec::new();
    for ((from, to), file) in placed.sorted_by(|(a, _), (b, _)| axes.compare(&a.0, &b.0)) {
        match knots.last_mut().filter(|(end, _)| axes.compare(&from, end).is_lt()) {
            Some((end, knot)) => {
                *end = std::cmp::max_by(std::mem::take(end), to, |a, b| axes.compare(a, b));
                knot.push(file);
            }
            None => knots.push((to, vec![file])),
        }
    }
    let mut groups = vec![Vec::new()];
    for (_, knot) in knots {
        let is_one_run =
            knot.iter().map(|file| run_of(file)).all_equal_value().is_ok_and(|run| run.is_some());
        let reason = |file: &Candidate| match policy
            .reason(file)
            .filter(|reason| is_one_run || *reason != Reason::Small)
        {
            None if !is_one_run && knot.len() > 1 => Some(Reason::Overlap),
            // A full file that has its range to itself is clustered well, whatever the order inside it.
            None if !is_one_run && (is_alone || policy.is_too_small(file.file)) => Some(Reason::Unclustered),
            reason => reason,
        };
        let reasons = knot.iter().map(|file| reason(file)).collect_vec();
        // Part of a knot would come out as a second run in it.
        match reasons.iter().all(Option::is_some)
            || reasons.iter().flatten().any(|reason| *reason != Reason::Small)
        {
            true => {
                let last = groups.len() - 1;
                groups[last].extend(
                    knot.iter().zip(reasons).map(|(file, reason)| (*file, reason.unwrap_or(Reason::Overlap))),
                );
            }
            false => groups.push(Vec::new()),
        }
    }
    groups
}

/// Files of a Z-order overlap by nature, so runs are kept in tiers: what is due takes in the runs that
/// it overlaps and that are not much larger. Each row is so rewritten a few times, not at every look.
fn cube<'a>(
    files: Vec<&'a Candidate<'a>>,
    axes: &[Axes],
    run_of: &dyn Fn(&Candidate) -> Option<Run>,
    policy: &Policy,
) -> Vec<Due<'a>> {
    let reason = |file: &Candidate| match policy.reason(file) {
        None | Some(Reason::Small) if run_of(file).is_none() => Some(Reason::Unclustered),
        reason => reason,
    };
    let (mut due, rest): (Vec<Due>, Vec<&Candidate>) =
        files.into_iter().partition_map(|file| match reason(file) {
            Some(reason) => itertools::Either::Left((file, reason)),
            None => itertools::Either::Right(file),
        });
    if !policy.is_worth_rewriting(&due) {
        return due;
    }
    let extent = |files: &[&Candidate], axis: &Axes| {
        let (starts, ends): (Vec<_>, Vec<_>) = files
            .iter()
            .map(|file| axis.interval(file.file))
            .map(|(from, to)| (from[..1].to_vec(), to[..1].to_vec()))
            .unzip();
        starts
            .into_iter()
            .min_by(|a, b| axis.compare(a, b))
            .zip(ends.into_iter().max_by(|a, b| axis.compare(a, b)))
            .unwrap_or_default()
    };
    let bytes = |files: &[&Candidate]| files.iter().map(|file| file.file.size()).sum::<u64>();
    for run in rest
        .into_iter()
        .into_group_map_by(|file| run_of(file))
        .into_values()
        .sorted_by_key(|run| (bytes(run), run[0].file.first_address))
    {
        let taken = due.iter().map(|(file, _)| *file).collect_vec();
        let meets = |axis: &Axes| {
            let (ours, theirs) = (extent(&taken, axis), extent(&run, axis));
            axis.compare(&ours.0, &theirs.1).is_le() && axis.compare(&theirs.0, &ours.1).is_le()
        };
        if bytes(&run) <= 2 * bytes(&taken) && axes.iter().all(meets) {
            due.extend(run.into_iter().map(|file| (file, Reason::Overlap)));
        }
    }
    due
}
