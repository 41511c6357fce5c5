"""The test tables of dremio/dremio-oss, with overlapping deletes, give their known answers.

They are not part of this repository, and the tests skip without them. Put them in the folder
`dremio` of `.cache/tables`, or of `$BERGSQL_PUBLIC_TABLES`.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from lake import SQL_ENGINES
from testbed import CACHE
from testbed.warehouse import files_under

SOURCE = Path(os.environ.get("BERGSQL_PUBLIC_TABLES") or CACHE / "tables") / "dremio"
# Their metadata and delete files name this folder.
HOME = Path("/tmp/iceberg-test-tables/v2")
# Each table's key, and how many rows it has.
TABLES = {
    "products_with_eq_deletes": ("product_id", 450),
    "multi_rowgroup_orders_with_deletes": ("order_id", 7225),
}


def metadata_files(name):
    """Oldest first. The copy is shared between runs, as no test changes it."""
    if not (SOURCE / name).is_dir():
        pytest.skip(f"there is no table at {SOURCE / name}")
    if not (HOME / name).exists():
        HOME.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=HOME) as scratch:
            shutil.copytree(SOURCE / name, Path(scratch, name)).rename(HOME / name)
    return sorted((HOME / name).glob("metadata/v?.metadata.json"))


def register(lake, name):
    newest = metadata_files(name)[-1]
    lake.sql(f"CALL system.register_table(table => 'db.t', metadata_file => '{newest}')")


@pytest.mark.parametrize("name", TABLES)
def test_each_metadata_file_is_scanned_as_spark_reads_its_snapshot(lake, name):
    key, count = TABLES[name]
    register(lake, name)
    snapshots = lake.table().snapshots()
    for file, snapshot in zip(metadata_files(name)[1:], snapshots, strict=True):
        ours = lake.sql(f"SELECT {key} AS id FROM iceberg_scan('{file}') ORDER BY 1")
        version = f"db.t VERSION AS OF {snapshot.snapshot_id}"
        assert ours == lake.spark_sql(f"SELECT {key} AS id FROM {version} ORDER BY 1")
    assert len(ours) == count


@pytest.mark.parametrize("name", TABLES)
def test_a_registered_table_is_read_and_changed_without_touching_its_folder(lake, name):
    key, count = TABLES[name]
    register(lake, name)
    before = files_under(HOME / name)
    rows = lake.agreed_rows(f"SELECT {key} AS id, * FROM db.t")
    assert len(rows) == count

    lake.sql(f"DELETE FROM db.t WHERE {key} % 5 = 2")
    left = [row["id"] for row in rows if row["id"] % 5 != 2]
    assert len(left) < count
    for engine in SQL_ENGINES:
        assert lake.ids(engine, f"(SELECT {key} AS id FROM db.t) AS t") == left
    assert files_under(HOME / name) == before
