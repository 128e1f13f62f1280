"""`ctg land`, `ctg request` and `ctg diff`."""

import sys
from typing import Any

import click

from ctg.cli import output, reports
from ctg.cli.requests import follow, show_request, warn, went_well
from ctg.cli.session import Session, with_session
from ctgapi.errors import REFUSED, CtgError, wire_text
from ctgapi.v1.requests_pb2 import Action, GenerationStatus, Promotion, Request

_HISTORY_SHOWN = 200
_DIFF_COLORS = {"+": "green", "-": "red", "@": "cyan"}
request_argument = click.argument("request_id", metavar="ID")
keep_edits_option = click.option("--keep-edits", is_flag=True, help="Allow uncommitted changes that do not overlap.")


def _act(session: Session, request_id: str, action: Action.ValueType, **fields: Any) -> Request:
    """Act on the generation and the tip that are current now, and follow the work that this sets off."""
    seen = session.client.request(request_id)
    live = [g for g in seen.generations[-1:] if g.status != GenerationStatus.GENERATION_STATUS_SUPERSEDED]
    if live:
        fields |= {"generation": live[0].number, "expected_tip": live[0].tip}
    # What concerns only the generation does not wait for workers that are still at their tasks.
    brief = action in (Action.ACTION_STAGE, Action.ACTION_RESOLVE, Action.ACTION_REJECT, Action.ACTION_REFRESH)
    return follow(session, session.client.act(seen.id, action, **fields), rests=_generation_rests if brief else None)


def _generation_rests(request: Request) -> bool:
    return not any(g.status == GenerationStatus.GENERATION_STATUS_STAGING for g in request.generations)


def _stopped(session: Session, request: Request, verb: str) -> int:
    """Show where it stands, and end with why it went no further."""
    show_request(session, request, with_outlook=False)
    message, *details = request.note.split("\n")
    output.report(
        CtgError(
            REFUSED,
            f"cannot {verb} {request.id}: {message}",
            reports.advice(request),
            [*map(str.strip, details), *request.blockers],
        ),
        False,
    )
    return 1


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="ID | BRANCH...")
@click.option("--skip", multiple=True, metavar="TASK", help="Leave this task or branch out. May be repeated.")
@click.option("--no-promote", is_flag=True, help="Stop after validation.")
@keep_edits_option
@click.option("--branch", default="", metavar="NAME", help="Leave the result on this new branch, for a pull request.")
@click.option("--squash", is_flag=True, help="Make the result one commit.")
@click.option("--allow-suite-change", is_flag=True, help="Let the branches change the suite's definition.")
@with_session()
def land(
    session: Session,
    names: tuple[str, ...],
    skip: tuple[str, ...],
    no_promote: bool,
    keep_edits: bool,
    branch: str,
    squash: bool,
    allow_suite_change: bool,
) -> int:
    """Combine branches, or a request's tasks, off to the side; validate the result; and move your branch to it.

    It stops at the first conflict or failure, says what to do, and goes on when run again. It never pushes.
    """
    how = Promotion(keep_edits=keep_edits, branch=wire_text(branch), squash=squash)
    options = {"skip": map(wire_text, skip), "no_promote": no_promote, "promotion": how}
    found = session.client.land(names, allow_suite_change=allow_suite_change, **options)
    warn(session, found)
    found = follow(session, found)
    reached = [output.word(generation, "status") for generation in found.generations[-1:]]
    if (
        reports.state(found) == "completed"
        or reached == ["promoted"]
        or (no_promote and reached == ["ready"] and went_well(found))
    ):
        show_request(session, found)
        return 0
    if reports.state(found) == "aborted":
        raise CtgError(REFUSED, f"{found.id} was aborted, or replaced by a later landing", "see `ctg request list -a`")
    return _stopped(session, found, "land")


@click.group()
def request() -> None:
    """List requests, and act on one."""


@request.command("list")
@click.option("-a", "--all", "with_finished", is_flag=True, help=f"Add the latest {_HISTORY_SHOWN} finished ones.")
@with_session()
def list_requests(session: Session, with_finished: bool) -> None:
    """List the requests of every checkout."""
    listing = session.client.requests(finished_limit=_HISTORY_SHOWN if with_finished else 0)
    if session.as_json:
        output.emit(listing)
    elif listing.requests:
        reports.request_table(listing.requests)
    else:
        output.say(
            "No requests." if with_finished else "No open requests. `ctg request list -a` lists finished ones too."
        )


def _action(name: str, summary: str, *parameters: Any) -> None:
    action = Action.Value(f"ACTION_{name.upper()}")

    @with_session()
    def run(
        session: Session,
        request_id: str,
        task: str | None = None,
        instruction: str | None = None,
        keep_edits: bool = False,
    ) -> int:
        fields = {"task": wire_text(task or ""), "instruction": wire_text(instruction or "")}
        found = _act(session, request_id, action, **fields, promotion=Promotion(keep_edits=keep_edits))
        if _failed(found, name, task or ""):
            return _stopped(session, found, name)
        show_request(session, found)
        return 0

    for parameter in reversed((request_argument, *parameters)):
        run = parameter(run)
    request.command(name, help=summary)(run)


def _failed(found: Request, action: str, task_id: str) -> bool:
    if action in ("revise", "resume", "advance"):
        return not went_well(found, task_id)
    if action == "cleanup":
        return bool(found.blockers)
    return action not in ("reject", "release", "abort", "refresh") and any(g.cause for g in found.generations[-1:])


_TASK, _ANY_TASK = click.argument("task"), click.argument("task", required=False)
_action("stage", "Merge a ready candidate into the live generation.", _ANY_TASK)
_action("resolve", "Go on with a stage whose conflicts you have resolved and added.")
_action("reject", "Leave a task out, with all that depends on it.", _ANY_TASK)
_action("revise", "Give a task's worker a further instruction.", _TASK, click.argument("instruction"))
_action("advance", "Start the tasks that were waiting for what is staged.")
_action("validate", "Run the suite, the final checks and the final judgment on the combined work.")
_action("correct", "Record the one commit that you made after a failed validation.")
_action("refresh", "Start over on the branch's present commit.")
_action("promote", "Move your branch to the validated commit, and clean up.", keep_edits_option)
_action("reconcile", "Finish a promotion that was cut short.")
_action("release", "Remove the clean worktrees of rejected tasks and superseded generations.", _ANY_TASK)
_action("cleanup", "Remove the worktrees of promoted work.")
_action(
    "resume",
    "Retry a task that needs attention, or check what its worktree holds now.",
    _ANY_TASK,
    click.argument("instruction", required=False),
)
_action("abort", "Stop it for good. Worktrees that hold work stay.")


@click.command()
@request_argument
@click.argument("task", required=False)
@with_session()
def diff(session: Session, request_id: str, task: str | None) -> None:
    """Show a task's candidate, or the combined change. With nothing staged, show every candidate."""
    reply = session.client.diff(request_id, task or "")
    if session.as_json:
        return output.emit(reply)
    for part in reply.parts:
        session.progress.note(f"{part.name}: {part.base[:12]}..{part.tip[:12]}")
        if not sys.stdout.isatty():
            sys.stdout.buffer.write(part.patch)
            sys.stdout.buffer.flush()
            continue
        for line in part.patch.split(b"\n")[:-1]:
            shown = output.text(line.expandtabs())
            output.say(click.style(shown, fg=_DIFF_COLORS.get(shown[:1]), bold=shown.startswith("diff ") or None))
    return None
