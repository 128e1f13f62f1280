"""Carrying isolated requests on: run each job that the saved state asks for, and save its result."""

import contextlib
import logging
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from ctgapi.errors import REFUSED, CtgError
from ctgapi.v1.panes_pb2 import PaneKind
from ctgapi.v1.requests_pb2 import Generation, Request, Task
from ctgd.delegation.isolated import candidates, cleanup, culprit, integration, machine, outlook, promotion, takeover
from ctgd.delegation.isolated.bench import Bench, Services, as_cause, in_thread
from ctgd.delegation.isolated.outlook import Job
from ctgd.delegation.isolated.plan import IsolatedPlan
from ctgd.delegation.isolated.tables import BUSY_TASKS
from ctgd.delegation.records import Commit, Edit, Saved
from ctgd.git import read, state
from ctgd.panes.caller import Caller
from ctgd.tasks import Changes
from ctgd.worktrees.steps import Steps

log = logging.getLogger(__name__)
_TASK_JOBS: dict[str, Callable[[Bench, Task], Awaitable[Edit]]] = {
    "allocating": candidates.allocate,
    "working": candidates.work,
    "checking": candidates.check,
    "attended": takeover.attend,
}
_GENERATION_JOBS: dict[str, Callable[[Bench, Generation], Awaitable[Edit]]] = {
    "staging": integration.stage,
    "validating": integration.validate,
    "bisecting": culprit.bisect,
    "promoting": promotion.promote,
}
_UNSTOPPABLE = ("promoting", "cleaning", "landing")
_RETRY_SECONDS = 5
_COMMIT_PAUSES_SECONDS = (0, 0.1, 0.2, 0.4)


