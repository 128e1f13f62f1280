"""Patterns for paths in a checkout: `*`, `?` and `[...]` within one name, and `**` for any number of directories."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator


def _relative(path: str) -> str:
    if not path.strip() or "\0" in path or path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"`{path[:100]}` must be a relative path without `..`")
    return path


RelativeGlob = Annotated[str, AfterValidator(_relative)]


def matches(path: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern names the path or a directory above it."""
    return any(_matches(path.split("/"), pattern) for pattern in patterns)


def _matches(names: list[str], pattern: str) -> bool:
    reached = {0}  # how many names the parts so far can have used
    for part in pattern.split("/"):
        if part == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        elif part not in ("", "."):
            reached = {used + 1 for used in reached if used < len(names) and fnmatchcase(names[used], part)}
    return bool(reached)
