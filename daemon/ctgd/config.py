"""The user's config.toml."""

from typing import Annotated, Literal

from pydantic import Field

from ctgd.documents import AnyCase, Document, read_toml, validate


class Config(Document):
    """Settings of the daemon. A change applies to work that starts after it."""

    max_checks: int = Field(default=4, ge=1)
    """How many checks may run at once, over all checkouts."""
    grace_seconds: float = Field(default=5, ge=0, le=3600)
    """How long a process has between TERM and KILL."""
    proof: Annotated[Literal["auto", "scan"], AnyCase] = "auto"
    """`scan` uses the best-effort proof even where the kernel offers an exact one."""
    output_limit_mib: int = Field(default=64, ge=1, le=1 << 20)
    """How much of a pane's output is stored. The head and the tail are kept."""
    history_days: float = Field(default=30, gt=0, le=36500)
    """How long ended panes, their output, check results and events are kept."""
    history_limit_mib: int = Field(default=2048, ge=1, le=1 << 30)
    """The oldest ended panes are trimmed when together they take more than this."""


class ConfigFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.latest = self.read()

    def read(self) -> Config:
        """Read it again. If it has become invalid this raises, and `latest` stays as it was."""
        self.latest = validate(
            Config, read_toml(self.path), self.path, "correct it; `ctg schema config` lists the keys"
        )
        return self.latest
