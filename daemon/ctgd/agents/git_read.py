"""`git_read`: git's history and state for a worker that has no shell. It runs nothing that a repository configures."""

import json
import os
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ctgd.documents import Document
from ctgd.git import read

MAX_OUTPUT_BYTES = 32 << 10
DESCRIPTION = (
    "Read this checkout's git state and history: status, diff, show, log, blame or rev-parse. "
    "`show` with a path gives that file at the revision. Long output is cut to its last 32 KiB."
)
_DEADLINE_SECONDS = 30
_PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short", "--ignore-submodules=dirty")
_FIELDS = {
    "status": {"path"},
    "diff": {"mode", "base", "tip", "path"},
    "show": {"revision", "path"},
    "log": {"revision", "path", "max_count"},
    "blame": {"revision", "path", "start_line", "end_line"},
    "rev-parse": {"revision"},
}


def _revision(text: str) -> str:
    if not re.fullmatch(r"\w[\w./+-]{0,254}(?:[~^][0-9]{0,6}){0,8}", text) or ".." in text:
        raise ValueError("must be a commit id or a ref, with `~N` or `^N` at most; no range and no reflog form")
    return text


def _path(text: str) -> str:
    parts = text.lower().split("/")
    if not text or text[0] in "/-" or "\0" in text or ".." in parts or ".git" in parts:
        raise ValueError("must be a relative path without `..`, `.git` or a leading dash")
    return text


Revision = Annotated[str, AfterValidator(_revision)]


class Query(Document):
    operation: Literal["status", "diff", "show", "log", "blame", "rev-parse"]
    mode: Literal["working", "staged", "committed"] = "working"
    """For diff. `committed` needs `base` and `tip`."""
    base: Revision | None = None
    tip: Revision | None = None
    revision: Revision = "HEAD"
    path: Annotated[str, Field(max_length=4096), AfterValidator(_path)] | None = None
    """Literal, and relative to the top of the checkout. Required for blame."""
    max_count: int = Field(default=20, ge=1, le=100, alias="maxCount")
    start_line: int | None = Field(default=None, ge=1, alias="startLine")
    end_line: int | None = Field(default=None, ge=1, alias="endLine")

    @model_validator(mode="after")
    def _fields_suit_the_operation(self) -> Self:
        given = {name for name in self.model_fields_set if getattr(self, name) != Query.model_fields[name].default}
        if stray := given - _FIELDS[self.operation] - {"operation"}:
            raise ValueError(f"{self.operation} takes no `{Query.model_fields[min(stray)].alias or min(stray)}`")
        if (self.mode == "committed") != bool(self.base) or bool(self.base) != bool(self.tip):
            raise ValueError('`base` and `tip` go together, and with `"mode": "committed"`')
        if self.operation == "blame" and (not self.path or bool(self.start_line) != bool(self.end_line)):
            raise ValueError("blame needs a `path`, and `startLine` and `endLine` go together")
        return self

    def arguments(self) -> list[str]:
        paths = ["--", *([self.path] if self.path else [])]
        match self.operation:
            case "status":
                return ["status", "--porcelain=v1", "--branch", "-uall", "--ignore-submodules=dirty", *paths]
            case "diff":
                sides = {"working": [], "staged": ["--cached"], "committed": [str(self.base), str(self.tip)]}
                return ["diff", *_PLAIN_DIFF, *sides[self.mode], *paths]
            case "show":
                return ["show", *_PLAIN_DIFF, f"{self.revision}:{self.path}" if self.path else self.revision, "--"]
            case "log":
                return ["log", "--no-color", "--format=%H %as %an%n  %s", f"-{self.max_count}", self.revision, *paths]
            case "blame":
                lines = [f"-L{self.start_line},{self.end_line}"] if self.start_line else []
                return ["blame", "--no-textconv", *lines, self.revision, *paths]
        return ["rev-parse", "--verify", self.revision]


def answer(query: Query, top: str) -> str:
    """It blocks, so call it in a thread."""
    settings = {"log.showSignature": "false", "diff.autoRefreshIndex": "false", "core.quotePath": "false"}
    for name in map(os.fsdecode, read.read(top, "config", "--list", "--name-only", "-z").split(b"\0")):
        if name.startswith("filter."):
            settings[name] = "false" if name.endswith(".required") else ""
    output, truncated = read.tail(top, query.arguments(), settings, MAX_OUTPUT_BYTES, _DEADLINE_SECONDS)
    return json.dumps({"output": output.decode(errors="replace"), "truncated": truncated}, ensure_ascii=False)
