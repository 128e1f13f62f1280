"""Noting which entries appear in a check's directories. Comparing its start with its end misses what comes and goes.

`watch` lists absolute directories, each ended by NUL. At the end the keeper writes `seen`: a JSON list of
[mask, cookie, path], in inotify's terms. Where inotify is missing or out of watches, it sees that much less.
"""

import contextlib
import json
import os
import struct

from ctgd.keeper import linux

WATCH, SEEN = "watch", "seen"
MOVED_FROM, MOVED_TO, CREATED, IS_DIRECTORY = 0x40, 0x80, 0x100, 0x40000000
_EVENT = struct.Struct("iIII")
_MAX_EVENTS = 100_000


class Watch:
    def __init__(self) -> None:
        self.descriptor: int | None = None
        self._directories: dict[int, bytes] = {}
        self._seen: dict[tuple[int, int, str], None] = {}
        with contextlib.suppress(OSError), open(WATCH, "rb") as file:
            self.descriptor = linux.open_inotify()
            for path in file.read().split(b"\0")[:-1]:
                with contextlib.suppress(OSError):
                    self._directories[linux.add_watch(self.descriptor, path, MOVED_FROM | MOVED_TO | CREATED)] = path

    def read(self) -> bool:
        try:
            data = b"" if self.descriptor is None else os.read(self.descriptor, 1 << 16)
        except BlockingIOError:
            return False
        position = 0
        while position < len(data):
            watch, mask, cookie, length = _EVENT.unpack_from(data, position)
            position += _EVENT.size + length
            name = data[position - length : position].rstrip(b"\0")
            if name and watch in self._directories and len(self._seen) < _MAX_EVENTS:
                self._seen[mask, cookie, os.fsdecode(os.path.join(self._directories[watch], name))] = None
        return bool(data)

    def finish(self) -> None:
        while self.read() and len(self._seen) < _MAX_EVENTS:
            pass
        if self._seen:
            with contextlib.suppress(OSError), open(SEEN, "w") as file:
                json.dump(list(self._seen), file)
