"""Removing a request's worktrees once what they hold is safe elsewhere."""

import time

from ctgapi.errors import CtgError, wire_text
from ctgapi.v1.requests_pb2 import Request
from ctgd.delegation.isolated import outlook
from ctgd.delegation.isolated.bench import Bench, as_cause
from ctgd.delegation.isolated.culprit import PROBE
from ctgd.delegation.isolated.integration import worktree_name
from ctgd.delegation.isolated.tables import COMPLETED, PROMOTED, SUPERSEDED
from ctgd.delegation.records import Edit
from ctgd.worktrees.records import Worktree
from ctgd.worktrees.steps import Steps
from ctgd.worktrees.workshop import Workshop

_SHOWN_BLOCKERS = 20


def expectation(record: Request, worktree: Worktree) -> tuple[str, bool]:
    """The commit that it should be at, and whether that is work which exists nowhere else."""
    for task in record.tasks:
        if task.id == worktree.name:
            return task.candidate.commit or task.base, bool(task.candidate.commit) and task.status != COMPLETED
    for generation in record.generations:
        if worktree_name(generation) == worktree.name:
            return generation.tip, generation.hand_made and generation.status != PROMOTED
    return "", False


async def remove(workshop: Workshop, steps: Steps, record: Request, worktree: Worktree) -> list[str]:
    """Returns what is in the way. Work that exists nowhere else gets a rescue ref."""
    if worktree.name == PROBE:
        await workshop.remove(steps, worktree, "")
        return []
    expected, unique = expectation(record, worktree)
    superseded = (g for g in record.generations if g.status == SUPERSEDED and worktree_name(g) == worktree.name)
    abandoned = any(not stage.done for generation in superseded for stage in generation.stages)
    rescue_as = f"{record.id}/{worktree.name.lstrip('+')}" if unique or abandoned else ""
    return await workshop.remove_if_idle(steps, worktree, expected, rescue_as, abandoned)


async def clean(bench: Bench) -> Edit:
    record, workshop, blockers = bench.record, bench.services.workshop, []
    landed = {task.id for task in record.tasks if task.status == COMPLETED}
    spent = {worktree_name(g) for g in record.generations if g.status in (PROMOTED, SUPERSEDED)}
    for worktree in workshop.worktrees.owned_by(bench.saved.key):
        # An unmerged candidate stays until someone releases or discards it.
        if expectation(record, worktree)[1] and worktree.name not in spent:
            continue
        try:
            found = await remove(workshop, bench.steps, record, worktree)
        except CtgError as error:
            found = [as_cause(error)]
        if worktree.name in landed | spent:
            blockers += [wire_text(f"{worktree.path}: {blocker}") for blocker in found[:_SHOWN_BLOCKERS]]
    return lambda record: outlook.cleaned(record, blockers, time.time())
