"""The test tables of hyparam/icebird give their known answers on S3, before and after upkeep.

They are not part of this repository, and the tests skip without them. Put them in the folder
`hyperparam-iceberg` of `.cache/tables`, or of `$BERGSQL_PUBLIC_TABLES`.
"""

import os
from pathlib import Path

import pytest

from lakehouse import EXPIRE, REMOVE_ORPHANS
from testbed import CACHE
from testbed.warehouse import files_under
from values import from_arrow, from_json

# Their metadata and delete files name this bucket.
BUCKET = "hyperparam-iceberg"
SOURCE = Path(os.environ.get("BERGSQL_PUBLIC_TABLES") or CACHE / "tables") / BUCKET
# How many rows each table has at some of its metadata files, the newest last.
COUNTS = {
    "java/bunnies": {"v2": 21, "v3": 21, "v4": 15, "v5": 15},
    "spark/bunnies": {"v1": 21, "v5": 20},
    "spark/rename_column": {"v3": 4},
    "athena/example": {"00001-aaf0d033-d06b-43c7-be60-67f83abd4aca": 2},
}


@pytest.fixture(scope="module")
def _bucket(services):
    if not SOURCE.is_dir():
        pytest.skip(f"there are no tables at {SOURCE}")
    services.minio.client.create_bucket(Bucket=BUCKET)
    for file in files_under(SOURCE):
        services.minio.put(f"s3://{BUCKET}/{file.relative_to(SOURCE)}", file.read_bytes())


def in_order(rows):
    return sorted(rows, key=repr)


@pytest.mark.usefixtures("_bucket")
@pytest.mark.parametrize("name", COUNTS)
def test_the_answer_is_the_same_after_optimize_and_both_vacuums(services, name):
    house, home = services.with_spark(), f"s3://{BUCKET}/{name}"
    for version, count in COUNTS[name].items():
        metadata = f"{home}/metadata/{version}.metadata.json"
        assert house.sql(f"SELECT count(*) AS n FROM iceberg_scan('{metadata}')") == [{"n": count}]

    house.sql(
        "CREATE NAMESPACE db",
        f"CALL system.register_table(table => 'db.t', metadata_file => '{metadata}')",
        "ALTER TABLE db.t ADOPT",
    )
    answer = house.spark.sql("SELECT * FROM db.t").toArrow()
    expected = in_order(from_arrow(answer))
    assert len(expected) == count
    original = house.live()
    house.put_parquet(f"{home}/data/orphan.parquet", answer)

    def assert_answer():
        assert in_order(from_json(house.sql("SELECT * FROM db.t"), answer.schema)) == expected

    optimize = "OPTIMIZE TABLE db.t (REWRITE_ALL = true)"
    assert_answer()
    for statement in [optimize, EXPIRE, REMOVE_ORPHANS]:
        house.sql(statement)
        assert_answer()

    assert not house.live() & original
    assert not house.delete_files()
    assert house.objects(f"{home}/data") <= {file.replace("s3a:", "s3:") for file in house.live()}
    assert in_order(house.spark_sql("SELECT * FROM db.t")) == expected
    assert in_order(from_arrow(house.table().scan().to_arrow())) == expected
