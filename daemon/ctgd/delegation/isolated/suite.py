"""Whether a change alters what the suite is, as opposed to what it tests. It blocks."""

import configparser
import json
import os
import re
import tomllib
from collections.abc import Callable, Sequence
from typing import Any

from ctgd.documents import spelling
from ctgd.git import read, state
from ctgd.workspace.checkout import PROJECT_FILE

_TEST_FILE = re.compile(
    rb"(^|/)(test_[^/]*|[^/]*(_test|\.test|\.spec|_spec|Test)\.\w+|(tests?|__tests__)/[^/.]*\.(rs|js|ts|sh))$"
)
_PACKAGE_MANAGERS = {"npm", "pnpm", "yarn", "bun"}
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_MAX_SCRIPTS = 50
Part = Callable[[bytes], object]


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
    # A runner's own script. What is named to pytest is a test, and tests may change.
    named = words[: words.index("pytest")] if "pytest" in words else words
    inside = (os.path.normpath(word) for word in named[:_MAX_SCRIPTS] if not os.path.isabs(word))
    return dict.fromkeys(inside, bytes) | parts


def changes(top: str, argv: Sequence[str], base: str, tip: str) -> list[str]:
    def part_at(commit: str, path: str, part: Part) -> object:
        data = state.file_at(top, commit, path)
        try:
            return data if data is None else part(data)
        except (ValueError, AttributeError, TypeError, RecursionError, configparser.Error):
            return data

    touched = set(map(os.fsdecode, read.changed_paths(top, base, tip)))
    parts = {path: part for path, part in _definition(argv).items() if path in touched}
    altered = [path for path, part in parts.items() if part_at(base, path, part) != part_at(tip, path, part)]
    # A renamed file does not count as deleted.
    deleted = read.read(top, "diff-tree", "-r", "-z", "-M", "--name-only", "--diff-filter=D", base, tip).split(b"\0")
    return [f"changes {path}" for path in altered] + [
        f"deletes {os.fsdecode(p)}" for p in deleted if _TEST_FILE.search(p)
    ]
