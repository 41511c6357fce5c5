//! `read_csv`, `read_json` and `read_parquet`.

use std::fmt;
use std::sync::Arc;

use bergsql_load::{Columns, File, Format, Options, Reader, parts};
use bergsql_syntax::{Argument, FileOption, Position, file_option};
use bergsql_table::Activity;
use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Spanned};
use futures::TryStreamExt;
use iceberg::spec::{NestedField, Schema};
use itertools::Itertools;

use super::options::{Stated, refuse};
use super::{columns_of, whole};
use crate::error::{Error, Kind, Result};
use crate::plan::Planner;
use crate::plan::types::returned_field;

pub(crate) const READ_FUNCTIONS: [(&str, Format); 3] =
    [("read_csv", Format::Csv), ("read_json", Format::Json), ("read_parquet", Format::Parquet)];

struct Files {
    files: Vec<File>,
    options: Arc<Options>,
    columns: Arc<Columns>,
    activity: Arc<Activity>,
}

impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} files", self.files.len())
    }
}

impl PartitionStream for Files {
    fn schema(&self) -> &SchemaRef {
        self.columns.schema()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let parts = parts(whole(&self.files), &self.options, Some(&self.columns), &self.activity);
        let pieces = Reader::new(&self.options, &self.columns, &self.activity).read(parts);
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema().clone(),
            pieces.map_ok(|piece| piece.rows).map_err(|error| Error::from(error).into()),
        ))
    }
}

fn located(expr: &Expr) -> Argument {
    Argument { value: expr.clone(), position: Position::from_span(expr.span()).unwrap_or(Position::START) }
}

impl Planner {
    fn file_options(
        &mut self,
        arguments: &[FunctionArg],
        usage: impl Fn() -> Error,
    ) -> Result<Vec<FileOption>> {
        let mut given = Vec::new();
        for argument in arguments {
            let (name, value) = match argument {
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => (name, value),
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
                    left,
                    op: BinaryOperator::Eq,
                    right,
                })) if let Expr::Identifier(name) = &**left => (name, &**right),
                _ => return Err(usage()),
            };
            let values =
                if let Expr::Array(list) = value { &list.elem[..] } else { std::slice::from_ref(value) };
            let values = values
                .iter()
                .map(|value| self.constant(&located(value)).map(|value| value.to_string()))
                .try_collect()?;
            file_option(
                &mut given,
                &name.value,
                values,
                Position::from_span(name.span).unwrap_or(Position::START),
            )?;
        }
        Ok(given)
    }

    pub(crate) async fn read_files(
        &mut self,
        (function, format): (&str, Format),
        arguments: &[FunctionArg],
    ) -> Result<Arc<dyn TableProvider>> {
        let usage = || {
            Error::new(
                Kind::InvalidQuery,
                format!(
                    "{function} takes a path and then options, as in {function}('data', regex => '2024')"
                ),
            )
        };
        let [FunctionArg::Unnamed(FunctionArgExpr::Expr(path)), rest @ ..] = arguments else {
            return Err(usage());
        };
        let given = self.file_options(rest, usage)?;
        refuse(&given, function, false, &["FILE_FORMAT", "ON_ERROR", "EVOLVE_SCHEMA"])?;
        let (Stated { options, filter, .. }, path) = (
            self.stated(Options { format: Some(format), ..Options::default() }, &given)?,
            self.file_path(&located(path))?,
        );
        let (options, files) =
            (Arc::new(options), self.files(&*self.session.defaults().catalog, &path, &filter).await?);
        let found = self.survey(&files, &options, None).await?;
        if found.is_empty() {
            return Err(Error::new(Kind::InvalidData, format!("{path} is empty, so it has no columns")));
        }
        let field = |field: &Field| returned_field(field, !field.data_type().is_nested()).map(Arc::new);
        let fields: Vec<_> =
            found.iter().map(field).try_collect().map_err(|error: Error| {
                error.with_hint("COPY INTO converts it to a table's type".to_owned())
            })?;
        // So that a table made of them keeps their nanoseconds.
        let numbered = fields
            .iter()
            .zip(1..)
            .filter(|(field, _)| field.field_type.is_primitive())
            .map(|(field, id)| NestedField { id, ..NestedField::clone(field) }.into());
        self.schemas.extend(Schema::builder().with_fields(numbered).build().map(Arc::new));
        let mut columns = columns_of(&fields, None)?;
        Arc::get_mut(&mut columns).into_iter().for_each(|columns| columns.is_inferred = true);
        self.begin_reading("reading", &files);
        let files = Files { files, options, columns, activity: self.activity.clone() };
        Ok(Arc::new(StreamingTable::try_new(files.schema().clone(), vec![Arc::new(files)])?))
    }
}
