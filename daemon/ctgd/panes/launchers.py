"""Starting this daemon's launcher, and asking it for keepers."""

import os
import socket
import subprocess
import sys

import anyio

import ctgd
from ctgd.keeper import linux
from ctgd.keeper.launcher import REQUEST_BYTES
from ctgd.panes.link import Link

# The package's directory comes last on the path, so nothing installed there can shadow the standard library.
_BOOT = "import sys; sys.path.append(sys.argv[1]); from ctgd.keeper.launcher import main; main(*sys.argv[2:])"


def proof_mode(configured: str) -> str:
    return "reap" if configured == "auto" and linux.can_reap() else "scan"


class Launchers:
    """One launcher for each proof mode in use, started again if it has died."""

    def __init__(self, panes_directory: str, log_file: str) -> None:
        self._panes_directory, self._log_file = panes_directory, log_file
        self._running: dict[str, tuple[subprocess.Popen[bytes], socket.socket]] = {}

    def prepare(self, mode: str) -> socket.socket:
        if mode in self._running:
            process, channel = self._running[mode]
            if process.poll() is None:
                return channel
            channel.close()
        channel, theirs = socket.socketpair()
        with theirs, open(self._log_file, "ab") as log:
            root = os.path.dirname(os.path.dirname(ctgd.__file__))
            flags = ["-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}"]
            process = subprocess.Popen(
                [sys.executable, *flags, "-c", _BOOT, root, self._panes_directory, mode],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )
        channel.setblocking(False)
        self._running[mode] = process, channel
        return channel

    async def launch(self, pane_id: str, mode: str) -> Link:
        """Ask for a keeper. Asking twice is harmless: only one can create the pane's `started` file."""
        ours, theirs = socket.socketpair()
        with theirs:
            while True:
                try:
                    socket.send_fds(self.prepare(mode), [pane_id.encode().ljust(REQUEST_BYTES)], [theirs.fileno()])
                    break
                except (BlockingIOError, ConnectionError):
                    await anyio.sleep(0.01)
                except OSError:
                    ours.close()
                    raise
        return await Link.over(ours)
