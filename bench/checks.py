"""What must be true after a job. A check that fails ends the benchmark."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFileContent
from pyiceberg.table import Table

from bench import rows
from bench.cases import PRICING_SUMMARY
from bench.contenders import OURS
from bench.inputs import Input
from bench.tables import ORPHAN
from testbed.warehouse import files_under, local_path


@dataclass(frozen=True)
class Outcome:
    """What one run of a program returned. Its other effects are in the input's folder."""

    program: str
    seconds: float
    peak_memory: int
    answer: list[dict[str, Any]] | None = None
    # The files of a program that commits nothing.
    loose_files: list[Path] | None = None


@dataclass(frozen=True)
class Output:
    """The table's live files after a run, delete files included."""

    files: int
    size: int
    scan_seconds: float


Check = Callable[[Input, Outcome], Output | None]

_fingerprint = cache(rows.fingerprint)


def has_rows(expected: Callable[[str], str], merge_on_read: bool) -> Check:
    """`expected` makes a query of the right rows from the source of the input's."""

    def check(source: Input, outcome: Outcome) -> Output:
        data, deletes = _files(source, outcome)
        _require(bool(deletes) == merge_on_read, source, outcome, "wrote in the other mode")
        wanted = _fingerprint(f"({expected(rows.parquet_source(source.files))})")
        return _output(outcome, wanted, data, deletes)

    return check


def is_rewritten(source: Input, outcome: Outcome) -> Output:
    data, deletes = _files(source, outcome)
    _require(not {*data} & {*source.files}, source, outcome, "left input files as they were")
    if outcome.program == OURS:
        _require(len(source.committed_files()) == len(data), source, outcome, "left delete files")
    return _output(outcome, source.fingerprint, data, deletes)


def is_sorted(first: str, second: str) -> Check:
    """Within each file and from file to file. Both columns hold integers of 31 bits."""

    def check(source: Input, outcome: Outcome) -> Output:
        data, _ = _files(source, outcome)
        keys = [_numbers(file, first) << 32 | _numbers(file, second) for file in data]
        steps = np.diff(np.concatenate(sorted(keys, key=lambda run: (run[0], run[-1]))))
        _require(bool((steps >= 0).all()), source, outcome, "left rows out of order")
        return is_rewritten(source, outcome)

    return check


def is_clustered(*columns: str) -> Check:
    """A run of 10,000 of our rows spans, on average, under a fifth of each column's range."""

    def check(source: Input, outcome: Outcome) -> Output:
        data, _ = _files(source, outcome)
        for column in columns if outcome.program == OURS else []:
            values = np.concatenate([_numbers(file, column) for file in data])
            spans = [np.ptp(run) for run in np.array_split(values, len(values) // 10_000)]
            narrow = bool(np.mean(spans) < np.ptp(values) / 5)
            _require(narrow, source, outcome, f"did not cluster {column}")
        return is_rewritten(source, outcome)

    return check


def answers(query: str, live_rows: Callable[[str], str]) -> Check:
    """The one row of `query` is that which DuckDB gives for `live_rows` of the input's files."""

    def check(source: Input, outcome: Outcome) -> None:
        wanted = rows.query(query.format(table=live_rows(rows.parquet_source(source.files))))
        found = [tuple(row.values()) for row in outcome.answer or []]
        _require(str(found) == str(wanted), source, outcome, f"answered {found}, not {wanted}")

    return check


def is_expired(source: Input, outcome: Outcome) -> None:
    table = _with_the_same_data(source, outcome)
    _require(len(table.snapshots()) == 1, source, outcome, "left old snapshots")
    [snapshot] = table.snapshots()
    needed = [snapshot.manifest_list, *(m.manifest_path for m in snapshot.manifests(table.io))]
    found = {*local_path(table.metadata_location).parent.glob("*.avro")}
    _require(found == {*map(local_path, needed)}, source, outcome, "left dead manifests or lists")


def has_one_manifest(source: Input, outcome: Outcome) -> None:
    table = _with_the_same_data(source, outcome)
    snapshot = table.current_snapshot()
    count = len(snapshot.manifests(table.io)) if snapshot else 0
    _require(count == 1, source, outcome, f"left {count} manifests")


def has_no_orphans(source: Input, outcome: Outcome) -> None:
    table = _with_the_same_data(source, outcome)
    left = [file for file in files_under(local_path(table.location())) if ORPHAN in file.name]
    _require(not left, source, outcome, f"left {len(left)} orphans")
    lists = [local_path(snapshot.manifest_list) for snapshot in table.snapshots()]
    _require(all(file.exists() for file in lists), source, outcome, "deleted manifest lists")


def _with_the_same_data(source: Input, outcome: Outcome) -> Table:
    same = sorted(source.committed_files()) == sorted(source.files)
    _require(same, source, outcome, "changed the live files")
    _require(all(file.exists() for file in source.files), source, outcome, "deleted live files")
    return source.table()


def _files(source: Input, outcome: Outcome) -> tuple[list[Path], list[Path]]:
    """The data files and the position delete files."""
    if outcome.loose_files is not None:
        return outcome.loose_files, []
    paths = rows.paths_by_content(source.table())
    return paths[DataFileContent.DATA], paths[DataFileContent.POSITION_DELETES]


def _output(outcome: Outcome, wanted: str, data: list[Path], deletes: list[Path]) -> Output:
    surviving = rows.surviving(data, deletes)
    rows.expect(surviving, wanted, outcome.program)
    return Output(
        files=len(data + deletes),
        size=sum(file.stat().st_size for file in data + deletes),
        scan_seconds=rows.scan_seconds(PRICING_SUMMARY, surviving),
    )


def _numbers(file: Path, column: str) -> np.typing.NDArray[np.int64]:
    values = pq.read_table(file, columns=[column])[column]
    return np.asarray(values.cast(pa.int32()), dtype=np.int64)


def _require(holds: bool, source: Input, outcome: Outcome, problem: str) -> None:
    if not holds:
        raise SystemExit(f"{outcome.program} {problem}, on {source.name}")
