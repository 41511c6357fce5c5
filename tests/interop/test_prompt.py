"""The prompt, in a terminal."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

from clients import ENDLESS
from samples import events, insert_events
from testbed.terminal import Terminal

PROMPTS = ("bergsql>", "bergsql*>")
CTRL_C, CTRL_D, CTRL_E, UP, BACKSPACE = "\x03", "\x04", "\x05", "\x1b[A", "\x7f"


@pytest.fixture
def start(lake, tmp_path) -> Iterator[Callable[..., Terminal]]:
    lake.load(events(range(5)), files=5)

    def start(rows: int = 60, columns: int = 120, **variables: str) -> Terminal:
        environment = {"PATH": os.environ["PATH"], "XDG_STATE_HOME": str(tmp_path), **variables}
        command = [str(lake.bergsql.binary), "--warehouse", str(lake.warehouse)]
        terminal = Terminal(command, environment, rows, columns)
        running.enter_context(terminal.process)
        terminal.until(lambda: terminal.line in PROMPTS)
        return terminal

    with ExitStack() as running:
        yield start


@pytest.fixture
def terminal(start) -> Terminal:
    return start()


def enter(terminal: Terminal, keys: str) -> str:
    """What a blank screen shows between `keys` with Enter and the next prompt."""
    terminal.screen.reset()
    terminal.type(f"{keys}\r")
    terminal.until(lambda: terminal.screen.cursor.y > 0 and terminal.line in PROMPTS)
    return terminal.text


def test_an_earlier_line_of_a_statement_can_be_edited(terminal):
    terminal.type("SELECT 20 + 1\r+ 300 AS total")
    terminal.until(lambda: terminal.line.endswith("total"))
    terminal.type(f"{UP}{CTRL_E}{BACKSPACE}7\x1b[B{CTRL_E}")
    assert "| 327 " in enter(terminal, ";")


def test_a_semicolon_in_a_string_or_comment_ends_nothing(terminal):
    assert "| 3 " in enter(terminal, "SELECT length('a;\r') -- b;\rAS n;")


@pytest.mark.parametrize(("variables", "colours"), [({}, 3), ({"NO_COLOR": "1"}, 1)])
def test_keywords_and_literals_have_colours(start, variables, colours):
    terminal = start(**variables)
    terminal.type("select kind, 'x' ")
    terminal.until(lambda: terminal.line.endswith("'x'"))
    cells = terminal.screen.buffer[terminal.screen.cursor.y]
    shown = {cells[terminal.line.index(word)].fg for word in ("select", "kind", "'x'")}
    assert len(shown) == colours


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("OPTI", "OPTIMIZE"),
        ("optimize table d", "optimize table db.t"),
        ("OPTIMIZE TABLE db.t (TARGET", "OPTIMIZE TABLE db.t (TARGET_FILE_SIZE_MB"),
        ("select * from db.t where ki", "select * from db.t where kind"),
        ("select * from table_hi", "select * from table_history"),
        ("CALL expire", "CALL system.expire_snapshots"),
    ],
)
def test_tab_completes(terminal, typed, completed):
    terminal.type(f"{typed}\t")
    terminal.until(lambda: len(terminal.line) > len(f"bergsql> {typed}"))
    terminal.type("!")
    terminal.until(lambda: terminal.line.endswith("!"))
    assert terminal.line == f"bergsql> {completed}!"


def test_history_is_private_and_outlives_the_process(start, tmp_path):
    first = start()
    enter(first, "SELECT 6 *\r7 AS answer;")
    first.type(CTRL_D)
    assert first.exit_status() == 0
    assert stat.S_IMODE((tmp_path / "bergsql" / "history").stat().st_mode) == 0o600
    assert "| 42 " in enter(start(), UP)


def test_backslash_commands(terminal, tmp_path):
    script = tmp_path / "count.sql"
    script.write_text("SELECT count(*) * 111 FROM t;")
    for command, expected in [
        (r"\l", "| lake "),
        (r"\dn", "| db "),
        (r"\dt db", "| t "),
        (r"\c db", "USE"),
        (r"\d t", "| kind "),
        (r"\d+ t", "CREATE TABLE"),
        (rf"\i {script}", "| 555 "),
        (r"\h vacuum", "REMOVE ORPHAN FILES"),
        (r"\?", "list namespaces"),
        (r"\z", "unknown command"),
    ]:
        assert expected in enter(terminal, command), command


def test_timing_and_expanded_display_are_switched(terminal):
    shown = enter(terminal, "SELECT 1 AS n;")
    assert ("Time:" in shown, "RECORD" in shown) == (True, False)
    enter(terminal, r"\timing off")
    enter(terminal, r"\x")
    shown = enter(terminal, "SELECT 1 AS n;")
    assert ("Time:" in shown, "-[ RECORD 1 ]-\nn | 1" in shown) == (False, True)


def test_a_wide_result_is_expanded_and_sizes_are_readable(start):
    shown = enter(
        start(columns=80), "SELECT file_path, file_size_in_bytes FROM db.t.files LIMIT 1;"
    )
    assert "-[ RECORD 1 ]-" in shown
    assert "KiB" in shown


def test_a_long_result_goes_to_the_pager_and_an_endless_one_is_cut(start, tmp_path):
    paged = tmp_path / "paged"
    terminal = start(rows=20, PAGER=f"cat > {paged}")
    enter(terminal, "SELECT * FROM range(3);")
    assert not paged.exists()
    assert "only the first 10000 rows" in enter(terminal, "SELECT * FROM range(1000000000000);")
    assert "| 9999 " in paged.read_text()


def test_a_value_cannot_drive_the_terminal(terminal):
    enter(terminal, "SELECT chr(27) || ']0;title' || chr(7) AS v;")
    assert terminal.screen.title == ""


def test_an_error_has_a_caret_and_a_hint(terminal):
    lines = enter(terminal, "SELECT id,\r  knid FROM db.t;").splitlines()
    error, quoted, caret, hint = lines[-5:-1]
    assert error == 'ERROR: column "knid" does not exist'
    assert quoted[caret.index("^") :].startswith("knid")
    assert "kind" in hint


def test_ctrl_c_cancels_only_the_statement(lake, terminal):
    enter(terminal, "BEGIN;")
    enter(terminal, f"{insert_events([7])};")
    terminal.type(f"SELECT 'under' || ' way'; INSERT INTO db.t (id) {ENDLESS};\r")
    terminal.until(lambda: "| under way " in terminal.text)
    terminal.type(CTRL_C)
    terminal.until(lambda: "interrupted" in terminal.text and terminal.line == "bergsql*>")
    terminal.type("DROP TABLE db.t")
    terminal.until(lambda: terminal.line.endswith("db.t"))
    terminal.type(CTRL_C)
    terminal.until(lambda: terminal.line == "bergsql*>")
    enter(terminal, "COMMIT;")
    lake.assert_ids([0, 1, 2, 3, 4, 7], engines=["pyiceberg"])


def test_quitting_in_a_transaction_rolls_it_back(lake, terminal):
    with lake.unchanged():
        enter(terminal, f"BEGIN; {insert_events([7])};")
        terminal.type("\\q\r")
        assert terminal.exit_status() == 1
