"""When a check passes, and for how long that counts. Pure."""

from collections.abc import Sequence

from ctgapi.v1.checks_pb2 import Check, Outcome
from ctgapi.v1.common_pb2 import Freshness
from ctgapi.v1.panes_pb2 import EndReason, Pane

MAX_NAMED_PATHS = 1000
_ABANDONED: dict[int, str] = {
    EndReason.END_REASON_STOPPED: "it was stopped",
    EndReason.END_REASON_CANCELLED: "it was cancelled",
    EndReason.END_REASON_KEEPER_LOST: "its keeper was killed",
    EndReason.END_REASON_REBOOTED: "the machine restarted",
}


def judge(check: Check, pane: Pane, fingerprint: str, changed: Sequence[bytes], unverified: str = "") -> Check:
    """The result of a run. `unverified` says why the source could not be compared with its start."""
    timed_out = pane.end_reason == EndReason.END_REASON_TIMED_OUT
    causes = []
    if pane.end_reason in _ABANDONED or not pane.HasField("exit_code"):
        outcome = Outcome.OUTCOME_ABANDONED
        causes.append(pane.note or _ABANDONED.get(pane.end_reason, "it did not start"))
    else:
        if timed_out:
            causes.append(f"it timed out after {pane.timeout_seconds:g} s")
        elif pane.exit_code:
            causes.append(pane.note or f"it exited {pane.exit_code}")
        if changed:
            causes.append("source files changed while it ran")
        if unverified:
            causes.append(unverified)
        outcome = Outcome.OUTCOME_FAILED if causes else Outcome.OUTCOME_PASSED
    result = Check(
        outcome=outcome,
        passed=outcome == Outcome.OUTCOME_PASSED,
        exit_code=pane.exit_code if pane.HasField("exit_code") else None,
        timed_out=timed_out,
        changed_paths=changed[:MAX_NAMED_PATHS],
        changed_path_count=len(changed),
        fingerprint=fingerprint,
        cause="; ".join(causes),
        duration_seconds=pane.duration_seconds if pane.HasField("duration_seconds") else None,
    )
    result.MergeFrom(check)
    return result


def freshness(run: Check | None, fingerprint: str, definition_digest: str) -> Freshness.ValueType:
    if run is None:
        return Freshness.FRESHNESS_NONE
    if not run.passed:
        return Freshness.FRESHNESS_FAILED
    current = (run.fingerprint, run.definition_digest) == (fingerprint, definition_digest)
    return Freshness.FRESHNESS_FRESH if current else Freshness.FRESHNESS_STALE
