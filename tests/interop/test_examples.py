"""The files in `examples`, run as they are written."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
import yaml

from lake import Lake
from testbed import ROOT, airflow
from testbed.bergsql import TIMEOUT_SECONDS, Server, StatementError
from testbed.warehouse import live_paths

EXAMPLES = ROOT / "examples"
TABLE = "sales.orders"
IDS = range(120)
USERS = ["analyst", "loader", "airflow"]


@pytest.fixture
def small_files(lake: Lake) -> list[Path]:
    """Those of a table that keeps no history."""
    lake.catalog.create_namespace("sales")
    properties = {"history.expire.max-snapshot-age-ms": "1"}
    return live_paths(lake.load(pa.table({"id": IDS}), TABLE, files=12, properties=properties))


@pytest.fixture
def home(lake: Lake, tmp_path: Path) -> Path:
    """With the binary where cargo installs it, and a folder `lake` for the job."""
    home = tmp_path / "home"
    for folder in (".cargo/bin", "lake"):
        (home / folder).mkdir(parents=True)
    (home / ".cargo/bin/bergsql").symlink_to(lake.bergsql.binary)
    (home / "lake/bergsql.toml").write_text(f'[catalog.lake]\nwarehouse = "{lake.warehouse}"\n')
    shutil.copy(EXAMPLES / "maintain.sql", home / "lake")
    return home


@pytest.fixture
def team_server(lake: Lake, monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    """Serves with `server.toml`. Each user's password is their name backwards."""
    monkeypatch.chdir(lake.warehouse.parent)
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost"
    subprocess.run(f"{certify} -keyout server.key -out server.crt".split(), check=True)
    passwords = {f"{user.upper()}_PASSWORD": user[::-1] for user in USERS}
    config = EXAMPLES / "server.toml"
    with replace(lake.bergsql, warehouse=None, config=config, environment=passwords).serve() as one:
        yield one


def url_of(server: Server, user: str) -> str:
    return f"postgres://{user}:{user[::-1]}@127.0.0.1:{server.port}/lake"


def shell(command: str, folder: Path, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["sh", "-c", command],
        cwd=folder,
        env={"PATH": os.defpath, **variables},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


def run_cron_entry(home: Path) -> str:
    """Returns what cron would mail."""
    entry = (EXAMPLES / "crontab").read_text().splitlines()[-1]
    assert "%" not in entry, "cron would take it for a line break"
    ended = shell(entry.split(maxsplit=5)[-1], home, HOME=str(home))
    return ended.stdout + ended.stderr


def run_workflow_step(home: Path, name: str) -> subprocess.CompletedProcess[str]:
    job = yaml.safe_load((EXAMPLES / "github-actions.yml").read_text())["jobs"]["maintain"]
    [command] = [step["run"] for step in job["steps"] if step.get("name") == name]
    return shell(command, home / "lake", PATH=f"{home}/.cargo/bin:{os.defpath}", **job["env"])


def assert_maintained(lake: Lake, small_files: list[Path]) -> None:
    assert len(live_paths(lake.table(TABLE))) == 1
    assert [file for file in small_files if file.exists()] == []
    lake.assert_ids(IDS, TABLE, engines=["pyiceberg"])


def forbid_compaction(lake: Lake) -> None:
    lake.sql(f"ALTER TABLE {TABLE} SET TBLPROPERTIES ('compaction.min-file-count' = '100')")


def test_the_cron_entry_maintains_the_table_in_silence(lake, small_files, home):
    assert run_cron_entry(home) == ""
    assert_maintained(lake, small_files)


def test_the_cron_entry_reports_an_unhealthy_table(lake, small_files, home):
    forbid_compaction(lake)
    assert "a partition still has many small files" in run_cron_entry(home)


def test_the_workflow_checks_a_script_without_a_catalog(home):
    (home / "lake/bergsql.toml").write_text('[catalog.lake]\ntoken = "${CATALOG_TOKEN}"\n')
    assert run_workflow_step(home, "Check the script").returncode == 0
    (home / "lake/maintain.sql").write_text("OPTIMISE TABLE :table")
    assert run_workflow_step(home, "Check the script").returncode == 1


def test_the_workflow_fails_until_the_table_is_healthy(lake, small_files, home):
    forbid_compaction(lake)
    failed = run_workflow_step(home, "Maintain the table")
    assert failed.returncode == 1
    assert "a partition still has many small files" in failed.stderr
    lake.sql(f"ALTER TABLE {TABLE} UNSET TBLPROPERTIES ('compaction.min-file-count')")
    assert run_workflow_step(home, "Maintain the table").returncode == 0
    assert_maintained(lake, small_files)


def test_a_dry_run_of_the_script_changes_nothing(lake, small_files):
    before = lake.table(TABLE).metadata_location, lake.files_on_disk(TABLE)
    options = ("--dry-run", "-v", f"table={TABLE}")
    rows = replace(lake.bergsql, options=options).script(EXAMPLES / "maintain.sql")
    assert {Path(row["file_path"]).name for row in rows} >= {file.name for file in small_files}
    assert (lake.table(TABLE).metadata_location, lake.files_on_disk(TABLE)) == before


def test_the_script_fails_on_a_table_that_nobody_writes_to(lake):
    lake.sql("CREATE TABLE db.t (id BIGINT)")
    with pytest.raises(StatementError, match="nothing has been committed"):
        replace(lake.bergsql, options=("-v", "table=db.t")).script(EXAMPLES / "maintain.sql")


def test_the_server_gives_each_user_their_role(small_files, team_server):
    def may(user: str, statement: str) -> bool:
        with psycopg.connect(url_of(team_server, user), sslmode="require") as connection:
            try:
                connection.execute(statement)
            except psycopg.errors.InsufficientPrivilege:
                return False
            return True

    statements = [f"SELECT * FROM {TABLE}", f"INSERT INTO {TABLE} VALUES (-1)", f"OPTIMIZE {TABLE}"]
    assert {user: [may(user, statement) for statement in statements] for user in USERS} == {
        "analyst": [True, False, False],
        "loader": [True, True, False],
        "airflow": [True, True, True],
    }


def test_airflow_optimizes_and_then_vacuums(lake, small_files, team_server):
    connections = {"bergsql": url_of(team_server, "airflow")}
    airflow.run_dag(EXAMPLES / "airflow_dag.py", "maintain_orders", connections)
    assert_maintained(lake, small_files)
    # Without autocommit, the operator's driver ends each task with one.
    assert "commit" in team_server.log.read_text().lower()
