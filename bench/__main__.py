"""The benchmark's command line."""

import argparse
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

from bench import compaction, contenders, inputs, report, statements
from bench.cases import CASES, TABLE
from bench.contenders import OURS, PEERS, SPARK
from testbed import ROOT


def parse_arguments() -> argparse.Namespace:
    names = [*CASES, statements.NAME]
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Compacts identical tables with bergsql and its peers, and prints Markdown.",
        epilog=f"Cases: {', '.join(names)}.",
    )
    add = parser.add_argument
    add("--cases", nargs="+", choices=names, default=names, metavar="CASE", help="default: all")
    add("--peers", nargs="*", choices=PEERS, help="default: all, but none on lineitem-sf10")
    add("--repeats", type=int, default=3, metavar="N", help="timed runs of each; default: 3")
    add("--bergsql", type=Path, metavar="PATH", help="default: build the release binary")
    add(
        "--restore",
        choices=CASES,
        metavar="CASE",
        help=f"only lay out a pristine warehouse, whose table is {TABLE}, and print its path",
    )
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if arguments.bergsql and not arguments.bergsql.is_file():
        parser.error(f"there is no binary at {arguments.bergsql}")
    return arguments


def build_release() -> Path:
    subprocess.run(["cargo", "build", "--release", "--workspace"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "bergsql"


def compare(
    sources: list[inputs.Input], binary: Path, peers: list[str] | None, repeats: int
) -> report.Measured:
    measured: report.Measured = []
    for source in sources:
        names = peers if peers is not None else PEERS if source.case.peers_by_default else []
        # Spark's one JVM stays warm from case to case.
        warm = {SPARK for _, results in measured if SPARK in results}
        with ExitStack() as workers:
            field = {OURS: contenders.bergsql(binary)}
            field |= {name: contenders.peer(name, workers) for name in names}
            measured.append((source, compaction.measure(source, field, repeats, warm)))
    return measured


def main() -> None:
    arguments = parse_arguments()
    if arguments.restore:
        source = inputs.prepare(CASES[arguments.restore])
        source.restore()
        print(source.warehouse)
        return

    binary = arguments.bergsql.resolve() if arguments.bergsql else build_release()
    sources = [inputs.prepare(CASES[name]) for name in arguments.cases if name in CASES]
    print(report.setting(arguments.repeats))
    if sources:
        measured = compare(sources, binary, arguments.peers, arguments.repeats)
        print(f"\n{report.measurements(measured)}\n\n{report.ratios(measured)}", flush=True)
    if statements.NAME in arguments.cases:
        seconds = statements.measure(inputs.prepare(statements.CASE), binary, arguments.repeats)
        print(f"\n{report.statements(seconds)}")


if __name__ == "__main__":
    main()
