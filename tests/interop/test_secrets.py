"""No secret reaches a log, an error, EXPLAIN or SHOW, even when a server repeats it."""

import base64
import json
import re
from contextlib import suppress
from urllib.parse import quote

import pytest

from samples import insert_events
from staging import SHORT_WAITS
from testbed.aws import Sts
from testbed.bergsql import Bergsql, StatementError
from testbed.leases import Leases
from testbed.proxy import ALWAYS
from testbed.rest.access import Vending
from testbed.sigv4 import s3_error
from testbed.web import Response, listen

pytest_plugins = ["staging"]

SECRET = "Hush+hush/0123456789"
WORK = (
    insert_events([2]),
    "EXPLAIN VERBOSE SELECT * FROM db.t",
    "EXPLAIN ANALYZE SELECT * FROM db.t",
    "EXPLAIN OPTIMIZE TABLE db.t (REWRITE_ALL true)",
    "SHOW CATALOGS",
    "SHOW CREATE TABLE db.t",
    "SHOW TBLPROPERTIES db.t",
    "SHOW ALL",
)


def everything_shown(lake):
    """The results of the work, its log at the most talkative level, and an error."""
    lake.options = ("--log-level", "trace")
    log = lake.error(*WORK, "SELECT * FROM db.last")
    assert "db.last" in log
    return log + str(lake.sql(*WORK))


def assert_hidden(text, *secrets, leases=()):
    for secret in [*secrets, *(part for lease in leases for part in (lease.secret, lease.token))]:
        for spelling in (secret, quote(secret, safe="")):
            assert spelling not in text


def echo(status, wrap):
    def fault(request, forward):
        repeated = " ".join([*request.headers.values(), request.body[:200].decode("latin-1")])
        words = [word for word in repeated.split() if len(word) > 15 and "Signed" not in word]
        return Response(status, wrap(f"Echo {' '.join(words)}").encode())

    return fault


def rest_error(message):
    return json.dumps({"error": {"message": message, "type": "Echo", "code": 400}})


def test_oauth_and_vended_keys(rest_s3_lake):
    lake, service = rest_s3_lake, rest_s3_lake.service
    lake.append([1])
    service.login.required, service.login.clients["robot"] = True, SECRET
    service.vending = Vending({})
    lake.properties |= {"credential": f"robot:{SECRET}", "header.X-Api-Key": "key-in-a-header"}
    shown = everything_shown(lake)
    leases = service.login.tokens.issued + service.vending.keys.issued
    assert_hidden(shown, SECRET, "key-in-a-header", lake.s3.secret_key, leases=leases)
    assert_hidden(str(service.store.tables), SECRET, lake.s3.secret_key, leases=leases)


def test_keys_from_the_aws_chain(glue_s3_lake, tmp_path):
    lake, keys = glue_s3_lake, Leases()
    lake.append([1])
    lake.forget_keys()
    encryption_key = base64.b64encode(bytes(range(32))).decode()
    lake.properties |= {"s3.sse.type": "custom", "s3.sse.key": encryption_key}
    lake.properties["glue.session-token"] = "session-at-glue"
    (tmp_path / "token").write_text(SECRET)
    with listen(Sts(keys)) as url:
        lake.environment |= {
            "AWS_ENDPOINT_URL_STS": url,
            "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/keeper",
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"),
            "RUST_LOG": "trace",
        }
        shown = everything_shown(lake)
    assert keys.issued
    ours = (SECRET, encryption_key, "session-at-glue", lake.s3.secret_key)
    assert_hidden(shown, *ours, leases=keys.issued)


@pytest.mark.parametrize(
    ("setting", "value", "step"),
    [
        ("token", SECRET, "GET .*/tables/t"),
        ("header.X-Api-Key", SECRET, "GET .*/tables/t"),
        ("credential", f"robot:{SECRET}", "/oauth/tokens"),
        ("credential", f"robot:{SECRET}", "GET .*/tables/t"),
    ],
)
def test_a_catalog_that_repeats_the_request(rest_lake, setting, value, step):
    lake, login = rest_lake, rest_lake.service.login
    lake.append()
    login.clients["robot"] = SECRET
    lake.properties[setting] = value
    lake.options = ("--log-level", "trace")
    lake.proxy.on(step, echo(503, str))
    lake.proxy.on(step, echo(400, rest_error))
    error = lake.error("SELECT * FROM db.t")
    assert re.search(r"Echo.*\*\*\*", error)
    basic = base64.b64encode(value.encode()).decode()
    assert_hidden(error, SECRET, basic, leases=login.tokens.issued)


def test_a_store_that_repeats_the_request(rest_s3_lake):
    lake = rest_s3_lake
    lake.append([1])
    lake.service.vending = Vending({})
    lake.options = ("--log-level", "trace")
    lake.storage.on("", echo(503, str))
    lake.storage.on("", echo(403, lambda text: s3_error("SignatureDoesNotMatch", text)), ALWAYS)
    error = lake.error("SELECT * FROM db.t")
    assert re.search(r"Echo.*\*\*\*", error)
    assert_hidden(error, leases=lake.service.vending.keys.issued)


def test_an_answer_that_cannot_be_parsed_is_not_quoted(rest_lake):
    lake = rest_lake
    lake.properties["credential"] = "robot:secret"
    lake.proxy.on("/oauth/tokens", lambda *_: Response.of_json(f"access_token={SECRET}"))
    assert_hidden(lake.error("SELECT * FROM db.t"), SECRET)


@pytest.mark.parametrize(
    "settings",
    [
        {"uri": "postgresql://user:{secret}@{address}/db"},
        {"uri": "jdbc:postgresql://{address}/db?user=u&password={secret}"},
        {"uri": "postgresql://user:{secret}@{address}:no-port/db"},
        {"uri": "mysql://user:{secret}@{address}/db"},
        {"uri": "http://user:{secret}@{address}"},
        {"uri": "http://{address}", "token": "{secret}\n\x01"},
        {"uri": "http://{address}", "tokn": "{secret}"},
    ],
    ids=lambda settings: " ".join(settings.values()).encode("unicode_escape").decode(),
)
def test_settings_that_do_not_work(binary, tmp_path, dead_address, settings):
    fill = {"secret": quote(SECRET, safe=""), "address": dead_address}
    properties = {key: value.format(**fill) for key, value in settings.items()}
    properties |= SHORT_WAITS | {"warehouse": str(tmp_path)}
    bergsql = Bergsql(binary, options=("--log-level", "trace"), properties=properties)
    with pytest.raises(StatementError) as failure:
        bergsql.sql("SHOW NAMESPACES")
    assert_hidden(str(failure.value), SECRET)
    with suppress(StatementError):
        assert_hidden(str(bergsql.sql("SHOW CATALOGS")), SECRET)


def test_a_config_file_that_does_not_parse(binary, tmp_path):
    (tmp_path / "config").write_text(f'[catalog.lake]\ntoken = "{SECRET}\n')
    with pytest.raises(StatementError, match=r"(line |config:)2\b") as failure:
        Bergsql(binary, config=tmp_path / "config").sql("SELECT 1")
    assert_hidden(str(failure.value), SECRET)
