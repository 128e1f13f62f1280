"""Output on its way from the command to the spool, held back rather than lost while a reader needs it."""

import os
from collections import deque

from ctgd.keeper import procfs, spool
from ctgd.keeper.files import ProcessId

# What the daemon has read may still be on its way to a client, which asks for it again if the daemon dies.
_IN_FLIGHT_BYTES = 4 << 20
# More than a pipe or a terminal can hold. Without a subreaper, a leftover could go on writing for ever.
_FINAL_READS = 512


class Drain:
    def __init__(self, sources: dict[int, int], limit_bytes: int, reader: ProcessId | None) -> None:
        self.sources = sources
        self.spool = spool.SpoolWriter(limit_bytes)
        self.reader = reader
        self.read_offset = 0
        self.error = ""
        self._window = limit_bytes // 4
        self._unstored: deque[tuple[int, bytes]] = deque()

    @property
    def flushed(self) -> bool:
        return not self._unstored

    @property
    def stalled(self) -> bool:
        return not self.flushed or (self.reader is not None and self.spool.offset - self.read_offset > self._window)

    def pull(self, kind: int) -> bool:
        """Move one read to the spool. False if there was nothing."""
        try:
            data = os.read(self.sources[kind], spool.MAX_FRAME_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self.close(kind)
            return False
        self._unstored.append((kind, data))
        self._store()
        return True

    def pull_rest(self) -> None:
        for kind in list(self.sources):
            for _ in range(_FINAL_READS):
                if not self.pull(kind):
                    break

    def close(self, kind: int) -> None:
        if kind in self.sources:
            os.close(self.sources.pop(kind))

    def retry(self) -> None:
        """While stalled: the disk may have room again, or the reader may have died with no daemon to say so."""
        if self.reader and self.reader.pid and procfs.stat(os.getpid()) and not procfs.lives(self.reader):
            self.reader = None
        self._store()

    def _store(self) -> None:
        while self._unstored:
            kind, data = self._unstored[0]
            try:
                self.spool.write(kind, data, self.read_offset - _IN_FLIGHT_BYTES if self.reader else None)
                self.error = ""
            except OSError as error:
                self.error = f"cannot store its output: {error.strerror}"
                if self.reader:
                    return
                self.spool.skip(len(data))
            self._unstored.popleft()
