"""COPY INTO, the read functions and COPY TO: which files, which columns, and every type."""

import bz2
import gzip
from compression import zstd
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from endpoint import FORBIDDEN, OK, configured, connect, sqlstate, user
from samples import EVENT_COLUMNS, assorted, events, events_csv
from testbed.bergsql import StatementError
from testbed.warehouse import live_files

pytest_plugins = ["staging"]

QUICK = ["bergsql", "pyiceberg"]


@pytest.fixture
def folder(lake, tmp_path):
    lake.sql(f"CREATE TABLE db.t {EVENT_COLUMNS}")
    (tmp_path / "in" / "more").mkdir(parents=True)
    return tmp_path / "in"


def test_a_folder_of_every_format_and_compression_lands_in_one_commit(lake, folder):
    (folder / "a.csv").write_bytes(events_csv(range(3)))
    two_members = events_csv([3]), events_csv([4], header=False)
    (folder / "b.csv.gz").write_bytes(b"".join(map(gzip.compress, two_members)))
    (folder / "c.zst").write_bytes(zstd.compress(events_csv([5])))
    (folder / "more" / "d.bz2").write_bytes(bz2.compress(b'{"id": 6, "kind": "a", "amount": 60}'))
    pq.write_table(events([7, 8]), folder / "more" / "e")
    (folder / "_SUCCESS").write_text("not rows")
    [result] = lake.sql(f"COPY INTO db.t FROM '{folder}'")
    assert result == {"records": 9, "rejected_records": 0, "files": 5}
    assert (len(lake.table().snapshots()), len(live_files(lake.table()))) == (1, 1)
    lake.spark_sql("INSERT INTO db.t VALUES (9, 'a', 90)")
    lake.assert_rows(events(range(10)))


@pytest.mark.parametrize(
    ("source", "ids"),
    [
        ("/1.csv'", [1]),
        ("/*.csv'", [1, 2]),
        ("/**/[13].csv'", [1, 3]),
        ("/m*'", [3]),
        ("' FILES ('2.csv', 'more/3.csv')", [2, 3]),
        (r"' REGEX '[12]\.csv$' FILE_FORMAT 'csv'", [1, 2]),
    ],
)
def test_files_are_picked(lake, folder, source, ids):
    for name, number in [("1.csv", 1), ("2.csv", 2), ("more/3.csv", 3)]:
        (folder / name).write_bytes(events_csv([number]))
    lake.sql(f"COPY INTO db.t FROM '{folder}{source}")
    assert lake.ids("bergsql") == ids


def test_one_bad_file_or_none_at_all_commits_nothing(lake, folder):
    (folder / "a.csv").write_bytes(events_csv(range(50_000)))
    (folder / "b.gz").write_bytes(gzip.compress(events_csv(range(50_000)))[:-100])
    lake.assert_refused(f"COPY INTO db.t FROM '{folder}'", "b.gz: it is cut off")
    lake.assert_refused(f"COPY INTO db.t FROM '{folder}/*.json'", "there is no file at")
    lake.assert_refused(f"COPY INTO db.t FROM '{folder}' FILES ('c')", "there is no file c")
    (folder / "c.parquet").write_text("id\n1\n")
    lake.assert_refused(f"COPY INTO db.t FROM '{folder}/c.parquet'", "c.parquet is damaged")


@pytest.mark.parametrize("name", ["t.csv", "t.tsv.gz", "t.jsonl.zst", "t.parquet"])
def test_every_type_comes_back_from_an_export(lake, tmp_path, name):
    rows = assorted(3000)
    lake.load(rows, "db.source")
    lake.catalog.create_table("db.t", rows.schema)
    lake.sql(f"COPY db.source TO '{tmp_path / name}'", f"COPY INTO db.t FROM '{tmp_path / name}'")
    lake.assert_rows(rows, engines=QUICK)


@pytest.mark.parametrize("layout", ["csv", "json", "parquet"])
def test_files_cross_with_duckdb(lake, tmp_path, layout):
    rows = assorted(3000).drop_columns(["bytes", "point", "readings", "tags"])
    theirs, ours = tmp_path / f"theirs.{layout}", tmp_path / f"ours.{layout}"
    with duckdb.connect() as duck:
        duck.register("source", rows)
        duck.execute(f"CREATE TABLE t AS FROM source; COPY t TO '{theirs}'; TRUNCATE t")
        lake.catalog.create_table("db.t", rows.schema)
        lake.sql(f"COPY INTO db.t FROM '{theirs}'", f"COPY db.t TO '{ours}'")
        lake.assert_rows(rows, engines=QUICK)
        if layout == "parquet":
            assert duck.sql(f"FROM '{ours}' EXCEPT ALL FROM source").fetchall() == []
        kept = f"SELECT id, word, large FROM '{ours}' INTERSECT SELECT id, word, large FROM source"
        assert len(duck.sql(kept).fetchall()) == len(rows)


