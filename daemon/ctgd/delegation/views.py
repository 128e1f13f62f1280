"""Requests as clients see them: the saved record, with what is true of it just now."""

import contextlib
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from ctgapi.errors import INVALID, NOT_FOUND, CtgError
from ctgapi.v1 import common_pb2
from ctgapi.v1.panes_pb2 import PaneKind
from ctgapi.v1.requests_pb2 import Generation, Request, RequestMode, RequestStatus, Task
from ctgd.agents.workers import Workers
from ctgd.delegation.isolated.integration import worktree_name
from ctgd.delegation.isolated.runner import IsolatedRunner
from ctgd.delegation.records import Requests, Saved
from ctgd.documents import closest
from ctgd.git.layout import git_directories
from ctgd.panes import lifecycle
from ctgd.panes.registry import Panes
from ctgd.tasks import Changes
from ctgd.workspace.admission import Admission

_ACTIVE = (RequestStatus.REQUEST_STATUS_PENDING, RequestStatus.REQUEST_STATUS_RUNNING)
# A worker's every token is a change, and nobody reads that fast.
_UPDATE_SECONDS = 0.05


@dataclass
class Views:
    requests: Requests
    workers: Workers
    panes: Panes
    admission: Admission
    runner: IsolatedRunner

    async def find(self, request_id: str, caller: common_pb2.Caller) -> Saved:
        """An id that a person chose is looked up in the caller's repository first."""
        found = await self.requests.select("id IN (?, ?) ORDER BY number DESC", request_id.upper(), request_id.lower())
        if len(found) > 1:
            checkout = self.panes.identify(caller).checkout
            git = checkout and git_directories(checkout.path)
            found = [saved for saved in found if git and saved.record.repository == os.fsencode(git.common)]
            if not found:
                raise CtgError(INVALID, f"several repositories have a request `{request_id}`", "run this inside one")
        if not found:
            open_ids = [saved.record.id for saved in self.requests.unfinished.values()]
            advice = f"; did you mean `{close}`?" if (close := closest(request_id, open_ids)) else ""
            raise CtgError(
                NOT_FOUND, f"there is no request `{request_id[:60]}`{advice}", "`ctg request list -a` lists them"
            )
        return found[0]

    def of(self, saved: Saved) -> Request:
        view = Request()
        view.CopyFrom(saved.record)
        isolated = view.mode == RequestMode.REQUEST_MODE_ISOLATED
        if saved.key and view.status in _ACTIVE:
            view.next = f"ctg wait {view.id}"
            wait = self.panes.wait_of(saved.key)
            view.note = saved.trouble or (wait.summary if wait else view.note)
        for task in view.tasks:
            if progress := self.workers.progress(task.worker.pane_id):
                task.worker.CopyFrom(progress)
            # An isolated request's record has the sum of its finished runs.
            if task.worker.HasField("tokens") and (progress or not isolated):
                view.tokens += task.worker.tokens
            if task.worker.HasField("cost_usd") and (progress or not isolated):
                view.cost_usd += task.worker.cost_usd
        if isolated and saved.key:
            self._add_isolated(saved, view)
        for live in self.panes.live.values():
            if live.record.owner == saved.key != "" and live.record.state == lifecycle.UNPROVEN:
                view.status, view.next = (
                    RequestStatus.REQUEST_STATUS_NEEDS_ATTENTION,
                    lifecycle.next_action(live.record),
                )
                view.note = f"{live.id} ({live.record.name}) is unproven: {live.record.note}"
        return view

    def _add_isolated(self, saved: Saved, view: Request) -> None:
        paths = {w.name: os.fsencode(w.path) for w in self.runner.services.workshop.worktrees.owned_by(saved.key)}
        view.worktrees[:] = paths.values()
        places: list[tuple[Task | Generation, str]] = [(task, task.id) for task in view.tasks]
        for holder, name in places + [(generation, worktree_name(generation)) for generation in view.generations]:
            if name in paths:
                holder.worktree = paths[name]
        view.orphaned = not saved.finished and not git_directories(os.fsdecode(view.checkout))
        if view.status not in _ACTIVE and view.orphaned:
            view.note, view.next = "the checkout that it was made in is gone", f"ctg discard {view.id}"
        elif view.status in _ACTIVE and not view.note:
            own = (live.record for live in self.panes.live.values() if live.record.owner == saved.key)
            doing = (pane for pane in map(self.panes.view, own) if pane.kind != PaneKind.PANE_KIND_WORKER)
            view.note = "; ".join(f"{pane.name} ({pane.wait.summary or pane.id})" for pane in doing)
            if not view.note and (first := self.runner.ahead_of(saved)):
                view.note = f"waiting for {first.id} to land"

    async def listing(self, finished_limit: int) -> list[Request]:
        condition = "finished_unix_seconds IS NOT NULL ORDER BY number DESC LIMIT ?"
        finished = await self.requests.select(condition, finished_limit) if finished_limit else []
        everything = {saved.key: saved for saved in (*finished, *self.requests.unfinished.values())}
        views = [self.of(everything[key]) for key in sorted(everything, key=lambda key: int(key[1:]))]
        for view in views:
            view.review.ClearField("findings") if view.HasField("review") else None
            for task in view.tasks:
                task.ClearField("answer")
        return views

    async def watch(self, saved: Saved, send: Callable[[Request], Awaitable[object]]) -> None:
        anything = Changes()
        with contextlib.ExitStack() as relays:
            for source in (saved.changed, self.workers.changed, self.admission.changed, self.panes.moved):
                relays.enter_context(source.relayed_to(anything))
            shown = None
            while True:
                changed = anything.next()
                if (view := self.of(saved)) != shown:
                    await send(shown := view)
                if view.status not in _ACTIVE:
                    return
                await changed.wait()
                with anyio.move_on_after(_UPDATE_SECONDS):
                    await saved.changed.until(lambda: saved.record.status not in _ACTIVE)

    async def until(self, saved: Saved, condition: Callable[[Request], bool]) -> None:
        """Returns at the latest when the request comes to rest."""
        with anyio.CancelScope() as scope:

            async def look(view: Request) -> None:
                if condition(view):
                    scope.cancel()

            await self.watch(saved, look)
