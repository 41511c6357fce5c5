"""Trino reads, and writes to, a table that we have changed and maintained."""

import pytest

from samples import EVENT_COLUMNS, events, insert_events
from testbed import trino
from upkeep import MERGE_ON_READ, READERS


@pytest.mark.skipif(not trino.is_installed(), reason=trino.MISSING)
def test_trino_follows_merge_on_read_changes_a_manifest_rewrite_and_a_sort(lake):
    properties = ", ".join(f"'{key}' = '{value}'" for key, value in MERGE_ON_READ.items())
    lake.sql(
        f"CREATE TABLE db.t {EVENT_COLUMNS} PARTITIONED BY (kind) TBLPROPERTIES ({properties})",
        *(insert_events(range(start, start + 30)) for start in range(0, 150, 30)),
    )
    rows = [
        row | {"amount": -row["id"]} if row["id"] % 10 == 2 else row
        for row in events(range(151)).to_pylist()
        if row["id"] % 10 != 1
    ]
    rows[0]["amount"] = rows[-1]["amount"] = 7
    steps = [
        [
            "DELETE FROM db.t WHERE id % 10 = 1",
            "UPDATE db.t SET amount = -id WHERE id % 10 = 2",
            "MERGE INTO db.t t USING (VALUES (0, 'a', 7), (150, 'a', 7)) s (id, kind, amount)"
            " ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
        ],
        ["OPTIMIZE TABLE db.t REWRITE MANIFESTS"],
        ["OPTIMIZE TABLE db.t USING SORT BY (amount DESC)"],
    ]
    with trino.start() as server:
        for statements, has_deletes in zip(steps, [True, True, False], strict=True):
            before = lake.table().current_snapshot()
            lake.sql(*statements)
            snapshot = lake.table().current_snapshot()
            assert snapshot != before
            assert (snapshot.summary["total-delete-files"] != "0") == has_deletes
            with server.borrow(lake.table()):
                found = server.sql("SELECT * FROM db.t ORDER BY id")
                assert found == [list(row.values()) for row in rows]
                filtered = "SELECT id FROM db.t WHERE kind = 'c' AND amount < 0 ORDER BY id"
                assert server.sql(filtered) == [[n] for n in range(2, 150, 30)]
        with server.borrow(lake.table()):
            server.sql("DELETE FROM db.t WHERE id = 0")
    lake.assert_rows(rows[1:], engines=READERS)
