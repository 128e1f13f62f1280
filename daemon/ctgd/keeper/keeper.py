"""The keeper: the parent of one pane's processes, from the exec to the proof that none is left.

In order, it creates `started`, takes the spec, starts the command, and moves bytes until the command exits, a stop is
asked or the deadline passes. Then it ends the tree, stores the last output and records the end. Every orphan of the
tree becomes its child, so ECHILD from `waitpid` is the proof. None of this needs a daemon.
"""

import binascii
import contextlib
import os
import select
import signal
import socket
import time
from dataclasses import asdict
from typing import Any

from ctgd.keeper import command, files, linux, procfs
from ctgd.keeper.control import Control
from ctgd.keeper.drain import Drain
from ctgd.keeper.feed import Feed, InputRefused
from ctgd.keeper.files import ProcessId, Reason, Spec, Status
from ctgd.keeper.signals import Poller
from ctgd.keeper.teardown import GroupTeardown, Teardown
from ctgd.keeper.watch import Watch

# Lets a helper such as the `tee` of `cmd > >(tee log)` finish by itself after the command.
_LINGER_SECONDS = 0.1
_RETRY_SECONDS = 0.5


def keep(directory: str, connection: socket.socket, launcher: ProcessId, subreaper: bool) -> None:
    os.setsid()
    linux.set_process_name(b"ctg-keeper")
    poller = Poller(signal.SIGCHLD, signal.SIGTERM)
    control = Control(connection)
    status = Status(procfs.identify(os.getpid()), launcher, subreaper, time.time())
    try:
        os.chdir(directory)
        if subreaper:
            linux.become_subreaper()
        record = files.claim_start(status)
    except FileExistsError:
        return
    except OSError as error:
        control.send(error=f"cannot record its start: {error.strerror}")
        return
    spec = child = None
    try:
        spec = Spec.take()
        control.listen()
        watch = Watch()
        child = command.start(spec)
    except OSError as error:
        if error.filename == files.SPEC and isinstance(error, FileNotFoundError):
            status.reason = "cancelled"
        else:
            status.reason, status.error = "failed_to_start", f"cannot set the pane up: {error.strerror}"
    if spec and child:
        Keeper(spec, child, status, record, control, poller, watch).run()
    record_end(status, record)
    control.send(status=asdict(status))


def record_end(status: Status, record: int) -> None:
    status.survivors, status.ended_unix_seconds = [], time.time()
    while True:
        # Only a copy-on-write file system needs free space for this, and the exit code is worth the wait.
        with contextlib.suppress(OSError):
            status.save(record)
            os.fsync(record)
            return
        time.sleep(_RETRY_SECONDS)


