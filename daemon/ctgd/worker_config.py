"""The part of config.toml that concerns workers.

A fault here never stops panes or checks. Where a finite default exists it is used, with a warning. Where falling back
could spend more than the user allowed, or on another model, delegation is blocked instead.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from ctgapi.errors import INVALID, CtgError
from ctgd.documents import AnyCase, Argv, Document, Text, closest, describe, spelling, suggestion

ModelClass = Annotated[Literal["fast", "balanced", "frontier", "fav"], AnyCase]
Minutes = Annotated[float, Field(gt=0, le=35_000)]
Word = Annotated[Text, Field(min_length=1, max_length=500, pattern=r"^[^\s\x00-\x1f-][^\x00-\x1f]*$")]
_BLOCKING = ("max_tokens", "agent", "agents", "models")


class ModelRoute(Document):
    agent: Word | None = None
    """pi, claude, codex, or a name under `agents`."""
    model: Word | None = None
    thinking: Annotated[Word, AnyCase] | None = None


class AgentCommand(Document):
    argv: Argv
    """It gets the prompt on stdin and prints the answer. Under the name pi, claude or codex, it starts that CLI."""


class RoleDefaults(Document):
    tools: list[Word] = []
    extensions: list[Word] = []
    skills: list[Word] = []


class Limits(Document):
    max_turns: int = Field(default=50, ge=1)
    """Model turns for each worker."""
    max_tokens: int | None = Field(default=None, ge=1)
    """Tokens for each worker, cached ones included. Unset, there is no limit."""
    max_corrections: int = Field(default=1, ge=0)
    """How often an isolated request sends a failed check back to its worker."""
    idle_minutes: Minutes = 10
    """How long a worker may be silent while no tool of it runs."""
    max_minutes: Minutes = 30
    """How long a worker may run. More than `idle_minutes`."""


class WorkerSettings(Limits):
    max_workers: int = Field(default=5, ge=1)
    """How many workers may run at once, over all clients."""
    agent: Word | None = None
    """The agent for a model class that names none. Unset, it is the first one found."""
    agents: dict[Word, AgentCommand] = {}
    models: dict[ModelClass, ModelRoute] = {}
    role_defaults: RoleDefaults = RoleDefaults()
    """Resources that every role gets, before its own."""

    @property
    def limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.model_fields})


@dataclass(frozen=True)
class WorkerConfig:
    settings: WorkerSettings
    warnings: list[str]
    blockers: list[str]

    def usable(self, path: str) -> WorkerSettings:
        if self.blockers:
            message = f"delegation is blocked until {path} is corrected"
            raise CtgError(INVALID, message, "`ctg schema config` lists the keys", self.blockers)
        return self.settings


def read_worker_config(table: dict[str, Any]) -> WorkerConfig:
    known = {spelling(name): name for name in WorkerSettings.key_names()}
    accepted: dict[str, Any] = {}
    warnings, blockers = list[str](), list[str]()
    for key, value in table.items():
        name = known.get(spelling(key))
        if name is None or name in accepted:
            advice = "it is given twice" if name else suggestion(key, known.values())
            # A limit in a table of its own would be dropped along with that table.
            risky = closest(key, known.values()) in _BLOCKING or _mentions_tokens(key, value)
            (blockers if risky else warnings).append(f"{key}: unknown key{'' if risky else ', ignored'}; {advice}")
            continue
        if name not in _BLOCKING and _mentions_tokens("", value):
            blockers.append(f"{key}: a token limit belongs at the top of the file, before any table")
        if name == "role_defaults" and isinstance(value, dict):
            value = {k: v for k, v in value.items() if not _faults({name: {k: v}}, warnings, "; it is ignored")}
        if name in _BLOCKING:
            faulty = _faults({name: value}, blockers, "")
        else:
            faulty = _faults({name: value}, warnings, "; the default applies")
        if not faulty:
            accepted[name] = value
    settings = WorkerSettings.model_validate(accepted)
    # A short `max_minutes` by itself is a limit that the user means, and falling back would raise it.
    if "idle_minutes" in accepted and settings.max_minutes <= settings.idle_minutes:
        warnings.append("max_minutes must be more than idle_minutes; the defaults apply to both")
        settings = WorkerSettings.model_validate({k: v for k, v in accepted.items() if not k.endswith("_minutes")})
    return WorkerConfig(settings, warnings, blockers)


def _mentions_tokens(key: str, value: object) -> bool:
    return "token" in key.lower() or (
        isinstance(value, dict) and any(_mentions_tokens(*entry) for entry in value.items())
    )


def _faults(table: dict[str, Any], into: list[str], consequence: str) -> bool:
    try:
        WorkerSettings.model_validate(table)
    except ValidationError as error:
        into += [describe(problem) + consequence for problem in error.errors()[:10]]
        return True
    return False
