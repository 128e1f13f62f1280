"""Input on its way to the command: one queue, so that nothing is cut, repeated or interleaved."""

import fcntl
import os
import re
import struct
import sys
import termios
import time
from collections import deque

STDIN_CLOSED = "its stdin is closed"
MAX_BACKLOG_BYTES = 2 << 20
# A terminal in line mode silently drops the rest of a longer line.
MAX_LINE_BYTES = 4095 if sys.platform == "linux" else 1023
_LINE_END = re.compile(rb"[\r\n\x03\x04\x15]")
# A program takes input that follows within this time as part of one paste.
_PAUSE_SECONDS = 0.06
_READER_PATIENCE_SECONDS = 5.0


class InputRefused(Exception):
    pass


class Feed:
    def __init__(self, descriptor: int | None, terminal: int | None) -> None:
        self.descriptor = descriptor
        self.finished = False
        self._terminal = terminal
        self._queue: deque[memoryview | None] = deque()  # None is a pause
        self._pause: tuple[float, float] | None = None  # when it began; when input was last seen unread
        self._stdin_offset = 0
        self._line_bytes = 0
        self._request_keys: deque[str] = deque(maxlen=256)

    @property
    def idle(self) -> bool:
        return not self._queue

    @property
    def wants_to_write(self) -> bool:
        return bool(self._queue) and self._queue[0] is not None

    def type(self, request_key: str, parts: list[bytes], keyboard: bool) -> None:
        """Queue parts that the program must read apart. A keyboard is as free to overfill a line as anywhere."""
        if request_key and request_key in self._request_keys:
            return
        if sum(len(part) for part in (*self._queue, *parts) if part) > MAX_BACKLOG_BYTES:
            raise InputRefused("it has not read its earlier input")
        self._count_lines(b"".join(parts), enforce=not keyboard)
        self._request_keys.append(request_key)
        for part in parts:
            self._queue += [memoryview(part)] if keyboard else [memoryview(part), None]

    def pipe(self, offset: int, data: bytes, end: bool) -> None:
        if self.finished:
            return
        if self.descriptor is None:
            raise InputRefused(STDIN_CLOSED)
        if offset > self._stdin_offset:
            raise InputRefused(f"its stdin is at byte {self._stdin_offset}, not {offset}")
        data = data[self._stdin_offset - offset :]
        self._count_lines(data, enforce=True)
        self._stdin_offset += len(data)
        if end and self._terminal is not None:
            data += b"\x04\x04" if self._line_bytes else b"\x04"
        if data:
            self._queue.append(memoryview(data))
        self.finished = end

    def advance(self) -> float | None:
        """Write what the command will take. Returns when to call again, if a pause is under way."""
        while self._queue and self.descriptor is not None:
            if (part := self._queue[0]) is None:
                if not self._pause_is_over():
                    return time.monotonic() + _PAUSE_SECONDS / 4
                self._queue.popleft()
                continue
            try:
                written = os.write(self.descriptor, part)
            except BlockingIOError:
                return None
            except OSError:
                self._queue.clear()
                self._close()
                return None
            self._queue[0] = part[written:]
            if written == len(part):
                self._queue.popleft()
        if self.finished:
            self._close()
        return None

    def _pause_is_over(self) -> bool:
        assert self._terminal is not None
        now = time.monotonic()
        began, unread_at = self._pause or (now, now)
        if struct.unpack("i", fcntl.ioctl(self._terminal, termios.FIONREAD, bytes(4)))[0] and not self._line_mode():
            unread_at = now
        over = now - unread_at >= _PAUSE_SECONDS or now - began >= _READER_PATIENCE_SECONDS
        self._pause = None if over else (began, unread_at)
        return over

    def _line_mode(self) -> bool:
        return self._terminal is not None and bool(termios.tcgetattr(self._terminal)[3] & termios.ICANON)

    def _count_lines(self, data: bytes, enforce: bool) -> None:
        if not self._line_mode():
            self._line_bytes = 0
            return
        lengths = [len(line) for line in _LINE_END.split(data)]
        lengths[0] += self._line_bytes
        if enforce and max(lengths) > MAX_LINE_BYTES:
            raise InputRefused(f"its terminal is in line mode, which would cut a line at {MAX_LINE_BYTES} bytes")
        self._line_bytes = min(lengths[-1], MAX_LINE_BYTES)

    def _close(self) -> None:
        if self._terminal is None and self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None
