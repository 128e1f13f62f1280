"""The request documents that people and agents write."""

import graphlib
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ctgapi import MAX_DOCUMENT_BYTES
from ctgapi.errors import INVALID, CtgError
from ctgd.documents import AnyCase, Document, Line, Text, closest, decode, parse_data, spelling, suggestion, validate
from ctgd.worker_config import ModelClass, Word
from ctgd.workspace.globs import RelativeGlob

MAX_TASKS = 8
MAX_NAME_LENGTH = 29
SOURCE, HINT = "the request", "correct it; `ctg schema request` describes it. Nothing was started"


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank")
    return text


Prose = Annotated[Text, AfterValidator(_not_blank)]
# YAML gives `true` as text, and JSON gives an argument such as 3 as a number.
Flag = Annotated[bool, Field(strict=False)]
Argument = Annotated[Text, Field(max_length=16_000), BeforeValidator(lambda v: str(v) if type(v) is int else v)]


class Command(Document):
    """A program and its arguments. There is no shell."""

    command: Prose
    args: Annotated[list[Argument], Field(max_length=128)] = []

    @property
    def argv(self) -> list[str]:
        return [self.command, *self.args]


class Performer(Document):
    """Who does a task: a role, or a plain command."""

    role: Line | None = None
    run: Command | None = None
    model_class: ModelClass | None = Field(default=None, alias="modelClass")
    agent: Word | None = None
    """In place of the agent of the model class."""
    model: Word | None = None
    """In place of the model of the model class. The thinking level stays."""

    def require_one(self, needed_by_role: dict[str, object]) -> None:
        if (self.role is None) == (self.run is None):
            raise ValueError("give either `role` or `run`" + (", not both" if self.run else ""))
        if self.role and (missing := [name for name, value in needed_by_role.items() if value is None]):
            raise ValueError(f"`{missing[0]}` is required with a `role`")
        if self.run and (self.agent or self.model):
            raise ValueError("`agent` and `model` do not apply to `run`")


class Entry(Performer):
    """One task of a direct request."""

    name: Annotated[Line, Field(max_length=MAX_NAME_LENGTH)] | None = None
    task: Prose | None = None
    """In a chain, `{previous}` here or in an argument of `run` stands for the answer before."""
    access: Annotated[Literal["read", "write"], AnyCase]
    paths: Annotated[list[RelativeGlob], Field(min_length=1, max_length=32)] | None = None
    """What a writer is meant to change. Other changes are flagged, not prevented."""
    continue_from: Annotated[str, Field(pattern=r"^[Dd][1-9][0-9]{0,9}\.[1-9]$")] | None = Field(
        default=None, alias="continueFrom"
    )
    """A finished worker of the same role, such as D7.1, whose conversation this one goes on with."""
    repo: RelativeGlob | None = None
    """The top of a repository inside the current directory, to work in."""
    kind: Annotated[Literal["text"], AnyCase] = "text"

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        self.require_one({"task": self.task})
        if self.paths and self.access == "read":
            raise ValueError("`paths` applies only to write access")
        if self.run and self.continue_from:
            raise ValueError("a command has no conversation for `continueFrom`")
        return self


Entries = Annotated[list[Entry], Field(min_length=1, max_length=MAX_TASKS)]


class DirectOptions(Document):
    mode: Annotated[Literal["direct"], AnyCase] = "direct"
    dry_run: Flag = Field(default=False, alias="dryRun")


class Single(Entry, DirectOptions):
    """One task, in the caller's checkout."""


class Parallel(DirectOptions):
    """Several tasks. Readers run side by side; with a writer among them, all run in order."""

    tasks: Entries
    repo: RelativeGlob | None = None


class Chain(DirectOptions):
    """Tasks in order, each with the answer before it. The first failure ends it."""

    chain: Entries
    repo: RelativeGlob | None = None


