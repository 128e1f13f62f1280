"""Which checkout a directory belongs to."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ctgapi.errors import REFUSED, CtgError
from ctgd.git.layout import git_directories
from ctgd.keeper.linux import contains

PROJECT_FILE = ".ctg.toml"


class Checkout(NamedTuple):
    path: str
    # The innermost linked worktree that is or contains it. Checkouts outside that worktree do not reach into it.
    worktree: str = ""
    # The directory's device and inode, by which a hold follows a checkout that is renamed.
    identity: str = ""

    def covers(self, other: "Checkout") -> bool:
        return self.worktree == other.worktree and contains(self.path, other.path)

    def overlaps(self, other: "Checkout") -> bool:
        return self.covers(other) or other.covers(self) or (self.identity != "" and self.identity == other.identity)


def _upwards(directory: str) -> Iterator[str]:
    yield directory
    while directory != "/":
        directory = os.path.dirname(directory)
        yield directory


def _identified(path: str, worktree: str = "") -> Checkout:
    try:
        found = os.stat(path)
    except OSError:
        return Checkout(path, worktree)
    return Checkout(path, worktree, f"{found.st_dev}:{found.st_ino}")


def locate(directory: str, home: str) -> Checkout | None:
    """The git top level above a real path, or else the nearest directory with a .ctg.toml, or else itself."""
    repositories = [(top, found) for top in _upwards(directory) if (found := git_directories(top))]
    if repositories:
        return _identified(repositories[0][0], next((top for top, found in repositories if found.linked), ""))
    too_wide = ("/", os.path.realpath(home or "/"))
    for top in _upwards(directory):
        if top not in too_wide and os.path.exists(os.path.join(top, PROJECT_FILE)):
            return _identified(top)
    return None if directory in too_wide else _identified(directory)


def require(checkout: Checkout | None, directory: str) -> Checkout:
    if checkout is None:
        raise CtgError(REFUSED, f"{directory} is too wide to be a checkout", "change to a project's directory")
    return checkout


def protected_paths(checkout: Checkout) -> list[str]:
    """What read access must not change."""
    return sorted({checkout.path, *(git_directories(checkout.path) or ())})
