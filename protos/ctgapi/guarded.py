"""The file that tells a hook, when there is no daemon to ask, which checkouts must stay closed."""

import json
import os
from collections.abc import Mapping

from ctgapi.home import Home


def _path(home: Home) -> str:
    return os.path.join(home.state_directory, "guarded.json")


def of_conversation(conversation: str) -> str:
    """The key under which a session finds why its own checkout is closed."""
    return f"session {conversation}"


def save(home: Home, reasons: Mapping[str, str]) -> None:
    with open(f"{_path(home)}.new", "w") as file:
        json.dump(reasons, file)
    os.replace(f"{_path(home)}.new", _path(home))


def load(home: Home) -> dict[str, str]:
    """Why each checkout is closed, by its path."""
    try:
        with open(_path(home)) as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return {}
