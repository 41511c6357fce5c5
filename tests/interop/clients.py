"""What the tests of Postgres clients share: a table, and the queries of tools that cannot run."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import psycopg
import pyarrow as pa

from lake import Lake, wait_until
from testbed.bergsql import Server

SCHEMA = pa.schema(
    [
        pa.field("id", pa.int64(), nullable=False),
        ("kind", pa.string()),
        ("paid", pa.bool_()),
        ("price", pa.decimal128(9, 2)),
        ("at", pa.timestamp("us", "UTC")),
        ("token", pa.uuid()),
        ("readings", pa.list_(pa.float64())),
    ]
)
COLUMNS = SCHEMA.names
TYPE_NAMES = ["int8", "text", "bool", "numeric", "timestamptz", "uuid", "_float8"]
IDS = list(range(25))
# Two rows a day.
ROWS = [
    (
        n,
        ["a", "grün", None][n % 3],
        n % 2 == 0,
        n + Decimal("0.25"),
        datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=12 * n),
        UUID(int=n),
        [n / 2, -1.5],
    )
    for n in IDS
]
ENDLESS = "SELECT max(n % 7) FROM generate_series(1, 1000000000000000) AS s(n)"


def load_orders(lake: Lake) -> None:
    """PyIceberg writes `ROWS` to `db.t`, in five files."""
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]
    lake.load(pa.Table.from_pylist(rows, SCHEMA), files=5)


def assert_added(lake: Lake, ids: list[int]) -> None:
    """What is committed, as another engine reads it."""
    lake.assert_ids([*IDS, *ids], engines=["pyiceberg"])


def replay(tool: str) -> dict[str, str]:
    """The statements of a file in `replays`, by name."""
    text = (Path(__file__).with_name("replays") / f"{tool}.sql").read_text()
    parts = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def running(server: Server, statement: str) -> list[int]:
    """The process ids of the connections that are running the statement."""
    query = "SELECT pid, query FROM pg_stat_activity WHERE state = 'active'"
    with psycopg.connect(server.url, autocommit=True) as connection:
        return [pid for pid, text in connection.execute(query) if text.startswith(statement)]


def await_running(server: Server, statement: str) -> int:
    wait_until(lambda: bool(running(server, statement)))
    [pid] = running(server, statement)
    return pid
