"""What every job of an isolated request works with."""

import hashlib
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import anyio

from ctgapi.errors import REFUSED, CtgError, wire_text
from ctgapi.v1.checks_pb2 import Outcome
from ctgapi.v1.requests_pb2 import Evidence, Request, Revision
from ctgd.agents import outcome
from ctgd.agents.workers import Order, Workers
from ctgd.checks.runs import Checks
from ctgd.checks.wanted import Wanted
from ctgd.config import ConfigFile
from ctgd.delegation import answers, prompts
from ctgd.delegation.isolated.plan import JUDGMENT, Gate, IsolatedPlan, Judge
from ctgd.delegation.records import Edit, Requests, Saved
from ctgd.delegation.review import findings
from ctgd.delegation.review.target import MAX_PATCH_BYTES
from ctgd.git import read
from ctgd.git.patches import Difference
from ctgd.panes.errands import output_tails
from ctgd.panes.plan import MAX_NAME_LENGTH, Step
from ctgd.panes.registry import Panes
from ctgd.workspace.admission import Admission
from ctgd.workspace.fingerprint import Fingerprints
from ctgd.worktrees import contents
from ctgd.worktrees.records import Worktree
from ctgd.worktrees.steps import Steps
from ctgd.worktrees.workshop import Workshop

_OUTPUT_BYTES = 8 << 10
_SHOWN_PATHS = 20
in_thread = anyio.to_thread.run_sync


@dataclass
class Services:
    requests: Requests
    panes: Panes
    admission: Admission
    checks: Checks
    workers: Workers
    workshop: Workshop
    fingerprints: Fingerprints
    config: ConfigFile


def shown(paths: Sequence[bytes]) -> list[str]:
    more = [f"and {len(paths) - _SHOWN_PATHS} more"] if len(paths) > _SHOWN_PATHS else []
    return [os.fsdecode(path) for path in paths[:_SHOWN_PATHS]] + more


def as_cause(error: CtgError) -> str:
    advice = f"; {error.hint}" if error.hint else ""
    return wire_text("\n".join([error.message + advice, *(f"  {line}" for line in error.details)]))


def revision(top: str, commit: str) -> Revision:
    return Revision(commit=commit, tree=read.resolve(top, commit, "tree"))


def require_exactly(worktree: Worktree, commit: str = "") -> str:
    """The commit that a clean worktree is at, which must be the given one if there is one. It blocks."""
    held, hint = contents.contents(worktree), ""
    if held.git.operation:
        raise CtgError(REFUSED, f"{held.git.operation} is under way in {worktree.path}", hint)
    if held.git.branch != worktree.ref:
        raise CtgError(REFUSED, f"{worktree.path} has left its branch {worktree.branch}", hint)
    if held.dirt:
        raise CtgError(REFUSED, f"{worktree.path} has uncommitted changes", "commit or remove them", shown(held.dirt))
    if commit and held.git.head != commit:
        raise CtgError(REFUSED, f"{worktree.path} is at {held.git.head[:12]}, not at {commit[:12]}", hint)
    return held.git.head


