"""What a terminal pane shows, kept up to date from its stored output."""

import re
from collections.abc import Callable
from typing import TypeVar

import anyio

from ctgd.keeper import spool
from ctgd.panes.emulator import Emulator

T = TypeVar("T")
# Lines that lie this far behind have long scrolled away, and emulating a flood of them would only delay a viewer.
_FAR_BEHIND_BYTES = 1 << 20
_MORE_THAN_LINES = re.compile(rb"\x1b(?!\[[0-9;:]*[mKG]|\[[0-9;:]*\Z|\Z)")


class Screen:
    def __init__(self, directory: str, columns: int, rows: int, answer: Callable[[bytes], object], new: bool) -> None:
        """`answer` gets the terminal's replies to the program's queries, except those of a replay."""
        self._reader = spool.SpoolReader(directory)
        self._size = columns, rows
        self._answer = answer
        self._replaying = not new
        self._replies: list[bytes] = []
        self._emulator: Emulator | None = None
        self._lock = anyio.Lock(fast_acquire=True)

    @property
    def offset(self) -> int:
        return self._reader.offset

    async def look(self, read: Callable[[Emulator], T]) -> T:
        """Take in the output so far, then read the emulator."""
        async with self._lock:
            emulator = await anyio.to_thread.run_sync(self._catch_up)
            if self._replies and not self._replaying:
                self._answer(b"".join(self._replies))
            self._replies.clear()
            self._replaying = False
            return read(emulator)

    def _catch_up(self) -> Emulator:
        emulator = self._emulator = self._emulator or Emulator(*self._size, self._replies.append)
        extent = self._reader.extent()
        while self._reader.offset <= extent and (chunks := self._reader.read()) is not None:
            for chunk in chunks:
                if chunk.kind == spool.RESIZE:
                    emulator.resize(*spool.SIZE.unpack(chunk.data))
                elif not self._scrolled_away(emulator, chunk, extent):
                    emulator.feed(chunk.data)
        return emulator

    @staticmethod
    def _scrolled_away(emulator: Emulator, chunk: spool.Chunk, extent: int) -> bool:
        return (
            extent - chunk.next_offset > _FAR_BEHIND_BYTES
            and not emulator.on_alternate_screen
            and chunk.data.count(b"\n") > 1000
            and not _MORE_THAN_LINES.search(chunk.data)
        )
