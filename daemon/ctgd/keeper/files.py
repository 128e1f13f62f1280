"""A pane's directory: the whole contract between a keeper and a daemon of this or any later version.

spec      A `Spec` as JSON. The daemon writes it. It holds the environment, so the keeper deletes it before the exec.
started   A `Status` as JSON, padded to one page. Whoever creates it may run the command, and nobody else ever. The
          keeper holds a flock on it for life and rewrites it in place, which needs no free space.
socket    JSON lines. The keeper sends {"status": Status} on connection and at each change. `Keeper.obey` lists the
          orders that it takes.
lease     Empty. The command inherits a descriptor on it, for `lsof` to find.
stdin     If it exists, the command reads it.
out.*     The output; see `spool`.
watch     For a check, the directories to watch; see `watch`.

To withdraw a launch, delete `spec`, then look for `started`. A keeper creates `started`, then reads `spec`. So at
least one side sees the other, and a command that was withdrawn never runs.
"""

import fcntl
import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

VERSION = 1
SPEC, STARTED, SOCKET, LEASE, SCRATCH, STDIN = "spec", "started", "socket", "lease", "tmp", "stdin"
STATUS_BYTES = 4096
MAX_NAMED = 16

Reason = Literal["exited", "stopped", "timed_out", "cancelled", "failed_to_start", "keeper_lost"]


class ProcessId(NamedTuple):
    pid: int
    start_ticks: int
    command: str = ""


@dataclass
class Spec:
    argv: list[str]
    directory: str
    environment: dict[str, str]
    umask: int
    open_files_limit: int
    terminal: tuple[int, int] | None  # columns, rows
    piped_stdin: bool
    timeout_seconds: float | None
    grace_seconds: float
    output_limit_bytes: int
    read_only_paths: list[str]
    # The command waits for a reader that falls behind. A pid of 0 is a reader that the keeper cannot watch.
    reader: ProcessId | None
    # Both streams go into one pipe, which keeps their order.
    merge_stderr: bool = False
    version: int = VERSION

    def save(self, directory: str) -> None:
        with open(os.open(os.path.join(directory, SPEC), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            json.dump(vars(self), file)

    @classmethod
    def take(cls) -> "Spec":
        with open(SPEC) as file:
            spec = cls(**json.load(file))
        os.unlink(SPEC)
        spec.reader = spec.reader and ProcessId(*spec.reader)
        return spec


@dataclass
class Status:
    keeper: ProcessId
    launcher: ProcessId
    subreaper: bool
    started_unix_seconds: float
    leader: ProcessId | None = None
    # Set from the moment that the pane begins to end.
    reason: Reason | None = None
    # Negative for a signal.
    return_code: int | None = None
    error: str = ""
    stdin_finished: bool = False
    leftovers: list[ProcessId] = field(default_factory=list)
    survivors: list[ProcessId] = field(default_factory=list)
    output_bytes: int = 0
    duration_seconds: float | None = None
    # Set last. From a subreaper it is the proof; otherwise it says only that the command itself is gone.
    ended_unix_seconds: float | None = None
    version: int = VERSION

    @classmethod
    def decode(cls, record: dict[str, Any]) -> "Status":
        status = cls(**record)
        status.keeper, status.launcher = ProcessId(*status.keeper), ProcessId(*status.launcher)
        status.leader = status.leader and ProcessId(*status.leader)
        status.leftovers = [ProcessId(*process) for process in status.leftovers]
        status.survivors = [ProcessId(*process) for process in status.survivors]
        return status

    @classmethod
    def load(cls, directory: str) -> "Status | None":
        try:
            with open(os.path.join(directory, STARTED), "rb") as file:
                return cls.decode(json.load(file))
        except (FileNotFoundError, ValueError):
            return None

    def save(self, descriptor: int) -> None:
        record = asdict(self)
        while len(text := json.dumps(record)) > STATUS_BYTES:
            (record["leftovers"] or record["survivors"]).pop()
        os.pwrite(descriptor, text.ljust(STATUS_BYTES).encode(), 0)


def has_started(directory: str) -> bool:
    return os.path.exists(os.path.join(directory, STARTED))


def keeper_lives(directory: str) -> bool:
    try:
        with open(os.path.join(directory, STARTED), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def claim_start(status: Status) -> int:
    """Create `started` in the current directory, or raise FileExistsError. It appears whole and already locked."""
    draft = f"{STARTED}.{os.getpid()}"
    descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        status.save(descriptor)
        os.fsync(descriptor)
        os.link(draft, STARTED)
    finally:
        os.unlink(draft)
    directory = os.open(".", os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)
    return descriptor


def encode_message(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"
