"""What is to be reviewed, as exact object ids and patches. It blocks, and writes nothing in the repository."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ctgapi.errors import INVALID, REFUSED, CtgError
from ctgd.delegation.forms import MAX_TASKS
from ctgd.git import read
from ctgd.git.layout import git_directories
from ctgd.workspace import sources

MAX_FILES = 2000
MAX_PATCH_BYTES = 1 << 20
# What one reviewer can read with care.
_GROUP_FILES, _GROUP_LINES = 12, 800
_USUAL_TRUNKS = ("main", "master", "trunk", "develop")
_DIFF = ("-c", "core.quotePath=false", "diff-tree", "-r", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")


@dataclass
class Target:
    # Stays the same as the work under it changes, so that tries can be counted.
    name: str
    base: str
    # Empty for uncommitted work.
    tip: str = ""
    # The names that must still mean these commits at the end.
    revisions: dict[str, str] = field(default_factory=dict)


@dataclass
class Patches:
    tip: str
    groups: list[tuple[list[bytes], bytes]]  # paths, and their patch


def uncommitted(top: str) -> Target:
    head = read.head(top)
    branch = read.line(top, "symbolic-ref", "-q", "--short", "HEAD") or "a detached HEAD"
    return Target(f"the uncommitted changes on {branch}", head or read.empty_tree(top), "", {"HEAD": head})


def named(top: str, word: str) -> Target | None:
    """A range, a branch or a commit. None if the word is none of them."""
    old, dots, new = word.partition("..." if "..." in word else "..")
    if dots and not word.endswith("...") and not any(map(str.isspace, word)):
        revisions = {name: read.resolve(top, name) for name in (old or "HEAD", new or "HEAD")}
        if unknown := [name for name, oid in revisions.items() if not oid]:
            raise CtgError(
                INVALID, f"`{unknown[0][:100]}` in the range is not a commit", "see `git log --oneline --all`"
            )
        base, tip = revisions[old or "HEAD"], revisions[new or "HEAD"]
        return Target(word, merge_base(top, base, tip) if dots == "..." else base, tip, revisions)
    if word.startswith(":") or not (tip := read.resolve(top, word)):
        return None
    if word != "HEAD" and any(read.resolve(top, f"refs/{kind}/{word}") for kind in ("heads", "remotes")):
        return Target(f"the branch {word}", merge_base(top, _trunk_for(top, word), tip), tip, {word: tip})
    parent = read.resolve(top, f"{tip}^") or read.empty_tree(top)
    return Target(f"the commit {tip[:12]}", parent, tip, {word: tip})


def merge_base(top: str, one: str, other: str) -> str:
    if not (base := read.line(top, "merge-base", one, other)):
        raise CtgError(
            REFUSED, f"{one[:40]} and {other[:12]} share no history", "give a range, as in `ctg review A..B`"
        )
    return base


def _trunk_for(top: str, branch: str) -> str:
    """The remote's default branch, else a local one of the usual name, else the branch that is checked out."""
    remote = read.line(top, "for-each-ref", "--format=%(symref)", "refs/remotes/*/HEAD").split()
    usual = (read.line(top, "config", "init.defaultBranch"), *_USUAL_TRUNKS)
    current = read.line(top, "symbolic-ref", "-q", "HEAD") or "HEAD"
    for ref in (*remote, *(f"refs/heads/{name}" for name in usual if name), current):
        if ref not in (f"refs/heads/{branch}", f"refs/remotes/{branch}") and read.resolve(top, ref):
            return ref
    raise CtgError(
        REFUSED, f"cannot tell which branch `{branch}` was cut from", f"give a range: `ctg review BASE...{branch}`"
    )


def patches(top: str, target: Target) -> Patches:
    with tempfile.TemporaryDirectory(prefix="ctg-review-") as scratch:
        variables: Mapping[str, str] = {}
        tip = target.tip
        if not tip:
            tip, variables = _working_tree(top, scratch)
        counts = read.read(top, *_DIFF, "-z", "--no-renames", "--numstat", target.base, tip, variables=variables)
        rows = [row.split(b"\t", 2) for row in counts.split(b"\0")[:-1]]
        if not rows:
            raise CtgError(
                REFUSED, f"there is nothing to review in {target.name}", "name a branch, a commit or a range"
            )
        if len(rows) > MAX_FILES:
            raise _too_large(f"{len(rows)} files")
        sizes = {path: 1 if added == b"-" else int(added) + int(removed) for added, removed, path in rows}
        groups = []
        for paths in group(sizes):
            if (lines := sum(sizes[path] for path in paths)) > MAX_PATCH_BYTES // 2:
                raise _too_large(f"{lines} lines for one reviewer")
            arguments = (*_DIFF, "-p", "-M", "-U8", target.base, tip, "--", *map(os.fsdecode, paths))
            if len(patch := read.read(top, *arguments, variables=variables)) > MAX_PATCH_BYTES:
                raise _too_large(f"over {MAX_PATCH_BYTES >> 20} MiB for one reviewer")
            groups.append((paths, patch))
    return Patches(tip, groups)


def _too_large(what: str) -> CtgError:
    return CtgError(REFUSED, f"the change is too large to review: {what}", "review it commit by commit")


def group(sizes: Mapping[bytes, int]) -> list[list[bytes]]:
    """Runs of neighbouring paths of about equal weight, and no more of them than a request has tasks."""
    weights = {path: max(lines / _GROUP_LINES, 1 / _GROUP_FILES) for path, lines in sorted(sizes.items())}
    total = sum(weights.values())
    count = min(MAX_TASKS, int(total - 1e-9) + 1)
    groups: list[list[bytes]] = [[] for _ in range(count)]
    before = 0.0
    for path, weight in weights.items():
        groups[min(int((before + weight / 2) / total * count), count - 1)].append(path)
        before += weight
    return [paths for paths in groups if paths]


def _working_tree(top: str, scratch: str) -> tuple[str, Mapping[str, str]]:
    """The working files as a tree, in an index and an object store of its own."""
    git = git_directories(top)
    assert git
    variables = {"GIT_INDEX_FILE": os.path.join(scratch, "index"), "GIT_OBJECT_DIRECTORY": scratch}
    os.mkdir(os.path.join(scratch, "info"))
    with open(os.path.join(scratch, "info", "alternates"), "wb") as alternates:
        alternates.write(os.fsencode(os.path.join(git.common, "objects")))

    def update(*options: str, records: Sequence[bytes]) -> None:
        stdin = b"".join(record + b"\0" for record in records)
        read.read(top, "-c", "core.splitIndex=false", "update-index", "-z", *options, stdin=stdin, variables=variables)

    entries = read.read(top, "ls-files", "-z", "--stage", "-t").split(b"\0")[:-1]
    # Entries come in without their stat data and their flags, so every file is really read.
    update("--index-info", records=[entry[2:] for entry in entries])
    sparse = {entry.partition(b"\t")[2] for entry in entries if entry.startswith(b"S")}
    listed = (path for path in sources.listing(top).split(b"\0")[:-1] if not path.endswith(b"/"))
    present = [path for path in listed if path not in sparse or os.path.lexists(os.path.join(os.fsencode(top), path))]
    update("--add", "--remove", "--replace", "--stdin", records=sorted(set(present)))
    return read.read(top, "write-tree", "--missing-ok", variables=variables).decode().strip(), variables
