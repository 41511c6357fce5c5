"""SeaweedFS on loopback ports: S3, and an Iceberg REST catalog on one table bucket."""

import json
import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from testbed import daemon, web
from testbed.proxy import Proxy
from testbed.s3 import BUCKET, REGION, S3

# Unlike a table bucket, it takes objects of any name.
PLAIN_BUCKET = "plain"
# Each has an HTTP port and a gRPC port.
SERVICES = ("master", "volume", "filer", "s3")


@dataclass(frozen=True)
class Seaweedfs(S3):
    catalog_uri: str
    table_bucket: str = BUCKET

    @property
    def properties(self) -> dict[str, str]:
        """Those of its catalog. PyIceberg takes them too."""
        return {
            "type": "rest",
            "uri": self.catalog_uri,
            "prefix": self.table_bucket,
            "warehouse": f"s3://{self.table_bucket}/",
            "rest.sigv4-enabled": "true",
            "rest.signing-name": "s3",
            "rest.signing-region": REGION,
            "client.region": REGION,
            "client.access-key-id": self.access_key,
            "client.secret-access-key": self.secret_key,
            **self.storage_properties,
        }

    def new_table_bucket(self) -> Seaweedfs:
        """Each has a catalog of its own."""
        name = f"lake-{secrets.token_hex(4)}"
        self.boto3_client("s3tables").create_table_bucket(name=name)
        return replace(self, table_bucket=name)


@contextmanager
def start() -> Iterator[Seaweedfs]:
    names = [f"{service}.{port}" for service in SERVICES for port in ("port", "port.grpc")]
    names.append("s3.port.iceberg")
    ports = dict(zip(names, daemon.free_ports(len(names)), strict=True))
    server = Seaweedfs(
        endpoint=f"http://127.0.0.1:{ports['s3.port']}",
        access_key="testbed",
        secret_key=secrets.token_hex(16),
        catalog_uri=f"http://127.0.0.1:{ports['s3.port.iceberg']}",
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        keys = {"accessKey": server.access_key, "secretKey": server.secret_key}
        identity = {"name": "testbed", "credentials": [keys], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 100,
            "filer.localSocket": folder / "filer.sock",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.localSocket": folder / "s3.sock",
            **ports,
        }
        command = [daemon.program("weed"), "server"]
        command += [f"-{option}={value}" for option, value in options.items()]
        # Else each bucket takes seven volumes.
        environment = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        try:
            with daemon.run(command, folder, lambda: _is_ready(server), environment):
                server.boto3_client("s3tables").create_table_bucket(name=BUCKET)
                yield server
        finally:
            # No option moves these sockets into the folder.
            for service in SERVICES:
                socket = f"seaweedfs-{service}-grpc-{ports[f'{service}.port.grpc']}.sock"
                Path("/tmp", socket).unlink(missing_ok=True)


@contextmanager
def one_request_at_a_time(server: Seaweedfs) -> Iterator[Seaweedfs]:
    """Queues the catalog's requests. Given two commits at once, it may accept both and keep one."""
    turn, catalog = threading.Lock(), Proxy(server.catalog_uri)

    def in_turn(request: web.Request) -> web.Response:
        with turn:
            return catalog.forward(request)

    with web.listen(in_turn) as uri:
        yield replace(server, catalog_uri=uri)


def _is_ready(server: Seaweedfs) -> bool:
    """S3 answers before it can store, and for 15 seconds the master gives out only one volume."""
    existing = [bucket["Name"] for bucket in server.client.list_buckets()["Buckets"]]
    for bucket in (PLAIN_BUCKET, "second"):
        if bucket not in existing:
            server.client.create_bucket(Bucket=bucket)
        server.put(f"s3://{bucket}/ready", b"ready")
        server.client.delete_object(Bucket=bucket, Key="ready")
    return daemon.status_of(f"{server.catalog_uri}/v1/config") < 500
