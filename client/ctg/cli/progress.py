"""Saying what a command waits for, on stderr: one live line on a terminal, and a line for each change elsewhere."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from ctg.cli.output import duration, text

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME_SECONDS = 0.1


class Progress:
    def __init__(self) -> None:
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._changed = threading.Condition()
        self._message = self._printed = ""
        self._since = self._due = 0.0
        self._drawn = False
        self._thread: threading.Thread | None = None

    def show(self, message: str, after: float = 0) -> None:
        """Show it if it is still the message `after` seconds from now. An empty one clears the line."""
        with self._changed:
            if message == self._message:
                return
            now = time.monotonic()
            self._since = self._since if self._message else now
            self._message, self._due = message, now + after
            self._erase()
            if not message:
                self._printed = ""
            elif not self._thread and (self._live or after):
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
            _write(f"ctg: {text(message)}\r\n" if self._live else f"ctg: {text(message)}\n")

    def _animate(self) -> None:
        with self._changed:
            while True:
                self._draw()
                pending = self._message and (self._live or self._printed != self._message)
                self._changed.wait(_FRAME_SECONDS if pending else None)

    def _draw(self) -> None:
        now = time.monotonic()
        if not self._message or now < self._due:
            return
        if self._live:
            line = f"{_SPINNER[int(now / _FRAME_SECONDS) % len(_SPINNER)]} {text(self._message)}"
            # With wrapping off, a long line stays one line and can be redrawn.
            _write(f"\r\x1b[K\x1b[?7l{line} ({duration(now - self._since)})\x1b[?7h")
            self._drawn = True
        elif self._printed != self._message:
            self._printed = self._message
            self.note(self._message)

    def _erase(self) -> None:
        if self._drawn:
            self._drawn = False
            _write("\r\x1b[K")


def _write(line: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, line.encode())
