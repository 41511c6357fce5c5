//! Maintenance statements, procedures, and the pieces of the dialect that arrive in strings.

use bergsql_syntax::{
    Argument, Caller, FilterKind, Position, RollbackPoint, Statement, Strategy, parse_expression,
    parse_sort_order, parse_strategy,
};

use crate::accepted::parsed;

fn text(argument: Option<Argument>) -> String {
    argument.unwrap().value.to_string()
}

#[test]
fn options_land_in_their_own_fields_with_their_positions() {
    let statement = "OPTIMIZE s.\"T\" FOR PARTITIONS day = 1\n(MAX_FILES 6, MAX_BYTES 5, MIN_INPUT_FILES $4, \
        MAX_FILE_SIZE_MB 3, MIN_FILE_SIZE_MB 0.2, TARGET_FILE_SIZE_MB 1, MIN_DELETED_RATIO 7, MIN_PARTITION_IDLE 8, \
        REWRITE_ALL 9, REWRITE_OLD_SPECS 10, MAX_DURATION 11, COMMIT_SIZE_MB 12) DRY RUN";
    let Statement::Optimize(optimize) = parsed(statement) else { panic!() };
    let options = optimize.options;
    assert_eq!(options.max_files.as_ref().unwrap().position, Position { line: 2, column: 12 });
    let values = [
        options.target_file_size_mb,
        options.min_file_size_mb,
        options.max_file_size_mb,
        options.min_input_files,
        options.max_bytes,
        options.max_files,
        options.min_deleted_ratio,
        options.min_partition_idle,
        options.rewrite_all,
        options.rewrite_old_specs,
        options.max_duration,
        options.commit_size_mb,
    ];
    assert_eq!(values.map(text).join(" "), "1 0.2 3 $4 5 6 7 8 9 10 11 12");
    assert_eq!(optimize.table.to_string(), "s.\"T\"");
    assert_eq!(optimize.table.position(), Position { line: 1, column: 10 });
    assert_eq!(optimize.filter.unwrap().kind, FilterKind::ForPartitions);
    assert!(optimize.dry_run && optimize.strategy.is_none() && optimize.rewrite.is_none());

    let Statement::Vacuum(vacuum) = parsed("VACUUM t RETAIN_LAST -1 OLDER_THAN $1 DRY RUN") else { panic!() };
    assert_eq!([vacuum.retain_last, vacuum.older_than].map(text), ["-1", "$1"]);
    assert!(vacuum.dry_run && !vacuum.expire_snapshots);

    let statement =
        "VACUUM t LOCATION 'p' REMOVE ORPHAN FILES ALLOW_FOREIGN_METADATA = false ALLOW_RECENT OLDER_THAN $1";
    let Statement::RemoveOrphans(remove) = parsed(statement) else { panic!() };
    let values = [remove.older_than, remove.location, remove.allow_recent, remove.allow_foreign_metadata];
    assert_eq!(values.map(text), ["$1", "'p'", "true", "false"]);
}

#[test]
fn a_catalog_is_swept_and_a_table_rolled_back() {
    let Statement::VacuumCatalog(vacuum) = parsed("VACUUM CATALOG EXCLUDE (a.b, c) DRY RUN") else {
        panic!()
    };
    assert!(vacuum.catalog.is_none() && vacuum.exclude.len() == 2 && vacuum.dry_run);

    let Statement::RollbackTable(rollback) = parsed("ROLLBACK TABLE t TO SNAPSHOT -5 DRY RUN") else {
        panic!()
    };
    assert!(
        rollback.dry_run
            && matches!(rollback.to, RollbackPoint::Snapshot(id) if id.value.to_string() == "-5")
    );
}

#[test]
fn a_procedure_takes_any_expression_under_any_name() {
    let statement = "CALL lake.system.p('t', TIMESTAMP '2024-01-01', table => $1, on => ['a'], where => ARRAY[1], \
                     ref => array((1), 2), to => map('a', array())) DRY RUN";
    let Statement::Call(call) = parsed(statement) else { panic!() };
    assert!(
        call.dry_run && matches!(call.caller, Caller::System { catalog: Some(name) } if name.value == "lake")
    );
    let describe = |(name, value): &(Option<bergsql_syntax::Ident>, Argument)| {
        format!("{}:{}", name.as_ref().map_or("", |name| &name.value), value.value)
    };
    assert_eq!(
        call.arguments.iter().map(describe).collect::<Vec<_>>().join(" "),
        ":'t' :TIMESTAMP '2024-01-01' table:$1 on:['a'] where:ARRAY[1] ref:ARRAY[(1), 2] to:map('a', ARRAY[])"
    );

    let Statement::Call(call) = parsed("ALTER TABLE t EXECUTE optimize(size => '1MB') WHERE a") else {
        panic!()
    };
    assert!(matches!(call.caller, Caller::Table { filter: Some(_), .. }));
    assert_eq!((&*call.procedure.value, call.arguments.len()), ("optimize", 1));
}

#[test]
fn a_filter_in_a_string_quotes_as_spark_does() {
    assert_eq!(parse_expression("`a b` = \"x\" AND c = \"\"").unwrap().to_string(), "`a b` = 'x' AND c = ''");
    for text in ["", "a b", "a; b", "a IN (SELECT a FROM t FOR UPDATE)"] {
        assert!(parse_expression(text).is_err(), "{text}");
    }
}

#[test]
fn a_strategy_parses_from_a_string() {
    let describe = |strategy| match strategy {
        Strategy::BinPack => "pack".to_owned(),
        Strategy::ZOrder(columns) => format!("z {}", columns.len()),
        Strategy::Sort(keys) => {
            format!("{:?}", keys.iter().map(|key| (key.transform, key.descending)).collect::<Vec<_>>())
        }
    };
    let strategies = [
        ("binpack", "pack"),
        ("BIN_PACK", "pack"),
        ("Sort", "[]"),
        ("sort(a desc, b)", "[(Identity, true), (Identity, false)]"),
        ("zorder(a,b)", "z 2"),
    ];
    for (text, expected) in strategies {
        assert_eq!(describe(parse_strategy(text).unwrap()), expected);
    }
    let orders = [
        ("zorder DESC NULLS LAST, bucket(4, b)", "[(Identity, true), (Bucket(4), false)]"),
        ("ZORDER(a)", "z 1"),
    ];
    for (text, expected) in orders {
        assert_eq!(describe(parse_sort_order(text).unwrap()), expected);
    }
    assert!(["", "zorder", "sort()", "binpack x"].iter().all(|text| parse_strategy(text).is_err()));
    assert!(["", "zorder(a), b", "a b"].iter().all(|text| parse_sort_order(text).is_err()));
}
