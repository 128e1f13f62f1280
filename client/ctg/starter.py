"""Starting the daemon, in such a way that it inherits nothing from whoever happens to need it first."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping

import psutil

from ctg import systemd
from ctgapi.errors import UNAVAILABLE, CtgError
from ctgapi.home import Home, daemon_environment

_START_SECONDS = 60


def confinement(home: Home) -> str:
    """What this process is inside of, if a daemon started from it would be ended or confined along with it."""
    with contextlib.suppress(psutil.Error):
        for ancestor in psutil.Process().parents():
            with contextlib.suppress(psutil.Error):
                if home.panes_directory in ancestor.cmdline() and ancestor.name().startswith("ctg-"):
                    return "a pane"
                if ancestor.name() == "bwrap":
                    return "a sandbox"
    # A container sets this for all its processes; a sandbox, as Landlock requires, only for some.
    return "a sandbox" if _no_new_privileges("self") and _no_new_privileges("1") is False else ""


def _no_new_privileges(pid: str) -> bool | None:
    try:
        with open(f"/proc/{pid}/status") as file:
            return "NoNewPrivs:\t1\n" in file
    except OSError:
        return None


def start_daemon(home: Home, environment: Mapping[str, str]) -> str:
    """Start it, or raise with the daemon's own reason. Returns the confinement, if that is what forbids a start."""
    if systemd.is_installed(home) and not systemd.systemctl("start", systemd.UNIT):
        return ""
    if inside := confinement(home):
        return inside
    try:
        complaint = subprocess.run(
            [sys.executable, "-P", "-m", "ctgd", "--background"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=daemon_environment(environment),
            cwd="/",
            start_new_session=True,
            timeout=_START_SECONDS,
        ).stderr
    except subprocess.TimeoutExpired:
        message = f"the daemon did not come up within {_START_SECONDS} s"
        raise CtgError(UNAVAILABLE, message, f"see {home.log_file}") from None
    lines = os.fsdecode(complaint).splitlines()
    # Losing the race to another starter is as good as winning it.
    if not lines or home.daemon_lives() or any("a daemon is already running" in line for line in lines):
        return ""
    reported = next((index for index, line in enumerate(lines) if line.startswith("error: ")), len(lines) - 1)
    reason, *rest = lines[reported:]
    hint = rest.pop().removeprefix("hint: ") if rest else "run `ctgd` to see the whole failure"
    message = f"the daemon cannot start: {reason.removeprefix('error: ')}"
    raise CtgError(UNAVAILABLE, message, hint, [line.strip() for line in rest])
