"""A pane's output on disk: capped, with the head and the tail kept.

An offset counts the bytes that the command wrote, on both streams. Each segment is named `out.` plus the offset of
its first byte in hex, so a missing range shows by itself. A segment is a run of frames: a kind, a length, the bytes.
"""

import contextlib
import itertools
import os
import struct
from typing import NamedTuple

STDOUT, STDERR, RESIZE = 1, 2, 3
HEADER = struct.Struct("<BI")
SIZE = struct.Struct("<HH")
MAX_FRAME_BYTES = 64 << 10
_PREFIX = "out."
_SEGMENTS, _HEAD_SEGMENTS = 16, 2
_READ_BYTES = 256 << 10


def _segment_name(offset: int) -> str:
    return f"{_PREFIX}{offset:016x}"


class SpoolWriter:
    """Writes segments in the current directory."""

    def __init__(self, limit_bytes: int) -> None:
        self.offset = 0
        self._limit = limit_bytes
        self._sizes: dict[int, int] = {}  # file sizes by first offset, oldest first
        self._open: tuple[int, int] | None = None  # descriptor, first offset
        self._size_frame = b""

    def write(self, kind: int, data: bytes, keep_from: int | None) -> None:
        """Append a frame, or raise OSError and append nothing. Bytes from `keep_from` on outrank the cap."""
        frame = HEADER.pack(kind, len(data)) + data
        if self._open is None or self._sizes[self._open[1]] + len(frame) > self._limit // _SEGMENTS:
            self._begin_segment(keep_from)
        self._append(frame)
        self.offset += len(data)

    def skip(self, count: int) -> None:
        """Count bytes that could not be stored."""
        if self._open and self._open[1] == self.offset:
            del self._sizes[self.offset]
            os.unlink(_segment_name(self.offset))
        self._close()
        self.offset += count

    def resize(self, columns: int, rows: int) -> None:
        self._size_frame = HEADER.pack(RESIZE, SIZE.size) + SIZE.pack(columns, rows)
        if self._open:
            with contextlib.suppress(OSError):
                self._append(self._size_frame)

    def _append(self, frame: bytes) -> None:
        assert self._open
        descriptor, first = self._open
        size, written = self._sizes[first], 0
        try:
            while written < len(frame):
                written += os.pwrite(descriptor, frame[written:], size + written)
        except OSError:
            os.ftruncate(descriptor, size)
            raise
        self._sizes[first] += written

    def _begin_segment(self, keep_from: int | None) -> None:
        if self._open and self._open[1] == self.offset:
            return
        self._close()
        room = self._limit - max(self._limit // _SEGMENTS, MAX_FRAME_BYTES + 64)
        firsts = [*self._sizes, self.offset][_HEAD_SEGMENTS:]
        for first, following in itertools.pairwise(firsts):
            if sum(self._sizes.values()) <= room or (keep_from is not None and following > keep_from):
                break
            del self._sizes[first]
            os.unlink(_segment_name(first))
        self._open = os.open(_segment_name(self.offset), os.O_WRONLY | os.O_CREAT, 0o600), self.offset
        self._sizes[self.offset] = 0
        # Each segment restates the size, because the frame that set it may be dropped.
        self._append(self._size_frame)

    def _close(self) -> None:
        if self._open:
            os.close(self._open[0])
            self._open = None


class Chunk(NamedTuple):
    kind: int
    data: bytes
    next_offset: int
    gap_bytes: int


class SpoolReader:
    """Reads from an offset on, while the keeper may still write and drop segments."""

    def __init__(self, directory: str, offset: int = 0) -> None:
        self.offset = offset
        self._directory = directory
        self._first = -1  # the segment being read
        self._position = 0  # in its file
        self._reached = 0  # the offset at that position

    def extent(self) -> int:
        """An offset at or past the end of what is stored now."""
        for first in reversed(self._segments()):
            with contextlib.suppress(FileNotFoundError):
                return first + os.path.getsize(self._path(first))
        return 0

    def read(self) -> list[Chunk] | None:
        """A bounded batch, which is empty while the reader is still seeking. None when there is no more for now."""
        if (chunks := self._read_frames()) is not None:
            return chunks
        later = [first for first in self._segments() if first > self._first]
        if not later:
            return None
        # The keeper may have finished this segment since the first look.
        if (chunks := self._read_frames()) is not None:
            return chunks
        self._first = self._reached = max((first for first in later if first <= self.offset), default=later[0])
        self._position = 0
        return []

    def _read_frames(self) -> list[Chunk] | None:
        if self._first < 0:
            return None
        try:
            with open(self._path(self._first), "rb", buffering=0) as file:
                block = os.pread(file.fileno(), _READ_BYTES, self._position)
        except FileNotFoundError:
            return None
        runs: list[tuple[int, list[bytes]]] = []
        used = 0
        while used + HEADER.size <= len(block):
            kind, length = HEADER.unpack_from(block, used)
            end = used + HEADER.size + length
            if end > len(block):
                break
            if not runs or runs[-1][0] != kind or kind == RESIZE:
                runs.append((kind, []))
            runs[-1][1].append(block[end - length : end])
            used = end
        self._position += used
        chunks = (self._advance(kind, b"".join(parts)) for kind, parts in runs)
        return [chunk for chunk in chunks if chunk] if used else None

    def _advance(self, kind: int, data: bytes) -> Chunk | None:
        if kind == RESIZE:
            return Chunk(kind, data, self.offset, 0)
        begin = self._reached
        self._reached += len(data)
        if self._reached <= self.offset:
            return None
        chunk = Chunk(kind, data[max(0, self.offset - begin) :], self._reached, max(0, begin - self.offset))
        self.offset = self._reached
        return chunk

    def _segments(self) -> list[int]:
        try:
            names = os.listdir(self._directory)
        except FileNotFoundError:
            return []
        return sorted(int(name.removeprefix(_PREFIX), 16) for name in names if name.startswith(_PREFIX))

    def _path(self, first: int) -> str:
        return os.path.join(self._directory, _segment_name(first))
