"""Finding a pane's processes without a subreaper. Best effort: one that shakes off every mark is missed."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field

import anyio
import psutil

from ctgd.keeper import files, procfs
from ctgd.keeper.files import ProcessId
from ctgd.keeper.teardown import KILL_PATIENCE_SECONDS
from ctgd.panes import processes

TOKEN_VARIABLE = "CTG_TOKEN"
# One pass can miss a process that forks and exits under it.
_EMPTY_PASSES = 3
_PASS_INTERVAL_SECONDS = 0.05
_LSOF_SECONDS = 10


@dataclass
class Sweep:
    stopped: list[ProcessId] = field(default_factory=list)
    survivors: list[ProcessId] = field(default_factory=list)
    # Why an empty result would mean nothing.
    doubt: str = ""


class Scanner:
    def __init__(self, directory: str, token: str) -> None:
        self._lease = os.path.join(directory, files.LEASE)
        self._token = token
        self._tracked: set[ProcessId] = set()
        self._sessions: set[int] = set()

    def adopt(self, leader: ProcessId) -> None:
        """Start from the command, which leads a session of its own."""
        found = processes.identify(leader.pid)
        # Off Linux a keeper cannot read start times.
        if found and leader.start_ticks in (0, found.start_ticks):
            self._tracked.add(found)
        if found is None or found in self._tracked:
            self._sessions.add(leader.pid)

    def forget_sessions(self) -> None:
        """After time unwatched, a session's id may have passed to strangers."""
        self._sessions.clear()

    async def track(self) -> None:
        await anyio.to_thread.run_sync(self._find, set())

    async def sweep(self, grace_seconds: float) -> Sweep:
        """End all that can be found, until several passes in a row find nothing."""
        sweep, asked, empty_passes = Sweep(), set(), 0
        kill_at = time.monotonic() + grace_seconds
        while empty_passes < _EMPTY_PASSES:
            holders: set[int] = set()
            # lsof is slow, so it only confirms what the quick passes say.
            if empty_passes:
                holders, sweep.doubt = await anyio.to_thread.run_sync(self._lease_holders)
            found = await anyio.to_thread.run_sync(self._find, holders)
            empty_passes = 0 if found else empty_passes + 1
            if found and time.monotonic() > kill_at + KILL_PATIENCE_SECONDS:
                sweep.survivors = [_described(process) for process in found]
                break
            for process in found:
                if process not in asked:
                    asked.add(process)
                    sweep.stopped.append(_described(process))
                    _signal(process, signal.SIGTERM, signal.SIGCONT)
                if time.monotonic() >= kill_at:
                    _signal(process, signal.SIGKILL)
            await anyio.sleep(_PASS_INTERVAL_SECONDS)
        return sweep

    def _find(self, lease_holders: set[int]) -> set[ProcessId]:
        table: dict[ProcessId, tuple[int, int]] = {}
        found = set()
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                if pid != os.getpid() and (identity := processes.identify(pid)):
                    process = psutil.Process(pid)
                    table[identity] = process.ppid(), os.getsid(pid)
                    marked = identity in self._tracked or pid in lease_holders
                    if marked or process.environ().get(TOKEN_VARIABLE) == self._token:
                        found.add(identity)
        strangers = {process.pid for process in table.keys() - found}
        sessions = self._sessions - strangers
        while True:
            pids = {process.pid for process in found}
            sessions |= {table[process][1] for process in found} - strangers
            more = {p for p, (parent, session) in table.items() if parent in pids or session in sessions} - found
            if not more:
                break
            found |= more
            strangers -= {process.pid for process in more}
        self._tracked, self._sessions = found, {table[process][1] for process in found} & sessions
        return found

    def _lease_holders(self) -> tuple[set[int], str]:
        if not os.path.exists(self._lease):
            return set(), ""
        if not (lsof := shutil.which("lsof")):
            return set(), "lsof is not installed"
        try:
            done = subprocess.run(
                [lsof, "-w", "-nP", "-t", "--", self._lease],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LSOF_SECONDS,
            )
            if done.stderr or done.returncode != (0 if done.stdout else 1):
                return set(), f"lsof failed: {done.stderr.decode(errors='replace').strip()[:200]}"
            return {int(line) for line in done.stdout.split()}, ""
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            return set(), f"lsof failed: {error}"


def _described(process: ProcessId) -> ProcessId:
    with contextlib.suppress(psutil.Error):
        found = psutil.Process(process.pid)
        return process._replace(command=(" ".join(found.cmdline()) or found.name())[:80])
    return process


def _signal(process: ProcessId, *numbers: int) -> None:
    if sys.platform == "linux":
        procfs.send_signal(process, *numbers)
    elif processes.lives(process.pid, process.start_ticks):
        with contextlib.suppress(OSError):
            for number in numbers:
                os.kill(process.pid, number)
