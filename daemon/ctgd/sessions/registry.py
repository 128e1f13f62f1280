"""Sessions in the store and in memory, and which of them a caller belongs to."""

import os
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping

import anyio

from ctgapi.v1.daemon_pb2 import EventKind
from ctgapi.v1.panes_pb2 import Pane
from ctgapi.v1.sessions_pb2 import LastHeard, Session, SessionState
from ctgd.agents.routing import adapter_for
from ctgd.panes import processes
from ctgd.store.store import Change, Store
from ctgd.tasks import Changes

WORKING, IDLE = SessionState.SESSION_STATE_WORKING, SessionState.SESSION_STATE_IDLE
NEEDS_YOU, UNKNOWN = SessionState.SESSION_STATE_NEEDS_YOU, SessionState.SESSION_STATE_UNKNOWN
ENDED = SessionState.SESSION_STATE_ENDED
# A sandbox hides a caller's ancestry, and these then name its conversation.
_CONVERSATION_VARIABLES = ("CODEX_THREAD_ID", "CLAUDE_CODE_SESSION_ID")
_EVENTS = {NEEDS_YOU: EventKind.EVENT_KIND_SESSION_NEEDS_YOU}


def label(session: Session) -> str:
    return f"{session.id} ({session.agent})"


class Sessions:
    def __init__(self, store: Store) -> None:
        self.live: dict[str, Session] = {}
        self.changed = Changes()
        # Held while a conversation is looked up and, if it is new, saved.
        self.arriving = anyio.Lock()
        self._store, self._lock = store, anyio.Lock()

    async def load(self) -> None:
        for session in await self._select("NOT ended"):
            session.state = UNKNOWN
            self.live[session.id] = session

    async def _select(self, condition: str, *parameters: object) -> list[Session]:
        rows = await self._store.query(f"SELECT session FROM sessions WHERE {condition}", *parameters)
        return [self.live.get((found := Session.FromString(blob)).id, found) for (blob,) in rows]

    async def get(self, session_id: str) -> Session:
        """One that has been trimmed is bound by nothing."""
        found = self.live.get(session_id) or next(iter(await self._select("id = ?", session_id)), None)
        return found or Session(id=session_id, conversation=session_id, state=ENDED)

    async def of_conversation(self, agent: str, conversation: str) -> Session | None:
        return next(iter(await self._select("agent = ? AND conversation = ?", agent, conversation)), None)

    async def of_pane(self, pane_id: str) -> list[Session]:
        """The one heard last comes last."""
        return await self._select("pane_id = ? ORDER BY heard_unix_seconds", pane_id)

    async def last_heard(self) -> list[LastHeard]:
        rows = await self._store.query("SELECT agent, max(heard_unix_seconds) FROM sessions GROUP BY agent")
        return [LastHeard(agent=agent, unix_seconds=heard) for agent, heard in rows]

    def of_caller(self, pid: int, environment: Mapping[str, str]) -> str:
        """One process may host several conversations. The caller's has just been heard, by the hook before its call."""
        if not self.live:
            return ""
        recent_last = sorted(self.live.values(), key=lambda session: session.heard_unix_seconds)
        by_pid = {session.process.pid: session.id for session in recent_last}
        named = {environment.get(variable) for variable in _CONVERSATION_VARIABLES}
        ancestors: Iterable[int] = processes.ancestors(pid) if pid else ()
        by_ancestry = (by_pid[ancestor] for ancestor in ancestors if ancestor in by_pid)
        return next(by_ancestry, "") or next((s.id for s in recent_last if s.conversation in named), "")

    async def create(self, agent: str, conversation: str) -> Session:
        change = Change()
        session = Session(id=f"S{self._store.next_number('session', change)}", agent=agent, conversation=conversation)
        await self._store.commit(change + self._saving(Session(), session))
        return session

    async def update(
        self,
        session_id: str,
        edit: Callable[[Session], object],
        commit: Callable[[Change], Awaitable[None]] | None = None,
    ) -> Session:
        """Apply an edit to a copy, save that, and only then show it. `commit` may add to the transaction."""
        async with self._lock:
            old, new = await self.get(session_id), Session()
            new.CopyFrom(old)
            edit(new)
            if new != old or commit:
                await (commit or self._store.commit)(self._saving(old, new))
            return new

    def _saving(self, old: Session, new: Session) -> Change:
        change = Change()
        change.execute(
            "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(new.id, new.agent, new.conversation, new.pane_id, new.state == ENDED),
            *(new.heard_unix_seconds or time.time(), new.SerializeToString()),
        )
        if new.state != old.state:
            word = SessionState.Name(new.state).removeprefix("SESSION_STATE_").lower().replace("_", " ")
            kind = _EVENTS.get(new.state, EventKind.EVENT_KIND_SESSION_UPDATED)
            if (old.state, new.state) == (WORKING, IDLE):
                kind = EventKind.EVENT_KIND_SESSION_RESTED
            change.event(kind, new.id, f"{new.agent} in {os.fsdecode(new.checkout) or 'no checkout'}: {word}")

        def apply() -> None:
            self.live[new.id] = new
            if new.state == ENDED:
                del self.live[new.id]
            self.changed.notify()

        change.then(apply)
        return change

    async def command_to_resume(self, pane: Pane) -> list[str] | None:
        """For a pane whose command is an agent that has been heard from."""
        program = os.fsdecode(pane.argv[0])
        for session in reversed(await self.of_pane(pane.id)):
            if os.path.basename(program) == session.agent and os.path.exists(session.transcript):
                return adapter_for(session.agent).resumed(
                    program, session.conversation, os.fsdecode(session.transcript)
                )
        return None
