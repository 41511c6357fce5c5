"""gcp-storage-emulator on a loopback port, with one empty bucket.

PyIceberg uses the emulator's JSON API. bergsql uses the XML API, which `gcs_xml` adds.
"""

import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from testbed import daemon, web
from testbed.gcs_xml import JsonApi, XmlApi

BUCKET = "lake"


@dataclass(frozen=True)
class Gcs:
    endpoint: str
    token: str
    json_api: JsonApi

    @property
    def root(self) -> str:
        return f"gs://{BUCKET}"

    @property
    def storage_properties(self) -> dict[str, str]:
        return {"gcs.service.host": self.endpoint, "gcs.oauth2.token": self.token}

    @property
    def pyiceberg_properties(self) -> dict[str, str]:
        return {
            "gcs.service.host": f"http://127.0.0.1:{self.json_api.port}",
            "gcs.oauth2.token": self.token,
            # Arrow takes no token without an expiry. This is in the year 2100.
            "gcs.oauth2.token-expires-at": "4102444800000",
        }

    def list(self, prefix: str) -> dict[str, int]:
        """The size of each object whose location starts with `prefix`."""
        objects = self.json_api.list(BUCKET, prefix.removeprefix(f"{self.root}/"))
        return {f"{self.root}/{found['name']}": int(found["size"]) for found in objects}

    def put(self, location: str, content: bytes) -> None:
        self.json_api.put(BUCKET, location.removeprefix(f"{self.root}/"), content)


@contextmanager
def start() -> Iterator[Gcs]:
    [port] = daemon.free_ports(1)
    json_api, token = JsonApi(port), secrets.token_hex(16)
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--quiet", "--in-memory"]
    command += ["--host=127.0.0.1", f"--port={port}", f"--default-bucket={BUCKET}"]
    with (
        tempfile.TemporaryDirectory() as folder,
        daemon.run(command, Path(folder), lambda: json_api.list(BUCKET, "") == []),
        web.listen(XmlApi(json_api, token).answer) as endpoint,
    ):
        yield Gcs(endpoint, token, json_api)
