"""What is to be reviewed, as exact object ids and patches. It blocks, and writes nothing in the repository."""

import difflib
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field

from ctgapi.errors import INVALID, REFUSED, CtgError
from ctgd.delegation.forms import MAX_TASKS
from ctgd.git import read
from ctgd.git.patches import Difference
from ctgd.workspace.working_tree import working_tree

MAX_FILES = 2000
MAX_PATCH_BYTES = 1 << 20
# What one reviewer can read with care.
_GROUP_FILES, _GROUP_LINES = 12, 800
_USUAL_TRUNKS = ("main", "master", "trunk", "develop")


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
    unshown: list[bytes]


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
    ref = (
        read.line(top, "rev-parse", "-q", "--verify", "--symbolic-full-name", word) if word not in ("HEAD", "@") else ""
    )
    if ref.startswith(("refs/heads/", "refs/remotes/")):
        branch = ref.split("/", 2)[2]
        return Target(f"the branch {branch}", merge_base(top, _trunk_for(top, branch), tip), tip, {word: tip})
    parent = read.resolve(top, f"{tip}^") or read.empty_tree(top)
    return Target(f"the commit {tip[:12]}", parent, tip, {word: tip})


def require_focus(top: str, word: str) -> None:
    """A mistyped target must not turn into a focus, and have something else approved in its place."""
    branches = read.line(top, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads", "refs/remotes").split()
    close = difflib.get_close_matches(word[:200], branches, n=1, cutoff=0.8)
    is_path = os.path.lexists(os.path.join(top, word))
    if not is_path and (close or re.fullmatch(r"#?[0-9]+|(?=.*[0-9])[0-9a-f]{7,64}|\S*[/~^]\S*", word)):
        hint = "name a pull request as '#N'; to mean a focus, quote it with more words"
        advice = f"; did you mean `{close[0]}`?" if close else ""
        raise CtgError(INVALID, f"`{word[:100]}` is no branch, commit or range{advice}", hint)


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
            tip, variables = working_tree(top, scratch)
        difference = Difference(top, target.base, tip, variables)
        sizes = {path: lines or 1 for path, lines in difference.lines.items()}
        if not sizes:
            raise CtgError(
                REFUSED, f"there is nothing to review in {target.name}", "name a branch, a commit or a range"
            )
        if len(sizes) > MAX_FILES:
            raise _too_large(f"{len(sizes)} files")
        found = Patches(tip, [], [])
        for paths in group(sizes):
            if (lines := sum(sizes[path] for path in paths)) > MAX_PATCH_BYTES // 2:
                raise _too_large(f"{lines} lines for one reviewer")
            patch, unshown = difference.patch(paths)
            if len(patch) > MAX_PATCH_BYTES:
                raise _too_large(f"over {MAX_PATCH_BYTES >> 20} MiB for one reviewer")
            found.groups.append((paths, patch))
            found.unshown += unshown
    return found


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
