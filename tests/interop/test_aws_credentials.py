"""Each link of the AWS credential chain. S3 admits only the keys that the link has handed out."""

import json

import pytest

from samples import insert_events
from staging import MANIFEST_LIST
from testbed.aws import Sts, as_aws
from testbed.leases import Leases
from testbed.proxy import after
from testbed.sigv4 import LeaseGate, is_signed_with, signature_of
from testbed.web import Response, listen

pytest_plugins = ["staging"]

ROLE = "arn:aws:iam::123456789012:role/keeper"
BASE = "aws_access_key_id = AKIABASE\naws_secret_access_key = base-secret\n"


@pytest.fixture
def keys():
    return Leases()


@pytest.fixture
def sts(keys):
    return Sts(keys)


@pytest.fixture
def lake(s3_lake, keys, sts):
    lake = s3_lake
    lake.append([1], [2])
    lake.forget_keys()
    lake.storage.gate = gate = LeaseGate(keys)
    with listen(sts) as url:
        lake.environment |= {"AWS_ENDPOINT_URL_STS": url, "AWS_REGION": "us-east-1"}
        yield lake
    assert gate.refused == []


@pytest.fixture
def configure(lake, tmp_path):
    def write(text):
        (tmp_path / "config").write_text(text)
        lake.environment["AWS_CONFIG_FILE"] = str(tmp_path / "config")

    return write


def profile(name, lease):
    lines = f"aws_access_key_id = {lease.id}\naws_secret_access_key = {lease.secret}\n"
    return f"[profile {name}]\n{lines}aws_session_token = {lease.token}\n"


def variables(lease):
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    return dict(zip(names, (lease.id, lease.secret, lease.token), strict=True))


def assert_works(lake):
    assert len(lake.sql(insert_events([3]), "SELECT id FROM db.t")) == 3


def test_the_environment_gives_keys_and_region(lake, keys):
    del lake.properties["s3.region"]
    lake.environment |= variables(keys.issue()) | {"AWS_REGION": "ap-south-1"}
    assert_works(lake)
    assert {signature_of(request).region for request in lake.storage.requests} == {"ap-south-1"}


@pytest.mark.parametrize("group", ["s3", "client"])
def test_settings_win_over_the_environment(lake, keys, group):
    lease = keys.issue()
    lake.environment |= variables(keys.issue("nothing"))
    lake.properties |= {
        f"{group}.access-key-id": lease.id,
        f"{group}.secret-access-key": lease.secret,
        f"{group}.session-token": lease.token,
    }
    assert_works(lake)


def test_the_environment_names_a_profile(lake, keys, configure):
    configure(profile("default", keys.issue("nothing")) + profile("work", keys.issue()))
    lake.environment["AWS_PROFILE"] = "work"
    assert_works(lake)


def test_a_profile_in_the_settings_wins_over_keys_in_the_environment(lake, keys, configure):
    configure(profile("work", keys.issue()) + "region = sa-east-1\n")
    del lake.properties["s3.region"], lake.environment["AWS_REGION"]
    lake.environment |= variables(keys.issue("nothing"))
    lake.properties["client.profile-name"] = "work"
    assert_works(lake)
    assert {signature_of(request).region for request in lake.storage.requests} == {"sa-east-1"}


def test_a_profile_runs_a_program(lake, keys, configure, tmp_path):
    (tmp_path / "keys").write_text(json.dumps({"Version": 1} | as_aws(keys.issue())))
    configure(f"[default]\ncredential_process = cat {tmp_path}/keys\n")
    assert_works(lake)


def test_a_profile_assumes_a_role(lake, sts, configure):
    configure(f"[default]\nrole_arn = {ROLE}\nsource_profile = base\n[profile base]\n{BASE}")
    assert_works(lake)
    [request] = sts.requests
    assert request.form["RoleArn"] == ROLE
    assert is_signed_with(request, "base-secret")


def test_a_container_agent_gives_keys(lake, keys):
    def agent(request):
        found = as_aws(keys.issue())
        return Response.of_json(found | {"Token": found["SessionToken"]})

    with listen(agent) as url:
        lake.environment["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{url}/keys"
        assert_works(lake)


def test_a_web_identity_is_read_again_in_the_middle_of_a_job(lake, keys, sts, tmp_path):
    token = tmp_path / "token"
    token.write_text("first")
    lake.environment |= {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": str(token)}
    keys.lifetime = 2
    lake.storage.on(MANIFEST_LIST, after(lambda: (token.write_text("second"), keys.outlive())))
    lake.sql("OPTIMIZE TABLE db.t (REWRITE_ALL true)")
    first, *_, last = (request.form["WebIdentityToken"] for request in sts.requests)
    assert (first, last) == ("first", "second")


def test_a_role_in_the_settings_is_assumed_again_in_the_middle_of_a_job(lake, keys, sts):
    lake.properties |= {
        "client.access-key-id": "AKIABASE",
        "client.secret-access-key": "base-secret",
        "client.assume-role.arn": ROLE,
        "client.assume-role.external-id": "outsider",
        "client.assume-role.session-name": "nightly",
    }
    keys.lifetime = 2
    lake.storage.on(MANIFEST_LIST, after(keys.outlive))
    lake.sql("OPTIMIZE TABLE db.t (REWRITE_ALL true)")
    assert len(sts.requests) >= 2
    wanted = {"RoleArn": ROLE, "ExternalId": "outsider", "RoleSessionName": "nightly"}
    for request in sts.requests:
        assert wanted.items() <= request.form.items()
        assert is_signed_with(request, "base-secret")


def test_a_role_that_cannot_be_assumed_is_named(lake, keys):
    denial = b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
    lake.properties["client.assume-role.arn"] = ROLE
    with listen(lambda _: Response(403, denial)) as url:
        lake.environment |= variables(keys.issue()) | {"AWS_ENDPOINT_URL_STS": url}
        assert "client.assume-role.arn" in lake.error("SELECT * FROM db.t")
    assert lake.storage.requests == []


def test_having_no_keys_names_the_setting(lake):
    assert "s3.access-key-id" in lake.error("SELECT * FROM db.t")
    assert lake.storage.requests == []


def test_anonymous_requests_are_not_signed(s3_lake):
    lake = s3_lake
    lake.append([1])
    for location in lake.objects():
        bucket, key = location.removeprefix("s3://").split("/", 1)
        lake.s3.client.put_object_acl(Bucket=bucket, Key=key, ACL="public-read")
    lake.forget_keys()
    lake.properties["s3.anonymous"] = "true"
    assert lake.ids("bergsql") == [1]
    assert not any("authorization" in request.headers for request in lake.storage.requests)


def test_glue_uses_the_chain_too(glue_lake, keys):
    lake, lease = glue_lake, keys.issue()
    del lake.properties["glue.access-key-id"], lake.properties["glue.secret-access-key"]
    lake.environment |= variables(lease)
    lake.sql("SHOW NAMESPACES")
    assert {is_signed_with(request, lease.secret) for request in lake.proxy.requests} == {True}
