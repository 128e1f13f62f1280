"""The jobs of a task: its worktree, its worker, its checks. Each returns the edit that records its result."""

import shlex

from ctgapi.errors import REFUSED, CtgError, wire_text
from ctgapi.v1.requests_pb2 import Request, Revision, Task
from ctgd.agents import outcome
from ctgd.agents.workers import Order
from ctgd.delegation import answers, prompts
from ctgd.delegation.direct import PREVIOUS
from ctgd.delegation.isolated import machine
from ctgd.delegation.isolated.bench import Bench, as_cause, in_thread, require_exactly, revision, shown
from ctgd.delegation.isolated.machine import TEXT, find_task
from ctgd.delegation.records import Edit
from ctgd.git import state, write
from ctgd.worktrees import contents
from ctgd.worktrees.records import Worktree
from ctgd.worktrees.steps import nul_separated


async def allocate(bench: Bench, task: Task) -> Edit:
    worktree = await bench.make_worktree(task.id, task.base)
    await bench.services.workshop.prepare(bench.steps, worktree, bench.plan.setup)
    if changed := (await in_thread(state.state, worktree.path)).changed:
        hint = "commit what setup writes, so that it leaves a fresh checkout as it is"
        raise CtgError(REFUSED, "the worktree's setup changed tracked files", hint, shown(changed))
    return lambda record: machine.allocated(record, find_task(record, task.id))


async def work(bench: Bench, task: Task) -> Edit:
    worktree, workers = await bench.make_worktree(task.id, task.base), bench.services.workers
    if task.worker.outcome == outcome.SUCCEEDED:
        # Only committing its work has failed. A second run would do that work twice.
        return await _collect(bench, task, worktree)
    if not task.role and task.prompts > 1 and not await bench.steps.has_run("worker"):
        await _undo_earlier_run(bench, task, worktree)
    pane_id = await workers.ensure(await in_thread(_order, bench, task, worktree), bench.steps.caller)

    def show_pane(record: Request) -> None:
        find_task(record, task.id).worker.pane_id = pane_id

    await bench.save(show_pane, f"{task.id}: in {pane_id}")
    worker = await workers.result(pane_id)
    try:
        if worker.outcome != outcome.SUCCEEDED:
            raise CtgError(REFUSED, worker.cause, "")
        result = await _collect(bench, task, worktree)
    except CtgError as error:
        cause = as_cause(error)
        result = lambda record: machine.fail(record, find_task(record, task.id), cause)  # noqa: E731

    def record_all(record: Request) -> None:
        answers.record_result(find_task(record, task.id), worker, answers.ANSWER_BUDGET_BYTES // len(record.tasks))
        record.tokens += worker.tokens
        record.cost_usd += worker.cost_usd
        result(record)

    return record_all


async def _undo_earlier_run(bench: Bench, task: Task, worktree: Worktree) -> None:
    """A command starts from its base again. What its last run left is saved first."""
    stakes = await in_thread(contents.stakes, worktree)
    if stakes.changes or stakes.head != task.base:
        await bench.services.workshop.rescue(bench.steps, worktree, stakes, f"{bench.record.id}/{task.id}-{task.round}")
        await bench.steps.git(
            "start over", write.start_over(task.base), worktree.checkout, nul_separated(stakes.new_files)
        )


def _order(bench: Bench, task: Task, worktree: Worktree) -> Order:
    planned, record = bench.plan.tasks[task.id], bench.record
    assignment, conversation = planned.assignment, task.worker.conversation
    assert assignment
    context = {
        name: answers.as_argument(answers.whole_answer(find_task(record, name).worker)) for name in task.context_from
    }
    work: list[str] | str
    if assignment.role is None:
        previous = "\n".join(context.values())
        work = [assignment.program[0], *(word.replace(PREVIOUS, previous) for word in assignment.program[1:])]
    else:
        brief = prompts.isolated(
            assignment,
            record.goal,
            planned.requirements,
            planned.deliverable,
            context,
            [g.name for g in planned.checks],
        )
        if conversation.id:
            work = wire_text(prompts.follow_up(task.instruction, task.kind != TEXT))
        else:
            work = wire_text(
                brief + (f"\n{prompts.follow_up(task.instruction, task.kind != TEXT)}" if task.instruction else "")
            )
    return Order(
        bench.steps.step("worker"),
        f"{record.id}.{task.id}",
        assignment,
        worktree.checkout,
        work,
        resume=conversation if conversation.id else None,
        completion="optional",
        watch_checkout=False,
        exclusive=assignment.confinement == "none",
    )


async def _collect(bench: Bench, task: Task, worktree: Worktree) -> Edit:
    """See what a worker that has succeeded left in its worktree."""
    held = await in_thread(contents.contents, worktree)
    if task.kind == TEXT:
        if held.dirt or held.git.head != task.base:
            raise CtgError(REFUSED, "a text task changed its worktree, so its answer is not used", "", shown(held.dirt))
        return lambda record: machine.worked(record, find_task(record, task.id), None)
    planned = bench.plan.tasks[task.id]
    if task.role and held.dirt:
        cause = wire_text("\n  ".join(["it left uncommitted changes", *shown(held.dirt)]))
        return lambda record: machine.left_dirty(record, find_task(record, task.id), cause)
    if planned.assignment and not task.role and (held.dirt or await bench.steps.has_run("commit")):
        message = (
            f"{(planned.requirements or task.id).strip()}\n\nMade by: {shlex.join(planned.assignment.program)[:2000]}"
        )
        await bench.steps.git("commit", write.commit_paths(message), worktree.checkout, nul_separated(held.new_files))
    candidate = await in_thread(candidate_in, worktree, task)
    return lambda record: machine.worked(record, find_task(record, task.id), candidate)


def candidate_in(worktree: Worktree, task: Task) -> Revision:
    """It blocks."""
    head = require_exactly(worktree)
    if not state.is_ancestor(worktree.path, task.base, head):
        hint = f"rebase its branch onto {task.base[:12]}"
        raise CtgError(REFUSED, f"{worktree.branch} no longer descends from the commit that it was cut from", hint)
    return revision(worktree.path, head)


async def check(bench: Bench, task: Task) -> Edit:
    planned, label = bench.plan.tasks[task.id], f"{bench.record.id}.{task.id}"
    evidence = await bench.run_gates(
        worktree := await bench.make_worktree(task.id, task.base), task.candidate, planned.checks, label
    )
    if planned.judge and not task.follow_ups and all(entry.passed for entry in evidence):
        evidence.append(await bench.judge(planned.judge, worktree, task.base, task.candidate, label))
    complaint = prompts.correction([(entry.name, entry.cause, entry.output) for entry in evidence if not entry.passed])
    # A limit that has been lowered since applies at once.
    spent = bench.plan.max_corrections - bench.record.corrections_left
    allowed = spent < bench.services.config.workers.settings.max_corrections
    return lambda record: machine.checked(record, find_task(record, task.id), evidence, complaint, allowed)
