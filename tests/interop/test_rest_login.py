"""Bearer tokens, OAuth2 and SigV4 at the REST catalog."""

import pytest

from samples import EVENT_COLUMNS, insert_events
from testbed.proxy import after, answer
from testbed.sigv4 import is_signed_with, signature_of
from testbed.web import listen

pytest_plugins = ["staging"]

SECRET = "s3cr:et&+=/ %41"


@pytest.fixture
def lake(rest_lake):
    rest_lake.append([1])
    rest_lake.service.login.required = True
    rest_lake.service.login.clients["robot"] = SECRET
    return rest_lake


@pytest.fixture
def login(lake):
    lake.properties["credential"] = f"robot:{SECRET}"
    return lake.service.login


def test_a_bearer_token_goes_with_every_request(lake):
    lake.properties["token"] = lake.service.login.tokens.issue().token
    lake.sql(insert_events([2]))
    lake.assert_holds([1, 2])
    assert lake.service.login.refused == []


@pytest.mark.parametrize(
    ("given", "setting"),
    [({}, "token"), ({"token": "wrong"}, "token"), ({"credential": "robot:wrong"}, "credential")],
)
def test_a_refusal_names_the_catalog_and_the_setting(lake, given, setting):
    lake.properties |= given
    error = lake.error("SELECT * FROM db.t")
    assert "lake" in error
    assert setting in error
    assert len(lake.proxy.requests) <= 2


def test_client_credentials_buy_one_token(lake, login):
    lake.sql(insert_events([2]), "SELECT * FROM db.t", "SHOW NAMESPACES")
    assert [token.scope for token in login.tokens.issued] == ["catalog"]
    assert login.refused == []


def test_tokens_can_come_from_another_server(lake, login):
    requests = []

    def grant(request):
        requests.append(request)
        return login.grant(request)

    wanted = {"scope": "PRINCIPAL_ROLE:ALL x", "audience": "lakes", "resource": "urn:lake"}
    with listen(grant) as url:
        lake.properties |= wanted | {"oauth2-server-uri": f"{url}/realm/token?tenant=7"}
        assert lake.ids("bergsql") == [1]
    [request] = requests
    assert request.target == "/realm/token?tenant=7"
    assert wanted.items() <= request.form.items()
    assert lake.proxy.seen("oauth") == []


def test_a_token_is_renewed_before_it_is_refused(lake, login):
    login.tokens.lifetime = 2

    def slow(request, forward):
        response = forward(request)
        login.tokens.outlive()
        return response

    lake.proxy.on(lake.loading, slow)
    lake.sql(insert_events([2]))
    assert login.refused == []
    lake.assert_holds([1, 2])


@pytest.mark.parametrize("status", [401, 419])
def test_a_token_that_is_revoked_before_a_commit_is_replaced(lake, login, status):
    login.expired_status = status
    lake.proxy.on(lake.commit, after(login.tokens.revoke))
    lake.sql(insert_events([2]))
    assert len(login.refused) == 1
    lake.assert_holds([1, 2])


def test_a_client_that_is_revoked_gives_up(lake, login):
    lake.proxy.on(lake.commit, after(lambda: (login.tokens.revoke(), login.clients.clear())))
    with lake.unchanged():
        assert "credential" in lake.error(insert_events([2]))


def test_a_busy_token_server_is_asked_again(lake, login):
    lake.proxy.on("oauth/tokens", answer(503), times=2)
    assert lake.ids("bergsql") == [1]


def test_a_token_that_comes_with_a_table_is_used_for_that_table_alone(lake, login):
    lake.append([1], name="db.u")
    lake.service.table_config["db", "t"] = {"token": (own := login.tokens.issue().token)}
    lake.sql(insert_events([2]), insert_events([2], "db.u"))
    used = [own in commit.headers["authorization"] for commit in lake.proxy.seen(lake.commit)]
    assert used == [True, False]


@pytest.mark.parametrize(
    ("keys", "service", "prefix"),
    [("rest", "s3tables", "arn%3Aaws%3As3tables%3A1%3Abucket%2Flake"), ("client", None, "c/123")],
)
def test_signatures_are_those_of_botocore(rest_lake, keys, service, prefix):
    lake = rest_lake
    lake.service.prefix = lake.service.overrides["prefix"] = prefix
    lake.service.page_size = 1
    lake.properties |= {
        "warehouse": "arn:aws:s3tables:1:bucket/a lake~*",
        "header.X-Tenant": "two  spaces",
        "rest.sigv4-enabled": "true",
        "rest.signing-region": "eu-north-1",
        f"{keys}.access-key-id": "AKIAROBOT",
        f"{keys}.secret-access-key": "the/secret+key",
        f"{keys}.session-token": "the/session+token=",
    } | ({"rest.signing-name": service} if service else {})
    namespace = 'db."a b/ü+%~*"'
    lake.sql(
        f"CREATE NAMESPACE {namespace}",
        f'CREATE TABLE {namespace}."t:1" {EVENT_COLUMNS}',
        insert_events([1], f'{namespace}."t:1"'),
        "SHOW NAMESPACES",
        f"SHOW TABLES IN {namespace}",
        f'DROP TABLE {namespace}."t:1"',
    )
    assert lake.proxy.seen("parent=db%1F")
    for request in lake.proxy.requests:
        signature = signature_of(request)
        assert (signature.key_id, signature.region) == ("AKIAROBOT", "eu-north-1")
        assert signature.service == (service or "execute-api")
        assert request.headers["x-amz-security-token"] == "the/session+token="
        assert is_signed_with(request, "the/secret+key"), request.line
        assert not is_signed_with(request, "another key")
