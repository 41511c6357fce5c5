"""The benchmark's command line."""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from bench import (
    compaction,
    contenders,
    inputs,
    job_runs,
    load,
    loading,
    report,
    s3_runs,
    statements,
    stream,
)
from bench.cases import CASES, TABLE, Case
from bench.contenders import OURS, PEERS, SPARK
from bench.jobs import JOBS, TRINO
from bench.s3_jobs import S3_JOBS
from testbed import CACHE, ROOT, trino

ALL_JOBS = "jobs"


def parse_arguments() -> argparse.Namespace:
    names = [*CASES, statements.NAME, stream.NAME, load.NAME, *loading.CASES, *S3_JOBS, *JOBS]
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Times bergsql and its peers on identical tables, and prints Markdown.",
        epilog=f"Cases: {', '.join(names)}. `{ALL_JOBS}` means all from {next(iter(JOBS))} on.",
    )
    add = parser.add_argument
    cases, peers = [*names, ALL_JOBS], [*PEERS, TRINO, loading.PYICEBERG]
    add("--cases", nargs="+", choices=cases, default=names, metavar="CASE", help="default: all")
    add("--peers", nargs="*", choices=peers, help="default: all, but none on lineitem-sf10")
    add("--repeats", type=int, default=3, metavar="N", help="timed runs of each; default: 3")
    add("--bergsql", type=Path, metavar="PATH", help="default: build the release binary")
    add(
        "--restore",
        choices=[*CASES, *JOBS],
        metavar="CASE",
        help=f"only lay out a pristine warehouse, whose table is {TABLE}, and print its path"
        " and, to standard error, the statement",
    )
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if arguments.bergsql and not arguments.bergsql.is_file():
        parser.error(f"there is no binary at {arguments.bergsql}")
    if TRINO in (arguments.peers or []) and not trino.is_installed():
        parser.error(trino.MISSING)
    if S3_JOBS.keys() & {*arguments.cases} and not (CACHE / "servers" / "bin" / "minio").exists():
        print("Skipping the cases on S3: MinIO needs micromamba on the PATH", file=sys.stderr)
        arguments.cases = [name for name in arguments.cases if name not in S3_JOBS]
    return arguments


def build_release() -> Path:
    subprocess.run(["cargo", "build", "--release", "--workspace"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "bergsql"


def compare(
    sources: list[tuple[Case, inputs.Input]], binary: Path, peers: list[str] | None, repeats: int
) -> report.Measured:
    measured: report.Measured = []
    for case, source in sources:
        names = peers if peers is not None else PEERS if case.peers_by_default else []
        # Spark's one JVM stays warm from case to case.
        warm = {SPARK for _, _, results in measured if SPARK in results}
        with ExitStack() as workers:
            field = {OURS: contenders.bergsql(binary)}
            field |= {name: contenders.peer(name, workers) for name in names if name in PEERS}
            measured.append((case, source, compaction.measure(case, source, field, repeats, warm)))
    return measured


def restore(name: str) -> None:
    if job := JOBS.get(name):
        source = job.input()
        job_runs.lay_out(job, source)
        print(job.statement, file=sys.stderr)
        if job.options:
            print(f"-- with {' '.join(job.options)}", file=sys.stderr)
    else:
        source = inputs.prepare(CASES[name])
        source.restore()
        print(contenders.STATEMENT, file=sys.stderr)
    print(source.warehouse)


def main() -> None:
    arguments = parse_arguments()
    if arguments.restore:
        restore(arguments.restore)
        return

    binary = arguments.bergsql.resolve() if arguments.bergsql else build_release()
    names, peers, repeats = arguments.cases, arguments.peers, arguments.repeats
    sources = [(CASES[name], inputs.prepare(CASES[name])) for name in names if name in CASES]
    jobs = [(job, job.input()) for job in JOBS.values() if {job.name, ALL_JOBS} & {*names}]
    print(report.setting(repeats))
    if sources:
        measured = compare(sources, binary, peers, repeats)
        print(f"\n{report.measurements(measured)}\n\n{report.ratios(measured)}", flush=True)
    if statements.NAME in names:
        seconds = statements.measure(inputs.prepare(statements.CASE), binary, repeats)
        print(f"\n{report.statements(seconds)}", flush=True)
    if stream.NAME in names:
        print(f"\n{report.streams(stream.measure(binary, repeats))}", flush=True)
    if load.NAME in names:
        print(f"\n{report.under_load(load.measure(binary))}", flush=True)
    if loads := [loading.CASES[name] for name in names if name in loading.CASES]:
        loaded = [(case, loading.measure(case, binary, peers, repeats)) for case in loads]
        print(f"\n{report.loadings(loaded)}", flush=True)
    if s3_jobs := [S3_JOBS[name] for name in names if name in S3_JOBS]:
        on_s3 = list(s3_runs.measure(s3_jobs, binary, peers is None or SPARK in peers, repeats))
        print(f"\n{report.s3_measurements(on_s3)}\n\n{report.s3_ratios(on_s3)}", flush=True)
    if jobs:
        done: report.MeasuredJobs = []
        try:
            with job_runs.Programs(binary, peers) as programs:
                for job, source in jobs:
                    done.append((job, job_runs.measure(job, source, programs, repeats)))
        finally:
            # A wrong result ends the run, but need not waste the jobs before it.
            print(f"\n{report.job_measurements(done)}\n\n{report.job_ratios(done)}")


if __name__ == "__main__":
    main()
