"""Where a delivery stands against the facts: what is fresh, why it is locked, what blocks its finish. Pure.

Nothing here is stored. Each answer is worked out from receipts and runs, so none can outlive the source it was about.
"""

from dataclasses import dataclass
from functools import cached_property

from ctgapi.v1.common_pb2 import Freshness
from ctgapi.v1.delivery_pb2 import Completion, Phase
from ctgd.delivery.forms import Step
from ctgd.delivery.state import (
    Binding,
    Blocker,
    Capture,
    Contract,
    Delivery,
    Facts,
    Review,
    Run,
    Stage,
    Validation,
    binding_of,
)

REVISE = "ctg plan revise FILE --reason REASON"


@dataclass(frozen=True)
class Obstacle:
    why: str
    next: str


@dataclass
class Standing:
    delivery: Delivery
    facts: Facts

    @cached_property
    def contract(self) -> Contract:
        return Contract(self.delivery.plan, self.facts.required)

    @cached_property
    def binding(self) -> Binding:
        return binding_of(self.delivery, self.facts.fingerprint)

    # Receipts that are about this revision and this source.

    @property
    def validation(self) -> Validation | None:
        found = self.delivery.validation
        return found if found and found.binding == self.binding else None

    def capture(self, stage: Stage) -> Capture | None:
        found = self.delivery.captures.get(stage)
        return found if found and found.binding == self.binding else None

    def review(self, stage: Stage) -> Review | None:
        found = self.delivery.reviews.get(stage)
        return found if found and found.binding == self.binding else None

    def open_blockers(self) -> list[Blocker]:
        """Undoing the change that resolved one opens it again."""
        return [b for b in self.delivery.blockers if not b.resolved or b.is_about(self.binding)]

    # The design gate.

    def before_inspection(self) -> Obstacle | None:
        if not self.validation:
            moved = self.delivery.validation and "the source has changed since the plan was validated"
            return Obstacle(moved or f"revision {self.delivery.revision} has not been validated", "ctg plan validate")
        if count := len(self.validation.findings):
            return Obstacle(f"validation has {count} open finding{'s' * (count > 1)}", REVISE)
        return None

    def before_design_review(self) -> Obstacle | None:
        missing = None if self.capture("design") else Obstacle("the plan has not been inspected", "ctg plan inspect")
        return self.before_inspection() or missing

    def awaited_review(self) -> Obstacle | None:
        if (pending := self.delivery.pending_review) is None:
            return None
        return Obstacle(f"the reviewer {pending.reviewer} is at work", f"ctg wait {pending.reviewer}")

    def before_approval(self) -> Obstacle | None:
        if (kind := self.contract.verification) != "required":
            return Obstacle(f"a plan with the verification `{kind}` permits no work", "ctg plan finish FILE")
        if obstacle := self.awaited_review() or self.before_design_review():
            return obstacle
        if blockers := [blocker for blocker in self.open_blockers() if blocker.stage == "design"]:
            unrevised = any(blocker.is_about(self.binding) for blocker in blockers)
            why = f"the design review's blockers are open: {', '.join(blocker.id for blocker in blockers)}"
            return Obstacle(why, REVISE if unrevised else "ctg plan design-review FILE")
        if not self.review("design"):
            return Obstacle("the design has not been reviewed", "ctg plan design-review FILE")
        return None

    def lock(self) -> Obstacle | None:
        """The one policy for every write, check and progress update that a plan governs."""
        delivery = self.delivery
        if delivery.abandoned:
            return Obstacle(f"{delivery.id} was abandoned", "ctg plan new FILE")
        if delivery.approval is None or self.contract.verification != "required":
            obstacle = self.before_approval()
            why = f"revision {delivery.revision} is not approved"
            return Obstacle(f"{why}: {obstacle.why}", obstacle.next) if obstacle else Obstacle(why, "ctg plan approve")
        if not delivery.started and delivery.approval != self.binding:
            return Obstacle("the source changed between the approval and the first action", "ctg plan validate")
        return None

    # Evidence.

    @cached_property
    def deciding(self) -> dict[str, Run]:
        """For each check, its last run as now defined on this very source, or else its last run of all."""
        checks = {name: check.digest for name, check in self.contract.checks.items()}
        runs = [run for run in self.facts.runs if run.check in checks]
        exact = [run for run in runs if (run.fingerprint, run.digest) == (self.facts.fingerprint, checks[run.check])]
        return {run.check: run for run in (*runs, *exact)}

    def freshness(self, check: str) -> Freshness.ValueType:
        if (run := self.deciding.get(check)) is None:
            return Freshness.FRESHNESS_NONE
        if not run.passed:
            return Freshness.FRESHNESS_FAILED
        same = (run.fingerprint, run.digest) == (self.facts.fingerprint, self.contract.checks[check].digest)
        current = same and run.revision >= self.delivery.check_revisions.get(check, 0)
        return Freshness.FRESHNESS_FRESH if current else Freshness.FRESHNESS_STALE

    def is_fresh(self, check: str) -> bool:
        return self.freshness(check) == Freshness.FRESHNESS_FRESH

    def _proves(self, check: str, requirement: str) -> bool:
        since = self.delivery.requirement_revisions.get(requirement, 0)
        return self.is_fresh(check) and self.deciding[check].revision >= since

    def needs_no_run(self, check: str) -> bool:
        served = [requirement for requirement, checks in self.contract.criteria.items() if check in checks]
        return self.is_fresh(check) and all(self._proves(check, requirement) for requirement in served)

    def unverified(self) -> list[str]:
        return [r for r, checks in self.contract.criteria.items() if not all(self._proves(c, r) for c in checks)]

    def unseen_failures(self, step: Step) -> list[str]:
        since = self.delivery.step_revisions[step.id]
        seen = {(run.check, run.command) for run in self.facts.runs if run.refuted and run.revision >= since}
        checks = self.contract.checks
        return [name for name in step.failing if name not in checks or (name, checks[name].command) not in seen]

    # The finish.

    def _review_gaps(self) -> list[str]:
        gaps = [f"{b.id}: {b.description}" for b in self.open_blockers() if b.stage == "final"]
        if awaited := self.awaited_review():
            gaps.append(awaited.why)
        elif (review := self.review("final")) is None:
            outdated = "final" in self.delivery.reviews
            gaps.append("the source has changed since the final review" if outdated else "there is no final review")
        elif not set(review.criteria) >= self.contract.criteria.keys():
            gaps.append("a required check was added after the final review")
        return gaps

    @cached_property
    def completion(self) -> Completion:
        if self.contract.verification != "required":
            return Completion()
        delivery, lock = self.delivery, self.lock()
        return Completion(
            approval=[lock.why] if lock else [],
            pending_checks=[name for name in self.contract.checks if not self.is_fresh(name)],
            unverified_requirements=self.unverified(),
            review=self._review_gaps(),
            missing_artifacts=self.facts.missing_artifacts,
            missing_outputs=self.facts.missing_outputs,
            incomplete_steps=[step.id for step in delivery.plan.steps if delivery.progress.get(step.id) != "done"],
        )

    @property
    def ready_to_finish(self) -> bool:
        return not self.delivery.abandoned and not self.completion.ListFields()

    @property
    def phase(self) -> Phase.ValueType:
        handoff = self.delivery.handoff
        if self.delivery.abandoned:
            return Phase.PHASE_ABANDONED
        if handoff and handoff.finish.status == "blocked":
            return Phase.PHASE_BLOCKED
        if handoff and handoff.verification != "required":
            return Phase.PHASE_ANSWERED
        if handoff:
            holds = handoff.binding == self.binding and self.ready_to_finish and self.review("final")
            return Phase.PHASE_VERIFIED if holds else Phase.PHASE_STALE
        if self.lock():
            return Phase.PHASE_DESIGN_VALIDATION
        return Phase.PHASE_IMPLEMENTATION if self.delivery.started else Phase.PHASE_APPROVED

    def next_action(self) -> str:
        if self.delivery.ended:
            return ""
        if obstacle := self.lock() or self.awaited_review():
            return obstacle.next
        open_steps = set(self.completion.incomplete_steps)
        for step in self.delivery.plan.steps:
            if step.id in open_steps and not open_steps.intersection(step.depends_on):
                if self.delivery.progress.get(step.id) != "active":
                    return f"ctg plan progress {step.id} active"
                if passing := list(filter(self.is_fresh, self.unseen_failures(step))):
                    return f"make `{passing[0]}` fail for the right reason and run it, or revise the step's `failing`"
                unrun = self.unseen_failures(step) or [name for name in step.checks if not self.is_fresh(name)]
                return f"ctg check {' '.join(unrun)}" if unrun else f"ctg plan progress {step.id} done"
        for blocker in (blocker for blocker in self.open_blockers() if blocker.is_about(self.binding)):
            return f"mend what {blocker.id} names; the next final review then gives it under `resolutions`"
        if self.completion.pending_checks or self.completion.unverified_requirements:
            return "ctg check all"
        if missing := [*self.facts.missing_artifacts, *self.facts.missing_outputs]:
            return f"provide {missing[0]}"
        if self.capture("final") and (left := self.open_blockers()):
            return f"ctg plan final-review FILE, with {left[0].id} under `resolutions`"
        if self.completion.review:
            return "ctg plan final-review FILE" if self.capture("final") else "ctg plan diff"
        return "ctg plan finish FILE"