def test_an_export_overwrites_nothing_and_leaves_nothing_when_it_fails(lake, folder):
    kept = folder / "kept.csv"
    kept.write_text("mine")
    with pytest.raises(StatementError, match="exists already"):
        lake.sql(f"COPY db.t TO '{kept}'")
    failing = "SELECT 1 / (90000 - n) FROM generate_series(1, 100000) AS s(n)"
    with pytest.raises(StatementError, match="division by zero"):
        lake.sql(f"COPY ({failing}) TO '{folder}/new.csv'")
    dry = lake.bergsql.run("--dry-run", "-c", f"COPY (SELECT 1) TO '{folder}/new.csv'")
    assert "COPY 1" in dry.stderr
    assert ([file.name for file in folder.glob("*.csv")], kept.read_text()) == (
        ["kept.csv"],
        "mine",
    )


def test_parquet_values_are_converted_exactly_or_refused(lake, tmp_path):
    lake.sql(
        "CREATE TABLE db.t (id INT, price DECIMAL(9, 2), at TIMESTAMPTZ, day DATE,"
        " point STRUCT<x: BIGINT, y: STRING>, year INT) PARTITIONED BY (year)"
    )
    good = {
        "ID ": pa.array([1], pa.uint64()),
        "price": [1.1],
        "at": pa.array([1000], pa.timestamp("ns")),
        "day": ["31 Jan 2024"],
        "point": [{"Y": "a", "x": 2}],
    }
    file = tmp_path / "in" / "year=2024" / "part.parquet"
    file.parent.mkdir(parents=True)
    copy = f"COPY INTO db.t FROM '{tmp_path}/in'"
    for name, values, reason in [
        ("ID ", pa.array([2**40]), "row 1, column \"id\": cannot read '1099511627776' as INT"),
        ("price", [1.125], "it would be rounded"),
        ("at", pa.array([1001], pa.timestamp("ns")), "digits of its seconds would be lost"),
        ("point", [{"x": 2, "z": 3}], "the struct has no field 'z'"),
    ]:
        pq.write_table(pa.table(good | {name: values}), file)
        lake.assert_refused(copy, reason)
    pq.write_table(pa.table(good), file)
    lake.sql(copy)
    assert lake.table().scan().to_arrow().to_pylist() == [
        {
            "id": 1,
            "price": Decimal("1.10"),
            "at": datetime(1970, 1, 1, 0, 0, 0, 1, UTC),
            "day": date(2024, 1, 31),
            "point": {"x": 2, "y": "a"},
            "year": 2024,
        }
    ]


def test_parquet_values_inside_lists_and_structs_convert_as_those_outside(lake, tmp_path):
    lake.sql("CREATE TABLE db.t (a ARRAY<STRING>, b STRUCT<n: BIGINT, raw: BINARY>, c ARRAY<INT>)")
    inner = pa.struct({"raw": pa.string(), "n": pa.float32()})
    pairs = pa.array([{"raw": "cafe", "n": 2.0**30}, None, None], inner)
    file = tmp_path / "a.parquet"
    pq.write_table(
        pa.table({"a": [[b"hi"], [], None], "b": pairs, "c": [[1], [2, 2**40], []]}), file
    )
    lake.sql(f"COPY INTO db.t FROM '{file}' (ON_ERROR 'continue')")
    assert lake.table().scan().to_arrow().to_pylist() == [
        {"a": ["hi"], "b": {"n": 2**30, "raw": b"cafe"}, "c": [1]},
        {"a": None, "b": None, "c": []},
    ]
    [rejected] = lake.sql("SELECT line, column_name FROM db.t_rejected")
    assert rejected == {"line": 2, "column_name": "c.element"}


def test_read_parquet_widens_a_column_to_hold_the_values_of_every_file(lake, tmp_path):
    for name, zip_code, nanos in [("a", 12345, 1000), ("b", "00701", 1001)]:
        columns = {"zip": [zip_code], "at": pa.array([nanos], pa.timestamp("ns"))}
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
    assert lake.sql(f"SELECT * FROM read_parquet('{tmp_path}/*.parquet') ORDER BY 1") == [
        {"zip": "00701", "at": "1970-01-01T00:00:00.000001001"},
        {"zip": "12345", "at": "1970-01-01T00:00:00.000001"},
    ]
    create = "CREATE TABLE db.t AS SELECT * FROM read_parquet"
    with pytest.raises(StatementError, match="format version"):
        lake.sql(f"{create}('{tmp_path}/b.parquet')")
    lake.sql(f"{create}('{tmp_path}/a.parquet')")


