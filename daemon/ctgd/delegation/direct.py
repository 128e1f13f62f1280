"""Carrying out a direct request: workers in the caller's own checkout, side by side or in order.

It works from the saved record alone, and each task has at most one pane. So after a crash it is simply run again.
"""

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import anyio
from pydantic import BaseModel

from ctgapi.errors import CtgError, wire_text
from ctgapi.v1.requests_pb2 import Request, RequestStatus, Review, Task, TaskStatus
from ctgapi.v1.workers_pb2 import Conversation
from ctgd.agents.routing import Assignment
from ctgd.agents.workers import Order, Workers
from ctgd.delegation import answers, prompts
from ctgd.delegation.records import Requests, Saved
from ctgd.panes.plan import Step
from ctgd.panes.registry import Panes
from ctgd.store.store import Change
from ctgd.workspace.admission import Admission
from ctgd.workspace.checkout import Checkout

log = logging.getLogger(__name__)
PREVIOUS = "{previous}"
OPEN = (TaskStatus.TASK_STATUS_PENDING, TaskStatus.TASK_STATUS_RUNNING)
_RETRY_SECONDS = 5


class PlannedTask(BaseModel):
    assignment: Assignment
    checkout: Checkout
    # A role's task. A command's argv is its assignment's program.
    text: str = ""
    # The text is the whole prompt.
    verbatim: bool = False
    paths: list[str] = []
    resume: tuple[str, int, float] | None = None


class DirectPlan(BaseModel):
    tasks: list[PlannedTask]
    chained: bool = False
    # The holds from inside which it was asked for.
    inside: tuple[str, ...] = ()
    # For a review, the JSON of what it is bound to.
    review: str = ""

    @property
    def held_checkouts(self) -> tuple[Checkout, ...]:
        return tuple(dict.fromkeys(task.checkout for task in self.tasks if task.assignment.confinement == "none"))


@dataclass
class DirectRunner:
    requests: Requests
    workers: Workers
    panes: Panes
    admission: Admission
    conclude_review: Callable[[Saved, str], Awaitable[tuple[Review, Change]]]

    async def run(self, saved: Saved) -> None:
        while not saved.finished:
            try:
                await self._drive(saved, DirectPlan.model_validate_json(saved.plan))
            except Exception as error:
                log.exception("cannot carry %s on", saved.key)
                saved.report_trouble(f"the daemon cannot carry it on ({error!r}) and will try again")
                await anyio.sleep(_RETRY_SECONDS)

    async def _drive(self, saved: Saved, plan: DirectPlan) -> None:
        def may_begin() -> bool:
            abandoned = all(task.stop_asked for task in saved.record.tasks) or not self.requests.caller(saved.key)
            return self.admission.is_granted(saved.key) or abandoned

        with self.admission.changed.relayed_to(saved.changed):
            await saved.changed.until(may_begin)
        if plan.chained or plan.held_checkouts:
            for index in range(len(plan.tasks)):
                await self._carry_out(saved, plan, index)
                if saved.record.tasks[index].status != TaskStatus.TASK_STATUS_COMPLETED:
                    break
        else:
            async with anyio.create_task_group() as group:
                for index in range(len(plan.tasks)):
                    group.start_soon(self._carry_out, saved, plan, index)
        review, change = await self.conclude_review(saved, plan.review) if plan.review else (None, Change())
        await self.requests.update(
            saved, partial(_conclude, review=review), "", lambda ended: self.admission.finish(saved.key, ended + change)
        )

    async def _carry_out(self, saved: Saved, plan: DirectPlan, index: int) -> None:
        async def edit(change: Callable[[Task], object], summary: str) -> None:
            def apply(record: Request) -> None:
                record.status = RequestStatus.REQUEST_STATUS_RUNNING
                change(record.tasks[index])

            await self.requests.update(saved, apply, f"{saved.record.tasks[index].id}: {summary}")

        async def set_fields(summary: str, **fields: object) -> None:
            await edit(lambda task: task.MergeFrom(Task(**fields)), summary)  # type: ignore[arg-type]

        if saved.record.tasks[index].status not in OPEN:
            return None
        step = Step(saved.key, str(index), (saved.key, *plan.inside))
        pane_id = await self.panes.of_step(step)
        if pane_id is None and saved.record.tasks[index].stop_asked:
            return await set_fields("stopped", status=TaskStatus.TASK_STATUS_STOPPED, cause="it was stopped unstarted")
        try:
            if pane_id is None:
                order = await anyio.to_thread.run_sync(_order, saved.record, plan, index, step)
                pane_id = await self.workers.ensure(order, partial(self.requests.require_caller, saved.key))
        except CtgError as error:
            cause = wire_text("; ".join([error.message, *error.details]))
            return await set_fields(cause, status=TaskStatus.TASK_STATUS_FAILED, cause=cause)
        await set_fields(f"in {pane_id}", status=TaskStatus.TASK_STATUS_RUNNING, worker={"pane_id": pane_id})
        if saved.record.tasks[index].stop_asked and pane_id in self.panes.live:
            self.panes.live[pane_id].ask_stop()
        worker = await self.workers.result(pane_id)

        def record(task: Task) -> None:
            answers.record_result(task, worker, answers.ANSWER_BUDGET_BYTES // len(plan.tasks))
            task.status = answers.STATUSES[worker.outcome]

        return await edit(record, worker.cause or "completed")


def _order(record: Request, plan: DirectPlan, index: int, step: Step) -> Order:
    planned, assignment = plan.tasks[index], plan.tasks[index].assignment
    previous = PREVIOUS
    if plan.chained:
        previous = answers.as_argument(answers.whole_answer(record.tasks[index - 1].worker)) if index else ""
    work: list[str] | str
    if assignment.role is None:
        work = [assignment.program[0], *(word.replace(PREVIOUS, previous) for word in assignment.program[1:])]
    elif planned.verbatim:
        work = planned.text
    else:
        share, quotes = answers.ANSWER_BUDGET_BYTES // len(plan.tasks), plan.chained and PREVIOUS in planned.text
        work = prompts.direct(planned.text.replace(PREVIOUS, previous), assignment, planned.paths, share, quotes)
    return Order(
        step,
        record.tasks[index].id,
        assignment,
        planned.checkout,
        wire_text(work) if isinstance(work, str) else work,
        resume=Conversation(id=r[0], tokens=r[1], cost_usd=r[2]) if (r := planned.resume) else None,
        completion="none" if planned.verbatim else "required" if assignment.writes else "optional",
        paths=planned.paths,
        exclusive=assignment.confinement == "none",
    )


def _conclude(record: Request, review: Review | None) -> None:
    unsuccessful = [task for task in record.tasks if task.status not in (*OPEN, TaskStatus.TASK_STATUS_COMPLETED)]
    for task in record.tasks:
        if task.status in OPEN:
            task.status, task.cause = TaskStatus.TASK_STATUS_SKIPPED, f"{unsuccessful[0].id} did not complete"
    record.status = RequestStatus.REQUEST_STATUS_COMPLETED
    if unsuccessful:
        stopped = all(task.stop_asked for task in record.tasks)
        record.status = RequestStatus.REQUEST_STATUS_ABORTED if stopped else RequestStatus.REQUEST_STATUS_FAILED
        record.note = f"{unsuccessful[0].id}: {unsuccessful[0].cause}"
    if review is not None:
        record.review.CopyFrom(review)
    record.ended_unix_seconds = time.time()
