"""Turns measurements into Markdown."""

import os
import platform
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version

from bench import load, loading, stream
from bench.cases import PEAK_MEMORY_TARGET, SCAN_TARGET, TARGET_FILE_BYTES, ZSTD_LEVEL, Case
from bench.compaction import Result
from bench.contenders import DUCKDB, NATIVE_PEERS, OURS, SPARK
from bench.inputs import Input
from bench.job_runs import JobResult
from bench.jobs import TRINO, Job
from bench.latency import KINDS
from bench.s3_jobs import DELAY_MS, S3Job
from bench.s3_runs import S3Results
from testbed import trino

Measured = list[tuple[Case, Input, dict[str, Result]]]
MeasuredJobs = list[tuple[Job, dict[str, JobResult]]]
MeasuredOnS3 = list[tuple[S3Job, S3Results]]


def setting(repeats: int) -> str:
    return (
        f"{len(os.sched_getaffinity(0))} cores ({platform.machine()}), median of {repeats}, zstd"
        f" level {ZSTD_LEVEL}, target file size {TARGET_FILE_BYTES // 2**20} MiB. DuckDB"
        f" {version('duckdb')}, delta-rs {version('deltalake')}, Spark {version('pyspark')}"
        + (f", Trino {trino.version()}." if trino.is_installed() else ".")
    )


def measurements(measured: Measured) -> str:
    header = ["Case", "Input", "Program", "Time", "Range", "Peak memory", "Output", "Scan"]
    return _table(header, (row for case in measured for row in _measurement_rows(*case)))


def ratios(measured: Measured) -> str:
    header = ["Case", "Speed vs the faster of DuckDB and delta-rs", "Speed vs Spark"]
    header += ["Size vs the smallest re-encode", "Scan vs the fastest re-encode", "Peak memory"]
    return _table(header, (_ratio_row(*case) for case in measured))


def job_measurements(measured: MeasuredJobs) -> str:
    header = ["Case", "Program", "Time", "Range", "Runs", "Peak memory", "Output", "Scan"]
    return _table(header, (row for job in measured for row in _job_measurement_rows(*job)))


def job_ratios(measured: MeasuredJobs) -> str:
    header = ["Case", "Time", "Speed vs DuckDB", "Speed vs Spark", "Speed vs Trino", "Peak memory"]
    return _table(header, (_job_ratio_row(*job) for job in measured))


def s3_measurements(measured: MeasuredOnS3) -> str:
    header = ["Case", "Program", "Delay", "Time", "Range", "Runs", "Peak memory"]
    header += ["Requests", *KINDS, "Received", "Sent"]
    return _table(header, (row for job in measured for row in _s3_measurement_rows(*job)))


def s3_ratios(measured: MeasuredOnS3) -> str:
    header = ["Case", f"Time at {DELAY_MS} ms", "Time vs no delay"]
    header += [f"Speed vs Spark at {DELAY_MS} ms", "Speed vs Spark with no delay"]
    return _table(header, (_s3_ratio_row(*job) for job in measured))


def statements(seconds: dict[str, dict[str, float]]) -> str:
    clients = list(next(iter(seconds.values())))
    return _table(
        ["Statement", *clients],
        ([label, *(f"{by[name]:.3f} s" for name in clients)] for label, by in seconds.items()),
    )


def streams(results: stream.StreamResults) -> str:
    header = ["Statement", "Server", "Time", "Range", "Sent", "Client CPU", "Speed vs PostgreSQL"]
    return _table(header, (row for item in results.items() for row in _stream_rows(*item)))


def loadings(measured: list[tuple[loading.Loading, dict[str, loading.LoadingResult]]]) -> str:
    header = ["Case", "Program", "Time", "Range", "Peak memory", "Output", "Our speed vs it"]
    return _table(header, (row for item in measured for row in _loading_rows(*item)))


def under_load(result: load.LoadResult) -> str:
    header = ["Phase", "Errors", "Query", "Runs", "p50", "p99"]
    table = _table(header, (row for item in result.phases.items() for row in _load_rows(*item)))
    idle, busy = (result.phases[name].percentile(load.POINT, 99) for name in (load.IDLE, load.BUSY))
    errors, limit = sum(phase.errors for phase in result.phases.values()), load.SLOWDOWN_TARGET
    return (
        f"{table}\n\n{load.CONNECTIONS} connections sent {load.QUERIES_PER_SECOND} queries a second"
        f" for {load.SECONDS} s in each phase, with {errors} errors{_verdict('0', not errors)}."
        f" OPTIMIZE ran {result.compactions} times, for {result.duty:.0%} of the time. Beside it"
        f" the point query's p99 is {busy / idle:.1f}x that of idle"
        f"{_verdict(f'{limit}x', busy <= limit * idle)}."
    )


def _measurement_rows(case: Case, source: Input, results: dict[str, Result]) -> Iterator[list[str]]:
    lead = [case.name, f"{_files(len(source.files), source.size)}, {case.commits:,} commits"]
    for name, result in results.items():
        times = [run.seconds for run in result.runs]
        yield [
            *lead,
            name,
            f"{result.seconds:.2f} s",
            f"{min(times):.2f}-{max(times):.2f}",
            _megabytes(result.peak_memory),
            _files(result.files, result.size),
            f"{result.scan_seconds:.3f} s",
        ]
        lead = ["", ""]


