"""One client cannot use up the server, and SIGTERM lets the others finish."""

import signal
import socket
import struct
import threading

import psycopg
import pytest

from clients import ENDLESS, running
from endpoint import OK, column, configured, connect, sqlstate, under_way, user
from lake import wait_until
from samples import events, insert_events
from testbed.proxy import ALWAYS, after

pytest_plugins = ["staging"]

MIB = 1 << 20
SHUTDOWN = "57P01"
OUT_OF_MEMORY = "53200"


def line_of(connection: psycopg.Connection) -> socket.socket:
    line = socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM)
    line.settimeout(60)
    return line


def last_words(line: socket.socket) -> bytes:
    """All that the server sends before it closes the connection."""
    return b"".join(iter(lambda: line.recv(4096), b""))


def answer_to_start_up(server, name: str = "bergsql") -> bytes:
    """Of a login that is refused before the password. libpq would not give its SQLSTATE."""
    body = struct.pack(">HH", 3, 0) + f"user\0{name}\0\0".encode()
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as line:
        line.sendall(struct.pack(">I", len(body) + 4) + body)
        return line.recv(4096)


def test_connections_are_limited_and_a_place_comes_free_again(lake, tmp_path):
    with (
        configured(lake.bergsql, tmp_path, "[server]\nmax-connections = 2").serve() as server,
        # One that never logs in takes no place.
        socket.create_connection(("127.0.0.1", server.port)),
        connect(server) as first,
    ):
        with connect(server):
            assert b"C53300\0" in answer_to_start_up(server)
            assert column(first, "SELECT 1") == [1]
        wait_until(lambda: b"C53300\0" not in answer_to_start_up(server))
        assert server.psql("SELECT 1 AS n") == "n\n1\n"


def test_failed_logins_lock_out_that_user_only(lake, tmp_path):
    with configured(lake.bergsql, tmp_path, user("ann") + user("bob")).serve() as server:
        for name in ("ann", "unknown"):
            for _ in range(10):
                with pytest.raises(psycopg.OperationalError, match="authentication failed"):
                    connect(server, name, password="guess")
            assert b"C28000\0" in answer_to_start_up(server, name)
        with pytest.raises(psycopg.OperationalError, match="too many failed logins"):
            connect(server, "ann")
        with connect(server, "bob") as bob:
            assert column(bob, "SELECT current_user") == ["bob"]
        assert "guess" not in server.log.read_text()


def test_a_message_is_refused_by_its_stated_length(server):
    with connect(server) as other, connect(server) as connection, line_of(connection) as line:
        line.sendall(b"Q" + struct.pack(">I", 64 * MIB + 1))
        assert b"C54000\0" in last_words(line)
        large = other.execute("SELECT octet_length(%s)", ["x" * 60 * MIB])
        assert large.fetchall() == [(60 * MIB,)]


