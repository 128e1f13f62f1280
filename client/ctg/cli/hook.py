"""`ctg hook`. It runs before every tool call, so it loads as little as it can."""

import json
import os
import sys

import click

from ctg.hook import events
from ctg.hook.answer import answer

# Every agent blocks a call on this status, if stderr says why.
_BLOCK = 2


@click.command()
@click.option("--agent", type=click.Choice(["pi", "claude", "codex"]), default="claude", help="Whose event it is.")
def hook(agent: str) -> int:
    """Take one event of a connected agent from stdin, and answer it. `ctg connect` has agents run this."""
    if os.environ.get("CTG_WORKER"):
        return 0
    event = None
    try:
        event = events.parse(sys.stdin.buffer.read(), agent, os.environ.get("HOME", "/"))
        if said := answer(agent, event, os.environ):
            print(json.dumps(said))
    except Exception as error:
        # Whatever went wrong, no write may pass. Blocking anything else would trap the agent.
        print(f"ctg cannot handle this hook event: {str(error)[:300]}; run `ctg doctor`", file=sys.stderr)
        return _BLOCK if event is None or event.writes else 0
    return 0
