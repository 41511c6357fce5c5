"""What a client sees during a long statement, and what browsing costs the catalog."""

import os
from pathlib import Path

import pexpect
import psycopg
import pytest
import sqlalchemy as sa

from clients import COLUMNS, IDS, await_running, load_orders
from lake import wait_until
from testbed.proxy import ALWAYS

pytest_plugins = ["staging"]

KEEPALIVE_TIMER = 2


def test_psql_hears_of_progress_and_ctrl_c_leaves_the_table_whole(s3_lake):
    load_orders(s3_lake)
    before = s3_lake.objects()
    s3_lake.storage.on(r"GET .*\.parquet", s3_lake.storage.hang, ALWAYS)
    optimize = "OPTIMIZE TABLE db.t"
    with (
        s3_lake.bergsql.serve() as server,
        pexpect.spawn("psql", [server.url, "--no-psqlrc", "-c", optimize], timeout=60) as psql,
    ):
        psql.expect("NOTICE: ")
        watch = "SELECT usename, stage <> '' AS staged, progress_done < progress_total AS partway"
        watch += f" FROM pg_stat_activity WHERE pid = {await_running(server, optimize)}"
        assert server.psql(watch) == "usename,staged,partway\nbergsql,t,t\n"
        psql.sendintr()
        psql.expect(r"ERROR: [^\n]*cancel")
    assert s3_lake.objects() == before
    s3_lake.assert_ids(IDS, engines=["pyiceberg"])


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="needs Linux")
def test_the_server_probes_a_silent_connection_within_a_minute(server):
    def timers():
        lines = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        ours = [f[5].split(":") for f in lines if f[1].endswith(f":{server.port:04X}")]
        return [int(ticks, 16) for kind, ticks in ours if int(kind, 16) == KEEPALIVE_TIMER]

    with psycopg.connect(server.url):
        # Until the client has acknowledged the last reply, another timer is shown.
        wait_until(lambda: bool(timers()))
        assert 0 < max(timers()) <= 60 * os.sysconf("SC_CLK_TCK")


def test_browsing_loads_only_the_table_that_is_asked_about(rest_lake):
    load_orders(rest_lake)
    for name in ("db.a", "db.b"):
        rest_lake.append(name=name)

    with rest_lake.bergsql.serve() as server:
        assert len(server.psql(r"\dt").splitlines()) == 4
        assert rest_lake.proxy.seen(rest_lake.loading) == []

        assert "readings" in server.psql(r"\d db.t")
        named = "FROM information_schema.columns WHERE table_schema = 'db' AND table_name = 't'"
        assert server.psql(f"SELECT count(*) AS n {named}") == f"n\n{len(COLUMNS)}\n"
        with sa.create_engine(server.url, poolclass=sa.NullPool).connect() as connection:
            assert len(sa.inspect(connection).get_columns("t", "db")) == len(COLUMNS)
    assert rest_lake.proxy.seen(r"/tables/t\b")
    assert rest_lake.proxy.seen(r"/tables/[ab]\b") == []
