//! Streaming ingest: a load that commits as it goes, and that a later run takes up where it stopped.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bergsql_load::{File, Options, Piece, Reader, Source, parts, survey};
use bergsql_syntax::{FileOption, Name};
use bergsql_table::alter::{Edit, Expectation, RefAction, RefEdit};
use bergsql_table::bookmarks::{Advances, Bookmarks, MAX_BOOKMARKS, Place, Standing};
use bergsql_table::create::{Definition, Purpose};
use bergsql_table::{Activity, Table};
use bytes::Bytes;
use datafusion::arrow::datatypes::Field;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::options::Stated;
use super::rejects::Rejects;
use super::{Loaded, additions, columns_of, write};
use crate::Session;
use crate::error::{Error, Kind, Result};
use crate::plan::Planner;
use crate::plan::insert::new_rows_target;
use crate::plan::types::returned_field;

const PIPE: &str = "standard input";
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

type Pipe = BoxStream<'static, io::Result<Bytes>>;

pub struct Ingest {
    pub table: Name,
    /// Files, folders or globs. Without any, the pipe is read.
    pub paths: Vec<String>,
    pub options: Vec<FileOption>,
    pub branch: Option<String>,
    /// The table and the branch, where they are missing.
    pub creates: bool,
    pub from_start: bool,
    pub batch_size: Option<u64>,
    pub flush_interval: Duration,
    pub retries: u32,
    /// What has been read by then is committed.
    pub stop: CancellationToken,
}

/// How far an ingest is. The activity counts the bytes that are read.
#[derive(Default)]
pub struct Ingested {
    pub activity: Arc<Activity>,
    pub read_rows: AtomicU64,
    pub committed_rows: AtomicU64,
    pub rejected_rows: AtomicU64,
    pub commits: AtomicU64,
}

struct Run<'a> {
    ingest: &'a Ingest,
    session: &'a Session,
    progress: &'a Ingested,
    /// As the rows are read for it.
    table: Table,
    reader: Arc<Reader>,
    /// Each with what the table says of it, and where reading goes on.
    files: Vec<(File, Standing, Option<Place>)>,
    pieces: BoxStream<'static, bergsql_load::Result<Piece>>,
    /// What the pipe has given since the last commit. It cannot be read again.
    held: VecDeque<Piece>,
    advances: Advances,
    reached: Vec<(usize, Place)>,
}

impl Session {
    /// Only for whoever runs the process, and outside a transaction. After an error, what was committed stays.
    pub async fn ingest(&self, ingest: &Ingest, pipe: Pipe, progress: &Ingested) -> Result<()> {
        if self.engine.0.read_only {
            return Err(Error::new(
                Kind::ReadOnly,
                "cannot change anything: bergsql was started with --read-only",
            ));
        }
        if self.presence.user.is_some() || self.in_transaction() {
            return Err(Error::new(
                Kind::Unsupported,
                "an ingest needs a local session that is in no transaction",
            ));
        }
        let started = Run::start(ingest, self, pipe, progress).await;
        let Some(mut run) = (match started {
            Err(error) => return Err(self.suggesting(error).await),
            Ok(run) => run,
        }) else {
            return Ok(());
        };
        let mut failures = 0;
        loop {
            match run.flush().await {
                Ok(true) => failures = 0,
                Ok(false) => return Ok(()),
                Err(error) if error.kind == Kind::Io && failures < ingest.retries => {
                    let wait = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(failures)).min(LONGEST_WAIT);
                    progress.activity.notice(format!("{error}; trying again in {} s", wait.as_secs_f32()));
                    failures += 1;
                    sleep(wait).await;
                    run.rewind();
                }
                Err(error) => return Err(error),
            }
        }
    }
}

impl Planner {
    fn for_ingest(session: &Session, progress: &Ingested) -> Self {
        Self { activity: progress.activity.clone(), ..Self::new(session, Vec::new(), Some(Vec::new())) }
    }

    async fn create_for(&mut self, name: &Name, found: &[Field]) -> Result<()> {
        let (catalog, name) = self.new_table(name).await?;
        let columns: Vec<_> = found.iter().map(|field| returned_field(field, false)).try_collect()?;
        let staged = Definition::new(&columns, None)?
            .stage(name, catalog, &self.transaction, Purpose::CreateEmpty)
            .await?;
        let staging = staged.table.staging();
        Ok(staged.commit(Vec::new(), staging, &self.activity).await?)
    }

