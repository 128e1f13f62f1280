"""Landing branches that somebody else made: an isolated request whose candidates are ready from the start."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio

from ctgapi.errors import INVALID, NOT_FOUND, REFUSED, CtgError, wire_text
from ctgapi.v1.requests_pb2 import Action, ActOnRequestRequest, Request, StartLandingRequest, Task, TaskKind
from ctgd.checks.project import load_project
from ctgd.delegation.intake import Intake
from ctgd.delegation.isolated import machine, outlook, tables
from ctgd.delegation.isolated.actions import Actions
from ctgd.delegation.isolated.bench import in_thread, revision
from ctgd.delegation.isolated.plan import IsolatedPlan
from ctgd.delegation.isolated.planning import no_suite, pinned_record, suite_of
from ctgd.delegation.planning import at_field
from ctgd.delegation.records import Saved
from ctgd.documents import closest
from ctgd.git import branches, read, state
from ctgd.git.layout import git_directories
from ctgd.panes.caller import Caller
from ctgd.workspace.checkout import Checkout, locate
from ctgd.worktrees import contents
from ctgd.worktrees.records import Worktrees

MAX_BRANCHES = 32


class Landed(NamedTuple):
    """After a squash or a pick, ancestry does not show that a commit has landed."""

    source: str
    result: str


def _latest(top: str, base: str, commits: list[str]) -> str:
    for commit in commits:
        base = commit if state.is_ancestor(top, base, commit) else base
    return base


def _is_on(top: str, commit: str, *refs: str) -> bool:
    return bool(read.resolve(top, commit)) and not read.line(top, "rev-list", "-1", commit, "--not", *refs, "--")


@dataclass
class BranchLandings:
    intake: Intake
    actions: Actions
    worktrees: Worktrees
    # A landing looks idle between its admission and its first action.
    _starting: anyio.Lock = field(default_factory=anyio.Lock)

    async def start(self, asked: StartLandingRequest) -> Saved:
        """Asking again for the same branches goes on with the same landing."""
        intake, options = self.intake, asked.options
        intake.panes.refuse_workers(options.caller, "land")
        if earlier := await intake.store.earlier_reply(options.request_key):
            return await intake.requests.get(earlier[0])
        caller, names = intake.panes.identify(options.caller), list(dict.fromkeys(map(os.fsdecode, asked.names)))
        options.action = Action.ACTION_LAND
        if saved := await self._request_named(names, caller, options):
            if not (saved.finished and outlook.promotion_of(saved.record)):
                await self.actions.act(saved, options)
            return saved
        if not 0 < len(names) <= MAX_BRANCHES:
            raise CtgError(INVALID, f"a landing takes 1 to {MAX_BRANCHES} branches", "land them in turns")
        git = caller.checkout and git_directories(caller.checkout.path)
        earlier_work = await self._landed(git.common) if git else []
        plan, record = await in_thread(self._plan, caller, names, asked.allow_suite_change, earlier_work)
        if options.promotion.branch:
            await in_thread(branches.require_unused, os.fsdecode(record.repository), options.promotion.branch)
        for name in options.skip:
            machine.find_task(record, name)
        async with self._starting:
            saved = await self._take_over_from_earlier(record, plan, options)
            saved = saved or await intake.admit_isolated(plan, record, caller, "", rename=True)
            await self.actions.act(saved, options)
        return saved

    async def _request_named(self, names: list[str], caller: Caller, options: ActOnRequestRequest) -> Saved | None:
        """An open request of this repository wins over a branch of its name, and a branch over any other request."""
        try:
            saved = await self.intake.views.find(wire_text(names[0]), options.caller) if len(names) == 1 else None
        except CtgError:
            return None
        git = caller.checkout and git_directories(caller.checkout.path)
        if saved is None or not git or (not saved.finished and saved.record.repository == os.fsencode(git.common)):
            return saved
        return None if names[0] in await in_thread(branches.local_branches, git.common) else saved

    async def _take_over_from_earlier(
        self, record: Request, plan: IsolatedPlan, options: ActOnRequestRequest
    ) -> Saved | None:
        """The open landing of exactly this work, if there is one. Idle ones that this one replaces are given up."""

        def work(request: Request) -> dict[bytes, str]:
            return {task.branch: task.candidate.commit for task in request.tasks if task.branch}

        for saved in list(self.intake.requests.unfinished.values()):
            earlier = saved.record
            if (earlier.checkout, earlier.branch) != (record.checkout, record.branch) or earlier.aborting:
                continue
            skipped = {task.id for task in earlier.tasks if task.status == tables.REJECTED}
            if work(earlier) == work(record) and saved.plan == plan.model_dump_json() and skipped <= set(options.skip):
                return saved
            if (
                work(earlier).keys() & work(record).keys()
                and not outlook.due(earlier)
                and not outlook.promotion_of(earlier)
            ):
                await self.actions.act(saved, ActOnRequestRequest(caller=options.caller, action=Action.ACTION_ABORT))
        return None

    def _target(self, caller: Caller, names: list[str]) -> Checkout:
        """The caller's checkout, unless that is the worktree of a branch to land: then the one it came from."""
        here = caller.require_checkout()
        git = git_directories(here.path)
        if git and git.linked and state.state(here.path).branch.removeprefix("refs/heads/") in names:
            own = self.worktrees.by_path.get(here.path)
            return locate(own.main if own else os.path.dirname(git.common), "") or here
        return here

    def _plan(
        self, caller: Caller, names: list[str], allow_suite_change: bool, earlier_work: list[Landed]
    ) -> tuple[IsolatedPlan, Request]:
        main = self._target(caller, names)
        record = pinned_record(main, "land", wire_text(f"Land {', '.join(names)}"))
        record.ClearField("warnings")
        known = branches.local_branches(main.path)
        for name in names:
            if name not in known:
                advice = f"; did you mean `{close}`?" if (close := closest(name, known)) else ""
                raise CtgError(NOT_FOUND, f"there is no request or branch `{name[:100]}`{advice}", "see `git branch`")
            with at_field(name):
                record.tasks.append(self._task(record, main, name, earlier_work))
        for task in record.tasks:
            # Leaving a branch out must leave out those that are stacked on it.
            below = (t for t in record.tasks if t.candidate.commit != task.candidate.commit)
            task.depends_on[:] = [
                t.id for t in below if state.is_ancestor(main.path, t.candidate.commit, task.candidate.commit)
            ]
            # If it has to be picked, the commits of those below it must not be picked twice.
            lower = [t.candidate.commit for t in record.tasks if t.id in task.depends_on]
            task.base = _latest(main.path, task.base, lower)
        if not (suite := suite_of(main)):
            raise no_suite()
        guarded = None if allow_suite_change else suite.argv
        plan = IsolatedPlan(tasks={}, final_checks=[suite], guarded_suite=guarded, setup=load_project(main.path).setup)
        record.final_gates[:] = plan.final_gates
        return plan, record

    def _task(self, record: Request, main: Checkout, name: str, earlier_work: list[Landed]) -> Task:
        tip, target = read.resolve(main.path, f"refs/heads/{name}"), os.fsdecode(record.branch)
        base, has_reset_commits = branches.starting_point(main.path, target, tip)
        if commits := set(state.commits(main.path, base, tip)):
            landed = [s.source for s in earlier_work if s.source in commits and _is_on(main.path, s.result, target)]
            base = _latest(main.path, base, landed)
        short = target.removeprefix("refs/heads/")
        if base == tip:
            raise CtgError(REFUSED, f"it has no commit that {short} lacks", "commit your work on it first")
        if has_reset_commits:
            record.warnings.append(wire_text(f"{name} brings back commits that were reset off {short}"))
        for worktree in self.worktrees.by_path.values():
            own = (worktree.repository, worktree.branch) == (os.fsdecode(record.repository), name)
            if own and git_directories(worktree.path) and contents.contents(worktree).dirt:
                record.warnings.append(wire_text(f"the uncommitted changes in the worktree of {name} do not land"))
        return Task(
            id=wire_text(name),
            name=wire_text(name),
            branch=os.fsencode(name),
            kind=TaskKind.TASK_KIND_CHANGESET,
            status=tables.CANDIDATE,
            checkout=record.checkout,
            base=base,
            candidate=revision(main.path, tip),
        )

    async def _landed(self, repository: str) -> list[Landed]:
        records = (
            saved.record for saved in await self.intake.requests.select("repository = ?", os.fsencode(repository))
        )
        return [
            Landed(task.candidate.commit, generation.promotion.commit)
            for record in records
            if (generation := outlook.promotion_of(record))
            for task in record.tasks
            if task.status == tables.COMPLETED and task.candidate.commit
        ]

    async def has_landed(self, repository: str, commit: str) -> bool:
        """And nobody has undone that since."""
        results = [entry.result for entry in await self._landed(repository) if entry.source == commit]
        kept = "--exclude=ctg-*", "--branches", "--remotes", "--tags"
        return await in_thread(lambda: any(_is_on(repository, result, *kept) for result in results))
