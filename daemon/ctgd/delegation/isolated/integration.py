"""The jobs of a generation, up to its promotion: staging and validating, in a worktree of its own."""

import os
import re

from ctgapi.errors import REFUSED, CtgError, wire_text
from ctgapi.v1.requests_pb2 import Evidence, Generation, Request, Revision, Stage
from ctgd.checks.project import committed_project
from ctgd.delegation.isolated import machine, suite
from ctgd.delegation.isolated.bench import Bench, in_thread, require_exactly, revision, shown
from ctgd.delegation.isolated.plan import SUITE_GUARD, Gate
from ctgd.delegation.records import Edit
from ctgd.git import read, state, write
from ctgd.worktrees import contents
from ctgd.worktrees.records import Worktree
from ctgd.worktrees.steps import git_failure

_MARKER = re.compile(rb"(?m)^(<{7}|>{7}) ")


def worktree_name(generation: Generation) -> str:
    """No task's id begins with `+`."""
    return f"+integration-{generation.number}"


async def stage(bench: Bench, generation: Generation) -> Edit:
    """It goes by what git shows, so it takes up a stage at any point: new, cut short, or resolved by hand."""
    new = generation.stages[-1]
    worktree = await bench.make_worktree(worktree_name(generation), generation.tip)
    operations = await in_thread(
        _operations,
        worktree.path,
        generation.tip,
        new,
        f"Merge {', '.join(new.task_ids)}\n\n{machine.title(bench.record)}",
    )
    while True:
        held = await in_thread(contents.contents, worktree)
        done = len(await in_thread(state.commits, worktree.path, generation.tip, held.git.head, "--first-parent"))
        if held.git.operation:
            if unresolved := held.git.unmerged or await in_thread(_with_markers, worktree, held.git.staged, generation):
                return lambda record: _conflict(record, worktree, unresolved)
            if unadded := held.git.unstaged + held.new_files:
                raise CtgError(REFUSED, f"{worktree.path} has changes that are not added", "", shown(unadded))
            await bench.steps.git(f"commit part {done + 1}", write.conclude(), worktree.checkout)
        elif done >= len(operations):
            break
        else:
            await in_thread(require_exactly, worktree, "" if done else generation.tip)
            ran = await bench.steps.run(f"merge part {done + 1}", operations[done], worktree.checkout)
            if not ran.succeeded and not (await in_thread(state.state, worktree.path)).unmerged:
                raise git_failure("merge", ran)
        if await in_thread(state.state, worktree.path) == held.git:
            raise CtgError(REFUSED, f"{worktree.path} was reset while it was being staged", "")
        # A merge may move a submodule, which would then look like an edit.
        await bench.services.workshop.sync_submodules(bench.steps, worktree, f" after part {done + 1}")
    tip = await in_thread(_staged_tip, worktree, generation.tip, new, len(operations), done)
    return lambda record: machine.merged(record, tip)


def _operations(top: str, onto: str, new: Stage, message: str) -> list[list[str]]:
    if state.is_ancestor(top, new.source, onto):
        return []
    if state.is_ancestor(top, new.source_base, onto):
        return [write.merge(new.source, message)]
    # Its base was amended, rebased or superseded. A merge would bring that back, so take only its own commits.
    for merge in state.commits(top, new.source_base, new.source, "--merges"):
        if read.read(top, "diff-tree", "--cc", "--no-commit-id", merge):
            message = f"its base was replaced, and the changes made in its merge commit {merge[:12]} cannot be picked"
            raise CtgError(REFUSED, message, "rebase it yourself, or skip it")
    return [write.pick(commit) for commit in state.commits(top, new.source_base, new.source, "--no-merges")]


def _staged_tip(worktree: Worktree, onto: str, new: Stage, expected: int, made: int) -> Revision:
    head = require_exactly(worktree)
    merging = expected == 1 and state.is_ancestor(worktree.path, new.source_base, onto)
    exact = state.parents(worktree.path, head) == [onto, new.source] if merging else made == expected
    if not exact or not state.is_ancestor(worktree.path, onto, head):
        message = (
            f"{worktree.path} holds other commits than the merge; `git reset --hard {onto[:12]}` there starts it again"
        )
        raise CtgError(REFUSED, message, "")
    return revision(worktree.path, head)


def _with_markers(worktree: Worktree, staged: list[bytes], generation: Generation) -> list[bytes]:
    """Files that were added with the conflict still in them."""

    def marked(path: bytes) -> bool:
        versions = ("", generation.tip, generation.stages[-1].source)
        now, *sides = (
            bool(_MARKER.search(state.file_at(worktree.path, v, os.fsdecode(path)) or b"")) for v in versions
        )
        return now and not any(sides)

    return list(filter(marked, (path for path in generation.stages[-1].conflicted if path in staged)))


def _conflict(record: Request, worktree: Worktree, paths: list[bytes]) -> None:
    generation = record.generations[-1]
    new = generation.stages[-1]
    heading = f"{', '.join(new.task_ids)} conflicts in {worktree.path}; edit these files there, and `git add` them"
    machine.fail(record, generation, wire_text("\n  ".join([heading, *shown(paths)])))
    generation.conflicts[:] = paths
    new.conflicted[:] = sorted({*new.conflicted, *paths})


async def final_checks(bench: Bench, generation: Generation) -> list[Gate]:
    """The pinned suite may be older than the generation's base, or an uncommitted one. The base's own runs as well."""
    pinned = bench.plan.final_checks
    if not generation.stages:
        return pinned
    own = suite.named_in(await in_thread(committed_project, bench.repository, generation.base))
    return [*pinned, own] if own and all(gate.argv != own.argv for gate in pinned) else pinned


async def validate(bench: Bench, generation: Generation) -> Edit:
    plan, label = bench.plan, bench.record.id
    worktree = await bench.make_worktree(worktree_name(generation), generation.tip)
    at = await in_thread(revision, worktree.path, generation.tip)
    evidence = []
    if plan.guarded_suite:
        altered = await in_thread(suite.changes, worktree.path, plan.guarded_suite, generation.base, at.commit)
        allowance = "`--allow-suite-change`" if bench.record.tasks[0].branch else "`allowSuiteChange` in the request"
        cause = wire_text(f"the work {', '.join(altered[:10])}; that needs {allowance}")
        evidence.append(Evidence(name=SUITE_GUARD, tree=at.tree, passed=not altered, cause=cause if altered else ""))
    if all(entry.passed for entry in evidence):
        checks = await final_checks(bench, generation)
        reused = {gate.name: entry for gate in checks if (entry := _reusable(bench.record, gate, at.tree))}
        gates = [gate for gate in checks if gate.name not in reused]
        evidence += [*reused.values(), *await bench.run_gates(worktree, at, gates, label)]
    if plan.final_judge and all(entry.passed for entry in evidence):
        evidence.append(await bench.judge(plan.final_judge, worktree, generation.base, at, label))
    return lambda record: machine.validated(record, at.tree, evidence)


def _reusable(record: Request, gate: Gate, tree: str) -> Evidence | None:
    """The same command has passed on the same tree, as when one candidate is staged on an unchanged branch."""
    for task in (task for task in record.tasks if task.id in machine.staged(record)):
        for entry in task.evidence:
            if (entry.name, entry.tree, entry.reusable) == (gate.name, tree, True):
                return Evidence(name=entry.name, tree=tree, passed=True, pane_id=entry.pane_id, reused_from=task.id)
    return None
