"""Deliveries in the store, and the facts that the rules are given."""

import fnmatch
import json
import os
import time
from collections import defaultdict
from typing import Any

import anyio

from ctgapi.errors import NOT_FOUND, CtgError
from ctgapi.v1.daemon_pb2 import EventKind
from ctgd.delivery.forms import Plan
from ctgd.delivery.policies import Policies
from ctgd.delivery.standing import Standing
from ctgd.delivery.state import Delivery, Facts, Run
from ctgd.git import read
from ctgd.git.layout import git_directories
from ctgd.store.store import Change, Store
from ctgd.workspace.fingerprint import Fingerprints
from ctgd.workspace.sources import CACHES

_HOW_TO_START = "read `ctg plan guide`, then run `ctg plan new FILE`"


def is_linked(top: str, path: str) -> bool:
    whole = os.path.normpath(os.path.join(top, path))
    return os.path.realpath(whole) != whole


def _unwatched(top: str, paths: list[str]) -> set[str]:
    """Those that the fingerprint leaves out, so that no result could be bound to them."""
    ignored = read.ignored(top, (f"./{path}" for path in paths), untracked_only=True) if git_directories(top) else []
    return {p for p in paths if f"./{p}" in ignored or any(fnmatch.filter(p.split("/"), cache) for cache in CACHES)}


def _missing(top: str, plan: Plan) -> tuple[list[str], list[str]]:
    """It blocks."""
    present = [path for path in plan.artifacts if not is_linked(top, path) and os.path.exists(os.path.join(top, path))]
    unwatched = _unwatched(top, [path for path in present if os.path.normpath(path) != "."])
    artifacts = [path for path in plan.artifacts if path not in present]
    artifacts += [
        f"{path} as source; it is ignored, and can only be an output" for path in present if path in unwatched
    ]
    return artifacts, [p for p in plan.outputs if is_linked(top, p) or not os.path.isfile(os.path.join(top, p))]


class Deliveries:
    def __init__(self, store: Store, policies: Policies, fingerprints: Fingerprints) -> None:
        self.store, self.policies, self.fingerprints = store, policies, fingerprints
        # By checkout. Held from the reading of a delivery until its change is saved.
        self.locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def select(self, condition: str, *parameters: object) -> list[Delivery]:
        """Each is the caller's own copy."""
        rows = await self.store.query(f"SELECT record FROM deliveries WHERE {condition}", *parameters)
        return [Delivery.model_validate(json.loads(record)) for (record,) in rows]

    async def latest(self, top: str) -> Delivery | None:
        return next(iter(await self.select("checkout = ? ORDER BY number DESC LIMIT 1", os.fsencode(top))), None)

    async def require(self, top: str) -> Delivery:
        if delivery := await self.latest(top):
            return delivery
        raise CtgError(NOT_FOUND, f"{top} has no plan", _HOW_TO_START)

    async def get(self, delivery_id: str) -> Delivery:
        for delivery in await self.select("id = ?", delivery_id.upper()):
            return delivery
        raise CtgError(NOT_FOUND, f"there is no delivery {delivery_id[:20]}", _HOW_TO_START)

    async def reviewed(self, delivery: Delivery) -> Delivery:
        """As it is once no independent reviewer is at work on it."""
        while delivery.pending_review:
            committed = self.store.committed.next()
            if (delivery := await self.get(delivery.id)).pending_review:
                await committed.wait()
        return delivery

    async def runs(self, delivery: Delivery) -> list[Run]:
        rows = await self.store.query("SELECT run FROM delivery_runs WHERE delivery = ? ORDER BY rowid", delivery.id)
        return [Run.model_validate_json(run) for (run,) in rows]

    async def standing(self, delivery: Delivery, fingerprint: str = "") -> Standing:
        top = delivery.checkout
        fingerprint = fingerprint or (await self.fingerprints.take(top)).fingerprint
        policy, weakenings = await self.policies.observe(top)
        artifacts, outputs = await anyio.to_thread.run_sync(_missing, top, delivery.plan)
        runs = await self.runs(delivery)
        return Standing(delivery, Facts(fingerprint, policy.required, runs, artifacts, outputs, weakenings))

    async def standing_come_what_may(self, delivery: Delivery) -> Standing:
        """For giving up, which must work when the source or .ctg.toml cannot be read. Nothing is fresh then."""
        try:
            return await self.standing(delivery)
        except CtgError as error:
            policy, why = await self.policies.seen(delivery.checkout), "; ".join([error.message, *error.details])
            return Standing(delivery, Facts("unreadable", policy.required, await self.runs(delivery), notes=[why]))

    def save(self, delivery: Delivery, change: Change, action: str, receipt: object = None) -> Change:
        """History is kept apart and only added to, so that the record stays small."""
        change.execute(
            "INSERT INTO deliveries VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (number) DO UPDATE"
            " SET ended = excluded.ended, awaits_review = excluded.awaits_review, record = excluded.record",
            *(int(delivery.id[1:]), delivery.id, os.fsencode(delivery.checkout), delivery.ended),
            *(delivery.pending_review is not None, json.dumps(delivery.model_dump())),
        )
        entry = {"action": action, "revision": delivery.revision, "unixSeconds": time.time(), "receipt": receipt}
        text = json.dumps(entry, default=lambda model: model.model_dump())
        change.execute("INSERT INTO delivery_history VALUES (?, ?)", delivery.id, text)
        change.event(EventKind.EVENT_KIND_DELIVERY_UPDATED, delivery.id, f"revision {delivery.revision}: {action}")
        return change

    def add_run(self, delivery_id: str, run: Run, change: Change) -> None:
        change.execute("INSERT INTO delivery_runs VALUES (?, ?, ?)", delivery_id, run.pane_id, run.model_dump_json())

    async def history(self, delivery: Delivery, after: int, limit: int) -> list[tuple[int, str]]:
        sql = "SELECT rowid, entry FROM delivery_history WHERE delivery = ? AND rowid > ? ORDER BY rowid LIMIT ?"
        rows: list[Any] = await self.store.query(sql, delivery.id, after, limit)
        return rows
