"""Files that were written for no Iceberg table are read, and compacted, with their own values."""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFile
from pyiceberg.typedef import Record

from lake import split
from methods import METHODS, optimize_by
from metrics import assert_true_metrics
from samples import assorted
from testbed.warehouse import commit_files


def import_files(table, pieces, folder, **layout):
    """Commits the files without metrics, and gives the table a name mapping if it has none."""
    if table.name_mapping() is None:
        with table.transaction() as transaction:
            mapping = table.schema().name_mapping.model_dump_json()
            transaction.set_properties({"schema.name-mapping.default": mapping})
    files = []
    for n, piece in enumerate(pieces):
        path = folder / f"{len(table.snapshots())}-{n}.parquet"
        pq.write_table(piece, path, compression="zstd", store_decimal_as_integer=True, **layout)
        facts = {"file_size_in_bytes": path.stat().st_size, "record_count": len(piece)}
        kind = {"content": 0, "file_format": "PARQUET", "partition": Record()}
        files.append(DataFile.from_args(file_path=f"file://{path}", **facts, **kind))
    commit_files(table, files)


@pytest.mark.parametrize("method", METHODS)
def test_files_without_field_ids_are_read_by_the_name_mapping(lake, tmp_path, method):
    rows = assorted(900)
    table = lake.catalog.create_table("db.t", rows.schema)
    # Another column order, and lists whose element is called `item`.
    pieces = split(rows.select(rows.column_names[::-1]), 3)
    import_files(table, pieces, tmp_path, use_compliant_nested_type=False)
    lake.assert_rows(rows, engines=["bergsql"])
    optimize_by(lake, method)
    lake.assert_rows(rows)
    assert_true_metrics(lake.table())


def test_a_reused_name_means_the_new_column_as_it_does_to_the_others(lake, tmp_path):
    first = pa.table({"id": [1], "a": ["first"]})
    table = lake.load(first)
    import_files(table, [pa.table({"id": [2]})], tmp_path)
    lake.sql("ALTER TABLE db.t RENAME COLUMN a TO old", "ALTER TABLE db.t ADD COLUMN a STRING")
    import_files(table.refresh(), [pa.table({"id": [3], "a": ["third"]})], tmp_path)
    expected = pa.table({"id": [1, 2, 3], "old": ["first", None, None], "a": [None, None, "third"]})
    lake.assert_rows(expected)
    lake.sql("OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)")
    lake.assert_rows(expected)


def test_int96_timestamps_keep_dates_that_nanoseconds_cannot_hold(lake, tmp_path):
    instants = [datetime(1600, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 1, 2, 3, 4, UTC), None]
    rows = pa.table({"id": [1, 2, 3], "at": instants, "all": [instants, [], None]})
    table = lake.catalog.create_table("db.t", rows.schema)
    import_files(table, split(rows, 3), tmp_path, use_deprecated_int96_timestamps=True)
    lake.assert_rows(rows, engines=["bergsql"])
    lake.sql("OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)")
    lake.assert_rows(rows)
