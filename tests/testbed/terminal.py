"""A program in a pseudo-terminal, and the screen that a person would see."""

import time
from collections.abc import Callable, Mapping

import pexpect
import pyte

PATIENCE_SECONDS = 60


class Terminal:
    def __init__(self, command: list[str], environment: Mapping[str, str], rows: int, columns: int):
        self.screen = pyte.Screen(columns, rows)
        self.process = pexpect.spawn(
            command[0],
            command[1:],
            env={**environment, "TERM": "xterm", "LANG": "C.UTF-8"},
            dimensions=(rows, columns),
            encoding="utf-8",
        )
        self._stream = pyte.Stream(self.screen)

    @property
    def text(self) -> str:
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    @property
    def line(self) -> str:
        """The one that the cursor is on."""
        return self.screen.display[self.screen.cursor.y].rstrip()

    def type(self, keys: str) -> None:
        self.process.send(keys)

    def until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the screen shows:\n{self.text}")
            try:
                self._stream.feed(self.process.read_nonblocking(1 << 16, timeout=0.1))
            except pexpect.TIMEOUT:
                continue

    def exit_status(self) -> int:
        self.process.expect(pexpect.EOF, timeout=PATIENCE_SECONDS)
        return int(self.process.wait())
