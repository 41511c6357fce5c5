"""Amazon's services on loopback: moto for S3 and Glue, and an STS whose keys are leases."""

import json
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from testbed import daemon
from testbed.leases import Lease, Leases
from testbed.proxy import Forward
from testbed.s3 import S3
from testbed.web import Request, Response

GLUE_PAGE_SIZE = 2


@contextmanager
def start_moto() -> Iterator[S3]:
    """It takes any keys, and checks no signature."""
    [port] = daemon.free_ports(1)
    moto = S3(f"http://127.0.0.1:{port}", "AKIATESTBED", "secret-of-the-testbed")
    command = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"]
    environment = {"AWS_EC2_METADATA_DISABLED": "true"}
    with (
        tempfile.TemporaryDirectory() as folder,
        daemon.run(command, Path(folder), moto.client.list_buckets, environment),
    ):
        yield moto


def glue_error(kind: str, status: int = 400) -> Response:
    return Response.of_json({"__type": kind, "Message": kind}, status)


class StrictGlue:
    """A rule for a proxy to moto. It adds what Glue has and moto lacks: versions and pages."""

    def __init__(self) -> None:
        self._updating = threading.Lock()

    def __call__(self, request: Request, forward: Forward) -> Response:
        match request.headers["x-amz-target"]:
            case "AWSGlue.UpdateTable":
                with self._updating:
                    return _updated(request, forward)
            case "AWSGlue.GetTables":
                return _page(request, forward(request), "TableList")
            case "AWSGlue.GetDatabases":
                return _page(request, forward(request), "DatabaseList")
        return forward(request)


def _updated(request: Request, forward: Forward) -> Response:
    wanted = request.json
    body = json.dumps(wanted | {"Name": wanted["TableInput"]["Name"]}).encode()
    found = forward(request.with_body(body, {"x-amz-target": "AWSGlue.GetTable"}))
    if found.status != 200:
        return found
    version = json.loads(found.body)["Table"]["VersionId"]
    if wanted.get("VersionId", version) != version:
        return glue_error("ConcurrentModificationException")
    return forward(request)


def _page(request: Request, whole: Response, key: str) -> Response:
    if whole.status != 200:
        return whole
    items = json.loads(whole.body)[key]
    start = int(request.json.get("NextToken", 0))
    end = start + GLUE_PAGE_SIZE
    following = {"NextToken": str(end)} if end < len(items) else {}
    return Response.of_json({key: items[start:end]} | following)


class Sts:
    """Answers AssumeRole and AssumeRoleWithWebIdentity, whoever asks."""

    def __init__(self, keys: Leases) -> None:
        self.keys = keys
        self.requests: list[Request] = []

    def __call__(self, request: Request) -> Response:
        self.requests.append(request)
        action, lease = request.form["Action"], self.keys.issue()
        user = f"<Arn>{request.form['RoleArn']}</Arn><AssumedRoleId>id</AssumedRoleId>"
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in as_aws(lease).items())
        result = f"<Credentials>{fields}</Credentials><AssumedRoleUser>{user}</AssumedRoleUser>"
        body = f"<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"
        return Response(200, body.encode(), {"content-type": "text/xml"})


def as_aws(lease: Lease) -> dict[str, str]:
    return {
        "AccessKeyId": lease.id,
        "SecretAccessKey": lease.secret,
        "SessionToken": lease.token,
        "Expiration": f"{datetime.fromtimestamp(lease.expires_at, UTC):%FT%TZ}",
    }
