"""Source that existed only while a check ran, and directories that were moved away and back. These block."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

from ctgd.git import read
from ctgd.git.layout import git_directories
from ctgd.keeper import watch
from ctgd.workspace import globs, sources
from ctgd.workspace.baseline import Baseline
from ctgd.workspace.checkout import locate

# Scratch files that editors, SQLite and bundlers put beside the real ones, and that nothing loads as source.
SCRATCH = (".*.sw?", "*~", "4913", ".#*", "#*#", "*-journal", "*-wal", "*-shm", "*.timestamp-*", "*.tmp", "*.lock")


def ask_keeper_to_watch(directory: str, top: str, before: Baseline) -> None:
    with open(os.path.join(directory, watch.WATCH), "wb") as file:
        file.writelines(os.path.join(os.fsencode(top), path) + b"\0" for path in (b"", *before.directories))


def find(directory: str, top: str, before: Baseline, rewrites: Sequence[str]) -> set[bytes]:
    try:
        with open(os.path.join(directory, watch.SEEN)) as file:
            events: list[tuple[int, int, str]] = json.load(file)
    except (OSError, ValueError):
        return set()
    arrivals = {cookie for mask, cookie, _ in events if mask & watch.MOVED_TO}
    # Something written under a temporary name and renamed is judged by its final name.
    renamed = {path for mask, cookie, path in events if mask & watch.MOVED_FROM and cookie in arrivals}
    moved, vanished = set(), set()
    for mask, _, path in events:
        relative, name = os.path.relpath(path, top), os.path.basename(path)
        slash = "/" if mask & watch.IS_DIRECTORY else ""
        if globs.matches(relative, rewrites) or os.fsencode(relative) in before.files:
            continue
        if os.fsencode(relative) in before.directories:
            moved.add(relative + slash)
        elif not (path in renamed or os.path.lexists(path) or _is_never_source(name)):
            vanished.add(path + slash)
    kept = (path.removeprefix(os.path.join(top, "")) for path in vanished - _ignored(vanished))
    return set(map(os.fsencode, moved.union(kept)))


def _is_never_source(name: str) -> bool:
    return bool(sources.is_cache(os.fsencode(name))) or any(fnmatchcase(name, word) for word in (".git", *SCRATCH))


def _ignored(paths: set[str]) -> set[str]:
    by_repository = defaultdict(list)
    for path in paths:
        checkout = locate(os.path.dirname(path.rstrip("/")), "")
        if checkout and git_directories(checkout.path):
            by_repository[checkout.path].append("." + path.removeprefix(checkout.path))
    return {top + path[1:] for top, inside in by_repository.items() for path in read.ignored(top, inside)}


def discard(directory: str) -> None:
    for name in (watch.WATCH, watch.SEEN):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(directory, name))
