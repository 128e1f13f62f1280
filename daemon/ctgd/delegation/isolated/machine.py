"""The rules of an isolated request: actions that people take, and results that jobs report.

Each function edits a record and does nothing else. Callers pass a copy and save it afterwards, so a refusal changes
nothing. What git or a check has shown comes in as plain values. `outlook.settle` must follow every one of them.
"""

from collections.abc import Sequence

from ctgapi.errors import INVALID as BAD_INPUT
from ctgapi.errors import NOT_FOUND, REFUSED, CtgError
from ctgapi.v1.requests_pb2 import Evidence, Generation, Landing, Promotion, Request, Revision, Stage, Task, TaskKind
from ctgapi.v1.workers_pb2 import WorkerOutcome
from ctgd.delegation.isolated.plan import JUDGMENT
from ctgd.delegation.isolated.tables import (
    BUSY_GENERATIONS,
    BUSY_TASKS,
    CANDIDATE,
    COMPLETED,
    CONFLICT,
    HALF_PROMOTED,
    OPEN,
    PENDING,
    PROMOTED,
    READY,
    REJECTED,
    STUCK,
    SUPERSEDED,
    move,
)
from ctgd.documents import suggestion

TEXT = TaskKind.TASK_KIND_TEXT
MAX_PROMPTS = MAX_GENERATIONS = 32
NO_COMMIT = "it made no new commit"
REMINDER = "Your worktree has uncommitted changes. Commit what belongs to the task, and remove the rest."


def find_task(record: Request, task_id: str) -> Task:
    for task in record.tasks:
        if task.id.lower() == task_id.lower():
            return task
    advice = suggestion(task_id, [task.id for task in record.tasks])
    raise CtgError(NOT_FOUND, f"{record.id} has no task `{task_id[:60]}`; {advice}", f"see `ctg show {record.id}`")


def live(record: Request) -> Generation | None:
    return record.generations[-1] if record.generations and record.generations[-1].status != SUPERSEDED else None


def staged(record: Request) -> set[str]:
    generation = live(record)
    return {task for stage in generation.stages if stage.done for task in stage.task_ids} if generation else set()


def title(record: Request) -> str:
    """What a commit of the staged work says about itself."""
    branches = [task.id for task in record.tasks if task.branch and task.status != REJECTED]
    return f"Land {', '.join(branches)}" if branches else record.goal


def _refuse(record: Request, why: str, hint: str = "") -> CtgError:
    return CtgError(REFUSED, why, hint or f"see `ctg show {record.id}`")


def _current(record: Request) -> Generation:
    if generation := live(record):
        return generation
    raise _refuse(record, f"nothing is staged in {record.id}")


def _open(record: Request) -> Generation:
    if len(record.generations) >= MAX_GENERATIONS:
        raise _refuse(
            record, f"{record.id} has used its {MAX_GENERATIONS} generations", f"run `ctg request abort {record.id}`"
        )
    return record.generations.add(number=len(record.generations) + 1, status=OPEN, base=record.base, tip=record.base)


def _withdraw(record: Request, task: Task) -> None:
    """A generation that has, or is getting, this task's candidate can no longer be promoted."""
    if (generation := live(record)) and any(task.id in stage.task_ids for stage in generation.stages):
        move(generation, "supersede", record.id)


def _needs(task: Task) -> list[str]:
    return [*task.depends_on, *task.context_from]


def _builds_on(record: Request, task: Task) -> set[str]:
    """The changesets that it needs, directly or through text tasks."""
    needs = [find_task(record, name) for name in _needs(task)]
    return {name for need in needs for name in (_builds_on(record, need) if need.kind == TEXT else [need.id])}


def startable(record: Request, on_staged_work: bool) -> list[Task]:
    """Pending tasks whose needs are met: those that build on a changeset, or those that do not."""
    met = staged(record) | {task.id for task in record.tasks if task.kind == TEXT and task.status == COMPLETED}
    return [
        task
        for task in record.tasks
        if task.status == PENDING and not task.stop_asked and met >= {*_needs(task), *_builds_on(record, task)}
        if bool(_builds_on(record, task)) == on_staged_work
    ]


def stageable(record: Request) -> list[Task]:
    done = staged(record)
    return [t for t in record.tasks if t.status == CANDIDATE and t.id not in done and done >= _builds_on(record, t)]


