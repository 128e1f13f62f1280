"""The ignored files that .worktreeinclude lists. It blocks."""

import json
import os
import shutil
from pathlib import Path

from ctgd.git import read
from ctgd.keeper.linux import contains
from ctgd.worktrees.environment import make_thin_environment
from ctgd.worktrees.records import Worktree

FILE = ".worktreeinclude"


def copy(worktree: Worktree, again: bool = False) -> None:
    """Only what git ignores: anything else would be uncommitted work slipping in."""
    main, patterns = worktree.main, os.path.join(worktree.main, FILE)
    paths = []
    if os.path.isfile(patterns):
        listed = read.read(main, "ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns}").split(b"\0")
        paths = read.ignored(main, (f"./{os.fsdecode(path)}" for path in listed[:-1] if not path.endswith(b"/")))
    if again:
        _drop_departed(worktree, paths)
    # The scripts of a copied virtualenv would still run the original, and install into it.
    venvs = tuple(path.removesuffix("pyvenv.cfg") for path in paths if path.endswith("/pyvenv.cfg"))
    for venv in venvs:
        make_thin_environment(worktree, os.path.normpath(os.path.join(main, venv)), Path(worktree.path, venv))
    for path in (path for path in paths if not path.startswith(venvs)):
        source, target = os.path.join(main, path), os.path.normpath(os.path.join(worktree.path, path))
        if (again or not os.path.lexists(target)) and contains(
            worktree.path, os.path.realpath(os.path.dirname(target))
        ):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.copy2(source, f"{target}.ctg-new", follow_symlinks=False)
            os.rename(f"{target}.ctg-new", target)


def _drop_departed(worktree: Worktree, paths: list[str]) -> None:
    """Remove what was copied earlier, and is no longer listed or no longer there."""
    record = Path(worktree.support, "included.json")
    departed = set(json.loads(record.read_text())) - set(paths) if record.exists() else set()
    # One that has become part of the source is not ours to remove.
    for path in read.ignored(worktree.path, (p for p in departed if _is_a_file_inside(worktree.path, p))):
        os.unlink(os.path.join(worktree.path, path))
    record.parent.mkdir(parents=True, exist_ok=True)
    record.with_suffix(".new").write_text(json.dumps(paths))
    record.with_suffix(".new").replace(record)


def _is_a_file_inside(top: str, path: str) -> bool:
    whole = os.path.normpath(os.path.join(top, path))
    is_file = os.path.islink(whole) or os.path.isfile(whole)
    return is_file and os.path.realpath(os.path.dirname(whole)) == os.path.dirname(whole)
