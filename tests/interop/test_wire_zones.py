"""SET TIME ZONE means what it does in PostgreSQL."""

from datetime import UTC, date, datetime

import pytest

from endpoint import column, connect
from twins import Twins

pytest_plugins = ["twins"]

# Around midnight, the new year, and the changes of the clocks in Berlin and in New York.
INSTANTS = [
    "2023-12-31 23:30:00",
    "2024-01-01 03:00:00.25",
    "2024-03-09 17:00:00",
    "2024-03-10 07:00:00",
    "2024-03-30 11:00:00",
    "2024-03-30 22:59:59",
    "2024-03-30 23:00:00",
    "2024-03-31 01:00:00",
    "2024-03-31 19:00:00",
    "2024-03-31 22:00:00",
    "2024-04-01 03:59:59",
    "2024-10-27 00:30:00",
    "2024-10-27 01:30:00",
    "2024-11-03 05:30:00",
    "2024-11-03 06:30:00",
]
EVERYTHING = "SELECT * FROM t ORDER BY id"


@pytest.fixture(params=["Europe/Berlin", "America/New_York", "Asia/Kolkata"])
def zoned(twins: Twins, request: pytest.FixtureRequest) -> Twins:
    """Our table `t` is partitioned by day, and Iceberg's days are those of UTC."""
    create = "CREATE TABLE t (id BIGINT, ts TIMESTAMPTZ, wall TIMESTAMP, d DATE)"
    twins.theirs.execute(create)
    twins.ours.execute(f"{create} PARTITIONED BY (day(ts))")
    rows = (f"({n}, '{at}+00', '{at}', '{at[:10]}')" for n, at in enumerate(INSTANTS))
    twins.prepare(f"INSERT INTO t VALUES {', '.join(rows)}", f"SET TIME ZONE '{request.param}'")
    return twins


def of_each_row(*expressions: str) -> list[str]:
    return [f"SELECT {expression} FROM t ORDER BY id" for expression in expressions]


def matching(*conditions: str) -> list[str]:
    return [f"SELECT id FROM t WHERE {condition} ORDER BY id" for condition in conditions]


@pytest.mark.parametrize(
    "zone",
    ["'asia/tokyo'", "-7", "5.5", "'+02:00'", "'GMT+2'", "'EST'", "'Etc/GMT-3'", "'Mars/Olympus'"],
)
def test_a_zone_is_spelt_as_in_postgresql(twins, zone):
    query = "SELECT TIMESTAMPTZ '2024-07-01 12:00:00+00'"
    twins.agree(f"SET TIME ZONE {zone}", query, "RESET timezone", query)


def test_output_is_in_the_zone(zoned):
    zoned.succeed(EVERYTHING, "SHOW TIME ZONE", *of_each_row("ARRAY[ts]"))
    zoned.succeed(EVERYTHING, binary=True)
    zoned.succeed("SELECT min(ts), max(ts) FROM t", "SELECT TIMESTAMPTZ '1890-01-01 00:00:00+00'")
    ours, theirs = zoned.ours.info, zoned.theirs.info
    assert ours.parameter_status("TimeZone") == theirs.parameter_status("TimeZone")


def test_a_literal_without_an_offset_is_local(zoned):
    times = ["2024-07-01", "2024-07-01T12:00:00Z", "2024-07-01 12:00:00-03"]
    # Times that the clocks skip, and that they show twice.
    times += ["2024-03-31 02:30:00", "2024-03-10 02:30:00"]
    times += ["2024-10-27 02:30:00", "2024-11-03 01:30:00"]
    zoned.succeed(*(f"SELECT TIMESTAMPTZ '{time}'" for time in [*times, "2024-07-01 12:00"]))
    zoned.succeed(
        *(f"SELECT ('{time}' || left(id::text, 0))::timestamptz FROM t" for time in times)
    )


def test_casts_follow_the_zone(zoned):
    casts = ["ts::date", "ts::time", "ts::timestamp", "wall::timestamptz", "d::timestamptz"]
    zoned.succeed(*of_each_row(*casts, "ts::text::timestamptz", "wall::text::timestamptz"))
    zoned.succeed(*of_each_row("coalesce(wall, ts)", "ts > wall", "ts >= d"))
    zoned.succeed("SELECT current_date = now()::date, to_timestamp(0)::date")


def test_at_time_zone_gives_the_wall_time_once_it_is_cast(zoned):
    zoned.succeed(*of_each_row("(ts AT TIME ZONE 'Asia/Tokyo')::timestamp"))
    zoned.succeed(*of_each_row("wall AT TIME ZONE 'Asia/Tokyo'", "(ts AT TIME ZONE 'UTC')::date"))


