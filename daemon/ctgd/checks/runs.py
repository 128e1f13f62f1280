"""Running checks: each is a pane whose source is read before its launch and again after its proof."""

import hashlib
import json
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

import anyio

from ctgapi.errors import INVALID, NOT_FOUND, CtgError, wire_text
from ctgapi.v1.checks_pb2 import Check, Freshness, StartChecksRequest
from ctgapi.v1.panes_pb2 import EndReason, Foreground, Pane, PaneKind
from ctgd.checks import transients, verdict
from ctgd.checks.project import DEFAULT_TIMEOUT_SECONDS, CheckDefinition, load_project
from ctgd.checks.records import CheckRecords, Run, Terms
from ctgd.documents import MAX_SECONDS, suggestion
from ctgd.keeper import files
from ctgd.panes import lifecycle
from ctgd.panes.caller import Caller
from ctgd.panes.live import LivePane
from ctgd.panes.plan import MAX_NAME_LENGTH, PANE_ID, PanePlan, Step
from ctgd.panes.registry import Draft, Panes
from ctgd.store.store import Change, Store
from ctgd.workspace import baseline
from ctgd.workspace.admission import Admission
from ctgd.workspace.baseline import Baseline
from ctgd.workspace.checkout import PROJECT_FILE, Checkout
from ctgd.workspace.fingerprint import Fingerprints

SLOT = "check"
# A shell sets these by itself, and they say nothing about how a command will behave.
_INCIDENTAL_VARIABLES = ("_", "OLDPWD", "PWD", "SHLVL")


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass
class Wanted:
    """A check as defined for one checkout."""

    name: str
    argv: list[str]
    checkout: Checkout
    directory: str
    timeout_seconds: float
    rewrites: list[str]
    ad_hoc: bool

    @classmethod
    def named(cls, name: str, definition: CheckDefinition, checkout: Checkout) -> "Wanted":
        return cls(name, definition.argv, checkout, checkout.path, definition.timeout, definition.rewrites, False)

    @classmethod
    def command(cls, argv: list[str], checkout: Checkout, directory: str) -> "Wanted":
        name = wire_text(shlex.join(argv))[:MAX_NAME_LENGTH]
        name = f"'{name}'" if PANE_ID.fullmatch(name) else name
        return cls(name, argv, checkout, directory, DEFAULT_TIMEOUT_SECONDS, [], True)

    @property
    def timeout_limit(self) -> float:
        """A command has no definition to fall short of."""
        return MAX_SECONDS if self.ad_hoc else self.timeout_seconds

    def unfinished(self, check_id: str = "") -> Check:
        place = os.path.relpath(self.directory, self.checkout.path)
        return Check(
            id=check_id,
            name=self.name,
            checkout=os.fsencode(self.checkout.path),
            definition_digest=_digest(self.argv, place, float(self.timeout_seconds), self.rewrites),
            ad_hoc=self.ad_hoc,
        )


class Checks:
    def __init__(self, panes: Panes, store: Store, admission: Admission, fingerprints: Fingerprints) -> None:
        self.records = CheckRecords(store)
        self._panes, self._store, self._admission, self._fingerprints = panes, store, admission, fingerprints
        self._unfinished: dict[str, Run] = {}
        self._reusable: dict[str, Check] = {}
        self._starting = anyio.Lock()

    async def load(self) -> None:
        self._unfinished = {run.check.id: run for run in await self.records.unfinished()}

    async def start(self, request: StartChecksRequest) -> list[Check]:
        if earlier := await self._store.earlier_reply(request.request_key):
            return [await self._recall(reference) for reference in earlier]
        caller = self._panes.identify(request.caller)
        all_wanted = _select(request, caller)
        fingerprint = ""
        if request.if_stale:
            fingerprint = (await self._fingerprints.take(caller.require_checkout().path)).fingerprint
        async with self._starting:
            change, drafts, checks = Change(), list[Draft](), list[Check]()
            for wanted in all_wanted:
                plan = _plan_for_client(wanted, caller, request)
                terms = Terms(wanted.rewrites, wanted.timeout_limit, request.if_stale, _sharing_digest(wanted, plan))
                if fresh := await self._fresh(wanted.unfinished(), fingerprint):
                    checks.append(fresh)
                elif live := self._shareable(terms, wanted.checkout):
                    await self._join(live, plan)
                    checks.append(self._unfinished[live.id].check)
                else:
                    drafts.append(self._draft(plan, change))
                    checks.append(self._add(Run(wanted.unfinished(drafts[-1].live.id), terms), change))
            change.remember_reply(request.request_key, [("=" if c.reused else "") + c.id for c in checks])
            await self._panes.admit(drafts, change)
        return checks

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
        if _redefined(run.check, Checkout(top)):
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
        result = verdict.judge(run.check, ended, before.fingerprint if before else "", changed, unverified)
        if ended.duration_seconds > run.terms.defined_timeout_seconds and not result.timed_out:
            # Only the caller's longer timeout let it finish, so it has not passed as defined.
            result.definition_digest = ""
        if (fresh := self._reusable.pop(live.id, None)) and ended.end_reason == EndReason.END_REASON_CANCELLED:
            result, result.id = fresh, live.id
        change = self.records.finish(result)
        change.then(lambda: self._unfinished.pop(live.id))
        change.then(lambda: baseline.discard(live.directory))
        change.then(lambda: transients.discard(live.directory))
        return change


def _redefined(check: Check, checkout: Checkout) -> bool:
    if check.ad_hoc:
        return False
    definition = load_project(checkout.path).checks.get(check.name)
    current = definition and Wanted.named(check.name, definition, checkout).unfinished()
    return not current or current.definition_digest != check.definition_digest


def _select(request: StartChecksRequest, caller: Caller) -> list[Wanted]:
    checkout = caller.require_checkout()
    if request.argv and request.names:
        raise CtgError(INVALID, "both check names and a command were given", "give one or the other")
    if request.argv:
        return [Wanted.command(list(map(os.fsdecode, request.argv)), checkout, caller.directory)]
    defined = load_project(checkout.path).checks
    if not defined:
        hint = f"run `ctg init` to draft {PROJECT_FILE}, or give a command: `ctg check -- make test`"
        raise CtgError(NOT_FOUND, f"{checkout.path} defines no checks", hint)
    for name in request.names:
        if name not in defined:
            hint = f"name a check of {PROJECT_FILE}, or put a command after `--`"
            raise CtgError(NOT_FOUND, f"there is no check `{name[:60]}`; {suggestion(name, defined)}", hint)
    return [Wanted.named(name, defined[name], checkout) for name in dict.fromkeys(request.names or defined)]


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
    return _digest(definition, plan.timeout_seconds, environment, caller.umask, plan.enclosing_holds)
