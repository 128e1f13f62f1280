"""Where a work tree's git directories are. Read from the files, which takes no process and heeds no GIT_DIR."""

import glob
import os
from typing import NamedTuple


class GitDirectories(NamedTuple):
    own: str
    common: str

    @property
    def linked(self) -> bool:
        return self.own != self.common


def git_directories(top: str) -> GitDirectories | None:
    """None unless `top` is the top level of a work tree."""
    own = os.path.join(top, ".git")
    if os.path.isfile(own):
        own = os.path.join(top, _first_line(own).removeprefix("gitdir: "))
    if not os.path.lexists(os.path.join(own, "HEAD")):
        return None
    common = os.path.realpath(os.path.join(own, _first_line(os.path.join(own, "commondir"))))
    return GitDirectories(os.path.realpath(own), common) if os.path.isdir(os.path.join(common, "objects")) else None


def work_trees(common: str) -> list[str]:
    """The top levels of a repository's checkouts."""
    linked = glob.glob("worktrees/*/gitdir", root_dir=common)
    tops = [
        os.path.dirname(os.path.join(common, os.path.dirname(f), _first_line(os.path.join(common, f)))) for f in linked
    ]
    return [os.path.realpath(top) for top in (os.path.dirname(common), *tops) if git_directories(top)]


def _first_line(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(8192).rstrip(b"\r\n").replace(b"\0", b""))
    except OSError:
        return ""
