"""Running checks: each is a pane whose source is read before its launch and again after its proof."""

import contextlib
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple, Protocol

import anyio

from ctgapi.errors import CtgError, wire_text
from ctgapi.v1.checks_pb2 import Check, StartChecksRequest
from ctgapi.v1.common_pb2 import Freshness
from ctgapi.v1.panes_pb2 import EndReason, Foreground, Pane, PaneKind
from ctgd.checks import transients, verdict
from ctgd.checks.records import CheckRecords, Run, Terms
from ctgd.checks.wanted import Wanted, digest, redefined
from ctgd.keeper import files
from ctgd.panes import lifecycle
from ctgd.panes.caller import Caller
from ctgd.panes.live import LivePane
from ctgd.panes.plan import PanePlan, Step
from ctgd.panes.registry import Draft, Panes
from ctgd.store.store import Change, Store
from ctgd.workspace import baseline
from ctgd.workspace.admission import Admission
from ctgd.workspace.baseline import Baseline
from ctgd.workspace.checkout import Checkout
from ctgd.workspace.fingerprint import Fingerprints

SLOT = "check"
# A shell sets these by itself, and they say nothing about how a command will behave.
_INCIDENTAL_VARIABLES = ("_", "OLDPWD", "PWD", "SHLVL")


class Copy(NamedTuple):
    checkout: Checkout
    source_fingerprint: str
    # It differs where setup has added a file.
    own_fingerprint: str


TakeCopy = Callable[[Checkout, Caller], AbstractAsyncContextManager[Copy]]


class PlanGate(Protocol):
    async def select(self, request: StartChecksRequest, caller: Caller) -> list[Wanted]:
        """The checks that the request means. It raises if a plan's are locked."""

    async def admit(self, ticket: str, fingerprint: str) -> str:
        """Why a plan's check may not begin after all, now that it has its turn."""

    def record(self, ticket: str, result: Check, change: Change) -> None:
        """Add the result to the plan's evidence."""


