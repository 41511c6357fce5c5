//! Loading: COPY INTO, COPY FROM STDIN, `ingest` and the `read_*` functions have one reader, and the first
//! three one way to write what it reads. `export` is COPY TO a file.

mod client;
mod export;
mod functions;
mod ingest;
mod options;
mod rejects;

use std::sync::Arc;

use bergsql_load::{Columns, File, Filter, Options, Parts, Piece, Reader, Source, parts, survey};
use bergsql_storage::Location;
use bergsql_syntax::{Argument, CopyIn, CopySource};
use bergsql_table::alter::{self, Edit};
use bergsql_table::write::{NewFile, Target};
use bergsql_table::{Table, Unit, inspect};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use futures::{SinkExt, Stream, TryStreamExt};
use iceberg::spec::NestedFieldRef;
use itertools::Itertools;

pub use client::{Fed, Feed};
pub(crate) use functions::READ_FUNCTIONS;
pub use ingest::{Ingest, Ingested};

use super::insert::{new_rows_target, positions_of};
use super::step::Step;
use super::types::returned_field;
use super::write::report_files;
use super::{Physical, Planner};
use crate::Role;
use crate::error::{At, Error, Kind, Result};
use crate::sql::{write_default, zone_in};
use options::{Stated, refuse};
use rejects::Rejects;

/// What is written and not yet committed.
struct Loaded {
    files: Vec<NewFile>,
    rows: u64,
    rejected: u64,
}

fn result(rows: u64, rejected: u64, files: usize) -> RecordBatch {
    inspect::Columns::of(&[()])
        .long("records", |()| rows as i64)
        .long("rejected_records", |()| rejected as i64)
        .long("files", |()| files as i64)
        .finish()
}

fn columns_of(fields: &[NestedFieldRef], listed: Option<Vec<usize>>) -> Result<Arc<Columns>> {
    let defaults =
        fields.iter().map(|field| Ok::<_, Error>(write_default(field)?.to_array()?)).try_collect()?;
    Ok(Arc::new(Columns::new(fields.to_vec(), defaults, listed)))
}

fn whole(files: &[File]) -> Vec<Source> {
    files.iter().map(|file| Source::File(file.clone(), None)).collect()
}

/// The edits that give `table` those of the `found` columns that it lacks.
fn additions(table: &Table, found: &[Field]) -> Result<Vec<Edit>> {
    let known = columns_of(table.schema().as_struct().fields(), None)?;
    let add = |field| {
        Ok(Edit::AddColumn {
            parent: Vec::new(),
            field: returned_field(field, false)?,
            placement: None,
            if_not_exists: false,
        })
    };
    found.iter().filter(|field| !known.has(field.name())).map(add).collect()
}

/// Commits the rejected rows, so that they are there to see by the time that the others are.
async fn write(
    target: &Target,
    pieces: impl Stream<Item = Result<Piece>>,
    mut rejects: Rejects,
) -> Result<Loaded> {
    let (mut sender, batches) = futures::channel::mpsc::channel(1);
    let (mut pieces, mut rows) = (std::pin::pin!(pieces), 0);
    let read = async {
        while let Some(piece) = pieces.try_next().await? {
            rows += piece.rows.num_rows() as u64;
            rejects.add(piece.rejects).await?;
            if sender.send(Ok(piece.rows)).await.is_err() {
                break;
            }
        }
        sender.close_channel();
        Ok::<_, Error>(())
    };
    let ((), files) = tokio::try_join!(read, async { Ok(target.write(batches).await?) })?;
    Ok(Loaded { files, rows, rejected: rejects.commit().await? })
}

impl Planner {
    fn file_path(&mut self, argument: &Argument) -> Result<String> {
        let path = self.text("the path", &Some(argument.clone()))?.filter(|path| !path.is_empty());
        path.ok_or_else(|| Error::new(Kind::InvalidOption, "the path is empty").at(argument.position))
    }

    fn stated(&self, defaults: Options, given: &[bergsql_syntax::FileOption]) -> Result<Stated> {
        Stated::new(defaults, given, zone_in(self.datafusion.config_options()))
    }

