"""Our partition values, summaries and paths are the ones that other engines expect."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import unquote_plus

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from testbed.warehouse import live_files, live_paths, local_path

EPOCH = datetime(1970, 1, 1)
MOMENTS = [
    EPOCH - timedelta(microseconds=1),
    EPOCH,
    datetime(1968, 12, 1),
    datetime(2024, 2, 29, 9),
]
VALUES = {
    "flag": (pa.bool_(), [True, False, True, False]),
    "small": (pa.int32(), [-1, 0, -11, 2**31 - 1]),
    "large": (pa.int64(), [-1, 0, -(2**40), 2**63 - 1]),
    "price": (pa.decimal128(9, 2), [Decimal(n) for n in ("-0.01", "0.00", "-1.29", "14.20")]),
    "word": (pa.string(), ["null", "", "青い氷の山", "iceberg"]),
    "bytes": (pa.binary(), [b"\xff\x00\x01\x02", b"", b"\x00", b"abc"]),
    "born": (pa.date32(), [moment.date() for moment in MOMENTS]),
    "wall": (pa.timestamp("us"), MOMENTS),
    "moment": (pa.timestamp("us", "UTC"), [moment.replace(tzinfo=UTC) for moment in MOMENTS]),
}
SOURCE = pa.table(
    {"id": range(5)}
    | {name: pa.array([*values, None], kind) for name, (kind, values) in VALUES.items()}
)
TIMES = ["born", "wall", "moment"]
TRANSFORMS = {
    "{}": list(VALUES),
    "bucket(7, {})": [name for name in VALUES if name != "flag"],
    "truncate(3, {})": ["small", "large", "price", "word", "bytes"],
    "year({})": TIMES,
    "month({})": TIMES,
    "day({})": TIMES,
    "hour({})": ["wall", "moment"],
}


def filters_on(column):
    """Equality with the values either side of zero, ranges between them, and null."""
    yield f"{column} IS NULL"
    if column == "flag":
        yield "flag = true"
    elif column != "bytes":
        first, second = (literal(value) for value in VALUES[column][1][:2])
        yield from (f"{column} = {first}", f"{column} = {second}")
        yield from (f"{column} <= {first}", f"{column} >= {second}")


def literal(value):
    if isinstance(value, int | Decimal):
        return str(value)
    return f"'{value if isinstance(value, str) else value.isoformat()}'"


def create_twins(lake, source, fields):
    """We write `db.t`, and Spark `db.twin`, from the same rows."""
    # Spark's vectorised reader rejects the RLE booleans that pyarrow writes.
    lake.load(source, "db.source", properties={"read.parquet.vectorization.enabled": "false"})
    layout = f"USING iceberg PARTITIONED BY ({', '.join(fields)}) AS SELECT * FROM db.source"
    lake.sql(f"CREATE TABLE db.t {layout}")
    lake.spark_sql(f"CREATE TABLE db.twin {layout}")


def partitions(lake, name):
    rows = lake.spark_sql(f"SELECT partition, record_count FROM {name}.partitions")
    return sorted(rows, key=repr)


@pytest.mark.parametrize(
    "transform", TRANSFORMS, ids=lambda text: text.split("(")[0].replace("{}", "identity")
)
def test_each_transform_places_and_finds_rows_as_spark_does(lake, transform):
    columns = TRANSFORMS[transform]
    create_twins(lake, SOURCE, [transform.format(column) for column in columns])
    assert partitions(lake, "db.t") == partitions(lake, "db.twin")
    filters = [text for column in columns for text in filters_on(column)]
    lake.assert_filters(SOURCE, filters)
    lake.assert_filters(SOURCE, filters, "db.twin", engines=["bergsql"])

    # Compaction must carry partition values from Spark's manifests into ours.
    for name in ("db.t", "db.twin"):
        lake.spark_sql(f"INSERT INTO {name} SELECT * FROM db.source")
    lake.sql("OPTIMIZE TABLE db.twin (MIN_INPUT_FILES = 2)")
    compacted = partitions(lake, "db.twin")
    assert compacted == partitions(lake, "db.t")
    assert len(live_files(lake.table("db.twin"))) == len(compacted)
    lake.assert_filters(pa.concat_tables([SOURCE, SOURCE]), filters, "db.twin")


def test_uuids_fall_into_the_buckets_that_pyiceberg_computes(lake):
    tokens = [f"{n:08x}-677c-4bbd-a479-3f349cb785e7" for n in range(0, 2**32, 2**29)]
    values = ", ".join(str(row) for row in enumerate(tokens))
    lake.sql("CREATE TABLE db.t (id INT, token UUID) PARTITIONED BY (bucket(5, token))")
    lake.sql(f"INSERT INTO db.t VALUES {values}")
    table = lake.table()
    bucket = table.spec().fields[0].transform.transform(table.schema().find_type("token"))
    for file in live_files(table):
        stored = pq.ParquetFile(local_path(file.file_path)).read()["token"].to_pylist()
        assert {bucket(token) for token in stored} == {file.partition[0]}
    source = pa.table({"id": range(len(tokens)), "token": tokens})
    lake.assert_filters(
        source, [f"token = '{token}'" for token in tokens], engines=["bergsql", "pyiceberg"]
    )


def test_the_smallest_integers_survive_truncation(lake):
    source = pa.table(
        {"id": [0, 1], "small": pa.array([-(2**31), 5], pa.int32()), "large": [-(2**63), 5]}
    )
    create_twins(lake, source, ["truncate(10, small)", "truncate(10, large)"])
    assert partitions(lake, "db.t") == partitions(lake, "db.twin")
    equalities = [f"small = {-(2**31)}", f"large = {-(2**63)}"]
    lake.assert_filters(source, equalities, engines=["spark"])
    # Java's truncation wraps round here, and so Spark's own range filters lose these rows.
    for name in ("db.t", "db.twin"):
        lake.assert_filters(source, [*equalities, "small < 0", "large < 0"], name, ["bergsql"])


def test_null_zero_and_empty_partitions_stay_distinct_through_maintenance(lake):
    keys = [(None, None), (0, ""), (0, "null"), (None, ""), (0, None)]
    source = pa.Table.from_pylist(
        [{"id": n, "number": number, "word": word} for n, (number, word) in enumerate(keys * 2)]
    )
    lake.load(source, "db.source")
    lake.sql(
        "CREATE TABLE db.t (id BIGINT, number BIGINT, word STRING) PARTITIONED BY (number, word)",
        # A commit for each row, so that some manifests summarise nothing but nulls.
        *(f"INSERT INTO db.t SELECT * FROM db.source WHERE id = {n}" for n in range(len(source))),
    )
    filters = ["number IS NULL", "number = 0", "word IS NULL", "word = ''", "word = 'null'"]
    lake.assert_filters(source, filters)
    lake.sql("OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)")
    lake.expire()
    found = [(file.partition[0], file.partition[1]) for file in live_files(lake.table())]
    assert sorted(found, key=repr) == sorted(keys, key=repr)
    lake.assert_filters(source, filters)


def test_special_characters_in_partition_paths_are_escaped_once(lake):
    words = ["a b", "100%", "%2F", "a/b", "a#b", "a?b=c", "a:b", "a+b", "~*", "..", "青"]
    source = pa.table({"id": range(len(words)), "word": words})
    create_twins(lake, source, ["word"])
    folders = {path.parent.name.removeprefix("word=") for path in live_paths(lake.table())}
    assert {unquote_plus(folder) for folder in folders} == set(words)
    assert not set("".join(folders)) & set(" #?:=")
    lake.assert_rows(source)

    lake.sql("INSERT INTO db.twin SELECT * FROM db.t", "OPTIMIZE TABLE db.twin (MIN_INPUT_FILES 2)")
    assert lake.expire("db.twin")["deleted_data_files_count"] == 2 * len(words)
    assert lake.files_on_disk("db.twin") == lake.reachable_files("db.twin")
    twice = pa.concat_tables([source, source])
    lake.assert_filters(twice, [f"word = '{word}'" for word in words], "db.twin")


def test_a_partition_column_may_have_a_name_that_avro_forbids(lake):
    lake.sql(
        'CREATE TABLE db.t (id BIGINT, "1st #tag?" STRING) PARTITIONED BY ("1st #tag?")',
        "INSERT INTO db.t VALUES (0, 'x')",
    )
    rows = [{"id": n, "1st #tag?": "x"} for n in range(3)]
    lake.spark_sql("INSERT INTO db.t VALUES (1, 'x')")
    lake.table().append(pa.Table.from_pylist(rows[2:]))
    lake.sql("OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)")
    assert [file.partition[0] for file in live_files(lake.table())] == ["x"]
    lake.assert_rows(rows)


def test_files_of_an_old_spec_are_compacted_into_the_current_one(lake):
    rows = pa.table({"id": range(12), "word": ["a", "b"] * 6})
    lake.load(rows, files=6)
    lake.spark_sql("ALTER TABLE db.t ADD PARTITION FIELD word")
    lake.sql("OPTIMIZE TABLE db.t")
    files = lake.spark_sql(
        "SELECT spec_id, partition.word, record_count FROM db.t.files ORDER BY 2"
    )
    assert files == [{"spec_id": 1, "word": word, "record_count": 6} for word in "ab"]
    lake.assert_filters(rows, ["word = 'a'", "word = 'b'"])
