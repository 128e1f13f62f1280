"""Requests as clients see them: the saved record, with what is true of it just now."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from ctgapi.errors import NOT_FOUND, CtgError
from ctgapi.v1 import common_pb2
from ctgapi.v1.requests_pb2 import Request, RequestStatus
from ctgd.agents.workers import Workers
from ctgd.delegation.records import Requests, Saved
from ctgd.panes import lifecycle
from ctgd.panes.registry import Panes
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

    async def find(self, request_id: str, caller: common_pb2.Caller) -> Saved:
        for saved in await self.requests.select("id = ?", request_id.upper()):
            return saved
        raise CtgError(NOT_FOUND, f"there is no request `{request_id[:60]}`", "`ctg request list -a` lists them")

    def of(self, saved: Saved) -> Request:
        view = Request()
        view.CopyFrom(saved.record)
        if saved.key and view.status in _ACTIVE:
            view.next = f"ctg wait {view.id}"
            wait = self.panes.wait_of(saved.key)
            view.note = saved.trouble or (wait.summary if wait else view.note)
        for task in view.tasks:
            if progress := self.workers.progress(task.worker.pane_id):
                task.worker.CopyFrom(progress)
                pane = self.panes.live[progress.pane_id].record
                if pane.state == lifecycle.UNPROVEN:
                    view.status, view.next = RequestStatus.REQUEST_STATUS_NEEDS_ATTENTION, lifecycle.next_action(pane)
                    view.note = f"{task.id} is unproven: {pane.note}"
            if task.worker.HasField("tokens"):
                view.tokens += task.worker.tokens
            if task.worker.HasField("cost_usd"):
                view.cost_usd += task.worker.cost_usd
        return view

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
        with contextlib.ExitStack() as relays:
            for source in (self.workers.changed, self.admission.changed):
                relays.enter_context(source.relayed_to(saved.changed))
            shown = None
            while True:
                changed = saved.changed.next()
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