    /// They are reached with the storage settings of `catalog`.
    async fn files(
        &self,
        catalog: &dyn bergsql_catalog::Catalog,
        path: &str,
        filter: &Filter,
    ) -> Result<Vec<File>> {
        self.session.require_location(&Location::new(path)).await?;
        Ok(bergsql_load::find(self.session.fenced(catalog.storage().await?), path, filter).await?)
    }

    fn begin_reading(&self, stage: &'static str, files: &[File]) {
        self.activity.begin(stage, files.iter().map(|file| file.size).sum(), Unit::Bytes);
    }

    /// `table` helps to find the header.
    async fn survey(
        &self,
        files: &[File],
        options: &Arc<Options>,
        table: Option<&Table>,
    ) -> Result<Vec<Field>> {
        let known = table.map(|table| columns_of(table.schema().as_struct().fields(), None)).transpose()?;
        self.begin_reading("finding the columns", files);
        Ok(survey(parts(whole(files), options, known.as_ref(), &Arc::default()), options, &self.activity)
            .await?)
    }

    pub(super) fn describe_copy_in(&mut self, copy: &CopyIn) -> SchemaRef {
        if let CopySource::Files(path) = &copy.source {
            self.expect_arguments([&Some(Argument::clone(path))], &DataType::Utf8);
        }
        result(0, 0, 0).schema()
    }

    pub(super) async fn copy_in(&mut self, copy: &CopyIn) -> Result<Physical> {
        let table = self.target_table(&copy.target).await?;
        let listed = Some(positions_of(&copy.columns, table.schema().as_struct().fields())?)
            .filter(|listed| !listed.is_empty());
        refuse(&copy.options, "COPY", false, &["ALL_TEXT"])?;
        if listed.is_some() {
            refuse(&copy.options, "COPY with a list of columns", false, &["EVOLVE_SCHEMA"])?;
        }
        let path = match &copy.source {
            CopySource::Files(path) => path,
            CopySource::Client(layout) => return self.copy_from_client(copy, layout, table, listed),
        };
        let (Stated { options, filter, evolves_schema }, written) =
            (self.stated(Options::default(), &copy.options)?, self.file_path(path)?);
        let (options, files) =
            (Arc::new(options), self.files(&*table.catalog, &written, &filter).await.at(path.position)?);
        let mut edits = Vec::new();
        if evolves_schema {
            self.session.require(Role::Admin, &*table.catalog, &table.name().namespace)?;
            edits = additions(&table, &self.survey(&files, &options, Some(&table)).await?)?;
        }
        let columns = columns_of(alter::plan(&table, &edits)?.1.schema().as_struct().fields(), listed)?;
        self.begin_reading("loading", &files);
        let reader = Reader::new(&options, &columns, &self.activity);
        let source = (
            format!("files={}", files.len()),
            parts(whole(&files), &options, Some(&columns), &self.activity),
        );
        self.load(table, edits, reader, source, move |loaded| {
            result(loaded.rows, loaded.rejected, files.len())
        })
    }

    /// The `edits` land in one commit with the rows.
    fn load(
        &self,
        table: Table,
        edits: Vec<Edit>,
        reader: Arc<Reader>,
        (source, parts): (String, Parts),
        result: impl Fn(&Loaded) -> RecordBatch + Send + 'static,
    ) -> Result<Physical> {
        let (target, activity) =
            (new_rows_target(&alter::plan(&table, &edits)?.1, false)?, self.activity.clone());
        let label = ("LoadExec", format!("table={}, {source}, new_columns={}", table.name(), edits.len()));
        let (schema, rejects) =
            (result(&Loaded { files: Vec::new(), rows: 0, rejected: 0 }).schema(), Rejects::of(self, &table));
        Ok(Step::plan(label, Vec::new(), schema, move |step| async move {
            let loaded = write(&target, reader.read(parts).err_into(), rejects).await?;
            let rows = result(&loaded);
            report_files(&step, &loaded.files);
            target.append_altered(&table, edits, loaded.files, &activity).await?;
            Ok(rows)
        }))
    }
}