class Checks:
    def __init__(self, panes: Panes, store: Store, admission: Admission, fingerprints: Fingerprints) -> None:
        self.records = CheckRecords(store)
        self._panes, self._store, self._admission, self._fingerprints = panes, store, admission, fingerprints
        self._unfinished: dict[str, Run] = {}
        self._reusable: dict[str, Check] = {}
        self._starting = anyio.Lock()
        # Worktrees and plans are upper layers' business.
        self.gate: PlanGate
        self.take_copy: TakeCopy

    async def load(self) -> None:
        self._unfinished = {run.check.id: run for run in await self.records.unfinished()}

    async def start(self, request: StartChecksRequest) -> list[Check]:
        if earlier := await self._store.earlier_reply(request.request_key):
            return [await self._recall(reference) for reference in earlier]
        caller = self._panes.identify(request.caller)
        all_wanted, checkout = await self.gate.select(request, caller), caller.require_checkout()
        # Before a copy's setup can run.
        await self._panes.require_open(caller.session, caller.checkout)
        fingerprint = (await self._fingerprints.take(checkout.path)).fingerprint if request.if_stale else ""
        reused = [await self._reuse(wanted, fingerprint) for wanted in all_wanted]
        # A worker has its checkout to itself already, and may not leave it.
        may_copy = not (caller.pane and caller.pane.worker_id)
        for wanted, fresh in zip(all_wanted, reused, strict=True):
            _plan_for_client(wanted, caller, request)
            wanted.on_copy = (wanted.on_copy or request.copy) and may_copy and not fresh
        copying = self.take_copy(checkout, caller) if any(wanted.on_copy for wanted in all_wanted) else nullcontext()
        async with copying as copy, self._starting:
            change, drafts = Change(), list[Draft]()
            checks = [
                fresh or await self._queue(wanted, caller, request, copy if wanted.on_copy else None, change, drafts)
                for wanted, fresh in zip(all_wanted, reused, strict=True)
            ]
            change.remember_reply(request.request_key, [("=" if c.reused else "") + c.id for c in checks])
            await self._panes.admit(drafts, change)
        return checks

    async def _queue(
        self,
        wanted: Wanted,
        caller: Caller,
        request: StartChecksRequest,
        copy: Copy | None,
        change: Change,
        drafts: list[Draft],
    ) -> Check:
        plan = _plan_for_client(wanted, caller, request)
        terms = Terms(wanted.rewrites, wanted.timeout_limit, request.if_stale, _sharing_digest(wanted, plan))
        if wanted.ticket:
            terms.ticket, terms.if_stale = wanted.ticket, False
        if copy:
            plan.checkout, plan.directory = (
                copy.checkout,
                copy.checkout.path + plan.directory.removeprefix(wanted.checkout.path),
            )
            os.makedirs(plan.directory, exist_ok=True)
            terms.if_stale, terms.copied = False, (copy.source_fingerprint, copy.own_fingerprint)
        elif live := self._shareable(terms, wanted.checkout):
            await self._join(live, plan)
            return self._unfinished[live.id].check
        drafts.append(self._draft(plan, change))
        return self._add(Run(wanted.unfinished(drafts[-1].live.id), terms), change)

    async def run_step(self, step: Step, wanted: Wanted, get_caller: Callable[[], Caller]) -> Check:
        """Run a check for a request, unless this step has been run before."""
        if (pane_id := await self._panes.of_step(step)) is None:
            change = Change()
            draft = self._draft(replace(_plan(wanted, get_caller()), step=step), change)
            pane_id = draft.live.id
            self._add(
                Run(wanted.unfinished(pane_id), Terms(wanted.rewrites, wanted.timeout_limit, False, pane_id)), change
            )
            await self._panes.admit([draft], change)
        await self._panes.until_ended(pane_id)
        return await self.records.get(pane_id)

    async def _recall(self, reference: str) -> Check:
        check = await self.records.get(reference.removeprefix("="))
        check.reused |= reference.startswith("=")
        return check

    def _draft(self, plan: PanePlan, change: Change) -> Draft:
        try:
            return self._panes.draft(plan, change)
        except CtgError as error:
            raise CtgError(error.kind, f"cannot run the check `{plan.name}`: {error.message}", error.hint) from None

    def _add(self, run: Run, change: Change) -> Check:
        self.records.insert(run, change)
        change.then(lambda: self._unfinished.update({run.check.id: run}))
        return run.check

    async def _reuse(self, wanted: Wanted, fingerprint: str) -> Check | None:
        if not wanted.ticket:
            return await self._fresh(wanted.unfinished(), fingerprint)
        # History may have been trimmed.
        with contextlib.suppress(CtgError):
            return await self._recall(f"={wanted.fresh_run}") if wanted.fresh_run else None
        return None

    async def _fresh(self, check: Check, fingerprint: str) -> Check | None:
        run = await self.records.deciding(check, fingerprint) if fingerprint else None
        if run is None or verdict.freshness(run, fingerprint, check.definition_digest) != Freshness.FRESHNESS_FRESH:
            return None
        run.reused = True
        return run

    def _shareable(self, terms: Terms, checkout: Checkout) -> LivePane | None:
        """A queued run of the same thing with no writer behind it, which will see the source that a new run would."""
        for claim in reversed(list(self._admission.queue.values())):
            if not any(checkout.overlaps(other) for other in claim.checkouts):
                continue
            if claim.id not in self._unfinished or claim.state == "granted":
                return None
            live = self._panes.live[claim.id]
            if self._unfinished[claim.id].terms == terms and not (live.stop_asked or live.abandoned):
                return live
        return None

    async def _join(self, live: LivePane, plan: PanePlan) -> None:
        client = plan.client()
        if client.id not in live.client_ids:
            # First in memory, so that the other client's leaving cannot cancel the run while this is being saved.
            live.client_ids.add(client.id)
            await live.update(self._store, lambda pane: lifecycle.copied(pane, clients=[*pane.clients, client]))
            self._panes.watch_client(live, client)

    async def before_launch(self, live: LivePane) -> str:
        run, top = self._unfinished[live.id], os.fsdecode(live.record.checkout)
        # After a crash the first launch may be under way, and its baseline is the one that counts.
        if await anyio.to_thread.run_sync(Baseline.load, live.directory) or files.has_started(live.directory):
            return ""
        snapshot = await baseline.settled_snapshot(self._fingerprints, top)
        if run.terms.copied and snapshot.fingerprint != run.terms.copied[1]:
            return "its copy of the source was changed before it began; run it again"
        source = run.terms.copied[0] if run.terms.copied else snapshot.fingerprint
        if run.terms.ticket and (refusal := await self.gate.admit(run.terms.ticket, source)):
            return refusal
        if not (run.terms.copied or run.terms.ticket) and redefined(run.check, Checkout(top)):
            return "its definition changed while it waited; run it again"
        if run.terms.if_stale and (fresh := await self._fresh(run.check, snapshot.fingerprint)):
            self._reusable[live.id] = fresh
            return f"{fresh.id} has passed on the same source"
        before = await anyio.to_thread.run_sync(Baseline.of, snapshot, top)
        await anyio.to_thread.run_sync(transients.ask_keeper_to_watch, live.directory, top, before)
        await anyio.to_thread.run_sync(before.save, live.directory)
        return ""

    async def after_end(self, live: LivePane, ended: Pane) -> Change:
        run, top = self._unfinished[live.id], os.fsdecode(ended.checkout)
        before = await anyio.to_thread.run_sync(Baseline.load, live.directory)
        changed: list[bytes] = []
        unverified = "" if before else "the record of its source is lost"
        if before and ended.HasField("exit_code"):
            try:
                snapshot = await self._fingerprints.take(top)
                changed = await anyio.to_thread.run_sync(
                    lambda: sorted(
                        before.touched_since(Baseline.of(snapshot, top), run.terms.rewrites)
                        | transients.find(live.directory, top, before, run.terms.rewrites)
                    )
                )
            except CtgError as error:
                unverified = wire_text(error.message)
        fingerprint = run.terms.copied[0] if run.terms.copied else before.fingerprint if before else ""
        result = verdict.judge(run.check, ended, fingerprint, changed, unverified)
        if ended.duration_seconds > run.terms.defined_timeout_seconds and not result.timed_out:
            # Only the caller's longer timeout let it finish, so it has not passed as defined.
            result.definition_digest = ""
        if (fresh := self._reusable.pop(live.id, None)) and ended.end_reason == EndReason.END_REASON_CANCELLED:
            result, result.id = fresh, live.id
        change = self.records.finish(result)
        if run.terms.ticket:
            self.gate.record(run.terms.ticket, result, change)
        change.then(lambda: self._unfinished.pop(live.id))
        change.then(lambda: baseline.discard(live.directory))
        change.then(lambda: transients.discard(live.directory))
        return change


def _plan(wanted: Wanted, caller: Caller) -> PanePlan:
    plan = PanePlan(caller, wanted.argv, wanted.directory, wanted.checkout, wanted.name, PaneKind.PANE_KIND_CHECK)
    plan.timeout_seconds, plan.slot = wanted.timeout_seconds, SLOT
    return plan


def _plan_for_client(wanted: Wanted, caller: Caller, request: StartChecksRequest) -> PanePlan:
    plan = _plan(wanted, caller)
    plan.client_id = request.request_key
    plan.foreground = Foreground(stdout_pipe=request.stdout_pipe, merge_stderr=request.merge_stderr)
    if request.HasField("timeout_seconds"):
        plan.timeout_seconds = request.timeout_seconds
    plan.validate()
    return plan


def _sharing_digest(wanted: Wanted, plan: PanePlan) -> str:
    caller = plan.caller
    environment = {name: value for name, value in caller.environment.items() if name not in _INCIDENTAL_VARIABLES}
    definition = wanted.name, wanted.unfinished().definition_digest, wanted.directory
    # Only a run of its own sets a session's hold aside, so joining another's would wait for ever.
    return digest(definition, plan.timeout_seconds, environment, caller.umask, plan.enclosing_holds, caller.session)
