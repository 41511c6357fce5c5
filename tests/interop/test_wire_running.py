"""Statements while they run: who sees and stops them, and how much memory a result takes."""

import re
import socket
import threading
from pathlib import Path

import pytest

from clients import ENDLESS, await_running, running
from endpoint import CANCELLED, FORBIDDEN, column, configured, connect, sqlstate, under_way, user
from lake import wait_until
from testbed.proxy import ALWAYS, after

pytest_plugins = ["staging"]

OPTIMIZE = "OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)"
MIB = 1 << 20


def test_a_user_sees_and_cancels_only_their_own_statements(lake, tmp_path):
    users = user("ann", reader=["*"]) + user("bob", admin=["lake"]) + user("root", admin=["*"])
    with (
        configured(lake.bergsql, tmp_path, users).serve() as server,
        connect(server, "ann") as busy,
    ):
        pid = busy.info.backend_pid
        shown = f"SELECT query FROM pg_stat_activity WHERE pid = {pid} AND usename = 'ann'"
        for name in ("ann", "root"):
            with (
                under_way(server, busy, ENDLESS) as outcome,
                connect(server, "bob") as stranger,
                connect(server, name) as overseer,
            ):
                assert ENDLESS not in column(stranger, shown)
                assert sqlstate(stranger, f"SELECT pg_cancel_backend({pid})") == FORBIDDEN
                assert column(overseer, shown) == [ENDLESS]
                assert column(overseer, f"SELECT pg_cancel_backend({pid})") == [True]
                assert outcome.result(60) == CANCELLED


def test_the_view_follows_a_connection_and_an_idle_one_is_not_cancelled(server):
    with connect(server) as watcher:
        with connect(server) as other:
            [pid] = column(other, "SELECT pg_backend_pid()")
            state = f"SELECT state FROM pg_stat_activity WHERE pid = {pid}"
            assert column(watcher, state) == ["idle"]
            other.execute("BEGIN")
            assert column(watcher, state) == ["idle in transaction"]
            watcher.execute(f"SELECT pg_cancel_backend({pid})")
            other.execute("SELECT 1; COMMIT")
            assert column(watcher, state) == ["idle"]
        wait_until(lambda: not column(watcher, state))
        assert column(watcher, state) == []
        assert column(watcher, f"SELECT pg_cancel_backend({pid})") == [False]


def test_explaining_a_cancel_does_not_carry_it_out(server):
    with connect(server) as busy, connect(server) as other, under_way(server, busy, ENDLESS):
        other.execute(f"EXPLAIN SELECT pg_cancel_backend({busy.info.backend_pid})")
        other.pgconn.prepare(b"", f"SELECT pg_cancel_backend({busy.info.backend_pid})".encode())
        assert running(server, ENDLESS)


@pytest.mark.parametrize("way", ["request", "function", "disconnect"])
def test_an_optimize_stopped_partway_leaves_the_table_whole(s3_lake, way):
    lake, released = s3_lake, threading.Event()
    lake.sql(
        "CREATE TABLE db.t (id BIGINT, kind STRING, amount INT) PARTITIONED BY (kind)",
    )
    lake.append(range(3), range(3, 6))
    before = lake.objects()
    # The other partitions are rewritten meanwhile, so there are files to take back.
    lake.storage.on(r"GET .*kind(=|%3D)c/", after(lambda: released.wait(60)), ALWAYS)
    with lake.bergsql.serve() as server, connect(server) as busy, connect(server) as watcher:
        with under_way(server, busy, OPTIMIZE) as outcome:
            wait_until(lambda: lake.objects() > before)
            assert lake.objects() > before
            pid = await_running(server, OPTIMIZE)
            progress = "stage, progress_done, progress_total, progress_unit"
            [(stage, done, total, unit)] = watcher.execute(
                f"SELECT {progress} FROM pg_stat_activity WHERE pid = {pid}"
            )
            assert "" not in (stage, unit)
            assert 0 < done < total
            if way == "request":
                busy.cancel_safe()
            elif way == "function":
                watcher.execute("SELECT pg_cancel_backend(%s)", [pid])
            else:
                with socket.fromfd(busy.fileno(), socket.AF_INET, socket.SOCK_STREAM) as line:
                    line.shutdown(socket.SHUT_RDWR)
            assert outcome.result(60) == (None if way == "disconnect" else CANCELLED)
        wait_until(lambda: not running(server, OPTIMIZE))
        assert not running(server, OPTIMIZE)
        released.set()
        wait_until(lambda: lake.objects() == before)
        assert lake.objects() == before
        assert column(watcher, OPTIMIZE) == [6]
    lake.assert_holds(range(6))


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux")
@pytest.mark.parametrize("way", ["query", "copy", "cursor"])
def test_a_result_of_a_gigabyte_streams_in_a_fraction_of_that(lake, tmp_path, way):
    def peak():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024

    rows = 1 << 21
    query = f"SELECT repeat('x', 512) || n FROM generate_series(1, {rows}) AS s(n)"
    bergsql = configured(lake.bergsql, tmp_path, "", "--threads", "2")
    with bergsql.serve() as server, connect(server) as connection:
        connection.execute(f"{query} LIMIT 1")
        before, cursor = peak(), connection.cursor()
        if way == "query":
            count = sum(1 for _ in cursor.stream(query, size=1000))
        elif way == "copy":
            copy = rf"\copy ({query}) TO PROGRAM 'wc -l'"
            count = int(server.psql(copy))
        else:
            connection.execute(f"DECLARE c CURSOR WITH HOLD FOR {query}")
            count = sum(iter(lambda: cursor.execute("FETCH 10000 c").rowcount, 0))
        assert count == rows
        assert peak() - before < 400 * MIB
