"""On each lakehouse, bergsql works while PyIceberg writes to the same catalog."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from azure.core.exceptions import ResourceNotFoundError
from pyiceberg.exceptions import CommitFailedException, ValidationException

from lakehouse import COMPACT, EXPIRE
from samples import events, insert_events
from testbed import ROOT
from testbed.bergsql import Bergsql

SCRIPTS = sorted((ROOT / "sql").glob("*.sql"))
# These differ from run to run, or with the length of a location.
VARYING = {"made_current_at", "snapshot_id", "parent_id", "duration_seconds", "deleted_bytes"}


def results_of(bergsql, script):
    rows = bergsql.script(script)
    return [{k: "varies" if k in VARYING else v for k, v in row.items()} for row in rows]


@pytest.fixture(scope="module")
def embedded_results(binary, tmp_path_factory):
    bergsql = Bergsql(binary, tmp_path_factory.mktemp("embedded"))
    return {script: results_of(bergsql, script) for script in SCRIPTS}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_script_gives_the_results_of_the_embedded_warehouse(house, script, embedded_results):
    table, ids, done = house.load(events([0])), [0], threading.Event()

    def keep_appending():
        while not done.wait(0.05):
            table.append(events([len(ids)]))
            ids.append(len(ids))

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(keep_appending)
        try:
            results = results_of(house.bergsql, script)
        finally:
            done.set()
        writer.result()
    assert results == embedded_results[script] != []
    house.assert_read(events(ids))


def append_each(catalog, ids):
    """An attempt fails, without a commit, if it is overtaken or the snapshot it read expires."""
    for id_ in ids:
        for attempts_left in reversed(range(20)):
            try:
                catalog.load_table("db.t").append(events([id_]))
                break
            except CommitFailedException, ValidationException, OSError, ResourceNotFoundError:
                if not attempts_left:
                    raise


def test_no_row_is_lost_or_doubled_while_we_insert_compact_and_expire(house):
    house.load(events(range(10)), files=5, properties={"commit.retry.num-retries": "20"})
    rival = house.open_catalog()
    with ThreadPoolExecutor() as pool:
        for start in range(10, 40, 6):
            writer = pool.submit(append_each, rival, range(start, start + 5))
            compacted, expired = house.sql(insert_events([start + 5]), COMPACT, EXPIRE)
            writer.result()
            assert compacted["rewritten_data_files_count"] > 1
            assert expired["deleted_data_files_count"] > 1
    house.assert_read(events(range(40)))
    assert house.sql("CHECK TABLE db.t FULL") == []
