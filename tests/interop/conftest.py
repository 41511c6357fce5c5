import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("lake", "lakehouse", "layouts", "methods", "metrics")

from lake import Lake  # noqa: E402
from lakehouse import KINDS, Lakehouse, Services  # noqa: E402
from testbed import ROOT  # noqa: E402
from testbed.bergsql import Server  # noqa: E402


@pytest.fixture(scope="session")
def binary() -> Path:
    path = Path(os.environ.get("BERGSQL") or ROOT / "target" / "debug" / "bergsql")
    if not path.is_file():
        pytest.exit(f"there is no binary at {path}: run `cargo build`, or set BERGSQL", 1)
    return path


@pytest.fixture
def lake(binary: Path, tmp_path: Path) -> Lake:
    """A new warehouse with the namespace `db`."""
    lake = Lake(binary, tmp_path / "warehouse")
    lake.catalog.create_namespace("db")
    return lake


@pytest.fixture
def server(lake: Lake) -> Iterator[Server]:
    with lake.bergsql.serve() as server:
        yield server


@pytest.fixture(scope="session")
def services(binary: Path) -> Iterator[Services]:
    with ExitStack() as running:
        yield Services(binary, running)


@pytest.fixture(params=KINDS)
def house(request: pytest.FixtureRequest, services: Services) -> Lakehouse:
    """A new catalog with the namespace `db`, on each kind of lakehouse in turn."""
    return services.new_lakehouse(request.param)
