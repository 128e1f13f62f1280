"""Actions on an isolated request: look at git, hand the facts to the machine, and save what it decides."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from ctgapi.errors import INVALID, NOT_FOUND, REFUSED, CtgError
from ctgapi.v1.requests_pb2 import Action, ActOnRequestRequest, Request, RequestMode, Revision, Task
from ctgd.agents.outcome import SUCCEEDED
from ctgd.agents.workers import is_agent
from ctgd.delegation.isolated import candidates, cleanup, integration, machine, outlook, tables
from ctgd.delegation.isolated.bench import in_thread, require_exactly, revision
from ctgd.delegation.isolated.machine import TEXT, find_task
from ctgd.delegation.isolated.runner import IsolatedRunner, branch_tip
from ctgd.delegation.records import Edit, Saved
from ctgd.git import branches, read, state
from ctgd.git.layout import git_directories
from ctgd.panes.caller import Caller
from ctgd.store.store import Change
from ctgd.worktrees.records import Worktree, Worktrees
from ctgd.worktrees.steps import Steps

MAX_INSTRUCTION_LENGTH = 32_000
_PLAIN: dict[int, Callable[[Request], None]] = {
    Action.ACTION_RESOLVE: machine.resolve,
    Action.ACTION_ADVANCE: machine.advance,
    Action.ACTION_VALIDATE: machine.validate,
    Action.ACTION_RECONCILE: machine.reconcile,
    Action.ACTION_CLEANUP: machine.cleanup,
    Action.ACTION_ABORT: machine.abort,
}


@dataclass
class Actions:
    runner: IsolatedRunner

    async def act(self, saved: Saved, asked: ActOnRequestRequest) -> None:
        services, verb = self.runner.services, Action.Name(asked.action).removeprefix("ACTION_").lower()
        services.panes.refuse_workers(asked.caller, f"{verb} a request")
        if await services.requests.store.earlier_reply(asked.request_key):
            return None
        caller = services.panes.identify(asked.caller)
        try:
            _require_fit(saved, asked, caller)
            if asked.action != Action.ACTION_ABORT:
                await services.panes.require_open(caller.session, caller.checkout)
            if asked.action == Action.ACTION_RELEASE:
                return await self._release(saved, asked, caller)
            async with self.runner.acting[saved.key]:
                await self._apply(saved, asked, caller, verb)
        except CtgError as error:
            hint = error.hint or f"then run `{saved.record.next}`"
            raise CtgError(
                error.kind, f"cannot {verb} {saved.record.id}: {error.message}", hint, error.details
            ) from None

    async def _apply(self, saved: Saved, asked: ActOnRequestRequest, caller: Caller, verb: str) -> None:
        requests = self.runner.services.requests
        edit = await in_thread(_Look(saved, self.runner.services.workshop.worktrees, asked, is_agent(caller)).edit)

        def apply(record: Request) -> None:
            _require_current(record, asked)
            if record.HasField("ended_unix_seconds") or (record.aborting and asked.action != Action.ACTION_ABORT):
                raise CtgError(REFUSED, "it is finished", f"see `ctg show {record.id}`")
            record.paused, record.halted = False, ""
            record.inside_ids[:] = caller.pane.hold_ids if caller.pane else ()
            edit(record)

        async def commit(change: Change) -> None:
            change.remember_reply(asked.request_key, [saved.key])
            requests.keep_caller(saved.key, caller)
            await requests.store.commit(change)

        await self.runner.save(saved, apply, f"{verb} {asked.task}".strip(), commit)

    async def _release(self, saved: Saved, asked: ActOnRequestRequest, caller: Caller) -> None:
        """Remove the clean worktrees of rejected tasks and superseded generations, keeping a ref to their commits."""
        services, record = self.runner.services, saved.record
        chosen = [find_task(record, asked.task)] if asked.task else record.tasks
        if asked.task and chosen[0].status != tables.REJECTED and not saved.finished:
            raise CtgError(
                REFUSED, f"{chosen[0].id} has not been rejected", f"run `ctg request reject {record.id} {asked.task}`"
            )
        names = {task.id for task in chosen if task.status == tables.REJECTED or saved.finished}
        if not asked.task:
            names |= {
                integration.worktree_name(g)
                for g in record.generations
                if g.status == tables.SUPERSEDED or saved.finished
            }
        steps, blockers = (
            Steps(services.panes, lambda: caller, services.config.latest.git_timeout_seconds, record.id),
            [],
        )
        for worktree in (w for w in services.workshop.worktrees.owned_by(saved.key) if w.name in names):
            found = await cleanup.remove(services.workshop, steps, record, worktree)
            blockers += [f"{worktree.path}: {blocker}" for blocker in found]
        if blockers:
            raise CtgError(
                REFUSED, "a worktree holds more than its commit", "remove that, or run `ctg prune`", blockers
            )


def _require_fit(saved: Saved, asked: ActOnRequestRequest, caller: Caller) -> None:
    if saved.record.mode != RequestMode.REQUEST_MODE_ISOLATED:
        raise CtgError(
            REFUSED, "it is a direct request, whose changes are already in your checkout", "see `ctg status`"
        )
    if caller.pane and caller.pane.read_only_paths:
        raise CtgError(REFUSED, f"{caller.pane.id} has read access", "run this from outside that pane")
    if len(asked.instruction) > MAX_INSTRUCTION_LENGTH or "\0" in asked.instruction:
        raise CtgError(INVALID, f"an instruction is text of at most {MAX_INSTRUCTION_LENGTH} characters", "shorten it")


def _require_current(record: Request, asked: ActOnRequestRequest) -> None:
    """The identities that the caller has seen, where it names any, must be the present ones."""
    generation = machine.live(record)
    number, tip = (generation.number, generation.tip) if generation else (len(record.generations) + 1, record.base)
    present = {"generation": number, "expected_tip": tip}
    if asked.task:
        present["candidate"] = find_task(record, asked.task).candidate.commit
    for name, value in present.items():
        if (given := getattr(asked, name)) and given != value:
            message = f"the {name.removeprefix('expected_')} {given} is stale; it is now {value or 'unset'}"
            raise CtgError(REFUSED, message, f"see `ctg show {record.id}`, and decide again")


@dataclass
class _Look:
    """Gathers what an action needs to know of git. It blocks."""

    saved: Saved
    worktrees: Worktrees
    asked: ActOnRequestRequest
    by_agent: bool

    def edit(self) -> Edit:
        asked, record = self.asked, self.saved.record
        match asked.action:
            case Action.ACTION_STAGE:
                task = self._task(machine.stageable(record))
                if self._new_candidate(task):
                    hint = f"run `ctg request resume {record.id} {task.id}` to check what it holds now"
                    raise CtgError(REFUSED, f"the worktree of {task.id} has moved on from its candidate", hint)
                return lambda record: machine.stage(record, find_task(record, task.id))
            case Action.ACTION_REJECT:
                task = self._task([])
                return lambda record: machine.reject(record, find_task(record, task.id))
            case Action.ACTION_REVISE:
                task = self._task([])
                return lambda record: machine.revise(
                    record, find_task(record, task.id), asked.instruction, self.by_agent
                )
            case Action.ACTION_TAKEOVER:
                task = self._task([])
                return lambda record: machine.take_over(record, find_task(record, task.id))
            case Action.ACTION_RESUME:
                return self._resume()
            case Action.ACTION_CORRECT:
                fix, parents = self._correction()
                return lambda record: machine.correct(record, fix, parents)
            case Action.ACTION_REFRESH:
                tip = branch_tip(record)
                return lambda record: machine.refresh(record, tip)
            case Action.ACTION_PROMOTE:
                return lambda record: machine.promote(record, asked.promotion)
            case Action.ACTION_LAND:
                return self._land()
        if asked.action not in _PLAIN:
            raise CtgError(INVALID, "there is no such action", "see `ctg request --help`")
        return _PLAIN[asked.action]

    def _task(self, obvious: list[Task]) -> Task:
        """The named task, or the only one that could be meant."""
        tasks = self.saved.record.tasks
        if self.asked.task:
            return find_task(self.saved.record, self.asked.task)
        if len(choices := obvious or tasks) == 1:
            return choices[0]
        raise CtgError(INVALID, "no task is named", f"name one of: {', '.join(task.id for task in choices)}")

    def _worktree(self, name: str) -> Worktree | None:
        return self.worktrees.find(self.saved.key, name)

    def _new_candidate(self, task: Task) -> Revision | None:
        """What someone has committed in the task's worktree since its last candidate."""
        worktree = self._worktree(task.id)
        if task.kind == TEXT or not worktree or not task.prompts or not os.path.isdir(worktree.path):
            return None
        if task.status != tables.CANDIDATE and state.state(worktree.path).head == (task.candidate.commit or task.base):
            return None
        found = candidates.candidate_in(worktree, task)
        return found if found.commit not in (task.candidate.commit, task.base) else None

    def _resume(self) -> Edit:
        record, asked = self.saved.record, self.asked
        waiting = [t for t in record.tasks if t.status == tables.STUCK or (t.status == tables.PENDING and t.stop_asked)]
        edits: list[Edit] = []
        for task in [find_task(record, asked.task)] if asked.task else waiting:
            edits.append(self._resume_task(task))
        if not edits and not record.paused:
            raise CtgError(REFUSED, "no task needs attention", "")

        def apply(record: Request) -> None:
            for edit in edits:
                edit(record)

        return apply

    def _resume_task(self, task: Task) -> Edit:
        if self.asked.instruction:
            return lambda record: machine.revise(
                record, find_task(record, task.id), self.asked.instruction, self.by_agent
            )
        try:
            candidate = self._new_candidate(task)
        except CtgError:
            # A worker that was cut off leaves its worktree in any state, and is the one to tidy it.
            if task.status == tables.CANDIDATE or not task.role:
                raise
            candidate = None
        finished = task.worker.outcome == SUCCEEDED or self._by_hand(task)
        if candidate and not finished:
            candidate = None
        elif not candidate and task.status == tables.STUCK and task.candidate.commit and finished:
            candidate = task.candidate
        if candidate:
            return lambda record: machine.verify(record, find_task(record, task.id), candidate)
        return lambda record: machine.retry(record, find_task(record, task.id))

    def _correction(self) -> tuple[Revision, list[str]]:
        generation = machine.live(self.saved.record)
        if not (generation and (worktree := self._worktree(integration.worktree_name(generation)))):
            raise CtgError(NOT_FOUND, "nothing is staged", "")
        head = require_exactly(worktree)
        return revision(worktree.path, head), state.parents(worktree.path, head)

    def _land(self) -> Edit:
        """Take up whatever the user has done since the landing stopped, and set it going."""
        asked, record = self.asked, self.saved.record
        skipped = [find_task(record, name).id for name in asked.skip]
        open_tasks = (t for t in record.tasks if t.status in (tables.CANDIDATE, tables.STUCK) and t.id not in skipped)
        candidates_by_task = {task.id: found for task in open_tasks if (found := self._landable_candidate(task))}
        generation, fix, top = machine.live(record), None, os.fsdecode(record.repository)
        if not outlook.promotion_of(record):
            if asked.promotion.branch:
                branches.require_unused(top, asked.promotion.branch)
            for task in (t for t in record.tasks if t.branch and t.status == tables.CANDIDATE and t.id not in skipped):
                if read.resolve(top, f"refs/heads/{os.fsdecode(task.branch)}") not in ("", task.candidate.commit):
                    raise CtgError(REFUSED, f"{task.id} has moved since this landing began", f"run `{record.next}`")
        if generation and generation.status == tables.INVALID and not skipped and not candidates_by_task:
            worktree = self._worktree(integration.worktree_name(generation))
            fix = self._correction() if worktree and git_directories(worktree.path) else None

        def apply(record: Request) -> None:
            for name in skipped:
                machine.reject(record, find_task(record, name))
            for name, candidate in candidates_by_task.items():
                machine.verify(record, find_task(record, name), candidate)
            generation = machine.live(record)
            if generation and generation.status == tables.INVALID and fix and fix[0].commit != generation.tip:
                machine.correct(record, *fix)
            machine.land(record, asked.promotion, not asked.no_promote, time.time())

        return apply

    def _by_hand(self, task: Task) -> bool:
        """Its HEAD is younger than the run that failed, so it is not that run's unfinished work."""
        worktree, ended = self._worktree(task.id), task.worker.started_unix_seconds + task.worker.duration_seconds
        git = worktree and git_directories(worktree.path)
        return bool(git and os.path.exists(log := os.path.join(git.own, "logs/HEAD")) and os.stat(log).st_mtime > ended)

    def _landable_candidate(self, task: Task) -> Revision | None:
        try:
            return self._new_candidate(task) if task.worker.outcome == SUCCEEDED or self._by_hand(task) else None
        except CtgError:
            if task.status == tables.CANDIDATE:
                raise
            return None
