//! COPY TO a file.

use bergsql_load::export::Writer;
use bergsql_load::{Format, Options};
use bergsql_storage::{Location, Storage, blocking};
use bergsql_syntax::CopyTo;
use bergsql_table::{Staging, Unit};
use datafusion::arrow::datatypes::DataType;
use futures::TryStreamExt;

use super::options::refuse;
use crate::error::{At, Error, Kind, Result};
use crate::plan::insert::count_batch;
use crate::plan::step::Step;
use crate::plan::{Physical, Planner};

impl Planner {
    pub(in crate::plan) async fn describe_copy_to(&mut self, copy: &CopyTo) -> Result<()> {
        self.expect_arguments([&Some(copy.file.clone())], &DataType::Utf8);
        self.describe_query(&copy.query).await.map(drop)
    }

    pub(in crate::plan) async fn copy_to(&mut self, copy: &CopyTo) -> Result<Physical> {
        refuse(&copy.options, "COPY TO", true, &["FILE_FORMAT", "FIELD_DELIMITER", "EXTRACT_HEADER"])?;
        let (options, path) =
            (self.stated(Options::default(), &copy.options)?.options, self.file_path(&copy.file)?);
        let invalid = |problem: String, hint: &str| {
            Error::new(Kind::InvalidOption, problem).with_hint(hint.to_owned()).at(copy.file.position)
        };
        self.session.require_writer_of_any()?;
        self.session.require_location(&Location::new(&*path)).await.at(copy.file.position)?;
        let file = Location::new(&*path)
            .absolute()
            .map_err(|cause| invalid(format!("cannot write {path}: {cause}"), "check the path"))?;
        let format = options.format.or(Format::of_file(file.file_name()));
        let format = format.ok_or_else(|| {
            invalid(
                format!("the name {path} does not tell the format"),
                "give FORMAT 'csv', 'json' or 'parquet'",
            )
        })?;
        let storage = self.session.defaults().catalog.storage().await?;
        if storage.size(&file).await.map_err(bergsql_table::Error::from)?.is_some() {
            return Err(invalid(
                format!("{path} exists already"),
                "no file is ever overwritten; remove it, or choose another name",
            ));
        }
        let (rows, activity, engine) =
            (self.rows(&copy.query).await?.0, self.activity.clone(), self.session.engine.clone());
        Ok(Step::plan(
            ("ExportExec", file.to_string()),
            vec![rows],
            count_batch(0).schema(),
            move |mut step| async move {
                let (mut rows, mut count) = (step.inputs.remove(0), 0);
                let failed = |error| Error::from(bergsql_table::Error::from(error));
                if engine.0.is_dry_run {
                    return Ok(count_batch(
                        rows.try_fold(0, async |count, batch| Ok(count + batch.num_rows() as u64)).await?,
                    ));
                }
                activity.begin("writing", 0, Unit::Rows);
                let (staging, name, schema) = (
                    Staging::new(&engine.0.environment, storage),
                    file.file_name().to_owned(),
                    rows.schema(),
                );
                let upload = staging.create(&file).await.map_err(failed)?;
                let mut writer =
                    blocking("write", &file, move || Writer::new(upload, &name, format, schema, &options))
                        .await
                        .map_err(failed)?;
                while let Some(batch) = rows.try_next().await? {
                    count += batch.num_rows() as u64;
                    activity.advance(batch.num_rows() as u64);
                    writer = blocking("write", &file, move || writer.write(&batch).map(|()| writer))
                        .await
                        .map_err(failed)?;
                }
                blocking("write", &file, || writer.finish()?.finish()).await.map_err(failed)?;
                staging.set_may_be_published(true);
                Ok(count_batch(count))
            },
        ))
    }
}
