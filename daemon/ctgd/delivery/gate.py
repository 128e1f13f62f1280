"""Where checks and writes meet a delivery. Every run of a plan's check passes through here, twice."""

import contextlib
import json
import os
from dataclasses import dataclass, replace
from typing import NamedTuple

from ctgapi.errors import NOT_FOUND, CtgError, wire_text
from ctgapi.v1.checks_pb2 import Check, CheckStatus, GetStatusResponse, Outcome, StartChecksRequest
from ctgapi.v1.panes_pb2 import Pane, PaneKind
from ctgd.checks.project import load_project
from ctgd.checks.wanted import Wanted, select
from ctgd.delivery import projection, rules
from ctgd.delivery.records import Deliveries
from ctgd.delivery.references import choices, quoted
from ctgd.delivery.standing import Standing
from ctgd.delivery.state import Contract, Delivery, Run
from ctgd.panes.caller import Caller
from ctgd.store.store import Change

ALL = "all"
# As a shell reports a program that it cannot run or find.
_NOT_RUN = (126, 127)


class Ticket(NamedTuple):
    """What a run was admitted as."""

    delivery: str
    revision: int
    check: str
    digest: str
    command: str


@dataclass
class Gate:
    deliveries: Deliveries

    async def select(self, request: StartChecksRequest, caller: Caller) -> list[Wanted]:
        """While a delivery is open, a name means its check before it means one of .ctg.toml."""
        checkout = caller.require_checkout()
        if request.argv:
            return select(request, caller)
        policy, _ = await self.deliveries.policies.observe(checkout.path)
        delivery = await self.deliveries.latest(checkout.path)
        if delivery is None or delivery.abandoned:
            return select(request, caller)
        checks, defined = Contract(delivery.plan, policy.required).checks, load_project(checkout.path).checks
        asked = dict.fromkeys(request.names or (() if defined else (ALL,)))
        for name in (name for name in asked if name not in (ALL, *checks, *defined)):
            message = f"there is no check {quoted(name)}; {choices(dict.fromkeys([ALL, *checks, *defined]))}"
            raise CtgError(NOT_FOUND, message, "name one of the plan or of .ctg.toml, or put a command after `--`")
        own = [name for name in asked if name in (ALL, *checks) and not (delivery.ended and name in defined)]
        if not own:
            return select(request, caller)
        now = await self.deliveries.standing(delivery)
        rules.require(now.lock(), "run the plan's checks")
        wanted = [
            replace(
                Wanted.named(name, check.definition, checkout),
                ticket=json.dumps(Ticket(delivery.id, delivery.revision, name, check.digest, check.command)),
                fresh_run=now.deciding[name].pane_id if request.if_stale and now.needs_no_run(name) else "",
            )
            for name in (checks if ALL in own else own)
            for check in [checks[name]]
        ]
        return wanted + [Wanted.named(name, defined[name], checkout) for name in asked if name not in own]

    async def admit(self, ticket: str, fingerprint: str) -> str:
        """Why the run may not begin after all, now that it has its turn."""
        admitted = Ticket(*json.loads(ticket))
        top = (await self.deliveries.get(admitted.delivery)).checkout
        async with self.deliveries.locks[top]:
            now = await self.deliveries.standing(await self.deliveries.require(top), fingerprint)
            check = now.contract.checks.get(admitted.check)
            if admitted[:4] != (now.delivery.id, now.delivery.revision, admitted.check, check and check.digest):
                return "the plan changed while it waited; run it again"
            if obstacle := now.lock():
                return f"{obstacle.why}; run `{obstacle.next}`"
            await self._start(now, f"the check {admitted.check}")
        return ""

    def record(self, ticket: str, result: Check, change: Change) -> None:
        admitted = Ticket(*json.loads(ticket))
        if result.outcome == Outcome.OUTCOME_ABANDONED:
            return
        run = Run(
            check=admitted.check,
            digest=admitted.digest if result.definition_digest else "",
            command=admitted.command,
            revision=admitted.revision,
            pane_id=result.id,
            fingerprint=result.fingerprint,
            passed=result.passed,
            refuted=result.exit_code not in (0, *_NOT_RUN) and not result.timed_out,
            cause=result.cause,
        )
        self.deliveries.add_run(admitted.delivery, run, change)

    async def note_write(self, pane: Pane) -> None:
        """A write under an approval that still holds starts the implementation. No write is refused here."""
        top = os.fsdecode(pane.checkout)
        if pane.kind not in (PaneKind.PANE_KIND_COMMAND, PaneKind.PANE_KIND_WORKER):
            return
        if (found := await self.deliveries.latest(top)) and found.approval and not found.started:
            async with self.deliveries.locks[top]:
                await self.start_if_unlocked(await self.deliveries.require(top), pane.id)

    async def start_if_unlocked(self, delivery: Delivery, occasion: str) -> None:
        """Call it with the checkout's lock."""
        with contextlib.suppress(CtgError):
            if (
                delivery.approval
                and not delivery.started
                and not (now := await self.deliveries.standing(delivery)).lock()
            ):
                await self._start(now, occasion)

    async def _start(self, now: Standing, occasion: str) -> None:
        if not now.delivery.started:
            rules.begin_work(now, "start")
            await self.deliveries.store.commit(self.deliveries.save(now.delivery, Change(), "start", occasion))

    async def add_to(self, status: GetStatusResponse) -> None:
        if not status.HasField("checkout"):
            return
        top = os.fsdecode(status.checkout)
        if (delivery := await self.deliveries.latest(top)) is None:
            status.notes.extend(map(wire_text, (await self.deliveries.policies.observe(top))[1]))
            return
        status.delivery.CopyFrom(projection.summary(await self.deliveries.standing(delivery, status.fingerprint)))
        status.notes.extend(status.delivery.notes)
        status.delivery.ClearField("notes")
        if delivery.ended:
            return
        planned = [
            CheckStatus(
                name=e.check, freshness=e.freshness, run=Check(id=e.pane_id, cause=e.cause) if e.pane_id else None
            )
            for e in status.delivery.evidence
        ]
        others = [entry for entry in status.checks if entry.name not in {entry.name for entry in planned}]
        whole = GetStatusResponse(checks=[*planned, *others])
        status.ClearField("checks")
        status.MergeFrom(whole)