    async fn ingested_table(&mut self, ingest: &Ingest) -> Result<Table> {
        let table = self.table(&ingest.table).await?;
        match &ingest.branch {
            Some(branch) if ingest.creates && !table.state.refs.contains_key(branch) => {
                let action = RefAction::Set {
                    snapshot_id: None,
                    max_ref_age: None,
                    min_snapshots: None,
                    max_snapshot_age: None,
                };
                let edit = RefEdit {
                    name: branch.clone(),
                    is_branch: true,
                    action,
                    if_present: Expectation::Skip,
                    if_absent: Expectation::Proceed,
                };
                table.alter(vec![Edit::Ref(edit)], &self.activity).await?;
                Ok(table.reload().await?.on_ref(branch, Some(true))?)
            }
            Some(branch) => Ok(table.on_ref(branch, Some(true))?),
            None => Ok(table),
        }
    }
}

impl<'a> Run<'a> {
    /// `None` if there is no input to make a table from.
    async fn start(
        ingest: &'a Ingest,
        session: &'a Session,
        pipe: Pipe,
        progress: &'a Ingested,
    ) -> Result<Option<Self>> {
        let (mut planner, activity) = (Planner::for_ingest(session, progress), &progress.activity);
        let defaults =
            Options { batch_records: ingest.batch_size.unwrap_or(u64::MAX).max(1), ..Options::default() };
        let Stated { options, filter, evolves_schema } = planner.stated(defaults, &ingest.options)?;
        let (options, is_missing) =
            (Arc::new(options), ingest.creates && session.find_table(&ingest.table).await?.is_none());
        let existing = if is_missing { None } else { Some(planner.table(&ingest.table).await?) };
        let catalog = match &existing {
            Some(table) => table.catalog.clone(),
            None => planner.new_table(&ingest.table).await?.0,
        };
        let mut files = Vec::new();
        for path in &ingest.paths {
            for file in planner.files(&*catalog, path, &filter).await? {
                let location =
                    file.storage.resolve(&file.location).await.map_err(bergsql_table::Error::from)?;
                files.push(File { location, ..file });
            }
        }
        let files = files.into_iter().unique_by(|file| file.location.clone()).collect_vec();
        let known = existing
            .as_ref()
            .map(|table| columns_of(table.schema().as_struct().fields(), None))
            .transpose()?;
        let piped = Vec::from_iter(files.is_empty().then(|| until(pipe, ingest.stop.clone())));
        let mut piped = parts(piped, &options, known.as_ref(), activity);
        if is_missing || evolves_schema {
            // All that is known of a pipe is its first rows.
            let first = piped.try_next().await?;
            let mut found = survey(stream::iter(first.clone().map(Ok)).boxed(), &options, activity).await?;
            found.extend(planner.survey(&files, &options, existing.as_ref()).await?);
            piped = stream::iter(first.map(Ok)).chain(piped).boxed();
            match &existing {
                Some(table) => table.alter(additions(table, &found)?, activity).await?,
                None if found.is_empty() => return Ok(None),
                None => planner.create_for(&ingest.table, &found).await?,
            }
        }
        let mut planner = Planner::for_ingest(session, progress);
        let table = planner.ingested_table(ingest).await?;
        planner.begin_reading("loading", &files);
        let reader = Reader::new(&options, &columns_of(table.schema().as_struct().fields(), None)?, activity);
        let (files, pieces) =
            (standings(&table, files, ingest.from_start, activity).await?, reader.clone().read(piped));
        let (held, advances, reached) = Default::default();
        let mut run =
            Self { ingest, session, progress, table, reader, files, pieces, held, advances, reached };
        run.rewind();
        Ok(Some(run))
    }

    /// Goes back to the last commit.
    fn rewind(&mut self) {
        let Self { reader, progress, .. } = self;
        let again = match &self.files[..] {
            [] => stream::iter(std::mem::take(&mut self.held))
                .map(Ok)
                .chain(std::mem::replace(&mut self.pieces, stream::empty().boxed()))
                .boxed(),
            files => {
                let sources =
                    files.iter().map(|(file, _, place)| Source::File(file.clone(), *place)).collect();
                let parts = parts(sources, &reader.options, Some(&reader.columns), &progress.activity);
                reader.clone().read(parts).take_until(self.ingest.stop.clone().cancelled_owned()).boxed()
            }
        };
        (self.pieces, self.advances, self.reached) = (again.fuse().boxed(), Advances::new(), Vec::new());
        progress.read_rows.store(progress.committed_rows.load(Relaxed), Relaxed);
    }

    /// The next piece that has a row or moves a position.
    async fn next(&mut self) -> Result<Option<Piece>> {
        while let Some(piece) = self.pieces.try_next().await? {
            if piece.rows.num_rows() == 0 && piece.rejects.is_empty() {
                continue;
            }
            match self.files.get(piece.source) {
                Some((file, standing, _)) => {
                    self.advances.insert(file.location.to_string(), (*standing, file.modified, piece.place));
                    self.reached.push((piece.source, piece.place));
                }
                None => self.held.push_back(piece.clone()),
            }
            self.progress.read_rows.fetch_add(piece.rows.num_rows() as u64, Relaxed);
            return Ok(Some(piece));
        }
        Ok(None)
    }

