"""Requests in the store and in memory, and the environment that each keeps while its work may need it."""

import contextlib
import json
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from ctgapi.errors import NOT_FOUND, REFUSED, STORAGE, CtgError
from ctgapi.v1.daemon_pb2 import EventKind
from ctgapi.v1.requests_pb2 import Request, RequestStatus
from ctgd.panes.caller import Caller
from ctgd.store.store import Change, Store, persistently
from ctgd.tasks import Changes

Edit = Callable[[Request], object]
Commit = Callable[[Change], Awaitable[None]]


@dataclass
class Saved:
    """A request. The key is unique for ever; its id may be one that a person chose."""

    key: str
    record: Request
    # What was fixed at admission, as the JSON of its mode's own plan.
    plan: str
    changed: Changes = field(default_factory=Changes)
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    trouble: str = ""

    @property
    def finished(self) -> bool:
        return self.record.HasField("ended_unix_seconds")

    def report_trouble(self, trouble: str) -> None:
        self.trouble = trouble
        self.changed.notify()


class Requests:
    def __init__(self, store: Store, directory: str, boot_id: str) -> None:
        self.unfinished: dict[str, Saved] = {}
        self.store, self._directory, self._boot_id = store, directory, boot_id

    async def load(self) -> None:
        self.unfinished = {
            saved.key: saved for saved in await self.select("finished_unix_seconds IS NULL ORDER BY number")
        }
        for key in os.listdir(self._directory):
            if key not in self.unfinished or self.caller(key) is None:
                self.drop_caller(key)

    async def select(self, condition: str, *parameters: object) -> list[Saved]:
        rows = await self.store.query(f"SELECT key, request, plan FROM requests WHERE {condition}", *parameters)
        return [self.unfinished.get(key) or Saved(key, Request.FromString(blob), plan) for key, blob, plan in rows]

    async def get(self, key: str) -> Saved:
        for saved in await self.select("key = ?", key):
            return saved
        raise CtgError(NOT_FOUND, f"there is no request {key[:60]}", "`ctg request list -a` lists them")

    def new_key(self, prefix: str, change: Change) -> str:
        return f"{prefix}{self.store.next_number('request', change)}"

    def add(self, saved: Saved, change: Change, repository: bytes = b"") -> None:
        record = saved.record
        record.created_unix_seconds = time.time()
        change.execute(
            "INSERT INTO requests VALUES (?, ?, ?, ?, NULL, ?, ?)",
            *(int(saved.key[1:]), saved.key, record.id, repository, saved.plan, record.SerializeToString()),
        )
        change.event(EventKind.EVENT_KIND_REQUEST_CREATED, record.id, ", ".join(task.name for task in record.tasks))
        change.then(lambda: self.unfinished.update({saved.key: saved}))

    async def update(self, saved: Saved, edit: Edit, summary: str, commit: Commit | None = None) -> None:
        """Apply an edit to a copy, save that, and only then show it. `commit` may add to the transaction."""

        async def save() -> None:
            async with saved.lock:
                record = Request()
                record.CopyFrom(saved.record)
                edit(record)
                if record != saved.record:
                    await (commit or self.store.commit)(self._saving(saved, record, summary))

        await persistently(save, saved.report_trouble)

    def _saving(self, saved: Saved, record: Request, summary: str) -> Change:
        change, finished = Change(), record.HasField("ended_unix_seconds")
        change.execute(
            "UPDATE requests SET request = ?, finished_unix_seconds = ? WHERE key = ?",
            *(record.SerializeToString(), record.ended_unix_seconds if finished else None, saved.key),
        )
        kind = EventKind.EVENT_KIND_REQUEST_FINISHED if finished else EventKind.EVENT_KIND_REQUEST_UPDATED
        change.event(kind, record.id, summary or RequestStatus.Name(record.status).split("_", 2)[2].lower())

        def apply() -> None:
            saved.record = record
            if finished:
                self.unfinished.pop(saved.key, None)
                self.drop_caller(saved.key)
            saved.report_trouble("")

        change.then(apply)
        return change

    def keep_caller(self, key: str, caller: Caller) -> None:
        kept = [
            self._boot_id,
            caller.directory,
            caller.environment,
            caller.umask,
            caller.open_files_limit,
            caller.session,
        ]
        path = os.path.join(self._directory, key)
        try:
            with open(f"{path}.new", "w") as file:
                json.dump(kept, file)
            os.replace(f"{path}.new", path)
        except OSError as error:
            self.drop_caller(f"{key}.new")
            raise CtgError(STORAGE, f"cannot write {path}: {error.strerror}", "free some disk space") from None

    def caller(self, key: str) -> Caller | None:
        """Who the request works for. After a reboot there is nobody, and nothing more starts."""
        try:
            with open(os.path.join(self._directory, key)) as file:
                boot_id, directory, environment, umask, open_files_limit, session = json.load(file)
        except (OSError, ValueError):
            return None
        caller = Caller(directory, None, environment, umask, open_files_limit, None, None, session)
        return caller if boot_id == self._boot_id else None

    def require_caller(self, key: str) -> Caller:
        if (caller := self.caller(key)) is None:
            raise CtgError(REFUSED, "the machine restarted before it could start", "ask for it again")
        return caller

    def drop_caller(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(self._directory, key))
