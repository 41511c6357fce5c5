"""The bergsql binary: as a command, as a server, and through psql."""

import json
import os
import re
import secrets
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from testbed.warehouse import CATALOG

# Turns a hang into a failure.
TIMEOUT_SECONDS = 600
CLOUD_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_")
NO_AWS_ACCOUNT = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
}


class StatementError(Exception):
    """A statement failed. The message is what the client wrote to standard error."""


@dataclass(frozen=True)
class Server:
    port: int
    password: str

    @property
    def url(self) -> str:
        return f"postgresql://bergsql:{self.password}@127.0.0.1:{self.port}/{CATALOG}"

    def psql(self, *statements: str) -> str:
        """Sends the statements over one connection and returns psql's output as CSV."""
        command = ["psql", self.url, "--no-psqlrc", "--no-password", "--quiet", "--csv"]
        command += ["--set=ON_ERROR_STOP=1", *(f"--command={sql}" for sql in statements)]
        return _output_of(command, failures=(1, 2, 3))


@dataclass(frozen=True)
class ServerProcess(Server):
    process: subprocess.Popen[bytes]
    log: Path


@dataclass(frozen=True)
class Bergsql:
    """Its catalogs come from a warehouse folder, from properties, or from a config file."""

    binary: Path
    warehouse: Path | None = None
    options: tuple[str, ...] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    config: Path | None = None
    environment: Mapping[str, str] = field(default_factory=dict)

    def sql(self, *statements: str) -> list[dict[str, Any]]:
        """Runs the statements in one process and returns the rows of them all."""
        return _rows(self._run(statements))

    def script(self, path: Path) -> list[dict[str, Any]]:
        """Runs the file and returns the rows of all its statements."""
        command = self._command("--format", "json", "-f", str(path))
        return _rows(_output_of(command, failures=(1,), environment=self._environment()))

    def run(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """For a test of the exit status, or of what is printed where."""
        return subprocess.run(
            self._command(*arguments),
            env=self._environment(),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )

    def start(self, *arguments: str, stdin: int = subprocess.DEVNULL) -> subprocess.Popen[str]:
        """The caller reads its standard error, and ends it."""
        return subprocess.Popen(
            self._command(*arguments),
            env=self._environment(),
            stdin=stdin,
            stderr=subprocess.PIPE,
            text=True,
        )

    def sql_and_peak_memory(self, statement: str) -> tuple[list[dict[str, Any]], int]:
        """Runs the statement, and returns its rows and the process's peak resident bytes."""
        # A child of this process would report our own peak as its starting value.
        with tempfile.NamedTemporaryFile("r") as report:
            output = self._run((statement,), "time", "--format=%M", f"--output={report.name}")
            return _rows(output), int(report.read()) * 1024

    @contextmanager
    def serve(self) -> Iterator[ServerProcess]:
        """Serves the warehouse on a free loopback port."""
        password = secrets.token_hex(12)
        with tempfile.NamedTemporaryFile() as log:
            process = subprocess.Popen(
                self._command("serve", "--listen", "127.0.0.1:0"),
                env=self._environment() | {"BERGSQL_PASSWORD": password},
                stdin=subprocess.DEVNULL,
                stderr=log,
            )
            try:
                port = _announced_port(process, Path(log.name))
                yield ServerProcess(port, password, process, Path(log.name))
            finally:
                process.kill()
                process.wait()

    def _command(self, *arguments: str) -> list[str]:
        command = [str(self.binary)]
        if self.warehouse:
            command += ["--warehouse", str(self.warehouse)]
        if self.config:
            command += ["--config", str(self.config)]
        for key, value in self.properties.items():
            command += ["-P", f"{key}={value}"]
        return [*command, *self.options, *arguments]

    def _environment(self) -> dict[str, str]:
        """Without the developer's own cloud accounts."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(CLOUD_PREFIXES)}
        return {**inherited, **NO_AWS_ACCOUNT, **self.environment}

    def _run(self, statements: tuple[str, ...], *launcher: str) -> str:
        scripts = [word for statement in statements for word in ("-c", statement)]
        command = [*launcher, *self._command("--format", "json", *scripts)]
        return _output_of(command, failures=(1,), environment=self._environment())


def _rows(output: str) -> list[dict[str, Any]]:
    return [json.loads(line, parse_float=Decimal) for line in output.split("\n") if line]


def _output_of(
    command: list[str], failures: tuple[int, ...], environment: Mapping[str, str] | None = None
) -> str:
    """Only the exit codes in `failures` mean a failed statement: a crash is not a refusal."""
    result = subprocess.run(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if result.returncode in failures:
        raise StatementError(result.stderr)
    if result.returncode != 0:
        raise RuntimeError(f"{command} exited with {result.returncode}:\n{result.stderr}")
    return result.stdout


def _announced_port(process: subprocess.Popen[bytes], log: Path) -> int:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if match := re.search(r"listening on 127\.0\.0\.1:(\d+)\D", log.read_text()):
            return int(match[1])
        time.sleep(0.02)
    raise RuntimeError(f"the server did not start:\n{log.read_text()}")
