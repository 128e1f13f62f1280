"""What changed in a checkout while a worker ran. These block, so call them in a thread."""

import os
from collections.abc import Sequence

from ctgapi.errors import wire_text
from ctgapi.v1.workers_pb2 import ChangedPath, Changes, Commit
from ctgd.git import read
from ctgd.workspace import globs
from ctgd.workspace.baseline import Baseline

_MAX_COMMITS, _MAX_PATHS, _MAX_SUBJECT = 10, 20, 120


def report(top: str, before: Baseline, after: Baseline, heads: tuple[str, str], allowed: Sequence[str]) -> Changes:
    paths = before.differences(after)
    changes = Changes()
    old, new = heads
    if old != new:
        changes.head_from, changes.head_to = old, new
    if new and old != new:
        span = (new, "--not", old) if old else (new,)
        listing = read.read(top, "rev-list", "--no-commit-header", "--format=%H %s", f"-{_MAX_COMMITS}", *span, "--")
        for line in listing.splitlines():
            oid, _, subject = os.fsdecode(line).partition(" ")
            changes.commits.append(Commit(oid=oid, subject=wire_text(subject[:_MAX_SUBJECT])))
        changes.omitted_commits = int(read.read(top, "rev-list", "--count", *span, "--")) - len(changes.commits)
        # A commit of edits that were there before changes no file.
        paths |= set(read.changed_paths(top, old or read.empty_tree(top), new))
    entries = [(bool(allowed) and not globs.matches(os.fsdecode(path), allowed), path) for path in paths]
    entries.sort(key=lambda entry: (not entry[0], entry[1]))
    changes.paths.extend(ChangedPath(path=path, outside=outside) for outside, path in entries[:_MAX_PATHS])
    changes.omitted_paths = len(entries) - len(changes.paths)
    return changes
