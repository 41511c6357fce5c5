"""The format versions and write modes in which a table's rows can be changed."""

from dataclasses import dataclass

import pytest

from lake import Lake
from samples import EVENT_COLUMNS
from testbed.warehouse import live_files


@dataclass(frozen=True)
class Layout:
    version: int
    mode: str

    def __str__(self) -> str:
        return f"v{self.version}-{self.mode}"

    def create(
        self,
        columns: str = EVENT_COLUMNS,
        by: str = "",
        name: str = "db.t",
        properties: dict[str, object] | None = None,
    ) -> str:
        """A CREATE TABLE that both bergsql and Spark accept."""
        modes = {f"write.{verb}.mode": self.mode for verb in ("delete", "update", "merge")}
        pairs = {"format-version": self.version} | modes | (properties or {})
        listed = ", ".join(f"'{key}' = '{value}'" for key, value in pairs.items())
        partitioning = f" PARTITIONED BY ({by})" if by else ""
        return f"CREATE TABLE {name} {columns} USING iceberg{partitioning} TBLPROPERTIES ({listed})"

    def assert_followed(self, lake: Lake) -> None:
        """For a table of which some file has lost some of its rows."""
        formats = {file.file_format.name for file in lake.delete_files()}
        assert formats == {V2_DELETES: {"PARQUET"}, V3_VECTORS: {"PUFFIN"}}.get(self, set())


V1_COPY, V2_COPY, V3_COPY = (Layout(version, "copy-on-write") for version in (1, 2, 3))
V2_DELETES, V3_VECTORS = (Layout(version, "merge-on-read") for version in (2, 3))


def in_layouts(*layouts: Layout) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("layout", layouts, ids=str)


in_every_layout = in_layouts(V1_COPY, V2_COPY, V2_DELETES, V3_COPY, V3_VECTORS)
in_every_mode = in_layouts(V2_COPY, V2_DELETES, V3_VECTORS)


def assert_true_totals(lake: Lake) -> None:
    """Spark answers and plans from the totals in a snapshot's summary."""
    table = lake.table()
    files = live_files(table)
    data, positions, keys = ([f for f in files if f.content == content] for content in range(3))
    wanted = {
        "total-data-files": len(data),
        "total-delete-files": len(positions) + len(keys),
        "total-records": sum(file.record_count for file in data),
        "total-position-deletes": sum(file.record_count for file in positions),
        "total-equality-deletes": sum(file.record_count for file in keys),
    }
    summary = table.current_snapshot().summary
    assert {key: int(summary[key]) for key in wanted} == wanted
