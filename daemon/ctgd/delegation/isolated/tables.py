"""The states of an isolated request, as two tables. The diagrams in the docs are drawn from them.

A request is a set of tasks and a series of generations. A task makes a candidate in its own worktree. A generation
combines candidates on top of one commit of the target branch; only the latest can be live. A busy state is a
saved intent: the daemon has a job to do, and the job's result is the next event. Every other state waits for
an action.
"""

from collections.abc import Mapping
from typing import Any

from ctgapi.errors import REFUSED, CtgError
from ctgapi.v1.requests_pb2 import Generation, GenerationStatus, Task, TaskStatus

PENDING = TaskStatus.TASK_STATUS_PENDING
ALLOCATING = TaskStatus.TASK_STATUS_ALLOCATING
WORKING = TaskStatus.TASK_STATUS_WORKING
CHECKING = TaskStatus.TASK_STATUS_CHECKING
CANDIDATE = TaskStatus.TASK_STATUS_READY_TO_INTEGRATE
STUCK = TaskStatus.TASK_STATUS_NEEDS_ATTENTION
ATTENDED = TaskStatus.TASK_STATUS_ATTENDED
COMPLETED = TaskStatus.TASK_STATUS_COMPLETED
REJECTED = TaskStatus.TASK_STATUS_REJECTED

OPEN = GenerationStatus.GENERATION_STATUS_OPEN
STAGING = GenerationStatus.GENERATION_STATUS_STAGING
CONFLICT = GenerationStatus.GENERATION_STATUS_CONFLICT
VALIDATING = GenerationStatus.GENERATION_STATUS_VALIDATING
BISECTING = GenerationStatus.GENERATION_STATUS_BISECTING
INVALID = GenerationStatus.GENERATION_STATUS_VALIDATION_FAILED
READY = GenerationStatus.GENERATION_STATUS_READY
PROMOTING = GenerationStatus.GENERATION_STATUS_PROMOTING
HALF_PROMOTED = GenerationStatus.GENERATION_STATUS_PROMOTION_UNKNOWN
PROMOTED = GenerationStatus.GENERATION_STATUS_PROMOTED
SUPERSEDED = GenerationStatus.GENERATION_STATUS_SUPERSEDED

TASKS = {
    PENDING: {"start": ALLOCATING, "reject": REJECTED},
    ALLOCATING: {"prompt": WORKING, "fail": STUCK},
    WORKING: {"verify": CHECKING, "prompt": WORKING, "answer": COMPLETED, "fail": STUCK},
    CHECKING: {"pass": CANDIDATE, "prompt": WORKING, "fail": STUCK},
    CANDIDATE: {"promote": COMPLETED, "prompt": WORKING, "verify": CHECKING, "take over": ATTENDED, "reject": REJECTED},
    STUCK: {"start": ALLOCATING, "prompt": WORKING, "verify": CHECKING, "take over": ATTENDED, "reject": REJECTED},
    ATTENDED: {"verify": CHECKING, "fail": STUCK},
    COMPLETED: {},
    REJECTED: {},
}
GENERATIONS = {
    OPEN: {"stage": STAGING, "validate": VALIDATING, "supersede": SUPERSEDED},
    STAGING: {"merge": OPEN, "fail": CONFLICT},
    CONFLICT: {"resolve": STAGING, "supersede": SUPERSEDED},
    VALIDATING: {"pass": READY, "fail": INVALID, "search": BISECTING},
    BISECTING: {"fail": INVALID},
    INVALID: {"correct": OPEN, "validate": VALIDATING, "stage": STAGING, "supersede": SUPERSEDED},
    READY: {"promote": PROMOTING, "stage": STAGING, "supersede": SUPERSEDED},
    PROMOTING: {"arrive": PROMOTED, "fail": READY, "break off": HALF_PROMOTED},
    HALF_PROMOTED: {"reconcile": PROMOTING},
    PROMOTED: {},
    SUPERSEDED: {},
}
BUSY_TASKS = (ALLOCATING, WORKING, CHECKING, ATTENDED)
BUSY_GENERATIONS = (STAGING, VALIDATING, BISECTING, PROMOTING)


def state_name(subject: Task | Generation) -> str:
    names = TaskStatus if isinstance(subject, Task) else GenerationStatus
    return names.Name(subject.status).partition("_STATUS_")[2].lower()  # type: ignore[arg-type]


def move(subject: Task | Generation, event: str, request_id: str) -> None:
    """Each move begins a new round, whose panes have new step names."""
    exits = TASKS[subject.status] if isinstance(subject, Task) else GENERATIONS[subject.status]
    if event not in exits:
        what = f"the task {subject.id}" if isinstance(subject, Task) else f"generation {subject.number}"
        raise CtgError(REFUSED, f"{what} is {state_name(subject).replace('_', ' ')}", f"see `ctg show {request_id}`")
    subject.status, subject.cause = exits[event], ""
    subject.round += 1
    if isinstance(subject, Generation):
        subject.culprit = ""


def _diagram(table: Mapping[Any, Mapping[str, Any]], subject: type[Task] | type[Generation]) -> str:
    names = {state: state_name(subject(status=state)) for state in table}
    moves = (
        f"{names[state]} --> {names[to]}: {event}" for state, exits in table.items() for event, to in exits.items()
    )
    lines = (f"[*] --> {next(iter(names.values()))}", *moves)
    return "```mermaid\nstateDiagram-v2\n" + "".join(f"    {line}\n" for line in lines) + "```\n"


def page() -> str:
    return (
        "# States of an isolated request\n\n`make diagrams` draws these from the daemon's own tables.\n\n"
        f"## A task\n\n{_diagram(TASKS, Task)}\n## A generation\n\n{_diagram(GENERATIONS, Generation)}"
    )
