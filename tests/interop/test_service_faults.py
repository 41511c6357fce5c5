"""Services that stumble, hang or are not there, and settings that are wrong."""

import pytest

from samples import insert_events
from testbed import minio
from testbed.proxy import ALWAYS, answer, cut_short, drop
from testbed.sigv4 import s3_error
from testbed.web import Response

pytest_plugins = ["staging"]

QUERY = "SELECT * FROM db.t"
SETTINGS = {"rest": "uri", "glue": "glue.endpoint", "s3": "s3.endpoint"}


@pytest.fixture(params=SETTINGS)
def service(request):
    """A lake, the proxy to one of its services, and the setting that names that service."""
    lake = request.getfixturevalue(f"{request.param}_lake")
    lake.append([1])
    return lake, lake.storage if lake.s3 else lake.proxy, SETTINGS[request.param]


def test_reads_outlast_passing_faults(service):
    lake, proxy, _ = service
    for fault in (answer(503), drop, answer(429), cut_short, answer(500)):
        proxy.on("", fault)
    assert lake.ids("bergsql") == [1]


@pytest.mark.parametrize("retries", [0, 3])
def test_retries_end_where_the_setting_says(service, retries):
    lake, proxy, _ = service
    lake.properties["network.retries"] = str(retries)
    proxy.on("", answer(503), ALWAYS)
    error = lake.error(QUERY)
    assert "503" in error
    assert proxy.url.removeprefix("http://") in error
    assert len(proxy.requests) == 1 + retries


def test_a_dead_service_is_named(service, dead_address):
    lake, _, setting = service
    lake.properties[setting] = f"http://{dead_address}"
    error = lake.error(QUERY)
    assert dead_address in error
    assert setting in error


def test_a_service_that_hangs_is_named(service):
    lake, proxy, _ = service
    lake.properties |= {"network.timeout-ms": "500", "network.retries": "1"}
    proxy.on("", proxy.hang, ALWAYS)
    error = lake.error(QUERY)
    assert proxy.url.removeprefix("http://") in error
    assert "network.timeout-ms" in error


def test_a_dead_catalog_does_not_stop_another(s3_lake, dead_address):
    lake = s3_lake
    lake.append([1])
    lake.properties |= {"catalog.far.uri": f"http://{dead_address}", "default-catalog": "lake"}
    assert lake.ids("bergsql") == [1]
    assert "catalog far" in lake.error("SELECT * FROM far.db.t")


def test_every_step_of_a_job_on_s3_outlasts_a_fault(s3_lake):
    lake = s3_lake
    lake.append([1], [2])
    for suffix in ("json", "avro", "parquet"):
        lake.storage.on(rf"GET .*\.{suffix}", cut_short)
    for step in ("GET .*parquet", "PUT .*parquet", "PUT .*avro", "list-type", r"\?delete"):
        lake.storage.on(step, drop)
        lake.storage.on(step, answer(503, s3_error("SlowDown")))
    _, expired, _ = lake.sql(
        "OPTIMIZE TABLE db.t (REWRITE_ALL true)",
        "VACUUM TABLE db.t OLDER_THAN now()",
        "VACUUM TABLE db.t REMOVE ORPHAN FILES",
    )
    assert expired["deleted_data_files_count"] == 2
    lake.assert_holds([1, 2])


@pytest.fixture(scope="module")
def real_s3():
    with minio.start() as server:
        yield server


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("s3.access-key-id", "nobody"),
        ("s3.secret-access-key", "not-the-secret"),
        ("warehouse", "s3://no-such-bucket/w"),
    ],
)
def test_what_minio_refuses_names_the_setting(s3_lake, real_s3, setting, value):
    s3_lake.properties |= real_s3.properties | {setting: value}
    assert setting in s3_lake.error("CREATE TABLE db.t AS SELECT 1 AS id")


@pytest.mark.parametrize(
    "refusal",
    [
        Response(301, s3_error("PermanentRedirect").encode(), {"x-amz-bucket-region": "eu-west-3"}),
        Response(
            400,
            b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-3</Region></Error>",
        ),
    ],
    ids=["301", "400"],
)
def test_a_wrong_region_is_named_with_the_right_one(s3_lake, refusal):
    s3_lake.append([1])
    s3_lake.storage.on("", lambda *_: refusal, ALWAYS)
    error = s3_lake.error(QUERY)
    assert "s3.region" in error
    assert "eu-west-3" in error


def test_an_endpoint_that_is_not_s3_is_named(s3_lake):
    s3_lake.append([1])
    s3_lake.storage.on("", answer(404, "<html>No such page</html>"), ALWAYS)
    assert "s3.endpoint" in s3_lake.error(QUERY)


def test_tls_to_a_plain_endpoint_is_named(s3_lake):
    s3_lake.append([1])
    s3_lake.properties["s3.endpoint"] = s3_lake.s3.endpoint.replace("http:", "https:")
    assert "s3.endpoint" in s3_lake.error(insert_events([2]))


def test_a_file_that_is_denied_is_not_taken_for_missing(s3_lake):
    """The remedy for a missing file would drop its rows."""
    s3_lake.append([1])
    s3_lake.storage.on(r"\.parquet", answer(403, s3_error("AccessDenied")), ALWAYS)
    assert "403" in s3_lake.error("CHECK TABLE db.t")
