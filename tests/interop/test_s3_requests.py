"""What bergsql asks of S3: how many requests, with which headers, and what follows a failure."""

import base64
import hashlib
import random
import re
import threading
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from samples import events, insert_events
from testbed.proxy import ALWAYS, after, answer, applied_then, drop, rewritten
from testbed.sigv4 import deleted_keys, is_signed_with, s3_error

pytest_plugins = ["staging"]

COMPACT = "OPTIMIZE TABLE db.t (REWRITE_ALL true)"
EXPIRE = "VACUUM TABLE db.t OLDER_THAN now()"
ORPHANS = "VACUUM TABLE db.t REMOVE ORPHAN FILES OLDER_THAN now() ALLOW_RECENT = true"
BULK_DELETE = r"POST .*\?delete"
PART, COMPLETION = "PUT .*partNumber=", r"POST .*\?uploadId="
DENIED = answer(403, s3_error("AccessDenied"))
KEY = bytes(range(32))
SSE = "x-amz-server-side-encryption"


@pytest.fixture
def lake(s3_lake):
    return s3_lake


def load_large(lake):
    """Two files of 10 MiB that do not compress."""
    dice = random.Random(0)
    rows = pa.table({"id": range(80), "blob": [dice.randbytes(1 << 18) for _ in range(80)]})
    lake.load(rows, files=2)


def open_uploads(lake):
    bucket = lake.properties["warehouse"].split("/")[2]
    return lake.s3.client.list_multipart_uploads(Bucket=bucket).get("Uploads", [])


@pytest.mark.parametrize("statement", ["SELECT sum(id), max(kind) FROM db.t", COMPACT])
def test_a_small_file_costs_one_get(lake, statement):
    lake.load(events(range(100)), files=10)
    lake.sql(statement)
    reads = Counter(r.line for r in lake.storage.seen(r"(GET|HEAD) .*\.parquet"))
    assert list(reads.values()) == [1] * 10
    assert lake.storage.seen("list-type") == []


def test_ranges_of_a_large_file_are_coalesced(lake):
    dice = random.Random(0)
    columns = {f"c{n}": [dice.random() for _ in range(10_000)] for n in range(100)}
    lake.load(pa.table({"id": range(10_000)} | columns))
    [size] = [
        size for name, size in lake.s3.list(lake.table().location()).items() if ".par" in name
    ]
    assert size > 4 << 20
    lake.sql(f"SELECT {', '.join(f'sum(c{n})' for n in range(0, 20, 2))} FROM db.t")
    ranges = [r.headers["range"] for r in lake.storage.seen(r"GET .*\.parquet")]
    assert len(ranges) <= 3
    ends = (text.removeprefix("bytes=").split("-") for text in ranges)
    assert sum(int(last) - int(first or 0) for first, last in ends) < size / 2


@pytest.mark.parametrize(
    ("kind", "key", "headers"),
    [
        ("s3", None, {SSE: "AES256"}),
        ("kms", "alias/lake", {SSE: "aws:kms", f"{SSE}-aws-kms-key-id": "alias/lake"}),
        ("dsse-kms", None, {SSE: "aws:kms:dsse"}),
        (
            "custom",
            base64.b64encode(KEY).decode(),
            {
                f"{SSE}-customer-algorithm": "AES256",
                f"{SSE}-customer-key": base64.b64encode(KEY).decode(),
                f"{SSE}-customer-key-md5": base64.b64encode(hashlib.md5(KEY).digest()).decode(),
            },
        ),
    ],
)
def test_every_upload_asks_for_encryption(lake, kind, key, headers):
    load_large(lake)
    lake.properties |= {"s3.sse.type": kind} | ({"s3.sse.key": key} if key else {})
    lake.sql(COMPACT, "CREATE TABLE db.u AS SELECT 1 AS id")
    starts = lake.storage.seen(r"PUT [^?]*$|POST .*\?uploads")
    assert {(r.method, r.path.rpartition(".")[2]) for r in starts} == {
        ("POST", "parquet"),
        *(("PUT", suffix) for suffix in ("parquet", "avro", "json")),
    }
    # S3 wants a customer's key with each part and read, and refuses the other kinds there.
    others = lake.storage.seen(f"{PART}|GET [^?]*$")
    for request in starts + others:
        sent = {name: value for name, value in request.headers.items() if name.startswith(SSE)}
        assert sent == (headers if kind == "custom" or request in starts else {}), request.line
        assert is_signed_with(request, lake.s3.secret_key)


