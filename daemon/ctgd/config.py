"""The user's config.toml."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from ctgapi.errors import wire_text
from ctgd.documents import AnyCase, Argv, Document, closest, read_toml, validate
from ctgd.worker_config import WorkerSettings, read_worker_config


def _advisor(value: str) -> str:
    broker = re.fullmatch(r"http://127\.0\.0\.1:([1-9][0-9]{0,4})/jev", value)
    if value not in ("off", "openrouter") and not (broker and int(broker[1]) < 1 << 16):
        raise ValueError("must be `off`, `openrouter` or http://127.0.0.1:PORT/jev")
    return value


class Config(Document):
    """Settings of the daemon. A change applies to work that starts after it."""

    max_checks: int = Field(default=4, ge=1)
    """How many checks may run at once, over all checkouts."""
    grace_seconds: float = Field(default=5, ge=0, le=3600)
    """How long a process has between TERM and KILL."""
    proof: Annotated[Literal["auto", "scan"], AnyCase] = "auto"
    """`scan` uses the best-effort proof even where the kernel offers an exact one."""
    git_timeout_seconds: float = Field(default=300, gt=0, le=86400)
    """How long a git command that writes may take, its hooks and signing included."""
    output_limit_mib: int = Field(default=64, ge=1, le=1 << 20)
    """How much of a pane's output is stored. The head and the tail are kept."""
    history_days: float = Field(default=30, gt=0, le=36500)
    """How long ended panes, their output, check results and events are kept."""
    history_limit_mib: int = Field(default=2048, ge=1, le=1 << 30)
    """The oldest ended panes are trimmed when together they take more than this."""
    notify: Argv | None = None
    """Run with a message as its last argument when work finishes or needs a person."""
    hook_wait_seconds: float = Field(default=30, gt=0, le=30)
    """How long a connected agent's call waits for a checkout before it is denied."""
    hold_lapse_seconds: float = Field(default=10, gt=0, le=3600)
    """How long a call's hold lasts once nothing of that call is seen to run."""
    advisor: Annotated[str, AnyCase, AfterValidator(_advisor)] = "off"
    """Who is sent a valid plan for a second opinion: `off`, `openrouter`, or a broker at http://127.0.0.1:PORT/jev."""
    advisor_timeout_seconds: float = Field(default=15, gt=0, le=15)
    """How long the advisor has to answer."""


class WholeConfig(WorkerSettings, Config):
    """config.toml."""


class ConfigFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self._table: dict[str, Any] | None = None
        self.read()

    def read(self) -> Config:
        """Read it again. If it has become invalid this raises, and `latest` and `workers` stay as they were."""
        table = read_toml(self.path)
        if table != self._table:
            own = {key: value for key, value in table.items() if _concerns_the_daemon(key)}
            self.latest = validate(Config, own, self.path, "correct it; `ctg schema config` lists the keys")
            self.workers = read_worker_config({key: value for key, value in table.items() if key not in own})
            self._table = table
        return self.latest

    def read_for_workers(self) -> WorkerSettings:
        self.read()
        return self.workers.usable(self.path)

    def worker_faults(self) -> list[str]:
        blocking = (f"{fault}; delegation is blocked" for fault in self.workers.blockers)
        return [wire_text(f"{self.path}: {fault}") for fault in (*blocking, *self.workers.warnings)]


def _concerns_the_daemon(key: str) -> bool:
    """It is, or is a near miss of, a key on which panes and checks depend."""
    return closest(key, WholeConfig.key_names()) in Config.key_names()
