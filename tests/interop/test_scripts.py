"""Scripts as a CI job runs them: variables, --check, --dry-run and ASSERT."""

import json
import shutil
from dataclasses import replace

import pytest

from endpoint import connect, contents, sqlstate
from samples import events, insert_events
from statements import CHANGES, DEFINITIONS, IDLE_MAINTENANCE, WRITES, furnish, spellings
from testbed import ROOT
from testbed.bergsql import Bergsql

pytest_plugins = ["staging"]

SCRIPTS = sorted((ROOT / "sql").glob("*.sql"))


def with_options(bergsql: Bergsql, *options: str) -> Bergsql:
    return replace(bergsql, options=options)


def test_variables_are_quoted_as_in_psql(lake):
    values = {"text": "it's; a \\ -- 'é'\n:name", "name": 'a "b"; c', "sum": "1 + 2", "empty": ""}
    script = """SELECT :'text' AS a, :sum AS :"name", :'empty' AS b, ':sum' AS ":sum", -- :'text'
        '4'::text AS c, $$:sum$$ AS d;"""
    options = [word for name, value in values.items() for word in ("-v", f"{name}={value}")]
    [row] = with_options(lake.bergsql, *options).sql(script)
    assert row == {
        "a": values["text"],
        values["name"]: 3,
        "b": "",
        ":sum": ":sum",
        "c": "4",
        "d": ":sum",
    }


def test_variables_serve_maintenance_and_a_missing_one_stops_the_script(lake):
    lake.load(events(range(5)), files=5)
    script = "OPTIMIZE TABLE :table (MIN_INPUT_FILES = :n); VACUUM TABLE :table OLDER_THAN :'when'"
    given = ["-v", "table=db.t", "-v", "n=2", "-c", script]
    with lake.unchanged():
        result = lake.bergsql.run(*given)
    assert (result.returncode, "when" in result.stderr) == (1, True)
    assert lake.bergsql.run(*given, "-v", "when=2999-01-01").returncode == 0
    assert len(lake.table().snapshots()) == 1


def test_a_missing_variable_in_a_query_stops_the_script_before_it_starts(lake):
    lake.load(events([1]))
    for use in (":cutoff", ":'cutoff'"):
        with lake.unchanged():
            result = lake.bergsql.run("-c", f"TRUNCATE db.t; DELETE FROM db.t WHERE id < {use}")
        assert (result.returncode, "cutoff" in result.stderr) == (1, True)


@pytest.mark.parametrize("options", [[], ["--check"]], ids=["run", "check"])
@pytest.mark.parametrize(
    "slip", ["SELEC 1", "SELECT 'open", "OPTIMIZE TABLE db.t (MIN_INPUT_FILE = 2)"]
)
def test_a_slip_in_the_last_script_is_found_before_anything_runs(lake, tmp_path, options, slip):
    lake.load(events([1]))
    script = tmp_path / "nightly.sql"
    script.write_text(f"TRUNCATE db.t;\n\n{slip};\n")
    with lake.unchanged():
        result = lake.bergsql.run(*options, "-c", "SELECT 1; DROP TABLE db.t", "-f", str(script))
    assert (result.returncode, result.stdout) == (1, "")
    assert "nightly.sql:3" in result.stderr


def test_check_needs_no_catalog_and_runs_nothing(binary, tmp_path):
    bergsql = Bergsql(binary, tmp_path / "warehouse", config=tmp_path / "absent.toml")
    files = [word for script in SCRIPTS for word in ("-f", str(script))]
    result = bergsql.run("--check", *files, "-f", "-", stdin="SELECT * FROM no.such; ASSERT false")
    assert (result.returncode, result.stdout) == (0, "")
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("source", ["file", "stdin"])
def test_a_script_from_windows_runs_and_its_lines_are_counted(lake, tmp_path, source):
    text = "\ufeff-- saved by Notepad\r\nSELECT 'é' -- note\r\n AS a;\r\nSELECT\r\n  nothing;\r\n"
    script = tmp_path / "job.sql"
    script.write_bytes(text.encode())
    name = str(script) if source == "file" else "-"
    result = lake.bergsql.run("--format", "json", "-f", name, stdin=text)
    assert json.loads(result.stdout) == {"a": "é"}
    place, quoted, caret = result.stderr.splitlines()[1:4]
    assert place.endswith(":5")
    assert quoted[caret.index("^") :] == "nothing"


