"""Equality deletes and upserts as Flink commits them, which Spark's SQL cannot.

Iceberg's Java library, in Spark's JVM, writes and commits the files. Rows reach it as Parquet.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import _determine_partitions
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyspark import SparkContext
from pyspark.sql import SparkSession

from testbed.spark import iceberg_package, java_table

# An object in the JVM.
Java = Any


class EqualityWriter:
    """Each call is one commit, under the table's schema and spec of that moment.

    Files have the table's `write.format.default` and `write.delete.format.default`. A nested key
    is named as `point.x`, and given as a struct column.
    """

    def __init__(self, spark: SparkSession, name: str) -> None:
        self._iceberg = iceberg_package()
        self._table = java_table(spark, name)

    def append(self, rows: pa.Table) -> None:
        self._table.refresh()
        append = self._table.newFastAppend()
        for file in self._write(rows, self._table.spec()):
            append.appendFile(file)
        append.commit()

    def delete(self, rows: pa.Table, key: Sequence[str], everywhere: bool = False) -> None:
        """Deletes each row's key from that row's partition, or else from all of them.

        `rows` needs the key and what the spec partitions by. To delete `everywhere`, the table
        must have been unpartitioned once.
        """
        self._table.refresh()
        spec = self._unpartitioned_spec() if everywhere else self._table.spec()
        delta = self._table.newRowDelta()
        for file in self._write(rows, spec, key):
            delta.addDeletes(file)
        delta.commit()

    def upsert(self, rows: pa.Table, key: Sequence[str]) -> None:
        """Adds the rows, and deletes older rows with their keys from their partitions."""
        self._table.refresh()
        delta = self._table.newRowDelta()
        for file in self._write(rows, self._table.spec()):
            delta.addRows(file)
        for file in self._write(rows, self._table.spec(), key):
            delta.addDeletes(file)
        delta.commit()

    def _unpartitioned_spec(self) -> Java:
        return next(spec for spec in self._table.specs().values() if spec.fields().isEmpty())

    def _write(self, rows: pa.Table, spec: Java, key: Sequence[str] = ()) -> Iterator[Java]:
        """A file for each partition: of equality deletes if there is a key, or else of data."""
        iceberg = self._iceberg
        schema = self._table.schema().select(list(_leaves(rows.schema)))
        python_schema = Schema.model_validate_json(iceberg.SchemaParser.toJson(schema))
        python_spec = PartitionSpec.model_validate_json(iceberg.PartitionSpecParser.toJson(spec))
        rows = rows.select([field.name for field in python_schema.fields])
        rows = rows.cast(python_schema.as_arrow())
        pieces = [rows]
        if python_spec.fields and len(rows) > 1:
            partitions = _determine_partitions(python_spec, python_schema, rows)
            pieces = [partition.arrow_table_partition for partition in partitions]

        written = self._table.schema().select(list(key)) if key else self._table.schema()
        for piece in pieces:
            with _scratch_file(piece) as path:
                writer = self._writer(spec, self._partition(path, schema, spec), key)
                self._copy(self._read(path, written), writer)
            yield writer.toDeleteFile() if key else writer.toDataFile()

    def _read(self, path: str, schema: Java) -> Java:
        iceberg = self._iceberg
        reader = iceberg.formats.FormatModelRegistry.readBuilder(
            iceberg.FileFormat.PARQUET,
            iceberg.data.Record._java_lang_class,
            iceberg.Files.localInput(path),
        )
        return reader.project(schema).build()

    def _copy(self, records: Java, writer: Java) -> None:
        # Left to itself, py4j picks the overload of `write` that takes one record.
        java = SparkContext._gateway
        assert java is not None
        types = java.new_array(java.jvm.Class, 1)
        types[0] = java.jvm.Iterable._java_lang_class
        arguments = java.new_array(java.jvm.Object, 1)
        arguments[0] = records
        write = self._iceberg.io.FileWriter._java_lang_class.getMethod("write", types)
        write.invoke(writer, arguments)
        records.close()
        writer.close()

    def _partition(self, path: str, schema: Java, spec: Java) -> Java:
        """The partition of the file's first row."""
        if spec.fields().isEmpty():
            return None
        records = self._read(path, schema)
        wrapper = self._iceberg.data.InternalRecordWrapper(schema.asStruct())
        partition = self._iceberg.PartitionKey(spec, schema)
        partition.partition(wrapper.wrap(records.iterator().next()))
        records.close()
        return partition

    def _writer(self, spec: Java, partition: Java, key: Sequence[str]) -> Java:
        iceberg, table = self._iceberg, self._table
        properties = table.properties()
        extension = properties.getOrDefault("write.format.default", "parquet")
        if key:
            extension = properties.getOrDefault("write.delete.format.default", extension)
        location = table.locationProvider().newDataLocation(f"{uuid4()}.{extension}")
        arguments = (
            iceberg.FileFormat.fromString(extension),
            iceberg.data.Record._java_lang_class,
            table.encryption().encrypt(table.io().newOutputFile(location)),
        )
        formats = iceberg.formats.FormatModelRegistry
        if key:
            builder = formats.equalityDeleteWriteBuilder(*arguments)
            builder.schema(table.schema().select(list(key)))
            builder.equalityFieldIds([table.schema().findField(name).fieldId() for name in key])
        else:
            builder = formats.dataWriteBuilder(*arguments).schema(table.schema())
        return builder.spec(spec).partition(partition).setAll(properties).build()


def _leaves(fields: pa.Schema | pa.StructType, prefix: str = "") -> Iterator[str]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


@contextmanager
def _scratch_file(rows: pa.Table) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        pq.write_table(rows, file.name, store_decimal_as_integer=True)
        yield file.name
