"""From what a caller asks for to a pane's record, its keeper's spec and its claim."""

import os
import re
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from ctgapi.errors import INVALID, REFUSED, CtgError, wire_text
from ctgapi.v1.common_pb2 import Process
from ctgapi.v1.panes_pb2 import Access, Client, Foreground, Pane, PaneKind, Proof, Stdin, TerminalSize
from ctgd.config import Config
from ctgd.keeper import linux
from ctgd.keeper.files import ProcessId, Spec
from ctgd.panes import lifecycle
from ctgd.panes.caller import Caller, validate_command, validate_timeout
from ctgd.panes.scan import TOKEN_VARIABLE
from ctgd.workspace.checkout import Checkout, locate, protected_paths
from ctgd.workspace.rules import Claim

WRITE, READ, UNLOCKED = Access.ACCESS_WRITE, Access.ACCESS_READ, Access.ACCESS_UNLOCKED
PANE_ID = re.compile(r"p[0-9]+")
MAX_NAME_LENGTH = 200
_MAX_TERMINAL_SIDE = 2000


class Step(NamedTuple):
    """One step of a request. It has at most one pane, however often it is asked for."""

    # Empty for work that belongs to no request. Each such step gets a pane of its own.
    owner: str
    name: str
    # The holds that it runs under.
    holds: tuple[str, ...] = ()


