"""Snapshots of a dirty checkout in worktrees that are used again, so that a slow check need hold nothing."""

import contextlib
import hashlib
import itertools
import os
import shutil
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from ctgapi.errors import REFUSED, CtgError
from ctgd.checks.project import load_project
from ctgd.checks.runs import Copy
from ctgd.config import ConfigFile
from ctgd.git import read, write
from ctgd.git.layout import git_directories
from ctgd.panes.caller import Caller
from ctgd.panes.registry import Panes
from ctgd.workspace.checkout import Checkout
from ctgd.workspace.fingerprint import Fingerprints
from ctgd.worktrees import included
from ctgd.worktrees.records import COPY, Worktree
from ctgd.worktrees.steps import Steps
from ctgd.worktrees.workshop import Workshop

in_thread = anyio.to_thread.run_sync
Source = dict[bytes, bytes]
_ATTEMPTS = 3


@dataclass
class Copies:
    workshop: Workshop
    panes: Panes
    fingerprints: Fingerprints
    config: ConfigFile
    _in_use: set[str] = field(default_factory=set)

    @contextlib.asynccontextmanager
    async def take(self, checkout: Checkout, caller: Caller) -> AsyncIterator[Copy]:
        """A prepared copy of the source as it is now. Nothing else uses it until its checks, queued meanwhile, end."""
        git, head = git_directories(checkout.path), await in_thread(read.head, checkout.path)
        if not (git and head):
            raise CtgError(REFUSED, f"a copy is a worktree, and {checkout.path} has no commit", "make a first commit")
        folder = self._free_folder(git.common, checkout)
        self._in_use.add(folder)
        try:
            worktrees, steps = (
                self.workshop.worktrees,
                Steps(self.panes, lambda: caller, self.config.latest.git_timeout_seconds, "copy"),
            )
            worktree = worktrees.by_path.get(worktrees.path_for(git.common, folder))
            if worktree and not git_directories(worktree.path):
                await self.workshop.remove(steps, worktree, "")
                worktree = None
            worktree = worktree or await worktrees.add(git.common, checkout.path, folder, "", COPY, folder)
            await self.workshop.make(steps, worktree, head)
            yield await self._fill(steps, worktree)
        finally:
            self._in_use.remove(folder)

    def _free_folder(self, repository: str, checkout: Checkout) -> str:
        worktrees, digest = self.workshop.worktrees, hashlib.sha256(os.fsencode(checkout.path)).hexdigest()[:6]
        for folder in (f"+copy-{digest}-{number}" for number in itertools.count(1)):
            existing = worktrees.by_path.get(worktrees.path_for(repository, folder))
            if folder not in self._in_use and not (existing and self.workshop.panes_inside(existing)):
                break
        return folder

    async def _read(self, top: str) -> tuple[str, Source]:
        snapshot = await self.fingerprints.take(top)
        return snapshot.fingerprint, {path: content for path, (_, content) in (await in_thread(snapshot.files)).items()}

    async def _fill(self, steps: Steps, worktree: Worktree) -> Copy:
        main, prepared = worktree.main, Path(worktree.support, "prepared")
        for _ in range(_ATTEMPTS):
            head, index = await in_thread(lambda: (read.head(main), read.read(main, "ls-files", "-z", "--stage")))
            await steps.git("follow HEAD and the index", write.mirror(head), worktree.checkout, index)
            await self.workshop.sync_submodules(steps, worktree, force=True)
            fingerprint, wanted = await self._read(main)
            # A second pass removes what the first uncovered, by changing what git ignores.
            for _ in range(2):
                if (present := (await self._read(worktree.path))[1]) != wanted:
                    prepared.unlink(missing_ok=True)
                    await in_thread(_make_equal, main, worktree.path, wanted, present)
            if (await self._read(worktree.path))[1] == wanted:
                break
        else:
            hint = "run it when the writer is done, or without a copy"
            raise CtgError(REFUSED, "cannot take a snapshot: the source keeps changing", hint)
        await in_thread(included.copy, worktree, True)
        if not prepared.exists():
            await self.workshop.run_setup(steps, worktree, load_project(main).setup)
        own_fingerprint, present = await self._read(worktree.path)
        if altered := [os.fsdecode(path) for path, content in wanted.items() if present.get(path) != content]:
            raise CtgError(
                REFUSED, "setup changed the source of the copy", "run setup in your checkout first", altered[:20]
            )
        prepared.parent.mkdir(parents=True, exist_ok=True)
        prepared.touch()
        return Copy(worktree.checkout, fingerprint, own_fingerprint)


def _make_equal(main: str, copy: str, wanted: Source, present: Source) -> None:
    """Only what differs is written, so builds in the copy stay incremental."""
    source, target = os.fsencode(main), os.fsencode(copy)
    for path in present.keys() - wanted.keys():
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(target, path))
            os.removedirs(os.path.dirname(os.path.join(target, path)))
    for path in (path for path, content in wanted.items() if present.get(path) != content):
        old, new = os.path.join(source, path), os.path.join(target, path)
        # A file that vanishes meanwhile shows in the comparison that follows.
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(new), exist_ok=True)
            # Never through a link, which could lead out of the copy.
            if os.path.realpath(os.path.dirname(new)) != os.path.dirname(new):
                continue
            if os.path.isdir(new) and not os.path.islink(new):
                shutil.rmtree(new)
            elif os.path.lexists(new):
                os.unlink(new)
            shutil.copy(old, new, follow_symlinks=False)