def start(record: Request, task: Task, base: str) -> None:
    move(task, "start", record.id)
    task.base = base


def _prompt(record: Request, task: Task, instruction: str) -> None:
    if task.prompts >= MAX_PROMPTS:
        raise _refuse(
            record, f"{task.id} has had its {MAX_PROMPTS} prompts", f"run `ctg request reject {record.id} {task.id}`"
        )
    move(task, "prompt", record.id)
    task.instruction, task.stop_asked, task.takeover_pane_id = instruction, False, ""
    task.prompts += 1
    task.worker.ClearField("outcome")


# Actions.


def stage(record: Request, task: Task) -> None:
    if task.status != CANDIDATE or task.id in staged(record):
        raise _refuse(
            record, f"{task.id} " + ("is already staged" if task.status == CANDIDATE else "has no ready candidate")
        )
    if missing := sorted(_builds_on(record, task) - staged(record)):
        raise _refuse(
            record, f"{task.id} builds on {missing[0]}", f"run `ctg request stage {record.id} {missing[0]}` first"
        )
    _begin_stage(record, Stage(task_ids=[task.id], source=task.candidate.commit, source_base=task.base))


def _begin_stage(record: Request, new: Stage) -> None:
    generation = live(record) or _open(record)
    move(generation, "stage", record.id)
    generation.stages.append(new)
    generation.ClearField("evidence")


def resolve(record: Request) -> None:
    generation = _current(record)
    move(generation, "resolve", record.id)
    generation.hand_made |= bool(generation.conflicts)
    generation.ClearField("conflicts")


def reject(record: Request, task: Task) -> None:
    if task.status == REJECTED:
        return
    _withdraw(record, task)
    move(task, "reject", record.id)
    _reject_dependents(record, task)


def _reject_dependents(record: Request, rejected: Task) -> None:
    for dependent in (task for task in record.tasks if rejected.id in _needs(task) and task.status != REJECTED):
        if dependent.status != COMPLETED:
            move(dependent, "reject", record.id)
            dependent.cause = f"it depends on {rejected.id}, which was rejected"
        _reject_dependents(record, dependent)


def revise(record: Request, task: Task, instruction: str, spends_correction: bool) -> None:
    if not task.role:
        hint = f"commit in its worktree, then run `ctg request resume {record.id} {task.id}`"
        raise _refuse(record, f"{task.id} is a command, and takes no instruction", hint)
    if not instruction.strip():
        raise CtgError(BAD_INPUT, "the instruction is blank", "say what the worker should change")
    if spends_correction:
        if not record.corrections_left:
            raise _refuse(record, f"{record.id} has no correction left", "ask the user to revise it")
        record.corrections_left -= 1
    if task.status in BUSY_TASKS and task.prompts + len(task.follow_ups) < MAX_PROMPTS - 1:
        task.follow_ups.append(instruction)
    elif not task.prompts:
        raise _refuse(record, f"{task.id} has not started")
    else:
        _withdraw(record, task)
        _prompt(record, task, instruction)


def verify(record: Request, task: Task, candidate: Revision) -> None:
    """Check what the task's worktree holds now, whoever committed it."""
    _withdraw(record, task)
    move(task, "verify", record.id)
    task.stop_asked = False
    task.candidate.CopyFrom(candidate)
    task.ClearField("evidence")


def take_over(record: Request, task: Task) -> None:
    if task.kind == TEXT or not task.prompts:
        raise _refuse(record, f"{task.id} has no worker's changeset to take over")
    _withdraw(record, task)
    move(task, "take over", record.id)
    task.stop_asked, task.takeover_pane_id = False, ""


def retry(record: Request, task: Task) -> None:
    if task.status == PENDING:
        task.stop_asked = False
    elif task.status != STUCK:
        raise _refuse(record, f"{task.id} does not need attention")
    elif task.prompts:
        outcome = task.worker.outcome
        _prompt(record, task, task.instruction)
        if not task.role and outcome == WorkerOutcome.WORKER_OUTCOME_SUCCEEDED and task.kind != TEXT:
            task.worker.outcome = outcome
    else:
        task.stop_asked = False
        start(record, task, task.base)


