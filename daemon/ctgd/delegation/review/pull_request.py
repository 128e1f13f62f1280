"""Pull requests, through the user's own `gh`."""

import os
import re

import anyio
from pydantic import BaseModel, Field, ValidationError

from ctgapi.errors import NO_PROGRAM, REFUSED, CtgError
from ctgd.delegation.review.target import Target, merge_base
from ctgd.git import read
from ctgd.panes.caller import Caller
from ctgd.panes.errands import Ran
from ctgd.panes.registry import Panes
from ctgd.workspace.checkout import Checkout
from ctgd.worktrees.steps import Steps

_LOOKUP_SECONDS, _FETCH_SECONDS = 30, 300


class PullRequest(BaseModel):
    url: str = Field(pattern=r"^https?://\S+/pull/\d+$")
    headRefOid: str = Field(pattern=r"^[0-9a-f]{40,64}$")
    baseRefOid: str = Field(pattern=r"^[0-9a-f]{40,64}$")


async def _run(panes: Panes, caller: Caller, checkout: Checkout, argv: list[str], seconds: float) -> Ran:
    ran = await Steps(panes, lambda: caller, seconds, "review").run(" ".join(argv[:2]), argv, checkout.path)
    if not ran.succeeded:
        raise CtgError(REFUSED, f"`{' '.join(argv[:3])}` failed", f"see `ctg logs {ran.pane.id}`", ran.last_words)
    return ran


async def look_up(panes: Panes, caller: Caller, checkout: Checkout, number: int) -> PullRequest:
    argv = ["gh", "pr", "view", str(number), "--json", ",".join(PullRequest.model_fields)]
    try:
        return PullRequest.model_validate_json((await _run(panes, caller, checkout, argv, _LOOKUP_SECONDS)).stdout)
    except ValidationError:
        raise CtgError(
            REFUSED, f"gh did not name the head of #{number}", f"see whether `{' '.join(argv)}` works"
        ) from None
    except CtgError as error:
        if error.kind == NO_PROGRAM:
            error.message, error.hint = (
                f"reviewing #{number} needs `gh`",
                "install it, or fetch the branch and name that",
            )
        raise


async def target_of(panes: Panes, caller: Caller, checkout: Checkout, number: int) -> Target:
    found, top = await look_up(panes, caller, checkout, number), checkout.path
    commits = {"head": found.headRefOid, "base": found.baseRefOid}
    missing = [side for side, oid in commits.items() if not await anyio.to_thread.run_sync(read.resolve, top, oid)]
    if missing:
        source = await anyio.to_thread.run_sync(_remote_for, top, found.url.rpartition("/pull/")[0])
        refspecs = [f"+{commits[side]}:refs/ctg/review/{number}/{side}" for side in missing]
        fetch = ["git", "fetch", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"]
        await _run(panes, caller, checkout, [*fetch, "--", source, *refspecs], _FETCH_SECONDS)
    base = await anyio.to_thread.run_sync(merge_base, top, found.baseRefOid, found.headRefOid)
    return Target(f"the pull request {found.url}", base, found.headRefOid)


def _remote_for(top: str, repository_url: str) -> str:
    """A remote of the user's for that repository brings their way of logging in with it."""
    wanted = re.escape("/".join(repository_url.split("/")[-2:]))
    listing = os.fsdecode(read.read(top, "config", "--get-regexp", r"^remote\..*\.url$", success=(0, 1)))
    match = re.search(rf"(?im)^remote\.(\S+)\.url .*[:/]{wanted}(?:\.git)?/?$", listing)
    return match[1] if match else repository_url
