"""Discarding and pruning: removing work on a person's word, after showing it and saving what git can hold."""

import hashlib
import os
import time
from dataclasses import dataclass

from ctgapi.errors import REFUSED, CtgError, wire_text
from ctgapi.v1 import common_pb2
from ctgapi.v1.requests_pb2 import Removal, Request, RequestMode, RequestStatus
from ctgd.delegation.isolated import machine, outlook, tables
from ctgd.delegation.isolated.bench import in_thread
from ctgd.delegation.isolated.runner import IsolatedRunner
from ctgd.delegation.records import Saved
from ctgd.git.layout import git_directories
from ctgd.keeper.linux import contains
from ctgd.panes.caller import Caller
from ctgd.worktrees import contents
from ctgd.worktrees.contents import Stakes
from ctgd.worktrees.records import Worktree
from ctgd.worktrees.steps import Steps

_SHOWN = 50


def _seal(stakes: Stakes) -> str:
    """What the person saw that no rescue can save."""
    return hashlib.sha256(os.fsencode("\0".join(stakes.losses))).hexdigest()


def _listed(lines: list[str]) -> list[str]:
    return [*map(wire_text, lines[:_SHOWN]), *([f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else [])]


@dataclass
class Disposal:
    runner: IsolatedRunner

    async def survey(self, owners: list[Saved], message: common_pb2.Caller) -> list[Removal]:
        """The worktrees of these requests; with none named, all of the caller's repository."""
        services = self.runner.services
        caller, worktrees = services.panes.identify(message), services.workshop.worktrees
        for saved in owners:
            if saved.record.mode != RequestMode.REQUEST_MODE_ISOLATED:
                raise CtgError(
                    REFUSED,
                    f"{saved.record.id} is a direct request, and has no worktree",
                    f"use `ctg stop {saved.key}`",
                )
        if owners:
            chosen = [worktree for saved in owners for worktree in worktrees.owned_by(saved.key)]
        else:
            git = git_directories(caller.require_checkout().path)
            here = (git.common if git else "",)
            chosen = [w for w in worktrees.by_path.values() if w.repository in here or not os.path.isdir(w.repository)]
        return [await self._describe(worktree, caller) for worktree in chosen]

    async def _describe(self, worktree: Worktree, caller: Caller) -> Removal:
        stakes = await in_thread(contents.stakes, worktree)
        owner = self.runner.services.requests.unfinished.get(worktree.owner)
        return Removal(
            path=os.fsencode(worktree.path),
            branch=wire_text(worktree.branch),
            tip=stakes.tip or stakes.head,
            unfinished_request=owner.record.id if owner else "",
            unmerged_commits=await in_thread(contents.commits_ahead, worktree, [stakes.head, stakes.tip], True),
            changes=_listed(stakes.changes),
            losses=_listed(stakes.losses),
            obstacles=_listed(await self._obstacles(worktree, stakes, caller)),
            seal=_seal(stakes),
        )

    async def _obstacles(self, worktree: Worktree, stakes: Stakes, caller: Caller) -> list[str]:
        services = self.runner.services
        own = {live.id for live in services.panes.live.values() if live.record.owner == worktree.owner}
        own |= {live.id for live in services.panes.live.values() if live.record.worker_id in own}
        found = services.workshop.obstacles(worktree, stakes, own)
        return found + (["your current directory is inside it"] if contains(worktree.path, caller.directory) else [])

    async def remove(self, owners: list[Saved], confirmed: list[Removal], message: common_pb2.Caller) -> list[str]:
        """Give the requests up, and remove what was shown. Returns the rescue refs."""
        services = self.runner.services
        services.panes.refuse_workers(message, "discard work")
        caller, worktrees = services.panes.identify(message), services.workshop.worktrees
        seals = {os.fsdecode(removal.path): removal.seal for removal in confirmed}
        given_up = {saved.key for saved in owners}
        for worktree in filter(None, map(worktrees.by_path.get, seals)):
            if worktree.owner in services.requests.unfinished and worktree.owner not in given_up:
                raise CtgError(REFUSED, f"{worktree.path} belongs to an unfinished request", "discard that request")
            await self._require_as_shown(worktree, seals[worktree.path], caller)
        for saved in owners:
            await self._give_up(saved)
        rescued = []
        for worktree in filter(None, map(worktrees.by_path.get, seals)):
            stakes = await self._require_as_shown(worktree, seals[worktree.path], caller)
            steps = Steps(services.panes, lambda: caller, services.config.latest.git_timeout_seconds, "discard")
            unmerged = await in_thread(contents.commits_ahead, worktree, [stakes.head, stakes.tip], True)
            if stakes.changes or unmerged:
                rescued.append(await services.workshop.rescue(steps, worktree, stakes, os.path.basename(worktree.path)))
            await services.workshop.remove(steps, worktree, stakes.tip)
        return list(map(wire_text, filter(None, rescued)))

    async def _require_as_shown(self, worktree: Worktree, seal: str, caller: Caller) -> Stakes:
        stakes = await in_thread(contents.stakes, worktree)
        if obstacles := await self._obstacles(worktree, stakes, caller):
            raise CtgError(REFUSED, f"cannot remove {worktree.path}", "clear that, and run this again", obstacles)
        if _seal(stakes) != seal:
            raise CtgError(REFUSED, f"{worktree.path} has changed since it was shown", "run this again")
        return stakes

    async def _give_up(self, saved: Saved) -> None:
        def stop(record: Request) -> None:
            if (generation := machine.live(record)) and generation.status in (tables.PROMOTING, tables.HALF_PROMOTED):
                raise CtgError(REFUSED, f"{record.id} is in the middle of its promotion", f"run `{record.next}` first")
            machine.pause(record)

        def end(record: Request) -> None:
            if not record.HasField("ended_unix_seconds"):
                landed = (generation := machine.live(record)) and generation.status == tables.PROMOTED
                record.status = (
                    RequestStatus.REQUEST_STATUS_COMPLETED if landed else RequestStatus.REQUEST_STATUS_ABORTED
                )
                record.ended_unix_seconds, record.note = time.time(), "" if landed else "it was discarded"
                record.ClearField("blockers")

        if not saved.finished:
            async with self.runner.acting[saved.key]:
                await self.runner.save(saved, stop, "discard")
                await saved.changed.until(lambda: not outlook.due(saved.record))
                await self.runner.save(saved, end, "")
