"""Checks AWS signatures by making them again with botocore."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from testbed.leases import Leases
from testbed.web import Request, Response

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=([^/]+)/\d{8}/([^/]+)/([^/]+)/aws4_request, ?"
    r"SignedHeaders=([^,]+), ?Signature=(\w+)"
)


@dataclass(frozen=True)
class Signature:
    key_id: str
    region: str
    service: str
    headers: str
    value: str


def signature_of(request: Request) -> Signature:
    match = _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
    assert match, f"{request.line} is not signed"
    return Signature(*match.groups())


def is_signed_with(request: Request, secret: str) -> bool:
    signature = signature_of(request)
    names = signature.headers.split(";")
    if any(name not in names for name in request.headers if re.match("host$|x-amz-", name)):
        return False
    hashes = [hashlib.sha256(request.body).hexdigest()]
    hashes += ["UNSIGNED-PAYLOAD"] if signature.service == "s3" else []
    if request.headers.get("x-amz-content-sha256", hashes[0]) not in hashes:
        return False
    url = f"http://{request.headers['host']}{request.path}"
    headers = {name: request.headers[name] for name in names}
    copy: Any = AWSRequest(request.method, url, headers, request.body, request.query)
    copy.context["timestamp"] = request.headers["x-amz-date"]
    # Every service but S3 escapes the path a second time.
    kind: Any = S3SigV4Auth if signature.service == "s3" else SigV4Auth
    signer = kind(Credentials(signature.key_id, secret), signature.service, signature.region)
    # botocore would leave out some headers that a client is free to sign.
    signer.headers_to_sign = lambda request: request.headers
    text = signer.string_to_sign(copy, signer.canonical_request(copy))
    return bool(signer.signature(text, copy) == signature.value)


def s3_error(code: str, message: str = "") -> str:
    return f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"


class LeaseGate:
    """Admits a request to S3 only under a valid lease whose scope holds all that it touches."""

    def __init__(self, leases: Leases) -> None:
        self.leases = leases
        self.refused: list[str] = []

    def __call__(self, request: Request) -> Response | None:
        if code := self._objection(request):
            self.refused.append(f"{code}: {request.line}")
            return Response(400 if code == "ExpiredToken" else 403, s3_error(code).encode())
        return None

    def _objection(self, request: Request) -> str | None:
        key_id = signature_of(request).key_id
        lease = next((lease for lease in self.leases.issued if lease.id == key_id), None)
        if lease is None or request.headers.get("x-amz-security-token") != lease.token:
            return "InvalidAccessKeyId"
        if not is_signed_with(request, lease.secret):
            return "SignatureDoesNotMatch"
        if not lease.valid:
            return "ExpiredToken"
        if not all(location.startswith(lease.scope) for location in _locations(request)):
            return "AccessDenied"
        return None


def deleted_keys(request: Request) -> list[str]:
    """The keys in the body of a bulk delete."""
    return re.findall("<Key>(.*?)</Key>", request.body.decode())


def _locations(request: Request) -> list[str]:
    bucket, _, key = unquote(request.path[1:]).partition("/")
    if "delete" in request.query:
        return [f"s3://{bucket}/{key}" for key in deleted_keys(request)]
    return [f"s3://{bucket}/{key or request.query.get('prefix', '')}"]
