"""What a worktree holds besides its commit, and which of that nobody would miss. These block."""

import contextlib
import json
import os
from dataclasses import dataclass, field

from ctgd.git import read, state
from ctgd.git.layout import git_directories
from ctgd.workspace.sources import CACHES
from ctgd.worktrees.records import COPY, Worktree

Stamps = dict[str, str]
_MADE = "made.json"


def _stamp(top: str, path: str) -> str:
    try:
        found = os.lstat(os.path.join(top, path))
    except OSError:
        return ""
    return f"{found.st_size}:{found.st_mtime_ns}:{found.st_ino}"


def _checkouts(top: str, prefix: str = "") -> list[str]:
    """The worktree and its submodules, as prefixes."""
    found = [prefix]
    for path in state.submodules(os.path.join(top, prefix)).values():
        if git_directories(os.path.join(top, prefix, path)):
            found += _checkouts(top, f"{prefix}{path}/")
    return found


def _strays(top: str, with_ignored: bool = True) -> Stamps:
    """Every file that git does not track, caches aside."""
    paths = (
        prefix + os.fsdecode(path)
        for prefix in _checkouts(top)
        for path in state.untracked(os.path.join(top, prefix), CACHES, with_ignored)
    )
    return {path: _stamp(top, path) for path in paths}


def _load(worktree: Worktree, name: str) -> Stamps | None:
    with contextlib.suppress(OSError, ValueError), open(os.path.join(worktree.support, name)) as file:
        return dict(json.load(file))
    return None


def _save(worktree: Worktree, name: str, stamps: Stamps) -> None:
    os.makedirs(worktree.support, exist_ok=True)
    path = os.path.join(worktree.support, name)
    with open(f"{path}.new", "w") as file:
        json.dump(stamps, file)
    os.replace(f"{path}.new", path)


def begin_making(worktree: Worktree, occasion: str) -> None:
    """Call before setup or a check. After a crash, the first call's view stands."""
    if _load(worktree, f"before-{occasion}") is None:
        _save(worktree, f"before-{occasion}", _strays(worktree.path))


def end_making(worktree: Worktree, occasion: str, ignored_only: bool) -> None:
    """What has appeared since can be made again. A person's file stays theirs, even if a check has written to it."""
    before, made = _load(worktree, f"before-{occasion}"), _load(worktree, _MADE) or {}
    if before is None:
        return
    source = _strays(worktree.path, with_ignored=False).keys() - made.keys() if ignored_only else set()
    now = ((path, stamp) for path, stamp in _strays(worktree.path).items() if path not in source)
    _save(worktree, _MADE, {path: stamp for path, stamp in now if before.get(path) in (None, made.get(path))})
    os.unlink(os.path.join(worktree.support, f"before-{occasion}"))


@dataclass
class Contents:
    git: state.State
    # Neither ignored nor made by ctgd.
    new_files: list[bytes]
    flagged: list[bytes]

    @property
    def dirt(self) -> list[bytes]:
        return [*self.git.changed, *self.new_files, *self.flagged]


def _not_made(worktree: Worktree, with_ignored: bool) -> list[bytes]:
    made = _load(worktree, _MADE) or {}
    strays = _strays(worktree.path, with_ignored).items()
    return [os.fsencode(path) for path, stamp in strays if made.get(path) != stamp]


def is_pristine(worktree: Worktree) -> bool:
    return not _not_made(worktree, with_ignored=True)


def contents(worktree: Worktree) -> Contents:
    return Contents(state.state(worktree.path), _not_made(worktree, False), state.hidden_by_flags(worktree.path))


@dataclass
class Stakes:
    """What removing a worktree would take with it."""

    head: str = ""
    # Where its branch is. Nothing if that is gone.
    tip: str = ""
    # A rescue commit can hold these.
    changes: list[str] = field(default_factory=list)
    new_files: list[bytes] = field(default_factory=list)
    # Nothing can: ignored files, and work inside submodules and nested repositories.
    losses: list[str] = field(default_factory=list)
    locked: bool = False


def stakes(worktree: Worktree) -> Stakes:
    found = Stakes()
    if worktree.owner == COPY:
        return found
    if worktree.branch and os.path.isdir(worktree.repository):
        found.tip = read.resolve(worktree.repository, worktree.ref)
    if not (git := git_directories(worktree.path)):
        left = os.listdir(worktree.path) if os.path.isdir(worktree.path) else []
        found.losses = [f"all of {worktree.path}, which git no longer knows"] if left else []
        return found
    held, inner = contents(worktree), tuple(map(os.fsencode, _checkouts(worktree.path)[1:]))
    found.head, found.locked = held.git.head, os.path.exists(os.path.join(git.own, "locked"))
    found.new_files = [path for path in held.new_files if not path.endswith(b"/") and not path.startswith(inner)]
    found.changes += [f"{held.git.operation} is under way"] if held.git.operation else []
    if held.git.branch != worktree.ref:
        found.changes.append(f"HEAD has left its branch for {held.git.branch or held.git.head[:12]}")
    for kind, paths in (
        ("changed", held.git.changed),
        ("untracked", found.new_files),
        ("hidden from git", held.flagged),
    ):
        found.changes += [f"{kind}: {os.fsdecode(path)}" for path in paths]
    rescuable = set(found.new_files)
    found.losses += [f"not in git: {os.fsdecode(path)}" for path in _not_made(worktree, True) if path not in rescuable]
    for prefix in map(os.fsdecode, inner):
        found.losses += _submodule_work(
            os.path.join(worktree.path, prefix), os.path.join(worktree.main, prefix), prefix
        )
    return found


def commits_ahead(worktree: Worktree, tips: list[str], count_pushed_as_merged: bool) -> int:
    """Those that its main checkout's HEAD does not contain; nor, if asked, a remote's default branch."""
    if not (tips := list(filter(None, tips))):
        return 0
    top = worktree.repository
    merged = [read.head(worktree.main) or read.resolve(top, "HEAD")]
    if count_pushed_as_merged:
        merged += read.line(top, "for-each-ref", "--format=%(objectname)", "refs/remotes/*/HEAD").split()
    return int(read.line(top, "rev-list", "--count", *tips, "--not", *filter(None, merged), "--"))


def _submodule_work(top: str, counterpart: str, prefix: str) -> list[str]:
    work = [
        f"changed: {prefix}{os.fsdecode(path)}" for path in (*state.state(top).changed, *state.hidden_by_flags(top))
    ]
    # Its objects live and die with the worktree.
    own = read.line(top, "rev-list", "--max-count=50", "--all", "--not", "--remotes", "--tags").split()
    if any(not (git_directories(counterpart) and read.resolve(counterpart, commit)) for commit in own):
        work.append(f"commits that exist only in the submodule {prefix}")
    return work
