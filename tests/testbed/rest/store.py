"""The namespaces, tables and views of the REST catalog."""

import json
import re
import uuid
from dataclasses import dataclass

from pyiceberg.io import load_file_io

from testbed.rest import metadata
from testbed.rest.errors import RestError
from testbed.rest.metadata import Json

# The levels of a namespace, and then a table's or view's own name if it is one.
Name = tuple[str, ...]


@dataclass(frozen=True)
class Entry:
    metadata: Json
    location: str | None = None  # A staged table has no metadata file.

    def as_json(self) -> Json:
        return {"metadata-location": self.location, "metadata": self.metadata}


class Store:
    def __init__(self, warehouse: str, storage: dict[str, str]) -> None:
        self.warehouse = warehouse
        self.namespaces: dict[Name, dict[str, str]] = {}
        self.tables: dict[Name, Entry] = {}
        self.views: dict[Name, Entry] = {}
        self._io = load_file_io(storage, warehouse)

    def namespace(self, name: Name) -> dict[str, str]:
        if name not in self.namespaces:
            raise RestError(404, "NoSuchNamespace", f"Namespace does not exist: {'.'.join(name)}")
        return self.namespaces[name]

    def table(self, name: Name) -> Entry:
        if name not in self.tables:
            raise RestError(404, "NoSuchTable", f"Table does not exist: {'.'.join(name)}")
        return self.tables[name]

    def view(self, name: Name) -> Entry:
        if name not in self.views:
            raise RestError(404, "NoSuchView", f"View does not exist: {'.'.join(name)}")
        return self.views[name]

    def create_namespace(self, name: Name, properties: dict[str, str]) -> None:
        if name in self.namespaces:
            raise RestError(409, "AlreadyExists", f"Namespace already exists: {'.'.join(name)}")
        if name[:-1]:
            self.namespace(name[:-1])
        self.namespaces[name] = properties

    def drop_namespace(self, name: Name) -> None:
        self.namespace(name)
        if any(other[:-1] == name for other in (*self.namespaces, *self.tables, *self.views)):
            raise RestError(409, "NamespaceNotEmpty", f"Namespace is not empty: {'.'.join(name)}")
        del self.namespaces[name]

    def create_table(self, name: Name, request: Json) -> Entry:
        self._require_free(name)
        created = metadata.created(request, request.get("location") or self._folder(name))
        if request.get("stage-create"):
            return Entry(created)
        self.tables[name] = self._written(created)
        return self.tables[name]

    def register_table(self, name: Name, location: str) -> Entry:
        self._require_free(name)
        with self._io.new_input(location).open() as file:
            self.tables[name] = Entry(json.loads(file.read()), location)
        return self.tables[name]

    def rename_table(self, source: Name, destination: Name) -> None:
        self.table(source)
        self._require_free(destination)
        self.tables[destination] = self.tables.pop(source)

    def commit(self, requests: dict[Name, Json]) -> None:
        """Changes all the tables or none."""
        results = {name: self._committed(name, request) for name, request in requests.items()}
        self.tables |= {name: self._written(new) for name, new in results.items() if new}

    def create_view(self, name: Name, request: Json) -> Entry:
        self._require_free(name)
        version = request["view-version"] | {"version-id": 1, "schema-id": 0}
        view = {
            "view-uuid": str(uuid.uuid4()),
            "format-version": 1,
            "location": self._folder(name),
            "properties": request["properties"],
            "schemas": [request["schema"] | {"schema-id": 0}],
            "current-version-id": 1,
            "versions": [version],
            "version-log": [{"version-id": 1, "timestamp-ms": version["timestamp-ms"]}],
        }
        self.views[name] = self._written(view)
        return self.views[name]

    def _committed(self, name: Name, request: Json) -> Json | None:
        if {"type": "assert-create"} in request["requirements"] and name not in self.tables:
            self._require_free(name)
            if len(request["requirements"]) > 1:
                raise RestError(400, "BadRequest", "A new table can meet no other requirement")
            return metadata.committed(request, None, None)
        base = self.table(name)
        return metadata.committed(request, base.metadata, base.location)

    def _require_free(self, name: Name) -> None:
        self.namespace(name[:-1])
        if name in self.tables or name in self.views:
            raise RestError(409, "AlreadyExists", f"Table already exists: {'.'.join(name)}")

    def _folder(self, name: Name) -> str:
        """No client can guess it, so each must use the location that it is given."""
        stem = re.sub("[^a-z0-9]", "", name[-1])
        return f"{self.warehouse}/{stem}-{uuid.uuid4().hex[:8]}"

    def _written(self, content: Json) -> Entry:
        folder = content.get("properties", {}).get("write.metadata.path")
        file = f"{len(content.get('metadata-log', [])):05}-{uuid.uuid4()}.metadata.json"
        location = f"{folder or content['location'] + '/metadata'}/{file}"
        with self._io.new_output(location).create() as output:
            output.write(json.dumps(content).encode())
        return Entry(content, location)
