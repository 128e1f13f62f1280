"""Git commands that only read. They take no lock and start no monitor. They block, so call them in a thread."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Container, Iterable, Mapping, Sequence

from ctgapi.errors import REFUSED, TIMEOUT, CtgError
from ctgd.git.environment import without_repository
from ctgd.git.layout import git_directories

_READ_ONLY = ("git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false")
_DEADLINE_SECONDS = 120


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    # A partial clone would otherwise fetch what it lacks.
    return without_repository(os.environ) | {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", **variables}


def read(
    directory: str,
    *arguments: str,
    stdin: bytes = b"",
    success: Container[int] = (0,),
    variables: Mapping[str, str] = {},
) -> bytes:
    try:
        done = subprocess.run(
            [*_READ_ONLY, "-C", directory, *arguments],
            env=_environment(variables),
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


def ignored(top: str, paths: Iterable[str], untracked_only: bool = False) -> list[str]:
    """Those of the paths that git would ignore. Begin each with `./`, and end a directory with `/`."""
    command = ["--no-literal-pathspecs", "check-ignore", "--no-index", "--stdin", "-z"]
    stdin = b"".join(os.fsencode(path) + b"\0" for path in paths)
    found = os.fsdecode(read(top, *command, stdin=stdin, success=(0, 1))).split("\0")[:-1]
    return [path for path in found if not (untracked_only and read(top, "ls-files", "--", path))]


def line(directory: str, *arguments: str) -> str:
    """One line of output, or nothing if git answers no."""
    return os.fsdecode(read(directory, *arguments, success=(0, 1))).rstrip("\n")


def resolve(top: str, revision: str, kind: str = "commit") -> str:
    """An object's id, or nothing. With no kind, it may be of any."""
    name = f"{revision}^{{{kind}}}" if kind else revision
    return read(top, "rev-parse", "-q", "--verify", "--end-of-options", name, success=(0, 1, 128)).decode().strip()


def head(top: str) -> str:
    """Nothing before the first commit, and outside git."""
    return resolve(top, "HEAD") if git_directories(top) else ""


def empty_tree(top: str) -> str:
    return line(top, "hash-object", "-t", "tree", "--stdin")


def changed_paths(top: str, old: str, new: str, variables: Mapping[str, str] = {}) -> list[bytes]:
    options = "-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none"
    return read(top, "diff-tree", *options, old, new, variables=variables).split(b"\0")[:-1]


def tail(
    top: str, arguments: Sequence[str], settings: Mapping[str, str], limit: int, seconds: float
) -> tuple[bytes, bool]:
    """The last `limit` bytes of an output of any size, and whether there were more."""
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    argv = [*_READ_ONLY, "-C", top, *arguments]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            argv, env=_environment(variables), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
        ) as git,
    ):
        assert git.stdout
        deadline = threading.Timer(seconds, git.kill)
        deadline.start()
        kept, total = b"", 0
        while block := git.stdout.read(1 << 20):
            kept, total = (kept + block)[-limit:], total + len(block)
        deadline.cancel()
        if git.wait() < 0:
            raise CtgError(TIMEOUT, f"git {arguments[0]} took over {seconds:g} s", "ask for less, as with a path")
        if git.returncode:
            errors.seek(0)
            complaint = os.fsdecode(errors.read(2000)).strip().splitlines()
            raise CtgError(REFUSED, f"git {arguments[0]} failed", "check the revision and the path", complaint)
    return kept, total > limit
