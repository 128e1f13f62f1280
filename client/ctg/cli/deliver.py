"""`ctg deliver`."""

import json
import os
import shutil
import threading
import time
from collections.abc import Sequence

import click

from ctg.calls import new_key
from ctg.cli import deliveries, describe, output, terminal
from ctg.cli.checks import SplitAtDashes
from ctg.cli.relay import Relay
from ctg.cli.session import SECONDS, Session, with_session
from ctg.client import Client
from ctg.connect import agents
from ctgapi import BUDGET_VARIABLE
from ctgapi.errors import INVALID, REFUSED, CtgError
from ctgapi.v1.delivery_pb2 import Delivery, Phase
from ctgapi.v1.panes_pb2 import Access, EndReason, Foreground, Pane, PaneState, Stream

_HANDSHAKE_SECONDS, _LOOK_INTERVAL_SECONDS = 30, 0.25
_BUDGET = click.IntRange(0, 1_000_000)
_HEADLESS = {
    "pi": ["--print"],
    "claude": ["--print", "--permission-mode", "acceptEdits", "--allowedTools", "Bash,mcp__ctg"],
    "codex": [
        *("exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "--config", "mcp_servers.ctg.required=true"),
        *("--config", 'mcp_servers.ctg.default_tools_approval_mode="approve"'),
    ],
}
_PROMPT = """Deliver the task below with the ctg tools. Nothing can be written until your plan is approved. Begin with \
delivery_design and the action `guide`. End with delivery_finish: `verified`, or `blocked` with what is in the way.

# Task

"""


def _connected(agent: str | None) -> str:
    usable = [name for name in agents.NAMES if shutil.which(name) and agents.connected_since(name, os.getcwd())]
    if agent in usable or (usable and not agent):
        return agent or usable[0]
    why = f"{agent} is not installed and connected" if agent else "no agent is connected"
    raise CtgError(REFUSED, f"{why}, so nothing would gate it", f"run `ctg connect {agent or 'AGENT'}`")


class _Watch:
    """Prints the delivery's events, and stops an agent whose hooks do not fire, since nothing would gate it."""

    def __init__(self, client: Client, pane: Pane, since: int, headless: bool, prints: bool) -> None:
        self.client, self.pane, self.since, self.prints = client, pane, since, prints
        # On a terminal, a person may first have the agent's own questions to answer.
        self.deadline = time.monotonic() + _HANDSHAKE_SECONDS if headless else float("inf")
        self.over = threading.Event()

    def look(self) -> None:
        # Events first: by then, a session knows the delivery that they are about.
        events = list(self.client.events(self.since)) if self.prints else []
        found = self.client.sessions(self.pane.id).sessions
        subjects = {self.pane.id, *(name for session in found for name in (session.id, session.delivery_id) if name)}
        for event in events:
            if event.subject_id in subjects:
                output.emit(event)
            self.since = event.number
        if not found and time.monotonic() > self.deadline:
            self.client.stop(self.pane.id)

    def run(self) -> None:
        while not self.over.wait(_LOOK_INTERVAL_SECONDS):
            try:
                self.look()
            except CtgError:
                continue  # The relay reports a daemon that stays away.


def _argv(agent: str, task: str, headless: bool, options: Sequence[str]) -> list[str]:
    # Its shared background server would run the conversation outside the pane.
    interactive = ["--disable", "daemon_auto_start"] if agent == "codex" else []
    return [agent, *(_HEADLESS[agent] if headless else interactive), *options, "--", _PROMPT + task]


def _handoff(client: Client, pane: Pane, agent: str) -> Delivery:
    """A delivery that its agent has left open is finished here, as blocked."""
    if not (found := client.sessions(pane.id).sessions):
        raise CtgError(REFUSED, f"no hook of {agent} fired in {describe.label(pane)}", agents.FIRST_RUN[agent])
    timed_out = pane.end_reason == EndReason.END_REASON_TIMED_OUT
    why = f"{agent} " + ("ran out of time" if timed_out else f"ended ({describe.outcome(pane)})")
    if not (delivery_id := found[-1].delivery_id):
        raise CtgError(REFUSED, f"{why} without a plan", f"see `ctg logs {pane.id}`")
    if (view := client.delivery(delivery_id)).next:
        form = {"status": "blocked", "review": "None", "launch": "None", "limitations": [f"{why} without a handoff"]}
        return client.plan("finish", form, expected_id=delivery_id).delivery
    return view


@click.command(cls=SplitAtDashes)
@click.argument("task", metavar='"TASK" [-- AGENT OPTIONS...]')
@click.option("--agent", type=click.Choice(agents.NAMES, case_sensitive=False), help="Default: the first connected.")
@click.option("--headless", is_flag=True, help="Run unattended, as it does without a terminal.")
@click.option(
    "--max-tools", type=_BUDGET, default=0, metavar="N", help="Tool calls, denied ones included; 0 is no limit."
)
@click.option("--max-seconds", type=SECONDS, metavar="S", help="Stop the agent after this long.")
@click.option("--max-repairs", type=_BUDGET, default=2, metavar="N", help="Times to send it on if it stops early (2).")
@with_session()
def deliver(
    session: Session,
    task: str,
    agent: str | None,
    headless: bool,
    max_seconds: float | None,
    argv: list[str],
    **budget: int,
) -> int:
    """Run a connected agent under the plan gate, until it hands the task over. Exit 0 only for `verified`."""
    if not task.strip():
        raise CtgError(INVALID, "the task is blank", "say what is to be delivered")
    # This fails outside a checkout, and on a broken .ctg.toml, before an agent is started for nothing.
    session.client.draft_project()
    agent = _connected(agent)
    headless = headless or session.as_json or not (terminal.in_foreground(0) and os.isatty(1))
    client = Client(environment={**os.environ, BUDGET_VARIABLE: json.dumps(budget)})
    since = max((event.number for event in client.events()), default=0) if session.as_json else 0
    size = None if headless else terminal.size()
    command = _argv(agent, task, headless, argv)
    pane = client.start(
        command,
        access=Access.ACCESS_UNLOCKED,
        terminal=size,
        timeout_seconds=max_seconds,
        foreground=Foreground(has_terminal=not headless),
        request_key=(key := new_key()),
    )
    session.progress.note(f"{agent} is delivering in {pane.id}")
    watch, relay = _Watch(client, pane, since, headless, session.as_json), Relay(session, key, not headless)
    relay.descriptors[Stream.STREAM_STDOUT] = 2 if session.as_json else 1
    (watcher := threading.Thread(target=watch.run, daemon=True)).start()
    result = relay.run(lambda: pane)
    if result.detached:
        session.progress.note(f"it goes on in {pane.id}; `ctg attach {pane.id}` returns to it")
        return 1
    if (ended := client.stop(pane.id)).state != PaneState.PANE_STATE_ENDED:
        raise CtgError(REFUSED, f"{describe.label(ended)} may still be running", f"see `ctg show {pane.id}`")
    watch.over.set()
    watcher.join()
    view = _handoff(client, ended, agent)
    watch.look()
    output.emit(delivery=output.plain_data(view)) if session.as_json else deliveries.details(view)
    return 128 + result.signal if result.signal else int(view.phase != Phase.PHASE_VERIFIED)
