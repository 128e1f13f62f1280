"""Reading processes from /proc, and signalling them without ever hitting a stranger."""

import contextlib
import os
import signal
from collections.abc import Container, Iterator
from typing import NamedTuple

from ctgd.keeper.files import ProcessId


class Stat(NamedTuple):
    name: str
    parent: int
    start_ticks: int
    dead: bool
    ignored: int
    caught: int

    def ignores(self, number: int) -> bool:
        return bool(self.ignored >> (number - 1) & 1)

    def catches(self, number: int) -> bool:
        return bool(self.caught >> (number - 1) & 1)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def stat(pid: int) -> Stat | None:
    head, _, tail = _read(f"/proc/{pid}/stat").rpartition(b") ")
    if not (fields := tail.split()):
        return None
    # A process whose main thread has exited shows as a zombie while its other threads run.
    dead = fields[0] in b"ZX" and int(fields[17]) <= 1
    name = head.partition(b"(")[2].decode(errors="replace")
    return Stat(name, int(fields[1]), int(fields[19]), dead, int(fields[30]), int(fields[31]))


def identify(pid: int) -> ProcessId:
    found = stat(pid)
    return ProcessId(pid, found.start_ticks if found else 0)


def describe(pid: int, found: Stat) -> ProcessId:
    command = _read(f"/proc/{pid}/cmdline").replace(b"\0", b" ").strip().decode(errors="replace")
    return ProcessId(pid, found.start_ticks, command[:80] or found.name)


def lives(process: ProcessId) -> bool:
    found = stat(process.pid)
    return found is not None and found.start_ticks == process.start_ticks and not found.dead


def children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in _read(f"/proc/{pid}/task/{thread}/children").split()]


def descendants(spared: Container[int]) -> Iterator[tuple[int, Stat]]:
    """The live processes under this one, parents first, less the spared children and their trees."""
    root = os.getpid()
    pending = [(child, root) for child in children(root) if child not in spared]
    while pending:
        pid, parent = pending.pop()
        found = stat(pid)
        # The pid may have passed to a stranger since its parent listed it.
        if found and found.parent in (parent, root):
            pending += [(child, pid) for child in children(pid)]
            if not found.dead:
                yield pid, found


def send_signal(process: ProcessId, *numbers: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        # The descriptor pins one process, so the check below holds for the signals after it.
        descriptor = os.pidfd_open(process.pid)
        try:
            if lives(process):
                for number in numbers:
                    signal.pidfd_send_signal(descriptor, number)
        finally:
            os.close(descriptor)
