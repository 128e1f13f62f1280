"""Admitting requests, and stopping them."""

import os
from dataclasses import dataclass, field
from functools import partial

import anyio

from ctgapi.errors import INVALID, REFUSED, CtgError
from ctgapi.v1 import common_pb2
from ctgapi.v1.requests_pb2 import DelegateRequest, Request, RequestMode, RequestStatus, Task
from ctgd.agents.desk import catalog_of
from ctgd.agents.routing import adapter_for
from ctgd.config import ConfigFile
from ctgd.delegation import forms
from ctgd.delegation.direct import OPEN, DirectPlan, DirectRunner, PlannedTask
from ctgd.delegation.handover import Handover
from ctgd.delegation.isolated import machine, outlook
from ctgd.delegation.isolated.machine import find_task
from ctgd.delegation.isolated.plan import IsolatedPlan
from ctgd.delegation.isolated.planning import plan_request, quick_form, unused
from ctgd.delegation.isolated.runner import IsolatedRunner
from ctgd.delegation.isolated.tables import BUSY_TASKS
from ctgd.delegation.planning import Planner, at_field
from ctgd.delegation.records import Requests, Saved
from ctgd.delegation.views import Views
from ctgd.panes.caller import Caller
from ctgd.panes.registry import Panes
from ctgd.store.store import Change, Store
from ctgd.tasks import Tasks
from ctgd.workspace.admission import Admission
from ctgd.workspace.checkout import locate
from ctgd.workspace.rules import Claim

_DRY_RUN = "a dry run: nothing was started"


