"""A project's .ctg.toml."""

import os
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ctgd.documents import AnyCase, Argv, Document, Seconds, Text, decode, parse_toml, read_toml, suggestion, validate
from ctgd.git import state
from ctgd.git.layout import git_directories
from ctgd.panes.plan import PANE_ID
from ctgd.workspace.checkout import PROJECT_FILE
from ctgd.workspace.globs import RelativeGlob

DEFAULT_TIMEOUT_SECONDS = 1800.0


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.:-]{0,63}", name) or PANE_ID.fullmatch(name):
        raise ValueError("a check's name is up to 64 letters, digits and `_.:-`, and is not a pane's id")
    return name


class CheckDefinition(Document):
    argv: Argv
    """The command. It runs at the top of the checkout, without a shell."""
    timeout: Seconds = DEFAULT_TIMEOUT_SECONDS
    """Seconds until it is stopped and fails."""
    rewrites: list[RelativeGlob] = []
    """Files that the check may write again, provided that their bytes end up the same."""
    required: bool = False
    """Bind it into every delivery plan. A weaker version applies only after `ctg init` on a terminal."""
    on_copy: bool = Field(default=False, alias="copy")
    """Always run it on a snapshot, as with `--copy`."""


class Project(Document):
    """The .ctg.toml at the top of a checkout. Nothing in it runs until someone asks."""

    checks: dict[Annotated[str, AfterValidator(_check_name)], CheckDefinition] = {}
    """The checks, by name."""
    suite: Text | None = None
    """The name of the check that tests the whole project."""
    setup: Argv | None = None
    """Run in each new worktree, and again before its checks."""
    gate: Annotated[Literal["always"], AnyCase] | None = None
    """`always`: no connected agent session may write here without an approved plan."""

    @model_validator(mode="after")
    def _suite_is_a_check(self) -> Self:
        if self.suite is not None and self.suite not in self.checks:
            raise ValueError(f"suite: there is no check `{self.suite}`; {suggestion(self.suite, self.checks)}")
        return self


def load_project(top: str) -> Project:
    """A linked worktree without the file goes by the primary checkout's, which may not be committed yet."""
    path = os.path.join(top, PROJECT_FILE)
    if not os.path.lexists(path) and (git := git_directories(top)) and git.linked and git.common.endswith("/.git"):
        path = os.path.join(os.path.dirname(git.common), PROJECT_FILE)
    return as_project(read_toml(path), path)


def committed_project(top: str, commit: str) -> Project:
    """It blocks."""
    source = f"{PROJECT_FILE} at {commit[:12]}"
    return as_project(parse_toml(decode(state.file_at(top, commit, PROJECT_FILE) or b"", source), source), source)


def as_project(table: object, source: str) -> Project:
    return validate(Project, table, source, "correct it; `ctg schema project` lists the keys")
