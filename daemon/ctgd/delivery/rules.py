"""What each action does to a delivery. Pure.

Each function edits the delivery of a `Standing` and does nothing else. Callers pass a copy and save it afterwards, so a
refusal changes nothing. The rules of the two reviews are in `reviews`.
"""

import graphlib
import re

from ctgapi.errors import INVALID, NOT_FOUND, REFUSED, CtgError
from ctgd.delivery import design
from ctgd.delivery.forms import Finish, Plan, Step
from ctgd.delivery.references import choices, quoted
from ctgd.delivery.standing import Obstacle, Standing
from ctgd.delivery.state import Capture, Contract, Delivery, Facts, Handoff, Validation

STEP_STATUSES = ("active", "done", "failed", "pending")
_GENERATED_ID = re.compile(r"step[0-9]+")
_COMPLETION_WORDS = {
    "approval": "locked",
    "pending_checks": "no fresh pass",
    "unverified_requirements": "not verified by a run since it was set",
    "review": "review",
    "missing_artifacts": "missing artifact",
    "missing_outputs": "missing output",
    "incomplete_steps": "open step",
}


def require(obstacle: Obstacle | None, action: str) -> None:
    if obstacle:
        raise CtgError(REFUSED, f"cannot {action}: {obstacle.why}", f"run `{obstacle.next}`")


def expect(delivery: Delivery, run: str, revision: int) -> None:
    if (run and run.upper() != delivery.id) or (revision and revision != delivery.revision):
        mine = f"{run[:20] or delivery.id}" + (f" revision {revision}" if revision else "")
        message = f"{mine} is superseded: this checkout is at {delivery.id} revision {delivery.revision}"
        raise CtgError(REFUSED, message, "read `ctg plan show`, then decide again")


def _promises(contract: Contract) -> dict[str, list[str]]:
    plan = contract.plan
    return {
        "criterion": list(contract.own_criteria),
        "output": plan.outputs,
        "outcome": [outcome.id for outcome in plan.outcomes],
    }


def create(delivery_id: str, checkout: str, base: str, plan: Plan, facts: Facts) -> Delivery:
    contract = Contract(plan, facts.required)
    return Delivery(
        id=delivery_id,
        checkout=checkout,
        base=base,
        plan=plan,
        requirement_revisions=dict.fromkeys(contract.own_criteria, 1),
        step_revisions={step.id: 1 for step in plan.steps},
        promised=_promises(contract) if contract.verification == "required" else {},
    )


def revise(old: Standing, plan: Plan, reason: str) -> None:
    delivery, new = old.delivery, Contract(plan, old.facts.required)
    if not reason.strip():
        raise CtgError(INVALID, "a revision needs a reason", "say with `--reason` what you found that changed the plan")
    _keep_promises(delivery, new)
    revision = delivery.revision + 1
    same_checks = {name for name, check in old.contract.checks.items() if new.checks.get(name) == check}
    fresh = set(filter(old.is_fresh, same_checks))
    same_commands = {
        n for n, c in old.contract.checks.items() if n in new.checks and new.checks[n].command == c.command
    }
    _carry_steps(delivery, plan, same_commands, fresh, revision)
    delivery.check_revisions = {c: delivery.check_revisions.get(c, 0) if c in fresh else revision for c in new.checks}
    delivery.requirement_revisions = {
        text: delivery.requirement_revisions[text]
        if set(old.contract.own_criteria.get(text, ())) == set(checks)
        else revision
        for text, checks in new.own_criteria.items()
    }
    delivery.plan, delivery.revision, delivery.reason = plan, revision, reason.strip()
    delivery.validation, delivery.captures, delivery.reviews = None, {}, {}
    relock(delivery)


def _keep_promises(delivery: Delivery, new: Contract) -> None:
    hint = "keep it; if the user has cut the scope, finish as `blocked` and start a new plan"
    if new.verification != "required":
        if delivery.work_began:
            raise CtgError(REFUSED, f"work has begun, so the verification cannot become `{new.verification}`", hint)
        return
    # Promises outlast a spell as an informational plan, or that would be the way to drop one.
    now = _promises(new)
    dropped = [f"{kind} {quoted(p)}" for kind, made in delivery.promised.items() for p in made if p not in now[kind]]
    if dropped:
        raise CtgError(REFUSED, "a revision cannot drop what the plan has promised", hint, dropped)
    delivery.promised = now


def _in_order(plan: Plan) -> list[Step]:
    steps = {step.id: step for step in plan.steps}
    return [steps[i] for i in graphlib.TopologicalSorter({s.id: s.depends_on for s in plan.steps}).static_order()]


def _predecessor(step: Step, old: Plan, new: Plan) -> Step | None:
    """A generated id is only a position, so such a step is known by its title."""
    if not _GENERATED_ID.fullmatch(step.id):
        return next((earlier for earlier in old.steps if earlier.id == step.id), None)
    before, after = ([s for s in plan.steps if s.title == step.title] for plan in (old, new))
    return before[0] if len(before) == len(after) == 1 else None


