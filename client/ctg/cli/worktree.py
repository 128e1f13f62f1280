"""`ctg worktree`."""

import os
import re
import sys

import click

from ctg.cli import output, terminal
from ctg.cli.checks import SplitAtDashes
from ctg.cli.output import colored, say, text
from ctg.cli.session import Session, with_session
from ctg.client import Client
from ctgapi.errors import CtgError
from ctgapi.v1.worktrees_pb2 import Worktree


def _complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    try:
        return [found.name for found in Client(auto_start=False).worktrees().worktrees if found.name.startswith(typed)]
    except CtgError:
        return []


name_argument = click.argument("name", shell_complete=_complete)


@click.group()
def worktree() -> None:
    """Work in prepared worktrees, each on a branch of its own."""


@worktree.command(cls=SplitAtDashes)
@click.argument("name", metavar="NAME [-- CMD...]")
@click.option("--base", default="", metavar="REF", help="Start from this, in place of HEAD.")
@click.option("-d", "--detach", is_flag=True, help="Start the command in the background; with none, start no shell.")
@with_session(stands_for_command=True)
def new(session: Session, name: str, base: str, detach: bool, argv: list[str]) -> int:
    """Make a worktree on a new branch NAME, and attach CMD or your shell in it. Off a terminal, print its path."""
    from ctg.cli.run import run_command

    with session.progress.during(f"preparing {name}"):
        made = session.client.create_worktree(name, base)
    path = os.fsdecode(made.path)
    if not argv and (detach or session.as_json or not (terminal.in_foreground(0) and sys.stdout.isatty())):
        output.emit(made) if session.as_json else _print_path(made)
        return 0
    session.progress.note(f"{name} is at {path}, with CTG_PORT={made.port}")
    os.chdir(path)
    os.environ["PWD"] = path
    return run_command(
        session,
        argv or [os.environ.get("SHELL") or "sh"],
        access="unlocked",
        detach=detach,
        name="" if re.fullmatch("p[0-9]+", name) else name,
    )


def _print_path(found: Worktree) -> None:
    if sys.stdout.isatty():
        say(text(found.path))
    else:
        sys.stdout.buffer.write(found.path + b"\n")


@worktree.command()
@name_argument
@with_session()
def path(session: Session, name: str) -> None:
    """Print a worktree's path, as in `cd "$(ctg worktree path NAME)"`."""
    found = session.client.worktree(name)
    output.emit(found) if session.as_json else _print_path(found)


@worktree.command("list")
@with_session()
def list_worktrees(session: Session) -> None:
    """List this repository's worktrees: commits ahead, uncommitted files, panes, port, and check freshness."""
    with session.progress.during("reading the worktrees"):
        listing = session.client.worktrees()
    if session.as_json:
        return output.emit(listing)
    if not listing.worktrees:
        return say("No worktrees. `ctg worktree new NAME` makes one.")
    rows = [
        [
            text(found.name),
            text(found.branch) or "-",
            str(found.commits_ahead),
            str(found.dirty_files),
            " ".join(pane.id for pane in found.panes) or "-",
            str(found.port),
            text(found.error)
            or ", ".join(f"{text(c.name)} {colored(output.word(c, 'freshness'))}" for c in found.checks)
            or "-",
        ]
        for found in listing.worktrees
    ]
    return output.table(rows, ["NAME", "BRANCH", "AHEAD", "DIRTY", "PANES", "PORT", "CHECKS"])


@worktree.command()
@name_argument
@click.option("--keep-branch", is_flag=True, help="Leave its branch, with any commits that have not landed.")
@with_session()
def rm(session: Session, name: str, keep_branch: bool) -> None:
    """Stop a worktree's panes, and remove it and its branch. Refuses if any work would be lost."""
    with session.progress.during(f"removing {name}"):
        session.client.remove_worktree(name, keep_branch)
    output.emit(removed=True) if session.as_json else say(f"Removed {text(name)}.")