def test_a_part_that_fails_once_is_sent_again(lake):
    load_large(lake)
    lake.storage.on(PART, drop)
    lake.storage.on(PART, answer(503, s3_error("SlowDown")))
    before = lake.rows("pyiceberg")
    lake.sql(COMPACT)
    assert lake.rows("pyiceberg") == before
    assert open_uploads(lake) == []


@pytest.mark.parametrize(
    ("step", "fault"),
    [(f"{PART}2", DENIED), (COMPLETION, DENIED), (COMPLETION, answer(200, s3_error("Internal")))],
    ids=["part", "completion", "error under status 200"],
)
def test_an_upload_that_fails_is_aborted(lake, step, fault):
    load_large(lake)
    before = lake.objects()
    lake.storage.on(step, fault, ALWAYS)
    lake.error(COMPACT)
    assert (open_uploads(lake), lake.objects()) == ([], before)


def test_an_upload_is_aborted_when_its_query_fails(lake):
    rows = "SELECT value AS id, sha256(CAST(value AS TEXT)) AS hash, 1 / (value - 700000) AS n"
    small_groups = "TBLPROPERTIES ('write.parquet.row-group-size-bytes' = '1000000')"
    lake.options = ("--threads", "1")
    error = lake.error(f"CREATE TABLE db.t {small_groups} AS {rows} FROM range(700001)")
    assert "zero" in error
    assert lake.storage.seen(r"\?uploads")
    assert (open_uploads(lake), lake.s3.list(lake.properties["warehouse"])) == ([], {})


def test_a_small_upload_whose_answer_is_lost_succeeds(lake):
    """Its second copy must not be taken for another writer's file."""
    lake.append([1])
    for suffix in ("parquet", "avro", "json"):
        lake.storage.on(rf"PUT .*\.{suffix}", applied_then(answer(503)))
    lake.sql(insert_events([2]))
    lake.assert_holds([1, 2])


def test_deletes_go_in_bulk(lake):
    lake.load(events(range(30)), files=30)
    _, expired = lake.sql(COMPACT, EXPIRE)
    assert expired["deleted_data_files_count"] == 30
    assert lake.storage.seen("DELETE ") == []
    assert 1 <= len(lake.storage.seen(BULK_DELETE)) <= 3
    assert sum(".parquet" in name for name in lake.objects()) == 1


def deny_two_data_files(request, forward):
    """S3 answers 200, and lists the keys that it did not delete."""
    denied = [key for key in deleted_keys(request) if re.search("(-0|-1)\\.parquet$", key)]
    body = request.body.decode()
    for key in denied:
        body = body.replace(f"<Key>{key}</Key>", "<Key>nothing</Key>")
    errors = [f"<Key>{key}</Key><Code>AccessDenied</Code><Message>No</Message>" for key in denied]
    listed = "".join(f"<Error>{error}</Error>" for error in errors).encode()
    fault = rewritten(lambda _: b"<DeleteResult>" + listed + b"</DeleteResult>")
    return fault(request.with_body(body.encode()), forward)


@pytest.mark.parametrize("statement", [EXPIRE, ORPHANS, "DROP TABLE db.t PURGE"])
def test_denied_deletes_are_counted_and_fail_the_statement(lake, statement, tmp_path):
    lake.append()
    pq.write_table(events([1]), tmp_path / "file")
    folder = f"{lake.table().location()}/data"
    files = [f"{folder}/file-{n}.parquet" for n in range(5)]
    for file in files:
        lake.s3.put(file, (tmp_path / "file").read_bytes())
    if statement != ORPHANS:
        lake.table().add_files(files)
        lake.table().delete()
    lake.storage.on(BULK_DELETE, deny_two_data_files, ALWAYS)
    error = lake.error(statement)
    assert re.search(r"\b2 (of \d+ )?files", error), error
    assert "AccessDenied" in error
    assert sorted(lake.s3.list(folder)) == files[:2]


def test_a_bulk_delete_that_is_denied_whole_fails_the_statement(lake):
    lake.append([1], [2])
    lake.sql(COMPACT)
    before = lake.objects()
    lake.storage.on(BULK_DELETE, DENIED, ALWAYS)
    assert re.search(r"\b6 (of \d+ )?files", lake.error(EXPIRE))
    assert before <= lake.objects()


def test_small_files_are_fetched_side_by_side(lake):
    """No read is answered until eight wait together."""
    lake.load(events(range(16)), files=16)
    together = threading.Barrier(8, timeout=60)
    lake.storage.on(r"GET .*\.parquet", after(together.wait), times=8)
    lake.options = ("--threads", "1")
    lake.sql(COMPACT)
