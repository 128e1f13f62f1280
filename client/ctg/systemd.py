"""The systemd user unit."""

import os
import subprocess
import sys
from importlib import resources

from ctgapi.errors import REFUSED, CtgError
from ctgapi.home import Home

UNIT = "ctgd.service"
_PASSED_ON = ("CTG_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "PATH")


def unit_path() -> str:
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.path.join(config, "systemd", "user", UNIT)


def _mark(home: Home) -> str:
    return f"# Written by `ctg daemon install` for the state in {home.state_directory!r}.\n"


def is_installed(home: Home) -> bool:
    try:
        with open(unit_path()) as file:
            return file.readline() == _mark(home)
    except OSError:
        return False


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return f'"{escaped}"'


def install(home: Home) -> None:
    path = unit_path()
    if os.path.exists(path) and not is_installed(home):
        raise CtgError(REFUSED, f"{path} exists, and is not for this daemon", "remove it first if it is not in use")
    settings = [f"ExecStart={_quoted(sys.executable)} -P -m ctgd"]
    settings += [f"Environment={_quoted(f'{name}={os.environ[name]}')}" for name in _PASSED_ON if os.environ.get(name)]
    template = resources.files("ctg").joinpath(UNIT).read_text().partition("\n")[2]
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write(_mark(home) + template.replace("ExecStart=/usr/bin/env ctgd", "\n".join(settings)))


def systemctl(*arguments: str) -> str:
    """Returns why it failed, or nothing."""
    try:
        done = subprocess.run(
            ["systemctl", "--user", *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stderr.strip() or "systemctl failed") if done.returncode else ""