class Keeper:
    def __init__(
        self,
        spec: Spec,
        child: command.Command,
        status: Status,
        record: int,
        control: Control,
        poller: Poller,
        watch: Watch,
    ) -> None:
        self._spec, self._child, self._status, self._record = spec, child, status, record
        self._control, self._poller, self._watch = control, poller, watch
        self._feed = Feed(child.input, child.terminal)
        self._drain = Drain(dict(child.outputs), spec.output_limit_bytes, spec.reader)
        self._began = time.monotonic()
        self._deadline = self._began + spec.timeout_seconds if spec.timeout_seconds else None
        self._teardown: Teardown | None = None
        self._stop_asked = False
        self._watched_offset: int | None = None
        self._waiting_writes: list[int] = []
        self._published: dict[str, Any] = {}
        status.leader = procfs.identify(child.pid)
        if child.error:
            status.reason = "failed_to_start"
        if spec.terminal:
            self._drain.spool.resize(*spec.terminal)
        spec.environment.clear()

    def run(self) -> None:
        signals = bytes([signal.SIGCHLD])
        while signal.SIGCHLD not in signals or self._reap():
            signals = self._turn()
        self._status.duration_seconds = time.monotonic() - self._began
        if self._teardown:
            self._status.leftovers = self._teardown.leftovers(self._status.leader)
        self._teardown, self._status.survivors = None, []
        self._watch.finish()
        self._drain.pull_rest()
        while not self._drain.flushed and not self._stop_asked:
            self._turn()
        self._drain.reader = None
        self._drain.retry()
        self._status.error = self._child.error or self._drain.error
        self._status.output_bytes = self._drain.spool.offset

    def _reap(self) -> bool:
        """Collect exited children. False once there are none at all."""
        while True:
            try:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                if self._status.return_code is not None:
                    self._end_tree("exited", delay=_LINGER_SECONDS)
                return True
            if pid == self._child.pid and self._status.return_code is None:
                self._status.return_code = os.waitstatus_to_exitcode(wait_status)
                self._status.reason = self._status.reason or "exited"

    def _end_tree(self, reason: Reason, interrupt: bool = False, delay: float = 0) -> None:
        if self._teardown or self._status.duration_seconds is not None:
            return
        self._status.reason = self._status.reason or reason
        opening = signal.SIGINT if interrupt else signal.SIGHUP if self._spec.terminal else signal.SIGTERM
        if self._status.subreaper:
            self._teardown = Teardown(opening, self._spec.grace_seconds, delay)
        else:
            self._teardown = GroupTeardown(opening, self._spec.grace_seconds, self._child.pid)

    def _stop(self, interrupt: bool = False) -> None:
        self._stop_asked = True
        self._end_tree("stopped", interrupt)

    def _turn(self) -> bytes:
        """Do what is due, sleep until something happens, and handle it. Returns the signals that came."""
        until = self._act()
        interest = dict.fromkeys(() if self._drain.stalled else self._drain.sources.values(), select.POLLIN)
        if self._feed.wants_to_write and (descriptor := self._feed.descriptor) is not None:
            interest[descriptor] = interest.get(descriptor, 0) | select.POLLOUT
        listener, connection = self._control.listener, self._control.connection
        interest |= {end.fileno(): select.POLLIN for end in (listener, connection) if end}
        if self._watch.descriptor is not None:
            interest[self._watch.descriptor] = select.POLLIN
        ready, signals = self._poller.wait(interest, until)
        if self._watch.descriptor in ready:
            self._watch.read()
        for kind, descriptor in list(self._drain.sources.items()):
            if ready.get(descriptor, 0) & ~select.POLLOUT:
                self._drain.pull(kind)
        if connection and connection.fileno() in ready:
            for order in self._control.receive():
                self.obey(order)
        if listener.fileno() in ready:
            self._control.accept()
            self._published, self._waiting_writes = {}, []
        if signal.SIGTERM in signals:
            self._stop()
        return signals

    def _act(self) -> float | None:
        """Returns the monotonic time of the next thing due."""
        now = time.monotonic()
        if self._deadline and now >= self._deadline:
            self._deadline = None
            self._end_tree("timed_out")
        due = [self._deadline, self._feed.advance()]
        if self._teardown:
            due.append(self._teardown.advance())
            self._status.survivors = self._teardown.survivors
        if self._drain.stalled:
            self._drain.retry()
            due.append(now + _RETRY_SECONDS)
        while self._waiting_writes and self._feed.idle:
            self._control.send(reply=self._waiting_writes.pop())
        if self._watched_offset is not None and self._drain.spool.offset > self._watched_offset:
            self._watched_offset = None
            self._control.send(output_bytes=self._drain.spool.offset)
        self._publish()
        return min(filter(None, due), default=None)

    def _publish(self) -> None:
        self._status.error = self._child.error or self._drain.error
        self._status.stdin_finished = self._feed.finished
        if vars(self._status) != self._published:
            self._published = dict(vars(self._status))
            with contextlib.suppress(OSError):
                self._status.save(self._record)
            self._control.send(status=asdict(self._status))

    def obey(self, order: dict[str, Any]) -> None:
        """Carry out one order. Those with an id get {"reply": id}, with "refused" and a reason if they failed."""
        try:
            match order:
                case {"do": "stop", "interrupt": interrupt}:
                    self._stop(interrupt)
                case {"do": "watch", "offset": offset}:  # send {"output_bytes": n} once, when there is more
                    self._watched_offset = offset
                case {"do": "read", "offset": offset}:  # the reader has come this far
                    self._drain.read_offset = offset
                case {"do": "forget_reader"}:
                    self._drain.reader = None
                    self._drain.retry()
                case {"do": "close", "kind": kind} if self._child.terminal is None:
                    self._drain.close(kind)
                case {"do": "resize", "columns": columns, "rows": rows} if self._child.terminal is not None:
                    self._drain.spool.resize(columns, rows)
                    command.set_size(self._child.terminal, columns, rows)
                case {"do": "type", "id": number, "key": key, "parts": parts, "keyboard": keyboard}:
                    self._feed.type(key, [binascii.a2b_base64(part) for part in parts], keyboard)
                    self._control.send(reply=number)
                case {"do": "pipe", "id": number, "offset": offset, "data": data, "end": end}:
                    self._feed.pipe(offset, binascii.a2b_base64(data), end)
                    self._waiting_writes.append(number)
        except InputRefused as refusal:
            self._control.send(reply=order["id"], refused=str(refusal))
