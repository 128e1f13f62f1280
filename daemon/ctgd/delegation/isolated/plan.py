"""What is fixed when an isolated request is admitted."""

import shlex

from pydantic import BaseModel

from ctgapi.errors import wire_text
from ctgd.agents.routing import Assignment
from ctgd.checks.project import DEFAULT_TIMEOUT_SECONDS

JUDGMENT, SUITE_GUARD = "the judgment", "the suite's definition"


class Gate(BaseModel):
    argv: list[str]
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    rewrites: list[str] = []

    @property
    def name(self) -> str:
        return wire_text(shlex.join(self.argv))


class Judge(BaseModel):
    assignment: Assignment
    criterion: str


class PlannedTask(BaseModel):
    # None for a branch that somebody else made.
    assignment: Assignment | None = None
    requirements: str = ""
    deliverable: str = ""
    checks: list[Gate] = []
    judge: Judge | None = None


class IsolatedPlan(BaseModel):
    tasks: dict[str, PlannedTask]
    # The suite, if there is one, comes first.
    final_checks: list[Gate]
    final_judge: Judge | None = None
    # Unset where the request allows the suite to change.
    guarded_suite: list[str] | None = None
    setup: list[str] | None = None
    max_corrections: int = 0

    @property
    def final_gates(self) -> list[str]:
        guard, judgment = [SUITE_GUARD] if self.guarded_suite else [], [JUDGMENT] if self.final_judge else []
        return [*guard, *(gate.name for gate in self.final_checks), *judgment]
