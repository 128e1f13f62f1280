"""Which worktrees are ctgd's. One is recorded before it is made, and forgotten only after it is gone."""

import hashlib
import os
import socket
from typing import NamedTuple

from ctgapi.errors import REFUSED, CtgError
from ctgapi.v1.daemon_pb2 import EventKind
from ctgd.store.store import Change, Store, persistently
from ctgd.workspace.checkout import Checkout, locate

# Below the kernel's range for outgoing connections, so a reserved port stays free.
_PORTS = range(20000, 30000)
# Owners that are not requests.
PERSON, COPY = "person", "copy"


class Worktree(NamedTuple):
    path: str
    # The common git directory, and the checkout that it was made for.
    repository: str
    main: str
    # Without `refs/heads/`. Empty for a detached one.
    branch: str
    # The key of the request that it belongs to, or PERSON or COPY; and its name within that.
    owner: str
    name: str
    port: int

    @property
    def checkout(self) -> Checkout:
        found = locate(self.path, "")
        return found if found and found.path == self.path else Checkout(self.path, self.path)

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}" if self.branch else ""

    @property
    def support(self) -> str:
        """ctgd's own files about it, outside it."""
        parent, name = os.path.split(self.path)
        return os.path.join(parent, ".ctg", name)


class Worktrees:
    def __init__(self, store: Store, directory: str) -> None:
        self.by_path: dict[str, Worktree] = {}
        self._store, self._directory = store, directory
        self._promised_ports: set[int] = set()

    async def load(self) -> None:
        for row in await self._store.query("SELECT * FROM worktrees ORDER BY rowid"):
            worktree = Worktree(*(os.fsdecode(value) if isinstance(value, bytes) else value for value in row))  # type: ignore[arg-type]
            self.by_path[worktree.path] = worktree

    def owned_by(self, owner: str) -> list[Worktree]:
        return [worktree for worktree in self.by_path.values() if worktree.owner == owner]

    def find(self, owner: str, name: str) -> Worktree | None:
        return next((worktree for worktree in self.owned_by(owner) if worktree.name == name), None)

    def path_for(self, repository: str, folder: str) -> str:
        project = os.path.basename(repository.removesuffix("/.git").removesuffix(".git"))
        digest = hashlib.sha256(os.fsencode(repository)).hexdigest()[:6]
        return os.path.join(os.path.realpath(self._directory), f"{project}-{digest}", folder)

    async def add(
        self, repository: str, main: str, folder: str, branch: str, owner: str, name: str, change: Change | None = None
    ) -> Worktree:
        worktree = Worktree(self.path_for(repository, folder), repository, main, branch, owner, name, self._free_port())
        change = change or Change()
        values = (os.fsencode(value) if isinstance(value, str) else value for value in worktree[:4])
        change.execute("INSERT INTO worktrees VALUES (?, ?, ?, ?, ?, ?, ?)", *values, *worktree[4:])
        change.event(EventKind.EVENT_KIND_WORKTREE_ADDED, "", worktree.path)
        change.then(lambda: self.by_path.update({worktree.path: worktree}))
        try:
            await self._store.commit(change)
        finally:
            self._promised_ports.discard(worktree.port)
        return worktree

    async def forget(self, worktree: Worktree) -> None:
        change = Change()
        change.execute("DELETE FROM worktrees WHERE path = ?", os.fsencode(worktree.path))
        change.event(EventKind.EVENT_KIND_WORKTREE_REMOVED, "", worktree.path)
        change.then(lambda: self.by_path.pop(worktree.path, None))
        await persistently(lambda: self._store.commit(change))

    def _free_port(self) -> int:
        taken = self._promised_ports | {worktree.port for worktree in self.by_path.values()}
        for port in (port for port in _PORTS if port not in taken):
            with socket.socket() as probe:
                try:
                    probe.bind(("127.0.0.1", port))
                except OSError:
                    continue
            self._promised_ports.add(port)
            return port
        raise CtgError(REFUSED, "no port is free for another worktree", "run `ctg prune`")
