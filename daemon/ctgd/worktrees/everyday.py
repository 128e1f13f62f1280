"""Worktrees that people work in themselves."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from ctgapi.errors import NOT_FOUND, REFUSED, CtgError, wire_text
from ctgapi.v1 import worktrees_pb2 as api
from ctgd.checks.project import load_project
from ctgd.checks.status import Overview
from ctgd.config import ConfigFile
from ctgd.documents import suggestion
from ctgd.git import branches, read
from ctgd.git.layout import git_directories
from ctgd.keeper.linux import contains
from ctgd.panes import lifecycle
from ctgd.panes.caller import Caller
from ctgd.panes.registry import Panes, settled
from ctgd.store.store import Change, Store
from ctgd.worktrees import contents
from ctgd.worktrees.contents import Stakes
from ctgd.worktrees.records import PERSON, Worktree
from ctgd.worktrees.steps import Steps
from ctgd.worktrees.workshop import Workshop

in_thread = anyio.to_thread.run_sync


def brief(worktree: Worktree) -> api.Worktree:
    return api.Worktree(name=worktree.name, path=os.fsencode(worktree.path), port=worktree.port)


def repository_of(caller: Caller) -> str:
    top = caller.require_checkout().path
    if not (git := git_directories(top)):
        raise CtgError(REFUSED, f"worktrees need a git repository, and {top} is none", "run `git init`, and commit")
    return git.common


@dataclass
class Everyday:
    workshop: Workshop
    panes: Panes
    store: Store
    overview: Overview
    config: ConfigFile
    # Whether a commit of a repository has been landed, which after a squash its ancestry no longer shows.
    has_landed: Callable[[str, str], Awaitable[bool]]
    _naming: anyio.Lock = field(default_factory=anyio.Lock)

    def _own(self, caller: Caller) -> dict[str, Worktree]:
        repository = repository_of(caller)
        return {w.name: w for w in self.workshop.worktrees.owned_by(PERSON) if w.repository == repository}

    def find(self, caller: Caller, name: str) -> Worktree:
        if name not in (own := self._own(caller)):
            raise CtgError(
                NOT_FOUND, f"there is no worktree `{name[:100]}`; {suggestion(name, own)}", "see `ctg worktree list`"
            )
        return own[name]

    def _steps(self, caller: Caller, name: str, owner: str = "") -> Steps:
        if caller.pane and caller.pane.read_only_paths:
            raise CtgError(REFUSED, f"{caller.pane.id} has read access", "run this from outside that pane")
        return Steps(self.panes, lambda: caller, self.config.latest.git_timeout_seconds, name, owner, "new")

    async def create(self, request: api.CreateWorktreeRequest) -> Worktree:
        self.panes.refuse_workers(request.caller, "make a worktree")
        caller, name = self.panes.identify(request.caller), request.name
        await self.panes.require_open(caller.session, caller.checkout)
        repository, top, worktrees = repository_of(caller), caller.require_checkout().path, self.workshop.worktrees
        main = worktrees.by_path[top].main if top in worktrees.by_path else top
        # Under the request's key, a call that is repeated after a crash finds its earlier steps.
        steps, setup = self._steps(caller, name, request.request_key), load_project(top).setup
        async with self._naming:
            if earlier := await self.store.earlier_reply(request.request_key):
                worktree, commit = self.find(caller, name), earlier[0]
            else:
                commit = await in_thread(_base_commit, top, request.base)
                await in_thread(branches.require_unused, top, name)
                folder, change = name.replace("/", "-"), Change()
                if (path := worktrees.path_for(repository, folder)) in worktrees.by_path or os.path.lexists(path):
                    raise CtgError(REFUSED, f"the name is in use: there is a worktree at {path}", "choose another name")
                change.remember_reply(request.request_key, [commit])
                worktree = await worktrees.add(repository, main, folder, name, PERSON, name, change)
        await self.workshop.make(steps, worktree, commit)
        try:
            await self.workshop.prepare(steps, worktree, setup)
        except CtgError as error:
            error.hint += f"; the worktree stays at {worktree.path} until `ctg worktree rm {name}`"
            raise
        return worktree

    async def listing(self, caller: Caller) -> list[api.Worktree]:
        return [await self._describe(worktree) for worktree in self._own(caller).values()]

    async def _describe(self, worktree: Worktree) -> api.Worktree:
        found = brief(worktree)
        found.panes.extend(self.panes.view(live.record) for live in self.workshop.panes_inside(worktree))
        try:
            held = await in_thread(contents.contents, worktree)
            found.branch, found.dirty_files = wire_text(held.git.branch.removeprefix("refs/heads/")), len(held.dirt)
            found.commits_ahead = await in_thread(contents.commits_ahead, worktree, [held.git.head], False)
            found.checks.extend(await self.overview.checks(worktree.checkout))
        except CtgError as error:
            found.error = wire_text(error.message)
        return found

    async def remove(self, request: api.RemoveWorktreeRequest) -> None:
        self.panes.refuse_workers(request.caller, "remove a worktree")
        caller = self.panes.identify(request.caller)
        await self.panes.require_open(caller.session, caller.checkout)
        worktree, steps = self.find(caller, request.name), self._steps(caller, request.name)
        inside = self.workshop.panes_inside(worktree)
        if contains(worktree.path, caller.directory) or any(live.record is caller.pane for live in inside):
            raise CtgError(REFUSED, f"you are inside {worktree.path}", "leave it, and its shell, then run this again")
        # Before any pane is stopped for nothing, and again once none can write.
        await self._require_nothing_at_stake(worktree, request.keep_branch)
        for live in inside:
            live.ask_stop()
        for live in inside:
            await settled(live)
            if live.record.state == lifecycle.UNPROVEN:
                raise CtgError(
                    REFUSED, f"{live.id} ({live.record.name}) may still be running in it", f"see `ctg show {live.id}`"
                )
        stakes = await self._require_nothing_at_stake(worktree, request.keep_branch)
        if obstacles := self.workshop.obstacles(worktree, stakes):
            raise CtgError(REFUSED, f"cannot remove {worktree.name}", "clear that, and run this again", obstacles)
        await self.workshop.remove(steps, worktree, "" if request.keep_branch else stakes.tip)

    async def _require_nothing_at_stake(self, worktree: Worktree, keep_branch: bool) -> Stakes:
        stakes = await in_thread(contents.stakes, worktree)
        if held := stakes.changes + stakes.losses + (["it is locked"] if stakes.locked else []):
            hint = "commit or remove that; or run `ctg prune`, which asks and saves what it can"
            raise CtgError(REFUSED, f"cannot remove {worktree.name}: work would be lost", hint, held)
        unique = 0 if keep_branch or not stakes.tip else await in_thread(_unique_commits, worktree, stakes.tip)
        if unique and not await self.has_landed(worktree.repository, stakes.tip):
            hint = f"run `ctg land {worktree.name}`, or `ctg worktree rm {worktree.name} --keep-branch`"
            raise CtgError(REFUSED, f"cannot remove {worktree.name}: no other branch has {unique} of its commits", hint)
        return stakes


def _base_commit(top: str, base: str) -> str:
    if "\0" not in base and (commit := read.resolve(top, base or "HEAD")):
        return commit
    if base:
        raise CtgError(NOT_FOUND, f"there is no commit `{base[:100]}`", "give a branch, a tag or a commit as --base")
    raise CtgError(REFUSED, f"a worktree starts from a commit, and {top} has none", "make a first commit")


def _unique_commits(worktree: Worktree, tip: str) -> int:
    others = f"--exclude={worktree.branch}", "--exclude=ctg-*", "--branches", "--remotes", "--tags"
    return int(read.line(worktree.repository, "rev-list", "--count", tip, "--not", *others, "--"))
