"""Ending a process tree: ask, wait out the grace period, then kill until nothing is left.

A teardown only signals. The proof comes from its owner, which reaps until it has no children.
"""

import contextlib
import os
import signal
import time
from collections.abc import Container

from ctgd.keeper import procfs
from ctgd.keeper.files import MAX_NAMED, ProcessId

# How long a process gets to act on a hang-up or an interrupt before TERM follows.
_OPENING_SECONDS = {signal.SIGHUP: 0.25, signal.SIGINT: 1.0, signal.SIGTERM: 0.0}
# How long a process may outlast KILL, as in disk wait or under another user, before it is reported.
KILL_PATIENCE_SECONDS = 5.0


class Teardown:
    """Ends every descendant of this process, which is a subreaper."""

    def __init__(self, opening: signal.Signals, grace: float, delay: float = 0, spared: Container[int] = ()) -> None:
        self.survivors: list[ProcessId] = []
        self._opening = opening
        self._spared = spared
        self._ask_at = time.monotonic() + delay
        self._term_at = self._ask_at + _OPENING_SECONDS[opening]
        self._kill_at = self._ask_at + grace
        self._signalled: dict[tuple[int, int], ProcessId] = {}
        self._owed_term: list[ProcessId] = []
        self._asked = False

    def leftovers(self, leader: ProcessId | None) -> list[ProcessId]:
        return [process for key, process in self._signalled.items() if not leader or key != leader[:2]][:MAX_NAMED]

    def advance(self) -> float:
        """Send what is due. Call again when a child exits, and at the latest at the time returned."""
        now = time.monotonic()
        if now < self._ask_at:
            return self._ask_at
        if now >= self._kill_at:
            alive = self._kill()
            overdue = now >= self._kill_at + KILL_PATIENCE_SECONDS
            self.survivors = alive[:MAX_NAMED] if overdue else []
            return now + (1.0 if overdue else 0.01)
        self._ask()
        self._asked = True
        if now < self._term_at:
            return min(self._term_at, self._kill_at)
        while self._owed_term:
            procfs.send_signal(self._owed_term.pop(), signal.SIGTERM)
        return self._kill_at

    def _ask(self) -> None:
        for pid, found in procfs.descendants(self._spared):
            # What a handler starts in order to clean up is left alone for as long as it has a parent.
            if (pid, found.start_ticks) in self._signalled or (self._asked and found.parent != os.getpid()):
                continue
            process = self._name(pid, found)
            number = self._opening
            # A hang-up is for those that expect one, such as shells. It would kill others before their TERM handler.
            if number == signal.SIGHUP and not (found.catches(number) or found.ignores(signal.SIGTERM)):
                number = signal.SIGTERM
            procfs.send_signal(process, number, signal.SIGCONT)
            if number != signal.SIGTERM:
                self._owed_term.append(process)

    def _kill(self) -> list[ProcessId]:
        # An unreaped child keeps its pid and its group's id, and no fork outruns a signal to the group.
        for pid in procfs.children(os.getpid()):
            if pid not in self._spared:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    if (group := os.getpgid(pid)) != os.getpgrp():
                        os.killpg(group, signal.SIGKILL)
        alive = [self._name(pid, found) for pid, found in procfs.descendants(self._spared)]
        for process in alive:
            procfs.send_signal(process, signal.SIGKILL)
        return alive

    def _name(self, pid: int, found: procfs.Stat) -> ProcessId:
        return self._signalled.setdefault((pid, found.start_ticks), procfs.describe(pid, found))


class GroupTeardown(Teardown):
    """Without a subreaper, only the command's own group is within reach. The daemon scans for the rest."""

    def __init__(self, opening: signal.Signals, grace: float, leader: int) -> None:
        super().__init__(signal.SIGINT if opening == signal.SIGINT else signal.SIGTERM, grace)
        self._leader = leader
        self._hang_up = opening == signal.SIGHUP

    def _ask(self) -> None:
        if not self._asked:
            self._signal_group(self._opening, *([signal.SIGHUP] if self._hang_up else []), signal.SIGCONT)

    def _kill(self) -> list[ProcessId]:
        self._signal_group(signal.SIGKILL)
        return [procfs.identify(self._leader)]

    def _signal_group(self, *numbers: int) -> None:
        for number in numbers:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._leader, number)
