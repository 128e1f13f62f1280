"""A delivery as it is stored, and the facts that are read beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from ctgd.checks.project import CheckDefinition
from ctgd.checks.wanted import digest
from ctgd.delivery.forms import DesignReview, FinalReview, Finish, Plan

REQUIRED_CHECK, REQUIRED_CRITERION = "required_", "[Harness required] "
Stage = Literal["design", "final"]


class Record(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class Binding(Record):
    """What a receipt is about. It counts for nothing else."""

    run: str
    revision: int
    digest: str
    fingerprint: str


class Run(Record):
    """One run of a plan's check that came to a verdict."""

    check: str
    digest: str
    # The digest of its argv alone.
    command: str
    revision: int
    pane_id: str
    fingerprint: str
    passed: bool
    # It ran to its end and said no. A timeout, a missing program or a changed file is not that.
    refuted: bool
    cause: str


class DesignFinding(Record):
    code: str
    target: str
    message: str


class Validation(Record):
    binding: Binding
    findings: list[DesignFinding]


class Capture(Record):
    id: str
    binding: Binding
    # For a diff: the saved patch.
    path: str = ""
    sha256: str = ""
    limitation: str = ""


class Review(Record):
    stage: Stage
    binding: Binding
    # The criteria that it covers.
    criteria: list[str] = []
    # The request of the reviewer that the daemon launched. Empty for a self-review.
    reviewer: str = ""
    design: DesignReview | None = None
    final: FinalReview | None = None

    @property
    def provenance(self) -> str:
        return "independent" if self.reviewer else "self"


class Blocker(Record):
    id: str
    stage: Stage
    binding: Binding
    description: str
    resolved: bool = False

    def is_about(self, binding: Binding) -> bool:
        """This is the very plan, and for a final review the very source, in which it was found."""
        same_source = self.stage == "design" or self.binding.fingerprint == binding.fingerprint
        return self.binding.digest == binding.digest and same_source


class Advice(Record):
    binding: Binding
    mode: Literal["shadow", "unavailable"] = "unavailable"
    reason: str = "it has not answered"
    probabilities: dict[str, float] = {}
    latency_ms: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


class Handoff(Record):
    finish: Finish
    binding: Binding
    verification: str
    unix_seconds: float
    evidence: list[Run]
    review: Review | None


class Delivery(Record):
    id: str
    checkout: str
    # The commit that the work began from.
    base: str
    plan: Plan
    revision: int = 1
    reason: str = ""
    # Runs from before these revisions say nothing about the requirement, the check or the step.
    requirement_revisions: dict[str, int] = {}
    check_revisions: dict[str, int] = {}
    step_revisions: dict[str, int] = {}
    # Every criterion, output and outcome that a required revision has named, by kind.
    promised: dict[str, list[str]] = {}
    progress: dict[str, str] = {}
    notes: dict[str, str] = {}
    validation: Validation | None = None
    captures: dict[Stage, Capture] = {}
    reviews: dict[Stage, Review] = {}
    pending_review: Review | None = None
    blockers: list[Blocker] = []
    approval: Binding | None = None
    # Under the present approval; and ever.
    started: bool = False
    work_began: bool = False
    advice: list[Advice] = []
    handoff: Handoff | None = None
    abandoned: bool = False

    @property
    def ended(self) -> bool:
        return self.abandoned or self.handoff is not None


@dataclass(frozen=True)
class BoundCheck:
    kind: str
    definition: CheckDefinition

    @property
    def digest(self) -> str:
        return digest(self.kind, self.definition.argv, float(self.definition.timeout), self.definition.rewrites)

    @property
    def command(self) -> str:
        return digest(self.definition.argv)


@dataclass(frozen=True)
class Contract:
    """A plan with the user's required checks bound in. They take the place of any of the plan's that look like them."""

    plan: Plan
    required: Mapping[str, CheckDefinition]

    @cached_property
    def checks(self) -> dict[str, BoundCheck]:
        own = {
            check.id: BoundCheck(check.kind, CheckDefinition(argv=check.argv, timeout=check.timeout_seconds))
            for check in self.plan.checks
        }
        return own | {REQUIRED_CHECK + name: BoundCheck("test", check) for name, check in self.required.items()}

    @cached_property
    def own_criteria(self) -> dict[str, list[str]]:
        return {
            c.requirement: c.checks for c in self.plan.acceptance if not c.requirement.startswith(REQUIRED_CRITERION)
        }

    @cached_property
    def criteria(self) -> dict[str, list[str]]:
        names = [REQUIRED_CHECK + name for name in self.required]
        return self.own_criteria | {REQUIRED_CRITERION + name: [name] for name in names}

    @property
    def verification(self) -> str:
        return "required" if self.required else self.plan.verification


@dataclass(frozen=True)
class Facts:
    """What the daemon has seen of the checkout just now."""

    fingerprint: str
    required: Mapping[str, CheckDefinition]
    # Oldest first.
    runs: Sequence[Run] = ()
    missing_artifacts: Sequence[str] = ()
    missing_outputs: Sequence[str] = ()
    # How .ctg.toml falls short of `required`, or why the checkout cannot be read.
    notes: Sequence[str] = ()


def binding_of(delivery: Delivery, fingerprint: str) -> Binding:
    plan_digest = digest(delivery.plan.model_dump())
    return Binding(run=delivery.id, revision=delivery.revision, digest=plan_digest, fingerprint=fingerprint)
