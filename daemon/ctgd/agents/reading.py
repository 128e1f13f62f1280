"""Reading a worker's output as it comes: into an account for the daemon, and into a transcript for people."""

import contextlib
import json
import os
from dataclasses import asdict

from ctgd.agents.adapter import Adapter
from ctgd.agents.events import Account, Event, render
from ctgd.keeper import spool

MAX_ANSWER_BYTES = 16 << 20
_CHECKPOINT_FILE = "account"
# Well within what a keeper keeps behind its reader, so a new daemon can always go on from the last checkpoint.
_CHECKPOINT_BYTES = 1 << 20
_TAIL_BYTES = 2000


class Lines:
    """Splits on LF alone: pi and Codex print U+2028 raw inside strings. A line past the limit is dropped."""

    def __init__(self) -> None:
        self.partial = bytearray()

    def split(self, data: bytes) -> list[bytes]:
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0], self.partial = bytes(self.partial) + lines[0], bytearray()
        if len(self.partial) < MAX_ANSWER_BYTES:
            self.partial += rest
        return lines


class Transcript:
    def __init__(self, adapter: Adapter, stderr: bool) -> None:
        self._adapter, self._stderr, self._lines = adapter, stderr, Lines()

    def __call__(self, data: bytes) -> bytes:
        events = (event for line in self._lines.split(data) for event in self._adapter.read_line(line, self._stderr))
        return "".join(map(render, events)).encode(errors="replace")


class Reading:
    """It blocks, so call it in a thread."""

    def __init__(self, adapter: Adapter, directory: str, account: Account) -> None:
        self.account = account
        # For an agent without events.
        self.stdout = bytearray()
        self.stdout_is_whole = True
        self.stderr_tail = b""
        self._adapter = adapter
        self._checkpoint = os.path.join(directory, _CHECKPOINT_FILE)
        self._lines = {spool.STDOUT: Lines(), spool.STDERR: Lines()}
        self._saved_offset = 0
        with contextlib.suppress(OSError, ValueError), open(self._checkpoint) as file:
            self._saved_offset, saved = json.load(file)
            self.account = Account(**saved)
        self._reader = spool.SpoolReader(directory, self._saved_offset)

    @property
    def offset(self) -> int:
        return self._reader.offset

    def advance(self, at_end: bool = False) -> None:
        extent = self._reader.extent()
        while self.offset <= extent and (chunks := self._reader.read()) is not None:
            for chunk in chunks:
                self._take(chunk)
        for kind, lines in self._lines.items():
            if at_end and lines.partial:
                self._apply(self._adapter.read_line(lines.split(b"\n")[0], kind == spool.STDERR))
        self._save()

    def _take(self, chunk: spool.Chunk) -> None:
        stderr = chunk.kind == spool.STDERR
        if stderr:
            self.stderr_tail = (self.stderr_tail + chunk.data)[-_TAIL_BYTES:]
        if self._adapter.streams_events:
            for line in self._lines[chunk.kind].split(chunk.data):
                self._apply(self._adapter.read_line(line, stderr))
            return
        if not stderr:
            self.stdout += chunk.data
        if chunk.gap_bytes or len(self.stdout) > MAX_ANSWER_BYTES:
            self.stdout_is_whole = False
            del self.stdout[MAX_ANSWER_BYTES:]

    def _apply(self, events: list[Event]) -> None:
        for event in events:
            self.account.apply(event)

    def _save(self) -> None:
        due = self._adapter.streams_events and self.offset - self._saved_offset >= _CHECKPOINT_BYTES
        if due and not self._lines[spool.STDERR].partial:
            with contextlib.suppress(OSError):
                with open(f"{self._checkpoint}.new", "w") as file:
                    json.dump([self.offset - len(self._lines[spool.STDOUT].partial), asdict(self.account)], file)
                os.replace(f"{self._checkpoint}.new", self._checkpoint)
                self._saved_offset = self.offset
