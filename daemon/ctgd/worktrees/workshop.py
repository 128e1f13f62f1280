"""Making, preparing and removing worktrees."""

import contextlib
import os
import shutil
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Container, Sequence

import anyio

from ctgapi.errors import REFUSED, CtgError
from ctgd.git import read, state, write
from ctgd.git.layout import git_directories
from ctgd.keeper.linux import contains
from ctgd.panes.live import LivePane
from ctgd.panes.registry import Panes
from ctgd.worktrees import contents, included
from ctgd.worktrees.contents import Stakes
from ctgd.worktrees.records import Worktree, Worktrees
from ctgd.worktrees.steps import Steps, git_failure, nul_separated

RESCUE = "refs/ctg/rescue"
SETUP_SECONDS = 1800


class Workshop:
    def __init__(self, worktrees: Worktrees, panes: Panes) -> None:
        self.worktrees, self._panes = worktrees, panes
        # Git fails on the half-made records of another worktree that is being added or removed.
        self._locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def make(self, steps: Steps, worktree: Worktree, commit: str) -> None:
        """Check the commit out, or leave nothing behind. One that someone has removed comes back on its branch."""
        name = "make a worktree"
        if git_directories(worktree.path) and not await steps.has_run(name):
            return
        os.makedirs(os.path.dirname(worktree.path), 0o700, exist_ok=True)
        existing = await anyio.to_thread.run_sync(read.resolve, worktree.repository, worktree.ref or "-")
        argv = write.add_worktree(worktree.path, worktree.branch, "" if existing else commit)
        async with self._locks[worktree.repository]:
            ran = await steps.run(name, argv, _seat(worktree))
        if not ran.succeeded:
            # If this fails too, the record stays and `ctg prune` finds it.
            with contextlib.suppress(CtgError):
                tip = await anyio.to_thread.run_sync(read.resolve, worktree.repository, worktree.ref or "-")
                if not existing or tip == commit:
                    await self.remove(steps, worktree, tip)
            raise git_failure(name, ran)

    async def sync_submodules(self, steps: Steps, worktree: Worktree, occasion: str = "", force: bool = False) -> None:
        """Those that the main checkout has, taken from there and not from the network."""
        for name, path in (await anyio.to_thread.run_sync(state.submodules, worktree.path)).items():
            if git_directories(source := os.path.join(worktree.main, path)):
                await steps.git(
                    f"check out {path}{occasion}", write.update_submodule(name, path, source, force), worktree.checkout
                )

    async def prepare(self, steps: Steps, worktree: Worktree, setup: Sequence[str] | None) -> None:
        """Give it what git does not: submodules, the listed ignored files, and whatever `setup` makes."""
        await self.sync_submodules(steps, worktree)
        if not setup and not os.path.isfile(os.path.join(worktree.main, included.FILE)):
            return
        async with self.making(worktree, steps, ignored_only=False):
            await anyio.to_thread.run_sync(included.copy, worktree)
            await self.run_setup(steps, worktree, setup)

    async def run_setup(self, steps: Steps, worktree: Worktree, setup: Sequence[str] | None) -> None:
        ran = await steps.run("setup", list(setup), worktree.checkout, seconds=SETUP_SECONDS) if setup else None
        if ran and not ran.succeeded:
            raise CtgError(REFUSED, "the worktree's setup failed", f"see `ctg logs {ran.pane.id}`", ran.last_words)

    @contextlib.asynccontextmanager
    async def making(self, worktree: Worktree, steps: Steps, ignored_only: bool) -> AsyncIterator[None]:
        """Files that appear meanwhile will not stand in the way of its removal."""
        occasion = steps.prefix.replace("/", "-") + ("-checks" if ignored_only else "-setup")
        await anyio.to_thread.run_sync(contents.begin_making, worktree, occasion)
        try:
            yield
        finally:
            await anyio.to_thread.run_sync(contents.end_making, worktree, occasion, ignored_only)

    def panes_inside(self, worktree: Worktree) -> list[LivePane]:
        return [
            live for live in self._panes.live.values() if contains(worktree.path, os.fsdecode(live.record.directory))
        ]

    def obstacles(self, worktree: Worktree, stakes: Stakes, spared_panes: Container[str] = ()) -> list[str]:
        """What stops a removal even on a person's word."""
        inside = (live.record for live in self.panes_inside(worktree) if live.id not in spared_panes)
        found = [f"{pane.id} ({pane.name}) is inside it" for pane in inside]
        return found + (["it is locked; `git worktree unlock` allows it"] if stakes.locked else [])

    async def remove_if_idle(
        self, steps: Steps, worktree: Worktree, expected: str, rescue_as: str = "", abandoned: bool = False
    ) -> list[str]:
        """Remove it if it holds just the expected commit. Returns what is in the way otherwise.

        In one whose merge was `abandoned`, whatever a rescue can save is not in the way.
        """
        stakes = await anyio.to_thread.run_sync(contents.stakes, worktree)
        blockers = self.obstacles(worktree, stakes) + ([] if abandoned else stakes.changes) + stakes.losses
        if not abandoned and (unexpected := {stakes.head, stakes.tip} - {"", expected}):
            blockers.append(f"it has moved on to the commit {min(unexpected)[:12]}")
        if not blockers:
            if rescue_as:
                await self.rescue(steps, worktree, stakes, rescue_as)
            await self.remove(steps, worktree, stakes.tip)
        return blockers

    async def rescue(self, steps: Steps, worktree: Worktree, stakes: Stakes, name: str) -> str:
        """Save its commits and its unignored changes under one ref. Returns that, or nothing if there was nothing."""
        commits = list(dict.fromkeys(filter(None, (stakes.head, stakes.tip))))
        ref, step = f"{RESCUE}/{name}-{time.strftime('%Y%m%d-%H%M%S')}", f"rescue {worktree.name}"
        if stakes.changes:
            os.makedirs(worktree.support, exist_ok=True)
            argv = write.rescue(ref, os.path.join(worktree.support, "index"), commits)
            await steps.git(step, argv, worktree.checkout, nul_separated(stakes.new_files))
        elif commits:
            await steps.git(step, [*write.GIT, "update-ref", ref, commits[0]], worktree.repository)
        return ref if commits else ""

    async def remove(self, steps: Steps, worktree: Worktree, tip: str) -> None:
        """Whatever it holds. The branch goes only if it is at `tip`."""
        if os.path.isdir(worktree.repository):
            async with self._locks[worktree.repository]:
                ran = await steps.run(
                    f"remove {worktree.name}", write.remove_worktree(worktree.path), worktree.repository
                )
            if not ran.succeeded and git_directories(worktree.path):
                raise git_failure(f"remove {worktree.path}", ran)
            if tip:
                await steps.git(f"delete {worktree.branch}", write.move_ref(worktree.ref, "", tip), worktree.repository)
        for directory in (worktree.path, worktree.support):
            await anyio.to_thread.run_sync(shutil.rmtree, directory, True)
        await self.worktrees.forget(worktree)


def _seat(worktree: Worktree) -> str:
    return worktree.main if git_directories(worktree.main) else worktree.repository
