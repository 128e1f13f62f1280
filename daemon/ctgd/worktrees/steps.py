"""The errands of one job, each under a name of its own, so that the job can be run again after a crash."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ctgapi.errors import REFUSED, TIMEOUT, CtgError
from ctgd.git import write
from ctgd.keeper import files
from ctgd.panes.caller import Caller
from ctgd.panes.errands import Ran, run_errand
from ctgd.panes.plan import MAX_NAME_LENGTH, UNLOCKED, WRITE, PanePlan, Step
from ctgd.panes.registry import Panes
from ctgd.workspace.checkout import Checkout


@dataclass
class Steps:
    panes: Panes
    # Raises when nothing more may start.
    caller: Callable[[], Caller]
    git_seconds: float
    label: str
    # Empty for work that belongs to no request, and is simply asked for again.
    owner: str = ""
    prefix: str = ""
    holds: tuple[str, ...] = ()

    def step(self, name: str) -> Step:
        return Step(self.owner, f"{self.prefix}/{name}", self.holds)

    def within(self, part: str) -> "Steps":
        return replace(self, prefix=f"{self.prefix}/{part}")

    async def has_run(self, name: str) -> bool:
        return bool(self.owner and await self.panes.of_step(self.step(name)))

    async def run(
        self, name: str, argv: list[str], place: Checkout | str, stdin: bytes = b"", seconds: float | None = None
    ) -> Ran:
        """In a checkout it holds that checkout. In a mere directory it holds nothing."""

        def plan() -> PanePlan:
            caller = self.caller()
            return PanePlan(
                replace(caller, environment=caller.environment | write.UNATTENDED, pane=None),
                argv,
                place if isinstance(place, str) else place.path,
                None if isinstance(place, str) else place,
                name=f"{self.label}: {name}"[:MAX_NAME_LENGTH],
                access=UNLOCKED if isinstance(place, str) else WRITE,
                timeout_seconds=seconds or self.git_seconds,
                files={files.STDIN: os.fsdecode(stdin)} if stdin else {},
            )

        return await run_errand(self.panes, self.step(name), plan)

    async def git(self, name: str, argv: list[str], place: Checkout | str, stdin: bytes = b"") -> Ran:
        ran = await self.run(name, argv, place, stdin)
        if not ran.succeeded:
            raise git_failure(name, ran)
        return ran


def git_failure(name: str, ran: Ran) -> CtgError:
    if ran.timed_out:
        cause = "commit signing or a hook may be waiting for input"
        message = f"git did not {name} within {ran.pane.timeout_seconds:g} s: {cause}"
        return CtgError(TIMEOUT, message, "unlock the signing key or fix the hook, or raise `git_timeout_seconds`")
    return CtgError(REFUSED, f"git could not {name}", f"see `ctg logs {ran.pane.id}`", ran.last_words)


def nul_separated(paths: Iterable[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)
