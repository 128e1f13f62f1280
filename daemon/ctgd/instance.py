"""Being the one daemon of a store: the lock, the socket's place, the log, and coming back after a crash."""

import fcntl
import hashlib
import json
import logging
import logging.handlers
import os
import socket
import subprocess
import sys
import time
from typing import IO, Any

from ctgapi.errors import BUSY, REFUSED, CtgError
from ctgapi.home import Address, Home, require_own_directory

MAX_REVIVALS = 5
_REVIVAL_WINDOW_SECONDS = 60
_MAX_SOCKET_PATH = 100
_ADDRESS_BYTES = 1024
_LOG_BYTES = 2 << 20
# Reads the daemon's last word from a pipe. With none it has crashed.
_WATCHDOG = 'read -r word; case "$word" in stop) ;; restart) exec "$@" ;; *) exec "$@" --revive ;; esac'


def make_private_directory(path: str) -> None:
    os.makedirs(path, 0o700, exist_ok=True)
    require_own_directory(path)
    os.chmod(path, 0o700)


class Instance:
    def __init__(self, home: Home, notify_socket: str) -> None:
        """Takes the lock, before anything else is touched."""
        self.home = home
        make_private_directory(home.state_directory)
        self._lock = os.open(home.lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        self._take_lock()
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._notify_socket = notify_socket
        self.socket = self._choose_socket()

    def _take_lock(self) -> None:
        # A client that probes the lock holds it for an instant, and so does a daemon that is just dying.
        for _ in range(25):
            try:
                return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.01)
        raise CtgError(BUSY, f"a daemon is already running for {self.home.state_directory}", "see `ctg daemon status`")

    def _choose_socket(self) -> str:
        state = self.home.state_directory
        name = hashlib.sha256(os.fsencode(state)).hexdigest()[:12] + ".sock"
        runtime = "" if os.environ.get("CTG_HOME") else os.environ.get("XDG_RUNTIME_DIR", "")
        path = os.path.join(runtime, "ctg", name) if os.path.isdir(runtime) else os.path.join(state, "ctgd.sock")
        return path if len(os.fsencode(path)) <= _MAX_SOCKET_PATH else f"/tmp/ctg-{os.geteuid()}/{name}"

    def publish(self, stopped: bool = False) -> None:
        text = json.dumps(Address(os.getpid(), self.socket, stopped)._asdict())
        os.pwrite(self._lock, text.ljust(_ADDRESS_BYTES).encode(), 0)

    def still_owns_store(self) -> bool:
        """False once someone has deleted the state directory. Another daemon could then start."""
        try:
            return os.path.samestat(os.fstat(self._lock), os.stat(self.home.lock_file))
        except OSError:
            return False

    def count_revival(self) -> None:
        path = os.path.join(self.home.state_directory, "revivals")
        now = time.monotonic()
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            recent = [when for when in map(float, file.read().split()) if 0 <= now - when < _REVIVAL_WINDOW_SECONDS]
            if len(recent) >= MAX_REVIVALS:
                message = f"not reviving: the daemon has died {MAX_REVIVALS + 1} times within a minute"
                raise CtgError(REFUSED, message, "any `ctg` command starts it again")
            file.seek(0)
            file.write(" ".join(map(str, [*recent, now])).ljust(_ADDRESS_BYTES))

    def arrange_revival(self) -> None:
        """Leave a shell waiting on a pipe. Being no subreaper's child, what it starts is nobody's stray."""
        if self._notify_socket or (self._watchdog and self._watchdog.poll() is None):
            return
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "ctg-watchdog", sys.executable, "-P", "-m", "ctgd", "--background"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def announce_ready(self) -> None:
        if self._notify_socket:
            address = "\0" + self._notify_socket[1:] if self._notify_socket.startswith("@") else self._notify_socket
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.sendto(b"READY=1", address)

    def leave(self, restart: bool) -> int:
        """Give up the lock after a deliberate stop. Returns the exit status."""
        os.close(self._lock)
        if self._watchdog and self._watchdog.stdin and self._watchdog.poll() is None:
            self._watchdog.stdin.write(b"restart\n" if restart else b"stop\n")
        # systemd starts a service again only after a failure.
        return os.EX_TEMPFAIL if restart and self._notify_socket else 0


class _LogFile(logging.handlers.RotatingFileHandler):
    def _open(self) -> Any:
        stream: IO[str] = super()._open()
        # So that a crash in native code, or in a keeper, is logged too.
        os.dup2(stream.fileno(), 2)
        return stream

    def handleError(self, record: logging.LogRecord) -> None:
        """A log on a full disk has nowhere to report that."""


def start_log(home: Home) -> None:
    """From here on stderr is the log, which also tells a waiting starter that the daemon is up."""
    handler = _LogFile(home.log_file, maxBytes=_LOG_BYTES, backupCount=2, encoding="utf-8", errors="backslashreplace")
    logging.basicConfig(handlers=[handler], level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
