"""Runs the contenders in turn on one case, and checks what each of them wrote."""

import statistics
import sys
from dataclasses import dataclass

from bench import rows
from bench.cases import Case
from bench.contenders import Compaction, Contender
from bench.inputs import Input


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_memory: int
    files: int
    size: int
    scan_seconds: float


@dataclass(frozen=True)
class Result:
    """One contender's runs on one case."""

    runs: list[Run]

    @property
    def seconds(self) -> float:
        return statistics.median(run.seconds for run in self.runs)

    @property
    def scan_seconds(self) -> float:
        return statistics.median(run.scan_seconds for run in self.runs)

    @property
    def size(self) -> float:
        return statistics.median(run.size for run in self.runs)

    @property
    def files(self) -> int:
        return statistics.median_high(run.files for run in self.runs)

    @property
    def peak_memory(self) -> int:
        return max(run.peak_memory for run in self.runs)


def measure(
    case: Case,
    source: Input,
    contenders: dict[str, Contender],
    repeats: int,
    already_warm: set[str],
) -> dict[str, Result]:
    """Contenders take turns, so that a slow spell of the machine falls on all of them."""
    source.fill_page_cache()
    for name, compact in contenders.items():
        if name not in already_warm:
            source.restore()
            compact(case, source)
    results = {name: Result([]) for name in contenders}
    for _ in range(repeats):
        for name, compact in contenders.items():
            source.restore()
            run = _examine(name, case, source, compact(case, source))
            print(f"{case.name}: {name} {run.seconds:.2f} s", file=sys.stderr)
            results[name].runs.append(run)
    source.restore()
    return results


def _examine(name: str, case: Case, source: Input, output: Compaction) -> Run:
    if kept := {file.name for file in source.files} & {file.name for file in output.files}:
        raise SystemExit(f"{name} left {len(kept)} files of {case.name} as they were")
    written = rows.parquet_source(output.files)
    rows.expect(written, source.fingerprint, f"{name} on {case.name}")
    return Run(
        seconds=output.seconds,
        peak_memory=output.peak_memory,
        files=len(output.files),
        size=sum(file.stat().st_size for file in output.files),
        scan_seconds=rows.scan_seconds(case.scan, written),
    )
