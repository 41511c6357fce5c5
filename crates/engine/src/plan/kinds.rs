//! What can be told of a statement by its kind alone.

use bergsql_syntax::{CopySource, RowChangeKind, SavepointAction, Statement};

use crate::Output;

/// Whether running `statement` can change a catalog, a table or a file.
pub(crate) fn writes(statement: &Statement) -> bool {
    use Statement::*;
    match statement {
        Insert(_)
        | CopyIn(_)
        | CopyTo(_)
        | RowChange(_)
        | Truncate(_)
        | CreateNamespace { .. }
        | DropNamespace { .. }
        | CreateTable(_)
        | AlterTable(_) => true,
        DropTable { dry_run, .. } => !dry_run,
        Optimize(optimize) => !optimize.dry_run,
        Vacuum(vacuum) => !vacuum.dry_run,
        RemoveOrphans(remove) => !remove.dry_run,
        VacuumCatalog(vacuum) => !vacuum.dry_run,
        RollbackTable(rollback) => !rollback.dry_run,
        Call(call) => !call.dry_run,
        SyncSchema(sync) => sync.apply,
        Explain { analyze, inner, .. } => *analyze && writes(inner),
        Query(_) | Show(_) | Describe(_) | CheckTable { .. } | Use(_) => false,
        Set { .. } | SetDefault { .. } | Reset(_) => false,
        Begin { .. } | Commit | Rollback | Deallocate(_) | Discard { .. } => false,
        CreateIndex(_) => false,
        Savepoint(..) | DeclareCursor { .. } | Fetch { .. } | CloseCursor(_) | CopyOut(..) | Assert(_) => {
            false
        }
    }
}

/// Whether `statement` rests on rows that it reads, and so may have to be run again.
pub(crate) fn may_plan_again(statement: &Statement) -> bool {
    use Statement::*;
    match statement {
        Insert(insert) => insert.overwrite,
        CreateTable(create) => create.or_replace,
        Explain { analyze, inner, .. } => *analyze && may_plan_again(inner),
        other => matches!(other, RowChange(_) | Truncate(_) | Optimize(_) | Call(_)),
    }
}

/// The command tag of a statement that returns no rows.
pub(super) fn tag(statement: &Statement) -> Option<Output> {
    use Statement::*;
    Some(match statement {
        Insert(_) => Output::Count("INSERT 0"),
        RowChange(change) => Output::Count(match change.kind {
            RowChangeKind::Delete { .. } => "DELETE",
            RowChangeKind::Update { .. } => "UPDATE",
            RowChangeKind::Merge { .. } => "MERGE",
        }),
        CopyIn(copy) if matches!(copy.source, CopySource::Client(_)) => Output::Count("COPY"),
        CopyTo(_) => Output::Count("COPY"),
        Truncate(_) => Output::Done("TRUNCATE TABLE"),
        CreateTable(create) if create.query.is_some() => Output::Count("SELECT"),
        CreateTable(_) => Output::Done("CREATE TABLE"),
        CreateNamespace { .. } => Output::Done("CREATE SCHEMA"),
        DropNamespace { .. } => Output::Done("DROP SCHEMA"),
        DropTable { dry_run: false, .. } => Output::Done("DROP TABLE"),
        AlterTable(_) => Output::Done("ALTER TABLE"),
        CreateIndex(_) => Output::Done("CREATE INDEX"),
        Use(_) => Output::Done("USE"),
        Set { .. } | SetDefault { .. } => Output::Done("SET"),
        Reset(_) => Output::Done("RESET"),
        Begin { .. } => Output::Done("BEGIN"),
        Commit => Output::Done("COMMIT"),
        Rollback => Output::Done("ROLLBACK"),
        Savepoint(SavepointAction::Set, _) => Output::Done("SAVEPOINT"),
        Savepoint(SavepointAction::Release, _) => Output::Done("RELEASE"),
        Savepoint(SavepointAction::RollBack, _) => Output::Done("ROLLBACK"),
        DeclareCursor { .. } => Output::Done("DECLARE CURSOR"),
        Fetch { skips: true, .. } => Output::Count("MOVE"),
        CloseCursor(Some(_)) => Output::Done("CLOSE CURSOR"),
        CloseCursor(None) => Output::Done("CLOSE CURSOR ALL"),
        Assert(_) => Output::Done("ASSERT"),
        Deallocate(Some(_)) => Output::Done("DEALLOCATE"),
        Deallocate(None) => Output::Done("DEALLOCATE ALL"),
        Discard { all } => Output::Done(if *all { "DISCARD ALL" } else { "DISCARD" }),
        _ => return None,
    })
}

/// Maintenance takes its times in UTC, whatever the session's zone is.
pub(super) fn follows_time_zone(statement: &Statement) -> bool {
    use Statement::*;
    match statement {
        Explain { inner, .. } => follows_time_zone(inner),
        Query(_) | Insert(_) | RowChange(_) | CreateTable(_) | Assert(_) => true,
        other => matches!(other, DeclareCursor { .. } | Fetch { .. } | CopyOut(..) | CopyIn(_) | CopyTo(_)),
    }
}

/// What a dry run makes of `statement`: maintenance only says what it would do.
pub(crate) fn rehearsed(statement: &Statement) -> Statement {
    use Statement::*;
    let mut statement = statement.clone();
    match &mut statement {
        Explain { inner, .. } => **inner = rehearsed(inner),
        Optimize(optimize) => optimize.dry_run = true,
        Vacuum(vacuum) => vacuum.dry_run = true,
        RemoveOrphans(remove) => remove.dry_run = true,
        VacuumCatalog(vacuum) => vacuum.dry_run = true,
        Call(call) => call.dry_run |= super::call::is_maintenance(call),
        _ => {}
    }
    statement
}
