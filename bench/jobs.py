"""The cases other than plain bin-packing: each is one statement, its peers' forms and a check."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from bench import checks, tables
from bench.cases import TABLE
from bench.contenders import DUCKDB, SPARK, STATEMENT
from bench.inputs import Input
from bench.tables import KEY, ONE_MORE, scattered

TRINO = "trino"
MEGABYTE = 10**6
MODES = {"mor": "merge-on-read", "cow": "copy-on-write"}
TOTALS = "SELECT count(*) AS n, sum(l_orderkey) AS orders, sum(l_quantity) AS items FROM {table}"


@dataclass(frozen=True)
class Peer:
    # DuckDB's is the query to copy, in which `{table}` stands for the input's data files.
    statement: str
    # How many times faster we aim to be.
    target: float


@dataclass(frozen=True)
class Job:
    name: str
    input: Callable[[], Input]
    statement: str
    check: checks.Check
    peers: dict[str, Peer] = field(default_factory=dict)
    properties: dict[str, str] = field(default_factory=dict)
    options: tuple[str, ...] = ()
    memory_target: int | None = None


def _row_changes(percent: int) -> dict[str, tuple[str, Callable[[str], str]]]:
    """Each statement, and how to query the rows that it should leave."""
    chosen = scattered(percent)

    def untouched(source: str) -> str:
        return f"FROM {source} WHERE NOT {chosen}"

    def updated(source: str) -> str:
        changed = f"SELECT * REPLACE ({ONE_MORE}) FROM {source} WHERE {chosen}"
        return f"{untouched(source)} UNION ALL {changed}"

    def merged(source: str) -> str:
        return f"{untouched(source)} UNION ALL {tables.upserted_rows(percent, source)}"

    same_key = " AND ".join(f"t.{column} = s.{column}" for column in KEY)
    return {
        "delete": (f"DELETE FROM {TABLE} WHERE {chosen}", untouched),
        "update": (f"UPDATE {TABLE} SET l_quantity = l_quantity + 1 WHERE {chosen}", updated),
        "merge": (
            f"MERGE INTO {TABLE} t USING {tables.upserts(percent)} s ON {same_key}"
            " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
            merged,
        ),
    }


def _changing_rows() -> Iterator[Job]:
    for percent in tables.PERCENTS:
        for verb, (statement, expected) in _row_changes(percent).items():
            for short, mode in MODES.items():
                yield Job(
                    f"{verb}-{percent}-{short}",
                    tables.with_upsert_sources,
                    statement,
                    checks.has_rows(expected, merge_on_read=short == "mor"),
                    {SPARK: Peer(statement, 3)},
                    properties={f"write.{verb}.mode": mode},
                )


def _reading_equality_deletes() -> Iterator[Job]:
    for label, keys in {"250k": 250_000, "500k": 500_000, "1m": 1_000_000}.items():
        yield Job(
            f"equality-read-{label}",
            partial(tables.with_equality_deletes, keys),
            TOTALS.format(table=TABLE),
            checks.answers(TOTALS, partial(tables.without_sample, count=keys)),
            options=("--memory-limit", "1GB"),
            memory_target=1_000 * MEGABYTE,
        )


def call(procedure: str, *arguments: str) -> str:
    return f"CALL system.{procedure}({', '.join([f'table => {TABLE!r}', *arguments])})"


def _rewriting_data() -> Iterator[Job]:
    columns = ("l_shipdate", "l_partkey")
    order = ", ".join(columns)
    rewrite = partial(call, "rewrite_data_files")
    duckdb_sort = Peer(f"FROM {{table}} ORDER BY {order}", 1)
    yield Job(
        "position-deletes",
        tables.with_position_deletes,
        STATEMENT,
        checks.is_rewritten,
        {
            DUCKDB: Peer(f"FROM {{table}} WHERE NOT {scattered(tables.DELETED_PERCENT)}", 1.5),
            SPARK: Peer(rewrite(), 10),
        },
    )
    yield Job(
        "upsert-commits",
        partial(tables.with_upserts, commits=500, rows_per_commit=1_000),
        STATEMENT,
        checks.is_rewritten,
        {SPARK: Peer(rewrite(), 10)},
    )
    yield Job(
        "sort",
        tables.twelve_files,
        f"{STATEMENT} USING SORT BY ({order})",
        checks.is_sorted(*columns),
        {
            DUCKDB: duckdb_sort,
            SPARK: Peer(rewrite("strategy => 'sort'", f"sort_order => '{order}'"), 4),
        },
    )
    yield Job(
        "zorder",
        tables.twelve_files,
        f"{STATEMENT} USING ZORDER BY ({order})",
        checks.is_clustered(*columns),
        {
            DUCKDB: duckdb_sort,
            SPARK: Peer(rewrite("strategy => 'sort'", f"sort_order => 'zorder({order})'"), 4),
        },
    )
    yield Job(
        "sort-spilling",
        partial(tables.larger_than, 8 * 512 * 2**20),
        f"{STATEMENT} USING SORT BY ({order})",
        checks.is_sorted(*columns),
        options=("--memory-limit", "512MB"),
        memory_target=768 * MEGABYTE,
    )


def _tidying_metadata() -> Iterator[Job]:
    execute = f"ALTER TABLE {TABLE} EXECUTE"
    # Trino has `optimize_manifests` only in later versions than conda-forge's.
    yield Job(
        "manifests-1000",
        tables.many_commits,
        f"{STATEMENT} REWRITE MANIFESTS",
        checks.has_one_manifest,
        {SPARK: Peer(call("rewrite_manifests"), 10)},
    )
    histories: dict[int, Callable[[], Input]] = {
        1_000: tables.many_commits,
        10_000: partial(tables.with_snapshots, 10_000),
    }
    for count, history in histories.items():
        yield Job(
            f"expire-{count}",
            history,
            f"VACUUM TABLE {TABLE} EXPIRE SNAPSHOTS OLDER_THAN now() RETAIN_LAST 1",
            checks.is_expired,
            {
                SPARK: Peer(call("expire_snapshots", "older_than => TIMESTAMP '9999-01-01'"), 10),
                TRINO: Peer(f"{execute} expire_snapshots(retention_threshold => '0s')", 2),
            },
        )
    yield Job(
        "orphans",
        partial(tables.with_orphans, commits=90, files_per_commit=1_000, orphans=10_000),
        f"VACUUM TABLE {TABLE} REMOVE ORPHAN FILES",
        checks.has_no_orphans,
        {
            SPARK: Peer(call("remove_orphan_files"), 10),
            TRINO: Peer(f"{execute} remove_orphan_files", 2),
        },
    )


JOBS = {
    job.name: job
    for group in (_changing_rows, _reading_equality_deletes, _rewriting_data, _tidying_metadata)
    for job in group()
}
