"""Random statements do the same to a table that bergsql and Spark share as to Spark's own.

`BERGSQL_SEEDS=100-199` picks other seeds, and `BERGSQL_STEPS` another length.
"""

import os
from random import Random

import pyarrow as pa
import pytest

from dialects import for_spark
from lake import SQL_ENGINES
from layouts import V1_COPY, V2_COPY, V2_DELETES, V3_COPY, V3_VECTORS
from random_steps import TABLE, Life
from testbed.equality import EqualityWriter
from values import by_id, from_arrow, from_json

LAYOUTS = [V2_DELETES, V3_VECTORS, V2_COPY, V3_COPY, V1_COPY]
SHARED, SPARKS = "db.t", "db.twin"
STEPS = int(os.environ.get("BERGSQL_STEPS") or 12)
COMPACT = {
    "bergsql": f"OPTIMIZE TABLE {SHARED} (MIN_INPUT_FILES = 2)",
    "spark": f"CALL system.rewrite_data_files('{SHARED}', options => map('rewrite-all', 'true'))",
}


def seeds():
    first, _, last = (os.environ.get("BERGSQL_SEEDS") or "0-4").partition("-")
    return range(int(first), int(last or first) + 1)


class Twins:
    def __init__(self, lake):
        self.lake, self.log = lake, []

    def run(self, engine, statement):
        self.log.append(f"/* {engine} */ {statement.replace(TABLE, SHARED)};")
        self.lake.spark_sql(for_spark(statement).replace(TABLE, SPARKS))
        spelt = for_spark(statement) if engine == "spark" else statement
        self.lake.run(engine, spelt.replace(TABLE, SHARED))

    def compact(self, engine):
        self.log.append(f"/* {engine} */ {COMPACT[engine]};")
        self.lake.run(engine, COMPACT[engine])

    def delete_by_key(self, ids):
        table = self.lake.table()
        if table.format_version > 1 and any(not spec.fields for spec in table.specs().values()):
            self.log.append(f"-- an equality delete of the ids {ids} from every partition")
            writer = EqualityWriter(self.lake.spark, SHARED)
            writer.delete(pa.table({"id": ids}), ["id"], everywhere=True)
            self.lake.spark_sql(f"DELETE FROM {SPARKS} WHERE id IN {tuple(ids)}")

    def assert_same_rows(self):
        expected = self.lake.spark.table(SPARKS).toArrow()
        rows, query = by_id(from_arrow(expected)), f"SELECT * FROM {SHARED}"
        assert by_id(self.lake.spark_sql(query)) == rows, "as Spark reads the shared table"
        assert by_id(from_json(self.lake.sql(query), expected.schema)) == rows, "as we read it"

    def assert_same_matches(self, conditions):
        """A condition among the selected columns prunes nothing, as it might after WHERE."""
        self.log += [f"-- SELECT id FROM {SHARED} WHERE {condition}" for condition in conditions]
        listed = ", ".join(f"{text} AS c_{n}" for n, text in enumerate(conditions))

        def matches(rows):
            return {
                text: sorted(row["id"] for row in rows if row[f"c_{n}"])
                for n, text in enumerate(conditions)
            }

        expected = matches(self.lake.spark_sql(for_spark(f"SELECT id, {listed} FROM {SPARKS}")))
        assert matches(self.lake.sql(f"SELECT id, {listed} FROM {SHARED}")) == expected, "unpruned"
        assert self.lake.matches("bergsql", conditions) == expected, "pruned"


def live_through(twins, dice, layout):
    life = Life(dice, layout)
    twins.run(dice.choice(SQL_ENGINES), life.create())
    for engine in (*SQL_ENGINES, "bergsql"):
        twins.run(engine, life.insert())
    for _ in range(STEPS):
        twins.run(dice.choice(["bergsql", *SQL_ENGINES]), life.step())
        if dice.random() < 0.1:
            twins.delete_by_key(dice.sample(range(40), 5))
        if dice.random() < 0.1:
            twins.compact(dice.choice(SQL_ENGINES))
        twins.assert_same_rows()
        twins.assert_same_matches([life.condition() for _ in range(5)])
    twins.lake.expire()
    twins.assert_same_rows()


@pytest.mark.parametrize("seed", seeds())
def test_a_shared_table_ends_each_step_as_sparks_own_does(lake, seed):
    twins = Twins(lake)
    try:
        live_through(twins, Random(seed), LAYOUTS[seed % len(LAYOUTS)])
    except Exception as failure:
        failure.add_note("\n".join([f"BERGSQL_SEEDS={seed} BERGSQL_STEPS={STEPS}", *twins.log]))
        raise
