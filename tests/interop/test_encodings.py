"""Files made without decoding values are read correctly, whatever their inputs' encodings."""

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyiceberg.io.pyarrow import parquet_file_to_data_file

from lake import duckdb_matches, split
from methods import COPY, MERGE, METHODS, REENCODE, optimize_by
from metrics import assert_true_metrics
from samples import assorted
from testbed.warehouse import commit_files, live_paths, local_path
from values import from_arrow

ROWS = assorted(6_000)
FLAT = [field.name for field in ROWS.schema if not pa.types.is_nested(field.type)]
FILTERS = [
    "id = 4321",
    "flag = false",
    "small = -5",
    "sparse > 3000",
    "colour = '青'",
    "colour IS NULL",
    "word = 'word-0000003'",
    "word = 'word-0005998'",
    "late = 'here' AND measure < 0",
    "price38 < 0.00 AND day < '1969-06-09'",
]

V2 = {"data_page_version": "2.0"}
PLAIN = {"use_dictionary": False}
OVERFLOWING = {"dictionary_pagesize_limit": 1_000}
DELTA = {
    "id": "DELTA_BINARY_PACKED",
    "small": "DELTA_BINARY_PACKED",
    "word": "DELTA_BYTE_ARRAY",
    "bytes": "DELTA_LENGTH_BYTE_ARRAY",
    "measure": "BYTE_STREAM_SPLIT",
}
# Arguments of pyarrow's writer. With V2 pages it writes booleans as RLE.
LAYOUTS = {
    "v1-dictionary": {"write_page_index": True, "write_page_checksum": True},
    "v2-dictionary": V2 | {"compression": "snappy"},
    "v1-plain": PLAIN | {"compression": "gzip"},
    "v2-plain": V2 | PLAIN | {"write_page_index": True},
    "v1-dictionary-then-plain": OVERFLOWING | {"version": "1.0", "coerce_timestamps": "us"},
    "v2-dictionary-then-plain": V2 | OVERFLOWING,
    "v1-rle-booleans": PLAIN | {"column_encoding": {"flag": "RLE"}},
    "v2-delta": V2 | PLAIN | {"column_encoding": DELTA},
    "wide-decimals": {"store_decimal_as_integer": False},
    "some-statistics": {"write_statistics": ["id", "colour"]},
}
DEFAULTS = {
    "compression": "zstd",
    "data_page_version": "1.0",
    "store_decimal_as_integer": True,
    "write_batch_size": 100,
    "data_page_size": 2_000,
    "row_group_size": 600,
}


def load(lake, layouts):
    """One file for each layout, in a table whose small limits give several pages and fallbacks."""
    properties = {
        "write.parquet.compression-codec": (DEFAULTS | layouts[0])["compression"],
        "write.parquet.dict-size-bytes": "8192",
        "write.parquet.page-size-bytes": "4096",
        "write.parquet.page-row-limit": "700",
    }
    table = lake.catalog.create_table("db.t", ROWS.schema, properties=properties)
    rows = ROWS.cast(table.schema().as_arrow())
    paths = [local_path(table.location()) / f"{n}.parquet" for n in range(len(layouts))]
    for path, piece, layout in zip(paths, split(rows, len(layouts)), layouts, strict=True):
        pq.write_table(piece, path, **DEFAULTS | layout)
    commit_files(
        table, [parquet_file_to_data_file(table.io, table.metadata, f"file://{p}") for p in paths]
    )


def assert_read_by_all(lake):
    [path] = live_paths(lake.table())
    assert from_arrow(pq.read_table(path).sort_by("id")) == from_arrow(ROWS)
    lake.assert_rows(ROWS, engines=["spark"])
    lake.assert_filters(ROWS, FILTERS, engines=["bergsql", "pyiceberg"])

    # Iceberg's reader is vectorised only when no nested column is selected.
    for vectorised in ("false", "true"):
        lake.spark.conf.set("spark.sql.iceberg.vectorization.enabled", vectorised)
        flat = lake.spark.table("db.t").select(FLAT).toArrow().sort_by("id")
        assert flat.cast(ROWS.select(FLAT).schema) == ROWS.select(FLAT), f"{vectorised=}"
        lake.assert_filters(ROWS, FILTERS, engines=["spark"])

    # Of these readers, only Spark's own skips pages by the page index.
    lake.spark.read.parquet(str(path)).createTempView("bare_file")
    lake.assert_filters(ROWS, FILTERS, "bare_file", engines=["spark"])

    ours, source = duckdb.read_parquet(str(path)), duckdb.from_arrow(ROWS)
    assert duckdb_matches(ours, FILTERS) == duckdb_matches(source, FILTERS)
    assert from_arrow(ours.order("id").to_arrow_table()) == from_arrow(ROWS)