def _identifier(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", text) or len(text) > 80 or re.fullmatch(r"[dp][0-9]+", text):
        raise ValueError(
            f"`{text[:90]}` must be up to 80 lower-case letters, digits and dashes, and unlike `p7` or `d7`"
        )
    return text


Id = Annotated[str, AfterValidator(_identifier)]
Ids = Annotated[list[Id], Field(max_length=MAX_TASKS)]
Brief = Annotated[Prose, Field(max_length=32_000), AfterValidator(str.strip)]
Commands = Annotated[list[Command], Field(max_length=32)]


class Judgment(Performer):
    """A reader's verdict on the exact patch. Only the answer PASS passes."""

    criterion: Brief

    @model_validator(mode="after")
    def _has_a_role(self) -> Self:
        if self.run or not self.role:
            raise ValueError("a judgment needs a `role`; a command belongs among the checks")
        return self


class GraphTask(Performer):
    id: Id
    kind: Annotated[Literal["text", "changeset"], AnyCase]
    requirements: Brief | None = None
    deliverable: Brief | None = None
    depends_on: Ids = Field(default=[], alias="dependsOn")
    """It starts when these are answered, or staged; it then sees the staged work."""
    context_from: Ids = Field(default=[], alias="contextFrom")
    """Text tasks whose answers it gets. In the arguments of `run`, `{previous}` stands for them."""
    checks: Commands | None = None
    judgment: Judgment | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        self.require_one({"requirements": self.requirements, "deliverable": self.deliverable})
        if self.kind == "changeset" and not self.checks:
            raise ValueError("a changeset needs at least one entry in `checks`")
        if self.kind == "text" and (self.checks or self.judgment):
            raise ValueError("`checks` and `judgment` apply only to a changeset")
        return self


class Isolated(Document):
    """Tasks in worktrees of their own, whose work reaches the checkout only after validation."""

    mode: Annotated[Literal["isolated"], AnyCase]
    id: Id
    goal: Brief
    tasks: Annotated[list[GraphTask], Field(min_length=1, max_length=MAX_TASKS)]
    final_checks: Commands = Field(default=[], alias="finalChecks")
    """Run on the combined work, after the project's suite."""
    final_judgment: Judgment | None = Field(default=None, alias="finalJudgment")
    allow_suite_change: Flag = Field(default=False, alias="allowSuiteChange")
    repo: RelativeGlob | None = None
    dry_run: Flag = Field(default=False, alias="dryRun")

    @model_validator(mode="after")
    def _is_a_graph(self) -> Self:
        kinds: dict[str, str] = {}
        for index, task in enumerate(self.tasks):
            if task.id in kinds:
                raise ValueError(f"tasks[{index}].id: `{task.id}` is used twice")
            kinds[task.id] = task.kind
        for index, task in enumerate(self.tasks):
            needs = [*task.depends_on, *task.context_from]
            for need in needs:
                place = f"tasks[{index}].{'dependsOn' if need in task.depends_on else 'contextFrom'}"
                if need not in kinds:
                    raise ValueError(f"{place}: there is no task `{need}`; {suggestion(need, kinds)}")
                if needs.count(need) > 1:
                    raise ValueError(f"{place}: `{need}` is named twice; `contextFrom` already implies `dependsOn`")
                if need in task.context_from and kinds[need] != "text":
                    raise ValueError(f"{place}: `{need}` is not a text task")
        try:
            graphlib.TopologicalSorter({t.id: [*t.depends_on, *t.context_from] for t in self.tasks}).prepare()
        except graphlib.CycleError as error:
            raise ValueError(f"the tasks form a cycle: {' -> '.join(reversed(error.args[1]))}") from None
        return self


Direct = Single | Parallel | Chain
Form = Direct | Isolated


def read_form(document: bytes) -> Form:
    if len(document) > MAX_DOCUMENT_BYTES:
        message = f"{SOURCE} is larger than {MAX_DOCUMENT_BYTES >> 10} KiB"
        raise CtgError(INVALID, message, "put long material in a file, and name that file in the task")
    return validate_form(parse_data(decode(document, SOURCE), SOURCE))


def validate_form(data: Any) -> Form:
    if data is None:
        raise CtgError(INVALID, f"{SOURCE} is empty", HINT)
    keys = {spelling(str(key)) for key in data} if isinstance(data, dict) else set()
    mode = next((str(value) for key, value in data.items() if spelling(key) == "mode"), "") if keys else ""
    if closest(mode, ("direct", "isolated")) == "isolated" or (not mode and "goal" in keys):
        return validate(Isolated, data, SOURCE, HINT)
    shapes = [key for key in ("tasks", "chain") if key in keys] + [
        key for key in ("role", "run", "task") if key in keys
    ][:1]
    if len(shapes) > 1:
        problem = f"`{shapes[0]}` and `{shapes[1]}` are two shapes; give one task inline, or `tasks`, or `chain`"
        raise CtgError(INVALID, f"{SOURCE} is not valid", HINT, [problem])
    # With no shape named, a misspelled one is reported against the shape that it was meant to be.
    near = (closest(key, ("tasks", "chain")) for key in sorted(keys))
    shape = shapes[0] if shapes else next(filter(None, near), "")
    models: dict[str, type[Form]] = {"tasks": Parallel, "chain": Chain}
    return validate(models.get(shape, Single), data, SOURCE, HINT)
