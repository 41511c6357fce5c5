//! `register_table` and `add_files`.

use bergsql_syntax::{Located, parse_name};
use bergsql_table::Table;
use bergsql_table::import::Import;
use bergsql_table::inspect::Columns;
use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};

use super::{Arguments, Procedure};
use crate::error::{Error, Kind, Result};
use crate::plan::create::absolute;
use crate::plan::preview::{self, Line, Reporting};
use crate::plan::step::Step;
use crate::plan::{Physical, Planner};

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "register_table",
        parameters: (&["table", "metadata_file"], 2),
        schema: |dry_run| Reporting::new(dry_run, registered).schema(),
        plan: |planner, arguments| Box::pin(planner.register_table(arguments)),
    },
    Procedure {
        name: "add_files",
        parameters: (
            &["table", "source_table", "partition_filter", "check_duplicate_files", "parallelism"],
            2,
        ),
        schema: |dry_run| Reporting::new(dry_run, added).schema(),
        plan: |planner, arguments| Box::pin(planner.add_files(arguments)),
    },
];

fn registered(table: &Option<Table>) -> RecordBatch {
    let snapshot = table.as_ref().and_then(Table::snapshot);
    let total = |key: &str| snapshot?.summary().additional_properties.get(key)?.parse::<i64>().ok();
    Columns::of(&[()])
        .long("current_snapshot_id", |_| snapshot.map(|snapshot| snapshot.snapshot_id()))
        .long("total_records_count", |_| total("total-records"))
        .long("total_data_files_count", |_| total("total-data-files"))
        .finish()
}

fn added((files, partitions): &(usize, usize)) -> RecordBatch {
    Columns::of(&[()])
        .long("added_files_count", |_| *files as i64)
        .long("changed_partition_count", |_| *partitions as i64)
        .finish()
}

impl Planner {
    fn path(&mut self, arguments: &mut Arguments, name: &str) -> Result<Located<String>> {
        let position = arguments.required(name).position;
        Ok(Located { value: self.text(name, &arguments.take(name))?.unwrap_or_default(), position })
    }

    async fn register_table(&mut self, mut arguments: Arguments<'_>) -> Result<Physical> {
        let (name, file) = (
            self.table_name(&mut arguments, "table")?,
            absolute(&self.path(&mut arguments, "metadata_file")?)?,
        );
        if let Some((_, existing)) = self.session.find_table(&name).await? {
            return Err(bergsql_catalog::Error::TableExists(existing).into());
        }
        let (catalog, name) = self.new_table(&name).await?;
        self.session.require_location(&file).await?;
        let (storage, environment) = (catalog.storage().await?, self.session.engine.0.environment.clone());
        let mut found = Table::at_location(
            name,
            file.clone(),
            catalog,
            &self.session.fenced(storage.clone()),
            environment,
        )
        .await?;
        // From now on the table is read, and once adopted also cleaned, without the fence.
        if self.session.presence.user.is_some() {
            for location in found.named_files().await?.chain(found.state.folders()) {
                self.session.require_location(&location).await?;
            }
        }
        found.state.storage = storage;
        let (table, activity) = (found.to_register(&self.transaction).await?, self.activity.clone());
        if arguments.call.dry_run {
            return Ok(preview::step(
                table.name().to_string(),
                vec![Line::new("register", "table", table.name(), format!("from {file}"))],
            ));
        }
        Ok(Step::plan(
            ("RegisterTableExec", table.name().to_string()),
            Vec::new(),
            registered(&None).schema(),
            move |_| async move {
                table.register(&activity).await?;
                activity.notice(format!(
                    "no file of {0} will be deleted until you run ALTER TABLE {0} ADOPT",
                    table.name()
                ));
                Ok(registered(&Some(table)))
            },
        ))
    }

    async fn add_files(&mut self, mut arguments: Arguments<'_>) -> Result<Physical> {
        let (name, mut source) =
            (self.table_name(&mut arguments, "table")?, self.path(&mut arguments, "source_table")?);
        let (table, _) = self.versioned_table(&name).await?;
        // Spark writes a folder as `parquet`.`path`.
        if let Some([format, path]) = parse_name(&source.value)
            .ok()
            .as_ref()
            .map(|name| &name.parts[..])
            .filter(|parts| parts.len() == 2 && parts[1].quoted)
        {
            if !format.value.eq_ignore_ascii_case("parquet") {
                return Err(Error::new(
                    Kind::Unsupported,
                    format!("adding {} files is not supported", format.value),
                )
                .at(source.position));
            }
            source.value = path.value.clone();
        }
        let (folder, filter) = (absolute(&source)?, self.entries(&mut arguments, "partition_filter")?);
        self.session.require_location(&folder).await?;
        let session = self.session.clone();
        let (only, checks) = (
            self.texts(filter)?,
            self.flag("check_duplicate_files", &arguments.take("check_duplicate_files"))?,
        );
        let (reporting, activity) = (Reporting::new(arguments.call.dry_run, added), self.activity.clone());
        Ok(Step::plan(
            ("AddFilesExec", format!("table={}, from={folder}", table.name())),
            Vec::new(),
            reporting.schema(),
            move |_| async move {
                // A link in the folder may lead out of it.
                let mut pages = table
                    .state
                    .storage
                    .list(&folder, None)
                    .take_while(|_| std::future::ready(session.presence.user.is_some()));
                while let Some(page) = pages.try_next().await.map_err(bergsql_table::Error::from)? {
                    for link in page.iter().filter(|file| file.is_link) {
                        session.require_location(&link.location).await?;
                    }
                }
                let import = Import::plan(&table, &folder, &only, &activity).await?;
                if matches!(reporting, Reporting::DryRun) {
                    let line = |file: &bergsql_table::write::NewFile| {
                        Line::new(
                            "add",
                            "data file",
                            &file.written.location,
                            format!("it has {} rows", file.written.rows),
                        )
                        .sized(file.written.size)
                    };
                    return Ok(preview::rows(&Vec::from_iter(import.files.iter().map(line))));
                }
                let counts = (import.files.len(), import.partitions());
                import.commit(checks != Some(false), &activity).await?;
                Ok(added(&counts))
            },
        ))
    }
}
