"""The environment of a pane in a worktree, in which that worktree's code is what runs.

Paths into any other checkout of the repository are mapped onto the worktree.
Python needs more, since an editable install names such a
checkout from inside site-packages. So the caller's virtualenv is replaced by a thin one that borrows its packages and
redirects such imports. Whatever is installed then lands in the thin one. For an interpreter outside any virtualenv,
the same redirection comes in through PYTHONPATH.
"""

import hashlib
import os
import shlex
import shutil
from importlib import resources
from pathlib import Path

from ctgd.git.layout import work_trees
from ctgd.keeper.linux import contains
from ctgd.panes.plan import PanePlan
from ctgd.worktrees.records import Worktree, Worktrees

_NEVER_MAPPED = ("HOME", "CTG_HOME", "TMPDIR", "PWD")
# They would point an installer at the caller's own environment.
_DROPPED = ("UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV_PROMPT", "OLDPWD")


def adapt(worktrees: Worktrees, plan: PanePlan) -> None:
    if plan.checkout and (worktree := worktrees.by_path.get(plan.checkout.worktree)):
        plan.argv, plan.environment = _redirected(worktree, plan.argv, plan.environment)


def _other_checkouts(worktree: Worktree) -> list[str]:
    """Of the same repository, innermost first. Any of them may be the one that is installed."""
    found = {worktree.main, *work_trees(worktree.repository)} - {worktree.path}
    return sorted(found, key=len, reverse=True)


def _redirected(worktree: Worktree, argv: list[str], given: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    others = _other_checkouts(worktree)

    def in_thin_environment(path: str) -> str:
        """The same, if it is not a virtualenv's `bin`."""
        venv = os.path.dirname(path.rstrip("/"))
        foreign = os.path.isabs(path) and not any(contains(own, venv) for own in (worktree.path, worktree.support))
        return f"{_thin_environment(worktree, venv)}/bin" if foreign and os.path.isfile(f"{venv}/pyvenv.cfg") else path

    def mapped(path: str) -> str:
        real = os.path.realpath(path) if os.path.isabs(path) else ""
        other = next((other for other in others if contains(other, real)), None)
        if other is None or any(contains(own, real) for own in (worktree.path, worktree.support)):
            return path
        moved = worktree.path + real.removeprefix(other)
        # A checkout that is the home directory contains much that is not the project's.
        return moved if os.path.exists(moved) or not contains(other, given.get("HOME", "")) else path

    environment = {name: value for name, value in given.items() if name not in _DROPPED}
    places = [in_thin_environment(place) for place in os.get_exec_path(given)]
    active = given.get("VIRTUAL_ENV", "")
    own = [os.path.join(worktree.path, ".venv"), *([mapped(active)] if active else [])]
    if venv := next(
        (path for path in own if contains(worktree.path, path) and os.path.isfile(f"{path}/pyvenv.cfg")), ""
    ):
        environment["VIRTUAL_ENV"], places = venv, [f"{venv}/bin", *places]
    elif active:
        environment["VIRTUAL_ENV"] = os.path.dirname(in_thin_environment(f"{active}/bin"))
    environment["PATH"] = os.pathsep.join(dict.fromkeys(places))
    for name, value in environment.items():
        if name not in _NEVER_MAPPED and not name.startswith("XDG_") and "/" in value:
            environment[name] = os.pathsep.join(map(mapped, value.split(os.pathsep)))
    shim = os.path.join(worktree.support, "python")
    _write_redirection(worktree, Path(shim, "sitecustomize.py"))
    python_path = [shim, *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    environment |= {"PYTHONPATH": os.pathsep.join(dict.fromkeys(python_path)), "CTG_PORT": str(worktree.port)}
    # Outside a virtualenv, `pip install -e .` would point the user's own Python at this worktree.
    environment.setdefault("PIP_REQUIRE_VIRTUALENV", "1")
    directory, name = os.path.split(argv[0]) if argv else ("", "")
    program = [os.path.join(mapped(in_thin_environment(directory)), name)] if os.path.isabs(directory) else argv[:1]
    if os.path.isabs(directory) and not os.path.exists(program[0]):
        program = argv[:1]
    return [*program, *argv[1:]], environment


def _write_redirection(worktree: Worktree, file: Path) -> None:
    if not file.exists():
        code = resources.files(__package__).joinpath("redirect.py").read_text()
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(".new")
        draft.write_text(f"{code}\n\ninstall({_other_checkouts(worktree)!a}, {worktree.path!a})\n")
        draft.rename(file)


def _thin_environment(worktree: Worktree, venv: str) -> str:
    name = "venv-" + hashlib.sha256(os.fsencode(venv)).hexdigest()[:8]
    return make_thin_environment(worktree, venv, Path(worktree.support, name))


def make_thin_environment(worktree: Worktree, venv: str, thin: Path) -> str:
    if (thin / "pyvenv.cfg").exists():
        return str(thin)
    shutil.rmtree(thin, ignore_errors=True)
    (thin / "bin").mkdir(parents=True)
    for packages in Path(venv).glob("lib/*/site-packages"):
        own = thin / packages.relative_to(venv)
        _write_redirection(worktree, own / "_ctg_worktree.py")
        (own / "zz_ctg_worktree.pth").write_text(
            f"import site; site.addsitedir({str(packages)!a}); import _ctg_worktree\n"
        )
    for program in Path(venv, "bin").iterdir():
        if program.is_symlink() and program.name.startswith(("python", "pypy")):
            (thin / "bin" / program.name).symlink_to(program.resolve())
        elif program.is_file() and os.access(program, os.X_OK):
            # A wrapper, not a link: an installer that replaces it must not write through to the caller's.
            with program.open("rb") as file:
                head = file.read(1024)
            is_python = head.startswith(b"#!") and b"python" in b"".join(head.split(b"\n")[:2])
            words = [*([str(thin / "bin/python")] if is_python else []), str(program)]
            (thin / "bin" / program.name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'))
            (thin / "bin" / program.name).chmod(0o700)
    if not (thin / "bin/python").is_symlink():
        # A virtualenv made with copies.
        for name in ("python", "python3"):
            (thin / "bin" / name).unlink(missing_ok=True)
            shutil.copy2(Path(venv, "bin/python"), thin / "bin" / name)
    shutil.copy(Path(venv, "pyvenv.cfg"), thin)
    return str(thin)
