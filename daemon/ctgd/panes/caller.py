"""Who is calling, from where, and whether the command that they ask for can run at all."""

import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field

from ctgapi.errors import INVALID, NO_PROGRAM, NOT_EXECUTABLE, CtgError
from ctgapi.v1 import common_pb2
from ctgapi.v1.panes_pb2 import Pane
from ctgd.documents import MAX_SECONDS
from ctgd.git.environment import without_repository
from ctgd.keeper.files import ProcessId
from ctgd.workspace.checkout import Checkout, locate, require

MAX_COMMAND_BYTES = 1 << 20
# The kernel's limit on one argument or one variable, with its NUL.
MAX_WORD_BYTES = 128 << 10


@dataclass(frozen=True)
class Caller:
    directory: str
    checkout: Checkout | None
    environment: dict[str, str] = field(repr=False)
    umask: int
    open_files_limit: int
    # None when it runs in another pid namespace, or did not say.
    process: ProcessId | None
    # The live pane that it runs in.
    pane: Pane | None
    # The connected session that it acts for.
    session: str = ""

    @classmethod
    def decode(cls, message: common_pb2.Caller, process: ProcessId | None, pane: Pane | None) -> "Caller":
        directory = os.fsdecode(message.directory)
        if not directory:
            raise CtgError(INVALID, "the current directory no longer exists", "change to one that does")
        if "\0" in directory or not os.path.isabs(directory) or not os.path.isdir(directory):
            raise CtgError(INVALID, f"no such directory: {directory[:500]}", "call from a directory that exists")
        directory = os.path.realpath(directory)
        entries = (os.fsdecode(entry).partition("=") for entry in message.environment)
        environment = without_repository({name: value for name, _, value in entries if name})
        umask = message.umask & 0o777 if message.HasField("umask") else 0o022
        checkout = locate(directory, environment.get("HOME") or os.path.expanduser("~"))
        return cls(directory, checkout, environment, umask, min(message.open_files_limit, 1 << 30), process, pane)

    def require_checkout(self) -> Checkout:
        return require(self.checkout, self.directory)


def validate_command(argv: Sequence[str], environment: dict[str, str]) -> None:
    if not argv or not argv[0]:
        raise CtgError(INVALID, "no command was given", "put it after `--`, as in `ctg run -- make`")
    words = {f"argument {index}": word for index, word in enumerate(argv)}
    words |= {f"the variable {name[:60]!r}": f"{name}={value}" for name, value in environment.items()}
    sizes = {label: len(os.fsencode(word)) + 1 for label, word in words.items()}
    hint = "pass that much through a file or stdin"
    for label, size in sizes.items():
        if "\0" in words[label]:
            raise CtgError(INVALID, f"{label} contains a NUL byte", "remove it")
        if size > MAX_WORD_BYTES:
            raise CtgError(INVALID, f"{label} is larger than {MAX_WORD_BYTES >> 10} KiB", hint)
    if sum(sizes.values()) > MAX_COMMAND_BYTES:
        raise CtgError(INVALID, f"the command and its environment are larger than {MAX_COMMAND_BYTES >> 20} MiB", hint)


def validate_timeout(seconds: float | None) -> None:
    if seconds is not None and not (math.isfinite(seconds) and 0 < seconds <= MAX_SECONDS):
        raise CtgError(INVALID, f"a timeout of {seconds:g} s is out of range", "give more than 0 s and at most a year")


def require_program(program: str, directory: str, environment: dict[str, str]) -> None:
    """Fail as the exec would, before anything is queued."""
    places = [""] if "/" in program else os.get_exec_path(environment)
    candidates = [os.path.join(directory, place, program) for place in places]
    if any(shutil.which(candidate) for candidate in candidates):
        return
    for path in filter(os.path.exists if "/" in program else os.path.isfile, candidates):
        raise CtgError(NOT_EXECUTABLE, f"{path} is not executable", "name a program, or `chmod +x` the file")
    hint = "check its spelling and your PATH"
    if " " in program:
        hint = "give each word as an argument of its own, or use a shell: `sh -c '...'`"
    raise CtgError(NO_PROGRAM, f"program not found: {program[:200]}", hint)
