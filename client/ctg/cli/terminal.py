"""Lending the user's terminal to a pane, and getting it back as it was."""

import contextlib
import os
import re
import select
import termios
import threading
import tty
from typing import Any

from ctgapi.v1.panes_pb2 import TerminalSize

# Ctrl-\, as a plain terminal sends it and as the kitty and xterm keyboard protocols do.
DETACH_KEY = re.compile(rb"\x1c|\x1b\[92(?::\d*)*;(?:5|69|133|197)(?::[12])?u|\x1b\[27;5;92~")
DETACH_KEY_NAME = "Ctrl-\\"

_SETTING = re.compile(
    rb"\x1b(?:\[\?(?P<modes>[\d;]+)(?P<value>[hl])|\[(?P<kitty>[<>=])[\d;]*u|(?P<keypad>[=>])"
    rb"|\[>4(?P<other_keys>;\d)?m|\[(?P<region>[\d;]*)r|\[(?P<cursor>\d*) q|\((?P<charset>[0B]))"
)
_ON_BY_DEFAULT = (7, 25)  # wrapping, and a visible cursor
_ALTERNATE_SCREENS = (47, 1047, 1049)
# Cursor keys, reverse video, origin, keypad, the mouse, focus, paste, and the reports and holds of newer terminals.
_OFF_BY_DEFAULT = (1, 5, 6, 9, 66, 69, *range(1000, 1008), 1015, 1016, 2004, 2026, 2031, 2048, *_ALTERNATE_SCREENS)
_LONGEST_SETTING = 64


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def in_foreground(descriptor: int) -> bool:
    """Whether this is a terminal that the process may read and set up without being suspended."""
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        # Job control applies only to a controlling terminal.
        return os.isatty(descriptor)


def size() -> TerminalSize:
    with contextlib.suppress(OSError):
        columns, rows = os.get_terminal_size(1)
        return TerminalSize(columns=columns, rows=rows)
    return TerminalSize()


class Settings:
    """Follows what a pane's output turns on. Undoing everything blindly would move the cursor."""

    def __init__(self) -> None:
        self._undo: dict[object, bytes] = {}
        self._kitty_depth = 0
        self._tail = b""
        self._styled = False

    def observe(self, data: bytes) -> None:
        data, seen = self._tail + data, 0
        self._styled |= b"\x1b" in data
        for match in _SETTING.finditer(data):
            self._apply(match)
            seen = match.end()
        self._tail = data[max(seen, len(data) - _LONGEST_SETTING) :]

    def _apply(self, match: re.Match[bytes]) -> None:
        if match["modes"]:
            on = match["value"] == b"h"
            for mode in (int(number[:9]) for number in match["modes"].split(b";") if number):
                if mode in _ON_BY_DEFAULT:
                    self._undo[mode] = b"" if on else b"\x1b[?%dh" % mode
                elif mode in _OFF_BY_DEFAULT:
                    self._undo[mode] = b"\x1b[?%dl" % mode if on else b""
        elif match["kitty"] == b"=":
            self._undo["kitty"] = b"\x1b[=0;1u"
        elif match["kitty"]:
            self._kitty_depth = max(0, self._kitty_depth + (1 if match["kitty"] == b">" else -1))
        elif match["keypad"]:
            self._undo["keypad"] = b"\x1b>" if match["keypad"] == b"=" else b""
        elif match["region"] is not None:
            self._undo["region"] = b"\x1b7\x1b[r\x1b8" if match["region"] else b""
        elif match["cursor"] is not None:
            self._undo["cursor"] = b"\x1b[0 q"
        elif match["charset"]:
            self._undo["charset"] = b"\x1b(B" if match["charset"] == b"0" else b""
        else:
            self._undo["other keys"] = b"\x1b[>4m"

    def undo(self) -> bytes:
        # The keyboard flags belong to a screen, so the alternate screen is left last.
        steps = sorted(self._undo.items(), key=lambda step: step[0] in _ALTERNATE_SCREENS)
        popped = b"\x1b[<%du" % self._kitty_depth if self._kitty_depth else b""
        return popped + b"".join(sequence for _, sequence in steps) + (b"\x1b[0m" if self._styled else b"")


class Terminal:
    def __init__(self) -> None:
        self._settings = Settings()
        self._saved: list[Any] | None = None
        self._lock = threading.Lock()
        self._returned = False

    def take(self, scroll_away: bool) -> None:
        with self._lock:
            if self._saved is None and not self._returned:
                self._saved = termios.tcgetattr(0)
                if scroll_away:
                    # What the screen shows goes to the scrollback, not under the repaint.
                    write_all(1, b"\n" * size().rows)
                # Not TCSAFLUSH: what was typed during the wait belongs to the command.
                tty.setraw(0, termios.TCSADRAIN)

    def show(self, data: bytes) -> None:
        with self._lock:
            if not self._returned:
                self._settings.observe(data)
                write_all(1, data)

    def give_back(self) -> None:
        with self._lock, contextlib.suppress(OSError, termios.error):
            if self._saved is not None and not self._returned:
                self._returned = True
                write_all(1, self._settings.undo())
                termios.tcsetattr(0, termios.TCSADRAIN, self._saved)
            self._returned = True
