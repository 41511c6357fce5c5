"""`bergsql ingest` takes each row of a file once, whatever happens between its runs."""

import gzip
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest

from lake import wait_until
from samples import EVENT_COLUMNS, events, events_csv
from testbed.proxy import ALWAYS, after, answer, applied_then, drop

pytest_plugins = ["staging"]

EXPIRE = "VACUUM TABLE db.t OLDER_THAN now() RETAIN_LAST 1"
OTHER_ROW = "INSERT INTO db.t VALUES (-1, 'x', 0)"


@pytest.fixture
def file(lake, tmp_path):
    lake.sql(f"CREATE TABLE db.t {EVENT_COLUMNS}")
    (tmp_path / "a.csv").write_bytes(events_csv(range(30)))
    return tmp_path / "a.csv"


def ingest(lake, *arguments: object, stdin: str = "") -> str:
    result = lake.bergsql.run("ingest", "db.t", *map(str, arguments), stdin=stdin)
    assert result.returncode == 0, result.stderr
    return result.stderr


def refusal(lake, *arguments: object, stdin: str = "") -> str:
    result = lake.bergsql.run("ingest", "db.t", *map(str, arguments), stdin=stdin)
    assert result.returncode == 1, result.stderr
    return result.stderr


@contextmanager
def running(lake, *arguments: object) -> Iterator[subprocess.Popen[str]]:
    command = ["ingest", "db.t", *map(str, arguments)]
    with lake.bergsql.start(*command, stdin=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def write(process: subprocess.Popen[str], data: bytes) -> None:
    process.stdin.write(data.decode())
    process.stdin.flush()


def snapshots(lake) -> list[int]:
    return [snapshot.snapshot_id for snapshot in lake.table().snapshots()]


def test_it_commits_by_batch_says_how_fast_and_has_nothing_to_do_again(lake, file):
    said = ingest(lake, file, "--batch-size", 10)
    assert re.search(r"Ingested 30 rows in 3 commits; [\d,]+ rows/s, .*B/s", said)
    with lake.unchanged():
        ingest(lake, file, file.parent / "." / "*.csv")
    lake.spark_sql("INSERT INTO db.t VALUES (30, 'a', 300)")
    lake.assert_rows(events(range(31)))


@pytest.mark.parametrize("name", ["big.csv", "big.csv.gz", "big.parquet"])
def test_kills_compaction_and_expiry_neither_repeat_nor_skip_a_row(lake, file, name):
    file, count = file.with_name(name), 60_000
    if name.endswith("parquet"):
        pq.write_table(events(range(count)), file, row_group_size=2_500)
    else:
        file.write_bytes(
            (gzip.compress if name.endswith("gz") else bytes)(events_csv(range(count)))
        )
    for _ in range(3):
        before = snapshots(lake)
        with running(lake, file, "--batch-size", 700):
            wait_until(lambda before=before: len(snapshots(lake)) > len(before) + 1)
        lake.sql("OPTIMIZE TABLE db.t (REWRITE_ALL)", EXPIRE)
    ingest(lake, file)
    assert lake.ids("bergsql") == list(range(count))


def test_a_file_may_grow_but_not_change(lake, file):
    ingest(lake, file)
    file.write_bytes(events_csv(range(40)).rstrip())
    ingest(lake, file)
    assert lake.ids("bergsql") == list(range(40))
    for changed in (file.read_bytes() + b"7\n", events_csv(range(1, 60)), events_csv(range(5))):
        file.write_bytes(changed)
        with lake.unchanged():
            assert "cannot be proved" in refusal(lake, file)
    ingest(lake, file, "--from-start")
    ingest(lake, file)
    assert lake.ids("bergsql") == sorted([*range(40), *range(5)])


def test_after_a_bad_row_is_mended_the_rest_is_loaded(lake, file):
    file.write_bytes(events_csv(range(30)).replace(b"\n25,", b"\nx,"))
    said = refusal(lake, file, "--batch-size", 10)
    assert ("line 27" in said, "Ingested 20 rows" in said) == (True, True)
    file.write_bytes(events_csv(range(30)))
    ingest(lake, file)
    assert lake.ids("bergsql") == list(range(30))


@pytest.mark.parametrize("expirer", [None, "bergsql", "spark"])
@pytest.mark.parametrize("kept", [0, 2])
def test_rows_that_were_rolled_back_are_loaded_again(lake, file, kept, expirer):
    lake.sql(OTHER_ROW)
    ingest(lake, file, "--batch-size", 10)
    # The one who rolls back is never the one who expires.
    rollback = f"CALL system.rollback_to_snapshot('db.t', {snapshots(lake)[kept]})"
    lake.run("bergsql" if expirer == "spark" else "spark", rollback)
    lake.sql(OTHER_ROW)
    if expirer:
        lake.run(expirer, "CALL system.expire_snapshots('db.t', TIMESTAMP '2999-01-01 00:00:00')")
        assert len(snapshots(lake)) == 1
    ingest(lake, file)
    assert lake.ids("bergsql") == [-1, -1, *range(30)]


def test_a_position_that_cannot_be_proved_stops_it(lake, file):
    ingest(lake, file)
    lake.sql(OTHER_ROW, EXPIRE, "ALTER TABLE db.t CREATE BRANCH b")
    with lake.unchanged():
        assert "no longer proves" in refusal(lake, file, "--branch", "b")
        ingest(lake, file)


def test_a_branch_has_its_own_position_and_hands_it_on(lake, file):
    lake.sql(OTHER_ROW)
    assert "branch" in refusal(lake, file, "--branch", "b")
    ingest(lake, file, "--branch", "b", "--create")
    assert lake.ids("bergsql") == [-1]
    lake.sql("CALL system.fast_forward('db.t', 'main', 'b')", "ALTER TABLE db.t DROP BRANCH b")
    lake.sql(OTHER_ROW, EXPIRE)
    ingest(lake, file)
    assert lake.ids("bergsql") == [-1, -1, *range(30)]


@pytest.mark.parametrize(
    "change",
    [
        ["ALTER TABLE db.t DROP BRANCH b", "ALTER TABLE db.t CREATE BRANCH b"],
        ["ALTER TABLE db.t REPLACE BRANCH b"],
    ],
    ids=["made-again", "replaced"],
)
def test_a_branch_on_another_history_does_not_inherit_the_position(lake, file, change):
    lake.sql(OTHER_ROW)
    ingest(lake, file, "--branch", "b", "--create")
    lake.sql(OTHER_ROW, EXPIRE, *change, EXPIRE)
    assert "no longer proves" in refusal(lake, file, "--branch", "b")


@pytest.mark.parametrize("engine", ["bergsql", "spark"])
def test_a_replaced_table_does_not_inherit_the_position(lake, file, engine):
    ingest(lake, file)
    lake.sql(OTHER_ROW, EXPIRE)
    lake.run(engine, "CREATE OR REPLACE TABLE db.t USING iceberg AS SELECT * FROM db.t LIMIT 1")
    assert "no longer proves" in refusal(lake, file)
    lake.sql(OTHER_ROW, EXPIRE)
    assert "no longer proves" in refusal(lake, file)


def test_a_cherry_pick_brings_its_position(lake, file):
    lake.sql(OTHER_ROW)
    ingest(lake, file, "--branch", "b", "--create")
    lake.sql(OTHER_ROW, f"CALL system.cherrypick_snapshot('db.t', {snapshots(lake)[-1]})")
    ingest(lake, file)
    assert lake.ids("bergsql") == [-1, -1, *range(30)]


def test_a_run_from_the_start_can_be_taken_up(lake, file):
    later = file.with_name("b.csv")
    later.write_bytes(events_csv(range(30, 40)))
    ingest(lake, file, later)
    lake.sql("TRUNCATE db.t")
    file.write_bytes(events_csv(range(30)).replace(b"\n25,", b"\nx,"))
    refusal(lake, file, later, "--from-start", "--batch-size", 10)
    file.write_bytes(events_csv(range(30)))
    ingest(lake, file, later)
    assert lake.ids("bergsql") == list(range(40))


def test_the_property_is_bounded_and_a_forgotten_file_is_not_loaded_twice(lake, file):
    folder, count = file.with_name("many"), 2700
    folder.mkdir()
    for number in range(count):
        (folder / f"{number:04}.csv").write_bytes(events_csv([number]))
        os.utime(folder / f"{number:04}.csv", (0, 0))
    ingest(lake, folder, "-o", "regex=^([01]|2[0-5])")
    ingest(lake, folder)
    assert len(lake.table().properties["bergsql.ingest.positions"]) < 200_000
    lake.sql(OTHER_ROW, EXPIRE)
    (folder / "1000.csv").write_bytes(events_csv([1000, 5000]))
    for forgotten in ("0000.csv", "1000.csv"):
        assert "no longer proves" in refusal(lake, folder / forgotten)
    ingest(lake, folder / "26*", file)
    assert lake.ids("bergsql") == sorted([-1, *range(count), *range(30)])


def test_of_two_runs_at_once_one_stops(rest_lake, tmp_path):
    lake, file = rest_lake, tmp_path / "a.csv"
    lake.append([])
    file.write_bytes(events_csv(range(30)))
    lake.proxy.on(lake.commit, after(lambda: ingest(lake, file)))
    assert "another ingest" in refusal(lake, file)
    lake.assert_holds(range(30))


def test_a_pipe_is_flushed_by_time_and_on_sigterm_but_never_half_a_row(lake, file):
    with running(lake, "--flush-interval", "200ms") as process:
        write(process, events_csv(range(3)))
        wait_until(lambda: len(snapshots(lake)) == 1)
        lake.sql("OPTIMIZE TABLE db.t (REWRITE_ALL)", "ALTER TABLE db.t ADD COLUMN n INT", EXPIRE)
        write(process, events_csv([3], header=False))
        wait_until(lambda: len(snapshots(lake)) == 2)
        assert lake.ids("bergsql") == [0, 1, 2, 3]
    with running(lake, "--flush-interval", "1h") as process:
        # More than a pipe holds, so most of it has been read when this returns.
        write(process, events_csv(range(4, 50_000)) + b"77777,a,1" + b" " * 1_000_000)
        process.terminate()
        assert process.wait() == 0
        assert "were not a whole record" in process.stderr.read()
    assert lake.ids("bergsql") == list(range(50_000))


def test_a_pipe_may_pause_after_its_title_or_stop_inside_its_header(lake, file):
    with running(lake) as process:
        write(process, b"\nA report\n")
        time.sleep(0.5)
        write(process, events_csv(range(3)))
        process.stdin.close()
        assert process.wait() == 0
    with running(lake) as process:
        write(process, b'id,"kind\n' + b" " * 200_000)
        process.terminate()
        assert process.wait() == 0
    assert lake.ids("bergsql") == [0, 1, 2]


def test_create_infers_the_table_and_options_reach_the_reader(lake):
    ingest(lake, "--create", stdin='{"id": 1, "zip": "007"}\n')
    options = ["-o", "evolve-schema", "-o", "on_error=continue"]
    assert "1 rejected" in ingest(lake, *options, stdin="id;day\n2;31.01.2024\nx;\n")
    assert [tuple(row.values()) for row in lake.sql("SELECT * FROM db.t ORDER BY id")] == [
        (1, "007", None),
        (2, None, "2024-01-31"),
    ]
    assert lake.bergsql.run("ingest", "db.t", "-o", "on_eror=continue").returncode == 2
    assert "--read-only" in refusal(lake, "--read-only", stdin="id\n3\n")


@pytest.mark.parametrize("source", ["file", "pipe"])
def test_a_failing_service_is_tried_again_and_then_given_up(rest_s3_lake, tmp_path, source):
    lake, file = rest_s3_lake, tmp_path / "a.csv"
    lake.append([])
    file.write_bytes(events_csv(range(30)))
    given = {"file": [file], "pipe": []}[source] + ["--batch-size", 10]
    lake.properties["network.retries"] = "0"
    lake.storage.on(r"PUT .*\.parquet", answer(500), skip=1)
    lake.proxy.on(lake.commit, applied_then(drop), skip=2)
    assert "trying again" in ingest(lake, *given, stdin=file.read_text())
    lake.assert_holds(range(30))
    file.write_bytes(events_csv(range(40)))
    lake.storage.on(r"PUT .*\.parquet", answer(500), ALWAYS)
    said = refusal(lake, *given, "--retries", 1, stdin=file.read_text())
    assert (said.count("trying again"), "Ingested 0 rows" in said) == (1, True)
    lake.assert_holds(range(30))