def advance(record: Request) -> None:
    generation, ready = _current(record), startable(record, on_staged_work=True)
    if generation.status in BUSY_GENERATIONS or not generation.stages or not generation.stages[-1].done or not ready:
        raise _refuse(record, "no task is waiting for what is staged")
    for task in ready:
        start(record, task, generation.tip)


def validate(record: Request) -> None:
    only_text = all(task.kind == TEXT for task in record.tasks)
    if not (only_text or staged(record)):
        raise _refuse(record, f"nothing is staged in {record.id}")
    if busy := [task.id for task in record.tasks if task.status in BUSY_TASKS]:
        raise _refuse(record, f"{busy[0]} is still at work", f"run `ctg wait {record.id}` first")
    generation = live(record) or _open(record)
    move(generation, "validate", record.id)
    generation.ClearField("evidence")


def correct(record: Request, fix: Revision, parents: Sequence[str]) -> None:
    generation = _current(record)
    move(generation, "correct", record.id)
    if generation.corrected:
        raise _refuse(record, f"generation {generation.number} has had its one correction", "revise a task, or refresh")
    if list(parents) != [generation.tip]:
        hint = f"commit the fix in the generation's worktree as one commit on {generation.tip[:12]}"
        raise _refuse(record, "a correction is exactly one new commit", hint)
    generation.tip, generation.tree = fix.commit, fix.tree
    generation.corrected = generation.hand_made = True
    generation.ClearField("evidence")


def refresh(record: Request, base: str, keep_hand_work: bool = False) -> None:
    """Start over on the branch's present commit. What a person resolved or corrected can come along as one merge."""
    old, carried = live(record), sorted(staged(record))
    if old:
        move(old, "supersede", record.id)
    record.base = base
    if old and keep_hand_work and old.hand_made and carried:
        _begin_stage(record, Stage(task_ids=carried, source=old.tip, source_base=old.base))
        record.generations[-1].hand_made = True


def is_validated(record: Request, generation: Generation) -> bool:
    """Every final check, and the judgment if there is one, has passed on this very tree."""
    passed = {entry.name for entry in generation.evidence if entry.passed and entry.tree == generation.tree}
    ran = (entry.name for entry in generation.evidence)
    return bool(generation.tree) and passed.issuperset([*record.final_gates, *ran])


def promote(record: Request, how: Promotion) -> None:
    generation = _current(record)
    move(generation, "promote", record.id)
    if not is_validated(record, generation):
        raise _refuse(record, "this tree has not passed validation", f"run `ctg request refresh {record.id}`")
    for task in record.tasks:
        if task.status not in (COMPLETED, REJECTED) and task.id not in staged(record):
            hint = f"stage it, or leave it out with `ctg request reject {record.id} {task.id}`"
            raise _refuse(record, f"{task.id} is neither staged nor rejected", hint)
    generation.promotion.CopyFrom(Promotion(keep_edits=how.keep_edits, branch=how.branch, squash=how.squash))


def reconcile(record: Request) -> None:
    move(_current(record), "reconcile", record.id)


def cleanup(record: Request) -> None:
    if _current(record).status != PROMOTED:
        raise _refuse(record, f"{record.id} has not been promoted", f"`ctg request abort {record.id}` gives it up")
    record.cleanups += 1
    record.cleaning = True


def land(record: Request, how: Promotion, promote: bool, now: float) -> None:
    """Take up what stopped the last landing, and let the daemon take each next action; see `outlook.land_step`."""
    under_way = record.landing.promote, record.landing.promotion.branch, record.landing.promotion.squash
    if record.HasField("landing") and under_way != (promote, how.branch, how.squash):
        raise _refuse(record, "it is being landed with other options", f"`ctg wait {record.id}`, or stop it first")
    ways_on = {CONFLICT: resolve, HALF_PROMOTED: reconcile, PROMOTED: cleanup}
    if (generation := live(record)) and generation.status in ways_on and not record.cleaning:
        ways_on[generation.status](record)
    place = record.landing.asked_unix_seconds or now
    record.landing.CopyFrom(Landing(promote=promote, promotion=how, asked_unix_seconds=place))
    record.last_landing.CopyFrom(record.landing)


def pause(record: Request, task_id: str = "") -> None:
    """Nothing more starts. A promotion is never interrupted."""
    for task in [find_task(record, task_id)] if task_id else record.tasks:
        task.stop_asked |= task.status in (PENDING, *BUSY_TASKS)
    if not task_id:
        record.paused = True
        record.ClearField("landing")


