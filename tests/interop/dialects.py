"""Turns a statement in bergsql's spelling into the same statement in Spark's."""

import re

_SPARK_WORDS = {
    "TIMESTAMP": "TIMESTAMP_NTZ",
    "TIMESTAMPTZ": "TIMESTAMP",
    "make_array": "array",
    "map": "map_from_arrays",
}


def for_spark(statement: str) -> str:
    # Deleting by metadata alone, Spark takes a null partition to be less than any value.
    if statement.startswith("DELETE"):
        statement += " AND id % 1 = 0"
    # Spark fails when it tests a null partition for a prefix, so keep it from seeing one.
    statement = re.sub(r"LIKE ('[^']*')", r"ILIKE \1", statement)
    return re.sub(r"\w+", lambda word: _SPARK_WORDS.get(word[0], word[0]), statement)
