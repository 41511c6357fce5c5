"""Apache Airflow, running one DAG in one process with no scheduler or web server."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import pytest

from testbed import CACHE
from testbed.bergsql import TIMEOUT_SECONDS

# Its pins conflict with the testbed's, so it has a virtual environment of its own.
PROGRAM = CACHE / "airflow" / "bin" / "airflow"


def run_dag(file: Path, dag: str, connections: Mapping[str, str]) -> None:
    """Raises unless every task succeeds. `connections` are URIs by connection id."""
    if not PROGRAM.exists():
        pytest.skip("there is no Airflow: tests/testbed/setup installs it with Python up to 3.12")
    with tempfile.TemporaryDirectory() as home:
        dags = Path(home, "dags")
        dags.mkdir()
        (dags / file.name).write_text(file.read_text())
        environment = {"HOME": home, "AIRFLOW_HOME": home, "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
        environment |= {f"AIRFLOW_CONN_{name.upper()}": uri for name, uri in connections.items()}
        for step in ("db migrate", f"dags test {dag}"):
            command = [str(PROGRAM), *step.split()]
            subprocess.run(command, cwd=home, env=environment, check=True, timeout=TIMEOUT_SECONDS)
