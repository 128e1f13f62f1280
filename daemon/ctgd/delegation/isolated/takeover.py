"""A person carries a worker's conversation on, on their own terminal and in its worktree."""

from ctgapi.errors import REFUSED, CtgError
from ctgapi.v1.requests_pb2 import Request, Task
from ctgd.agents.routing import adapter_for
from ctgd.agents.workers import without_session
from ctgd.delegation.isolated import machine
from ctgd.delegation.isolated.bench import Bench, in_thread
from ctgd.delegation.isolated.candidates import candidate_in
from ctgd.delegation.records import Edit
from ctgd.panes.plan import PanePlan
from ctgd.store.store import Change

_SIZE = 80, 24


async def attend(bench: Bench, task: Task) -> Edit:
    worktree = await bench.make_worktree(task.id, task.base)
    panes, step = bench.services.panes, bench.steps.step("terminal")
    if (pane_id := await panes.of_step(step)) is None:
        caller, assignment = bench.steps.caller(), bench.plan.tasks[task.id].assignment
        argv = None
        if assignment and assignment.role and task.worker.conversation.id:
            job = assignment.job(worktree.path, caller.environment)
            job.resume = task.worker.conversation.id
            argv = adapter_for(assignment.agent).interactive(job)
        argv = argv or [caller.environment.get("SHELL") or "sh"]
        plan = PanePlan(
            without_session(caller), argv, worktree.path, worktree.checkout, f"{bench.record.id}.{task.id}: you"
        )
        plan.terminal, plan.step, change = _SIZE, step, Change()
        draft = panes.draft(plan, change)
        await panes.admit([draft], change)
        pane_id = draft.live.id

    def show_pane(record: Request) -> None:
        machine.find_task(record, task.id).takeover_pane_id = pane_id

    await bench.save(show_pane, f"{task.id}: taken over in {pane_id}")
    await panes.until_ended(pane_id)
    candidate = await in_thread(candidate_in, worktree, task)
    if candidate.commit == task.base:
        raise CtgError(REFUSED, "its worktree has no new commit", "")
    return lambda record: machine.verify(record, machine.find_task(record, task.id), candidate)
