"""A terminal without a display. The only place that knows pyghostty."""

from collections.abc import Callable
from typing import Any

_SCROLLBACK_LINES = 100
_BRACKETED_PASTE, _APPLICATION_CURSOR_KEYS = 2004, 1


class Emulator:
    def __init__(self, columns: int, rows: int, on_reply: Callable[[bytes], object]) -> None:
        # The import takes a fifth of a second, which a daemon that never shows a terminal need not pay.
        import pyghostty.core

        self._ghostty: Any = pyghostty.core
        # Programs that ask for the colours wait for an answer, and there is none unless they are set.
        self._terminal = self._ghostty.Terminal(columns, rows, _SCROLLBACK_LINES, fg=(229, 229, 229), bg=(0, 0, 0))
        self._terminal.on_reply(on_reply)

    def feed(self, data: bytes) -> None:
        self._terminal.feed(data)

    def resize(self, columns: int, rows: int) -> None:
        self._terminal.resize(columns, rows)

    @property
    def size(self) -> tuple[int, int]:
        columns, rows = self._terminal.size
        return columns, rows

    @property
    def bracketed_paste(self) -> bool:
        return bool(self._terminal.mode(_BRACKETED_PASTE))

    @property
    def application_cursor_keys(self) -> bool:
        return bool(self._terminal.mode(_APPLICATION_CURSOR_KEYS))

    @property
    def on_alternate_screen(self) -> bool:
        return bool(self._terminal.get("active_screen", "int"))

    def text(self) -> str:
        return str(self._terminal.text())

    def repaint(self) -> bytes:
        """What makes another terminal of this size show the same screen, in the same modes."""
        ghostty, (columns, rows) = self._ghostty, self.size
        ffi, lib = ghostty.ffi, ghostty.lib
        visible = ghostty.init_sized("GhosttySelection")
        visible.start, visible.end = self._terminal.ref(0, 0)[0], self._terminal.ref(columns - 1, rows - 1)[0]
        options = ghostty.init_sized("GhosttyFormatterTerminalOptions")
        options.emit, options.selection = lib.GHOSTTY_FORMATTER_FORMAT_VT, visible
        extra = options.extra
        extra.modes = extra.scrolling_region = extra.keyboard = True
        extra.screen.cursor = extra.screen.style = extra.screen.kitty_keyboard = extra.screen.charsets = True
        formatter = ffi.new("GhosttyFormatter*")
        created = lib.ghostty_formatter_terminal_new(ffi.NULL, formatter, self._terminal._t[0], options[0])
        ghostty.check(created, "formatter")
        try:
            drawing: str = ghostty.read_buf(lambda *buffer: lib.ghostty_formatter_format_buf(formatter[0], *buffer))
        finally:
            lib.ghostty_formatter_free(formatter[0])
        return b"\x1b[0m\x1b[r\x1b[H\x1b[J" + drawing.encode()
