"""Branch names, and where a branch really begins. These block."""

import os

from ctgapi.errors import INVALID, REFUSED, CtgError
from ctgd.git import read, state

_REFLOG_ENTRIES = 500


def local_branches(top: str) -> list[str]:
    return read.line(top, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split("\n")


def require_unused(top: str, name: str) -> None:
    ref = f"refs/heads/{name}"
    odd = name.startswith(("-", "+")) or name in ("HEAD", "@") or "\0" in name or len(os.fsencode(name)) > 150
    if odd or read.line(top, "check-ref-format", "--normalize", ref) != ref:
        raise CtgError(INVALID, f"`{name[:100]}` cannot be a branch's name", "choose another name")
    for other in filter(None, local_branches(top)):
        # Git keeps refs as paths, so `a` rules out `a/b`.
        if f"{other}/".startswith(f"{name}/") or name.startswith(f"{other}/"):
            raise CtgError(REFUSED, f"the name is in use: there is a branch {other}", "choose another name")


def starting_point(top: str, target: str, tip: str) -> tuple[str, bool]:
    """The last commit of `tip` that is not its own work, and whether it has others that were reset off the target.

    What the target once had and lost to an amend or a rebase was replaced, and is not the branch's to bring back. A
    reset says less: it is also how commits are moved from the target onto a branch, so those count as its own.
    """
    if not (base := read.line(top, "merge-base", target, tip)):
        raise CtgError(REFUSED, "it shares no history with your branch", "rebase it onto your branch")
    fork = read.line(top, "merge-base", "--fork-point", target, tip)
    if not fork or fork == base or state.is_ancestor(top, fork, target):
        return base, False
    log = read.line(
        top, "-c", "log.showSignature=false", "log", "-g", f"-{_REFLOG_ENTRIES}", "--format=%H %gs", target, "--"
    )
    newer = ""
    for commit, _, subject in (entry.partition(" ") for entry in log.split("\n")):
        if state.is_ancestor(top, fork, commit):
            break
        newer = subject.partition(":")[0]
    replaced = "amend" in newer or "rebase" in newer or "(finish)" in newer
    return (fork, False) if replaced else (base, True)
