"""Starting a pane's command: its terminal or pipes, its confinement, and the exec."""

import errno
import fcntl
import os
import resource
import signal
import struct
import termios
from dataclasses import dataclass
from typing import NoReturn

from ctgd.keeper import linux, spool
from ctgd.keeper.files import LEASE, SCRATCH, STDIN, Spec

_IUTF8 = 0x4000
# Above the descriptors that shell scripts redirect by number.
_LEASE_DESCRIPTOR = 50


@dataclass
class Command:
    pid: int
    outputs: dict[int, int]  # descriptors by spool kind
    input: int | None
    # The command's side of its terminal. The keeper holds it open to see the mode and the unread input.
    terminal: int | None
    error: str


def set_size(terminal: int, columns: int, rows: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))


def start(spec: Spec) -> Command:
    """Returns after the exec. If that failed, the child exits as a shell's would, and `error` says why."""
    feed: int | None = None
    if spec.terminal:
        master, terminal = os.openpty()
        set_size(terminal, *spec.terminal)
        modes = termios.tcgetattr(terminal)
        modes[0] |= _IUTF8
        termios.tcsetattr(terminal, termios.TCSANOW, modes)
        feed, outputs, theirs = master, {spool.STDOUT: master}, [terminal] * 3
    else:
        if spec.piped_stdin:
            stdin, feed = os.pipe()
        else:
            stdin = os.open(STDIN if os.path.exists(STDIN) else os.devnull, os.O_RDONLY)
        pipes = {kind: os.pipe() for kind in (spool.STDOUT, spool.STDERR)[: 1 if spec.merge_stderr else 2]}
        outputs = {kind: ends[0] for kind, ends in pipes.items()}
        theirs = [stdin, pipes[spool.STDOUT][1], pipes[max(pipes)][1]]
    errors, report = os.pipe()
    pid = os.fork()
    if pid == 0:
        _become_command(spec, theirs, report)
    os.close(report)
    if not spec.terminal:
        for descriptor in set(theirs):
            os.close(descriptor)
    for ours in (*outputs.values(), feed):
        if ours is not None:
            os.set_blocking(ours, False)
    with open(errors, "rb") as file:
        error = file.read().decode(errors="replace")[:200]
    return Command(pid, outputs, feed, theirs[0] if spec.terminal else None, error)


def _become_command(spec: Spec, stdio: list[int], report: int) -> NoReturn:
    step, code = "set the pane up", 125
    try:
        signal.set_wakeup_fd(-1)
        # Ignored signals and the mask would survive the exec.
        for number in range(1, 32):
            if number not in (signal.SIGKILL, signal.SIGSTOP):
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.setsid()
        for target, descriptor in enumerate(stdio):
            os.dup2(descriptor, target)
        if spec.terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        fcntl.fcntl(os.open(LEASE, os.O_RDONLY | os.O_CREAT, 0o600), fcntl.F_DUPFD, _LEASE_DESCRIPTOR)
        if spec.read_only_paths:
            step = "confine the command"
            _confine(spec)
        if spec.open_files_limit:
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            soft = spec.open_files_limit if hard == resource.RLIM_INFINITY else min(spec.open_files_limit, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        os.umask(spec.umask)
        step = f"enter {spec.directory}"
        os.chdir(spec.directory)
        step, code = f"run {spec.argv[0]}", 126
        _execute(spec)
    except OSError as error:
        code = 127 if code == 126 and error.errno == errno.ENOENT else code
        os.write(report, os.fsencode(f"cannot {step[:150]}: {error.strerror}"))
    finally:
        os._exit(code)


def _execute(spec: Spec) -> None:
    try:
        os.execvpe(spec.argv[0], spec.argv, spec.environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script without a `#!` line is the shell's to run, as with execvp(3).
    os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *spec.argv], spec.environment)


def _confine(spec: Spec) -> None:
    scratch = os.path.abspath(SCRATCH)
    temporary = os.path.realpath(spec.environment.get("TMPDIR") or "/tmp")
    if any(linux.contains(temporary, path) or linux.contains(path, temporary) for path in spec.read_only_paths):
        os.mkdir(scratch)
        spec.environment["TMPDIR"] = scratch
    linux.deny_writes(spec.read_only_paths, scratch)
