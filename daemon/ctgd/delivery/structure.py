"""From a document to a plan that holds together, or to every reason why it does not. Pure."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ctgapi.errors import INVALID, CtgError
from ctgd.checks.project import CheckDefinition
from ctgd.delivery.forms import Design, Plan, Workflow
from ctgd.delivery.references import cycle, quoted, repeated, unknown
from ctgd.delivery.state import Contract
from ctgd.documents import describe, spelling

_STAND_INS = {"goal": "-", "assumptions": [], "artifacts": ["."], "steps": ["-"], "acceptance": [], "checks": []}
_MAX_FAULTS = 100


def read_plan(data: object, required: Mapping[str, CheckDefinition], is_linked: Callable[[str], bool]) -> Plan:
    """`is_linked` says whether a path passes through a symbolic link."""
    try:
        plan, errors = Plan.model_validate(data), []
    except ValidationError as error:
        errors = error.errors()
        plan = _sound_part(data, errors)
    faults = list(map(describe, errors[:_MAX_FAULTS]))
    damaged = {str(error["loc"][0]) if error["loc"] else "" for error in errors}
    if "" not in damaged:
        found = _Judge(Contract(plan, required), damaged, is_linked).faults()
        faults += (fault for fault, _ in zip(found, range(_MAX_FAULTS), strict=False))
    if faults:
        hint = "nothing was stored; `ctg plan guide` has an example, and `ctg schema plan` every key"
        raise CtgError(INVALID, "the plan is not valid", hint, faults)
    return plan


def _sound_part(data: Any, errors: list[ErrorDetails]) -> Plan:
    """The plan less its malformed entries, so that the faults of the rest are reported with theirs."""
    sound: dict[str, Any] = {}
    places = {error["loc"][:2] for error in errors}
    given = {spelling(str(key)): value for key, value in data.items()} if isinstance(data, dict) else {}
    for key in Plan.key_names():
        value = given.get(key)
        if isinstance(value, list) and (key,) not in places:
            value = [entry for index, entry in enumerate(value) if (key, index) not in places]
        try:
            Plan.model_validate(_STAND_INS | {key: value})
            sound[key] = value
        except ValidationError:
            continue
    return Plan.model_validate(_STAND_INS | sound)


def patched(plan: Plan, patch: object) -> dict[str, Any]:
    """Lists are replaced whole. `design` and `workflow` merge one level deep."""
    if not isinstance(patch, dict) or not patch:
        raise CtgError(INVALID, "a revision is a table of the plan's keys that change", "name at least one key")
    merged = _overlaid(plan.model_dump(), patch)
    for key, value in merged.items():
        old = getattr(plan, spelling(str(key))) if spelling(str(key)) in ("design", "workflow") else None
        if isinstance(old, Design | Workflow) and isinstance(value, dict):
            merged[key] = _overlaid(old.model_dump(), value)
    return merged


def _overlaid(old: dict[str, Any], new: dict[Any, Any]) -> dict[str, Any]:
    replaced = {spelling(str(key)) for key in new}
    return {key: value for key, value in old.items() if spelling(key) not in replaced} | new


def _at(place: str, *faults: Iterable[str]) -> Iterator[str]:
    return (f"{place}: {fault}" for some in faults for fault in some)


class _Judge:
    def __init__(self, contract: Contract, damaged: set[str], is_linked: Callable[[str], bool]) -> None:
        self.contract, self.plan, self.damaged, self.is_linked = contract, contract.plan, damaged, is_linked

    def faults(self) -> Iterator[str]:
        plan = self.plan
        yield from _at("artifacts", *(self.path(path, is_file=False) for path in plan.artifacts))
        yield from _at("outputs", *(self.path(path, is_file=True) for path in plan.outputs))
        yield from _at("checks", repeated("id", (check.id for check in plan.checks)))
        yield from ("checks: the id `all` is reserved" for check in plan.checks if check.id == "all")
        yield from _at("acceptance", repeated("requirement", (c.requirement for c in plan.acceptance)))
        for requirement, checks in self.contract.own_criteria.items():
            yield from _at(f"acceptance {quoted(requirement)}", self.checks(checks))
        if not self.damaged & {"acceptance", "checks", "verification"}:
            yield from _at("verification", self.verification())
        yield from self.steps()
        yield from self.outcomes()
        if plan.workflow:
            yield from self.workflow(plan.workflow)

    def refer(self, section: str, what: str, values: list[str], valid: Collection[str]) -> Iterator[str]:
        yield from repeated(what, values)
        # What a reference means may be among the malformed entries.
        if section not in self.damaged:
            yield from unknown(what, values, valid)

    def checks(self, ids: list[str]) -> Iterator[str]:
        return self.refer("checks", "check", ids, self.contract.checks)

    def path(self, path: str, is_file: bool) -> Iterator[str]:
        parts = posixpath.normpath(path).split("/")
        if path.startswith(("/", "~/")) or ".." in path.split("/"):
            yield f"{quoted(path)} leads outside the checkout; give a path from its top, without `..`"
        elif ".git" in parts:
            yield f"{quoted(path)} is inside .git"
        elif re.search(r"[*?]", path):
            yield f"{quoted(path)} is a pattern; name a file or a directory"
        elif is_file and (parts == ["."] or path.endswith("/")):
            yield f"{quoted(path)} is a directory; an output is a file"
        elif self.is_linked(path):
            yield f"{quoted(path)} passes through a symbolic link"

    def verification(self) -> Iterator[str]:
        kind, criteria, checks = self.contract.verification, self.contract.criteria, self.contract.checks
        if kind == "required" and not criteria:
            yield "`required` needs at least one acceptance criterion"
        if kind == "required" and all(check.kind == "static" for check in checks.values()):
            yield "`required` needs at least one check of the kind `test` or `runtime`"
        if kind == "none" and (criteria or checks):
            yield "`none` allows neither acceptance criteria nor checks"
        if kind == "advisory" and bool(criteria) != bool(checks):
            yield "`advisory` needs both acceptance criteria and checks, or neither"

    def steps(self) -> Iterator[str]:
        needs = {step.id: step.depends_on for step in self.plan.steps}
        yield from _at("steps", repeated("id", (step.id for step in self.plan.steps)), cycle(needs))
        for step in self.plan.steps:
            place = f"step `{step.id}`"
            yield from _at(place, self.refer("steps", "step", step.depends_on, needs))
            yield from _at(place, self.checks(step.checks), self.checks(step.failing))
            if step.kind == "regression" and step.checks:
                yield f"{place}: a regression step is done while its tests fail; list them under `failing`"
            if step.kind != "regression" and step.failing:
                yield f"{place}: only a step of the kind `regression` may name `failing` checks"

    def outcomes(self) -> Iterator[str]:
        yield from _at("outcomes", repeated("id", (outcome.id for outcome in self.plan.outcomes)))
        static = {name for name, check in self.contract.checks.items() if check.kind == "static"}
        for outcome in self.plan.outcomes:
            yield from _at(
                f"outcome `{outcome.id}`",
                self.refer("acceptance", "requirement", [outcome.requirement], self.contract.criteria),
                self.checks(outcome.checks),
                (f"`{name}` is static, and cannot show an outcome" for name in outcome.checks if name in static),
            )

    def workflow(self, workflow: Workflow) -> Iterator[str]:
        needs = {node.id: node.depends_on for node in workflow.nodes}
        steps = dict.fromkeys(step.id for step in self.plan.steps)
        components = dict.fromkeys(c.id for c in (self.plan.design or Design()).components or ())
        yield from _at("workflow", repeated("id", (node.id for node in workflow.nodes)), cycle(needs))
        for node in workflow.nodes:
            place = f"workflow node `{node.id}`"
            yield from _at(
                place,
                self.refer("workflow", "node", node.depends_on, needs),
                self.refer("acceptance", "requirement", node.requirements, self.contract.criteria),
                self.refer("design", "component", node.components, components),
                self.refer("steps", "step", [node.step] if node.step else [], steps),
                self.checks(node.checks),
                *(repeated("entry", entries) for entries in (node.inputs, node.artifacts, node.effects)),
            )
            if node.id.startswith("gate_"):
                yield f"{place}: ids that begin with `gate_` belong to the mandatory gates"
            needed = {"work": "step", "decision": "condition", "check": "checks"}.get(node.type)
            if needed and not getattr(node, needed):
                yield f"{place}: a {node.type} node needs `{needed}`"
        if "steps" not in self.damaged:
            placed = {node.step for node in workflow.nodes if node.type == "work"}
            yield from (f"workflow: the step `{step}` has no work node" for step in steps if step not in placed)
        for edge in workflow.recovery:
            yield from _at("workflow recovery", unknown("node", (edge.source, edge.to), needs))
