"""The policy that each checkout has been seen to have."""

import contextlib
import os

import anyio

from ctgapi.errors import REFUSED, CtgError
from ctgapi.v1.daemon_pb2 import EventKind
from ctgd.agents.workers import is_agent
from ctgd.checks.project import committed_project, load_project
from ctgd.delivery.policy import Policy
from ctgd.git.layout import git_directories
from ctgd.panes.caller import Caller
from ctgd.store.store import Change, Store
from ctgd.tasks import Changes


class Policies:
    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, anyio.Lock()
        # The checkouts with `gate = "always"`.
        self.gated: set[str] = set()
        self.changed = Changes()

    async def load(self) -> None:
        rows = await self._store.query("SELECT checkout FROM policies WHERE json_extract(policy, '$.gate')")
        self.gated.update(os.fsdecode(checkout) for (checkout,) in rows)

    async def _stored(self, top: str) -> Policy | None:
        rows = await self._store.query("SELECT policy FROM policies WHERE checkout = ?", os.fsencode(top))
        return Policy.model_validate_json(rows[0][0]) if rows else None

    async def seen(self, top: str) -> Policy:
        """A new place starts from its primary checkout's or its commit's, or making one would be a way round it."""
        if stored := await self._stored(top):
            return stored
        if not (git := git_directories(top)):
            return Policy()
        if git.linked and (inherited := await self._stored(os.path.dirname(git.common))):
            return inherited
        try:
            policy = Policy.of(await anyio.to_thread.run_sync(committed_project, top, "HEAD"))
        except CtgError:
            # A file that is not valid has never applied.
            policy = Policy()
        # A full disk must not keep anyone from reading a status.
        with contextlib.suppress(CtgError):
            await self._save(top, policy, Change())
        return policy

    async def observe(self, top: str) -> tuple[Policy, list[str]]:
        """The policy that applies, and how .ctg.toml falls short of it."""
        async with self._lock:
            seen, written = await self.seen(top), Policy.of(load_project(top))
            if (policy := seen.after_seeing(written)) != seen:
                await self._save(top, policy, Change())
        advice = "the earlier version applies until a person confirms this with `ctg init`"
        return policy, [f".ctg.toml is weaker than it was: {how}; {advice}" for how in policy.weakenings(written)]

    async def proposal(self, top: str) -> tuple[list[str], str]:
        policy, written = (await self.observe(top))[0], Policy.of(load_project(top))
        return policy.weakenings(written), policy.change_digest(written)

    async def confirm(self, caller: Caller, digest: str) -> None:
        if is_agent(caller) or (caller.pane and (caller.pane.worker_id or caller.pane.read_only_paths)):
            raise CtgError(REFUSED, "only a person may accept a weaker .ctg.toml", "ask the user to run `ctg init`")
        top = caller.require_checkout().path
        async with self._lock:
            seen, written = await self.seen(top), Policy.of(load_project(top))
            if seen != written:
                if digest != seen.change_digest(written):
                    raise CtgError(REFUSED, ".ctg.toml has changed since you were asked", "run `ctg init` again")
                change = Change()
                change.event(EventKind.EVENT_KIND_POLICY_WEAKENED, "", f"{top}: {'; '.join(seen.weakenings(written))}")
                await self._save(top, written, change)

    async def _save(self, top: str, policy: Policy, change: Change) -> None:
        text = policy.model_dump_json(by_alias=True)
        change.execute("INSERT OR REPLACE INTO policies VALUES (?, ?)", os.fsencode(top), text)
        change.then(lambda: self.gated.add(top) if policy.gate else self.gated.discard(top))
        change.then(self.changed.notify)
        await self._store.commit(change)
