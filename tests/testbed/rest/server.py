"""The routes of the REST catalog. A test sets its attributes to make it one server or another."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal
from urllib.parse import unquote, unquote_plus

from testbed.rest.access import Login, Vending
from testbed.rest.errors import RestError
from testbed.rest.metadata import Json
from testbed.rest.store import Entry, Name, Store
from testbed.web import Request, Response, listen

NAMESPACES = "/v1/{prefix}/namespaces"
NAMESPACE = NAMESPACES + "/{namespace}"
TABLE = NAMESPACE + "/tables/{table}"
VIEW = NAMESPACE + "/views/{view}"
CREDENTIALS = f"GET {TABLE}/credentials"
TRANSACTIONS = "POST /v1/{prefix}/transactions/commit"
VIEWS = {f"GET {NAMESPACE}/views", f"POST {NAMESPACE}/views", f"GET {VIEW}", f"HEAD {VIEW}"}
# What a client may not assume of a server that lists no endpoints.
OPTIONAL = {CREDENTIALS, f"HEAD {NAMESPACE}", f"HEAD {TABLE}", *VIEWS}

# Takes the name in the path. Without a result, the answer is 204.
Route = Callable[[Request, Name], Json | None]


class RestCatalog:
    url: str

    def __init__(self, store: Store) -> None:
        self.store = store
        self.requests: list[Request] = []
        self.base = ""  # What comes before `/v1`.
        self.prefix = ""  # Escaped. Clients learn it only if it is in the two that follow.
        self.defaults: dict[str, str] = {}
        self.overrides: dict[str, str] = {}
        self.lists_endpoints = True
        self.without: set[str] = set()  # Endpoints that it lacks.
        self.page_size: int | None = None
        self.stage_create: Literal["honoured", "refused", "ignored"] = "honoured"
        self.login = Login()
        self.vending: Vending | None = None
        self.table_config: dict[Name, dict[str, str]] = {}
        self._lock = threading.Lock()

    def handle(self, request: Request) -> Response:
        with self._lock:
            self.requests.append(request)
            try:
                return self._respond(request)
            except RestError as error:
                return error.response

    def _respond(self, request: Request) -> Response:
        if (request.method, request.path) == ("POST", f"{self.base}/v1/oauth/tokens"):
            return self.login.grant(request)
        self.login.check(request)
        if request.body and "application/json" not in request.headers.get("content-type", ""):
            raise RestError(415, "BadRequest", "The body must be JSON")
        if (request.method, request.path) == ("GET", f"{self.base}/v1/config"):
            config: Json = {"defaults": self.defaults, "overrides": self.overrides}
            endpoints = {"endpoints": list(self._routes())} if self.lists_endpoints else {}
            return Response.of_json(config | endpoints)
        for endpoint, route in self._routes().items():
            if (name := self._name_in(request, endpoint)) is not None:
                result = route(request, name)
                return Response(204) if result is None else Response.of_json(result)
        return Response(404, b"<html>No such page</html>")

    def _routes(self) -> dict[str, Route]:
        routes: dict[str, Route] = {
            f"GET {NAMESPACES}": self._list_namespaces,
            f"POST {NAMESPACES}": self._create_namespace,
            f"GET {NAMESPACE}": self._load_namespace,
            f"HEAD {NAMESPACE}": _exists(self.store.namespace),
            f"DELETE {NAMESPACE}": lambda _, name: self.store.drop_namespace(name),
            f"POST {NAMESPACE}/properties": self._update_properties,
            f"GET {NAMESPACE}/tables": lambda r, name: self._list(r, name, self.store.tables),
            f"POST {NAMESPACE}/tables": self._create_table,
            f"POST {NAMESPACE}/register": self._register_table,
            f"GET {TABLE}": self._load_table,
            f"HEAD {TABLE}": _exists(self.store.table),
            f"POST {TABLE}": self._commit_table,
            f"DELETE {TABLE}": self._drop_table,
            f"POST {TABLE}/metrics": _exists(self.store.table),
            "POST /v1/{prefix}/tables/rename": self._rename_table,
            CREDENTIALS: self._load_credentials,
            TRANSACTIONS: self._commit_transaction,
            f"GET {NAMESPACE}/views": lambda r, name: self._list(r, name, self.store.views),
            f"POST {NAMESPACE}/views": self._create_view,
            f"GET {VIEW}": lambda _, name: self.store.view(name).as_json(),
            f"HEAD {VIEW}": _exists(self.store.view),
        }
        return {endpoint: r for endpoint, r in routes.items() if endpoint not in self.without}

    def _name_in(self, request: Request, endpoint: str) -> Name | None:
        """None if the request is not for this endpoint."""
        method, template = endpoint.split()
        template = template.replace("/{prefix}", f"/{self.prefix}" if self.prefix else "")
        wanted, given = (self.base + template).split("/"), request.path.split("/")
        if method != request.method or len(wanted) != len(given):
            return None
        name: Name = ()
        # Servers in Java read a plus sign as a space.
        for part, text in zip(wanted, map(unquote_plus, given), strict=True):
            if part == "{namespace}":
                name += self._levels(text)
            elif part in ("{table}", "{view}"):
                name += (text,)
            elif unquote(part) != text:
                return None
        return name

    def _levels(self, text: str) -> Name:
        separator = unquote(self.overrides.get("namespace-separator", "%1F"))
        return tuple(re.split(f"\x1f|{re.escape(separator)}", text)) if text else ()

    def _page(self, request: Request, key: str, items: list[Json] | list[Name]) -> Json:
        if self.page_size is None:
            return {key: items}
        token = request.query.get("pageToken")
        if token is None:
            return {key: items, "next-page-token": None}
        # The token needs escaping, and the first page is empty, as when a server filters pages.
        start = int(token.removeprefix("a+b/c&d=")) if token else 0
        size = min(self.page_size, int(request.query.get("pageSize", self.page_size)))
        end = start + size if token else 0
        following = f"a+b/c&d={end}" if end < len(items) else None
        return {key: items[start:end], "next-page-token": following}

    def _list_namespaces(self, request: Request, _: Name) -> Json:
        if parent := self._levels(request.query.get("parent", "")):
            self.store.namespace(parent)
        children = [name for name in self.store.namespaces if name[:-1] == parent]
        return self._page(request, "namespaces", children)

    def _list(self, request: Request, namespace: Name, names: Iterable[Name]) -> Json:
        self.store.namespace(namespace)
        found = [{"namespace": namespace, "name": n[-1]} for n in names if n[:-1] == namespace]
        return self._page(request, "identifiers", found)

    def _create_namespace(self, request: Request, _: Name) -> Json:
        name = tuple(request.json["namespace"])
        self.store.create_namespace(name, request.json.get("properties", {}))
        return self._load_namespace(request, name)

    def _load_namespace(self, _: Request, name: Name) -> Json:
        return {"namespace": name, "properties": self.store.namespace(name)}

    def _update_properties(self, request: Request, name: Name) -> Json:
        properties = self.store.namespace(name)
        updates, removals = request.json.get("updates", {}), request.json.get("removals", [])
        if set(updates) & set(removals):
            raise RestError(422, "UnprocessableEntity", "A key is both set and removed")
        properties |= updates
        removed = [key for key in removals if properties.pop(key, None) is not None]
        missing = [key for key in removals if key not in removed]
        return {"updated": list(updates), "removed": removed, "missing": missing}

    def _loaded(self, request: Request, table: Entry) -> Json:
        asked = "vended-credentials" in request.headers.get("x-iceberg-access-delegation", "")
        if self.vending and asked:
            return table.as_json() | self.vending.with_table(table.metadata["location"])
        return table.as_json()

    def _load_table(self, request: Request, name: Name) -> Json:
        loaded = self._loaded(request, self.store.table(name))
        return loaded | {"config": loaded.get("config", {}) | self.table_config.get(name, {})}

    def _load_credentials(self, _: Request, name: Name) -> Json:
        location = self.store.table(name).metadata["location"]
        return self.vending.credentials(location) if self.vending else {"storage-credentials": []}

    def _create_table(self, request: Request, namespace: Name) -> Json:
        body = request.json
        if body.get("stage-create") and self.stage_create == "refused":
            raise RestError(400, "BadRequest", "Stage-create is currently not supported")
        if self.stage_create == "ignored":
            body["stage-create"] = False
        return self._loaded(request, self.store.create_table((*namespace, body["name"]), body))

    def _register_table(self, request: Request, namespace: Name) -> Json:
        name, location = (*namespace, request.json["name"]), request.json["metadata-location"]
        return self._loaded(request, self.store.register_table(name, location))

    def _commit_table(self, request: Request, name: Name) -> Json:
        self.store.commit({name: request.json})
        return self.store.table(name).as_json()

    def _commit_transaction(self, request: Request, _: Name) -> None:
        changes = request.json["table-changes"]
        self.store.commit({_name_of(change["identifier"]): change for change in changes})

    def _drop_table(self, _: Request, name: Name) -> None:
        self.store.table(name)
        del self.store.tables[name]

    def _rename_table(self, request: Request, _: Name) -> None:
        body = request.json
        self.store.rename_table(_name_of(body["source"]), _name_of(body["destination"]))

    def _create_view(self, request: Request, namespace: Name) -> Json:
        return self.store.create_view((*namespace, request.json["name"]), request.json).as_json()


@contextmanager
def rest_catalog(warehouse: str, storage: dict[str, str] | None = None) -> Iterator[RestCatalog]:
    """`storage` holds the properties with which the server itself reaches the warehouse."""
    catalog = RestCatalog(Store(warehouse, storage or {}))
    with listen(catalog.handle) as catalog.url:
        yield catalog


def _name_of(identifier: Json) -> Name:
    return (*identifier["namespace"], identifier["name"])


def _exists(find: Callable[[Name], object]) -> Route:
    def route(_: Request, name: Name) -> None:
        find(name)

    return route
