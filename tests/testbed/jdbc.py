"""pgJDBC in a JVM of its own, called through Py4J."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from py4j.java_gateway import JavaGateway

from testbed import CACHE
from testbed.bergsql import Server
from testbed.warehouse import CATALOG


@dataclass(frozen=True)
class Jdbc:
    gateway: Any

    @property
    def java(self) -> Any:
        """The package `java`."""
        return self.gateway.jvm.java

    @contextmanager
    def connect(self, server: Server) -> Iterator[Any]:
        url = f"jdbc:postgresql://127.0.0.1:{server.port}/{CATALOG}"
        connection = self.java.sql.DriverManager.getConnection(url, "bergsql", server.password)
        try:
            yield connection
        finally:
            connection.close()

    def strings(self, *items: str) -> Any:
        array = self.gateway.new_array(self.java.lang.String, len(items))
        for index, item in enumerate(items):
            array[index] = item
        return array


@contextmanager
def start() -> Iterator[Jdbc]:
    [jar] = (CACHE / "jars").glob("postgresql-*.jar")
    gateway = JavaGateway.launch_gateway(
        classpath=str(jar), javaopts=["-Duser.timezone=UTC"], die_on_exit=True, enable_auth=True
    )
    try:
        yield Jdbc(gateway)
    finally:
        gateway.shutdown()


def rows(result: Any, *columns: str) -> list[tuple[str | None, ...]]:
    """Reads the named columns of a ResultSet as text, and closes it."""
    found = []
    while result.next():
        found.append(tuple(result.getString(column) for column in columns))
    result.close()
    return found
