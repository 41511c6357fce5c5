"""Runs bergsql and Spark in turn on MinIO, with and without a delay on every request."""

import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench.bucket import Bucket, prepare
from bench.cases import TABLE
from bench.contenders import OURS, SPARK, new_process, peak_memory
from bench.job_runs import PATIENCE_SECONDS
from bench.latency import Proxy, Traffic
from bench.s3_jobs import DELAY_MS, S3Job
from testbed import minio
from testbed.bergsql import Bergsql
from testbed.s3 import REGION
from testbed.spark import jvm_pid, open_spark
from testbed.warehouse import CATALOG

DELAYS_MS = [0, DELAY_MS]


@dataclass(frozen=True)
class S3Run:
    seconds: float
    peak_memory: int
    traffic: Traffic


@dataclass(frozen=True)
class S3Result:
    """One program's counted runs of one job at one delay."""

    runs: list[S3Run] = field(default_factory=list)

    @property
    def times(self) -> list[float]:
        return [run.seconds for run in self.runs]

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


# By program and delay.
S3Results = dict[tuple[str, int], S3Result]


@contextmanager
def start() -> Iterator[tuple[Bucket, dict[int, Proxy]]]:
    """An empty bucket, and a proxy to it for each delay."""
    source = prepare()
    with minio.start() as server, new_process() as worker:
        proxies = {delay: Proxy(worker, server.endpoint, delay) for delay in DELAYS_MS}
        yield Bucket(server, source), proxies


def measure(
    jobs: list[S3Job], binary: Path, with_spark: bool, repeats: int
) -> Iterator[tuple[S3Job, S3Results]]:
    programs = [OURS, SPARK] if with_spark else [OURS]
    with start() as (bucket, proxies):

        def run(job: S3Job, program: str, delay: int) -> S3Run:
            bucket.restore()
            if program == OURS:
                return _bergsql(binary, job, bucket, proxies[delay])
            return _spark(job, bucket, proxies[delay])

        for job in jobs:
            for program in programs:
                run(job, program, 0)
            results = {(program, delay): S3Result() for program in programs for delay in DELAYS_MS}
            for _ in range(repeats):
                for (program, delay), result in results.items():
                    if program == OURS or sum(result.times) < PATIENCE_SECONDS:
                        result.runs.append(run(job, program, delay))
                        took = f"{result.times[-1]:.2f} s"
                        print(f"{job.name}: {program} at {delay} ms {took}", file=sys.stderr)
                        job.check(bucket, program)
            yield job, results


def _bergsql(binary: Path, job: S3Job, bucket: Bucket, proxy: Proxy) -> S3Run:
    bergsql = Bergsql(binary, properties=bucket.properties(proxy.endpoint))
    start = _start_clock(proxy)
    _, peak = bergsql.sql_and_peak_memory(job.statement)
    return S3Run(time.perf_counter() - start, peak, proxy.take_traffic())


def _spark(job: S3Job, bucket: Bucket, proxy: Proxy) -> S3Run:
    spark = open_spark(bucket.source.warehouse)
    properties = bucket.properties(proxy.endpoint) | {
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "client.region": REGION,
        "s3.path-style-access": "true",
    }
    del properties["uri"]
    for key, value in properties.items():
        spark.conf.set(f"spark.sql.catalog.{CATALOG}.{key}", value)
    # Connects to the catalog and to S3 before the clock starts.
    spark.sql(f"DESCRIBE TABLE {TABLE}").collect()
    start = _start_clock(proxy)
    job.in_spark(spark)
    return S3Run(time.perf_counter() - start, peak_memory(jvm_pid()), proxy.take_traffic())


def _start_clock(proxy: Proxy) -> float:
    os.sync()
    proxy.take_traffic()
    return time.perf_counter()
