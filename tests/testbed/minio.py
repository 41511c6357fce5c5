"""MinIO on a loopback port, with one empty bucket."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from testbed import daemon
from testbed.s3 import BUCKET, S3


@dataclass(frozen=True)
class Minio(S3):
    @property
    def properties(self) -> dict[str, str]:
        """With a `uri` added, those of a catalog."""
        return {"warehouse": f"s3://{BUCKET}/warehouse", **self.storage_properties}


@contextmanager
def start() -> Iterator[Minio]:
    [port] = daemon.free_ports(1)
    minio = Minio(f"http://127.0.0.1:{port}", "testbed", secrets.token_hex(16))
    command = [daemon.program("minio"), "server", "--quiet", f"--address=127.0.0.1:{port}", "data"]
    environment = {
        "MINIO_ROOT_USER": minio.access_key,
        "MINIO_ROOT_PASSWORD": minio.secret_key,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        daemon.run(command, Path(folder), minio.client.list_buckets, environment),
    ):
        minio.client.create_bucket(Bucket=BUCKET)
        yield minio
