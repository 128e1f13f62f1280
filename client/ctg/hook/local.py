"""What a hook can do without the daemon, and so without loading gRPC."""

import contextlib
import hashlib
import os
import tomllib

from ctg.hook.events import Event
from ctgapi import guarded
from ctgapi.home import Home

_CHECKPOINTS = {
    8: "ctg: writing here needs an approved plan. If you know enough, write a first one: call delivery_design with "
    "`guide`. Otherwise name the one fact that you still lack, and look for that.",
    16: "ctg: that is 16 reads and no plan. Write a first concrete plan now; it can be revised. If you are only "
    "answering a question, answer it.",
}


def _tally(home: Home, event: Event) -> str:
    name = hashlib.sha256(os.fsencode(event.conversation)).hexdigest()[:32]
    return os.path.join(home.state_directory, "discovery", name)


def note_discovering(home: Home, event: Event, discovering: bool) -> None:
    """The tally of reads exists only while the session is gated and has no plan. A prompt starts it again."""
    path = _tally(home, event)
    with contextlib.suppress(OSError):
        if not discovering or event.kind == "END":
            os.unlink(path)
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w" if event.kind == "PROMPT" else "a"):
            pass


def count_read(home: Home, event: Event) -> str:
    try:
        with open(os.open(_tally(home, event), os.O_WRONLY | os.O_APPEND), "ab", buffering=0) as tally:
            tally.write(b".")
            return _CHECKPOINTS.get(tally.tell(), "")
    except OSError:
        return ""


def _asks_for_gate(directory: str) -> bool:
    try:
        with open(os.path.join(directory, ".ctg.toml"), encoding="utf-8-sig") as file:
            return "gate" in map(str.lower, tomllib.loads(file.read(1 << 16)))
    except (OSError, ValueError):
        return False


def why_closed(home: Home, event: Event) -> str:
    """Why a write may not go ahead unadmitted."""
    reasons = guarded.load(home)
    for place in map(os.path.realpath, event.paths or [event.directory]):
        while place != "/":
            if reason := reasons.get(place) or ("gated by a plan" if _asks_for_gate(place) else ""):
                return f"{place} is {reason}"
            place = os.path.dirname(place)
    return "" if event.paths else reasons.get(guarded.of_conversation(event.conversation), "")
