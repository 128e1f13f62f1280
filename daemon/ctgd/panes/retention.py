"""Trimming ended history by age and by total size."""

import logging
import shutil
import time
from collections.abc import Callable, Container

import anyio

from ctgapi.errors import CtgError
from ctgapi.v1.daemon_pb2 import EventKind
from ctgapi.v1.panes_pb2 import Pane
from ctgd.config import ConfigFile
from ctgd.panes.presence import has_died
from ctgd.panes.registry import Panes
from ctgd.store.store import Change, Store

log = logging.getLogger(__name__)
_IDLE_INTERVAL_SECONDS = 3600
_BUSY_INTERVAL_SECONDS = 2
_BATCH = 500
_DAY_SECONDS = 86400


class Retention:
    def __init__(self, panes: Panes, store: Store, config: ConfigFile, pinned: Callable[[], Container[str]]) -> None:
        self._panes, self._store, self._config, self._pinned = panes, store, config, pinned

    async def run(self) -> None:
        while True:
            ended = self._panes.ended.next()
            try:
                while await self._trim():
                    pass
            except CtgError as error:
                log.warning("cannot trim history: %s", error.message)
            with anyio.move_on_after(_IDLE_INTERVAL_SECONDS):
                await ended.wait()
            await anyio.sleep(_BUSY_INTERVAL_SECONDS)

    async def _trim(self) -> bool:
        """Remove one batch. False when there was nothing to remove."""
        config = self._config.latest
        cutoff = time.time() - config.history_days * _DAY_SECONDS
        [(total, oldest)] = await self._store.query("SELECT total(stored_bytes), min(ended_unix_seconds) FROM panes")
        excess = total - (config.history_limit_mib << 20)
        if excess <= 0 and (oldest is None or oldest >= cutoff):
            return False
        rows = await self._store.query(
            "SELECT id, ended_unix_seconds, stored_bytes, pane FROM panes WHERE ended_unix_seconds IS NOT NULL"
            " AND NOT EXISTS (SELECT 1 FROM requests WHERE key = owner AND finished_unix_seconds IS NULL)"
            " AND NOT EXISTS (SELECT 1 FROM delivery_runs JOIN deliveries ON delivery = deliveries.id"
            " WHERE pane_id = panes.id AND NOT ended)"
            " ORDER BY ended_unix_seconds LIMIT ?",
            _BATCH,
        )
        change, trimmed, pinned = Change(), [], self._pinned()
        for pane_id, ended_at, size, blob in rows:
            if excess <= 0 and ended_at >= cutoff:
                break
            # A foreground client may have yet to come back for its output and its exit code.
            awaited = any(client.process.pid and not has_died(client) for client in Pane.FromString(blob).clients)
            if pane_id in pinned or (awaited and ended_at > time.time() - _IDLE_INTERVAL_SECONDS):
                continue
            excess -= size
            trimmed.append(pane_id)
            change.execute("DELETE FROM panes WHERE id = ?", pane_id)
            change.execute("DELETE FROM events WHERE subject_id = ?", pane_id)
        if not trimmed:
            return False
        # Files first: a row without files is trimmed again, and removing them makes room for the commit.
        for pane_id in trimmed:
            await anyio.to_thread.run_sync(shutil.rmtree, self._panes.directory_of(pane_id), True)
        change.execute(
            "DELETE FROM requests WHERE finished_unix_seconds < ?"
            " AND NOT EXISTS (SELECT 1 FROM panes WHERE owner = key)"
            " AND NOT EXISTS (SELECT 1 FROM worktrees WHERE owner = key)",
            cutoff,
        )
        change.execute(
            "DELETE FROM events WHERE unix_seconds < ? AND subject_id NOT IN (SELECT id FROM panes)"
            " AND subject_id NOT IN (SELECT id FROM requests)",
            cutoff,
        )
        change.execute("DELETE FROM sessions WHERE ended AND heard_unix_seconds < ?", cutoff)
        change.execute("DELETE FROM replies WHERE unix_seconds < ?", time.time() - _DAY_SECONDS)
        change.event(EventKind.EVENT_KIND_HISTORY_TRIMMED, "", f"{len(trimmed)} ended panes")
        await self._store.commit(change)
        return True
