"""The tools that run commands and checks, and wait."""

import re
import time
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from ctg.cli.output import plain_data, word
from ctg.client import Client
from ctg.mcp import requests
from ctg.mcp.toolbox import MAX_TEXT_LENGTH, PATIENCE_SECONDS, Arguments, Json, call, tool
from ctgapi.errors import TIMEOUT, CtgError
from ctgapi.v1.checks_pb2 import Check
from ctgapi.v1.panes_pb2 import Access, Output, OutputFormat, Pane, PaneKind

_PANE_ID = re.compile(r"p[0-9]+")
_MAX_PATHS = 20


def _output(client: Client, pane_id: str, limit: int) -> str:
    kept, total = b"", 0
    for item in client.follow(pane_id, OutputFormat.OUTPUT_FORMAT_PLAIN, existing_only=True):
        if isinstance(item, Output):
            kept, total = (kept + item.data)[-limit:], total + len(item.data) + item.gap_bytes
    left_out = f"[{total - len(kept)} earlier bytes left out]\n" if total > len(kept) else ""
    return left_out + kept.decode(errors="replace")


def _settled(client: Client, pane_id: str, seconds: float) -> Pane:
    try:
        return client.wait(pane_id, seconds) if seconds > 0 else client.show(pane_id)
    except CtgError as error:
        if error.kind != TIMEOUT:
            raise
    return client.show(pane_id)


def _verdict(check: Check) -> Json:
    if not check.outcome:
        return {}
    paths = plain_data(check)["changedPaths"][:_MAX_PATHS]
    return {"passed": check.passed, "cause": check.cause, "changedPaths": paths, "reused": check.reused or None}


def _describe(client: Client, pane: Pane, limit: int = MAX_TEXT_LENGTH) -> Json:
    state = word(pane, "state")
    view: Json = {"id": pane.id, "name": pane.name, "state": state, "exitCode": plain_data(pane)["exitCode"]}
    view |= {"endReason": word(pane, "end_reason"), "waiting": pane.wait.summary, "note": pane.note}
    if pane.kind == PaneKind.PANE_KIND_CHECK:
        view |= _verdict(client.check_result(pane.id))
    view["output"] = _output(client, pane.id, limit)
    following = {"ended": "", "unproven": "tell the user: only a person can free its checkout"}
    return view | {"next": following.get(state, call("wait", id=pane.id))}


def checked(client: Client, started: Sequence[Check]) -> Json:
    """`passed` is there only once every check has a verdict."""
    deadline, views = time.monotonic() + PATIENCE_SECONDS, []
    for check in started:
        if check.outcome:
            views.append({"id": check.id, "name": check.name} | _verdict(check))
            continue
        view = _describe(
            client, _settled(client, check.id, deadline - time.monotonic()), MAX_TEXT_LENGTH // len(started)
        )
        views.append(view | ({"output": ""} if view.get("passed") else {}))
    pending = [view["next"] for view in views if "passed" not in view]
    return {"checks": views} | ({"next": pending[0]} if pending else {"passed": all(view["passed"] for view in views)})


class Run(Arguments):
    argv: list[str] = Field(min_length=1)
    """There is no shell; use ["sh", "-c", "..."] for one."""
    access: Literal["write", "read", "unlocked"] = "write"
    """`write` waits for the checkout and holds it. `read` cannot change it. `unlocked` suits a server."""
    name: str = ""
    timeout_seconds: float | None = None
    wait_seconds: float = Field(default=10, ge=0, le=PATIENCE_SECONDS)


class Named(Arguments):
    id: str


class Wait(Named):
    seconds: float = Field(default=PATIENCE_SECONDS, gt=0, le=PATIENCE_SECONDS)


class RunCheck(Arguments):
    names: list[str] = []
    """Checks of .ctg.toml. With neither names nor argv, all of them."""
    argv: list[str] = []
    if_stale: bool = False


@tool(Run)
def run_pane(client: Client, asked: Run) -> Json:
    """Run a command under supervision. It goes on after this call returns; its id is the handle."""
    access = Access.Value(f"ACCESS_{asked.access.upper()}")
    pane = client.start(asked.argv, name=asked.name, access=access, timeout_seconds=asked.timeout_seconds)
    return _describe(client, _settled(client, pane.id, asked.wait_seconds))


@tool(Named, read_only=True)
def read_pane(client: Client, asked: Named) -> Json:
    """Read the state and the end of the output of a command, a check or a worker."""
    return _describe(client, client.show(asked.id))


@tool(Named)
def stop_pane(client: Client, asked: Named) -> Json:
    """Stop a pane and everything that it started. `ended` means that every process is proved gone."""
    return _describe(client, client.stop(asked.id))


@tool(RunCheck)
def run_check(client: Client, asked: RunCheck) -> Json:
    """Run the project's checks, or a command as one. A pass counts only for the exact source that it ran on."""
    return checked(client, client.start_checks(asked.names, asked.argv, if_stale=asked.if_stale))


@tool(Wait, read_only=True)
def wait(client: Client, asked: Wait) -> Json:
    """Wait for a pane (such as p7) or a request. If it is not done in time, `next` says to wait again."""
    if _PANE_ID.fullmatch(asked.id):
        return _describe(client, _settled(client, asked.id, asked.seconds))
    return requests.describe(requests.settled(client, client.request(asked.id), asked.seconds))


TOOLS = [run_pane, read_pane, stop_pane, run_check, wait]