def _meaning(step: Step) -> object:
    return step.title, step.kind, set(step.depends_on), set(step.checks), set(step.failing)


def _carry_steps(delivery: Delivery, plan: Plan, same_commands: set[str], fresh: set[str], revision: int) -> None:
    progress: dict[str, str] = {}
    notes, since = {}, {}
    for step in _in_order(plan):
        since[step.id] = revision
        earlier = _predecessor(step, delivery.plan, plan)
        if not earlier or _meaning(earlier) != _meaning(step) or not same_commands.issuperset(step.failing):
            continue
        since[step.id] = delivery.step_revisions[earlier.id]
        holds = fresh.issuperset(step.checks) and all(progress.get(need) == "done" for need in step.depends_on)
        if holds and earlier.id in delivery.progress:
            progress[step.id], notes[step.id] = delivery.progress[earlier.id], delivery.notes[earlier.id]
    delivery.progress, delivery.notes, delivery.step_revisions = progress, notes, since


def relock(delivery: Delivery) -> None:
    delivery.approval, delivery.started, delivery.handoff = None, False, None


def validate(now: Standing) -> None:
    now.delivery.validation = Validation(binding=now.binding, findings=design.findings(now.contract))
    now.delivery.captures.pop("design", None)
    now.delivery.reviews.pop("design", None)
    relock(now.delivery)


def inspect(now: Standing, capture_id: str) -> None:
    require(now.before_inspection(), "inspect the plan")
    now.delivery.captures = {"design": Capture(id=capture_id, binding=now.binding)}
    now.delivery.reviews.pop("design", None)
    relock(now.delivery)


def approve(now: Standing) -> None:
    if now.lock():
        require(now.before_approval(), "approve the plan")
        now.delivery.approval, now.delivery.started, now.delivery.handoff = now.binding, False, None


def begin_work(now: Standing, action: str) -> None:
    require(now.lock(), action)
    now.delivery.started = now.delivery.work_began = True


def find_step(plan: Plan, word: str) -> Step:
    by_index = {str(index): step for index, step in enumerate(plan.steps)}
    by_id = {step.id: step for step in plan.steps}
    if step := by_id.get(word.lower()) or by_index.get(word):
        return step
    raise CtgError(NOT_FOUND, f"there is no step {quoted(word)}; {choices(by_id)}", "see `ctg plan show`")


def progress(now: Standing, word: str, status: str, note: str) -> None:
    delivery, step = now.delivery, find_step(now.delivery.plan, word)
    if status not in STEP_STATUSES:
        raise CtgError(INVALID, f"{quoted(status)} is not a step's status", choices(STEP_STATUSES))
    action = f"mark `{step.id}` {status}"
    begin_work(now, action)
    waiting = [need for need in step.depends_on if delivery.progress.get(need) != "done"]
    if waiting and status in ("active", "done"):
        require(Obstacle(f"it depends on `{waiting[0]}`, which is not done", now.next_action() or "ctg status"), action)
    if status == "done" and (unrun := [name for name in step.checks if not now.is_fresh(name)]):
        require(Obstacle(f"`{unrun[0]}` has no fresh pass", f"ctg check {' '.join(unrun)}"), action)
    if status == "done" and (unseen := now.unseen_failures(step)):
        hint = f"run `ctg check {unseen[0]}` without the fix in place, or revise the step's `failing`"
        raise CtgError(REFUSED, f"cannot {action}: `{unseen[0]}` has not been seen to fail", hint)
    delivery.progress[step.id], delivery.notes[step.id], delivery.handoff = status, note, None
    for later in _in_order(delivery.plan):
        if later.id != step.id and any(delivery.progress.get(need) != "done" for need in later.depends_on):
            delivery.progress.pop(later.id, None)


def outstanding(now: Standing) -> list[str]:
    return [f"{_COMPLETION_WORDS[field.name]}: {gap}" for field, gaps in now.completion.ListFields() for gap in gaps]


def finish(now: Standing, form: Finish, unix_seconds: float) -> None:
    now.delivery.handoff = None
    if form.status == "blocked" and not form.limitations:
        raise CtgError(INVALID, "limitations: a blocked finish must say what is in the way", "add at least one")
    if form.status == "verified" and not now.ready_to_finish:
        hint = f"next: `{now.next_action()}`; or finish as `blocked`"
        raise CtgError(REFUSED, "cannot finish as verified", hint, [*outstanding(now), *now.facts.notes])
    now.delivery.handoff = Handoff(
        finish=form,
        binding=now.binding,
        verification=now.contract.verification,
        unix_seconds=unix_seconds,
        evidence=list(now.deciding.values()),
        review=now.review("final"),
    )


def abandon(now: Standing, reason: str) -> None:
    if now.delivery.handoff:
        raise CtgError(REFUSED, f"{now.delivery.id} is already finished", "`ctg plan new FILE` starts another")
    now.delivery.abandoned, now.delivery.reason = True, reason.strip()
