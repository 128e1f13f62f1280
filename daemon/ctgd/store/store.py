"""The store. State changes in one way: describe a `Change`, commit it, and only then let memory and clients see it."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import anyio

from ctgapi.errors import STORAGE, CtgError, wire_text
from ctgapi.v1.daemon_pb2 import Event, EventKind
from ctgd.store.schema import open_database
from ctgd.tasks import Changes

log = logging.getLogger(__name__)
T = TypeVar("T")
_RETRY_SECONDS = 0.5


class Change:
    """Statements and events for one transaction, and what to do in memory once it is durable."""

    def __init__(self) -> None:
        self.statements: list[tuple[str, Sequence[object]]] = []
        self.effects: list[Callable[[], object]] = []

    def execute(self, sql: str, *parameters: object) -> None:
        self.statements.append((sql, parameters))

    def event(self, kind: EventKind.ValueType, subject_id: str, summary: str) -> None:
        sql = "INSERT INTO events (unix_seconds, kind, subject_id, summary) VALUES (?, ?, ?, ?)"
        self.execute(sql, time.time(), kind, subject_id, wire_text(summary))

    def remember_reply(self, request_key: str, subject_ids: Sequence[str]) -> None:
        if request_key:
            self.execute("INSERT INTO replies VALUES (?, ?, ?)", request_key, time.time(), " ".join(subject_ids))

    def then(self, effect: Callable[[], object]) -> None:
        self.effects.append(effect)

    def __add__(self, other: "Change") -> "Change":
        both = Change()
        both.statements, both.effects = self.statements + other.statements, self.effects + other.effects
        return both


class Store:
    def __init__(self, path: str) -> None:
        self.committed = Changes()
        self._path = path
        self._writer, self._reader = open_database(path), open_database(path)
        # Threads of their own, so that a read never waits for an fsync, nor either of them for a fingerprint.
        self._write_thread, self._read_thread = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._pending: list[tuple[Change, asyncio.Future[None]]] = []
        self._submitted = Changes()
        self._counters: dict[str, int] = dict(self._reader.execute("SELECT name, value FROM counters"))

    def next_number(self, counter: str, change: Change, above: int = 0) -> int:
        number = self._counters[counter] = max(self._counters.get(counter, 0), above) + 1
        sql = "INSERT INTO counters VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = max(value, excluded.value)"
        change.execute(sql, counter, number)
        return number

    async def commit(self, change: Change) -> None:
        """Returns once the change is durable and its effects have run. On an error, neither has happened."""
        done = asyncio.get_running_loop().create_future()
        self._pending.append((change, done))
        self._submitted.notify()
        # A caller that holds a lock must keep it until the effects have run.
        with anyio.CancelScope(shield=True):
            await done

    async def run(self) -> None:
        """Commit all that has gathered during the last commit, in one transaction."""
        while True:
            await self._submitted.until(lambda: self._pending)
            await self._flush()

    async def _flush(self) -> None:
        batch, self._pending = self._pending, []
        written = asyncio.get_running_loop().run_in_executor(self._write_thread, self._write, [c for c, _ in batch])
        for (change, done), error in zip(batch, await written, strict=True):
            if error:
                hint = "free some disk space; running work goes on meanwhile"
                done.set_exception(CtgError(STORAGE, f"cannot write {self._path}: {error}", hint))
                continue
            for effect in change.effects:
                effect()
            done.set_result(None)
        self.committed.notify()

    def _write(self, changes: list[Change]) -> list[sqlite3.Error | None]:
        try:
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                for change in changes:
                    for sql, parameters in change.statements:
                        self._writer.execute(sql, parameters)
        except sqlite3.Error as error:
            # One change must not take the others down with it.
            return [error] if len(changes) == 1 else [self._write([change])[0] for change in changes]
        return [None] * len(changes)

    async def query(self, sql: str, *parameters: object) -> list[Any]:
        def fetch() -> list[Any]:
            return self._reader.execute(sql, parameters).fetchall()

        return await asyncio.get_running_loop().run_in_executor(self._read_thread, fetch)

    async def earlier_reply(self, request_key: str) -> list[str]:
        rows = await self.query("SELECT subject_ids FROM replies WHERE request_key = ?", request_key)
        return rows[0][0].split() if rows else []

    async def events(self, since: int, limit: int) -> list[Event]:
        rows = await self.query("SELECT * FROM events WHERE number > ? ORDER BY number LIMIT ?", since, limit)
        return [Event(number=n, unix_seconds=t, kind=k, subject_id=i, summary=s) for n, t, k, i, s in rows]


async def persistently(save: Callable[[], Awaitable[T]], on_failure: Callable[[str], object] = lambda _: None) -> T:
    """Save something that has already happened. It cannot be refused, so a full disk only delays it."""
    reported = False
    while True:
        try:
            return await save()
        except CtgError as error:
            if error.kind != STORAGE:
                raise
            if not reported:
                log.error("%s", error.message)
                on_failure(error.message)
                reported = True
        await anyio.sleep(_RETRY_SECONDS)
