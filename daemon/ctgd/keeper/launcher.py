"""The launcher: forks keepers, which is far cheaper than starting Python, and ends the tree of one that is killed.

Its stdin is a socket to the daemon. Each request is a pane's id in 32 bytes, with the keeper's first connection
attached. It outlives that daemon for as long as it has keepers. As a subreaper it inherits the processes of a dead
keeper, so once it has no children but live keepers, those processes are proved gone.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
from typing import NoReturn

from ctgd.keeper import files, keeper, linux, procfs
from ctgd.keeper.files import ProcessId, Status
from ctgd.keeper.signals import Poller
from ctgd.keeper.teardown import Teardown

REQUEST_BYTES = 32
# A keeper's processes have lost their terminal and their pipes with it, so there is little to wait for.
_GRACE_SECONDS = 1.0


class Launcher:
    def __init__(self, panes_directory: str, subreaper: bool) -> None:
        self._panes_directory = panes_directory
        self._subreaper = subreaper
        self._identity = procfs.identify(os.getpid())
        self._daemon: socket.socket | None = socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._keepers: dict[int, str] = {}  # pane directories by pid
        self._lost: dict[str, Status] = {}
        self._teardown: Teardown | None = None

    def run(self) -> None:
        poller = Poller(signal.SIGCHLD)
        until = None
        while self._daemon or self._keepers or self._lost:
            interest = {self._daemon.fileno(): select.POLLIN} if self._daemon else {}
            ready, _ = poller.wait(interest, until)
            if self._daemon and self._daemon.fileno() in ready:
                self._serve(self._daemon)
            self._reap()
            until = self._end_strays() if self._lost else None

    def _serve(self, daemon: socket.socket) -> None:
        request, descriptors = b"", list[int]()
        with contextlib.suppress(ConnectionError):
            request, descriptors, _, _ = socket.recv_fds(daemon, REQUEST_BYTES, 1)
        if not descriptors:
            daemon.close()
            self._daemon = None
            return
        directory = os.path.join(self._panes_directory, request.decode().strip())
        with socket.socket(fileno=descriptors[0]) as connection:
            connection.set_inheritable(False)
            try:
                pid = os.fork()
            except OSError as error:
                with contextlib.suppress(OSError):
                    connection.sendall(files.encode_message({"error": f"cannot fork its keeper: {error.strerror}"}))
                return
            if pid == 0:
                daemon.close()
                _become_keeper(directory, connection, self._identity, self._subreaper)
            self._keepers[pid] = directory

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                pid, wait_status = exited
                directory = self._keepers.pop(pid, None)
                if not (directory and wait_status and self._subreaper):
                    continue
                status = Status.load(directory)
                # Another keeper may have won the launch, or this one may have died with its work done.
                if status and status.keeper.pid == pid and status.ended_unix_seconds is None:
                    status.reason = status.reason if status.return_code is not None else "keeper_lost"
                    self._lost[directory] = status

    def _end_strays(self) -> float | None:
        self._teardown = self._teardown or Teardown(signal.SIGTERM, _GRACE_SECONDS, spared=self._keepers)
        remaining = set(procfs.children(os.getpid())) - self._keepers.keys()
        until = self._teardown.advance() if remaining else None
        for directory, status in self._lost.items():
            status.leftovers, status.survivors = self._teardown.leftovers(status.leader), self._teardown.survivors
            with contextlib.suppress(OSError), open(os.path.join(directory, files.STARTED), "r+b") as record:
                if not remaining:
                    keeper.record_end(status, record.fileno())
                elif status.survivors:
                    status.save(record.fileno())
        if not remaining:
            self._lost, self._teardown = {}, None
        return until


def _become_keeper(directory: str, connection: socket.socket, launcher: ProcessId, subreaper: bool) -> NoReturn:
    try:
        keeper.keep(directory, connection, launcher, subreaper)
        os._exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


def main(panes_directory: str, proof: str) -> None:
    linux.set_process_name(b"ctg-launcher")
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    if proof == "reap":
        linux.become_subreaper()
    launcher = Launcher(panes_directory, proof == "reap")
    # Keeps the collector from touching, and so copying, the pages that all keepers share.
    gc.freeze()
    launcher.run()
