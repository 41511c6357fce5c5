"""gcp-storage-emulator on a loopback port, with one empty bucket.

PyIceberg uses the emulator's JSON API. bergsql uses the XML API, which `gcs_xml` adds.
"""

import secrets
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gcp_storage_emulator.server import create_server

from testbed import ROOT, daemon, web
from testbed.gcs_xml import JsonApi, XmlApi

BUCKET = "lake"


@dataclass(frozen=True)
class Gcs:
    endpoint: str
    token: str

    @property
    def root(self) -> str:
        return f"gs://{BUCKET}"

    @property
    def storage_properties(self) -> dict[str, str]:
        return {"gcs.service.host": self.endpoint, "gcs.oauth2.token": self.token}

    @property
    def pyiceberg_properties(self) -> dict[str, str]:
        # Arrow takes no token without an expiry. This is in the year 2100.
        return self.storage_properties | {"gcs.oauth2.token-expires-at": "4102444800000"}

    def list(self, prefix: str) -> dict[str, int]:
        """The size of each object whose location starts with `prefix`."""
        objects = JsonApi(self.endpoint).list(BUCKET, prefix.removeprefix(f"{self.root}/"))
        return {f"{self.root}/{found['name']}": int(found["size"]) for found in objects}

    def put(self, location: str, content: bytes) -> None:
        JsonApi(self.endpoint).put(BUCKET, location.removeprefix(f"{self.root}/"), content)


@contextmanager
def start() -> Iterator[Gcs]:
    """In a process of its own, since Arrow makes some requests while it holds the GIL."""
    token = secrets.token_hex(16)
    command = [sys.executable, "-m", __name__, token]
    with tempfile.TemporaryDirectory() as name:
        announced = Path(name, "endpoint")
        with daemon.run(command, Path(name), announced.read_text, {"PYTHONPATH": f"{ROOT}/tests"}):
            yield Gcs(announced.read_text(), token)


def _serve(token: str) -> None:
    [port] = daemon.free_ports(1)
    create_server("127.0.0.1", port, in_memory=True, default_bucket=BUCKET).start()
    json_api = JsonApi(f"http://127.0.0.1:{port}")
    xml_api = XmlApi(json_api, token)

    def answer(request: web.Request) -> web.Response:
        return (json_api if "/storage/v1/" in request.path else xml_api).answer(request)

    with web.listen(answer) as endpoint:
        Path("endpoint").write_text(endpoint)
        signal.pause()


if __name__ == "__main__":
    _serve(sys.argv[1])
