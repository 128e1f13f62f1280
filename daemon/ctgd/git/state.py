"""The state of a work tree: what is checked out, and what is not committed. These block, and write nothing."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from ctgapi.errors import REFUSED, CtgError
from ctgd.git import read
from ctgd.git.layout import git_directories

_OPERATIONS = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick or revert",
    "BISECT_LOG": "a bisection",
}
_FIELDS_BEFORE_PATH = {b"1": 8, b"u": 10}


@dataclass
class State:
    # The full ref, or nothing if HEAD is detached.
    branch: str = ""
    head: str = ""
    operation: str = ""
    staged: list[bytes] = field(default_factory=list)
    unstaged: list[bytes] = field(default_factory=list)
    unmerged: list[bytes] = field(default_factory=list)

    @property
    def changed(self) -> list[bytes]:
        return sorted({*self.staged, *self.unstaged, *self.unmerged})


def state(top: str, submodule_edits: bool = True) -> State:
    """Tracked files only."""
    if not (git := git_directories(top)):
        raise CtgError(REFUSED, f"{top} is no longer a git checkout", "see `ctg recover`")
    found = State(
        operation=next((name for file, name in _OPERATIONS.items() if os.path.lexists(f"{git.own}/{file}")), "")
    )
    options = "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=no", "-z"
    listing = read.read(top, "status", *options, f"--ignore-submodules={'untracked' if submodule_edits else 'dirty'}")
    for entry in listing.split(b"\0")[:-1]:
        if entry.startswith(b"# branch.oid ") and not entry.endswith(b")"):
            found.head = entry.split()[2].decode()
        elif entry.startswith(b"# branch.head ") and not entry.endswith(b" (detached)"):
            found.branch = "refs/heads/" + os.fsdecode(entry.split(b" ", 2)[2])
        elif entry[:1] in _FIELDS_BEFORE_PATH:
            path = entry.split(b" ", _FIELDS_BEFORE_PATH[entry[:1]])[-1]
            found.unmerged += [path] if entry[:1] == b"u" else []
            found.staged += [path] if entry[:1] == b"1" and entry[2:3] != b"." else []
            found.unstaged += [path] if entry[:1] == b"1" and entry[3:4] != b"." else []
    return found


def hidden_by_flags(top: str) -> list[bytes]:
    """Files that are there, and whose edits `git status` has been told not to see."""
    entries = read.read(top, "ls-files", "-z", "-v").split(b"\0")[:-1]
    flagged = (entry[2:] for entry in entries if entry[:1].islower() or entry[:1] == b"S")
    return [path for path in flagged if os.path.lexists(os.path.join(os.fsencode(top), path))]


def untracked(top: str, exclusions: Iterable[str], with_ignored: bool) -> list[bytes]:
    """A nested repository is one entry that ends in `/`."""
    options = [f"--exclude={pattern}" for pattern in exclusions] + ([] if with_ignored else ["--exclude-standard"])
    return read.read(top, "ls-files", "-z", "--others", *options).split(b"\0")[:-1]


def submodules(top: str) -> dict[str, str]:
    """Paths by name, whether or not they are checked out."""
    if not os.path.isfile(os.path.join(top, ".gitmodules")):
        return {}
    listing = read.read(
        top, "config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$", success=(0, 1)
    )
    entries = (os.fsdecode(entry).split("\n", 1) for entry in listing.split(b"\0")[:-1])
    return {key[len("submodule.") : -len(".path")]: path for key, path in entries if ".." not in path.split("/")}


def is_ancestor(top: str, ancestor: str, descendant: str) -> bool:
    return not read.read(top, "rev-list", "-1", ancestor, "--not", descendant, "--")


def commits(top: str, base: str, tip: str, *options: str) -> list[str]:
    """Oldest first."""
    return read.line(top, "rev-list", "--reverse", "--topo-order", *options, tip, "--not", base, "--").split()


def parents(top: str, commit: str) -> list[str]:
    return read.line(top, "rev-list", "--parents", "-1", commit, "--").split()[1:]


def file_at(top: str, commit: str, path: str) -> bytes | None:
    oid = read.resolve(top, f"{commit}:{path}", "")
    return read.read(top, "cat-file", "-p", oid) if oid else None
