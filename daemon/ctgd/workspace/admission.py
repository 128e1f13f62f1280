"""The durable queue: applies the rules, and saves each step before anyone acts on it."""

import json
import os
from collections.abc import Callable, Collection, Sequence

import anyio

from ctgapi.v1 import workspace_pb2
from ctgapi.v1.daemon_pb2 import EventKind
from ctgapi.v1.workspace_pb2 import ClaimMode, ClaimState, Wait
from ctgd.store.store import Change, Store
from ctgd.tasks import Changes
from ctgd.workspace import rules
from ctgd.workspace.checkout import Checkout
from ctgd.workspace.rules import Claim, Limits, Queue

_STATES = {
    "waiting": ClaimState.CLAIM_STATE_WAITING,
    "held": ClaimState.CLAIM_STATE_HELD,
    "granted": ClaimState.CLAIM_STATE_HELD,
    "lingering": ClaimState.CLAIM_STATE_LINGERING,
}


class Admission:
    def __init__(self, store: Store, limits: Callable[[], Limits]) -> None:
        self.queue: Queue = {}
        self.changed = Changes()
        self._store = store
        self._limits = limits
        self._lock = anyio.Lock(fast_acquire=True)

    async def load(self) -> None:
        claims = [_decode(text) for (text,) in await self._store.query("SELECT claim FROM claims ORDER BY position")]
        self.queue = {claim.id: claim for claim in claims}

    async def request(
        self, claims: Sequence[Claim], change: Change, wait: bool = True, piped_to: Collection[str] = ()
    ) -> None:
        """Queue the claims in one transaction with `change`, or raise and do neither."""
        async with self._lock:
            queue = self.queue
            for claim in claims:
                queue = rules.request(queue, claim, self._limits(), wait, piped_to)
            await self._store.commit(self._step_to(queue, change))

    async def finish(self, claim_id: str, change: Change) -> None:
        """Give up a claim in one transaction with `change`, which records the end of its work."""
        if claim_id not in self.queue:
            return await self._store.commit(change)
        async with self._lock:
            return await self._store.commit(self._step_to(rules.finish(self.queue, claim_id, self._limits()), change))

    async def set_waiting_on_person(self, session: str, waits: bool) -> None:
        async with self._lock:
            if (queue := rules.mark_waiting_on_person(self.queue, session, waits, self._limits())) is not self.queue:
                await self._store.commit(self._step_to(queue, Change()))

    def is_granted(self, claim_id: str) -> bool:
        return claim_id not in self.queue or self.queue[claim_id].state == "granted"

    def wait_of(self, claim_id: str) -> Wait | None:
        if self.is_granted(claim_id):
            return None
        claim = self.queue[claim_id]
        holders, ahead = rules.obstacles(self.queue, claim)
        summary = rules.explain(claim, holders, ahead)
        return Wait(holder_ids=[holder.id for holder in holders], waiters_ahead=ahead, summary=summary)

    def _set_aside(self, claim: Claim) -> Wait | None:
        own = rules.set_aside_for(self.queue, claim)
        return Wait(holder_ids=[own.id], summary=f"set aside for {own.label}") if own else None

    def describe(self, within: Checkout | None = None) -> list[workspace_pb2.Claim]:
        return [
            workspace_pb2.Claim(
                id=claim.id,
                name=claim.name,
                checkouts=[os.fsencode(checkout.path) for checkout in claim.checkouts],
                mode=ClaimMode.CLAIM_MODE_EXCLUSIVE if claim.exclusive else ClaimMode.CLAIM_MODE_SHARED,
                state=_STATES[claim.state],
                inside_ids=claim.inside,
                wait=self.wait_of(claim.id) or self._set_aside(claim),
            )
            for claim in self.queue.values()
            if any(within is None or within.overlaps(checkout) for checkout in claim.checkouts)
        ]

    def _step_to(self, queue: Queue, cause: Change) -> Change:
        change = Change()
        for claim in self.queue.values():
            if claim.id not in queue:
                change.execute("DELETE FROM claims WHERE id = ?", claim.id)
                if claim.state != "waiting" and claim.checkouts:
                    change.event(EventKind.EVENT_KIND_HOLD_RELEASED, claim.id, _places(claim))
        for claim in queue.values():
            if (before := self.queue.get(claim.id)) is not claim:
                sql = "INSERT INTO claims (id, claim) VALUES (?, ?) ON CONFLICT DO UPDATE SET claim = excluded.claim"
                change.execute(sql, claim.id, json.dumps(vars(claim)))
                if claim.state != "waiting" and claim.checkouts and (before is None or before.state == "waiting"):
                    change.event(EventKind.EVENT_KIND_HOLD_GRANTED, claim.id, _places(claim))

        def apply() -> None:
            self.queue = queue
            self.changed.notify()

        change.then(apply)
        return cause + change


def _places(claim: Claim) -> str:
    return ", ".join(checkout.path for checkout in claim.checkouts)


def _decode(text: str) -> Claim:
    record = json.loads(text)
    checkouts = tuple(Checkout(*checkout) for checkout in record["checkouts"])
    return Claim(**record | {"checkouts": checkouts, "inside": tuple(record["inside"])})
