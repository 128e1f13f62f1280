"""The entry point. A command's module, and gRPC with it, is loaded only when that command runs."""

import contextlib
import importlib
import os
import signal
import sys
from typing import NamedTuple

import click

from ctgapi import __version__


class Entry(NamedTuple):
    module: str
    summary: str


SECTIONS = {
    "Everyday": {
        "run": Entry("run", "Run a command once the checkout is free"),
        "check": Entry("checks", "Run checks, bound to the exact source"),
        "status": Entry("checks", "Show this checkout: its checks, its holder, its panes"),
        "ps": Entry("panes", "List panes"),
        "logs": Entry("panes", "Print a pane's output or its screen"),
        "land": Entry("landing", "Combine, validate and promote branches or a request"),
        "delegate": Entry("requests", "Hand work to agents or commands"),
        "stop": Entry("work", "Stop work and everything that it started"),
        "review": Entry("requests", "Have fresh reviewers read a change"),
        "worktree": Entry("worktree", "Make, list and remove worktrees to work in"),
    },
    "Planning": {
        "plan": Entry("plan", "Plan a change, have it approved, and show that it is done"),
        "deliver": Entry("deliver", "Have an agent plan a task and deliver it under the gate"),
    },
    "Looking closer": {
        "wait": Entry("work", "Wait until work ends, or prints some text"),
        "show": Entry("work", "Show one piece of work, and what to do next"),
        "send": Entry("panes", "Type into a pane"),
        "attach": Entry("run", "Put a pane on this terminal"),
        "request": Entry("landing", "List requests, and act on one"),
        "takeover": Entry("takeover", "Carry a worker's conversation on yourself"),
        "diff": Entry("landing", "Show a candidate, or the combined change"),
        "restart": Entry("panes", "Stop a pane and start its command again"),
        "locks": Entry("workspace", "List who holds and who waits for each checkout"),
        "unlock": Entry("workspace", "Vouch that an unproven pane has ended"),
        "fingerprint": Entry("workspace", "Print the hash of this checkout's source"),
        "events": Entry("daemon", "Print the event log"),
    },
    "Tidying up": {
        "recover": Entry("disposal", "List what needs a decision"),
        "discard": Entry("disposal", "Give up isolated requests, and remove their worktrees"),
        "prune": Entry("disposal", "Remove leftover worktrees"),
    },
    "Setting up": {
        "init": Entry("checks", "Draft a .ctg.toml for this project"),
        "roles": Entry("requests", "List the roles that workers can have"),
        "connect": Entry("connect", "Connect pi, Claude Code or Codex to the daemon"),
        "hook": Entry("hook", "Take an event of a connected agent from stdin"),
        "mcp": Entry("requests", "Serve tools to an agent over stdio"),
        "doctor": Entry("setup", "Say what works on this machine"),
        "schema": Entry("setup", "Print the JSON Schema of a file that you write"),
        "completion": Entry("setup", "Print the completion script for a shell"),
        "daemon": Entry("daemon", "Start, stop, inspect or install the daemon"),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"ctg.cli.{COMMANDS[cmd_name].module}"), cmd_name)
        command.short_help = COMMANDS[cmd_name].summary
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            import difflib

            close = difflib.get_close_matches(args[0], COMMANDS, n=1)
            ctx.fail(f"there is no command `{args[0]}`" + (f"; did you mean `{close[0]}`?" if close else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(11), entry.summary) for name, entry in section.items()])


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="ctg", message="%(prog)s %(version)s")
@click.option("--json", "as_json", is_flag=True, help="Print JSON. Every command takes this too.")
def ctg(as_json: bool) -> None:
    """Let several people and coding agents work on one repository, and trust the result."""


def _run() -> int:
    try:
        return ctg.main(prog_name="ctg", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.UsageError as error:
        from ctg.cli.output import report_usage

        return report_usage(error)
    except click.Abort:
        return 128 + signal.SIGINT


def _is_a_shells_job() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp() and os.getsid(0) != os.getpid()
    return False


def main() -> None:
    # A closed standard descriptor would be taken by the next file opened, and read or written by mistake.
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r"))
    status = _run()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    if status == 128 + signal.SIGINT and _is_a_shells_job():
        # A shell breaks a loop only if its child dies of the interrupt. It shows the same status.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    # Tearing the interpreter down would add a fifth to a short command's time.
    os._exit(status)
