"""What a session's hook events mean: its state, its holds, and what it is told."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import psutil

from ctgapi.errors import INVALID, REFUSED, CtgError, wire_text
from ctgapi.v1.sessions_pb2 import HookEvent, ReportHookRequest, ReportHookResponse, Session
from ctgd.keeper.files import ProcessId
from ctgd.panes import processes
from ctgd.panes.caller import Caller
from ctgd.panes.registry import Panes
from ctgd.sessions.holds import Holds
from ctgd.sessions.registry import ENDED, IDLE, NEEDS_YOU, WORKING, Sessions, label
from ctgd.workspace.admission import Admission
from ctgd.workspace.checkout import Checkout, locate

_STATES = {
    HookEvent.HOOK_EVENT_PROMPT: WORKING,
    HookEvent.HOOK_EVENT_BEFORE_TOOL: WORKING,
    HookEvent.HOOK_EVENT_AFTER_TOOL: WORKING,
    HookEvent.HOOK_EVENT_NEEDS_YOU: NEEDS_YOU,
    HookEvent.HOOK_EVENT_IDLE: IDLE,
}
_GO_BETWEENS = {"sh", "bash", "dash", "zsh", "fish", "ksh", "env", "timeout"}
_ALWAYS_ALLOWED = ("mcp__ctg__delivery_finish", "mcp__ctg__delivery_status")
_JUST_EDITED_SECONDS = 600
_DENIALS_BEFORE_ADVICE = 2
_MAX_WORD_LENGTH = 200


class PlanGate(Protocol):
    async def admit_write(self, session: Session, checkout: Checkout, starts: bool) -> None:
        """Raises if the session may not write there now."""

    async def is_discovering(self, session: Session) -> bool: ...

    async def obligations(self, session: Session) -> str:
        """What its open delivery still owes. Empty if it has none."""

    async def has_ended(self, delivery_id: str) -> bool: ...


def _agent_above(caller: Caller) -> ProcessId | None:
    """Agents run their hooks through a shell."""
    for pid in processes.ancestors(caller.process.pid) if caller.process else ():
        with contextlib.suppress(psutil.Error):
            if psutil.Process(pid).name() not in _GO_BETWEENS:
                return processes.identify(pid)
    return None


def _checkout_of(path: str, home: str) -> Checkout | None:
    directory = os.path.dirname(path)
    while not os.path.isdir(directory):
        directory = os.path.dirname(directory)
    return locate(directory, home)


@dataclass
class Hooks:
    sessions: Sessions
    holds: Holds
    panes: Panes
    admission: Admission
    gate: PlanGate
    # Takes the results that a session is owed, so that each is given once.
    hand_over: Callable[[str], Awaitable[str]]
    # By path, oldest first: who was last admitted to edit it, and when.
    _edits: dict[str, tuple[Session, float]] = field(default_factory=dict)

    async def report(self, asked: ReportHookRequest) -> ReportHookResponse:
        words = asked.agent, asked.conversation, asked.tool, *asked.call_ids
        bad_path = any(b"\0" in path or not os.path.isabs(path) for path in (*asked.paths, asked.transcript or b"/"))
        if (
            not (asked.agent and asked.conversation and asked.event)
            or max(map(len, words)) > _MAX_WORD_LENGTH
            or bad_path
        ):
            raise CtgError(INVALID, "the hook's report is malformed", "run `ctg connect` for this agent again")
        caller, reply = self.panes.identify(asked.caller), ReportHookResponse()
        if caller.pane and caller.pane.worker_id:
            return reply
        async with self.sessions.arriving:
            found = await self.sessions.of_conversation(asked.agent, asked.conversation)
            session = found or await self.sessions.create(asked.agent, asked.conversation)
            session = await self.sessions.update(session.id, partial(self._hear, asked=asked, caller=caller))
        await self._handle(session, asked, caller, reply)
        session = await self.sessions.get(session.id)
        await self.admission.set_waiting_on_person(session.id, session.state == NEEDS_YOU)
        reply.discovering = await self.gate.is_discovering(session)
        return reply

    def _hear(self, session: Session, asked: ReportHookRequest, caller: Caller) -> None:
        if not session.boot_id or session.state == ENDED or self.holds.has_died(session):
            session.process.pid, session.process.start_ticks, _ = _agent_above(caller) or ProcessId(0, 0)
            session.boot_id, session.state = self.panes.boot_id, IDLE
            session.pane_id = caller.pane.id if caller.pane else ""
            session.ClearField("checkout")
        if caller.checkout and not session.HasField("checkout"):
            session.checkout = os.fsencode(caller.checkout.path)
        if asked.HasField("budget"):
            session.budget.CopyFrom(asked.budget)
        session.state, session.heard_unix_seconds = _STATES.get(asked.event, session.state), time.time()
        session.transcript = asked.transcript or session.transcript
        session.tools_used += asked.event == HookEvent.HOOK_EVENT_BEFORE_TOOL

    async def _handle(
        self, session: Session, asked: ReportHookRequest, caller: Caller, reply: ReportHookResponse
    ) -> None:
        match asked.event:
            case HookEvent.HOOK_EVENT_START:
                reply.context = await self.gate.obligations(session)
            case HookEvent.HOOK_EVENT_PROMPT:
                await self.holds.release(session.id)
                over = not session.HasField("budget") and await self.gate.has_ended(session.delivery_id)
                await self.sessions.update(session.id, partial(_begin_turn, unbind=over))
                reply.context = await self.hand_over(session.id)
            case HookEvent.HOOK_EVENT_BEFORE_TOOL:
                try:
                    reply.context = await self._admit(session, asked, caller)
                except CtgError as error:
                    await self.holds.release(session.id, asked.call_ids)
                    reply.objection = await self._denial(session, error)
            case HookEvent.HOOK_EVENT_AFTER_TOOL:
                await self.holds.release(session.id, asked.call_ids)
                # After a batch, nothing that is said would reach the model.
                reply.context = await self.hand_over(session.id) if asked.tool else ""
            case HookEvent.HOOK_EVENT_STOP:
                await self.holds.release(session.id)
                reply.objection = await self.hand_over(session.id) or await self._repair(session)
                await self.sessions.update(
                    session.id, lambda s: setattr(s, "state", WORKING if reply.objection else IDLE)
                )
            case HookEvent.HOOK_EVENT_IDLE:
                await self.holds.release(session.id)
            case HookEvent.HOOK_EVENT_END:
                await self.holds.end(session.id)

    async def _admit(self, session: Session, asked: ReportHookRequest, caller: Caller) -> str:
        if 0 < session.budget.max_tools < session.tools_used and asked.tool not in _ALWAYS_ALLOWED:
            message = f"the budget of {session.budget.max_tools} tool calls is spent"
            raise CtgError(REFUSED, message, "call delivery_finish now, as `blocked` if the work is not verified")
        if not asked.writes:
            return ""
        home, paths = caller.environment.get("HOME", ""), [os.path.realpath(os.fsdecode(p)) for p in asked.paths]
        # A shell can reach the session's own checkout from wherever it has gone.
        own = locate(os.fsdecode(session.checkout), home) if os.path.isdir(session.checkout) else None
        places = [_checkout_of(path, home) for path in paths] or [caller.checkout, own]
        checkouts = list(dict.fromkeys(filter(None, places)))
        for checkout in checkouts:
            await self.gate.admit_write(session, checkout, starts=False)
        inside = caller.pane.hold_ids if caller.pane else ()
        await self.holds.take(session, "".join(asked.call_ids[:1]), asked.tool, checkouts, inside)
        for checkout in checkouts:
            await self.gate.admit_write(session, checkout, starts=True)
        return self._note_edits(session, paths)

    def _note_edits(self, session: Session, paths: list[str]) -> str:
        now, warnings = time.monotonic(), []
        while self._edits and now - self._edits[oldest := next(iter(self._edits))][1] > _JUST_EDITED_SECONDS:
            del self._edits[oldest]
        for path in paths:
            editor, then = self._edits.pop(path, (session, now))
            if editor.id != session.id:
                warnings.append(f"ctg: {label(editor)} edited {path} {now - then:.0f} s ago. Read it again.")
            self._edits[path] = session, now
        return wire_text("\n".join(warnings[:10]))

    async def _denial(self, session: Session, error: CtgError) -> str:
        session = await self.sessions.update(session.id, lambda s: setattr(s, "denials", s.denials + 1))
        text = "; ".join([f"ctg denied this call: {error.message}", *error.details, error.hint])
        if session.denials >= _DENIALS_BEFORE_ADVICE and await self.gate.is_discovering(session):
            text += (
                ". No other write will be admitted either. Write a first plan now, or ask for the one fact it lacks."
            )
        return wire_text(text)

    async def _repair(self, session: Session) -> str:
        """Send a session of `ctg deliver` on, if it stops short of a handoff."""
        if session.repairs_used >= session.budget.max_repairs or await self.gate.has_ended(session.delivery_id):
            return ""
        await self.sessions.update(session.id, lambda s: setattr(s, "repairs_used", s.repairs_used + 1))
        owed = await self.gate.obligations(session) or "ctg: there is no plan yet; call delivery_design with `guide`."
        return f"{owed}\nGo on until delivery_finish has accepted `verified` or `blocked`."


def _begin_turn(session: Session, unbind: bool) -> None:
    session.denials = 0
    if unbind:
        session.delivery_id = ""