def test_fields_and_truncation_follow_the_zone(zoned):
    units = ["hour", "day", "week", "month", "year"]
    zoned.succeed(*of_each_row(*(f"date_trunc('{unit}', ts)" for unit in units)))
    fields = [*units, "minute", "dow", "doy"]
    zoned.succeed(*of_each_row(*(f"extract({field} FROM ts)::int" for field in fields)))
    zoned.succeed(*of_each_row("floor(extract(epoch FROM ts))::bigint", "date_trunc('day', wall)"))
    zoned.succeed("SELECT date_trunc('day', ts), count(*) FROM t GROUP BY 1 ORDER BY 1")


def test_a_day_is_not_always_24_hours(zoned):
    spans = ["1 day", "24 hours", "1 month"]
    sums = [f"ts {sign} INTERVAL '{span}'" for sign in "+-" for span in spans]
    zoned.succeed(*of_each_row(*sums))


def test_filters_find_local_days_across_partitions(zoned):
    zoned.succeed(
        *matching(
            "ts >= '2024-03-31' AND ts < '2024-04-01'",
            "ts BETWEEN '2024-03-31 00:00' AND '2024-03-31 23:59:59'",
            "ts >= DATE '2024-03-31' AND ts < DATE '2024-04-01'",
            "ts < TIMESTAMP '2024-01-01 00:00:00'",
            "ts IN ('2024-03-31 00:00:00', '2024-03-30 19:00:00', '2024-03-31 04:30:00')",
            "ts::date = '2024-03-31'",
            "ts::date > DATE '2024-03-31'",
            "ts::timestamp >= TIMESTAMP '2024-03-31 00:00:00'",
            "date_trunc('day', ts) = '2024-03-31'",
            "extract(year FROM ts) = 2024",
            "wall < TIMESTAMPTZ '2024-03-31 00:00:00+00'",
            "d >= TIMESTAMPTZ '2024-03-31 00:00:00+00'",
        )
    )


@pytest.mark.parametrize("form", ["%t", "%b"], ids=["text", "binary"])
def test_a_parameter_without_a_zone_is_local(zoned, form):
    midnight = datetime(2024, 3, 31)
    values = [midnight, midnight.replace(tzinfo=UTC), date(2024, 3, 31)]
    values += ["2024-03-31 00:00:00"] if form == "%t" else []
    for value in values:
        zoned.succeed(*matching(f"ts < {form}"), f"SELECT {form}::timestamptz", parameters=[value])
        zoned.agree(f"INSERT INTO t (id, ts) VALUES (100, {form})", parameters=[value])
    zoned.succeed("SELECT ts FROM t WHERE id = 100 ORDER BY ts")


def test_changes_read_and_write_local_times(zoned):
    zoned.agree(
        "INSERT INTO t (id, ts) VALUES (100, '2024-07-01 00:30:00'), (101, '2024-07-01')",
        "INSERT INTO t SELECT id + 200, wall, ts, ts FROM t WHERE id < 10",
        "UPDATE t SET ts = '2024-08-01 00:15:00' WHERE id = 0",
        "UPDATE t SET ts = ts + INTERVAL '1 day', d = ts WHERE id IN (2, 4, 6)",
        "DELETE FROM t WHERE ts >= '2024-03-31' AND ts < '2024-04-01'",
        "DELETE FROM t WHERE ts::date = '2024-01-01'",
        """MERGE INTO t
            USING (VALUES (TIMESTAMP '2024-07-01 00:30'), (TIMESTAMP '2024-07-02 00:30')) AS s(at)
            ON t.ts = s.at
            WHEN MATCHED THEN UPDATE SET wall = t.ts
            WHEN NOT MATCHED THEN INSERT (id, ts) VALUES (300, s.at)""",
        "CREATE TABLE u AS SELECT id, ts, date_trunc('day', ts) AS midnight FROM t",
    )
    zoned.prepare("SET TIME ZONE 'UTC'")
    zoned.succeed(EVERYTHING, "SELECT * FROM u ORDER BY id")
    zoned.succeed(*matching("ts >= '2024-06-30' AND ts < '2024-07-01'"))


def test_a_prepared_query_follows_a_change_of_zone(twins):
    query = "SELECT extract(hour FROM TIMESTAMPTZ '2024-07-01 12:00:00+00')::int"
    for zone, hour in [("Asia/Tokyo", 21), ("Europe/Berlin", 14)]:
        twins.ours.execute(f"SET TIME ZONE '{zone}'")
        assert twins.ours.execute(query, prepare=True).fetchall() == [(hour,)]


def test_maintenance_takes_its_times_in_utc(lake, server):
    lake.sql("CREATE TABLE db.t AS SELECT 1 AS id", "INSERT INTO db.t VALUES (2)")
    newest = lake.table().current_snapshot().timestamp_ms
    cutoff = datetime.fromtimestamp(newest / 1000, UTC).replace(tzinfo=None)
    # Read as a time in Tokyo, the cut-off would be hours before either snapshot.
    with connect(server, options="-c TimeZone=Asia/Tokyo") as connection:
        connection.execute(f"VACUUM TABLE db.t OLDER_THAN '{cutoff}'")
        assert column(connection, "SELECT count(*) FROM db.t.snapshots") == [1]