@dataclass
class PanePlan:
    caller: Caller
    argv: list[str]
    directory: str
    checkout: Checkout | None
    name: str = ""
    kind: PaneKind.ValueType = PaneKind.PANE_KIND_COMMAND
    access: Access.ValueType = WRITE
    terminal: tuple[int, int] | None = None
    timeout_seconds: float | None = None
    slot: str = ""
    client_id: str = ""
    foreground: Foreground | None = None
    # The command waits for its reader rather than have output dropped.
    lossless: bool = False
    # False for a reader that something other than the kernel keeps from writing.
    confine: bool = True
    step: Step | None = None
    # Put in the pane's directory before the launch.
    files: dict[str, str] = field(default_factory=dict)
    agent: str = ""
    tools: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.environment = self.caller.environment

    def validate(self) -> None:
        validate_command(self.argv, self.environment)
        validate_timeout(self.timeout_seconds)
        if self.access not in (WRITE, READ, UNLOCKED):
            raise CtgError(INVALID, f"unknown access {self.access}", "use write, read or unlocked")
        if len(self.name) > MAX_NAME_LENGTH or PANE_ID.fullmatch(self.name):
            hint = f"use at most {MAX_NAME_LENGTH} characters, in a form other than an id's"
            raise CtgError(INVALID, f"`{self.name[:40]}` cannot be a pane's name", hint)
        if self.foreground is not None and not self.client_id:
            raise CtgError(INVALID, "a foreground request has no request key", "give it a random one")
        parent = self.caller.pane
        if parent and parent.access == READ and self.access != READ:
            message = f"{parent.id} ({parent.name}) has read access, and cannot start anything with more"
            raise CtgError(REFUSED, message, "use `ctg run --access read`, or run this from outside that pane")
        if parent and parent.worker_id:
            self._validate_for_worker(parent)
        if self.access == READ and self.confine:
            self._validate_confinement()
        elif self.checkout is None and self.access == WRITE:
            self.access = UNLOCKED

    def _validate_for_worker(self, parent: Pane) -> None:
        own = locate(os.fsdecode(parent.checkout), "")
        if self.access == UNLOCKED or not (own and self.checkout and own.covers(self.checkout)):
            hint = "stay in the checkout that you were given, with `--access write` or `--access read`"
            raise CtgError(REFUSED, "a worker may run commands only in its own checkout, and never unlocked", hint)

    def _validate_confinement(self) -> None:
        hint = "use `--access write` to wait for the checkout, or `--access unlocked` to run unconfined"
        if self.checkout is None:
            raise CtgError(REFUSED, f"{self.directory} is not a checkout, so nothing can be made read-only", hint)
        if linux.landlock_abi() < linux.MIN_LANDLOCK_ABI:
            raise CtgError(REFUSED, "read access needs Landlock, which takes Linux 6.2 or later", hint)

    @property
    def enclosing_holds(self) -> tuple[str, ...]:
        if self.step:
            return self.step.holds
        return tuple(self.caller.pane.hold_ids) if self.caller.pane else ()

    @property
    def is_gated(self) -> bool:
        """The daemon's own git commands belong to an action, which has passed the gate."""
        return self.access != READ and self.kind != PaneKind.PANE_KIND_ERRAND

    def client(self) -> Client:
        pid, start_ticks, _ = self.caller.process or ProcessId(0, 0)
        wishes = self.foreground or Foreground()
        return Client(
            id=self.client_id,
            process=Process(pid=pid, start_ticks=start_ticks),
            has_terminal=wishes.has_terminal,
            stdin_pipe=wishes.stdin_pipe,
            stdout_pipe=wishes.stdout_pipe,
            writes_file=wishes.writes_file and self.access == WRITE,
        )

    def record(self, pane_id: str, boot_id: str) -> Pane:
        parent, foreground = self.caller.pane, self.foreground
        # Detached work that holds nothing is on its own: the holder does not wait for it, nor for what it starts.
        holds = self.enclosing_holds if foreground is not None or self.access == WRITE else ()
        read_only = set(parent.read_only_paths if parent else ())
        if self.access == READ and self.confine and self.checkout:
            read_only.update(map(os.fsencode, protected_paths(self.checkout)))
        return Pane(
            id=pane_id,
            name=wire_text(self.name or os.path.basename(self.argv[0])[:MAX_NAME_LENGTH]),
            kind=self.kind,
            state=lifecycle.QUEUED,
            access=self.access,
            argv=map(os.fsencode, self.argv),
            directory=os.fsencode(self.directory),
            checkout=os.fsencode(self.checkout.path) if self.checkout else None,
            terminal=TerminalSize(columns=self.terminal[0], rows=self.terminal[1]) if self.terminal else None,
            timeout_seconds=self.timeout_seconds,
            proof=Proof(),
            created_unix_seconds=time.time(),
            parent_id=parent.id if parent else "",
            hold_ids=(pane_id, *holds) if self.access == WRITE else holds,
            read_only_paths=sorted(read_only),
            foreground=foreground is not None,
            clients=[] if foreground is None else [self.client()],
            stdin=Stdin.STDIN_UNSPECIFIED if foreground is None else foreground.stdin,
            boot_id=boot_id,
            worker_id=pane_id if self.kind == PaneKind.PANE_KIND_WORKER else parent.worker_id if parent else "",
            owner=self.step.owner if self.step else "",
            agent=self.agent,
            tools=self.tools,
            session_id=self.caller.session if self.is_gated else "",
        )

    def spec(self, record: Pane, token: str, config: Config) -> Spec:
        environment = self.environment | {"CTG_PANE": record.id, TOKEN_VARIABLE: token}
        if self.step or self.directory != self.caller.directory:
            environment["PWD"] = self.directory
        if record.worker_id:
            # The user's hooks fire in workers too, and have nothing to do there.
            environment["CTG_WORKER"] = record.worker_id
        if self.terminal:
            environment.setdefault("TERM", "xterm-256color")
        return Spec(
            argv=self.argv,
            directory=self.directory,
            environment=environment,
            umask=self.caller.umask,
            open_files_limit=self.caller.open_files_limit,
            terminal=self.terminal,
            piped_stdin=record.stdin != Stdin.STDIN_UNSPECIFIED,
            timeout_seconds=self.timeout_seconds,
            grace_seconds=config.grace_seconds,
            output_limit_bytes=config.output_limit_mib << 20,
            read_only_paths=list(map(os.fsdecode, record.read_only_paths)),
            reader=(self.caller.process or ProcessId(0, 0)) if self.lossless else None,
            merge_stderr=self.foreground is not None and self.foreground.merge_stderr,
        )

    def claim(self, record: Pane) -> Claim | None:
        owner = self.step.owner if self.step and self.kind == PaneKind.PANE_KIND_WORKER else ""
        if self.access == WRITE and self.checkout:
            return Claim(
                record.id,
                record.name,
                (self.checkout,),
                True,
                self.enclosing_holds,
                self.slot,
                owner,
                session=self.caller.session,
            )
        return Claim(record.id, record.name, (), slot=self.slot, owner=owner) if self.slot else None


def terminal_size(size: TerminalSize) -> tuple[int, int]:
    """A terminal that reports no size, as a new pty does, gets the usual one."""
    return min(size.columns or 80, _MAX_TERMINAL_SIDE), min(size.rows or 24, _MAX_TERMINAL_SIDE)
