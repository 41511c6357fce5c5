"""Who may call the REST catalog, and the storage keys that it vends."""

from base64 import b64decode
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import unquote_plus

from testbed.leases import Leases
from testbed.rest.errors import RestError
from testbed.rest.metadata import Json
from testbed.web import Request, Response


@dataclass
class Login:
    """Anyone may call until `required` is set. Then a caller needs a token."""

    required: bool = False
    clients: dict[str, str] = field(default_factory=dict)  # Secrets by client id.
    tokens: Leases = field(default_factory=Leases)
    permanent: str = "token-that-never-expires"
    expired_status: int = 401  # The specification also allows 419.
    refused: list[str] = field(default_factory=list)

    def check(self, request: Request) -> None:
        sent = request.headers.get("authorization")
        lease = next((t for t in self.tokens.issued if sent == f"Bearer {t.token}"), None)
        admitted = sent == f"Bearer {self.permanent}" or (lease and lease.valid)
        if self.required and not admitted:
            self.refused.append(request.line)
            raise RestError(self.expired_status if lease else 401, "NotAuthorized", "Not allowed")

    def grant(self, request: Request) -> Response:
        """The token endpoint, for OAuth2's client credentials flow."""
        form = request.form
        if form.get("grant_type") != "client_credentials":
            return Response.of_json({"error": "unsupported_grant_type"}, 400)
        client, secret = form.get("client_id", ""), form.get("client_secret")
        scheme, _, basic = request.headers.get("authorization", "").partition(" ")
        if scheme == "Basic":
            client, secret = map(unquote_plus, b64decode(basic).decode().split(":", 1))
        if secret is None or self.clients.get(client) != secret:
            return Response.of_json({"error": "invalid_client"}, 401)
        token = self.tokens.issue(form.get("scope", "")).token
        return Response.of_json(
            {"access_token": token, "token_type": "bearer", "expires_in": self.tokens.lifetime}
        )


@dataclass
class Vending:
    """Each set of keys is good for the folder of one table."""

    settings: dict[str, str]  # What else a client needs to reach the storage.
    place: Literal["config", "storage-credentials"] = "storage-credentials"
    keys: Leases = field(default_factory=Leases)

    def with_table(self, location: str) -> Json:
        if self.place == "config":
            return {"config": self.settings | self._keys(f"{location}/")}
        # A client must prefer `storage-credentials` to these.
        return {"config": self.settings | self._keys("nothing")} | self.credentials(location)

    def credentials(self, location: str) -> Json:
        """Only the longest prefix that matches has keys that work."""
        scopes = {
            "s3://": "nothing",
            location: f"{location}/",
            location.rpartition("/")[0]: "nothing",
            f"{location}-and-more": "nothing",
        }
        found = [{"prefix": prefix, "config": self._keys(s)} for prefix, s in scopes.items()]
        return {"storage-credentials": found}

    def _keys(self, scope: str) -> dict[str, str]:
        lease = self.keys.issue(scope)
        return {
            "s3.access-key-id": lease.id,
            "s3.secret-access-key": lease.secret,
            "s3.session-token": lease.token,
            "s3.session-token-expires-at-ms": str(int(lease.expires_at * 1000)),
        }