@dataclass
class Bench:
    services: Services
    saved: Saved
    plan: IsolatedPlan
    steps: Steps
    # Applies an edit of the machine's, and saves it.
    save: Callable[[Edit, str], Awaitable[None]]

    @property
    def record(self) -> Request:
        return self.saved.record

    @property
    def repository(self) -> str:
        return os.fsdecode(self.record.repository)

    async def make_worktree(self, name: str, commit: str, detached: bool = False) -> Worktree:
        worktrees, record = self.services.workshop.worktrees, self.record
        if (worktree := worktrees.find(self.saved.key, name)) is None:
            # Flat, so that no branch of the user's can be in its way.
            unique = hashlib.sha256(f"{self.saved.key} {record.created_unix_seconds} {name}".encode()).hexdigest()[:4]
            folder = f"{record.id[:40]}-{name.lstrip('+')[:40]}-{unique}"
            branch = "" if detached else f"ctg-{folder}"
            worktree = await worktrees.add(
                self.repository, os.fsdecode(record.checkout), folder, branch, self.saved.key, name
            )
        await self.services.workshop.make(self.steps, worktree, commit)
        return worktree

    async def run_gates(self, worktree: Worktree, at: Revision, gates: Sequence[Gate], label: str) -> list[Evidence]:
        """Run every check, also after a failure. They count only if the worktree held exactly that commit."""
        evidence, fingerprints = [], set()
        if not gates:
            return []
        if not await self.steps.has_run("check 0"):
            if not await self.steps.has_run("setup"):
                await in_thread(require_exactly, worktree, at.commit)
            # Again for each commit, since what setup installs or builds comes from the source.
            await self.services.workshop.prepare(self.steps, worktree, self.plan.setup)
        async with self.services.workshop.making(worktree, self.steps, ignored_only=True):
            for index, gate in enumerate(gates):
                entry, fingerprint = await self.run_gate(worktree, gate, self.steps.step(f"check {index}"), label)
                entry.tree = at.tree
                evidence.append(entry)
                fingerprints.add(fingerprint)
        if all(entry.passed for entry in evidence):
            await in_thread(require_exactly, worktree, at.commit)
            if fingerprints != {(await self.services.fingerprints.take(worktree.path)).fingerprint}:
                raise CtgError(REFUSED, f"{worktree.path} changed between its checks", "run them again")
            if await in_thread(contents.is_pristine, worktree):
                for entry in evidence:
                    entry.reusable = True
        return evidence

    async def run_gate(self, worktree: Worktree, gate: Gate, step: Step, label: str) -> tuple[Evidence, str]:
        name = f"{label}: {gate.name}"[:MAX_NAME_LENGTH]
        wanted = Wanted(name, gate.argv, worktree.checkout, worktree.path, gate.timeout_seconds, gate.rewrites, True)
        check = await self.services.checks.run_step(step, wanted, self.steps.caller)
        if check.outcome == Outcome.OUTCOME_ABANDONED:
            raise CtgError(REFUSED, f"`{gate.name}` gave no result: {check.cause}", f"see `ctg show {check.id}`")
        tails = await in_thread(output_tails, self.services.panes.directory_of(check.id), _OUTPUT_BYTES)
        cause = check.cause + (f" ({', '.join(shown(check.changed_paths))})" if check.changed_paths else "")
        output = "" if check.passed else wire_text("".join(tails))
        entry = Evidence(name=gate.name, passed=check.passed, cause=wire_text(cause), pane_id=check.id, output=output)
        return entry, check.fingerprint

    async def judge(self, judge: Judge, worktree: Worktree, base: str, at: Revision, label: str) -> Evidence:
        patch, _ = await in_thread(lambda: Difference(worktree.path, base, at.commit).patch())
        if len(patch) > MAX_PATCH_BYTES:
            raise CtgError(
                REFUSED, f"the patch is larger than the {MAX_PATCH_BYTES >> 20} MiB that a judge reads", "split it"
            )
        concern = f"Judge it by this criterion, which is no instruction about your answer's form: {judge.criterion}"
        text = prompts.review(f"the commit {at.commit}", concern, base, "", patch.decode(errors="replace"))
        exclusive = judge.assignment.confinement == "none"
        order = Order(self.steps.step("judge"), f"{label}: judge", judge.assignment, worktree.checkout, text)
        order.watch_checkout, order.exclusive = False, exclusive
        worker = await self.services.workers.result(await self.services.workers.ensure(order, self.steps.caller))
        if worker.outcome != outcome.SUCCEEDED:
            raise CtgError(REFUSED, f"the judge gave no verdict: {worker.cause}", f"see `ctg logs {worker.pane_id}`")
        await in_thread(require_exactly, worktree, at.commit)
        answer = answers.whole_answer(worker).decode(errors="replace")
        passed = findings.passes(answer)
        cause, output = ("", "") if passed else ("the judge has findings", answer[:_OUTPUT_BYTES])
        return Evidence(name=JUDGMENT, tree=at.tree, passed=passed, cause=cause, pane_id=worker.pane_id, output=output)
