"""The part of GCS's XML API that object_store uses, on top of an emulator's JSON API."""

import hashlib
import json
import re
import secrets
import threading
from datetime import datetime
from email.utils import format_datetime
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from testbed.proxy import Proxy
from testbed.web import Request, Response

# Far below GCS's 1,000, so that ordinary tests list several pages.
PAGE_SIZE = 20
BATCH = "/batch/storage/v1"
SMALLEST_PART = 5 << 20
# An object's description in the JSON API.
Object = dict[str, Any]


class JsonApi:
    """Its methods raise FileNotFoundError for a missing bucket or object."""

    def __init__(self, endpoint: str) -> None:
        self._emulator = Proxy(endpoint)
        self._turn = threading.Lock()

    def answer(self, request: Request) -> Response:
        """The emulator has one thread, which a client that stops reading would block for good."""
        with self._turn:
            return self._emulator.forward(request)

    def list(self, bucket: str, prefix: str) -> list[Object]:
        page = self._send("GET", f"/storage/v1/b/{bucket}/o?{urlencode({'prefix': prefix})}")
        return sorted(json.loads(page.body)["items"], key=lambda found: found["name"])

    def describe(self, bucket: str, name: str) -> Object:
        return dict(json.loads(self._send("GET", _path(bucket, name)).body))

    def get(self, bucket: str, name: str) -> bytes:
        return self._send("GET", f"{_path(bucket, name)}?alt=media").body

    def put(self, bucket: str, name: str, content: bytes) -> Object:
        # The emulator's other kinds of upload cannot make an empty object.
        query = urlencode({"uploadType": "resumable", "name": name})
        opened = self._send("POST", f"/upload/storage/v1/b/{bucket}/o?{query}")
        session = urlsplit(opened.headers["location"])
        return dict(json.loads(self._send("PUT", f"{session.path}?{session.query}", content).body))

    def delete(self, bucket: str, name: str) -> None:
        self._send("DELETE", _path(bucket, name))

    def _send(self, method: str, target: str, body: bytes = b"") -> Response:
        response = self.answer(Request(method, target, {}, body))
        if response.status == 404:
            raise FileNotFoundError(target)
        assert response.status == 200, (method, target, response)
        return response


