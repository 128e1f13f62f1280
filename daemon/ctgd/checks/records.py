"""Check runs in the store."""

import json
from dataclasses import dataclass

from ctgapi.errors import NOT_FOUND, CtgError
from ctgapi.v1.checks_pb2 import Check, Outcome
from ctgapi.v1.daemon_pb2 import EventKind
from ctgd.store.store import Change, Store

_AD_HOC_SHOWN = 5


@dataclass
class Terms:
    """What the daemon needs to finish a run, besides its pane."""

    rewrites: list[str]
    defined_timeout_seconds: float
    if_stale: bool
    # Equal for callers that can share the run. A digest, as it covers the environment.
    sharing_digest: str
    # For a run on a copy: the fingerprint of the source that was copied, and that of the prepared copy.
    copied: tuple[str, str] | None = None
    ticket: str = ""


@dataclass
class Run:
    check: Check
    terms: Terms


class CheckRecords:
    def __init__(self, store: Store) -> None:
        self._store = store

    def insert(self, run: Run, change: Change) -> None:
        check = run.check
        change.execute(
            "INSERT INTO checks VALUES (?, ?, ?, ?, ?, '', NULL, ?, ?)",
            # A plan's check says nothing about one of .ctg.toml that has the same name.
            *(check.id, check.checkout, run.terms.ticket or check.name, check.ad_hoc, check.definition_digest),
            *(json.dumps(vars(run.terms)), check.SerializeToString()),
        )

    def finish(self, result: Check) -> Change:
        change = Change()
        counts = result.outcome != Outcome.OUTCOME_ABANDONED and not result.reused
        order = self._store.next_number("verdict", change) if counts else None
        change.execute(
            "UPDATE checks SET definition_digest = ?, fingerprint = ?, verdict_order = ?, result = ? WHERE id = ?",
            *(result.definition_digest, result.fingerprint, order, result.SerializeToString(), result.id),
        )
        change.event(EventKind.EVENT_KIND_CHECK_FINISHED, result.id, f"{result.name}: {result.cause or 'passed'}")
        return change

    async def unfinished(self) -> list[Run]:
        rows = await self._store.query(
            "SELECT result, terms FROM checks JOIN panes USING (id) WHERE ended_unix_seconds IS NULL ORDER BY number"
        )
        return [Run(Check.FromString(result), Terms(**json.loads(terms))) for result, terms in rows]

    async def get(self, check_id: str) -> Check:
        rows = await self._store.query("SELECT result FROM checks WHERE id = ?", check_id)
        if not rows:
            raise CtgError(NOT_FOUND, f"there is no check run {check_id[:60]}", "`ctg ps -a` lists the runs")
        return Check.FromString(rows[0][0])

    async def deciding(self, check: Check, fingerprint: str) -> Check | None:
        """The latest verdict on this very source and definition, or else the latest of all."""
        rows = await self._store.query(
            "SELECT result FROM checks WHERE checkout = ? AND name = ? AND ad_hoc = ? AND verdict_order IS NOT NULL"
            " ORDER BY fingerprint = ? AND definition_digest = ? DESC, verdict_order DESC LIMIT 1",
            *(check.checkout, check.name, check.ad_hoc, fingerprint, check.definition_digest),
        )
        return Check.FromString(rows[0][0]) if rows else None

    async def recent_ad_hoc(self, checkout: bytes) -> list[Check]:
        rows = await self._store.query(
            "SELECT result, max(verdict_order) AS latest FROM checks"
            " WHERE checkout = ? AND ad_hoc AND verdict_order IS NOT NULL GROUP BY name ORDER BY latest DESC LIMIT ?",
            *(checkout, _AD_HOC_SHOWN),
        )
        return [Check.FromString(result) for result, _ in rows]
