"""Files as people save them, values that do not fit, and the types that are inferred."""

import csv
import io
import random

import pytest

from samples import EVENT_COLUMNS, events_csv
from testbed.bergsql import StatementError

COLUMNS = "(id INT NOT NULL, name STRING, price DECIMAL(9, 2), day DATE)"
CLEAN = 'id,name,price,day\n1,"Zoë, ""Z""",1234.5,2024-01-31\n2,"a\nb",,2024-02-03\n'
ROWS = [(1, 'Zoë, "Z"', "1234.50", "2024-01-31"), (2, "a\nb", "None", "2024-02-03")]
SEMICOLONS = 'id;name;price;day\n1;"Zoë, ""Z""";1234.5;2024-01-31\n2;"a\nb";;2024-02-03\n'
GERMAN = SEMICOLONS.replace("1234.5", "1.234,5")


def dated(first: str, second: str) -> str:
    return CLEAN.replace("2024-01-31", first).replace("2024-02-03", second)


ORDINARY = {
    "bom-and-crlf": "\ufeff" + CLEAN.replace("day\n", "day\r\n").replace("31\n", "31\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "sep-line": "sep=;\n" + SEMICOLONS,
    "title": "Sales, by day\nExported on:;today\n\n" + SEMICOLONS,
    "blank-rows": CLEAN.replace("31\n", "31\n\n  \n,,,\n") + ",,,\n\n",
    "header-case": CLEAN.replace("id,name", " ID ,Name"),
    "spaces": 'id, name, price, day\n1, "Zoë, ""Z""", 1234.5, 2024-01-31\n2, "a\nb", , 2024-02-03',
    "last-separator": CLEAN.replace("day\n", "day,\n").replace("31\n", "31,\n"),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"'),
    "day-first": dated("31/01/2024", "03/02/2024"),
    "month-first": dated("1/31/2024", "2/3/2024"),
    "dots-and-names": dated("31.01.2024", "3 Feb 2024"),
}
NEEDING_OPTIONS = {
    "DECIMAL_SEPARATOR ','": (GERMAN, "line 2, column \"price\": .*'1.234,5'.*decimal"),
    "ENCODING 'windows-1252'": (CLEAN.encode("cp1252"), "line 2: it is not UTF-8"),
    "EXTRACT_HEADER false": (CLEAN.partition("\n")[2], "no header names a column"),
    "ESCAPE_CHAR '\\'": (CLEAN.replace('""Z""', r"\"Z\""), "line 2: text follows a closing quote"),
}


@pytest.fixture
def file(lake, tmp_path):
    lake.sql(f"CREATE TABLE db.t {COLUMNS}")
    return tmp_path / "sales.csv"


def saved(file, content: str | bytes):
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def rows(lake, source: str = "db.t") -> list[tuple]:
    found = lake.sql(f"SELECT id, name, price::decimal(9, 2), day FROM {source} ORDER BY id")
    return [(id_, name, str(price), day) for id_, name, price, day in map(dict.values, found)]


@pytest.mark.parametrize("variant", ORDINARY)
def test_an_ordinary_file_reads_like_a_clean_one(lake, file, variant):
    lake.sql(f"COPY INTO db.t FROM '{saved(file, ORDINARY[variant])}'")
    assert rows(lake) == rows(lake, f"read_csv('{file}')") == ROWS


@pytest.mark.parametrize("option", NEEDING_OPTIONS)
def test_the_error_for_a_doubtful_file_names_the_option_that_settles_it(lake, file, option):
    content, reason = NEEDING_OPTIONS[option]
    copy = f"COPY INTO db.t FROM '{saved(file, content)}'"
    lake.assert_refused(copy, f"{reason}(.|\n)*HINT.*{option.split()[0]}")
    lake.sql(f"{copy} ({option})")
    assert rows(lake) == ROWS


def test_day_and_month_are_never_guessed_not_even_when_rows_may_be_rejected(lake, file):
    copy = f"COPY INTO db.t FROM '{saved(file, dated('01/02/2024', '03/02/2024'))}'"
    lake.assert_refused(f"{copy} (ON_ERROR 'continue')", "day or the month(.|\n)*DATE_FORMAT")
    lake.sql(f"{copy} (DATE_FORMAT 'MM/DD/YYYY')")
    assert [row[3] for row in rows(lake)] == ["2024-01-02", "2024-03-02"]
    saved(file, dated("31/01/2024", "01/31/2024") + "3,c,1,01/02/2024\n")
    lake.assert_refused(copy, "line 5, .*day or the month")


BAD_ROWS = {
    "3,c,1.005,": "column \"price\": cannot read '1.005' as DECIMAL(9, 2): it would be rounded",
    "2147483648,c,,": "column \"id\": cannot read '2147483648' as INT: it is out of range",
    "3,c,,2024-02-30": "column \"day\": cannot read '2024-02-30' as DATE",
    "3,c,,2024-02-01 09:30": "its time of day would be lost",
    ",c,,": 'column "id": it is NOT NULL',
    "3,c": "it has 2 fields, where 4 are expected",
    "3,c,,,x": "it has 5 fields, where 4 are expected",
    '3,"c,,': "a quote is never closed",
}


@pytest.mark.parametrize("row", BAD_ROWS)
def test_a_bad_row_is_named_and_nothing_is_committed(lake, file, row):
    with lake.unchanged(), pytest.raises(StatementError) as failure:
        lake.sql(f"COPY INTO db.t FROM '{saved(file, CLEAN + row)}'")
    assert f"{file}, line 5" in str(failure.value)
    assert BAD_ROWS[row] in str(failure.value)


def test_rejected_rows_are_counted_and_kept_with_their_reasons(lake, file):
    saved(file, CLEAN + "\n".join(BAD_ROWS))
    for run in (1, 2):
        [result] = lake.sql(f"COPY INTO db.t FROM '{file}' (ON_ERROR 'continue')")
        assert (result["records"], result["rejected_records"]) == (2, len(BAD_ROWS))
        assert len(lake.table("db.t_rejected").scan().to_arrow()) == run * len(BAD_ROWS)
    assert rows(lake)[::2] == ROWS
    kept = lake.sql("SELECT DISTINCT * EXCLUDE (loaded_at) FROM db.t_rejected ORDER BY line")
    assert [(row["line"], row["record"]) for row in kept] == list(enumerate(BAD_ROWS, 5))
    assert (kept[0]["file"], kept[0]["column_name"], kept[0]["value"]) == (
        str(file),
        "price",
        "1.005",
    )
    assert all(BAD_ROWS[row["record"]].split(": ")[-1] in row["reason"] for row in kept)


def test_the_line_of_an_error_is_right_far_into_a_file(lake, tmp_path):
    lake.sql(f"CREATE TABLE db.t {EVENT_COLUMNS}")
    content = events_csv(range(150_000)).replace(b"\n", b"\r\n") + b"x,y,z"
    copy = f"COPY INTO db.t FROM '{saved(tmp_path / 'long.csv', content)}'"
    lake.assert_refused(copy, "line 150002, ")


def test_a_record_past_the_limit_is_refused_and_one_below_it_loads(lake, file):
    saved(file, CLEAN + '3,"' + "x" * (65 << 20))
    lake.assert_refused(f"COPY INTO db.t FROM '{file}' (ON_ERROR 'continue')", "line 5: .* 64 MiB")
    lake.sql(f"COPY INTO db.t FROM '{saved(file, CLEAN + '3,' + 'x' * (8 << 20) + ',,')}'")
    assert lake.sql("SELECT max(length(name)) AS n FROM db.t") == [{"n": 8 << 20}]


@pytest.mark.parametrize("seed", range(3))
def test_any_text_survives_wherever_a_chunk_ends(lake, tmp_path, seed):
    dice = random.Random(seed)
    texts = ["".join(dice.choices('ab ,;"\n\r\\é青', k=dice.randrange(60))) for _ in range(40_000)]
    written = io.StringIO()
    ending = ["\n", "\r\n", "\r"][seed]
    writer = csv.writer(written, lineterminator=ending, quoting=csv.QUOTE_STRINGS)
    writer.writerows([("id", "text"), *enumerate(texts)])
    file = saved(tmp_path / "texts.csv", written.getvalue())
    lake.sql("CREATE TABLE db.t (id INT, text STRING)", f"COPY INTO db.t FROM '{file}'")
    assert lake.table().scan().to_arrow().sort_by("id")["text"].to_pylist() == texts


def test_nested_values_come_from_json_and_a_fault_inside_has_its_path(lake, tmp_path):
    nested = "items ARRAY<STRUCT<n: INT, tags: MAP<INT, DATE>>>"
    lake.sql(f"CREATE TABLE db.t (id BIGINT, {nested}, raw STRING)")
    line = '{"id": 9007199254740993, "items": [{"N": "1", "tags": {"2": "2024-01-31"}}, null], '
    line += '"raw": {"a": [1.10]}}\n'
    copy = f"COPY INTO db.t FROM '{saved(tmp_path / 'a.jsonl', line)}'"
    assert lake.sql(copy, "SELECT * FROM db.t")[1] == {
        "id": 9007199254740993,
        "items": [{"n": 1, "tags": {"2": "2024-01-31"}}, None],
        "raw": '{"a": [1.10]}',
    }
    for bad, reason in [
        (line.replace("01-31", "13-31"), 'line 2, column "items.element.tags.value": cannot read'),
        ('{"id": 1, "ID": 2}', "line 2: it has the key 'ID' twice"),
        ('{"id": 1,\n"raw": 2}', "line 2: it is not a JSON object(.|\n)*on one line"),
        ('{"items": ' + "[" * 100_000 + "]" * 100_000 + "}", "it is not a JSON object"),
    ]:
        saved(tmp_path / "a.jsonl", line + bad)
        lake.assert_refused(copy, reason)


INFERRED = {
    ("1", "-20"): "BIGINT",
    ("1", "007"): "STRING",
    ("1", "+4930123"): "STRING",
    ("1", "12345678901234567890"): "STRING",
    ("1", "12E3"): "STRING",
    ("1", "0.1"): "DOUBLE",
    ("1.5", "NaN"): "DOUBLE",
    ("0.5", "9007199254740993"): "DECIMAL(38, 1)",
    ("TRUE", "false"): "BOOLEAN",
    ("2024-01-31", "2024-01-31 09:30"): "TIMESTAMP",
    ("2024-01-31T09:30:00Z", "2024-01-31 09:30:00+01"): "TIMESTAMPTZ",
    ("2024-01-31T09:30:00Z", "2024-01-31 09:30:00"): "STRING",
    ("2024-01-31 09:30:00", "2024-01-31 09:30:00.000000001"): "STRING",
    ("09:30:00", ""): "TIME",
    ("", ""): "STRING",
}


def test_an_inferred_type_changes_no_value_not_even_the_last(lake, tmp_path):
    usual, last = (",".join(values) for values in zip(*INFERRED, strict=True))
    header = ",".join(f"c{n}" for n in range(len(INFERRED)))
    file = saved(tmp_path / "a.csv", "\n".join([header, *[usual] * 10_000, last]))
    result = lake.bergsql.run("-c", f"CREATE TABLE db.t AS SELECT * FROM read_csv('{file}')")
    assert [row["data_type"] for row in lake.sql("DESCRIBE db.t")] == list(INFERRED.values())
    assert "column c1 has values of several kinds" in result.stderr
    [row] = lake.sql("SELECT c1, c3, c7::text AS c7 FROM db.t WHERE c0 < 0")
    assert list(row.values()) == ["007", "12345678901234567890", "9007199254740993.0"]


def test_read_csv_takes_options_and_does_not_take_a_row_for_the_header(lake, tmp_path):
    file = saved(tmp_path / "a.txt", "1|NA\n2|x\n")
    with pytest.raises(StatementError, match=r"which line is the header(.|\n)*EXTRACT_HEADER"):
        lake.sql(f"SELECT * FROM read_csv('{file}')")
    found = lake.sql(f"SELECT * FROM read_csv('{file}', header = false, null_if => ['NA'])")
    assert found == [{"column1": 1, "column2": None}, {"column1": 2, "column2": "x"}]
    with pytest.raises(StatementError, match="did you mean SKIP_LINES"):
        lake.sql(f"SELECT * FROM read_csv('{file}', skiplines => 1)")


@pytest.mark.parametrize(
    ("content", "option", "expected"),
    [
        (",city\nann,Paris\nbob,Rome", "", [("ann", "Paris"), ("bob", "Rome")]),
        ("name\nSmith|J\nDoe|J", ", header => true", [("Smith|J",), ("Doe|J",)]),
        ('a,b\n"",""\nx,y', "", [("", ""), ("x", "y")]),
        ("\n" * 600_000 + "a\n1", "", [(1,)]),
        ("name\nSmith, John\nDoe, Jane", "", "cannot tell which line is the header"),
        ('"Size" in,name\nbig,ann\nsmall,bob', "", "in line 1, text follows a closing quote"),
    ],
    ids=["unnamed-index", "one-column", "empty-strings", "blank-start", "doubtful", "broken"],
)
def test_no_row_is_taken_for_a_header_or_a_blank(lake, tmp_path, content, option, expected):
    query = f"SELECT * FROM read_csv('{saved(tmp_path / 'a.csv', content)}'{option})"
    if isinstance(expected, list):
        assert [tuple(row.values()) for row in lake.sql(query)] == expected
    else:
        with pytest.raises(StatementError, match=expected):
            lake.sql(query)


@pytest.mark.parametrize(
    ("content", "option", "reason"),
    [
        ("id,name\n1,a\nid,name,price\n2,b,3", "", "line 3: it has 3 fields"),
        ("1,a\n2,b\n3,name\n", "", "no header names a column"),
        ('id,name\n1,"a\n2,b\n3,c', "ON_ERROR 'continue'", "line 2: a quote is never closed"),
        ("id;name\n1.000;a", "", "its point may separate thousands"),
        ("id,day\n1,31/01/2024 00:00", "TIMESTAMP_FORMAT 'MM/DD/YYYY HH24:MI'", "does not match"),
    ],
)
def test_what_would_lose_or_change_rows_is_refused(lake, file, content, option, reason):
    lake.assert_refused(f"COPY INTO db.t FROM '{saved(file, content)}' {option}", reason)


def test_a_decimal_comma_is_not_about_json_numbers(lake, file):
    saved(file, '{"id": 1, "price": 1.250}\n{"id": 2.000, "price": "1.250,5"}')
    lake.sql(f"COPY INTO db.t FROM '{file}' (FORMAT 'json', DECIMAL_SEPARATOR ',')")
    assert [(row[0], row[2]) for row in rows(lake)] == [(1, "1.25"), (2, "1250.50")]
