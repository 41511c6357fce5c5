//! CHECK TABLE.

use bergsql_syntax::Name;
use bergsql_table::check::Problem;
use bergsql_table::inspect::Columns;
use datafusion::arrow::array::RecordBatch;

use super::step::Step;
use super::{Physical, Planner};
use crate::error::Result;

fn result(problems: &[Problem]) -> RecordBatch {
    Columns::of(problems)
        .text("problem", |problem| problem.problem.to_owned())
        .text("file_path", |problem| problem.file.to_string())
        .text("detail", |problem| problem.detail.clone())
        .text("remedy", |problem| problem.remedy.clone())
        .finish()
}

impl Planner {
    pub(super) async fn check_table(&mut self, name: &Name, full: bool) -> Result<Physical> {
        let ((table, _), activity) = (self.versioned_table(name).await?, self.activity.clone());
        Ok(Step::plan(
            ("CheckTableExec", format!("table={}, full={full}", table.name())),
            Vec::new(),
            result(&[]).schema(),
            move |_| async move {
                let problems = table.check(full, &activity).await?;
                if problems.is_empty() {
                    activity.notice(format!("no problem was found in {}", table.name()));
                }
                Ok(result(&problems))
            },
        ))
    }
}
