"""What follows from a request's state: what starts by itself, which jobs are due, and what a person does next. Pure."""

import os
import shlex
from typing import NamedTuple

from ctgapi.errors import CtgError
from ctgapi.v1.requests_pb2 import Generation, Request, RequestStatus, Task
from ctgd.delegation.isolated import machine
from ctgd.delegation.isolated.machine import TEXT
from ctgd.delegation.isolated.plan import SUITE_GUARD
from ctgd.delegation.isolated.tables import (
    BUSY_GENERATIONS,
    BUSY_TASKS,
    COMPLETED,
    CONFLICT,
    HALF_PROMOTED,
    INVALID,
    OPEN,
    PENDING,
    PROMOTED,
    PROMOTING,
    READY,
    REJECTED,
    STUCK,
    state_name,
)

MAX_REFRESHES = 10


class Job(NamedTuple):
    # The name of the state that asks for it.
    kind: str
    # A task's id or a generation's number, with the round. It names the job's steps.
    subject: str = ""
    round: int = 0

    @property
    def prefix(self) -> str:
        return f"{self.subject}/{self.round}"


def due(record: Request) -> list[Job]:
    if record.HasField("ended_unix_seconds"):
        return []
    jobs = [Job(state_name(task), task.id, task.round) for task in record.tasks if task.status in BUSY_TASKS]
    if (generation := machine.live(record)) and generation.status in BUSY_GENERATIONS:
        jobs.append(Job(state_name(generation), f"+{generation.number}", generation.round))
    if not jobs and record.cleaning:
        jobs.append(Job("cleaning", "+cleanup", record.cleanups))
    elif not jobs and record.HasField("landing"):
        jobs.append(Job("landing", "+landing"))
    return jobs


def settle(record: Request) -> None:
    """Start what needs no action, and sum the state up."""
    if record.HasField("ended_unix_seconds"):
        record.next = ""
        return
    for task in machine.startable(record, on_staged_work=False):
        machine.start(record, task, record.base)
    generation = machine.live(record)
    answered = all(task.kind == TEXT and task.status in (COMPLETED, REJECTED) for task in record.tasks)
    if answered and record.final_gates and not generation and not record.paused:
        machine.validate(record)
    elif not record.cleanups and (record.aborting or (answered and not _may_validate(record, generation))):
        record.cleanups, record.cleaning = 1, True
    if due(record):
        record.status, record.next, record.note = RequestStatus.REQUEST_STATUS_RUNNING, f"ctg wait {record.id}", ""
    else:
        record.status = RequestStatus.REQUEST_STATUS_NEEDS_ATTENTION
        record.note, record.next = _decision(record)


def _may_validate(record: Request, generation: Generation | None) -> bool:
    """For a graph of text tasks: its final gate has yet to give a verdict."""
    verdict = generation and generation.status in (READY, INVALID) and generation.evidence
    return bool(record.final_gates) and not verdict


def cleaned(record: Request, blockers: list[str], now: float) -> None:
    record.cleaning, record.blockers[:] = False, blockers
    record.ClearField("landing")
    generation = machine.live(record)
    if blockers and generation and generation.status == PROMOTED:
        return
    record.ended_unix_seconds, record.note = now, ""
    record.status = RequestStatus.REQUEST_STATUS_COMPLETED
    if record.aborting:
        record.status = RequestStatus.REQUEST_STATUS_ABORTED
    elif generation and generation.status == INVALID:
        record.status, record.note = RequestStatus.REQUEST_STATUS_FINAL_FAILED, generation.cause


