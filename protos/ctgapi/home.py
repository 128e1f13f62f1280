"""Where one daemon keeps its files, and the lock file through which clients find it."""

import fcntl
import json
import os
import stat
import urllib.parse
from collections.abc import Mapping
from typing import NamedTuple

from ctgapi.errors import INVALID, REFUSED, CtgError

# All else in the starter's environment stays out of the daemon, secrets included.
_KEPT_VARIABLES = (
    *("HOME", "PATH", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR", "CTG_HOME", "LD_LIBRARY_PATH"),
    *("PYTHONPATH", "PYTHONUSERBASE", "PYTHONUTF8", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"),
)


class Address(NamedTuple):
    """The content of the lock file. `stopped` tells a deliberate stop from a crash."""

    pid: int
    socket: str
    stopped: bool = False


class Home(NamedTuple):
    config_directory: str
    state_directory: str
    worktrees_directory: str

    @classmethod
    def locate(cls, environment: Mapping[str, str] = os.environ) -> "Home":
        if root := environment.get("CTG_HOME"):
            if not os.path.isabs(root):
                # It would name another daemon in each directory, and those would not exclude each other.
                raise CtgError(INVALID, f"CTG_HOME is a relative path: {root}", "set CTG_HOME to an absolute path")
            root = os.path.realpath(root)
            return cls(root, os.path.join(root, "state"), os.path.join(root, "worktrees"))
        import platformdirs

        worktrees = os.path.join(platformdirs.user_data_dir("ctg"), "worktrees")
        return cls(platformdirs.user_config_dir("ctg"), os.path.realpath(platformdirs.user_state_dir("ctg")), worktrees)

    @property
    def config_file(self) -> str:
        return os.path.join(self.config_directory, "config.toml")

    @property
    def lock_file(self) -> str:
        return os.path.join(self.state_directory, "ctgd.lock")

    @property
    def log_file(self) -> str:
        return os.path.join(self.state_directory, "ctgd.log")

    @property
    def panes_directory(self) -> str:
        return os.path.join(self.state_directory, "panes")

    def address(self) -> Address | None:
        """What the latest daemon recorded. It may have died since."""
        try:
            with open(self.lock_file, "rb") as file:
                record = json.load(file)
            return Address(record["pid"], record["socket"], record["stopped"])
        except (OSError, ValueError, KeyError):
            return None

    def daemon_lives(self) -> bool:
        try:
            with open(self.lock_file, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


def daemon_environment(starter: Mapping[str, str]) -> dict[str, str]:
    kept = {
        name: value for name, value in starter.items() if name in _KEPT_VARIABLES or name.startswith(("XDG_", "LC_"))
    }
    places = [*os.get_exec_path(starter), "/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin"]
    return kept | {"PATH": os.pathsep.join(dict.fromkeys(filter(os.path.isabs, places)))}


def require_own_directory(path: str) -> None:
    """Refuse a directory in which another user could have put a socket or read state."""
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise CtgError(REFUSED, f"{path} is not a directory of your own", "remove it, or set CTG_HOME to another place")


def unix_target(socket: str) -> str:
    """The socket as gRPC names it. That is a URI, in which `%`, `?` and `#` have a meaning."""
    return "unix:" + urllib.parse.quote(os.fsencode(socket))
