"""Azurite, Microsoft's emulator of Blob Storage, on a loopback port with one empty container."""

import base64
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest
from azure.storage.blob import ContainerClient

from testbed import CACHE, daemon

PREFIX = CACHE / "azurite"
ACCOUNT = "testbed"
CONTAINER = "lake"


@dataclass(frozen=True)
class Azurite:
    endpoint: str
    key: str

    @property
    def root(self) -> str:
        return f"abfss://{CONTAINER}@{ACCOUNT}.dfs.core.windows.net"

    @property
    def connection_string(self) -> str:
        return (
            f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={self.key};"
            f"BlobEndpoint={self.endpoint};"
        )

    @property
    def storage_properties(self) -> dict[str, str]:
        return {
            "adls.endpoint": self.endpoint,
            "adls.account-name": ACCOUNT,
            "adls.account-key": self.key,
        }

    @property
    def pyiceberg_properties(self) -> dict[str, str]:
        return {"adls.connection-string": self.connection_string}

    @cached_property
    def client(self) -> ContainerClient:
        return ContainerClient.from_connection_string(self.connection_string, CONTAINER)

    def list(self, prefix: str) -> dict[str, int]:
        """The size of each blob whose location starts with `prefix`."""
        blobs = self.client.list_blobs(prefix.removeprefix(f"{self.root}/"))
        return {f"{self.root}/{blob.name}": blob.size for blob in blobs}

    def put(self, location: str, content: bytes) -> None:
        self.client.upload_blob(location.removeprefix(f"{self.root}/"), content, overwrite=True)


@contextmanager
def start() -> Iterator[Azurite]:
    node = shutil.which("node")
    if not node or not (PREFIX / "stamp").exists():
        pytest.skip("there is no Azurite: put npm on the PATH, then run tests/testbed/setup")
    [port] = daemon.free_ports(1)
    key = base64.b64encode(secrets.token_bytes(32)).decode()
    azurite = Azurite(f"http://127.0.0.1:{port}/{ACCOUNT}", key)
    command = [node, f"{PREFIX}/node_modules/.bin/azurite-blob", "--inMemoryPersistence"]
    command += ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--blobKeepAliveTimeout", "600"]
    command += ["--silent", "--disableTelemetry", "--skipApiVersionCheck"]
    with (
        tempfile.TemporaryDirectory() as folder,
        daemon.run(
            command,
            Path(folder),
            lambda: daemon.status_of(azurite.endpoint),
            {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{key}"},
        ),
    ):
        azurite.client.create_container()
        yield azurite
