"""A random life for a table: statements that bergsql and Spark both accept, and should agree on."""

import itertools
from random import Random

from layouts import Layout
from random_columns import LITERALS, PROMOTIONS, Column, random_column, random_condition

# Stands for the table's name.
TABLE = "$table"
_BUCKET, _TIMES = "bucket(3, {})", ["{}", "year({})", "month({})", "day({})"]
_TRANSFORMS = {
    "BOOLEAN": ["{}"],
    **dict.fromkeys(["INT", "BIGINT"], ("{}", _BUCKET, "truncate(10, {})")),
    **dict.fromkeys(["DECIMAL(7, 2)", "DECIMAL(24, 2)"], ("{}", _BUCKET, "truncate(100, {})")),
    "STRING": ["{}", _BUCKET, "truncate(1, {})"],
    "DATE": [*_TIMES, _BUCKET],
    **dict.fromkeys(["TIMESTAMP", "TIMESTAMPTZ"], (*_TIMES, "hour({})", _BUCKET)),
}


class Life:
    """Tracks the table's definition, but not its rows. A step that does not apply gives None."""

    def __init__(self, dice: Random, layout: Layout) -> None:
        self._dice, self._layout, self._version = dice, layout, layout.version
        self._names = (f"c{n}" for n in itertools.count())
        self._id = Column("id", "BIGINT")
        columns = [random_column(dice, next(self._names), self._names) for _ in range(6)]
        self._root = Column("", "STRUCT", [self._id, *columns])
        self._next_id = 0
        self._freed_names: list[str] = []
        self._spec: dict[Column, str] = {}
        # Spark cannot drop or rename a column that any spec has used, nor partition by it again.
        self._sources: set[Column] = set()

    def create(self) -> str:
        columns = ", ".join(f"{c.name} {c.sql_type()}" for c in self._root.children)
        fields = (self._new_partition_field() for _ in range(self._dice.randrange(3)))
        return self._layout.create(f"({columns})", ", ".join(filter(None, fields)), TABLE)

    def step(self) -> str:
        weights = {
            self.insert: 5,
            self._delete: 5,
            self._update: 5,
            self._merge: 5,
            self._overwrite: 0.5,
            self._add_column: 2,
            self._drop_column: 1.5,
            self._rename_column: 1,
            self._promote_column: 1.5,
            self._move_column: 1,
            self._add_partition_field: 2,
            self._drop_partition_field: 1,
            self._set_mode: 1,
            self._upgrade: 0.5,
        }
        [step] = self._dice.choices(list(weights), list(weights.values()))
        return step() or self.step()

    def condition(self, prefix: str = "") -> str:
        columns = [column for column in self._columns() if column.is_addressable]
        # What prunes best is asked about most.
        columns += 3 * [column for column in columns if column in self._sources]
        return random_condition(self._dice, columns, prefix)

    def insert(self) -> str:
        count = self._dice.choice([1, 2, 12, 24])
        return f"INSERT INTO {TABLE} VALUES {self._rows(self._new_ids(count))}"

    def _delete(self) -> str:
        condition = self.condition()
        some = f"{condition} AND id % 2 = {self._dice.randrange(2)}"
        successors = f"id IN (SELECT id + 1 FROM {TABLE} WHERE {some})"
        return f"DELETE FROM {TABLE} WHERE {self._dice.choice([condition, some, successors])}"

    def _update(self) -> str:
        return f"UPDATE {TABLE} SET {self._assignments()} WHERE {self.condition()}"

    def _merge(self) -> str:
        dice = self._dice
        ids = [*dice.sample(range(self._next_id), min(self._next_id, 6)), *self._new_ids(4)]
        names = ", ".join(column.name for column in self._root.children)
        source = f"(SELECT * FROM (VALUES {self._rows(ids)}) AS v({names}))"
        by_source = dice.choice(["DELETE", f"UPDATE SET {self._assignments('t.')}"])
        clauses = [
            f"WHEN MATCHED AND {self.condition('t.')} THEN DELETE",
            f"WHEN MATCHED AND {self.condition('t.')} THEN UPDATE SET {self._assignments('t.')}",
            "WHEN MATCHED THEN UPDATE SET *",
            "WHEN NOT MATCHED THEN INSERT *",
            f"WHEN NOT MATCHED BY SOURCE AND t.id % 3 = 0 AND {self.condition('t.')}"
            f" THEN {by_source}",
        ]
        chosen = [clause for clause in clauses if dice.random() < 0.6] or clauses
        return f"MERGE INTO {TABLE} t USING {source} s ON t.id = s.id {' '.join(chosen)}"

    def _overwrite(self) -> str:
        return f"INSERT OVERWRITE {TABLE} SELECT * FROM {TABLE} WHERE id % 4 <> 1"

    def _add_column(self) -> str:
        parent = self._dice.choice([c for c in self._root.walk() if c.kind == "STRUCT"])
        column = random_column(self._dice, self._name(), self._names, depth=1)
        column.parent = parent
        parent.children.append(column)
        return f"ALTER TABLE {TABLE} ADD COLUMN {column.path} {column.sql_type()}"

    def _drop_column(self) -> str | None:
        column = self._unpinned_field()
        if not column or len(column.parent.children) < (5 if column.parent is self._root else 2):
            return None
        column.parent.children.remove(column)
        self._freed_names.append(column.name)
        return f"ALTER TABLE {TABLE} DROP COLUMN {column.path}"

    def _rename_column(self) -> str | None:
        if not (column := self._unpinned_field()):
            return None
        path, old, column.name = column.path, column.name, self._name()
        self._freed_names.append(old)
        return f"ALTER TABLE {TABLE} RENAME COLUMN {path} TO {column.name}"

    def _promote_column(self) -> str | None:
        if not (column := self._pick([c for c in self._columns() if c.kind in PROMOTIONS])):
            return None
        column.kind = PROMOTIONS[column.kind]
        return f"ALTER TABLE {TABLE} ALTER COLUMN {column.path} TYPE {column.kind}"

    def _move_column(self) -> str:
        column = self._dice.choice([c for c in self._columns() if c.parent.kind == "STRUCT"])
        column.parent.children.sort(key=lambda sibling: sibling is not column)
        return f"ALTER TABLE {TABLE} ALTER COLUMN {column.path} FIRST"

    def _add_partition_field(self) -> str | None:
        field = len(self._spec) < 2 and self._new_partition_field()
        return f"ALTER TABLE {TABLE} ADD PARTITION FIELD {field}" if field else None

    def _drop_partition_field(self) -> str | None:
        if not (column := self._pick(list(self._spec))):
            return None
        return f"ALTER TABLE {TABLE} DROP PARTITION FIELD {self._spec.pop(column)}"

    def _set_mode(self) -> str | None:
        if self._version == 1:
            return None
        verb = self._dice.choice(["delete", "update", "merge"])
        mode = self._dice.choice(["copy-on-write", "merge-on-read"])
        return f"ALTER TABLE {TABLE} SET TBLPROPERTIES ('write.{verb}.mode' = '{mode}')"

    def _upgrade(self) -> str | None:
        if self._version == 3:
            return None
        self._version += 1
        return f"ALTER TABLE {TABLE} SET TBLPROPERTIES ('format-version' = '{self._version}')"

    def _new_partition_field(self) -> str | None:
        fit = [c for c in self._columns() if c.is_addressable and c.kind in _TRANSFORMS]
        if not (column := self._pick([c for c in fit if c not in self._sources])):
            return None
        transforms = _TRANSFORMS[column.kind]
        # A partition for each id is slow, and Spark revives a null struct to put a value in it.
        if column is self._id or column.parent is not self._root:
            transforms = [transform for transform in transforms if transform != "{}"]
        if not transforms:
            return None
        self._sources.add(column)
        self._spec[column] = self._dice.choice(transforms).format(column.path)
        return self._spec[column]

    def _assignments(self, prefix: str = "") -> str:
        """To two columns, or to fields within them: a constant, or another column's old value."""
        assignments = []
        readable = [c for c in self._columns() if c.is_addressable and c.kind in LITERALS]
        for top in self._dice.sample([c for c in self._root.children if c is not self._id], 2):
            target = self._dice.choice([c for c in top.walk() if c.is_addressable])
            alike = [prefix + c.path for c in readable if c.kind == target.kind and c is not target]
            value = self._dice.choice([target.value(self._dice), *alike])
            assignments.append(f"{target.path} = {value}")
        return ", ".join(assignments)

    def _rows(self, ids: list[int]) -> str:
        def row(id_: int) -> str:
            columns = self._root.children
            return ", ".join(str(id_) if c is self._id else c.value(self._dice) for c in columns)

        return ", ".join(f"({row(id_)})" for id_ in ids)

    def _new_ids(self, count: int) -> list[int]:
        self._next_id += count
        return list(range(self._next_id - count, self._next_id))

    def _name(self) -> str:
        """A name that was in use before, if there is one: old files must not answer to it."""
        return self._freed_names.pop() if self._freed_names else next(self._names)

    def _columns(self) -> list[Column]:
        return list(self._root.walk())[1:]

    def _unpinned_field(self) -> Column | None:
        pinned = {self._id, *self._sources}
        fields = [c for c in self._columns() if c.parent.kind == "STRUCT"]
        return self._pick([c for c in fields if pinned.isdisjoint(c.walk())])

    def _pick(self, columns: list[Column]) -> Column | None:
        return self._dice.choice(columns) if columns else None
