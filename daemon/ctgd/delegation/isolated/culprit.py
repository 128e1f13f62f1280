"""Finding the candidate with which a combination begins to fail, by bisecting its stages."""

import os

from ctgapi.v1.requests_pb2 import Generation
from ctgd.delegation.isolated import machine, suite
from ctgd.delegation.isolated.bench import Bench, in_thread
from ctgd.delegation.isolated.integration import final_checks
from ctgd.delegation.isolated.plan import SUITE_GUARD
from ctgd.delegation.records import Edit
from ctgd.git import write

PROBE = "+probe"


async def bisect(bench: Bench, generation: Generation) -> Edit:
    """Its results only point at a task. Nothing is promoted on the strength of them."""
    failed = next(entry.name for entry in generation.evidence if not entry.passed)
    tips = [generation.base, *(stage.tip for stage in generation.stages)]

    async def passes(count: int) -> bool:
        """With that many stages."""
        if failed == SUITE_GUARD:
            return not await in_thread(
                suite.changes, bench.repository, bench.plan.guarded_suite or [], tips[0], tips[count]
            )
        steps = bench.steps.within(f"probe {count}")
        worktree = await bench.make_worktree(PROBE, tips[count], detached=True)
        if not await steps.has_run("check"):
            await steps.git("check out", write.switch_detached(tips[count]), worktree.checkout)
            # What an earlier probe built would decide this one.
            await steps.git("clean", write.clean(), worktree.checkout)
            await bench.services.workshop.prepare(steps, worktree, bench.plan.setup)
        gate = next(gate for gate in await final_checks(bench, generation) if gate.name == failed)
        return (await bench.run_gate(worktree, gate, steps.step("check"), f"{bench.record.id} with {count} staged"))[
            0
        ].passed

    good, bad = 0, len(generation.stages)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if await passes(middle) else (good, middle)
    if bad == 1 and not await passes(0):
        culprit, finding = "", f"it fails on {os.fsdecode(bench.record.branch).removeprefix('refs/heads/')} itself"
    else:
        names, before = (
            generation.stages[bad - 1].task_ids,
            [task for s in generation.stages[:good] for task in s.task_ids],
        )
        culprit = names[0] if len(names) == 1 else ""
        finding = f"the culprit is {' or '.join(names)}" + (
            f"; it passes with only {', '.join(before)}" if before else ""
        )
    if probe := bench.services.workshop.worktrees.find(bench.saved.key, PROBE):
        await bench.services.workshop.remove(bench.steps, probe, "")
    return lambda record: machine.bisected(record, culprit, finding)
