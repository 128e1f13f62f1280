"""A pane that has not ended: its saved record, and what only this daemon knows about it."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio

from ctgapi.errors import INVALID, REFUSED, CtgError
from ctgapi.v1.daemon_pb2 import EventKind
from ctgapi.v1.panes_pb2 import Pane, Stdin
from ctgd.keeper.feed import STDIN_CLOSED
from ctgd.keeper.files import Status
from ctgd.panes import lifecycle
from ctgd.panes.link import Link, LinkClosed
from ctgd.panes.screen import Screen
from ctgd.store.store import Change, Store, persistently
from ctgd.tasks import Changes

# What a pane costs besides its output: a directory, a status page and rows.
_OVERHEAD_BYTES = 16 << 10


class LivePane:
    def __init__(self, record: Pane, token: str, directory: str, new: bool) -> None:
        self.record = record
        self.token = token
        self.directory = directory
        self.changed = Changes()
        # Held from reading the record until its successor is durable.
        self.lock = anyio.Lock(fast_acquire=True)
        self.link: Link | None = None
        self.status: Status | None = None
        # Why the daemon cannot get on with it just now.
        self.trouble = ""
        self.on_move: Callable[[], None] = lambda: None
        self.stop_asked = False
        self.interrupt = False
        self.vouched = False
        self.client_ids = {client.id for client in record.clients}
        self.sweeps = 0
        self.viewers: dict[str, tuple[int, int]] = {}  # sizes by id, oldest first
        self.screen = screen_of(record, directory, self._answer_query, new)
        self.output_bytes = 0
        self._watching = False

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def abandoned(self) -> bool:
        """It was started in the foreground, and its last client is lost."""
        return self.record.foreground and not self.client_ids

    def report_trouble(self, trouble: str) -> None:
        self.trouble = trouble
        self.changed.notify()

    def saving(self, record: Pane) -> Change:
        """The change that makes `record` the pane's state."""
        change = Change()
        ended = record.state == lifecycle.ENDED
        change.execute(
            "UPDATE panes SET pane = ?, token = ?, ended_unix_seconds = ?, stored_bytes = ? WHERE id = ?",
            record.SerializeToString(),
            "" if ended else self.token,
            record.ended_unix_seconds if ended else None,
            self._stored_bytes() if ended else 0,
            record.id,
        )
        moved = record.state != self.record.state
        kind = lifecycle.EVENTS[record.state] if moved else EventKind.EVENT_KIND_PANE_UPDATED
        change.event(kind, record.id, lifecycle.summary(record))

        def apply() -> None:
            self.record = record
            self.report_trouble("")
            self.on_move()

        change.then(apply)
        return change

    async def update(self, store: Store, edit: Callable[[Pane], Pane]) -> None:
        async def save() -> None:
            async with self.lock:
                if self.record.state != lifecycle.ENDED and (record := edit(self.record)) != self.record:
                    await store.commit(self.saving(record))

        await persistently(save, self.report_trouble)

    def _stored_bytes(self) -> int:
        try:
            return _OVERHEAD_BYTES + sum(path.lstat().st_size for path in Path(self.directory).rglob("*"))
        except OSError:
            return _OVERHEAD_BYTES

    def ask_stop(self, interrupt: bool = False) -> None:
        self.stop_asked, self.interrupt = True, interrupt
        self.changed.notify()

    def connected(self, link: Link) -> None:
        self.link, self._watching = link, False
        self.tell_size()
        self.watch_output()

    def tell(self, do: str, **order: Any) -> None:
        if self.link:
            self.link.tell(do, **order)

    async def ask(self, do: str, **order: Any) -> None:
        """Give the keeper input, as soon as there is a keeper."""
        while True:
            await self.changed.until(lambda: (self.link and self.status) or lifecycle.is_settled(self.record))
            if not (link := self.link):
                raise not_running(self.record)
            try:
                refusal = await link.ask(do, **order)
            except LinkClosed:
                continue
            if refusal:
                hint = "nothing was sent; send less at a time, or pass it in a file"
                kind = REFUSED if refusal == STDIN_CLOSED else INVALID
                raise CtgError(kind, f"{self.id} cannot take the input: {refusal}", hint)
            return

    def watch_output(self) -> None:
        """Have `changed` fire when there is new output. Nobody watching, no wake-ups."""
        if self.link and not self._watching:
            self._watching = True
            self.link.tell("watch", offset=self.output_bytes)

    def output_arrived(self, total: int) -> None:
        self.output_bytes, self._watching = total, False
        self.changed.notify()

    def tell_size(self) -> None:
        if self.viewers:
            columns, rows = map(min, zip(*self.viewers.values(), strict=True))
            self.tell("resize", columns=columns, rows=rows)

    def apply_client_loss(self) -> None:
        """What becomes of a pane without its last client. It is safe to repeat."""
        if not self.abandoned or self.status is None:
            return
        self.tell("forget_reader")
        if self.status.stdin_finished or self.status.reason:
            return
        if self.record.stdin == Stdin.STDIN_PIPED:
            # Closing its stdin would pass a truncated input off as a whole one.
            self.ask_stop()
        elif self.record.stdin == Stdin.STDIN_TYPED:
            self.tell("pipe", id=-1, offset=0, data="", end=True)

    def _answer_query(self, reply: bytes) -> None:
        if not self.viewers and not any(c.has_terminal and c.id in self.client_ids for c in self.record.clients):
            self.tell("type", id=-1, key="", parts=[encode_input(reply)], keyboard=True)


def screen_of(record: Pane, directory: str, answer: Callable[[bytes], object], new: bool) -> Screen | None:
    size = record.terminal
    return Screen(directory, size.columns, size.rows, answer, new) if record.HasField("terminal") else None


def encode_input(data: bytes) -> str:
    return base64.b64encode(data).decode()


def not_running(pane: Pane) -> CtgError:
    state = "is still queued" if pane.state == lifecycle.QUEUED else "is no longer running"
    return CtgError(REFUSED, f"{pane.id} ({pane.name}) {state}", f"see `ctg show {pane.id}`")
