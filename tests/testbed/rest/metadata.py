"""Table metadata as JSON, made and changed by Iceberg's Java library."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from testbed.rest.errors import RestError
from testbed.spark import iceberg_package

Json = dict[str, Any]


def created(request: Json, location: str) -> Json:
    """The metadata for a CreateTableRequest. Fields get new ids, whatever the client chose."""
    spec = {"spec-id": 0, "fields": []} | (request.get("partition-spec") or {})
    order = {"order-id": 0, "fields": []} | (request.get("write-order") or {})
    with _java_errors():
        schema = _java("SchemaParser").fromJson(json.dumps(request["schema"]))
        metadata = _java("TableMetadata").newTableMetadata(
            schema,
            _java("PartitionSpecParser").fromJson(schema, json.dumps(spec)),
            _java("SortOrderParser").fromJson(schema, json.dumps(order)),
            location,
            request.get("properties") or {},
        )
        return _as_json(metadata)


def committed(request: Json, base: Json | None, base_location: str | None) -> Json | None:
    """The metadata after a CommitTableRequest, or None if that changes nothing."""
    with _java_errors():
        if base is None:
            table = None
            versions = (u["format-version"] for u in request["updates"] if "format-version" in u)
            builder = _java("TableMetadata").buildFromEmpty(next(versions, 2))
        else:
            table = _java("TableMetadataParser").fromJson(base_location, json.dumps(base))
            builder = _java("TableMetadata").buildFrom(table)
        for requirement in request["requirements"]:
            _java("UpdateRequirementParser").fromJson(json.dumps(requirement)).validate(table)
        for update in request["updates"]:
            _java("MetadataUpdateParser").fromJson(json.dumps(update)).applyTo(builder)
        changed = builder.build()
        return None if changed.changes().isEmpty() else _as_json(changed)


@cache
def _java(name: str) -> Any:
    return getattr(iceberg_package(), name)


def _as_json(metadata: Any) -> Json:
    return dict(json.loads(_java("TableMetadataParser").toJson(metadata)))


@contextmanager
def _java_errors() -> Iterator[None]:
    try:
        yield
    except Py4JJavaError as error:
        kind = error.java_exception.getClass().getSimpleName().removesuffix("Exception")
        message = error.java_exception.getMessage()
        if kind in ("CommitFailed", "RetryableValidation"):
            raise RestError(409, "CommitFailed", message) from error
        raise RestError(400, kind, message) from error
    except PySparkException as error:
        raise RestError(400, "BadRequest", error) from error
