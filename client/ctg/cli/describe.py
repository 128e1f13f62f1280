"""Panes and checks, in words."""

import time
from collections.abc import Iterable, Sequence

from ctg.cli.output import colored, command_line, duration, path, say, table, text, word
from ctg.cli.session import OWN_FAILURE
from ctgapi.v1.checks_pb2 import Check
from ctgapi.v1.common_pb2 import Process
from ctgapi.v1.panes_pb2 import EndReason, Pane, PaneState
from ctgapi.v1.sessions_pb2 import Session

_SHOWN_PATHS = 10


def label(pane: Pane) -> str:
    return f"{pane.id} ({text(pane.name)})"


def processes(found: Iterable[Process]) -> str:
    return ", ".join(f"{text(process.command)} (pid {process.pid})" for process in found)


def outcome(pane: Pane) -> str:
    if pane.state != PaneState.PANE_STATE_ENDED:
        return word(pane, "state")
    if pane.end_reason == EndReason.END_REASON_EXITED:
        return f"exited {pane.exit_code}"
    return word(pane, "end_reason").replace("_", " ")


def exit_status(pane: Pane) -> int:
    ended = pane.state == PaneState.PANE_STATE_ENDED
    return pane.exit_code if ended and pane.HasField("exit_code") else OWN_FAILURE


def remarks(pane: Pane) -> list[str]:
    """What someone who saw only the command's own output would not know about its end."""
    found = []
    if pane.state == PaneState.PANE_STATE_UNPROVEN:
        found.append(f"{label(pane)} is unproven and keeps its hold: {pane.note}")
        found += [f"still alive: {processes(pane.proof.survivors)}"] if pane.proof.survivors else []
        found.append(f"once you are sure that nothing of it runs: `{pane.next}`")
    elif pane.end_reason == EndReason.END_REASON_TIMED_OUT:
        found.append(f"{label(pane)} timed out after {pane.timeout_seconds:g} s")
    elif pane.end_reason != EndReason.END_REASON_EXITED or pane.note:
        found.append(f"{label(pane)} {outcome(pane)}" + (f": {pane.note}" if pane.note else ""))
    if pane.proof.leftovers and pane.end_reason == EndReason.END_REASON_EXITED:
        found.append(f"ended what {label(pane)} left running: {processes(pane.proof.leftovers)}")
    if pane.HasField("wait"):
        found.append(f"the checkout is still {pane.wait.summary}")
    return found


def activity(pane: Pane) -> str:
    """Why a pane is not simply running, if it is not."""
    if pane.HasField("wait"):
        return pane.wait.summary
    if pane.note:
        return f"{label(pane)}: {pane.note}"
    if pane.state == PaneState.PANE_STATE_STOPPING:
        return f"ending the processes of {label(pane)}"
    return f"starting {label(pane)}" if pane.state == PaneState.PANE_STATE_QUEUED else ""


def _age(pane: Pane) -> str:
    if pane.state == PaneState.PANE_STATE_ENDED:
        return duration(pane.duration_seconds) if pane.HasField("duration_seconds") else "-"
    return duration(time.time() - (pane.started_unix_seconds or pane.created_unix_seconds))


def pane_table(panes: Sequence[Pane], with_checkout: bool = True) -> None:
    header = ["ID", "NAME", "STATE", "ACCESS", "TIME", "CHECKOUT", "COMMAND"]
    rows = []
    for pane in panes:
        name, why = text(pane.name), text(pane.wait.summary or (pane.next and f"next: {pane.next}"))
        command = f"[{why}] {command_line(pane.argv)}" if why else command_line(pane.argv)
        name = name if len(name) <= 24 else name[:23] + "…"
        place = path(pane.checkout) or "-"
        rows.append([pane.id, name, colored(outcome(pane)), word(pane, "access"), _age(pane), place, command])
    if not with_checkout:
        for row in (header, *rows):
            del row[5]
    table(rows, header)


def pane_details(pane: Pane) -> None:
    proof = word(pane.proof, "method")
    fields = {
        "state": colored(word(pane, "state")),
        "outcome": outcome(pane) if pane.state == PaneState.PANE_STATE_ENDED else "",
        "exit code": str(pane.exit_code) if pane.HasField("exit_code") else "",
        "proof": f"{proof} (best effort)" if proof == "scanned" else proof,
        "leftovers": processes(pane.proof.leftovers),
        "survivors": processes(pane.proof.survivors),
        "hold": text(pane.wait.summary),
        "command": command_line(pane.argv),
        "directory": path(pane.directory),
        "access": word(pane, "access"),
        "inside": pane.parent_id,
        "pid": f"{pane.pid} (keeper {pane.keeper_pid})" if pane.pid else "",
        "time": _age(pane),
        "note": text(pane.note),
        "next": text(pane.next),
    }
    say(label(pane))
    table([[name, value] for name, value in fields.items() if value], indent="  ")


def session_table(sessions: Iterable[Session], after_a_gap: bool) -> None:
    """Those that need a person come first."""
    rows = [
        [
            *(session.id, text(session.agent), colored(word(session, "state").replace("_", " "))),
            *(duration(time.time() - session.heard_unix_seconds), session.pane_id or f"pid {session.process.pid}"),
            *(session.delivery_id or "-", path(session.checkout) or "-"),
        ]
        for session in sorted(sessions, key=lambda session: word(session, "state") != "needs_you")
    ]
    if after_a_gap:
        say()
    table(rows, ["SESSION", "AGENT", "STATE", "HEARD", "WHERE", "PLAN", "CHECKOUT"])


def check_verdict(check: Check) -> None:
    source = f" on source {check.fingerprint[:12]}" if check.fingerprint else ""
    how = (
        f"earlier{source}, which is still the source"
        if check.reused
        else f"in {duration(check.duration_seconds)}{source}"
    )
    verdict = f"{how} ({check.id})" if check.passed else f"({check.id}): {text(check.cause)}"
    say(f"{text(check.name)} {colored(word(check, 'outcome'))} {verdict}")
    for changed in check.changed_paths[:_SHOWN_PATHS]:
        say(f"  {text(changed)}")
    if check.changed_path_count > _SHOWN_PATHS:
        say(f"  and {check.changed_path_count - _SHOWN_PATHS} more")
    if check.changed_paths:
        say("hint: run it again; if these files are the check's own, ignore them in git or list them in `rewrites`")
