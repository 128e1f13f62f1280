"""`ctg connect`."""

import os
from pathlib import Path

import click

from ctg.cli import output
from ctg.cli.session import Session, with_session
from ctg.connect import agents, files


@click.command()
@click.argument("agent", type=click.Choice(agents.NAMES, case_sensitive=False))
@click.option("--project", is_flag=True, help="Edit this checkout's settings for the agent, not your own.")
@click.option("--remove", is_flag=True, help="Take back what this added.")
@with_session()
def connect(session: Session, agent: str, project: bool, remove: bool) -> None:
    """Register `ctg mcp`, `ctg hook` and a short skill with an agent. Your other settings are kept."""
    top = Path(os.fsdecode(session.client.draft_project().path)).parent if project else None
    receipts = Path(session.client.home.config_directory, "connected")
    changed = files.change(agents.edits_for(agent, top), remove, receipts)
    if session.as_json:
        return output.emit(agent=agent, connected=not remove, changed=[str(edit.path) for edit in changed])
    for edit in changed:
        output.say(f"{'Removed from' if remove else 'Added to'} {output.path(os.fsencode(edit.path))}:")
        for line in edit.shown.split("\n"):
            output.say(f"  {output.text(line)}")
    if not changed:
        return output.say(f"{agent} is {'not' if remove else 'already'} connected{' in this project' * project}.")
    return None if remove else output.say(f"Now {agents.FIRST_RUN[agent]}. `ctg doctor` tells whether the hooks fire.")
