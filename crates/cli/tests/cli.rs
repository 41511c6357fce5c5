//! The binary as a user runs it, each test in a folder of its own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

const ENDLESS: &str = "SELECT value FROM generate_series(1, 9000000000000000)";

struct Folder(TempDir);

#[derive(Debug)]
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bergsql"));
        command.args(arguments).current_dir(self.0.path()).env_clear().env("HOME", self.0.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, arguments: &[&str]) -> Outcome {
        finish(self.command(arguments).spawn().unwrap())
    }

    /// The output of a run that must succeed.
    fn stdout(&self, arguments: &[&str]) -> String {
        let outcome = self.run(arguments);
        assert_eq!(outcome.status, 0, "{outcome:?}");
        outcome.stdout
    }
}

fn finish(child: Child) -> Outcome {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

fn signal(child: &Child, name: &str) {
    assert!(
        Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success()
    );
}

#[test]
fn commands_files_and_standard_input_run_in_the_order_given() {
    let folder = Folder::new();
    folder.write("a.sql", "\u{feff}-- saved on Windows\r\nSELECT 2 AS b;\r\n");
    let arguments =
        ["--format", "csv", "-c", "SELECT 1 AS a", "-f", "a.sql", "-f", "-", "-c", "-- x\nSELECT 4 AS d"];
    for (arguments, expected) in [(&arguments[..], "a\n1\nb\n2\nc\n3\nd\n4\n"), (&arguments[..2], "c\n3\n")] {
        let mut child = folder.command(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(b"SELECT 3 AS c").unwrap();
        assert_eq!(finish(child).stdout, expected);
    }
    assert!(!folder.0.path().join("warehouse").exists());
}

#[test]
fn every_format_prints_nested_values_and_tells_null_from_empty() {
    let folder = Folder::new();
    let sql = "SELECT '' AS e, NULL AS n, CAST('NaN' AS DOUBLE) AS x, map([1], [['a,b']]) AS m";
    let print = |format, sql| folder.stdout(&["--format", format, "-c", sql]);
    assert_eq!(print("csv", sql), "e,n,x,m\n\"\",,NaN,\"{\"\"1\"\":[\"\"a,b\"\"]}\"\n");
    assert_eq!(print("json", sql), "{\"e\":\"\",\"n\":null,\"x\":\"NaN\",\"m\":{\"1\":[\"a,b\"]}}\n");
    assert_eq!(print("table", sql).lines().nth(3), Some("|   | NULL | NaN | {\"1\":[\"a,b\"]} |"));

    let no_rows = "SELECT 1 AS a WHERE false";
    assert_eq!(["csv", "json"].map(|format| print(format, no_rows)), ["a\n", ""]);
    assert!(print("table", no_rows).contains("| a |"));
}

#[test]
fn a_script_stops_at_its_first_error_and_shows_where() {
    let folder = Folder::new();
    let script = "CREATE NAMESPACE n; CREATE TABLE n.t (i INT);\nINSERT INTO n.t VALUES (1), (2);\n\n\
                  OPTIMIZE TABLE n.t\n\t(MIN_INPUT_FILE = 2);\nDROP TABLE n.t;";
    folder.write("job.sql", script);
    let outcome = folder.run(&["-f", "job.sql"]);
    let expected = [
        "ERROR: OPTIMIZE has no option MIN_INPUT_FILE",
        "AT:    job.sql:5",
        "        (MIN_INPUT_FILE = 2)",
        "         ^",
        "HINT:  did you mean MIN_INPUT_FILES?",
    ];
    assert_eq!((outcome.status, &*outcome.stdout), (1, ""));
    assert_eq!(outcome.stderr.lines().collect::<Vec<_>>(), expected);

    folder.write("job.sql", &script.replace("n.t\n\t(MIN_INPUT_FILE = 2)", "n.missing"));
    let outcome = folder.run(&["-f", "job.sql"]);
    assert!(
        outcome.stderr.starts_with("CREATE SCHEMA\nCREATE TABLE\nINSERT 0 2\nERROR: table n.missing"),
        "{}",
        outcome.stderr
    );
    assert_eq!(folder.stdout(&["--format", "csv", "-c", "SELECT count(*) AS n FROM n.t"]), "n\n2\n");
}

#[test]
fn nothing_runs_when_a_file_is_missing_or_the_usage_is_wrong() {
    let folder = Folder::new();
    let cases: [(&[&str], i32); 7] = [
        (&["-f", "missing.sql"], 1),
        (&["--read-only"], 1),
        (&["--threads", "0"], 2),
        (&["--memory-limit", "lots"], 2),
        (&["-v", "no value"], 2),
        (&["-P", "no value"], 2),
        (&["serve", "--listen", "127.0.0.1:0"], 2),
    ];
    for (arguments, status) in cases {
        let outcome = folder.run(&[&["-c", "CREATE NAMESPACE n"], arguments].concat());
        assert_eq!(outcome.status, status, "{outcome:?}");
        assert!(!folder.0.path().join("warehouse").exists(), "{arguments:?}");
    }
}

#[test]
fn a_quoted_variable_stays_one_value() {
    let arguments = [
        "--format",
        "json",
        "-v",
        "s=a'; SELECT 2 --",
        "-v",
        "n=2",
        "-c",
        "SELECT :'s' AS :\"n\", :n::INT AS i",
    ];
    assert_eq!(Folder::new().stdout(&arguments), "{\"2\":\"a'; SELECT 2 --\",\"i\":2}\n");
}

#[test]
fn catalogs_come_from_the_config_file_unless_a_warehouse_is_named() {
    let folder = Folder::new();
    let catalog = |name| {
        format!(
            "[catalog.{name}]\ntype = 'sql'\nuri = 'sqlite:///${{HOME}}/{name}.db'\nwarehouse = '${{HOME}}/{name}'\n"
        )
    };
    folder.write("bergsql.toml", &format!("default-catalog = 'b'\n{}{}", catalog("a"), catalog("b")));
    let exists = |name| folder.0.path().join(name).exists();
    folder.stdout(&["--warehouse", "w", "-c", "CREATE NAMESPACE n"]);
    assert_eq!(["w/catalog.db", "a.db", "b.db"].map(exists), [true, false, false]);
    folder.stdout(&["-c", "CREATE NAMESPACE n"]);
    assert_eq!(["a.db", "b.db"].map(exists), [false, true]);
    let uri = format!("uri=sqlite:///{}/c.db", folder.0.path().display());
    folder.stdout(&["-P", &uri, "-P", "default-catalog=a", "-c", "CREATE NAMESPACE n"]);
    assert_eq!(["a.db", "c.db"].map(exists), [false, true]);
}

#[test]
fn a_bad_config_file_is_explained_without_its_values() {
    let folder = Folder::new();
    let cases = [
        ("[catalog.a]\ntoken = \"s3cret", "line 2"),
        ("tokn = 's3cret'", "unknown key tokn"),
        ("[catalog]\ntoken = 's3cret'", "[catalog.NAME]"),
        ("[catalog.a]\ntype = 'sql'\nuri = 'sqlite:///a.db'\ntokn = 's3cret'", "tokn"),
        ("[catalog.a]\ns3.region = ['s3cret']", "s3.region must be"),
        ("[catalog.a]\ntoken = 's3cret${UNSET}'", "UNSET is not set"),
    ];
    for (text, expected) in cases {
        folder.write("bergsql.toml", text);
        let Outcome { status, stderr, .. } = folder.run(&["-c", "SELECT 1"]);
        assert!(status == 1 && stderr.contains(expected) && !stderr.contains("s3cret"), "{text}: {stderr}");
    }
}

#[test]
fn rows_stream_until_their_reader_leaves() {
    let folder = Folder::new();
    let mut child = folder.command(&["--format", "json", "-c", ENDLESS]).spawn().unwrap();
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let outcome = finish(child);
    assert_eq!((&*first, outcome.status, &*outcome.stderr), ("{\"value\":1}", 141, ""));
}

#[test]
fn ctrl_c_stops_a_script_and_commits_nothing_of_its_statement() {
    let folder = Folder::new();
    let script = format!(
        "CREATE NAMESPACE n; CREATE TABLE n.t (i BIGINT); INSERT INTO n.t SELECT sum(value % 7) FROM ({ENDLESS}); DROP TABLE n.t"
    );
    let mut child = folder.command(&["-c", &script]).spawn().unwrap();
    let mut messages = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(messages.nth(1).unwrap(), "CREATE TABLE");
    signal(&child, "INT");
    assert_eq!(finish(child).status, 130);
    assert!(messages.next().unwrap().starts_with("ERROR: interrupted"));
    assert_eq!(folder.stdout(&["--format", "csv", "-c", "SELECT * FROM n.t"]), "i\n");
}

#[test]
fn the_server_keeps_a_private_password_and_stops_on_sigterm() {
    let folder = Folder::new();
    let serve = || folder.command(&["serve", "--listen", "127.0.0.1:0"]);
    let path = folder.0.path().join(".local/state/bergsql/password");
    let run_once = || {
        let mut child = serve().spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let log: Vec<String> = lines.by_ref().take(2).collect();
        signal(&child, "TERM");
        assert_eq!(finish(child).status, 0);
        let password = fs::read_to_string(&path).unwrap();
        assert!(
            log[0].ends_with(path.to_str().unwrap()) && !log.concat().contains(password.trim()),
            "{log:?}"
        );
        assert!(log[1].contains("listening on 127.0.0.1:") && !log[1].ends_with(":0"), "{log:?}");
        password
    };
    assert_eq!(run_once(), run_once());
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);

    let refusal = finish(serve().env("BERGSQL_PASSWORD", "").spawn().unwrap());
    assert!(refusal.status == 1 && refusal.stderr.contains("BERGSQL_PASSWORD is empty"), "{refusal:?}");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    let refusal = finish(serve().spawn().unwrap());
    assert!(refusal.status == 1 && refusal.stderr.contains("chmod 600"), "{refusal:?}");
}

#[test]
fn a_script_that_leaves_its_writes_uncommitted_fails() {
    let folder = Folder::new();
    folder.stdout(&["-c", "CREATE NAMESPACE n; CREATE TABLE n.t (id INT); BEGIN; SELECT * FROM n.t"]);
    let outcome = folder.run(&["-c", "BEGIN; INSERT INTO n.t VALUES (1)"]);
    assert!(outcome.status == 1 && outcome.stderr.contains("rolled back"), "{outcome:?}");
    assert_eq!(folder.stdout(&["--format", "csv", "-c", "SELECT count(*) AS n FROM n.t"]), "n\n0\n");
}
