"""What a task shows of its worker's result."""

import os

from ctgapi.errors import REFUSED, CtgError
from ctgapi.v1.requests_pb2 import Task, TaskStatus
from ctgapi.v1.workers_pb2 import Worker
from ctgd.agents import outcome

ANSWER_BUDGET_BYTES = 40 << 10
STATUSES = {
    outcome.SUCCEEDED: TaskStatus.TASK_STATUS_COMPLETED,
    outcome.FAILED: TaskStatus.TASK_STATUS_FAILED,
    outcome.BLOCKED: TaskStatus.TASK_STATUS_BLOCKED,
    outcome.STOPPED: TaskStatus.TASK_STATUS_STOPPED,
}


def whole_answer(worker: Worker, limit: int = -1) -> bytes:
    if not worker.HasField("answer_file"):
        return b""
    try:
        with open(worker.answer_file, "rb") as file:
            return file.read(limit)
    except OSError as error:
        raise CtgError(REFUSED, f"cannot read the answer of {worker.pane_id}: {error.strerror}", "ask again") from None


def record_result(task: Task, worker: Worker, share_bytes: int) -> None:
    task.worker.CopyFrom(worker)
    text = whole_answer(worker, share_bytes + 4).decode(errors="replace")
    # Cut after decoding, so that neither half a character nor a replacement for one goes over the share.
    task.answer = text.encode()[:share_bytes].decode(errors="ignore")
    task.answer_truncated = task.answer != text
    task.partial = bool(task.answer) and worker.outcome != outcome.SUCCEEDED and not worker.reported
    task.cause = worker.cause


def as_argument(answer: bytes) -> str:
    """As `$(...)` would give it."""
    return os.fsdecode(answer.rstrip(b"\r\n"))
