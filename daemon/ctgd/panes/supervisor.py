"""Sees one pane through, from its place in the queue to the proof of its end.

Each step starts from what the pane's directory shows, never from what this daemon remembers doing. So recovery after a
crash is this same code, run again.
"""

import contextlib
import logging
import os
import shutil
import signal
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import anyio

from ctgapi.errors import CtgError
from ctgapi.v1.panes_pb2 import Access, EndReason, Pane, ProofMethod
from ctgd.config import ConfigFile
from ctgd.keeper import files, procfs
from ctgd.keeper.files import Status
from ctgd.panes import lifecycle
from ctgd.panes.launchers import Launchers, proof_mode
from ctgd.panes.link import Link
from ctgd.panes.live import LivePane
from ctgd.panes.scan import Scanner
from ctgd.store.store import Change, Store, persistently
from ctgd.workspace.admission import Admission

log = logging.getLogger(__name__)
CANCELLED, FAILED_TO_START = EndReason.END_REASON_CANCELLED, EndReason.END_REASON_FAILED_TO_START
# The edit that ends a pane's record.
Ending = Callable[[Pane], Pane]
_LAUNCH_ATTEMPTS = 3
# Only while a keeper is between states: starting unseen, or dead and being cleaned up after.
_HANDOVER_SECONDS = 0.02
_TRACK_SECONDS = 0.5
_RETRY_SECONDS = 5


class Steward(Protocol):
    """An upper layer's part in the life of one kind of pane. After a crash either call may be repeated."""

    async def before_launch(self, live: LivePane) -> str:
        """Runs under the hold. Returns why the command need not run after all, or nothing."""

    async def after_end(self, live: LivePane, ended: Pane) -> Change:
        """Runs under the hold, after the proof. The change is committed together with the pane's end."""


@dataclass
class Surroundings:
    store: Store
    admission: Admission
    config: ConfigFile
    launchers: Launchers
    boot_id: str
    stewards: dict[int, Steward]
    stop_nested: Callable[[LivePane], Awaitable[None]]
    on_ended: Callable[[LivePane], object]
    before_write: Callable[[Pane], Awaitable[None]]