def _ratio_row(case: Case, source: Input, results: dict[str, Result]) -> list[str]:
    ours = results[OURS]
    peers = [result for name, result in results.items() if name != OURS]

    def speed(names: list[str], target: int | None) -> str:
        times = [results[name].seconds for name in names if name in results]
        if not times:
            return ""
        ratio = min(times) / ours.seconds
        return f"{ratio:.1f}x" + (_verdict(f"{target}x", ratio >= target) if target else "")

    def cost(mine: float, theirs: list[float], limit: float) -> str:
        if not theirs:
            return ""
        ratio = mine / min(theirs)
        return f"{ratio - 1:+.1%}" + _verdict(f"{limit - 1:+.0%}", ratio <= limit)

    return [
        case.name,
        speed(NATIVE_PEERS, case.native_target),
        speed([SPARK], case.spark_target),
        cost(ours.size, [peer.size for peer in peers], case.size_target),
        cost(ours.scan_seconds, [peer.scan_seconds for peer in peers], SCAN_TARGET),
        _megabytes(ours.peak_memory)
        + _verdict(_megabytes(PEAK_MEMORY_TARGET), ours.peak_memory < PEAK_MEMORY_TARGET),
    ]


def _job_measurement_rows(job: Job, results: dict[str, JobResult]) -> Iterator[list[str]]:
    for name, result in results.items():
        output = result.output
        yield [
            job.name if name == OURS else "",
            name,
            f"{result.seconds:.2f} s",
            f"{min(result.times):.2f}-{max(result.times):.2f}",
            str(len(result.times)),
            _megabytes(result.peak_memory),
            _files(output.files, output.size) if output else "",
            f"{output.scan_seconds:.3f} s" if output else "",
        ]


def _job_ratio_row(job: Job, results: dict[str, JobResult]) -> list[str]:
    ours = results[OURS]

    def speed(name: str) -> str:
        if name not in results:
            return ""
        ratio, target = results[name].seconds / ours.seconds, job.peers[name].target
        return f"{ratio:.1f}x" + _verdict(f"{target}x", ratio >= target)

    memory = _megabytes(ours.peak_memory)
    if limit := job.memory_target:
        memory += _verdict(_megabytes(limit), ours.peak_memory < limit)
    return [job.name, f"{ours.seconds:.2f} s", *map(speed, [DUCKDB, SPARK, TRINO]), memory]


def _s3_measurement_rows(job: S3Job, results: S3Results) -> Iterator[list[str]]:
    for row, ((name, delay), result) in enumerate(results.items()):
        traffic = result.runs[0].traffic
        yield [
            "" if row else job.name,
            name,
            f"{delay} ms",
            f"{result.seconds:.2f} s",
            f"{min(result.times):.2f}-{max(result.times):.2f}",
            str(len(result.runs)),
            _megabytes(max(run.peak_memory for run in result.runs)),
            f"{traffic.requests.total():,}",
            *(f"{traffic.requests[kind]:,}" for kind in KINDS),
            *(f"{size / 1e6:,.1f} MB" for size in (traffic.received, traffic.sent)),
        ]


def _s3_ratio_row(job: S3Job, results: S3Results) -> list[str]:
    def speed(delay: int, target: int | None) -> str:
        if (SPARK, delay) not in results:
            return ""
        ratio = results[SPARK, delay].seconds / results[OURS, delay].seconds
        return f"{ratio:.1f}x" + (_verdict(f"{target}x", ratio >= target) if target else "")

    seconds = results[OURS, DELAY_MS].seconds
    slowdown, limit = seconds / results[OURS, 0].seconds, job.slowdown_target
    return [
        job.name,
        f"{seconds:.2f} s",
        f"{slowdown:.2f}x" + (_verdict(f"{limit}x", slowdown <= limit) if limit else ""),
        speed(DELAY_MS, job.spark_target),
        speed(0, None),
    ]


def _stream_rows(label: str, results: dict[str, stream.StreamResult]) -> Iterator[list[str]]:
    ratio = results[stream.POSTGRES].seconds / results[OURS].seconds
    speed = f"{ratio:.1f}x" + _verdict(f"{stream.TARGET}x", ratio >= stream.TARGET)
    for name, result in results.items():
        yield [
            label if name == OURS else "",
            name,
            f"{result.seconds:.2f} s",
            f"{min(result.times):.2f}-{max(result.times):.2f}",
            _megabytes(result.runs[0].size),
            f"{max(run.client_cpu_seconds for run in result.runs):.2f} s",
            speed if name == OURS else "",
        ]


def _loading_rows(
    case: loading.Loading, results: dict[str, loading.LoadingResult]
) -> Iterator[list[str]]:
    for name, result in results.items():
        ratio, target = result.seconds / results[OURS].seconds, case.targets.get(name)
        speed = f"{ratio:.1f}x" + (_verdict(f"{target}x", ratio >= target) if target else "")
        yield [
            f"{case.name}, {_megabytes(loading.source(case).stat().st_size)}" * (name == OURS),
            name,
            f"{result.seconds:.2f} s",
            f"{min(result.times):.2f}-{max(result.times):.2f}",
            *(_megabytes(size) if size else "" for size in (result.peak_memory, result.size)),
            "" if name.startswith(OURS) else speed,
        ]


def _load_rows(name: str, phase: load.Phase) -> Iterator[list[str]]:
    lead = [name, str(phase.errors)]
    for query, latencies in phase.latencies.items():
        times = (f"{phase.percentile(query, percent) * 1000:.1f} ms" for percent in (50, 99))
        yield [*lead, query, f"{len(latencies):,}", *times]
        lead = ["", ""]


def _verdict(target: str, met: bool) -> str:
    return f" ({'meets' if met else '**misses**'} {target})"


def _files(count: int, size: float) -> str:
    return f"{_megabytes(size)} in {count:,} {'file' if count == 1 else 'files'}"


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
