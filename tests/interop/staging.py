"""Lakes that bergsql reaches through a proxy, and PyIceberg directly.

Tests import this before they name it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import secrets
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.catalog.rest import RestCatalog as RestClient
from pyiceberg.catalog.sql import SqlCatalog

from lake import Lake
from samples import events
from testbed.aws import StrictGlue, start_moto
from testbed.bergsql import Bergsql, StatementError
from testbed.proxy import ALWAYS, Proxy, proxy_to
from testbed.rest.server import RestCatalog, rest_catalog
from testbed.s3 import REGION, S3

SHORT_WAITS = {"network.min-wait-ms": "1", "network.max-wait-ms": "20"}
MANIFEST_LIST = r"GET .*/snap-"


class Staged(Lake):
    """A test may change `properties` and `environment` between statements."""

    # In front of the catalog, with the patterns of a commit and of a table's loading.
    proxy: Proxy
    commit: str
    loading: str
    service: RestCatalog
    # In front of S3, if the tables are there.
    storage: Proxy
    s3: S3 | None = None

    def __init__(self, binary: Path, catalog: Catalog, properties: dict[str, str]) -> None:
        self.binary, self.catalog = binary, catalog
        self.properties = SHORT_WAITS | properties
        self.environment: dict[str, str] = {}
        self.options: tuple[str, ...] = ()
        catalog.create_namespace("db")

    @property
    def bergsql(self) -> Bergsql:
        return Bergsql(self.binary, None, self.options, self.properties, None, self.environment)

    def error(self, *statements: str) -> str:
        with pytest.raises(StatementError) as failure:
            self.sql(*statements)
        return str(failure.value)

    def assert_holds(self, ids: Iterable[int], name: str = "db.t") -> None:
        self.assert_ids(ids, name, engines=("bergsql", "pyiceberg"))

    def append(self, *batches: Iterable[int], name: str = "db.t") -> None:
        """PyIceberg commits each batch of events, to a table that it creates if need be."""
        # On Glue, `create_table_if_not_exists` would leave a stray metadata file.
        if not self.catalog.table_exists(name):
            self.catalog.create_table(name, events([]).schema)
        table = self.table(name)
        for ids in batches:
            table.append(events(ids))

    def objects(self, name: str = "db.t") -> set[str]:
        return set(self.s3.list(f"{self.table(name).location()}/"))

    def forget_keys(self) -> None:
        del self.properties["s3.access-key-id"], self.properties["s3.secret-access-key"]


def values(rows: list[dict], column: str) -> list:
    return sorted(row[column] for row in rows)


@pytest.fixture(scope="session")
def moto() -> Iterator[S3]:
    with start_moto() as moto:
        yield moto


@pytest.fixture
def dead_address() -> Iterator[str]:
    """A loopback port that is ours, and refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def rest_lake(binary: Path, tmp_path: Path) -> Iterator[Staged]:
    """The REST catalog, with local files."""
    with _behind_rest(binary, f"file://{tmp_path}/warehouse", {}) as lake:
        yield lake


@pytest.fixture
def rest_s3_lake(binary: Path, moto: S3) -> Iterator[Staged]:
    with (
        _behind_rest(binary, _new_warehouse(moto), moto.storage_properties) as lake,
        _on_s3(lake, moto),
    ):
        yield lake


@pytest.fixture
def s3_lake(binary: Path, moto: S3, tmp_path: Path) -> Iterator[Staged]:
    """A SQLite catalog, with files on S3."""
    properties = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": _new_warehouse(moto)}
    catalog = SqlCatalog("lake", **properties, **moto.storage_properties)
    with _on_s3(Staged(binary, catalog, properties), moto) as lake:
        yield lake


@pytest.fixture
def glue_lake(binary: Path, moto: S3, tmp_path: Path) -> Iterator[Staged]:
    """Glue, with local files."""
    with _behind_glue(binary, moto, f"file://{tmp_path}/warehouse") as lake:
        yield lake


@pytest.fixture
def glue_s3_lake(binary: Path, moto: S3) -> Iterator[Staged]:
    with _behind_glue(binary, moto, _new_warehouse(moto)) as lake, _on_s3(lake, moto):
        yield lake


def _new_warehouse(s3: S3) -> str:
    bucket = f"bucket-{secrets.token_hex(4)}"
    s3.client.create_bucket(Bucket=bucket)
    return f"s3://{bucket}/warehouse"


@contextmanager
def _on_s3(lake: Staged, s3: S3) -> Iterator[Staged]:
    with proxy_to(s3.endpoint) as lake.storage:
        lake.s3 = s3
        lake.properties |= s3.storage_properties | {"s3.endpoint": lake.storage.url}
        yield lake


@contextmanager
def _behind_rest(binary: Path, warehouse: str, storage: dict[str, str]) -> Iterator[Staged]:
    with rest_catalog(warehouse, storage) as service, proxy_to(service.url) as proxy:
        # PyIceberg keeps to its own keys, and its token is good if a test asks for a login.
        peer = {"header.X-Iceberg-Access-Delegation": "none", "token": service.login.permanent}
        client = RestClient("lake", uri=service.url, **storage, **peer)
        lake = Staged(binary, client, {"type": "rest", "uri": proxy.url})
        lake.service, lake.proxy = service, proxy
        lake.commit, lake.loading = r"POST .*/tables/\w+$", r"GET .*/tables/\w+(\?|$)"
        yield lake


@contextmanager
def _behind_glue(binary: Path, moto: S3, warehouse: str) -> Iterator[Staged]:
    glue = moto.boto3_client("glue")
    for database in glue.get_databases()["DatabaseList"]:
        glue.delete_database(Name=database["Name"])
    properties = {
        "warehouse": warehouse,
        "glue.region": REGION,
        "glue.access-key-id": moto.access_key,
        "glue.secret-access-key": moto.secret_key,
    }
    with proxy_to(moto.endpoint) as strict, proxy_to(strict.url) as proxy:
        strict.on("AWSGlue", StrictGlue(), ALWAYS)
        peer = properties | moto.storage_properties | {"glue.endpoint": strict.url}
        properties |= {"type": "glue", "glue.endpoint": proxy.url}
        lake = Staged(binary, GlueCatalog("lake", **peer), properties)
        lake.proxy, lake.commit, lake.loading = proxy, "UpdateTable$", "GetTable$"
        yield lake
