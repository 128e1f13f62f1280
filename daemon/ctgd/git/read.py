"""Git commands that only read. They take no lock and start no monitor. They block, so call them in a thread."""

import os
import subprocess
from collections.abc import Container, Iterable

from ctgapi.errors import REFUSED, TIMEOUT, CtgError
from ctgd.git.environment import without_repository

_READ_ONLY = ("git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false")
_DEADLINE_SECONDS = 120


def read(directory: str, *arguments: str, stdin: bytes = b"", success: Container[int] = (0,)) -> bytes:
    try:
        done = subprocess.run(
            [*_READ_ONLY, "-C", directory, *arguments],
            env=without_repository(os.environ),
            input=stdin,
            capture_output=True,
            timeout=_DEADLINE_SECONDS,
        )
    except OSError as error:
        hint = "install git, then run `ctg daemon restart` from a shell that has it on its PATH"
        raise CtgError(REFUSED, f"cannot run git: {error.strerror}", hint) from None
    except subprocess.TimeoutExpired:
        message = f"git {arguments[0]} took over {_DEADLINE_SECONDS} s in {directory}"
        raise CtgError(TIMEOUT, message, "see whether `git status` works there") from None
    if done.returncode not in success:
        complaint = os.fsdecode(done.stderr).strip().splitlines()[:10]
        raise CtgError(REFUSED, f"git cannot read {directory}", "make `git status` work there", complaint)
    return done.stdout


def list_files(top: str, untracked_exclusions: Iterable[str]) -> bytes:
    """Tracked and unignored paths, each ended by NUL. A submodule or a nested repository is one entry."""
    exclusions = (f"--exclude={pattern}" for pattern in untracked_exclusions)
    return read(top, "--work-tree=.", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *exclusions)


def ignored(top: str, paths: Iterable[str]) -> list[str]:
    """Those of the paths that git would ignore. Begin each with `./`, and end a directory with `/`."""
    stdin = b"".join(os.fsencode(path) + b"\0" for path in paths)
    command = "--no-literal-pathspecs", "check-ignore", "--no-index", "--stdin", "-z"
    return os.fsdecode(read(top, *command, stdin=stdin, success=(0, 1))).split("\0")[:-1]
