"""A catalog on object storage, open in bergsql and PyIceberg at once."""

from __future__ import annotations

import io
import secrets
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog, load_catalog

from lake import Lake
from testbed import azurite, gcs, minio, postgres, seaweedfs
from testbed.bergsql import Bergsql
from testbed.postgres import Postgres
from testbed.s3 import BUCKET, REGION, S3
from testbed.spark import open_jdbc_spark
from testbed.warehouse import CATALOG, database, live_files
from values import Row

KINDS = ("seaweedfs", "minio", "gcs", "azure")
# SeaweedFS's catalog cannot rename or register, and its table buckets take only some file names.
ON_SQL_CATALOGS = KINDS[1:]
BOTH = ("bergsql", "pyiceberg")

COMPACT = "OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)"
EXPIRE = "VACUUM TABLE db.t EXPIRE SNAPSHOTS OLDER_THAN now() RETAIN_LAST 1"
REMOVE_ORPHANS = "VACUUM TABLE db.t REMOVE ORPHAN FILES OLDER_THAN now() ALLOW_RECENT = true"

Store = S3 | gcs.Gcs | azurite.Azurite


class Lakehouse(Lake):
    """Unlike a `Lake`, it has no folder on disk, and only `Services.with_spark` gives it Spark."""

    def __init__(
        self,
        binary: Path,
        store: Store,
        ours: Mapping[str, str],
        pyicebergs: Mapping[str, str],
        elsewhere: str,
    ) -> None:
        self.bergsql = Bergsql(binary, properties=ours)
        self.store = store
        # An unused location in the same store, outside the warehouse.
        self.elsewhere = elsewhere
        self._pyicebergs = pyicebergs

    @cached_property
    def catalog(self) -> Catalog:
        return self.open_catalog()

    def open_catalog(self, name: str = CATALOG) -> Catalog:
        return load_catalog(name, **self._pyicebergs)

    def objects(self, folder: str) -> set[str]:
        """As a client other than bergsql lists them."""
        return set(self.store.list(f"{folder}/"))

    def stored(self, name: str = "db.t") -> set[str]:
        return self.objects(self.table(name).location())

    def live(self, name: str = "db.t") -> set[str]:
        return {file.file_path for file in live_files(self.table(name))}

    def put_parquet(self, location: str, rows: pa.Table) -> None:
        content = io.BytesIO()
        pq.write_table(rows, content)
        self.store.put(location, content.getvalue())

    def assert_read(self, expected: pa.Table | list[Row], name: str = "db.t") -> None:
        self.assert_rows(expected, name, BOTH)

    def assert_read_ids(self, expected: Iterable[int], name: str = "db.t") -> None:
        self.assert_ids(expected, name, BOTH)


class Services:
    """Starts each server when it is first needed. The tests share them, but not their catalogs."""

    def __init__(self, binary: Path, running: ExitStack) -> None:
        self._binary, self._running = binary, running

    @cached_property
    def minio(self) -> minio.Minio:
        return self._running.enter_context(minio.start())

    @cached_property
    def postgres(self) -> Postgres:
        return self._running.enter_context(postgres.start())

    @cached_property
    def seaweedfs(self) -> seaweedfs.Seaweedfs:
        server = self._running.enter_context(seaweedfs.start())
        return self._running.enter_context(seaweedfs.one_request_at_a_time(server))

    @cached_property
    def gcs(self) -> gcs.Gcs:
        return self._running.enter_context(gcs.start())

    @cached_property
    def azure(self) -> azurite.Azurite:
        return self._running.enter_context(azurite.start())

    def new_lakehouse(self, kind: str) -> Lakehouse:
        """With the namespace `db`."""
        if kind == "seaweedfs":
            house = self._on_seaweedfs()
        elif kind == "minio":
            house = self.on_minio(self.postgres.new_database())
        else:
            house = self._on_emulator(self.gcs if kind == "gcs" else self.azure)
        house.catalog.create_namespace("db")
        return house

    def on_minio(self, catalog: Postgres) -> Lakehouse:
        root = f"s3://{BUCKET}/{secrets.token_hex(4)}"
        shared = catalog.properties | self.minio.properties | {"warehouse": f"{root}/warehouse"}
        return Lakehouse(self._binary, self.minio, shared, shared, f"{root}/elsewhere")

    def with_spark(self, schema_version: str = "V1") -> Lakehouse:
        """On MinIO and an empty database, so the first engine to use it lays the catalog out."""
        catalog = self.postgres.new_database()
        house = self.on_minio(catalog)
        house.spark = open_jdbc_spark(
            {
                **catalog.jdbc_properties,
                **self.minio.storage_properties,
                "warehouse": house.bergsql.properties["warehouse"],
                "jdbc.schema-version": schema_version,
                "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
                "s3.path-style-access": "true",
                "client.region": REGION,
            }
        )
        return house

    def _on_seaweedfs(self) -> Lakehouse:
        server = self.seaweedfs.new_table_bucket()
        elsewhere = f"s3://{seaweedfs.PLAIN_BUCKET}/{server.table_bucket}"
        return Lakehouse(self._binary, server, server.properties, server.properties, elsewhere)

    def _on_emulator(self, store: gcs.Gcs | azurite.Azurite) -> Lakehouse:
        folder = Path(self._running.enter_context(tempfile.TemporaryDirectory()))
        root = f"{store.root}/{secrets.token_hex(4)}"
        catalog = {"uri": f"sqlite:///{database(folder)}", "warehouse": f"{root}/warehouse"}
        ours, theirs = catalog | store.storage_properties, catalog | store.pyiceberg_properties
        house = Lakehouse(self._binary, store, ours, theirs, f"{root}/elsewhere")
        # If bergsql overlooked its keys, it would ask the cloud's metadata service for others.
        host = urlsplit(store.endpoint).netloc
        stay_here = {
            "AZURE_MSI_ENDPOINT": store.endpoint,
            "GCE_METADATA_HOST": host,
            "GCE_METADATA_IP": host,
        }
        house.bergsql = replace(house.bergsql, environment=stay_here)
        return house
