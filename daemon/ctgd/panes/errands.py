"""Programs that the daemon runs for its own purposes. They get a pane too, so there is one lifecycle."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace

import anyio

from ctgapi.v1.panes_pb2 import EndReason, Pane, PaneKind
from ctgd.keeper import spool
from ctgd.panes import lifecycle
from ctgd.panes.plan import PanePlan, Step
from ctgd.panes.registry import Panes
from ctgd.store.store import Change

_KEPT_BYTES = 1 << 20


@dataclass
class Ran:
    pane: Pane
    # The last part of each.
    stdout: str
    stderr: str

    @property
    def succeeded(self) -> bool:
        return self.pane.end_reason == EndReason.END_REASON_EXITED and self.pane.exit_code == 0

    @property
    def timed_out(self) -> bool:
        return self.pane.end_reason == EndReason.END_REASON_TIMED_OUT

    @property
    def last_words(self) -> list[str]:
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()[-8:]
        return [line[:300] for line in lines] or [lifecycle.summary(self.pane)]


async def run_errand(panes: Panes, step: Step, make_plan: Callable[[], PanePlan]) -> Ran:
    """Run it to its proved end. If its step has a pane already, that one's result stands."""
    if (pane_id := await panes.of_step(step)) is None:
        change = Change()
        draft = panes.draft(replace(make_plan(), kind=PaneKind.PANE_KIND_ERRAND, step=step), change)
        await panes.admit([draft], change)
        pane_id = draft.live.id
    pane = await panes.until_ended(pane_id)
    return Ran(pane, *await anyio.to_thread.run_sync(output_tails, panes.directory_of(pane_id)))


def output_tails(directory: str, limit: int = _KEPT_BYTES) -> tuple[str, str]:
    streams = {spool.STDOUT: b"", spool.STDERR: b""}
    for chunks in iter(spool.SpoolReader(directory).read, None):
        for kind in streams:
            streams[kind] = (streams[kind] + b"".join(c.data for c in chunks if c.kind == kind))[-limit:]
    return os.fsdecode(streams[spool.STDOUT]), os.fsdecode(streams[spool.STDERR])