def _decision(record: Request) -> tuple[str, str]:
    """Why the request waits, and the command that moves it on."""
    request, generation = record.id, machine.live(record)
    land = _land_command(record)
    if record.paused and not generation and all(task.status in (COMPLETED, REJECTED) for task in record.tasks):
        return "it was stopped", f"ctg request resume {request}"
    if generation and generation.status == PROMOTED:
        return "it has landed, but a worktree holds something that it did not make", f"ctg request cleanup {request}"
    if generation and generation.status == HALF_PROMOTED:
        return generation.cause, f"ctg request reconcile {request}"
    if generation and generation.status == CONFLICT:
        return generation.cause, land
    for task in record.tasks:
        if task.status == STUCK or (task.status == PENDING and task.stop_asked):
            return f"{task.id}: {task.cause or 'it was stopped'}", _way_on(record, task)
    if generation and all(task.kind == TEXT for task in record.tasks):
        return generation.cause, f"ctg request validate {request}"
    if all(task.status == REJECTED or task.kind == TEXT for task in record.tasks):
        return "every changeset was rejected", f"ctg request abort {request}"
    if generation and generation.culprit:
        return generation.cause, f"{land} --skip {shlex.quote(generation.culprit)}"
    if generation and generation.cause:
        return generation.cause, land
    if generation and generation.status == READY and not machine.stageable(record):
        return record.halted or "it has passed validation", land
    return record.halted or "its candidates are ready", land


def _land_command(record: Request) -> str:
    """With the options of the last one. Without them it would move the user's branch, which they may not want."""
    branches, last, generation = (
        [task for task in record.tasks if task.branch],
        record.last_landing,
        machine.live(record),
    )
    words = ["ctg", "land", *([task.id for task in branches] or [record.id])]
    words += [word for task in branches if task.status == REJECTED for word in ("--skip", task.id)]
    words += ["--branch", last.promotion.branch] if last.promotion.branch else []
    flags = {
        "--squash": last.promotion.squash,
        "--keep-edits": last.promotion.keep_edits,
        "--allow-suite-change": branches and SUITE_GUARD not in record.final_gates,
        "--no-promote": record.HasField("last_landing")
        and not last.promote
        and not (generation and generation.status == READY),
    }
    return shlex.join(words + [flag for flag, wanted in flags.items() if wanted])


def promotion_of(record: Request) -> Generation | None:
    """The generation whose promotion has begun."""
    generation = machine.live(record)
    return generation if generation and generation.status in (PROMOTING, HALF_PROMOTED, PROMOTED) else None


def _way_on(record: Request, task: Task) -> str:
    settled = task.cause == machine.NO_COMMIT or any(not entry.passed for entry in task.evidence)
    if not settled or task.stop_asked:
        return f"ctg request resume {record.id} {task.id}"
    if task.role and task.prompts < machine.MAX_PROMPTS:
        return f'ctg request revise {record.id} {task.id} "WHAT TO CHANGE"'
    return f"{_land_command(record)} --skip {task.id}"


def land_step(record: Request, branch_tip: str, extends_base: bool) -> None:
    """The next action of a landing, when no job is running. It stops wherever a person is needed."""
    landing, generation = record.landing, machine.live(record)
    try:
        if any(task.status == STUCK or (task.status == PENDING and task.stop_asked) for task in record.tasks):
            record.ClearField("landing")
        elif branch_tip != record.base and landing.refreshes >= MAX_REFRESHES:
            record.halted = f"{_short(record)} moved {MAX_REFRESHES} times during the landing"
            record.ClearField("landing")
        elif branch_tip != record.base:
            landing.refreshes += 1
            machine.refresh(record, branch_tip, keep_hand_work=extends_base)
        elif ready := machine.stageable(record):
            machine.stage(record, ready[0])
        elif machine.startable(record, on_staged_work=True):
            machine.advance(record)
        elif not machine.staged(record):
            record.ClearField("landing")
        elif generation and generation.status in (OPEN, INVALID):
            machine.validate(record)
        elif landing.promote:
            machine.promote(record, landing.promotion)
        else:
            record.ClearField("landing")
    except CtgError as error:
        record.halted = error.message
        record.ClearField("landing")


def _short(record: Request) -> str:
    return os.fsdecode(record.branch).removeprefix("refs/heads/")
