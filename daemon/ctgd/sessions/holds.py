"""The shared holds of tool calls. Agents often skip the hook that would end one, so they are also watched."""

import contextlib
import time
from collections.abc import Container, Sequence
from functools import partial

import anyio
import psutil

from ctgapi.errors import BUSY, CtgError
from ctgapi.v1.sessions_pb2 import Session
from ctgd.config import ConfigFile
from ctgd.panes import processes
from ctgd.sessions.registry import ENDED, NEEDS_YOU, UNKNOWN, WORKING, Sessions
from ctgd.store.store import Change, Store
from ctgd.workspace.admission import Admission
from ctgd.workspace.checkout import Checkout
from ctgd.workspace.rules import Claim

_LOOK_INTERVAL_SECONDS = 0.5
# A process's start is known only to a clock tick, counted from a boot time that is known only to the second.
_START_SLACK_SECONDS = 1.0


def _latest_child(pid: int) -> float:
    """When the youngest live descendant of a process began. It blocks."""
    latest = 0.0
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                # An agent's MCP servers live as long as it does, and belong to no one call.
                if child.status() != psutil.STATUS_ZOMBIE and child.cmdline()[-1:] != ["mcp"]:
                    latest = max(latest, child.create_time())
    return latest


class Holds:
    def __init__(
        self, sessions: Sessions, admission: Admission, store: Store, config: ConfigFile, boot_id: str
    ) -> None:
        self._sessions, self._admission, self._store = sessions, admission, store
        self._config, self._boot_id = config, boot_id
        # By claim: when it last showed a sign of life.
        self._alive_at: dict[str, float] = {}

    async def take(
        self, session: Session, call_id: str, tool: str, where: Sequence[Checkout], inside: Sequence[str]
    ) -> None:
        """Returns with the hold, or raises with the holder's name. Asking again for a call joins its wait."""
        claim_id = next((call.claim_id for call in session.calls if call.id == call_id), "")
        if not claim_id:
            numbering = Change()
            claim_id = f"{session.id}.{self._store.next_number('call', numbering)}"
            claim = Claim(claim_id, f"{session.agent}: {tool}", tuple(where), False, tuple(inside), session=session.id)
            await self._sessions.update(
                session.id,
                lambda saved: saved.calls.add(id=call_id, claim_id=claim_id, began_unix_seconds=time.time()),
                lambda change: self._admission.request([claim], numbering + change),
            )
        with anyio.move_on_after(self._config.latest.hook_wait_seconds):
            await self._admission.changed.until(lambda: self._admission.is_granted(claim_id))
        if wait := self._admission.wait_of(claim_id):
            await self.release(session.id, [call_id])
            raise CtgError(BUSY, f"the checkout is busy: this call was {wait.summary}", "read meanwhile, or try again")
        if claim_id not in self._admission.queue:
            raise CtgError(BUSY, "this call was given up while it waited", "try again")

    async def release(self, session_id: str, call_ids: Container[str] | None = None) -> None:
        """Those calls' holds, or all of the session's."""
        for call in list((await self._sessions.get(session_id)).calls):
            if call_ids is None or call.id in call_ids:
                self._alive_at.pop(call.claim_id, None)
                drop = partial(_drop, claim_id=call.claim_id)
                await self._sessions.update(session_id, drop, partial(self._admission.finish, call.claim_id))

    async def end(self, session_id: str) -> None:
        await self.release(session_id)
        await self._sessions.update(session_id, lambda session: setattr(session, "state", ENDED))

    async def watch(self) -> None:
        while True:
            await self._sessions.changed.until(lambda: self._sessions.live)
            for session in list(self._sessions.live.values()):
                # On a full disk, the next look tries again.
                with contextlib.suppress(CtgError):
                    await self._look_at(session)
            await anyio.sleep(_LOOK_INTERVAL_SECONDS)

    def has_died(self, session: Session) -> bool:
        lives = not session.process.pid or processes.lives(session.process.pid, session.process.start_ticks)
        return bool(session.boot_id) and (session.boot_id != self._boot_id or not lives)

    async def _look_at(self, session: Session) -> None:
        if self.has_died(session):
            return await self.end(session.id)
        if not session.calls:
            return None
        pid, now, config = session.process.pid, anyio.current_time(), self._config.latest
        latest = await anyio.to_thread.run_sync(_latest_child, pid) if pid else 0.0
        for call in session.calls:
            # One that still waits after its hook has given up was left by a daemon that died.
            awaited = time.time() < call.began_unix_seconds + config.hook_wait_seconds
            waits = awaited and not self._admission.is_granted(call.claim_id)
            if waits or session.state == NEEDS_YOU or latest > call.began_unix_seconds - _START_SLACK_SECONDS:
                self._alive_at[call.claim_id] = now
            elif now - self._alive_at.setdefault(call.claim_id, now) > config.hold_lapse_seconds:
                await self.release(session.id, [call.id])
                await self._sessions.update(session.id, _lose_track)
        return None


def _drop(session: Session, claim_id: str) -> None:
    for index in reversed([index for index, call in enumerate(session.calls) if call.claim_id == claim_id]):
        del session.calls[index]


def _lose_track(session: Session) -> None:
    if session.state == WORKING:
        session.state = UNKNOWN
