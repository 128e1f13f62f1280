"""How a worker's run went. Pure. An agent's exit code and its own word are each only part of the evidence."""

import json
import re
from typing import Literal, NamedTuple

from ctgapi.v1.panes_pb2 import EndReason, Pane
from ctgapi.v1.workers_pb2 import WorkerOutcome
from ctgd.agents.events import Account
from ctgd.worker_config import Limits

SUCCEEDED, FAILED = WorkerOutcome.WORKER_OUTCOME_SUCCEEDED, WorkerOutcome.WORKER_OUTCOME_FAILED
BLOCKED, STOPPED = WorkerOutcome.WORKER_OUTCOME_BLOCKED, WorkerOutcome.WORKER_OUTCOME_STOPPED
COMPLETION_FORM = '{"outcome": "succeeded", "answer": "what you did"}'
# Whether an answer ends in a completion object, may be one, or is taken word for word.
Completion = Literal["required", "optional", "none"]
_REPORTED = {"succeeded": SUCCEEDED, "failed": FAILED, "blocked": BLOCKED}
_INTERRUPTIONS: dict[int, str] = {
    EndReason.END_REASON_KEEPER_LOST: "its keeper was killed",
    EndReason.END_REASON_REBOOTED: "the machine restarted",
}


class Outcome(NamedTuple):
    kind: WorkerOutcome.ValueType
    answer: str
    cause: str = ""
    reported: bool = False


def exceeded(account: Account, limits: Limits) -> str:
    """Why the worker must be stopped, if it must."""
    if account.turns > limits.max_turns:
        return f"it reached the limit of {limits.max_turns} turns"
    if limits.max_tokens and account.tokens_before_turn >= limits.max_tokens:
        return f"it reached the limit of {limits.max_tokens} tokens"
    return account.fatal


def of_process(pane: Pane, answer: str, stopped_for: str) -> Outcome | None:
    """The outcome of a process that did not run to an exit of its own."""
    if stopped_for:
        return Outcome(FAILED, answer, stopped_for)
    if pane.end_reason == EndReason.END_REASON_TIMED_OUT:
        return Outcome(FAILED, answer, f"it reached the limit of {pane.timeout_seconds / 60:g} minutes")
    if pane.end_reason in (EndReason.END_REASON_STOPPED, EndReason.END_REASON_CANCELLED):
        return Outcome(STOPPED, answer, pane.note or "it was stopped")
    if pane.end_reason != EndReason.END_REASON_EXITED:
        return Outcome(FAILED, answer, _INTERRUPTIONS.get(pane.end_reason) or pane.note or "it did not start")
    return None


def of_exit(exit_code: int, answer: str, stderr_tail: str, account: Account | None) -> Outcome:
    """`account` is None for a command that prints no events."""
    if account and account.finished and account.error:
        return Outcome(FAILED, answer, account.error[:1000])
    if exit_code or (account and not account.finished):
        last_words = " ".join(stderr_tail.strip().split("\n")[-3:])[-500:]
        how = f"it exited {exit_code}" if exit_code else "it exited without finishing its turn"
        return Outcome(FAILED, answer, f"{how}: {last_words}" if last_words else how)
    return Outcome(SUCCEEDED, answer)


def of_report(answer: str, completion: Completion) -> Outcome:
    """Read an agent's answer, which for a writer must end in a completion object."""
    if not answer.strip():
        return Outcome(FAILED, answer, "it gave no answer")
    required = completion == "required"
    text = "" if completion == "none" else re.sub(r"\A```\w*\n|\n```\Z", "", answer.strip())
    # The object begins a line. Only the last few candidates are tried, so the cost stays linear.
    for start in [match.start() for match in re.finditer(r"(?m)^\{", text)][:-5:-1]:
        try:
            report = json.loads(text[start:])
        except (ValueError, RecursionError):
            continue
        match report:
            case {"outcome": str(kind), "answer": str(said)} if (
                kind in _REPORTED and said.strip() and (required or not start)
            ):
                cause = "" if kind == "succeeded" else f"it reported: {said[:500]}"
                return Outcome(_REPORTED[kind], said.encode(errors="replace").decode(), cause, reported=True)
    if required:
        return Outcome(FAILED, answer, f"its answer is not a valid completion object, such as {COMPLETION_FORM}")
    return Outcome(SUCCEEDED, answer)


def of_writer(outcome: Outcome, account: Account, changed_anything: bool) -> Outcome:
    """Every agent exits 0 after a refused write, and the model may well claim success."""
    refusal = next(iter(account.refusals.values()), "")
    if outcome.kind == SUCCEEDED and refusal:
        return Outcome(FAILED, outcome.answer, f"a write was refused ({refusal})")
    if outcome.kind == SUCCEEDED and account.failed_write and not changed_anything:
        return Outcome(FAILED, outcome.answer, f"nothing changed, and a write failed ({account.failed_write})")
    return outcome