    /// The table as it is now, if the rows that are read still fit it.
    async fn current(&self) -> Result<Table> {
        let now = self.table.reload().await?;
        match self
            .table
            .schema()
            .as_struct()
            .fields()
            .iter()
            .find(|field| now.schema().field_by_id(field.id).is_none())
        {
            Some(field) => {
                Err(Error::new(Kind::Conflict, format!("another writer dropped column \"{}\"", field.name)))
            }
            None => Ok(now),
        }
    }

    /// Makes one commit. Returns false at the end of the input.
    async fn flush(&mut self) -> Result<bool> {
        let Some(first) = self.next().await? else { return Ok(false) };
        let (deadline, now) = (Instant::now() + self.ingest.flush_interval, self.current().await?);
        let target =
            new_rows_target(if now.schema() == self.table.schema() { &now } else { &self.table }, false)?;
        let (planner, room) =
            (Planner::for_ingest(self.session, self.progress), now.environment.memory.for_holding());
        let size = |piece: &Piece| {
            (
                (piece.rows.num_rows() + piece.rejects.len()) as u64,
                piece.rows.get_array_memory_size() as u64
                    + piece.rejects.iter().map(|reject| 2 * reject.record.len() as u64).sum::<u64>(),
            )
        };
        let (start, most) = (size(&first), self.ingest.batch_size.unwrap_or(u64::MAX));
        let rest = stream::try_unfold((&mut *self, start), move |(run, (rows, bytes))| async move {
            let is_full =
                rows >= most || run.advances.len() == MAX_BOOKMARKS || (run.files.is_empty() && bytes > room);
            let piece = tokio::select! {
                biased;
                () = std::future::ready(()), if is_full || Instant::now() >= deadline => None,
                piece = run.next() => piece?,
                () = sleep_until(deadline) => None,
            };
            Ok(piece.map(|piece| (size(&piece), piece)).map(|((more_rows, more_bytes), piece)| {
                (piece, (run, (rows + more_rows, bytes + more_bytes)))
            }))
        });
        let Loaded { files, rows, rejected } =
            write(&target, stream::iter([Ok(first)]).chain(rest), Rejects::of(&planner, &now)).await?;
        match target
            .append_marked(&self.current().await?, files, self.advances.clone(), &planner.activity)
            .await
            .map_err(Error::from)
        {
            Err(error) if error.kind == Kind::AfterCommit => planner.activity.notice(error.to_string()),
            outcome => outcome?,
        }
        for (source, place) in self.reached.drain(..) {
            (self.files[source].1, self.files[source].2) = (Standing::At(place), Some(place));
        }
        (self.held, self.advances) = Default::default();
        self.progress.committed_rows.fetch_add(rows, Relaxed);
        self.progress.rejected_rows.fetch_add(rejected, Relaxed);
        self.progress.commits.fetch_add(1, Relaxed);
        Ok(true)
    }
}

fn until(pipe: Pipe, stop: CancellationToken) -> Source {
    let was_stopped = stop.clone();
    let reason =
        stream::once(
            async move { was_stopped.is_cancelled().then(|| Err(io::ErrorKind::Interrupted.into())) },
        );
    let bytes = pipe.take_until(stop.cancelled_owned()).chain(reason.filter_map(std::future::ready));
    Source::Pipe { name: PIPE.into(), bytes: bytes.boxed(), may_pause: true }
}

/// With `from_start` the positions are first set back, so that a run without it can take this one up.
async fn standings(
    table: &Table,
    files: Vec<File>,
    from_start: bool,
    activity: &Arc<Activity>,
) -> Result<Vec<(File, Standing, Option<Place>)>> {
    let (bookmarks, mut found, mut resets) = (Bookmarks::of(table)?, Vec::new(), Vec::new());
    for file in files {
        let standing = match bookmarks.standing(file.location.as_str(), file.modified) {
            known if from_start && known != Standing::New => {
                resets.push((file.location.to_string(), (known, file.modified, Place::default())));
                Standing::At(Place::default())
            }
            Standing::Unknown => {
                let problem = format!(
                    "the history of table {} no longer proves how much of {} it has",
                    table.name(),
                    file.location
                );
                let hint = "leave the file out, or give --from-start to load all of each file that is named";
                return Err(Error::new(Kind::InvalidData, problem).with_hint(hint.to_owned()));
            }
            standing => standing,
        };
        found.push((file, standing, if let Standing::At(place) = standing { Some(place) } else { None }));
    }
    for resets in resets.chunks(MAX_BOOKMARKS) {
        new_rows_target(table, false)?
            .append_marked(table, Vec::new(), resets.iter().cloned().collect(), activity)
            .await?;
    }
    Ok(found)
}
