"""`ctg check`, `ctg status` and `ctg init`."""

import os
import sys
from typing import Any

import click

from ctg.calls import new_key
from ctg.cli import deliveries, describe, output, streams
from ctg.cli.session import SECONDS, Session, with_session
from ctgapi.errors import REFUSED, CtgError
from ctgapi.v1.checks_pb2 import Check, CheckStatus, DraftProjectResponse
from ctgapi.v1.panes_pb2 import PaneState, Stream


class SplitAtDashes(click.Command):
    """Gives what follows `--` to the callback as `argv`, apart from the other arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        if cut == len(args) - 1 and not ctx.resilient_parsing:
            ctx.fail("no command follows `--`")
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["argv"] = args[cut + 1 :]
        return rest


def _complete_check(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from ctg.client import Client

    try:
        drafted = Client(auto_start=False).draft_project()
    except CtgError:
        return []
    return [name for name in drafted.check_names if drafted.exists and name.startswith(typed)]


@click.command(cls=SplitAtDashes)
@click.option("--if-stale", is_flag=True, help="Reuse a result that is fresh.")
@click.option("--copy", is_flag=True, help="Run on a snapshot of the source as it is now, and hold nothing.")
@click.option("--timeout", type=SECONDS, metavar="S", help="Seconds for each check, in place of its own limit.")
@click.argument("names", nargs=-1, metavar="[NAME... | -- CMD...]", shell_complete=_complete_check)
@with_session()
def check(
    session: Session, if_stale: bool, copy: bool, timeout: float | None, names: tuple[str, ...], argv: list[str]
) -> int:
    """Run the named checks, all those of .ctg.toml, or a command as a check. `all` is every check of the plan.

    A check passes if it exits 0 in time and no source file changed while it ran. Exit 1 unless all pass.
    """
    from ctg.cli.relay import Relay

    client, key = session.client, new_key()
    with session.progress.during("preparing a copy of the source" if copy else "reading the source"):
        started = client.start_checks(
            names,
            argv,
            if_stale=if_stale,
            copy=copy,
            timeout_seconds=timeout,
            request_key=key,
            stdout_pipe=streams.pipe_inode(1),
            merge_stderr=streams.outputs_are_one(),
        )
    results: list[Check] = []
    for result in started:
        if not result.outcome:
            relay = Relay(session, key, forward_broken_pipe=False)
            if session.as_json:
                relay.descriptors[Stream.STREAM_STDOUT] = 2
            relayed = relay.run(lambda pane_id=result.id: client.show(pane_id))  # type: ignore[misc]
            if relayed.signal:
                return 128 + relayed.signal
            assert relayed.pane
            if relayed.pane.proof.leftovers or relayed.pane.state == PaneState.PANE_STATE_UNPROVEN:
                for remark in describe.remarks(relayed.pane):
                    session.progress.note(remark)
            result = client.check_result(result.id)
        results.append(result)
        if not session.as_json and result.outcome:
            describe.check_verdict(result)
        if result.passed and not result.definition_digest:
            session.progress.note(f"{result.name} ran over its own time limit, so this pass does not make it fresh")
    passed = all(result.passed for result in results)
    if session.as_json:
        output.emit(passed=passed, checks=[output.plain_data(result) for result in results])
    return 0 if passed else 1


@click.command()
@with_session()
def status(session: Session) -> None:
    """Show this checkout: whether each check's result holds for the present source, and what is running."""
    with session.progress.during("reading the source"):
        found = session.client.status()
    connected = session.client.sessions().sessions
    if session.as_json:
        return output.emit(found, sessions=list(map(output.plain_data, connected)))
    if found.HasField("checkout"):
        holders = [f"{c.id} ({output.text(c.name)})" for c in found.claims if output.word(c, "state") != "waiting"]
        waiting = len(found.claims) - len(holders)
        hold = f"held by {', '.join(holders)}" if holders else "free"
        output.say(f"{output.path(found.checkout)}: {hold}" + (f", {waiting} waiting" if waiting else ""))
        output.say(f"source {found.fingerprint[:12]}\n")
        if found.checks:
            output.table([_check_row(entry) for entry in found.checks], ["CHECK", "RESULT", "DETAIL"])
        else:
            output.say("No checks. `ctg init` drafts some.")
    if found.HasField("delivery"):
        output.say()
        deliveries.brief(found.delivery)
    if found.panes:
        output.say()
        describe.pane_table(found.panes, with_checkout=False)
    if connected:
        describe.session_table(connected, after_a_gap=True)
    for note in found.notes:
        output.say(f"note: {output.text(note)}")
    return None


def _check_row(entry: CheckStatus) -> list[Any]:
    freshness, run = output.word(entry, "freshness"), entry.run
    again = f"ctg check {'-- ' if run.ad_hoc else ''}{entry.name}"
    detail = {
        "fresh": f"{run.id} passed on this source",
        "stale": f"{run.id} passed before a change; run `{again}`",
        "failed": f"{run.cause}; see `ctg logs {run.id}`",
    }.get(freshness, f"run `{again}`")
    return [output.text(entry.name), output.colored(freshness), output.text(detail)]


def _confirm(session: Session, drafted: DraftProjectResponse) -> None:
    refusal = "the earlier .ctg.toml still applies"
    if not sys.stdin.isatty():
        hint = "a person may accept this by running `ctg init` on a terminal"
        raise CtgError(REFUSED, f"{refusal}, because this one is weaker", hint, list(drafted.weakenings))
    for weakening in drafted.weakenings:
        output.say(f"  {output.text(weakening)}", err=True)
    if not click.confirm("Let the weaker .ctg.toml apply?", err=True):
        raise CtgError(REFUSED, refusal, "restore the file, or run `ctg init` again")
    session.client.confirm_project(drafted.weakening_digest)
    drafted.ClearField("weakenings")


@click.command()
@with_session()
def init(session: Session) -> None:
    """Draft a .ctg.toml from the project's usual commands. An existing one is validated and left as it is.

    If it has become weaker in its required checks or its gate, this asks whether that should apply.
    """
    drafted = session.client.draft_project()
    if drafted.weakenings:
        _confirm(session, drafted)
    if not drafted.exists:
        with open(os.fsdecode(drafted.path), "x") as file:
            file.write(drafted.text)
    if session.as_json:
        return output.emit(drafted)
    names = output.text(", ".join(drafted.check_names))
    if drafted.exists:
        return output.say(f"{output.path(drafted.path)} exists and is valid. Checks: {names or 'none'}.")
    output.say(f"Wrote {output.path(drafted.path)}:\n\n{drafted.text}")
    return output.say("Look it over, then run `ctg check`." if names else "No test command was found; add yours.")