@pytest.mark.parametrize("method", [MERGE, COPY])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_output_is_read_by_all_whatever_the_input_layout(lake, layout, method):
    load(lake, [LAYOUTS[layout]] * 5)
    optimize_by(lake, method)
    assert_true_metrics(lake.table())
    assert_read_by_all(lake)


@pytest.mark.parametrize("method", [MERGE, REENCODE])
def test_files_of_every_layout_and_codec_become_one(lake, method):
    load(lake, list(LAYOUTS.values()))
    optimize_by(lake, method)
    assert_true_metrics(lake.table())
    assert_read_by_all(lake)
    [path] = live_paths(lake.table())
    group = pq.read_metadata(path).row_group(0)
    chunks = [group.column(n) for n in range(group.num_columns)]
    assert {(c.compression, c.has_offset_index) for c in chunks} == {("ZSTD", True)}


@pytest.mark.parametrize("layout", ["v1-dictionary", "v2-dictionary-then-plain", "v2-plain"])
def test_page_merge_decodes_no_column_of_the_usual_encodings(lake, layout):
    load(lake, [LAYOUTS[layout]] * 5)
    assert not optimize_by(lake, MERGE)["reencoded"]


@pytest.mark.parametrize("layout", [PLAIN, V2 | PLAIN, V2], ids=["v1", "v2", "v2-dictionary"])
def test_pages_that_pass_through_compressed_are_read_beside_new_ones(lake, layout):
    """Pages as long as the table's limit pass through once the dictionary is full."""
    load(lake, [layout | {"data_page_size": 2**20, "row_group_size": 700}] * 5)
    last = max(live_paths(lake.table()))
    ids = pq.read_metadata(last).row_group(0).column(ROWS.column_names.index("id"))
    start = (ids.dictionary_page_offset or ids.data_page_offset) + 300
    compressed = last.read_bytes()[start : start + 200]
    optimize_by(lake, MERGE)
    assert compressed in live_paths(lake.table())[0].read_bytes()
    assert_true_metrics(lake.table())
    assert_read_by_all(lake)


@pytest.mark.parametrize("method", [MERGE, COPY])
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_files_that_spark_wrote_are_merged_and_copied(lake, version, method):
    lake.load(ROWS, "db.source")
    properties = {"write.parquet.page-version": version, "write.parquet.compression-codec": "zstd"}
    lake.catalog.create_table("db.t", ROWS.schema, properties=properties)
    lake.spark_sql("INSERT INTO db.t SELECT /*+ REPARTITION(5) */ * FROM db.source")
    optimize_by(lake, method)
    assert_true_metrics(lake.table())
    assert_read_by_all(lake)


@pytest.mark.parametrize("method", METHODS)
def test_aggregates_that_spark_takes_from_manifests_are_the_real_ones(lake, method):
    lake.load(ROWS, files=5)
    optimize_by(lake, method)
    bounded = ["id", "flag", "small", "large", "day", "moment", "sparse", "absent"]
    bounded += ["price9", "price18", "price38"]
    expected = {"count(1)": len(ROWS)} | {f"count({c})": pc.count(ROWS[c]).as_py() for c in FLAT}
    for name in bounded:
        expected |= {f"{f}({name})": value for f, value in pc.min_max(ROWS[name]).as_py().items()}
    query = f"SELECT {', '.join(expected)} FROM db.t"
    assert "LocalTableScan" in lake.spark_sql(f"EXPLAIN {query}")[0]["plan"]
    assert lake.spark_sql(query) == [expected]