def abort(record: Request) -> None:
    if (generation := live(record)) and generation.HasField("promotion") and generation.status != READY:
        why = "is half promoted" if generation.status == HALF_PROMOTED else "is being promoted, or has been"
        raise _refuse(record, f"{record.id} {why}, and a promotion is never undone")
    pause(record)
    record.aborting = True


# Results.


def allocated(record: Request, task: Task) -> None:
    stop_asked = task.stop_asked
    _prompt(record, task, "")
    task.stop_asked = stop_asked


def fail(record: Request, subject: Task | Generation, cause: str) -> None:
    move(subject, "fail", record.id)
    subject.cause = cause
    if isinstance(subject, Generation):
        record.ClearField("landing")


def _go_on(record: Request, task: Task, instruction: str) -> bool:
    if task.stop_asked or task.prompts >= MAX_PROMPTS or not task.role:
        return False
    _prompt(record, task, instruction)
    return True


def left_dirty(record: Request, task: Task, cause: str) -> None:
    """One reminder to commit is free."""
    if task.reminded or not _go_on(record, task, f"{REMINDER}\n\n{cause}"):
        return fail(record, task, cause)
    task.reminded = True
    return None


def worked(record: Request, task: Task, candidate: Revision | None) -> None:
    """`candidate` is None for a text task."""
    if candidate is None:
        if not (task.follow_ups and _go_on(record, task, task.follow_ups.pop(0))):
            move(task, "answer", record.id)
    elif candidate.commit == (task.candidate.commit or task.base) and (task.instruction or not task.candidate.commit):
        fail(record, task, NO_COMMIT)
    else:
        move(task, "verify", record.id)
        task.candidate.CopyFrom(candidate)
        task.ClearField("evidence")


def checked(record: Request, task: Task, evidence: Sequence[Evidence], complaint: str, may_correct: bool) -> None:
    """`complaint` tells the worker what failed. No worker is sent, unasked, to change what a person committed."""
    task.evidence.extend(evidence)
    failures = [entry for entry in evidence if not entry.passed]
    may_correct &= not task.takeover_pane_id
    if failures and may_correct and record.corrections_left and _go_on(record, task, complaint):
        record.corrections_left -= 1
    elif failures:
        fail(record, task, f"`{failures[0].name}` failed: {failures[0].cause}")
    elif not task.follow_ups:
        move(task, "pass", record.id)
    elif _go_on(record, task, task.follow_ups[0]):
        del task.follow_ups[0]
    else:
        fail(record, task, "an instruction has yet to be sent")


def merged(record: Request, tip: Revision) -> None:
    generation = _current(record)
    move(generation, "merge", record.id)
    generation.tip, generation.tree = tip.commit, tip.tree
    generation.stages[-1].done, generation.stages[-1].tip = True, tip.commit


def validated(record: Request, tree: str, evidence: Sequence[Evidence]) -> None:
    generation = _current(record)
    generation.tree = generation.tree or tree
    generation.evidence.extend(evidence)
    if is_validated(record, generation):
        return move(generation, "pass", record.id)
    searchable = any(not entry.passed and entry.name != JUDGMENT for entry in evidence)
    if searchable and record.HasField("landing") and len(generation.stages) > 1 and not generation.corrected:
        record.ClearField("landing")
        return move(generation, "search", record.id)
    return fail(record, generation, _failure(generation))


def _failure(generation: Generation) -> str:
    failures = (f"`{entry.name}` failed: {entry.cause}" for entry in generation.evidence if not entry.passed)
    return next(failures, "a check did not run")


def bisected(record: Request, culprit: str, finding: str) -> None:
    generation = _current(record)
    fail(record, generation, f"{_failure(generation)}; {finding}")
    generation.culprit = culprit


def promoted(record: Request, commit: str) -> None:
    generation = _current(record)
    move(generation, "arrive", record.id)
    generation.promotion.commit = commit
    for task in record.tasks:
        if task.id in staged(record):
            move(task, "promote", record.id)
    cleanup(record)


def broke_off(record: Request, cause: str) -> None:
    generation = _current(record)
    move(generation, "break off", record.id)
    generation.cause = cause
    record.ClearField("landing")