class Supervisor:
    def __init__(self, live: LivePane, around: Surroundings) -> None:
        self._live, self._around = live, around
        self._steward = around.stewards.get(live.record.kind)
        self._scanner = Scanner(live.directory, live.token)
        self._launch_error = "its keeper died before the start"
        self._watched = False

    async def run(self) -> None:
        while self._live.record.state != lifecycle.ENDED:
            try:
                await self._finish(await self._see_through())
            except Exception as error:
                # The pane keeps its hold, and the other panes keep their daemon.
                log.exception("cannot supervise %s", self._live.id)
                self._live.report_trouble(f"the daemon cannot supervise it ({error!r}) and will try again")
                await anyio.sleep(_RETRY_SECONDS)

    async def _see_through(self) -> Ending:
        live, directory = self._live, self._live.directory
        if live.record.boot_id != self._around.boot_id and not files.keeper_lives(directory):
            return self._after_reboot()
        if not files.has_started(directory) and (ending := await self._launch()):
            return ending
        while files.keeper_lives(directory) and not (live.status and live.status.ended_unix_seconds):
            if live.vouched:
                return self._ending(ProofMethod.PROOF_METHOD_VOUCHED)
            try:
                link = await Link.connect(directory)
            except OSError:
                await self._without_link()
            else:
                await self._attend(link)
        return await self._prove()

    def _after_reboot(self) -> Ending:
        self._live.status = status = Status.load(self._live.directory)
        if self._live.record.state == lifecycle.QUEUED and not files.has_started(self._live.directory):
            return self._not_run(CANCELLED, "the machine restarted while it was queued")
        proved = status and status.ended_unix_seconds and status.subreaper
        return self._ending(ProofMethod.PROOF_METHOD_REAPED if proved else ProofMethod.PROOF_METHOD_REBOOTED)

    async def _launch(self) -> Ending | None:
        """Returns an ending if the command will never run."""
        live = self._live
        if live.record.state != lifecycle.QUEUED:
            return None
        reason, note = CANCELLED, ""
        await self._wait_for_turn()
        try:
            if live.record.access == Access.ACCESS_WRITE and not self._unwanted():
                await self._around.before_write(live.record)
            if self._steward and not self._unwanted():
                note = await self._steward.before_launch(live)
            for _ in range(0 if note else _LAUNCH_ATTEMPTS):
                if self._unwanted():
                    break
                mode = proof_mode(self._around.config.latest.proof)
                await self._attend(await self._around.launchers.launch(live.id, mode))
                if files.has_started(live.directory):
                    return None
            else:
                reason, note = (CANCELLED, note) if note else (FAILED_TO_START, self._launch_error)
        except CtgError as error:
            reason, note = FAILED_TO_START, "; ".join([error.message, *error.details])
        except OSError as error:
            reason, note = FAILED_TO_START, f"cannot launch it: {error.strerror}"
        # An earlier daemon's launch may still be on its way; see `files` for why this order is safe.
        self._remove(files.SPEC)
        if files.has_started(live.directory):
            return None
        return self._not_run(reason, note or ("" if live.stop_asked else "its client left while it was queued"))

    def _unwanted(self) -> bool:
        return self._live.stop_asked or self._live.abandoned

    async def _wait_for_turn(self) -> None:
        live, admission = self._live, self._around.admission
        # Its followers learn of each step forward in the same way.
        with admission.changed.relayed_to(live.changed):
            await live.changed.until(lambda: admission.is_granted(live.id) or self._unwanted())

    async def _attend(self, link: Link) -> None:
        """Serve one connection to the keeper, until it closes."""
        live = self._live
        live.connected(link)
        self._watched = True
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._relay_stop, link, group.cancel_scope)
                group.start_soon(self._record_progress)
                if live.screen:
                    group.start_soon(self._emulate)
                tracking = False
                async for message in link.messages():
                    if "status" in message:
                        live.status = Status.decode(message["status"])
                        if not live.status.subreaper and live.status.leader and not tracking:
                            tracking = True
                            self._scanner.adopt(live.status.leader)
                            group.start_soon(self._track)
                        live.apply_client_loss()
                        live.changed.notify()
                        if live.status.ended_unix_seconds:
                            break
                    elif "output_bytes" in message:
                        live.output_arrived(message["output_bytes"])
                    else:
                        self._launch_error = message["error"]
                group.cancel_scope.cancel()
        finally:
            live.link = None
            link.close()
            live.changed.notify()

    async def _relay_stop(self, link: Link, connection: anyio.CancelScope) -> None:
        live = self._live
        await live.changed.until(lambda: live.stop_asked or live.vouched)
        if live.status and not live.status.subreaper:
            await self._scanner.track()
        link.tell("stop", interrupt=live.interrupt)
        self._nudge_keeper(signal.SIGCONT)
        await live.changed.until(lambda: live.vouched)
        connection.cancel()

    async def _without_link(self) -> None:
        """The keeper lives but does not answer: it is about to listen, or someone deleted its socket."""
        live = self._live
        live.status = Status.load(live.directory) or live.status
        if live.stop_asked and live.status and live.status.leader:
            self._nudge_keeper(signal.SIGTERM)
        await live.update(self._around.store, self._observed)
        await anyio.sleep(_TRACK_SECONDS if live.status and live.status.leader else _HANDOVER_SECONDS)

    def _nudge_keeper(self, number: signal.Signals) -> None:
        live = self._live
        status = live.status or Status.load(live.directory)
        if status and status.keeper.start_ticks and live.record.boot_id == self._around.boot_id:
            procfs.send_signal(status.keeper, number)

    async def _record_progress(self) -> None:
        live = self._live
        recorded = None
        while True:
            changed = live.changed.next()
            if live.status is not recorded:
                recorded = live.status
                await live.update(self._around.store, self._observed)
            await changed.wait()

    async def _emulate(self) -> None:
        """Keep the screen current, which also answers the program's queries."""
        live = self._live
        assert live.screen
        seen = 0
        while True:
            changed = live.changed.next()
            live.watch_output()
            if live.output_bytes > seen:
                seen = live.output_bytes
                await live.screen.look(lambda _: None)
            await changed.wait()

    async def _track(self) -> None:
        while True:
            await self._scanner.track()
            await anyio.sleep(_TRACK_SECONDS)

    async def _prove(self) -> Ending:
        """The keeper is done or dead. Find out what can be said about the rest of the tree."""
        live = self._live
        while not (live.status and live.status.ended_unix_seconds) and not live.vouched:
            # Look at the launcher first: if it is dead by then, the status read next is its last word.
            status = live.status or Status.load(live.directory)
            inherited = status and status.subreaper and procfs.lives(status.launcher)
            live.status = Status.load(live.directory) or status
            if not inherited:
                break
            if live.status and not live.status.ended_unix_seconds:
                await live.update(self._around.store, self._observed)
                await anyio.sleep(_TRACK_SECONDS if live.status.survivors else _HANDOVER_SECONDS)
        status = live.status
        if status and status.ended_unix_seconds and status.subreaper:
            return self._ending(ProofMethod.PROOF_METHOD_REAPED)
        if status and status.leader:
            self._scanner.adopt(status.leader)
        await live.update(self._around.store, self._observed)
        live.status = None
        if not self._watched:
            self._scanner.forget_sessions()
        return await self._sweep(scan_is_proof=bool(status and not status.subreaper))

    async def _sweep(self, scan_is_proof: bool) -> Ending:
        live = self._live
        while not live.vouched:
            sweep = await self._scanner.sweep(self._around.config.latest.grace_seconds)
            doubt = lifecycle.OUTLIVED_KILL if sweep.survivors else sweep.doubt
            if not scan_is_proof:
                doubt = doubt or "its keeper and that keeper's launcher are both gone; a scan finds no more of it"
            record = partial(lifecycle.swept, stopped=sweep.stopped, survivors=sweep.survivors, doubt=doubt)
            await live.update(self._around.store, record)
            if not doubt:
                return self._ending(ProofMethod.PROOF_METHOD_SCANNED)
            self._remove(files.SPEC)
            self._scanner.forget_sessions()
            live.stop_asked = False
            live.sweeps += 1
            live.changed.notify()
            await live.changed.until(lambda: live.stop_asked or live.vouched)
        return self._ending(ProofMethod.PROOF_METHOD_VOUCHED)

    def _observed(self, pane: Pane) -> Pane:
        return lifecycle.observed(pane, self._live.status) if self._live.status else pane

    def _ending(self, method: ProofMethod.ValueType) -> Ending:
        when = (self._live.status and self._live.status.ended_unix_seconds) or time.time()
        return lambda pane: lifecycle.ended(self._observed(pane), method, when)

    def _not_run(self, reason: EndReason.ValueType, note: str) -> Ending:
        return lambda pane: lifecycle.never_ran(pane, reason, note, time.time())

    async def _finish(self, ending: Ending) -> None:
        live = self._live
        await self._around.stop_nested(live)
        if live.status and any(client.writes_file for client in live.record.clients):
            await self._wait_for_redirected_output()
        verdict = await self._steward.after_end(live, ending(live.record)) if self._steward else Change()
        for name in (files.SPEC, files.SOCKET):
            self._remove(name)
        if live.record.read_only_paths:
            await anyio.to_thread.run_sync(shutil.rmtree, os.path.join(live.directory, files.SCRATCH), True)

        async def save() -> None:
            async with live.lock:
                change = live.saving(ending(live.record)) + verdict
                change.then(lambda: self._around.on_ended(live))
                await self._around.admission.finish(live.id, change)

        await persistently(save, live.report_trouble)

    async def _wait_for_redirected_output(self) -> None:
        """In `ctg run -- generate > file`, it is the client that writes to the checkout."""
        live = self._live
        await live.update(self._around.store, self._observed)
        if live.record.output_complete and live.record.output_bytes:
            await live.changed.until(lambda: not live.client_ids or live.stop_asked)

    def _remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(self._live.directory, name))
