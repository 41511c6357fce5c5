"""The cases on object storage: each is one statement, Spark's form of it and a check."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import SparkSession

from bench import rows
from bench.bucket import Bucket
from bench.cases import TABLE
from bench.contenders import SPARK, STATEMENT
from bench.jobs import JOBS, call
from bench.tables import ORPHAN
from testbed.spark import iceberg_package, java_table
from testbed.warehouse import live_files

DELAY_MS = 30


@dataclass(frozen=True)
class S3Job:
    name: str
    statement: str
    in_spark: Callable[[SparkSession], object]
    # Takes the name of the program that ran, and ends the benchmark if it did wrong.
    check: Callable[[Bucket, str], None]
    # With the delay: our time at most, as a multiple of that without, and our lead over Spark.
    slowdown_target: float | None = None
    spark_target: int | None = None


def _remove_orphans(spark: SparkSession) -> None:
    """Spark's procedure refuses a cut-off under a day. The action behind it takes one."""
    actions = iceberg_package().spark.actions.SparkActions.get(spark._jsparkSession)
    action = actions.deleteOrphanFiles(java_table(spark, TABLE))
    action.olderThan(int(time.time() * 1000)).usePrefixListing(True).execute()


def _is_rewritten(bucket: Bucket, program: str) -> None:
    live = [file.file_path for file in live_files(bucket.table())]
    _require(not bucket.data_files & {*live}, program, "left input files as they were")
    written = rows.parquet_source([bucket.download(location) for location in live])
    rows.expect(written, bucket.source.fingerprint, f"{program} on S3")


def _is_expired(bucket: Bucket, program: str) -> None:
    table, objects = bucket.table(), bucket.objects()
    live = sorted(file.file_path for file in live_files(table))
    _require(live == sorted(bucket.data_files), program, "changed the live files")
    _require(bucket.data_files <= objects, program, "deleted live files")
    _require(len(table.snapshots()) == 1, program, "left old snapshots")
    [snapshot] = table.snapshots()
    needed = {snapshot.manifest_list, *(m.manifest_path for m in snapshot.manifests(table.io))}
    found = {location for location in objects if location.endswith(".avro")}
    _require(found == needed, program, "left dead manifest lists")


def _has_no_orphans(bucket: Bucket, program: str) -> None:
    wanted = {location for location in bucket.pristine if ORPHAN not in location}
    _require(bucket.objects() == wanted, program, "did not delete exactly the orphans")


def _require(holds: bool, program: str, problem: str) -> None:
    if not holds:
        raise SystemExit(f"{program} {problem}, on S3")


_expiry = JOBS["expire-1000"]

S3_JOBS = {
    job.name: job
    for job in [
        S3Job(
            "s3",
            STATEMENT,
            lambda spark: spark.sql(call("rewrite_data_files")),
            _is_rewritten,
            slowdown_target=1.5,
            spark_target=5,
        ),
        S3Job(
            "s3-expire",
            _expiry.statement,
            lambda spark: spark.sql(_expiry.peers[SPARK].statement),
            _is_expired,
        ),
        # An object cannot be given an earlier date, so the cut-off must be a recent one.
        S3Job(
            "s3-orphans",
            f"VACUUM TABLE {TABLE} REMOVE ORPHAN FILES OLDER_THAN now() ALLOW_RECENT = true",
            _remove_orphans,
            _has_no_orphans,
        ),
    ]
}
