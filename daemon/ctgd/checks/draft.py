"""Finding a project's usual commands, and drafting a .ctg.toml from them."""

import json
import os
import re
from typing import Any

from ctgd.checks.project import DEFAULT_TIMEOUT_SECONDS

_PACKAGE_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_PYTHON_RUNNERS = {"uv.lock": ["uv", "run"], "poetry.lock": ["poetry", "run"], "pdm.lock": ["pdm", "run"]}
_PYTHON_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini", "conftest.py")


def usual_checks(top: str) -> dict[str, list[str]]:
    """Commands by check name. For `test`, the first of package.json, a Makefile, pytest, cargo and go wins."""

    def has(name: str) -> bool:
        return os.path.exists(os.path.join(top, name))

    def text(name: str) -> str:
        try:
            with open(os.path.join(top, name), encoding="utf-8-sig", errors="replace") as file:
                return file.read(1 << 20)
        except OSError:
            return ""

    found: list[tuple[str, list[str]]] = []
    manager = next((tool for lock, tool in _PACKAGE_MANAGERS.items() if has(lock)), "npm")
    for name, script in _package_scripts(text("package.json")).items():
        if name in ("test", "lint", "typecheck") and "no test specified" not in str(script):
            found.append((name, [manager, "run", name]))
    makefile = text("GNUmakefile") or text("makefile") or text("Makefile")
    found += [(name, ["make", name]) for name in ("test", "lint") if re.search(rf"(?m)^{name}\s*:(?!:?=)", makefile)]
    tests = [name for place in ("", "tests", "test") if has(place) for name in _names(os.path.join(top, place))]
    if any(map(has, _PYTHON_PROJECT)) or any(re.fullmatch(r"test_.*\.py", name) for name in tests):
        runner = next((argv for lock, argv in _PYTHON_RUNNERS.items() if has(lock)), [])
        found.append(("test", [*runner, "pytest", "-q"]))
        if "[tool.ruff" in text("pyproject.toml") or has("ruff.toml"):
            found.append(("lint", [*runner, "ruff", "check", "--no-fix"]))
    if has("Cargo.toml"):
        found.append(("test", ["cargo", "test"]))
    if has("go.mod"):
        found.append(("test", ["go", "test", "./..."]))
    first = dict(reversed(found))
    return {name: first[name] for name in ("test", "lint", "typecheck") if name in first}


def _names(directory: str) -> list[str]:
    return os.listdir(directory) if os.path.isdir(directory) else []


def _package_scripts(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text)["scripts"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return {}


def draft_text(checks: dict[str, list[str]]) -> str:
    lines = ["# Checks for `ctg check`. `ctg schema project` lists the keys."]
    if "test" in checks:
        lines.append('suite = "test"')
    for name, argv in checks.items():
        lines += ["", f"[checks.{name}]", f"argv = {json.dumps(argv)}", f"timeout = {DEFAULT_TIMEOUT_SECONDS:g}"]
    if not checks:
        lines += ["", '# suite = "test"', "#", "# [checks.test]", '# argv = ["./run-tests"]']
    return "\n".join(lines) + "\n"