def test_a_false_assertion_fails_the_job_with_its_message(lake):
    lake.load(events(range(5)), files=5)
    healthy = "ASSERT (SELECT count(*) FROM db.t.files) < 3 AS 'db.t has too many files'"
    with lake.unchanged():
        result = lake.bergsql.run("-c", healthy, "-c", "TRUNCATE db.t")
    assert (result.returncode, "db.t has too many files" in result.stderr) == (1, True)
    result = lake.bergsql.run("-c", "OPTIMIZE TABLE db.t", "-c", healthy)
    assert result.returncode == 0, result.stderr


def test_only_true_satisfies_an_assertion(lake, server):
    lake.load(events([1]))
    with connect(server) as connection:
        for condition in ("1 > 2", "NULL", "(SELECT id > 0 FROM db.t WHERE id = 9)"):
            assert sqlstate(connection, f"ASSERT {condition}") == "P0004", condition
        for condition in ("1", "'yes please'", "(SELECT true FROM range(2))"):
            assert sqlstate(connection, f"ASSERT {condition}")[:2] in ("21", "22", "42"), condition
        for condition in ("EXISTS (SELECT * FROM db.t)", "1 IN (SELECT id FROM db.t)"):
            assert connection.execute(f"ASSERT {condition}").statusmessage == "ASSERT"
        assert sqlstate(connection, "ASSERT NOT EXISTS (SELECT * FROM db.t)") == "P0004"
        connection.execute("ASSERT (SELECT max(id) FROM db.t) = %s", [1])
    assert "1 > 2" in lake.bergsql.run("-c", "ASSERT 1 > 2").stderr


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_dry_run_of_a_sample_script_gives_its_answer_and_writes_nothing(binary, tmp_path, script):
    real = Bergsql(binary, tmp_path / "warehouse")
    dry = with_options(real, "--dry-run")
    foretold = dry.script(script)[-3:]
    assert contents(tmp_path) == {}
    assert real.script(script)[-3:] == foretold
    before = contents(tmp_path)
    assert dry.script(script)[-3:] == foretold
    assert contents(tmp_path) == before


def test_a_dry_run_of_any_statement_writes_nothing(lake, tmp_path):
    values = furnish(lake, tmp_path / "landing")
    before = contents(tmp_path)
    for statement in CHANGES + IDLE_MAINTENANCE:
        for way in spellings(statement.format(**values))[1:]:
            result = lake.bergsql.run("--dry-run", "-c", way)
            assert result.returncode == 0, f"{way}\n{result.stderr}"
            assert contents(tmp_path) == before, way


def test_later_statements_of_a_dry_run_see_what_they_would_after_a_real_one(lake, tmp_path):
    files = tmp_path / "files"
    lake = type(lake)(lake.bergsql.binary, files / "warehouse")
    values = furnish(lake, files / "landing")
    shutil.copytree(files, tmp_path / "pristine")
    looks = "SHOW NAMESPACES; SHOW TABLES; SELECT id, kind FROM db.d ORDER BY id;"
    looks += "SELECT * FROM db.t ORDER BY id; SELECT name FROM db.t.refs ORDER BY name"
    for statement in WRITES + DEFINITIONS:
        job = ["-c", statement.format(**values), "-c", looks]
        dry, real = lake.bergsql.run("--dry-run", *job), lake.bergsql.run(*job)
        assert (dry.returncode, dry.stdout) == (real.returncode, real.stdout), statement
        shutil.rmtree(files)
        shutil.copytree(tmp_path / "pristine", files)


def test_a_dry_run_plans_maintenance_and_only_notes_a_false_assertion(lake):
    lake.load(events(range(5)), files=5)
    assert with_options(lake.bergsql, "--dry-run").sql("OPTIMIZE TABLE db.t") == lake.sql(
        "OPTIMIZE TABLE db.t DRY RUN"
    )
    result = lake.bergsql.run("--dry-run", "-c", "ASSERT false AS 'unwell'; SELECT 'after'")
    assert (result.returncode, "after" in result.stdout) == (0, True)
    assert "NOTICE: assertion failed: unwell" in result.stderr


def test_a_dry_run_only_reads_from_a_rest_catalog_and_s3(rest_s3_lake, tmp_path):
    lake = rest_s3_lake
    lake.append([1, 2], [3])
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    lake.options, lake.environment = ("--dry-run",), {"TMPDIR": str(scratch)}
    rows = lake.sql(
        insert_events([4]),
        "DELETE FROM db.t WHERE id = 1",
        "CREATE TABLE db.u AS SELECT * FROM db.t",
        "DROP TABLE db.t PURGE",
        "ALTER TABLE db.u RENAME TO db.t",
        "SELECT id FROM db.t ORDER BY id",
    )
    assert [row["id"] for row in rows] == [2, 3, 4]
    requests = lake.proxy.requests + lake.storage.requests
    assert {request.method for request in requests} <= {"GET", "HEAD"}
    assert contents(scratch) == {}
