"""How a delivery's gate binds connected sessions."""

import os
from dataclasses import dataclass

from ctgapi.errors import REFUSED, CtgError, wire_text
from ctgapi.v1.panes_pb2 import Pane, PaneKind
from ctgapi.v1.sessions_pb2 import Session
from ctgd.delivery import rules
from ctgd.delivery.gate import Gate
from ctgd.delivery.records import Deliveries
from ctgd.delivery.state import Delivery
from ctgd.git.layout import git_directories
from ctgd.sessions.registry import Sessions
from ctgd.workspace.checkout import PROJECT_FILE, Checkout, locate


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

    async def admit_write(self, session: Session, checkout: Checkout, starts: bool) -> None:
        """A submodule or a nested repository is part of the source of the checkouts around it."""
        around: Checkout | None = checkout
        while around and around.covers(checkout):
            await self._admit_to(session, around.path, starts)
            above = locate(parent := os.path.dirname(around.path), "")
            # A plain directory is a checkout only for those who work in it.
            is_one = above and (
                above.path != parent or git_directories(parent) or os.path.exists(f"{parent}/{PROJECT_FILE}")
            )
            around = above if is_one and parent != around.path else None

    async def _admit_to(self, session: Session, top: str, starts: bool) -> None:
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
            rules.require((await self.deliveries.standing(delivery)).lock(), "write")

    async def require_open(self, session_id: str, target: Checkout | None) -> None:
        """For what a session starts through the daemon: the gates of its own checkout and of its target."""
        if session_id:
            session = await self.sessions.get(session_id)
            own = locate(os.fsdecode(session.checkout), "") if session.checkout else None
            for checkout in filter(None, dict.fromkeys((own, target))):
                await self.admit_write(session, checkout, starts=False)

    async def before_write(self, pane: Pane) -> None:
        # A check or a worker may run in a worktree of the daemon's, which has no plan of its own.
        direct = pane.session_id and pane.kind == PaneKind.PANE_KIND_COMMAND
        await self.require_open(pane.session_id, locate(os.fsdecode(pane.checkout), "") if direct else None)
        await self.gate.note_write(pane)

    async def is_discovering(self, session: Session) -> bool:
        delivery = await self.deliveries.latest(top := os.fsdecode(session.checkout))
        unplanned = delivery is None or (delivery.ended and delivery.id != session.delivery_id)
        return bool(top) and unplanned and await self._binds(session, top, delivery)

    async def has_ended(self, delivery_id: str) -> bool:
        return bool(delivery_id) and (await self.deliveries.get(delivery_id)).ended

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
