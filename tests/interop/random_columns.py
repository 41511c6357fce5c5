"""Random column types, with values and conditions for them, as bergsql's SQL.

Values come from short lists, so that conditions often match whole files and partitions. There is
no NaN and no negative zero, which Spark prunes differently from how it compares them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

_INSTANTS = [
    "1969-12-31 23:59:59.999999",
    "1970-01-01 00:00:00",
    "2023-12-31 23:30:00",
    "2024-02-29 00:00:00",
    "2024-02-29 12:00:00.5",
]
_INTS = ["-11", "-1", "0", "1", "9", "10", "2147483647"]
_FLOATS = ["-2.5", "0.1", "0.75", "1", "1000.5"]
_DECIMALS = ["-10.01", "-0.50", "0.00", "0.99", "12.30"]
LITERALS = {
    "BOOLEAN": ["true", "false"],
    "INT": _INTS,
    "BIGINT": [*_INTS, "2147483648", "-9000000000"],
    "FLOAT": [f"CAST('{x}' AS FLOAT)" for x in _FLOATS],
    "DOUBLE": [f"CAST('{x}' AS DOUBLE)" for x in [*_FLOATS, "1e9"]],
    "DECIMAL(7, 2)": _DECIMALS,
    "DECIMAL(24, 2)": [*_DECIMALS, "123456789012345678901.23"],
    "STRING": [
        "''",
        "'a'",
        "'ab'",
        "'b c/d'",
        "'grün'",
        "'青'",
        *(f"'{'z' * 17}{n}'" for n in "12"),
    ],
    "BINARY": ["X'00'", "X'0001'", "X'7F'", "X'FF00'"],
    "DATE": sorted({f"DATE '{text[:10]}'" for text in _INSTANTS}),
    "TIMESTAMP": [f"TIMESTAMP '{text}'" for text in _INSTANTS],
    "TIMESTAMPTZ": [f"TIMESTAMPTZ '{text}'" for text in _INSTANTS],
}
PROMOTIONS = {"INT": "BIGINT", "FLOAT": "DOUBLE", "DECIMAL(7, 2)": "DECIMAL(24, 2)"}
_CASTS = {
    "INT": ["BIGINT", "DOUBLE", "STRING"],
    "BIGINT": ["DOUBLE", "DECIMAL(24, 2)"],
    "FLOAT": ["INT", "DOUBLE"],
    "DOUBLE": ["BIGINT", "FLOAT"],
    "DECIMAL(7, 2)": ["INT", "DECIMAL(24, 2)"],
    "DATE": ["TIMESTAMP"],
    "TIMESTAMP": ["DATE"],
    "TIMESTAMPTZ": ["DATE"],
}


@dataclass(eq=False)
class Column:
    """A list has one child, `element`. A map has text for keys and one child, `value`."""

    name: str
    kind: str
    children: list[Column] = field(default_factory=list)
    parent: Column | None = None

    def __post_init__(self) -> None:
        for child in self.children:
            child.parent = self

    @property
    def path(self) -> str:
        return f"{self.parent.path}.{self.name}".lstrip(".") if self.parent else ""

    @property
    def is_addressable(self) -> bool:
        """Whether an expression can name it, as it cannot what is in a list or map."""
        return not self.parent or (self.parent.kind == "STRUCT" and self.parent.is_addressable)

    def walk(self) -> Iterator[Column]:
        yield self
        for child in self.children:
            yield from child.walk()

    def sql_type(self) -> str:
        match self.kind:
            case "STRUCT":
                return f"STRUCT<{', '.join(f'{c.name}: {c.sql_type()}' for c in self.children)}>"
            case "ARRAY":
                return f"ARRAY<{self.children[0].sql_type()}>"
            case "MAP":
                return f"MAP<STRING, {self.children[0].sql_type()}>"
        return self.kind

    def value(self, dice: Random) -> str:
        if dice.random() < 0.2:
            return dice.choice(["NULL", "make_array()"]) if self.kind == "ARRAY" else "NULL"
        return self._present_value(dice)

    def _present_value(self, dice: Random) -> str:
        match self.kind:
            case "STRUCT":
                pairs = (f"'{child.name}', {child._part(dice)}" for child in self.children)
                return f"named_struct({', '.join(pairs)})"
            case "ARRAY":
                items = (self.children[0]._part(dice) for _ in range(dice.randint(1, 2)))
                return f"make_array({', '.join(items)})"
            case "MAP":
                keys = dice.sample(["'j'", "'k'", "'l'"], dice.randint(1, 2))
                items = (self.children[0]._part(dice) for _ in keys)
                return f"map(make_array({', '.join(keys)}), make_array({', '.join(items)}))"
        return dice.choice(LITERALS[self.kind])

    def _part(self, dice: Random) -> str:
        """Has the exact type even when null, as VALUES does not reconcile maps of two types."""
        value = self._present_value(dice)
        if self.kind in LITERALS:
            value = f"CAST({value} AS {self.kind})"
        return f"CASE WHEN false THEN {value} END" if dice.random() < 0.2 else value


def random_column(dice: Random, name: str, names: Iterator[str], depth: int = 2) -> Column:
    if depth == 0 or dice.random() < 0.65:
        return Column(name, dice.choice(list(LITERALS)))
    kind = dice.choice(["STRUCT", "STRUCT", "ARRAY", "MAP"])
    inner = {"ARRAY": ["element"], "MAP": ["value"]}.get(kind) or [next(names) for _ in range(2)]
    return Column(name, kind, [random_column(dice, child, names, depth - 1) for child in inner])


def random_condition(dice: Random, columns: list[Column], prefix: str = "", depth: int = 2) -> str:
    if depth == 0 or dice.random() < 0.5:
        column = dice.choice(columns)
        return _comparison(dice, prefix + column.path, column.kind)
    left, right = (random_condition(dice, columns, prefix, depth - 1) for _ in range(2))
    return dice.choice([f"({left} AND {right})", f"({left} OR {right})", f"(NOT ({left}))"])


def _comparison(dice: Random, subject: str, kind: str) -> str:
    if kind not in LITERALS or dice.random() < 0.1:
        return f"{subject} IS {dice.choice(['NULL', 'NOT NULL'])}"
    if kind in _CASTS and dice.random() < 0.2:
        kind = dice.choice(_CASTS[kind])
        subject = f"CAST({subject} AS {kind})"
    a, b = (dice.choice(LITERALS[kind]) for _ in range(2))
    tests = [f"{operator} {a}" for operator in ("=", "<>", "<", "<=", ">", ">=")]
    tests += [f"IN ({a}, {b})", f"NOT IN ({a}, {b})", f"BETWEEN {a} AND {b}"]
    tests.append(f"IS DISTINCT FROM {a}")
    # Spark cannot push down a binary null.
    if kind != "BINARY":
        tests.append(f"{dice.choice(['IN', 'NOT IN'])} ({a}, NULL)")
    if kind == "STRING":
        tests += [f"{verb} {a[:-1]}%'" for verb in ("LIKE", "NOT LIKE")]
    return f"({subject} {dice.choice(tests)})"
