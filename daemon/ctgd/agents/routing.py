"""From a role and a model class to an agent, and what a worker of that agent may touch."""

import os
import shutil
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

from ctgapi.errors import INVALID, NO_PROGRAM, CtgError
from ctgapi.v1 import workers_pb2
from ctgd.agents.adapter import Adapter, Job
from ctgd.agents.claude import Claude
from ctgd.agents.codex import Codex
from ctgd.agents.pi import Pi
from ctgd.agents.plain import Plain
from ctgd.agents.roles import Role
from ctgd.documents import suggestion
from ctgd.keeper import linux
from ctgd.panes.caller import require_program
from ctgd.worker_config import Limits, ModelRoute, WorkerSettings

DEFAULT_MODEL_CLASS = "balanced"
BUILT_IN: dict[str, Adapter] = {adapter.name: adapter for adapter in (Pi(), Claude(), Codex())}
_PLAIN = Plain()


def adapter_for(agent: str) -> Adapter:
    return BUILT_IN.get(agent, _PLAIN)


class Assignment(BaseModel):
    """Who does a task, fixed when the request is admitted. Without a role, it is a plain command."""

    program: list[str]
    writes: bool
    limits: Limits
    role: Role | None = None
    agent: str = ""
    model: str = ""
    thinking: str = ""
    confined_by_agent: bool = False

    def job(self, checkout: str, environment: Mapping[str, str]) -> Job:
        assert self.role
        return Job(self.role, self.writes, self.program, self.model, self.thinking, checkout, environment)

    def route(self) -> workers_pb2.Route:
        return workers_pb2.Route(agent=self.agent, model=self.model, thinking=self.thinking)

    @property
    def confinement(self) -> Literal["agent", "kernel", "none"]:
        """What keeps a reader from writing. The kernel comes first: an agent also runs what its settings name."""
        if self.writes:
            return "none"
        if not adapter_for(self.agent).has_own_sandbox and linux.landlock_abi() >= linux.MIN_LANDLOCK_ABI:
            return "kernel"
        return "agent" if self.confined_by_agent else "none"


def assign(
    role: Role,
    writes: bool,
    settings: WorkerSettings,
    checkout: str,
    environment: Mapping[str, str],
    model_class: str | None = None,
    agent: str | None = None,
    model: str | None = None,
) -> Assignment:
    """Choose the agent, and fail now if it could not honour the role or the limits."""
    routes: Mapping[str, ModelRoute] = {str(name): route for name, route in settings.models.items()}
    route = routes.get(model_class or role.model_class or DEFAULT_MODEL_CLASS, ModelRoute())
    routed = route.agent or settings.agent or ("" if agent else _first_agent(settings, environment))
    if agent and routed and agent != routed:
        # Another agent's model and thinking level would mean nothing to this one.
        route = ModelRoute()
    agent, known = agent or routed, [*settings.agents, *BUILT_IN]
    if agent not in known:
        hint = f"define it under [agents.{agent}] in config.toml"
        raise CtgError(INVALID, f"there is no agent `{agent}`; {suggestion(agent, known)}", hint)
    assignment = Assignment(
        program=settings.agents[agent].argv if agent in settings.agents else [agent],
        writes=writes,
        limits=settings.limits,
        role=role,
        agent=agent,
        model=model or route.model or "",
        thinking=route.thinking or "",
    )
    adapter = adapter_for(agent)
    if settings.max_tokens and not adapter.counts_tokens_live:
        message = f"{agent} does not report tokens while it runs, so it cannot honour max_tokens"
        raise CtgError(INVALID, message, "route this work to pi or claude, or remove max_tokens from config.toml")
    require_program(assignment.program[0], checkout, dict(environment))
    adapter.launch(job := assignment.job(checkout, environment))
    assignment.confined_by_agent = adapter.confines_reader(job)
    return assignment


def _first_agent(settings: WorkerSettings, environment: Mapping[str, str]) -> str:
    path = os.pathsep.join(os.get_exec_path(environment))
    for name in (*settings.agents, *(name for name in BUILT_IN if shutil.which(name, path=path))):
        return name
    hint = "install one, or define a command under [agents.NAME] in config.toml"
    raise CtgError(NO_PROGRAM, f"no agent was found: none of {', '.join(BUILT_IN)} is on your PATH", hint)
