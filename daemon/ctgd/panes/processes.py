"""Knowing a process again later: by boot, pid and start time."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

import psutil

from ctgd.keeper import procfs
from ctgd.keeper.files import ProcessId


def pid_namespace() -> int:
    return os.stat("/proc/self/ns/pid").st_ino if sys.platform == "linux" else 0


def boot_id() -> str:
    """Changes when the machine restarts, or the container: that shares the kernel's id but has a new first process."""
    if sys.platform != "linux":
        return subprocess.check_output(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], text=True).strip()
    with open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read().strip()}:{pid_namespace()}:{procfs.identify(1).start_ticks}"


def identify(pid: int) -> ProcessId | None:
    """The live process with this pid. On Linux its start is in ticks since boot, which no clock change moves."""
    if sys.platform == "linux":
        found = procfs.stat(pid)
        return ProcessId(pid, found.start_ticks) if found and not found.dead else None
    with contextlib.suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return ProcessId(pid, round(process.create_time() * 1e6))
    return None


def lives(pid: int, start_ticks: int) -> bool:
    return identify(pid) == ProcessId(pid, start_ticks)


def ancestors(pid: int) -> Iterator[int]:
    with contextlib.suppress(psutil.Error):
        while (pid := psutil.Process(pid).ppid()) > 1:
            yield pid


def pipeline(stdin_pipe: int, stdout_pipe: int) -> tuple[set[int], set[int]]:
    """The pipes whose data reaches this stdin, and those that this stdout reaches, through any filters between."""
    filters = set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError, ValueError):
            ends = (os.readlink(f"/proc/{pid}/fd/{descriptor}") for descriptor in (0, 1))
            source, sink = (int(end.removeprefix("pipe:[").removesuffix("]")) for end in ends)
            filters.add((source, sink))

    def reach(start: int, steps: set[tuple[int, int]]) -> set[int]:
        found = {start} - {0}
        while more := {to for at, to in steps if at in found} - found:
            found |= more
        return found

    return reach(stdin_pipe, {(sink, source) for source, sink in filters}), reach(stdout_pipe, filters)