def test_missing_columns_get_their_defaults_and_required_ones_are_needed(lake, tmp_path):
    lake.sql(
        "CREATE TABLE db.t (id INT NOT NULL, kind STRING DEFAULT 'new', note STRING)"
        " TBLPROPERTIES ('format-version' = '3')"
    )
    files = {"a.csv": "id\n1", "b.jsonl": '{"id": 2}\n{"kind": null, "id": 3}', "c.csv": "note\nx"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    lake.sql(f"COPY INTO db.t FROM '{tmp_path}/[ab].*'")
    assert [row["kind"] for row in lake.rows("bergsql")] == ["new", "new", None]
    lake.assert_refused(f"COPY INTO db.t FROM '{tmp_path}/c.csv'", "no column 'id', which needs")


def test_new_columns_are_refused_left_out_or_added_with_the_rows(lake, folder):
    (folder / "a.csv").write_text("id,Zip\n1,01234\n")
    (folder / "b.jsonl").write_text('{"id": 2}\n{"id": 3, "zip": "9", "tags": [1]}\n')
    copy = f"COPY INTO db.t FROM '{folder}'"
    lake.assert_refused(copy, "a.csv: the table has no column 'Zip'(.|\n)*EVOLVE_SCHEMA")
    (folder / "c.csv").write_text("id\nx\n")
    lake.assert_refused(f"{copy} (EVOLVE_SCHEMA)", "c.csv, line 2")
    (folder / "c.csv").unlink()
    lake.sql(f"COPY INTO db.t (id) FROM '{folder}'", "TRUNCATE db.t", f"{copy} (EVOLVE_SCHEMA)")
    for engine in ("bergsql", "spark"):
        found = [(row["Zip"], row["tags"]) for row in lake.rows(engine)]
        assert found == [("01234", None), (None, None), ("9", [1])]


def test_rows_follow_the_partitioning_and_sort_order_under_a_small_budget(lake, tmp_path):
    lake.sql("CREATE TABLE db.t (id BIGINT, part INT) PARTITIONED BY (part) LOCALSORT BY (id DESC)")
    file = tmp_path / "rows.csv"
    file.write_text("id,part\n" + "".join(f"{n},{n % 500}\n" for n in range(200_000)))
    result = lake.bergsql.run("--memory-limit", "16MB", "-c", f"COPY INTO db.t FROM '{file}'")
    assert result.returncode == 0, result.stderr
    files = live_files(lake.table())
    assert len(files) == 500
    ids = pq.read_table(files[0].file_path.removeprefix("file://"), partitioning=None)["id"]
    assert ids.to_pylist() == list(range(199_500 + files[0].partition[0], -1, -500))


def test_a_load_is_part_of_its_transaction_and_can_go_to_a_branch(lake, folder):
    (folder / "a.csv").write_bytes(events_csv([1]))
    with lake.unchanged():
        lake.sql("BEGIN", f"COPY INTO db.t FROM '{folder}'", "ROLLBACK")
        lake.sql(f"EXPLAIN COPY INTO db.t FROM '{folder}'")
    lake.sql("ALTER TABLE db.t CREATE BRANCH b", f"COPY INTO db.t AT BRANCH b FROM '{folder}'")
    assert (lake.ids("bergsql"), lake.ids("bergsql", "db.t AT BRANCH b")) == ([], [1])


def test_files_on_s3_are_read_and_written(s3_lake):
    lake = s3_lake
    lake.append(range(200_000))
    place = lake.properties["warehouse"].removesuffix("warehouse") + "out"
    lake.sql(f"COPY db.t TO '{place}/a.csv'", f"COPY db.t TO '{place}/b.parquet'")
    [result] = lake.sql("TRUNCATE db.t", f"COPY INTO db.t FROM '{place}/*'")
    assert result["records"] == 400_000
    query = f"SELECT * FROM db.t EXCEPT SELECT * FROM read_csv('{place}/a.csv')"
    assert lake.sql(query) == []
    assert "exists already" in lake.error(f"COPY db.t TO '{place}/a.csv'")


def test_remote_users_need_a_role_and_a_location(lake, tmp_path, folder):
    for place in (folder, tmp_path):
        (place / "a.csv").write_text("id,extra\n1,2\n")
    (folder / "more" / "link.csv").symlink_to(tmp_path / "a.csv")
    settings = f"[server]\nlocations = ['{folder}']\n"
    settings += user("ann", reader=["*"]) + user("bob", writer=["*"])
    with configured(lake.bergsql, tmp_path, settings).serve() as server:
        for name, statement, expected in [
            ("ann", f"SELECT * FROM read_csv('{folder}/a.csv')", OK),
            ("ann", f"COPY INTO db.t (id) FROM '{folder}/a.csv'", FORBIDDEN),
            ("ann", f"COPY db.t TO '{folder}/b.csv'", FORBIDDEN),
            ("bob", f"COPY db.t TO '{folder}/b.csv'", OK),
            ("bob", f"COPY INTO db.t (id) FROM '{folder}/a.*'", OK),
            ("bob", f"COPY INTO db.t FROM '{folder}/a.csv' (EVOLVE_SCHEMA)", FORBIDDEN),
            (None, f"SELECT * FROM read_csv('{tmp_path}/a.csv')", FORBIDDEN),
            (None, f"SELECT * FROM read_csv('{folder}/../*.csv')", FORBIDDEN),
            (None, f"SELECT * FROM read_csv('{folder}/more')", FORBIDDEN),
            (None, f"COPY INTO db.t (id) FROM '{folder}*'", FORBIDDEN),
            (None, f"COPY db.t TO '{tmp_path}/b.csv'", FORBIDDEN),
        ]:
            with connect(server, name) as connection:
                assert sqlstate(connection, statement) == expected, statement