class XmlApi:
    def __init__(self, store: JsonApi, token: str) -> None:
        self._store, self._token = store, token
        # The parts of each open upload, by number.
        self._uploads: dict[str, dict[int, bytes]] = {}
        self._creating = threading.Lock()

    def answer(self, request: Request) -> Response:
        if request.headers.get("authorization") != f"Bearer {self._token}":
            return _error(401, "AuthenticationRequired")
        if request.path == BATCH:
            return self._batch(request)
        bucket, _, name = map(unquote, request.path.removeprefix("/").partition("/"))
        try:
            if not name:
                return self._list(bucket, request.query)
            if request.query.keys() & {"uploads", "uploadId"}:
                return self._multipart(request, bucket, name)
            if request.method == "PUT":
                return self._put(request, bucket, name)
            if request.method == "DELETE":
                self._store.delete(bucket, name)
                return Response(204)
            return self._get(request, bucket, name)
        except FileNotFoundError:
            return _error(404, "NoSuchKey" if name else "NoSuchBucket")

    def _batch(self, request: Request) -> Response:
        """The JSON API's, for deletes. The emulator has none."""
        wanted = r"(?is)content-id: <(.*?)>.*?DELETE /storage/v1/b/(\S+?)/o/(\S+)"
        parts = []
        for label, bucket, name in re.findall(wanted, request.body.decode()):
            try:
                self._store.delete(bucket, unquote(name))
                status = "204 No Content"
            except FileNotFoundError:
                status = "404 Not Found"
            head = f"Content-Type: application/http\r\nContent-ID: <response-{label}>"
            parts.append(f"--b\r\n{head}\r\n\r\nHTTP/1.1 {status}\r\n\r\n\r\n")
        body = "".join([*parts, "--b--\r\n"]).encode()
        return Response(200, body, {"content-type": "multipart/mixed; boundary=b"})

    def _get(self, request: Request, bucket: str, name: str) -> Response:
        headers = _headers(self._store.describe(bucket, name))
        content = self._store.get(bucket, name)
        if "range" not in request.headers:
            return Response(200, content, headers)
        first, _, last = request.headers["range"].removeprefix("bytes=").partition("-")
        start = int(first) if first else max(len(content) - int(last), 0)
        part = content[start : int(last) + 1 if first and last else None]
        if not part:
            return _error(416, "InvalidRange")
        headers["content-range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return Response(206, part, headers)

    def _put(self, request: Request, bucket: str, name: str) -> Response:
        must_be_new = request.headers.get("x-goog-if-generation-match") == "0"
        with self._creating:
            if must_be_new and any(o["name"] == name for o in self._store.list(bucket, name)):
                return _error(412, "PreconditionFailed")
            return Response(200, b"", _headers(self._store.put(bucket, name, request.body)))

    def _multipart(self, request: Request, bucket: str, name: str) -> Response:
        if "uploads" in request.query:
            upload = secrets.token_hex(8)
            self._uploads[upload] = {}
            return _xml(200, "InitiateMultipartUploadResult", _fields(UploadId=upload))
        upload = request.query["uploadId"]
        if upload not in self._uploads:
            return _error(404, "NoSuchUpload")
        if request.method == "PUT":
            self._uploads[upload][int(request.query["partNumber"])] = request.body
            return Response(200, b"", {"etag": f'"{hashlib.md5(request.body).hexdigest()}"'})
        uploaded = self._uploads.pop(upload)
        if request.method == "DELETE":
            return Response(204)
        numbers = ElementTree.fromstring(request.body).iter("PartNumber")
        parts = [uploaded[int(number.text or "")] for number in numbers]
        if any(len(part) < SMALLEST_PART for part in parts[:-1]):
            return _error(400, "EntityTooSmall")
        tag = _headers(self._store.put(bucket, name, b"".join(parts)))["etag"]
        return _xml(200, "CompleteMultipartUploadResult", _fields(ETag=tag))

    def _list(self, bucket: str, query: dict[str, str]) -> Response:
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        entries = {}
        for found in self._store.list(bucket, prefix):
            name = found["name"]
            if delimiter and (end := name.find(delimiter, len(prefix))) >= 0:
                folder = name[: end + len(delimiter)]
                entries[folder] = f"<CommonPrefixes>{_fields(Prefix=folder)}</CommonPrefixes>"
            else:
                fields = _fields(Key=name, Size=found["size"], LastModified=found["updated"])
                entries[name] = f"<Contents>{fields}</Contents>"
        after = query.get("continuation-token") or query.get("start-after", "")
        names = [name for name in entries if name > after]
        page = names[: min(int(query.get("max-keys", PAGE_SIZE)), PAGE_SIZE)]
        more = _fields(NextContinuationToken=page[-1]) if page != names else ""
        return _xml(200, "ListBucketResult", more + "".join(entries[name] for name in page))


def _path(bucket: str, name: str) -> str:
    return f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}"


def _headers(found: Object) -> dict[str, str]:
    return {
        "etag": f'"{found["generation"]}"',
        "x-goog-generation": found["generation"],
        "last-modified": format_datetime(datetime.fromisoformat(found["updated"]), usegmt=True),
    }


def _fields(**values: str) -> str:
    return "".join(f"<{tag}>{escape(value)}</{tag}>" for tag, value in values.items())


def _xml(status: int, root: str, content: str) -> Response:
    body = f"<?xml version='1.0' encoding='UTF-8'?><{root}>{content}</{root}>"
    return Response(status, body.encode(), {"content-type": "application/xml"})


def _error(status: int, code: str) -> Response:
    return _xml(status, "Error", _fields(Code=code))
