"""Running the user's `notify` command for the events that a person would want to hear of."""

import logging
import os
from dataclasses import dataclass, field

from ctgapi.errors import CtgError
from ctgapi.v1.daemon_pb2 import Event, EventKind
from ctgapi.v1.panes_pb2 import PaneKind
from ctgapi.v1.requests_pb2 import GenerationStatus, RequestStatus
from ctgd.config import ConfigFile
from ctgd.delegation.records import Requests
from ctgd.panes.caller import Caller
from ctgd.panes.errands import run_errand
from ctgd.panes.plan import UNLOCKED, PanePlan, Step
from ctgd.panes.registry import Panes
from ctgd.store.store import Store

log = logging.getLogger(__name__)
_SECONDS, _BATCH = 10, 200
_OCCASIONS = {
    EventKind.EVENT_KIND_SESSION_NEEDS_YOU: "needs-you",
    EventKind.EVENT_KIND_SESSION_RESTED: "finished",
    EventKind.EVENT_KIND_REQUEST_FINISHED: "finished",
    EventKind.EVENT_KIND_PANE_UNPROVEN: "unproven",
}


@dataclass
class Notifier:
    store: Store
    panes: Panes
    requests: Requests
    config: ConfigFile
    # By request: the note of the rest that was last told of.
    _told: dict[str, str] = field(default_factory=dict)

    async def latest_event(self) -> int:
        return int((await self.store.query("SELECT coalesce(max(number), 0) FROM events"))[0][0])

    async def run(self, since: int) -> None:
        while True:
            committed = self.store.committed.next()
            if not (events := await self.store.events(since, _BATCH)):
                await committed.wait()
            for event in events:
                since = event.number
                try:
                    if (argv := self.config.latest.notify) and (found := await self._occasion(event)):
                        await self._tell(argv, event.subject_id, *found)
                except CtgError as error:
                    log.warning("cannot notify: %s", error.message)

    async def _occasion(self, event: Event) -> tuple[str, str] | None:
        if event.kind in _OCCASIONS:
            return _OCCASIONS[event.kind], event.summary
        if event.kind == EventKind.EVENT_KIND_PANE_ENDED:
            pane = await self.panes.get(event.subject_id)
            unwatched = pane.kind == PaneKind.PANE_KIND_COMMAND and not pane.foreground and not pane.worker_id
            return ("finished", event.summary) if unwatched else None
        open_ones = self.requests.unfinished
        self._told = {key: note for key, note in self._told.items() if key in open_ones}
        for saved in (saved for saved in open_ones.values() if saved.record.id == event.subject_id):
            record = saved.record
            # A landing of branches is at rest for a moment before its first action.
            unbegun = record.tasks[0].branch and not record.HasField("last_landing")
            if unbegun or record.status != RequestStatus.REQUEST_STATUS_NEEDS_ATTENTION:
                self._told.pop(saved.key, None)
            elif self._told.get(saved.key) != record.note:
                self._told[saved.key] = record.note
                conflict = any(g.status == GenerationStatus.GENERATION_STATUS_CONFLICT for g in record.generations[-1:])
                return "conflict" if conflict else "needs-you", record.note
        return None

    async def _tell(self, argv: list[str], subject: str, occasion: str, summary: str) -> None:
        message = "".join(c if c.isprintable() else " " for c in f"{subject}: {summary}"[:500])
        caller = Caller("/", None, {**os.environ, "CTG_EVENT": occasion, "CTG_SUBJECT": subject}, 0o022, 0, None, None)
        plan = PanePlan(caller, [*argv, message], "/", None, "notify", access=UNLOCKED, timeout_seconds=_SECONDS)
        if not (ran := await run_errand(self.panes, Step("", "notify"), lambda: plan)).succeeded:
            log.warning("notify failed in %s: %s", ran.pane.id, "; ".join(ran.last_words))
