"""What the suite is, and whether a change alters that, as opposed to what it tests. It blocks."""

import configparser
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ctgd.checks.project import Project
from ctgd.delegation.isolated.plan import Gate
from ctgd.documents import spelling
from ctgd.git import read, state
from ctgd.workspace.checkout import PROJECT_FILE

_TEST_FILE = re.compile(
    rb"(^|/)(test_[^/]*|[^/]*(_test|\.test|\.spec|_spec|Test)\.\w+|(tests?|__tests__)/[^/.]*\.(rs|js|ts|sh))$"
)
_COLLECTION_HOOK = re.compile(rb"collect_ignore|pytest_(ignore_collect|collection|sessionfinish|runtest_)")
_PACKAGE_MANAGERS = {"npm", "pnpm", "yarn", "bun"}
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
Part = Callable[[bytes], object]


def named_in(project: Project) -> Gate | None:
    check = project.checks.get(project.suite or "")
    return Gate(argv=check.argv, timeout_seconds=check.timeout, rewrites=check.rewrites) if check else None


def _project_part(data: bytes) -> object:
    table = {spelling(key): value for key, value in tomllib.loads(data.decode("utf-8-sig")).items()}
    return table.get("suite"), table.get("checks", {}).get(table.get("suite"))


def _pytest_section(data: bytes) -> object:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(data.decode("utf-8-sig"))
    return {name: dict(parser[name]) for name in parser.sections() if "pytest" in name} or None


_PYTEST: dict[str, Part] = {
    **dict.fromkeys(("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"), bytes),
    **dict.fromkeys(("setup.cfg", "tox.ini"), _pytest_section),
    "pyproject.toml": lambda data: tomllib.loads(data.decode("utf-8-sig")).get("tool", {}).get("pytest"),
}


def _scripts(data: bytes, wanted: set[str]) -> dict[str, Any]:
    """The named scripts of a package.json, and those that they run in turn."""
    scripts, found = json.loads(data).get("scripts", {}), dict[str, Any]()
    while (
        names := {name for name in scripts if re.sub("^(pre|post)", "", name) in wanted or name in wanted}
        - found.keys()
    ):
        found |= {name: scripts[name] for name in names}
        wanted = wanted | {word for name in names for word in _words([str(scripts[name])])}
    return found


def _words(argv: Sequence[str]) -> list[str]:
    return [word for argument in argv for word in re.split(r"""[\s;&|()'"]+""", argument) if word]


def _definition(argv: Sequence[str]) -> dict[str, Part]:
    """The files that define the suite, each with the part of it that does."""
    words = _words(argv)
    programs = {os.path.basename(word) for word in words}
    parts: dict[str, Part] = {PROJECT_FILE: _project_part}
    if programs & {"make", "gmake"}:
        parts |= dict.fromkeys(_MAKEFILES, bytes)
    if programs & _PACKAGE_MANAGERS:
        parts["package.json"] = lambda data: _scripts(data, set(words))
    if programs & {"pytest", "py.test", "make", "tox"}:
        parts |= _PYTEST
    return parts


def _scripts_named(argv: Sequence[str]) -> set[str]:
    """A runner's own files. What is named to pytest is a test, and tests may change."""
    words = _words(argv)
    return set(map(os.path.normpath, words[: words.index("pytest")] if "pytest" in words else words))


def _collection_hooks(data: bytes) -> object:
    """The lines of a conftest.py that decide which tests run, or how a run ends."""
    return [line for line in data.splitlines() if _COLLECTION_HOOK.search(line)] or None


def changes(top: str, argv: Sequence[str], base: str, tip: str) -> list[str]:
    def part_at(commit: str, path: str, part: Part) -> object:
        data = state.file_at(top, commit, path)
        try:
            return data if data is None else part(data)
        except (ValueError, AttributeError, TypeError, RecursionError, configparser.Error):
            return data

    touched, definition = set(map(os.fsdecode, read.changed_paths(top, base, tip))), _definition(argv)
    parts: dict[str, Part] = {
        path: bytes for path in _scripts_named(argv) & touched if state.file_at(top, base, path) is not None
    }
    parts |= {path: definition[path] for path in touched & definition.keys()}
    parts |= {path: _collection_hooks for path in touched if os.path.basename(path) == "conftest.py"}
    altered = [path for path, part in sorted(parts.items()) if part_at(base, path, part) != part_at(tip, path, part)]
    return [f"changes {path}" for path in altered] + [f"deletes {os.fsdecode(p)}" for p in _lost_tests(top, base, tip)]


def _lost_tests(top: str, base: str, tip: str) -> Iterator[bytes]:
    """Deleted, or renamed to something that is no longer a test."""
    fields = iter(
        read.read(top, "diff-tree", "-r", "-z", "-M", "--name-status", "--diff-filter=DR", base, tip).split(b"\0")[:-1]
    )
    for status in fields:
        old, new = next(fields), next(fields) if status.startswith(b"R") else b""
        if _TEST_FILE.search(old) and not (
            _TEST_FILE.search(new) and os.path.splitext(old)[1][:3] == os.path.splitext(new)[1][:3]
        ):
            yield old