class IsolatedRunner:
    def __init__(self, services: Services) -> None:
        self.services = services
        # Held by an action from when it saves its caller until its jobs are due.
        self.acting: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._any_changed = Changes()

    async def save(self, saved: Saved, edit: Edit, summary: str, commit: Commit | None = None) -> None:
        def settled(record: Request) -> None:
            edit(record)
            outlook.settle(record)

        await self.services.requests.update(saved, settled, summary, commit)

    async def run(self, saved: Saved) -> None:
        plan, running = IsolatedPlan.model_validate_json(saved.plan), set[Job]()

        async def run_job(job: Job) -> None:
            try:
                await self._run_job(saved, plan, job)
            except Exception as error:
                log.exception("cannot carry %s on", saved.key)
                saved.report_trouble(f"the daemon cannot carry it on ({error!r}) and will try again")
                await anyio.sleep(_RETRY_SECONDS)
            running.remove(job)
            saved.changed.notify()

        async with anyio.create_task_group() as group:
            with saved.changed.relayed_to(self._any_changed):
                while not saved.finished:
                    changed, due = saved.changed.next(), outlook.due(saved.record)
                    for job in (job for job in due if job not in running):
                        running.add(job)
                        group.start_soon(run_job, job)
                    await self._stop_unwanted(saved, due)
                    if not due:
                        async with self.acting[saved.key]:
                            if not outlook.due(saved.record):
                                self.services.requests.drop_caller(saved.key)
                    await changed.wait()
        self.acting.pop(saved.key, None)

    async def _stop_unwanted(self, saved: Saved, due: list[Job]) -> None:
        for job in due:
            for live in (
                await self.services.panes.of_job(saved.key, job.prefix) if _is_stopped(saved.record, job) else ()
            ):
                # Git is left to finish, which it does soon, rather than be cut off with its locks held.
                if live.record.kind != PaneKind.PANE_KIND_ERRAND or live.record.name.endswith(": setup"):
                    live.ask_stop()

    async def _run_job(self, saved: Saved, plan: IsolatedPlan, job: Job) -> None:
        services = self.services

        def caller() -> Caller:
            if _is_stopped(saved.record, job):
                raise CtgError(REFUSED, "it was stopped", "")
            return services.requests.require_caller(saved.key)

        steps = Steps(
            services.panes, caller, services.config.latest.git_timeout_seconds, saved.record.id, saved.key, job.prefix
        )
        bench = Bench(services, saved, plan, steps, partial(self.save, saved))
        # After a crash, git may still be at what this job is about to look at.
        for live in await services.panes.of_job(saved.key, job.prefix):
            if live.record.kind == PaneKind.PANE_KIND_ERRAND:
                await services.panes.until_ended(live.id)
        with services.panes.started.relayed_to(saved.changed):
            edit = await self._result_of(bench, job)
        release = partial(services.admission.finish, saved.key) if job.kind == "promoting" else None
        await self.save(saved, edit, f"{job.subject.lstrip('+')}: {job.kind} is over", release)

    async def _result_of(self, bench: Bench, job: Job) -> Edit:
        record = bench.record
        try:
            if job.kind in _TASK_JOBS:
                return await _TASK_JOBS[job.kind](bench, machine.find_task(record, job.subject))
            if job.kind in _GENERATION_JOBS:
                return await _GENERATION_JOBS[job.kind](bench, record.generations[-1])
            return await (cleanup.clean(bench) if job.kind == "cleaning" else self._land(bench))
        except OSError as error:
            cause = as_cause(CtgError(REFUSED, f"{error.filename or job.kind}: {error.strerror}", ""))
        except CtgError as error:
            cause = as_cause(error)
        if job.kind == "promoting" and record.HasField("landing") and await self._branch_moved(bench):
            return partial(_fail_and_land_on, cause=cause)
        return partial(_fail, job=job, cause=cause)

    async def _branch_moved(self, bench: Bench) -> bool:
        """What stood in a promotion's way may have been somebody's commit in the making."""
        with contextlib.suppress(CtgError):
            for pause in _COMMIT_PAUSES_SECONDS:
                await anyio.sleep(pause)
                if await in_thread(branch_tip, bench.record) != bench.record.base:
                    return True
        return False

    async def _land(self, bench: Bench) -> Edit:
        await self._any_changed.until(lambda: not self.ahead_of(bench.saved))
        base, tip = bench.record.base, await in_thread(branch_tip, bench.record)
        extends = tip == base or await in_thread(state.is_ancestor, bench.repository, base, tip)

        def step(record: Request) -> None:
            if outlook.due(record) == [Job("landing", "+landing")]:
                outlook.land_step(record, tip, extends)

        return step

    def ahead_of(self, saved: Saved) -> Request | None:
        """The landing on the same branch that goes first. One that waits for its own workers holds nobody up."""
        mine = saved.record
        rivals = (
            record
            for record in (other.record for other in self.services.requests.unfinished.values())
            if (record.repository, record.branch) == (mine.repository, mine.branch) and record.HasField("landing")
            if not record.cleaning and not any(task.status in BUSY_TASKS for task in record.tasks)
        )
        first = min(rivals, key=lambda record: record.landing.asked_unix_seconds, default=mine)
        # From inside a hold it cannot wait, since the first may be waiting for that hold.
        return None if first.id == mine.id or not mine.HasField("landing") or mine.inside_ids else first


def branch_tip(record: Request) -> str:
    """It blocks."""
    branch = os.fsdecode(record.branch)
    if not (tip := read.resolve(os.fsdecode(record.repository), branch)):
        raise CtgError(REFUSED, f"the branch {branch.removeprefix('refs/heads/')} no longer exists", "create it again")
    return tip


def _is_stopped(record: Request, job: Job) -> bool:
    if job.kind in _TASK_JOBS:
        return machine.find_task(record, job.subject).stop_asked
    return record.paused and job.kind not in _UNSTOPPABLE


def _fail(record: Request, job: Job, cause: str) -> None:
    if job.kind == "cleaning":
        outlook.cleaned(record, [cause], time.time())
    elif job.kind == "bisecting":
        machine.bisected(record, "", f"no culprit was found, because {cause}")
    elif job.kind == "landing":
        record.halted = cause
        record.ClearField("landing")
    else:
        machine.fail(
            record, machine.find_task(record, job.subject) if job.kind in _TASK_JOBS else record.generations[-1], cause
        )


def _fail_and_land_on(record: Request, cause: str) -> None:
    """The branch moved under a landing, which will refresh and try again."""
    landing = Request(landing=record.landing) if record.HasField("landing") else Request()
    machine.fail(record, record.generations[-1], cause)
    record.MergeFrom(landing)
