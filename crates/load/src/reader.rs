//! Converts parts to batches with the table's columns, and sets aside the rows that do not fit.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, Scalar, StructArray, UInt32Array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{filter_record_batch, take};
use bergsql_datafile::pool;
use bergsql_table::Activity;
use bergsql_table::bookmarks::Place;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use crate::error::{Fault, Faults, Fit, shown};
use crate::parts::{Content, Origin};
use crate::text::{Cell, Chunk, Layout};
use crate::value::{Builder, Style};
use crate::{Columns, Error, Options, Part, Parts, Reject, Result, arrays, export};

pub struct Reader {
    pub options: Arc<Options>,
    pub columns: Arc<Columns>,
    activity: Arc<Activity>,
    /// A load of many files says each thing once.
    said: Mutex<HashSet<String>>,
}

/// What one part came to.
#[derive(Clone)]
pub struct Piece {
    pub rows: RecordBatch,
    pub rejects: Vec<Reject>,
    /// Among the sources.
    pub source: usize,
    /// Reading goes on from here.
    pub place: Place,
}

/// A fault leaves its builders unusable, so a part with any is converted again without those rows.
type Attempt = Result<RecordBatch, Faults>;

impl Reader {
    pub fn new(options: &Arc<Options>, columns: &Arc<Columns>, activity: &Arc<Activity>) -> Arc<Self> {
        Arc::new(Self {
            options: options.clone(),
            columns: columns.clone(),
            activity: activity.clone(),
            said: Mutex::default(),
        })
    }