@dataclass
class Intake:
    requests: Requests
    views: Views
    panes: Panes
    store: Store
    admission: Admission
    config: ConfigFile
    tasks: Tasks
    isolated: IsolatedRunner
    handover: Handover
    direct: DirectRunner = field(init=False)
    # Makes a look at earlier requests and the admission that relies on it one step.
    lock: anyio.Lock = field(default_factory=anyio.Lock)

    def resume(self) -> None:
        for saved in self.requests.unfinished.values():
            runner = self.isolated if saved.record.mode == RequestMode.REQUEST_MODE_ISOLATED else self.direct
            self.tasks.spawn(partial(runner.run, saved))

    async def planner(self, caller: common_pb2.Caller) -> Planner:
        self.panes.refuse_workers(caller, "start other workers")
        identified, settings = self.panes.identify(caller), self.config.read_for_workers()
        return Planner(identified, settings, await anyio.to_thread.run_sync(catalog_of, self.config))

    async def delegate(self, request: DelegateRequest) -> Saved:
        if earlier := await self.store.earlier_reply(request.request_key):
            return await self.requests.get(earlier[0])
        planner = await self.planner(request.caller)
        form: forms.Form
        if request.quick.isolated:
            form = await anyio.to_thread.run_sync(quick_form, planner, request.quick)
        elif request.HasField("quick"):
            form = planner.quick_form(request.quick)
        else:
            form = await anyio.to_thread.run_sync(forms.read_form, request.document)
        if isinstance(form, forms.Isolated):
            graph, record = await anyio.to_thread.run_sync(plan_request, planner, form)
            return await self.admit_isolated(
                graph,
                record,
                planner.caller,
                request.request_key,
                request.dry_run or form.dry_run,
                request.quick.isolated,
            )
        plan, record, entries = await anyio.to_thread.run_sync(planner.direct, form)
        record.warnings.extend(self.config.worker_faults())
        references = [(entry.continue_from or "").upper() for entry in entries]
        async with self.lock:
            for index, reference in enumerate(references):
                with at_field("continueFrom"):
                    if reference in references[:index] and reference:
                        raise CtgError(INVALID, f"{reference} is continued twice", "continue it in one task only")
                    if reference:
                        await self._continue(reference, plan.tasks[index], planner.caller)
            if request.dry_run or form.dry_run:
                _number(record, plan, "")
                record.note = _DRY_RUN
                return Saved("", record, "")
            change = Change()
            saved = self.draft(plan, record, change, request.request_key)
            for task, reference in zip(record.tasks, references, strict=True):
                if reference:
                    change.execute(
                        "INSERT OR REPLACE INTO continuations VALUES (?, ?, ?)", reference, task.id, saved.key
                    )
            await self.admit(saved, plan, planner.caller, change)
        return saved

    async def admit_isolated(
        self,
        plan: IsolatedPlan,
        record: Request,
        caller: Caller,
        request_key: str,
        dry_run: bool = False,
        rename: bool = False,
    ) -> Saved:
        """With `rename`, an id that is taken gets a number."""
        if caller.pane and caller.pane.read_only_paths:
            raise CtgError(REFUSED, f"{caller.pane.id} has read access", "delegate from outside that pane")
        record.warnings.extend(self.config.worker_faults())
        async with self.lock:
            taken = {
                name
                for (name,) in await self.store.query("SELECT id FROM requests WHERE repository = ?", record.repository)
            }
            if rename:
                record.id = unused(record.id, taken)
            elif record.id in taken:
                hint = f"choose another id, or see `ctg show {record.id}`"
                raise CtgError(INVALID, f"id: this repository already has a request `{record.id}`", hint)
            if dry_run:
                record.id, record.note, record.status = "", _DRY_RUN, RequestStatus.REQUEST_STATUS_PENDING
                return Saved("", record, "")
            change = Change()
            outlook.settle(record)
            saved = Saved(self.requests.new_key("R", change), record, plan.model_dump_json())
            self.requests.add(saved, change, record.repository)
            change.remember_reply(request_key, [saved.key])
            change.then(lambda: self.tasks.spawn(partial(self.isolated.run, saved)))
            await self._commit(saved, caller, change, [])
        return saved

    def draft(self, plan: DirectPlan, record: Request, change: Change, request_key: str) -> Saved:
        key = self.requests.new_key("D", change)
        _number(record, plan, key)
        saved = Saved(key, record, plan.model_dump_json())
        self.requests.add(saved, change)
        change.remember_reply(request_key, [key])
        change.then(lambda: self.tasks.spawn(partial(self.direct.run, saved)))
        return saved

    async def admit(self, saved: Saved, plan: DirectPlan, caller: Caller, change: Change) -> None:
        claim = Claim(
            saved.key, saved.record.tasks[0].name, plan.held_checkouts, inside=plan.inside, session=caller.session
        )
        await self._commit(saved, caller, change, [claim] if claim.checkouts else [])

    async def _commit(self, saved: Saved, caller: Caller, change: Change, claims: list[Claim]) -> None:
        if saved.record.mode == RequestMode.REQUEST_MODE_ISOLATED or any(task.writes for task in saved.record.tasks):
            for top in {task.checkout for task in saved.record.tasks}:
                await self.panes.require_open(caller.session, locate(os.fsdecode(top), ""))
        await self.handover.expect(caller.session, saved.key)
        self.requests.keep_caller(saved.key, caller)
        try:
            await (self.admission.request(claims, change) if claims else self.store.commit(change))
        except CtgError:
            self.requests.drop_caller(saved.key)
            raise

    async def _continue(self, reference: str, planned: PlannedTask, caller: Caller) -> None:
        earlier = await self._task(reference)
        for (successor,) in await self.store.query(
            "SELECT successor FROM continuations WHERE reference = ?", reference
        ):
            later = await self._task(successor)
            # One that never started has left the conversation as it was.
            if later.status in OPEN or later.worker.HasField("started_unix_seconds"):
                raise CtgError(
                    REFUSED, f"{reference} has been continued as {successor}", f"continue {successor} instead"
                )
        if earlier.status in OPEN:
            raise CtgError(REFUSED, f"{reference} has not finished", f"run `ctg wait {reference}` first")
        assignment, conversation = planned.assignment, earlier.worker.conversation
        assert assignment.role
        had = earlier.role or "none", earlier.route.agent, os.fsdecode(earlier.checkout)
        wanted = assignment.role.name, assignment.agent, planned.checkout.path
        for what, old, new in zip(("role", "agent", "checkout"), had, wanted, strict=True):
            if old != new:
                raise CtgError(INVALID, f"{reference} had the {what} {old}, not {new}", f"use the same {what}")
        if not conversation.id:
            raise CtgError(REFUSED, f"{reference} left no conversation", "start a fresh worker")
        job = assignment.job(planned.checkout.path, caller.environment)
        job.resume = conversation.id
        adapter_for(assignment.agent).launch(job)
        planned.resume = conversation.id, conversation.tokens, conversation.cost_usd

    async def _task(self, reference: str) -> Task:
        return find_task((await self.requests.get(reference.partition(".")[0])).record, reference)

    async def stop(self, saved: Saved, task_id: str, caller: common_pb2.Caller) -> None:
        self.panes.refuse_workers(caller, "stop a request")
        chosen = [find_task(saved.record, task_id).id] if task_id else [task.id for task in saved.record.tasks]
        if saved.finished:
            return
        if saved.record.mode == RequestMode.REQUEST_MODE_ISOLATED:
            await self.isolated.save(saved, partial(machine.pause, task_id=task_id), f"stop {task_id or 'all'}")
            await self.views.until(
                saved, lambda view: bool(task_id) and find_task(view, task_id).status not in BUSY_TASKS
            )
            return

        def ask(record: Request) -> None:
            for task in record.tasks:
                task.stop_asked |= task.id in chosen and not record.HasField("ended_unix_seconds")

        await self.requests.update(saved, ask, f"stop {task_id or 'all'}")
        running = [t for t in saved.record.tasks if t.id in chosen and t.worker.pane_id in self.panes.live]
        for task in running:
            self.panes.live[task.worker.pane_id].ask_stop()
        if task_id:
            # A task that has yet to start never will, and there is nothing to wait for.
            await self.views.until(saved, lambda view: not running or find_task(view, task_id).status not in OPEN)
        else:
            await self.views.until(saved, lambda _: False)


def _number(record: Request, plan: DirectPlan, key: str) -> None:
    record.id = key
    for number, task in enumerate(record.tasks, 1):
        task.id = f"{key}.{number}".lstrip(".")
        if number > 1 and (plan.chained or plan.held_checkouts):
            task.depends_on.append(record.tasks[number - 2].id)
