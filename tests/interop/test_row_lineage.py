"""A v3 row keeps its id for life, and its sequence number until it changes."""

import pytest

from lake import SQL_ENGINES
from layouts import V2_DELETES, V3_COPY, V3_VECTORS, in_layouts
from samples import insert_events

MERGE = """
    MERGE INTO db.t t USING (SELECT * FROM (VALUES (4), (5), (20)) AS v(id)) s ON t.id = s.id
    WHEN MATCHED AND t.id = 4 THEN UPDATE SET amount = 0
    WHEN MATCHED THEN DELETE
    WHEN NOT MATCHED THEN INSERT (id, kind, amount) VALUES (s.id, 'a', 0)
"""


def lineage(lake):
    """Each row's `_row_id` and sequence number, on which bergsql and Spark agree."""
    rows = lake.agreed_rows("SELECT id, _row_id, _last_updated_sequence_number FROM db.t")
    row_ids = [row["_row_id"] for row in rows]
    assert len(set(row_ids)) == len(rows)
    assert max(row_ids) < lake.table().metadata.next_row_id
    return {row["id"]: (row["_row_id"], row["_last_updated_sequence_number"]) for row in rows}


def sequence_number(lake):
    return lake.table().current_snapshot().sequence_number


@in_layouts(V3_COPY, V3_VECTORS)
@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_only_changed_rows_get_a_new_sequence_number_and_none_a_new_id(lake, layout, engine):
    [other] = set(SQL_ENGINES) - {engine}
    lake.run(engine, layout.create(by="kind"), insert_events(range(9)))
    lake.run(other, insert_events(range(9, 15)))
    expected = lineage(lake)
    assert [number for _, number in expected.values()] == [1] * 9 + [2] * 6

    for statement, updated, deleted, inserted in [
        ("DELETE FROM db.t WHERE id = 0", [], [0], []),
        ("UPDATE db.t SET amount = 1 WHERE id IN (3, 10)", [3, 10], [], []),
        # Into another partition, and from a file that already holds its rows' ids.
        ("UPDATE db.t SET kind = 'z' WHERE id IN (3, 7)", [3, 7], [], []),
        (MERGE, [4], [5], [20]),
    ]:
        lake.run(engine, statement)
        found, number = lineage(lake), sequence_number(lake)
        highest = max(row_id for row_id, _ in expected.values())
        assert all(found[n][0] > highest for n in inserted)
        expected = {n: pair for n, pair in expected.items() if n not in deleted}
        expected |= {n: (expected[n][0], number) for n in updated}
        expected |= {n: (found[n][0], number) for n in inserted}
        assert found == expected, statement

    lake.run(other, "UPDATE db.t SET amount = 2 WHERE id = 20", insert_events([21]))
    found, number = lineage(lake), sequence_number(lake)
    assert found == expected | {20: (expected[20][0], number - 1), 21: (found[21][0], number)}


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_rows_from_before_an_upgrade_get_ids_at_the_next_commit(lake, engine):
    lake.spark_sql(
        V2_DELETES.create(by="kind"), insert_events(range(9)), "DELETE FROM db.t WHERE id = 3"
    )
    lake.run(engine, "ALTER TABLE db.t SET TBLPROPERTIES ('format-version' = '3')")
    assert {row["_row_id"] for row in lake.agreed_rows("SELECT id, _row_id FROM db.t")} == {None}

    lake.run(engine, insert_events([9]))
    first = lineage(lake)
    lake.sql(insert_events([10]))
    lake.spark_sql(insert_events([11]))
    assert first.items() < lineage(lake).items()


def test_branches_hand_out_different_ids(lake):
    lake.sql(V3_VECTORS.create(), insert_events([0]), "ALTER TABLE db.t CREATE BRANCH b")
    lake.sql(insert_events([1, 2], "db.t.branch_b"), insert_events([3]))
    lake.spark_sql(insert_events([4], "db.t.branch_b"))
    rows = lake.agreed_rows(
        "SELECT id, _row_id FROM db.t UNION SELECT id, _row_id FROM db.t.branch_b"
    )
    assert len(rows) == len({row["_row_id"] for row in rows}) == 5


def test_a_filter_on_lineage_sees_inherited_and_stored_values(lake):
    lake.spark_sql(
        V3_COPY.create(), insert_events(range(6)), "UPDATE db.t SET amount = 0 WHERE id = 1"
    )
    row_id, _ = lineage(lake)[4]
    filters = {f"_row_id = {row_id}": [4], "_last_updated_sequence_number > 1": [1]}
    assert lake.matches("bergsql", list(filters)) == filters