    /// In the order of `parts`.
    pub fn read(self: Arc<Self>, parts: Parts) -> BoxStream<'static, Result<Piece>> {
        let convert = move |part| {
            let reader = self.clone();
            pool::run(move || reader.convert(&part))
        };
        parts.map_ok(convert).try_buffered(2 * pool::threads()).boxed()
    }

    fn say_once(&self, origin: &Origin, what: String) {
        if self.said.lock().unwrap_or_else(PoisonError::into_inner).insert(what.clone()) {
            self.activity.notice(format!("{}: {what}", origin.name));
        }
    }

    fn convert(&self, Part { origin, content, place }: &Part) -> Result<Piece> {
        let attempt = |left_out: &[usize]| match content {
            Content::Text(layout, chunk) => self.records(origin, layout, chunk, left_out),
            Content::Arrays(batch) => self.arrays(origin, batch, left_out),
        };
        let piece = |rows, rejects| Piece { rows, rejects, source: origin.index, place: *place };
        let faults = match attempt(&[])? {
            Ok(rows) => return Ok(piece(rows, Vec::new())),
            Err(faults) => faults,
        };
        let positions = faults.iter().map(|(position, _)| *position).collect_vec();
        let fatal = faults.iter().position(|(_, fault)| fault.is_fatal || !self.options.continues);
        let written: Vec<(u64, String)> = match content {
            Content::Text(_, chunk) => {
                let records = || positions.iter().map(|&position| chunk.records[position].clone());
                let lines = chunk.lines(records().map(|record| record.start));
                lines
                    .zip(records().map(|record| String::from_utf8_lossy(&chunk.bytes[record]).into_owned()))
                    .collect()
            }
            Content::Arrays(batch) => {
                let (records, before) = (
                    export::json::to_strings(&StructArray::from(batch.clone()))?,
                    place.offset - batch.num_rows() as u64,
                );
                positions
                    .iter()
                    .map(|&row| (before + row as u64 + 1, records.value(row).to_owned()))
                    .collect()
            }
        };
        let reject = |((_, fault), (line, record)): ((usize, Box<Fault>), (u64, String))| Reject {
            file: origin.name.clone(),
            line,
            column: (!fault.path.is_empty()).then(|| fault.path.iter().rev().join(".")),
            value: fault.value,
            reason: fault.reason,
            hint: fault.hint,
            record,
            counts_rows: matches!(content, Content::Arrays(_)),
        };
        let mut rejects = faults.into_iter().zip(written).map(reject).collect_vec();
        match (fatal, fatal.is_none().then(|| attempt(&positions)).transpose()?) {
            (_, Some(Ok(rows))) => Ok(piece(rows, rejects)),
            (fatal, _) => Err(Error::Row(rejects.swap_remove(fatal.unwrap_or(0)).into())),
        }
    }

    /// What each column gets where a row has no value for it: what a folder's name says, or its default.
    fn fallbacks(&self, origin: &Origin) -> Result<Vec<ArrayRef>> {
        let mut fallbacks = self.columns.defaults.clone();
        for (name, value) in &origin.folders {
            if let Ok(Some(slot)) = self.columns.slot(name) {
                let mut builder = Builder::new(&self.columns.fields[slot], Style::plain(&self.options), 1);
                let pushed = builder.push(&value.as_deref().map_or(Cell::Null, Cell::Bare));
                pushed.map_err(|fault| {
                    Error::file(&origin.name, format!("in its folder {name}, {}", fault.reason), fault.hint)
                })?;
                fallbacks[slot] = builder.finish()?;
            }
        }
        Ok(fallbacks)
    }

    /// The column of each of a file's fields.
    fn slots<'a>(&self, origin: &Origin, names: impl Iterator<Item = &'a str>) -> Result<Vec<Option<usize>>> {
        let slots: Fit<Vec<_>> =
            names.map(|name| if name.is_empty() { Ok(None) } else { self.columns.slot(name) }).collect();
        let slots = slots.map_err(|fault| Error::file(&origin.name, fault.reason, fault.hint))?;
        let name = |slot: usize| shown(&self.columns.fields[slot].name);
        if let Some(twice) = slots.iter().flatten().duplicates().next() {
            return Err(Error::file(&origin.name, format!("it has column {} twice", name(*twice)), None));
        }
        let from_folders = origin.folders.iter().filter_map(|(name, _)| self.columns.slot(name).ok()?);
        let given: HashSet<usize> = slots.iter().flatten().copied().chain(from_folders).collect();
        let (loaded, all) = (self.columns.loaded(), 0..self.columns.fields.len());
        for slot in all.filter(|slot| !given.contains(slot)) {
            let is_loaded = loaded.contains(&slot);
            if (is_loaded && self.columns.is_listed())
                || (self.columns.fields[slot].required && self.columns.defaults[slot].is_null(0))
            {
                return Err(Error::file(
                    &origin.name,
                    format!("it has no column {}, which needs a value", name(slot)),
                    None,
                ));
            } else if is_loaded {
                self.say_once(
                    origin,
                    format!("there is no column {}, so that is NULL or its default", name(slot)),
                );
            }
        }
        Ok(slots)
    }

    fn batch(
        &self,
        columns: Vec<Option<ArrayRef>>,
        fallbacks: &[ArrayRef],
        rows: usize,
    ) -> Result<RecordBatch> {
        let complete = |(column, fallback): (Option<ArrayRef>, &ArrayRef)| {
            column.map_or_else(|| take(fallback, &UInt32Array::from_value(0, rows), None), Ok)
        };
        let columns = columns.into_iter().zip(fallbacks).map(complete).try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.columns.schema.clone(), columns, &options)?)
    }

    /// Pushes each record but those at `left_out`, and returns the number of rows.
    fn each_record<'a>(
        &self,
        origin: &Origin,
        chunk: &'a Chunk,
        left_out: &[usize],
        mut push: impl FnMut(&'a str) -> Fit<bool>,
    ) -> Result<Result<usize, Faults>> {
        let (text, mut faults, mut rows) = (chunk.text(&origin.name)?, Faults::new(), 0);
        for (position, record) in
            chunk.records.iter().enumerate().filter(|(position, _)| left_out.binary_search(position).is_err())
        {
            match push(&text[record.clone()]) {
                Ok(is_row) => rows += usize::from(is_row),
                Err(fault) if self.options.continues && !fault.is_fatal => faults.push((position, fault)),
                Err(fault) => return Ok(Err(vec![(position, fault)])),
            }
        }
        Ok(if faults.is_empty() { Ok(rows) } else { Err(faults) })
    }

    fn records(
        &self,
        origin: &Origin,
        layout: &Layout,
        chunk: &Chunk,
        left_out: &[usize],
    ) -> Result<Attempt> {
        let (fields, fallbacks) = (&self.columns.fields, self.fallbacks(origin)?);
        let builder = |slot: usize| {
            let style = Style { options: &self.options, column: Some((layout, &fields[slot].name)) };
            Builder::new(&fields[slot], style, chunk.records.len())
        };
        let mut columns = vec![None; fields.len()];
        let Some(names) = &layout.names else {
            return self.objects(
                origin,
                chunk,
                left_out,
                (0..fields.len()).map(builder).collect(),
                &fallbacks,
            );
        };
        let slots = self.slots(origin, names.iter().map(String::as_str))?;
        let (mut builders, mut cells) =
            (slots.iter().map(|slot| slot.map(builder)).collect_vec(), Vec::new());
        let rows = self.each_record(origin, chunk, left_out, |record| {
            if !layout.cells(record, &self.options, &mut cells)? {
                if !self.options.keeps_blank_rows && (!record.is_empty() || names.len() == 1) {
                    self.say_once(
                        origin,
                        "rows without any value are skipped, unless KEEP_BLANK_ROWS is given".into(),
                    );
                }
                return Ok(false);
            }
            for (position, (builder, cell)) in builders.iter_mut().zip(&cells).enumerate() {
                match builder {
                    Some(builder) => builder.push(cell)?,
                    None if names[position].is_empty() && !cell.is_blank() && !self.columns.is_listed() => {
                        return Err(Fault::new(
                            format!("field {} has a value, but no name in the header", position + 1),
                            "a list of columns after the table's name leaves the others out",
                        ));
                    }
                    None => {}
                }
            }
            Ok(true)
        })?;
        let rows = match rows {
            Ok(rows) => rows,
            Err(faults) => return Ok(Err(faults)),
        };
        for (slot, builder) in slots.into_iter().flatten().zip(builders.into_iter().flatten()) {
            columns[slot] = Some(builder.finish()?);
        }
        self.batch(columns, &fallbacks, rows).map(Ok)
    }

    fn objects(
        &self,
        origin: &Origin,
        chunk: &Chunk,
        left_out: &[usize],
        mut builders: Vec<Builder>,
        fallbacks: &[ArrayRef],
    ) -> Result<Attempt> {
        let (mut members, mut is_given, mut lacking) =
            (Vec::new(), Vec::new(), vec![Vec::new(); builders.len()]);
        // Most objects have the keys of the one before, in the same order.
        let mut expected = Vec::<(String, Option<usize>)>::new();
        let rows = self.each_record(origin, chunk, left_out, |record| {
            if !Layout::members(record, &mut members)? {
                return Ok(false);
            }
            is_given.clear();
            is_given.resize(builders.len(), false);
            for (position, (name, cell)) in members.iter().enumerate() {
                if expected.get(position).is_none_or(|(known, _)| known != name) {
                    expected.truncate(position);
                    expected.push((name.to_string(), self.columns.slot(name)?));
                }
                let Some(slot) = expected[position].1 else { continue };
                if std::mem::replace(&mut is_given[slot], true) {
                    return Err(Fault::new(format!("it has the key {} twice", shown(name)), None));
                }
                builders[slot].push(cell)?;
            }
            for (slot, builder) in builders.iter_mut().enumerate() {
                match is_given[slot] {
                    false if fallbacks[slot].is_null(0) => builder.push(&Cell::Null)?,
                    false => builder.leave_open()?,
                    true => {}
                }
                lacking[slot].push(!is_given[slot]);
            }
            Ok(true)
        })?;
        let column = |((builder, lacking), fallback): ((Builder, Vec<bool>), &ArrayRef)| match builder
            .finish()?
        {
            values if fallback.is_null(0) => Ok(Some(values)),
            values => zip(&BooleanArray::from(lacking), &Scalar::new(fallback.clone()), &values).map(Some),
        };
        match rows {
            Ok(rows) => self
                .batch(
                    builders.into_iter().zip(lacking).zip(fallbacks).map(column).try_collect()?,
                    fallbacks,
                    rows,
                )
                .map(Ok),
            Err(faults) => Ok(Err(faults)),
        }
    }

    fn arrays(&self, origin: &Origin, batch: &RecordBatch, left_out: &[usize]) -> Result<Attempt> {
        let batch = match left_out {
            [] => batch.clone(),
            _ => filter_record_batch(
                batch,
                &BooleanArray::from_iter(
                    (0..batch.num_rows()).map(|row| Some(left_out.binary_search(&row).is_err())),
                ),
            )?,
        };
        let slots =
            self.slots(origin, batch.schema_ref().fields().iter().map(|field| field.name().as_str()))?;
        let (mut columns, mut faults) = (vec![None; self.columns.fields.len()], Faults::new());
        for (slot, array) in
            slots.into_iter().zip(batch.columns()).filter_map(|(slot, array)| Some((slot?, array)))
        {
            columns[slot] = arrays::convert(array, &self.columns.fields[slot], &self.options, &mut faults)
                .map_err(|cause| {
                    Error::file(
                        &origin.name,
                        format!("column {}: {cause}", shown(&self.columns.fields[slot].name)),
                        None,
                    )
                })?;
        }
        if faults.is_empty() {
            return self.batch(columns, &self.fallbacks(origin)?, batch.num_rows()).map(Ok);
        }
        faults.sort_by_key(|(row, _)| *row);
        faults.dedup_by_key(|(row, _)| *row);
        Ok(Err(faults))
    }
}
