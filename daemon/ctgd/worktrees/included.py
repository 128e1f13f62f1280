"""The ignored files that .worktreeinclude lists. It blocks."""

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
    if not os.path.isfile(patterns):
        return
    listed = read.read(main, "ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns}").split(b"\0")[:-1]
    paths = read.ignored(main, (f"./{os.fsdecode(path)}" for path in listed if not path.endswith(b"/")))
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
