"""What a client can do to a pane: start, stop, restart, unlock."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import replace

import anyio

from ctgapi.errors import REFUSED, CtgError
from ctgapi.v1.panes_pb2 import Pane, PaneKind, StartPaneRequest
from ctgd.config import ConfigFile
from ctgd.panes import lifecycle
from ctgd.panes.caller import Caller, require_program
from ctgd.panes.plan import WRITE, PanePlan, terminal_size
from ctgd.panes.registry import Panes, settled
from ctgd.store.store import Change, Store
from ctgd.workspace.admission import Admission
from ctgd.workspace.checkout import locate


class PaneCommands:
    def __init__(self, panes: Panes, store: Store, admission: Admission, config: ConfigFile) -> None:
        self._panes, self._store, self._admission, self._config = panes, store, admission, config
        # Makes each look at the other panes and the admission that relies on it one step.
        self._starting = anyio.Lock(fast_acquire=True)
        # For an agent's pane, the command that goes on with its conversation.
        self.command_to_resume: Callable[[Pane], Awaitable[list[str] | None]]

    async def start(self, request: StartPaneRequest) -> Pane:
        if earlier := await self._store.earlier_reply(request.request_key):
            return await self._panes.get(earlier[0])
        caller = self._panes.identify(request.caller)
        foreground = request.foreground if request.HasField("foreground") else None
        plan = PanePlan(
            caller,
            argv=list(map(os.fsdecode, request.argv)),
            directory=caller.directory,
            checkout=caller.checkout,
            name=request.name,
            access=request.access or WRITE,
            terminal=terminal_size(request.terminal) if request.HasField("terminal") else None,
            timeout_seconds=request.timeout_seconds if request.HasField("timeout_seconds") else None,
            client_id=request.request_key,
            foreground=foreground,
            lossless=foreground is not None,
        )
        return await self._start(plan, request.request_key, wait=not request.no_wait)

    async def _start(self, plan: PanePlan, request_key: str, wait: bool = True) -> Pane:
        async with self._starting:
            self._require_free_name(plan)
            change = Change()
            draft = self._panes.draft(plan, change)
            change.remember_reply(request_key, [draft.live.id])
            await self._panes.admit([draft], change, wait)
        live = draft.live
        if plan.foreground is None and self._admission.is_granted(live.id):
            # The reply is all that a detached caller sees, so let it say whether the command did start.
            await live.changed.until(lambda: live.record.state != lifecycle.QUEUED or live.trouble)
            if live.status and live.status.reason == "failed_to_start":
                await settled(live)
        return live.record

    def _require_free_name(self, plan: PanePlan) -> None:
        checkout = os.fsencode(plan.checkout.path) if plan.checkout else b""
        for live in self._panes.live.values():
            if (live.record.name, live.record.checkout) == (plan.name, checkout):
                hint = f"choose another name, or run `ctg restart {live.id}`"
                raise CtgError(REFUSED, f"{live.id} already has the name `{plan.name}`", hint)

    async def stop(self, pane: Pane, interrupt: bool = False, client_id: str = "") -> Pane:
        # Before this one's end lets the next of them start.
        for other in [
            live for live in self._panes.live.values() if client_id in live.client_ids and live.id != pane.id
        ]:
            other.client_ids.discard(client_id)
            other.changed.notify()
        if (live := self._panes.live.get(pane.id)) is None:
            return await self._panes.get(pane.id)
        if client_id and live.client_ids - {client_id}:
            await self._panes.drop_client(live, client_id)
            return live.record
        sweeps = live.sweeps
        live.ask_stop(interrupt)
        if sweeps:
            await live.changed.until(lambda: live.sweeps > sweeps or live.record.state == lifecycle.ENDED)
        await settled(live)
        return live.record

    def confirm_output(self, pane_id: str, client_id: str) -> None:
        if (live := self._panes.live.get(pane_id)) and live.record.output_complete:
            live.client_ids.discard(client_id)
            live.changed.notify()

    async def restart(self, pane: Pane, caller: Caller, request_key: str) -> Pane:
        if earlier := await self._store.earlier_reply(request_key):
            return await self._panes.get(earlier[0])
        if pane.kind != PaneKind.PANE_KIND_COMMAND:
            raise CtgError(
                REFUSED, f"{pane.id} belongs to a check or a request", "use `ctg check` or `ctg delegate` again"
            )
        directory, argv = os.fsdecode(pane.directory), list(map(os.fsdecode, pane.argv))
        if not os.path.isdir(directory):
            raise CtgError(REFUSED, f"{directory} no longer exists", "start the command elsewhere with `ctg run`")
        plan = PanePlan(
            replace(caller, pane=None) if caller.pane and caller.pane.id == pane.id else caller,
            argv,
            directory,
            checkout=locate(directory, caller.environment.get("HOME", "")),
            name="" if pane.name == os.path.basename(argv[0]) else pane.name,
            access=pane.access,
            terminal=terminal_size(pane.terminal) if pane.HasField("terminal") else None,
            timeout_seconds=pane.timeout_seconds or None,
        )
        if pane.HasField("terminal") and (resumed := await self.command_to_resume(pane)):
            plan.argv = resumed
        if plan.is_gated:
            await self._panes.require_open(caller.session, plan.checkout)
        # Nothing is stopped for a start that is bound to fail.
        replace(plan, caller=caller).validate()
        require_program(argv[0], directory, caller.environment)
        self._config.read()
        if (await self.stop(pane)).state == lifecycle.UNPROVEN:
            raise CtgError(REFUSED, f"{pane.id} may still be running", f"see `ctg show {pane.id}`")
        return await self._start(plan, request_key)

    async def unlock(self, pane: Pane) -> Pane:
        live = self._panes.live.get(pane.id)
        if live is None or live.record.state != lifecycle.UNPROVEN:
            raise CtgError(REFUSED, f"{pane.id} is not unproven", f"`ctg stop {pane.id}` ends it with a proof")
        live.vouched = True
        live.changed.notify()
        await live.changed.until(lambda: live.record.state == lifecycle.ENDED)
        return live.record
