"""The documents of a delivery, as people write them. Only their shape is judged here."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from ctgd.documents import AnyCase, Document, Text

ID = r"^[a-z][a-z0-9_-]{0,39}$"


def _not_blank(text: str) -> str:
    if not text:
        raise ValueError("cannot be blank")
    return text


Loose = Annotated[Text, Field(max_length=1200), AfterValidator(str.strip)]
Prose = Annotated[Loose, AfterValidator(_not_blank)]
Id = Annotated[str, Field(pattern=ID)]
Path = Annotated[Prose, AfterValidator(lambda path: _not_blank(path.removeprefix("@")))]
CheckIds = Annotated[list[Prose], Field(max_length=24)]
Limitations = Annotated[list[Prose], Field(max_length=20)]


class Form(Document):
    model_config = ConfigDict(alias_generator=to_camel, serialize_by_alias=True)


class Check(Form):
    id: Id
    kind: Annotated[Literal["test", "runtime", "static"], AnyCase]
    argv: list[Annotated[Text, Field(min_length=1)]] = Field(min_length=1, max_length=80)
    """It runs at the top of the checkout, without a shell."""
    # YAML gives every scalar as text.
    timeout_seconds: int = Field(ge=1, le=3600, strict=False)


class Criterion(Form):
    requirement: Prose
    checks: CheckIds = Field(min_length=1)


class Step(Form):
    id: Id
    title: Prose
    kind: Annotated[Literal["work", "regression"], AnyCase] = "work"
    depends_on: list[Prose] = Field(default=[], max_length=40)
    checks: CheckIds = []
    """They must be fresh when the step is marked done."""
    failing: CheckIds = []
    """For a regression step: checks that must have been seen to fail."""


class Outcome(Form):
    id: Id
    requirement: Prose
    entrypoint: Prose
    observable: Prose
    substitutions: list[Prose] = Field(max_length=20)
    missed_failure: Prose
    checks: CheckIds = Field(min_length=1)


class Component(Form):
    id: Loose = ""
    responsibility: Loose = ""
    excludes: list[Loose] = []
    layer: Annotated[Loose, AnyCase] = ""
    dependencies: list[Loose] = []
    external_dependencies: list[Loose] | None = None
    requirements: list[Loose] = []


class Port(Form):
    id: Loose = ""
    owner: Loose = ""
    adapter: Loose = ""
    composition_root: Loose = ""
    input: Loose = ""
    output: Loose = ""
    errors: Loose = ""
    injection: Loose = ""
    test_double: Loose = ""
    integration_assertion: Loose = ""


class Scenario(Form):
    id: Loose = ""
    requirement: Loose = ""
    kind: Annotated[Loose, AnyCase] = ""
    path: list[Loose] = []
    input: Loose = ""
    expected: Loose = ""
    assertion: Loose = ""
    checks: list[Loose] = []


class Risk(Form):
    id: Loose = ""
    description: Loose = ""
    status: Annotated[Loose, AnyCase] = ""
    blocking: Annotated[bool, Field(strict=False)] | None = None
    evidence: Loose = ""


class Design(Form):
    """It may be stored unfinished. `ctg plan validate` says what it lacks."""

    components: list[Component] | None = None
    ports: list[Port] | None = None
    scenarios: list[Scenario] | None = None
    risks: list[Risk] | None = None


class Node(Form):
    id: Id
    title: Prose = Field(max_length=500)
    type: Annotated[Literal["work", "decision", "check", "artifact"], AnyCase]
    step: Loose = ""
    condition: Loose = ""
    depends_on: list[Prose] = []
    requirements: list[Prose] = []
    components: list[Prose] = []
    checks: list[Prose] = []
    inputs: list[Prose] = []
    artifacts: list[Prose] = []
    effects: list[Annotated[Literal["read", "write", "execute"], AnyCase]] = []


class Recovery(Form):
    source: Prose = Field(alias="from")
    to: Prose
    when: Prose
    max_attempts: int = Field(ge=1, le=10, strict=False)
    stop: Prose


class Workflow(Form):
    nodes: list[Node] = Field(min_length=1, max_length=80)
    recovery: list[Recovery] = Field(default=[], max_length=80)


def _with_ids(steps: object) -> object:
    if not isinstance(steps, list):
        return steps
    return [{"id": f"step{n}", "title": step} if isinstance(step, str) else step for n, step in enumerate(steps)]


class Plan(Form):
    """What will be delivered, and what will show it. `ctg plan guide` has an example."""

    goal: Prose
    assumptions: list[Prose] = Field(max_length=20)
    artifacts: list[Path] = Field(min_length=1, max_length=40)
    """Files or directories that hold the work."""
    outputs: list[Path] = Field(default=[], max_length=40)
    """Files that must exist at the finish."""
    steps: Annotated[list[Step], BeforeValidator(_with_ids, json_schema_input_type=list[Step | str])] = Field(
        min_length=1, max_length=40
    )
    verification: Annotated[Literal["required", "advisory", "none"], AnyCase] = "required"
    acceptance: list[Criterion] = Field(max_length=40)
    checks: list[Check] = Field(max_length=24)
    design: Design | None = None
    workflow: Workflow | None = None
    outcomes: list[Outcome] = Field(default=[], max_length=40)


class Walkthrough(Form):
    scenario: Prose
    trace: Prose
    assertion: Prose


class Finding(Form):
    severity: Annotated[Literal["blocking", "advisory"], AnyCase]
    description: Prose
    disposition: Loose = ""
    """What is done about an advisory finding."""


class Resolution(Form):
    id: Prose
    change: Prose
    evidence: Prose


class DesignReview(Form):
    """A review of the plan that `ctg plan inspect` captured."""

    capture_id: Prose
    challenges: list[Prose] = Field(min_length=1, max_length=40)
    walkthroughs: list[Walkthrough]
    findings: list[Finding] = Field(max_length=40)
    limitations: Limitations
    resolutions: list[Resolution] = []


class Coverage(Form):
    requirement: Prose
    assertions: Prose


class Observation(Form):
    id: Prose
    check: Prose
    observation: Prose
    challenge: Prose
    status: Annotated[Literal["demonstrated", "unverified"], AnyCase]


class FinalReview(Form):
    """A review of the change that `ctg plan diff` captured."""

    capture_id: Prose
    coverage: list[Coverage]
    probes: list[Prose] = Field(min_length=1, max_length=40)
    findings: list[Prose] = Field(max_length=40)
    limitations: Limitations
    outcomes: list[Observation] = []
    resolutions: list[Resolution] = []


class Finish(Form):
    """How a delivery ends, and what its reader needs to know."""

    status: Annotated[Literal["verified", "blocked"], AnyCase]
    review: Prose
    launch: Prose
    """How to run or use the result."""
    limitations: Limitations


SCHEMAS = {"plan": Plan, "design-review": DesignReview, "final-review": FinalReview, "finish": Finish}
