"""A pane's lifecycle, as pure functions from one record to the next.

A pane is `ended` only with a proof, or if it never started. Without one it is `unproven`, keeps its checkout, and can
still end: by a late proof, a reboot, or a person's word.
"""

import signal
from collections.abc import Iterable
from typing import Any

from ctgapi.errors import wire_text
from ctgapi.v1.common_pb2 import Process
from ctgapi.v1.daemon_pb2 import EventKind
from ctgapi.v1.panes_pb2 import EndReason, Pane, PaneState, ProofMethod
from ctgd.keeper.files import MAX_NAMED, ProcessId, Status

QUEUED = PaneState.PANE_STATE_QUEUED
RUNNING = PaneState.PANE_STATE_RUNNING
STOPPING = PaneState.PANE_STATE_STOPPING
UNPROVEN = PaneState.PANE_STATE_UNPROVEN
ENDED = PaneState.PANE_STATE_ENDED

# A daemon that was away finds a pane several steps on, so any state may be skipped.
TRANSITIONS = {
    QUEUED: {RUNNING, STOPPING, UNPROVEN, ENDED},
    RUNNING: {STOPPING, UNPROVEN, ENDED},
    STOPPING: {UNPROVEN, ENDED},
    UNPROVEN: {ENDED},
    ENDED: set(),
}
EVENTS = {
    QUEUED: EventKind.EVENT_KIND_PANE_QUEUED,
    RUNNING: EventKind.EVENT_KIND_PANE_RUNNING,
    STOPPING: EventKind.EVENT_KIND_PANE_STOPPING,
    UNPROVEN: EventKind.EVENT_KIND_PANE_UNPROVEN,
    ENDED: EventKind.EVENT_KIND_PANE_ENDED,
}
OUTLIVED_KILL = "a process outlived KILL"
_TIMEOUT_EXIT_CODE = 124


def is_settled(pane: Pane) -> bool:
    """Waiting longer would tell a client nothing more."""
    return pane.state in (ENDED, UNPROVEN)


def copied(pane: Pane, **fields: Any) -> Pane:
    copy = Pane()
    copy.CopyFrom(pane)
    for name in fields:
        copy.ClearField(name)  # type: ignore[arg-type]
    copy.MergeFrom(Pane(**fields))
    return copy


def _moved(pane: Pane, state: PaneState.ValueType, **fields: Any) -> Pane:
    return copied(pane, state=state if state in TRANSITIONS[pane.state] else pane.state, **fields)


def _named(processes: Iterable[ProcessId]) -> list[Process]:
    return [Process(pid=pid, start_ticks=ticks, command=wire_text(command)) for pid, ticks, command in processes]


def observed(pane: Pane, status: Status) -> Pane:
    """What the keeper reports. That alone never ends a pane."""
    state = UNPROVEN if status.survivors else STOPPING if status.reason else RUNNING
    pane = _moved(
        pane,
        state,
        pid=status.leader.pid if status.leader else None,
        keeper_pid=status.keeper.pid,
        started_unix_seconds=status.started_unix_seconds,
        duration_seconds=status.duration_seconds,
        end_reason=EndReason.Value(f"END_REASON_{(status.reason or 'unspecified').upper()}"),
        output_bytes=status.output_bytes,
        output_complete=status.ended_unix_seconds is not None,
        note=OUTLIVED_KILL if status.survivors else wire_text(status.error),
        # A scan may have named more than a dead keeper did.
        proof={"leftovers": pane.proof.leftovers or _named(status.leftovers), "survivors": _named(status.survivors)},
    )
    if (code := status.return_code) is not None:
        pane.exit_code = 128 - code if code < 0 else code
        if code < 0:
            pane.signal = -code
    if status.reason == "timed_out":
        pane.exit_code = _TIMEOUT_EXIT_CODE
    return pane


def swept(pane: Pane, stopped: list[ProcessId], survivors: list[ProcessId], doubt: str) -> Pane:
    """What a scan found after the keeper had gone. `doubt` says why that is no proof."""
    known = {process.pid for process in pane.proof.leftovers} | {pane.pid}
    leftovers = [*pane.proof.leftovers, *(process for process in _named(stopped) if process.pid not in known)]
    pane = copied(pane, proof={"leftovers": leftovers[:MAX_NAMED], "survivors": _named(survivors[:MAX_NAMED])})
    if not pane.HasField("exit_code") and pane.end_reason != EndReason.END_REASON_FAILED_TO_START:
        pane.end_reason = EndReason.END_REASON_KEEPER_LOST
    return _moved(pane, UNPROVEN, note=doubt) if doubt else pane


def ended(pane: Pane, method: ProofMethod.ValueType, now: float) -> Pane:
    pane = _moved(pane, ENDED, ended_unix_seconds=now)
    pane.proof.method = method
    if method != ProofMethod.PROOF_METHOD_VOUCHED:
        pane.proof.ClearField("survivors")
    if method == ProofMethod.PROOF_METHOD_REBOOTED and not pane.HasField("exit_code"):
        pane.end_reason = EndReason.END_REASON_REBOOTED
    return pane


def never_ran(pane: Pane, reason: EndReason.ValueType, note: str, now: float) -> Pane:
    return _moved(pane, ENDED, end_reason=reason, note=wire_text(note), ended_unix_seconds=now)


def next_action(pane: Pane) -> str:
    return f"ctg unlock {pane.id}" if pane.state == UNPROVEN else ""


def summary(pane: Pane) -> str:
    if pane.state != ENDED:
        return f"{pane.name}: {pane.note}" if pane.note else pane.name
    outcome = EndReason.Name(pane.end_reason).removeprefix("END_REASON_").lower().replace("_", " ")
    if pane.end_reason == EndReason.END_REASON_EXITED:
        named = pane.signal in signal.Signals.__members__.values()
        outcome = f"killed by {signal.Signals(pane.signal).name}" if named else f"exited {pane.exit_code}"
    return f"{pane.name}: {outcome}"
