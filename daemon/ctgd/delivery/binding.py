"""How a delivery's gate binds connected sessions."""

import os
from dataclasses import dataclass

from ctgapi.errors import REFUSED, CtgError, wire_text
from ctgapi.v1.panes_pb2 import Pane
from ctgapi.v1.sessions_pb2 import Session
from ctgd.delivery import rules
from ctgd.delivery.gate import Gate
from ctgd.delivery.records import Deliveries
from ctgd.delivery.state import Delivery
from ctgd.sessions.registry import Sessions

_WRITE = "write"


@dataclass
class SessionGate:
    deliveries: Deliveries
    gate: Gate
    sessions: Sessions

    async def _binds(self, session: Session, top: str, delivery: Delivery | None) -> bool:
        delivers = session.HasField("budget") and os.fsdecode(session.checkout) == top
        if delivers or (delivery and delivery.id == session.delivery_id):
            return True
        try:
            return (await self.deliveries.policies.observe(top))[0].gate
        except CtgError:
            # A broken .ctg.toml opens no gate, and must not keep an agent from mending it either.
            return (await self.deliveries.policies.seen(top)).gate

    async def admit_write(self, session: Session, top: str, starts: bool) -> None:
        async with self.deliveries.locks[top]:
            delivery = await self.deliveries.latest(top)
            if await self._binds(session, top, delivery):
                await self._require_approval(delivery)
            if starts and delivery:
                await self.gate.start_if_unlocked(delivery, session.id)

    async def _require_approval(self, delivery: Delivery | None) -> None:
        if delivery is None or delivery.ended:
            why = f"{delivery.id} has ended" if delivery else "there is none"
            hint = "call delivery_design with `guide`, or run `ctg plan guide`"
            raise CtgError(REFUSED, f"cannot write without an approved plan, and {why}", hint)
        # Once work has started, the source has no say, and need not be read.
        if not (delivery.approval and delivery.started):
            rules.require((await self.deliveries.standing(delivery)).lock(), _WRITE)

    async def require_open(self, session_id: str) -> None:
        """For what a session starts through the daemon."""
        if session_id and (session := await self.sessions.get(session_id)).checkout:
            await self.admit_write(session, os.fsdecode(session.checkout), starts=False)

    async def before_write(self, pane: Pane) -> None:
        await self.require_open(pane.session_id)
        await self.gate.note_write(pane)

    async def is_discovering(self, session: Session) -> bool:
        delivery = await self.deliveries.latest(top := os.fsdecode(session.checkout))
        unplanned = delivery is None or (delivery.ended and delivery.id != session.delivery_id)
        return bool(top) and unplanned and await self._binds(session, top, delivery)

    async def has_ended(self, delivery_id: str) -> bool:
        return bool(delivery_id) and (await self.deliveries.require("", delivery_id)).ended

    async def obligations(self, session: Session) -> str:
        delivery = await self.deliveries.latest(top := os.fsdecode(session.checkout))
        if delivery is None or delivery.ended or not await self._binds(session, top, delivery):
            return ""
        now = await self.deliveries.standing_come_what_may(delivery)
        lines = [f"ctg: you are delivering {delivery.id}, revision {delivery.revision}: {delivery.plan.goal}"]
        lines += [f"last revised because: {delivery.reason}"] if delivery.reason else []
        lines += [f"assumption: {text}" for text in delivery.plan.assumptions]
        lines += [f"criterion: {text}" for text in now.contract.criteria]
        lines += rules.outstanding(now)
        shown = "\n".join(line[:300] for line in lines)[:8000]
        return wire_text(
            f"{shown}\nThis reminder grants nothing. delivery_status has it all. Next: {now.next_action()}"
        )
