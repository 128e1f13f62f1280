"""Saying what a command waits for, on stderr: live lines on a terminal, and a line for each change elsewhere."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

from ctg.cli.output import duration, text

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME_SECONDS = 0.1


class Progress:
    def __init__(self) -> None:
        self.live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._changed = threading.Condition()
        self._lines: Callable[[], list[str]] = list
        self._printed: list[str] = []
        self._since = self._due = 0.0
        self._drawn = 0
        self._thread: threading.Thread | None = None

    def show(self, message: str, after: float = 0) -> None:
        """Show it if it is still the message `after` seconds from now. An empty one clears the line."""
        lines = [message] if message else []
        if lines != self._lines():
            self.show_changing(lambda: lines, after)

    def show_changing(self, lines: Callable[[], list[str]], after: float = 0) -> None:
        with self._changed:
            now = time.monotonic()
            self._since = self._since if self._lines() else now
            self._lines, self._due = lines, now + after
            self._erase()
            if not self._thread and lines() and (self.live or after):
                self._thread = threading.Thread(target=self._animate, daemon=True)
                self._thread.start()
            self._draw()
            self._changed.notify()

    @contextlib.contextmanager
    def during(self, message: str, after: float = 1) -> Iterator[None]:
        self.show(message, after)
        try:
            yield
        finally:
            self.show("")

    def note(self, message: str) -> None:
        with self._changed:
            self._erase()
            _write(f"ctg: {text(message)}\r\n" if self.live else f"ctg: {text(message)}\n")

    def _animate(self) -> None:
        with self._changed:
            while True:
                self._draw()
                pending = self._lines() and (self.live or self._printed != self._lines())
                self._changed.wait(_FRAME_SECONDS if pending else None)

    def _draw(self) -> None:
        now, lines = time.monotonic(), self._lines()
        if now < self._due:
            return
        if not self.live:
            for line in lines:
                if line not in self._printed:
                    self.note(line)
            self._printed = lines
        elif lines:
            first, *rest = map(text, lines)
            first = f"{_SPINNER[int(now / _FRAME_SECONDS) % len(_SPINNER)]} {first} ({duration(now - self._since)})"
            # With wrapping off, a long line stays one line and can be redrawn.
            _write(self._erasure() + "\x1b[?7l" + "\r\n".join([first, *rest]) + "\x1b[?7h")
            self._drawn = len(lines)

    def _erasure(self) -> str:
        return "\r\x1b[K" + "\x1b[A\x1b[K" * (self._drawn - 1)

    def _erase(self) -> None:
        if self._drawn:
            _write(self._erasure())
            self._drawn = 0


def _write(line: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, line.encode())