def test_a_large_message_is_refused_before_login(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as line:
        line.sendall(struct.pack(">IHH", 512 * MIB, 3, 0))
        assert not last_words(line).startswith(b"R")


@pytest.mark.parametrize("message", [b"?\0\0\0\4", b"Q\0\0\0\1", b"B\0\0\0\5\0", b"D\0\0\0\4"])
def test_a_malformed_message_ends_only_its_own_connection(server, message):
    with connect(server) as other, connect(server) as connection, line_of(connection) as line:
        line.sendall(message)
        last_words(line)
        assert column(other, "SELECT 1") == [1]


def test_a_statement_that_nests_too_deeply_is_an_error(server):
    depth = 20000
    statements = [
        f"SELECT {'(' * depth}1{')' * depth}",
        f"SELECT {'NOT ' * depth}true",
        f"SELECT 1{' + 1' * depth}",
        f"SELECT 1{'::int' * depth}",
        f"SELECT {'[' * depth}1{']' * depth}",
        f"SELECT 1{' UNION SELECT 1' * depth}",
        f"{'SELECT * FROM (' * depth}SELECT 1{')' * depth}",
        f"CREATE TABLE db.t (a {'ARRAY<' * depth}INT{'>' * depth})",
        f"CREATE TABLE db.t (a INT{'[]' * depth})",
        "WITH w0 AS (SELECT 1)"
        + "".join(f", w{n + 1} AS (FROM w{n} UNION ALL FROM w{n})" for n in range(40))
        + " FROM w40",
        f"ASSERT {'(' * depth}true{')' * depth}",
        "WITH w0 AS (SELECT 1)"
        + "".join(f", w{n + 1} AS (SELECT * FROM w{n})" for n in range(depth))
        + f" SELECT * FROM w{depth}",
    ]
    with connect(server) as connection:
        for statement in statements:
            assert sqlstate(connection, statement) in ("54001", "42601"), statement[:40]
        assert sqlstate(connection, f"SELECT {'(' * 40}1{')' * 40}{' + 1' * 500}") == OK


def test_a_query_that_needs_too_much_memory_fails_alone(lake, tmp_path):
    lake.load(events(range(3000)))
    greedy = "SELECT array_agg(repeat('x', 100) || n) FROM generate_series(1, 20000000) AS s(n)"
    modest = "SELECT count(*) FROM db.t a JOIN db.t b USING (id) GROUP BY a.kind ORDER BY a.kind"
    with (
        configured(lake.bergsql, tmp_path, "", "--memory-limit", "64MB").serve() as server,
        connect(server) as steady,
        connect(server) as hungry,
        connect(server) as other,
        under_way(server, steady, ENDLESS),
    ):
        failed = []
        thread = threading.Thread(target=lambda: failed.append(sqlstate(hungry, greedy)))
        thread.start()
        while thread.is_alive():
            assert column(other, modest) == [1000] * 3
        assert failed == [OUT_OF_MEMORY]
        assert running(server, ENDLESS)
        assert column(hungry, modest) == [1000] * 3


def stop(server) -> None:
    """Sends SIGTERM, and waits until no connection is taken."""

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    server.process.send_signal(signal.SIGTERM)
    wait_until(is_closed)
    assert is_closed()


def test_sigterm_lets_a_statement_and_a_transaction_finish(s3_lake, tmp_path):
    lake, released = s3_lake, threading.Event()
    lake.append([1, 2])
    lake.append([], name="db.u")
    lake.storage.on(r"GET .*\.parquet", after(lambda: released.wait(60)), ALWAYS)
    with (
        configured(lake.bergsql, tmp_path, "[server]\ndrain-seconds = 600").serve() as server,
        connect(server) as idle,
        connect(server) as busy,
        connect(server) as open_one,
    ):
        open_one.execute(f"BEGIN; {insert_events([3], 'db.u')}")
        with under_way(server, busy, "DELETE FROM db.t WHERE id = 1") as outcome:
            stop(server)
            with line_of(idle) as line:
                assert f"C{SHUTDOWN}\0".encode() in last_words(line)
            released.set()
            assert outcome.result(60) == OK
        open_one.execute("COMMIT")
        assert server.process.wait(60) == 0
    lake.assert_holds([2])
    lake.assert_holds([3], "db.u")


@pytest.mark.parametrize("seconds", [1, 600], ids=["time-is-up", "second-signal"])
def test_what_outlasts_the_drain_is_cancelled_and_leaves_no_file(lake, tmp_path, seconds):
    lake.load(events([1]))
    with (
        lake.unchanged(),
        configured(
            lake.bergsql, tmp_path, f"[server]\ndrain-seconds = {seconds}"
        ).serve() as server,
        connect(server) as busy,
        connect(server) as open_one,
    ):
        open_one.execute(f"BEGIN; {insert_events([2])}")
        with under_way(server, busy, f"INSERT INTO db.t (id) {ENDLESS}") as outcome:
            stop(server)
            if seconds == 600:
                server.process.send_signal(signal.SIGTERM)
            assert outcome.result(60) == SHUTDOWN
        assert server.process.wait(60) == 0
        open_one.close()
