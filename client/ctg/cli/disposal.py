"""`ctg recover`, `ctg discard` and `ctg prune`."""

import sys
from collections.abc import Sequence

import click

from ctg.cli import describe, output, reports
from ctg.cli.output import say, text
from ctg.cli.session import Session, with_session
from ctgapi.errors import REFUSED, CtgError
from ctgapi.v1.panes_pb2 import PaneState
from ctgapi.v1.requests_pb2 import Removal


@click.command()
@with_session()
def recover(session: Session) -> None:
    """List the work that needs a decision. The daemon has taken up everything else by itself."""
    requests = [r for r in session.client.requests().requests if reports.state(r) == "needs attention"]
    panes = [pane for pane in session.client.panes().panes if pane.state == PaneState.PANE_STATE_UNPROVEN]
    if session.as_json:
        return output.emit(requests=list(map(output.plain_data, requests)), panes=list(map(output.plain_data, panes)))
    for request in requests:
        say(f"{request.id} in {output.path(request.checkout)}")
        reports.outlook(request, indent="  ")
    for pane in panes:
        say(f"{describe.label(pane)} is unproven: {text(pane.note)}\n  next: {pane.next}")
    return None if requests or panes else say("Nothing needs a decision.")


def _describe(removal: Removal) -> None:
    branch = f" on {text(removal.branch)}" if removal.branch else ""
    say(f"{output.path(removal.path)}{branch} at {removal.tip[:12] or 'no commit'}", err=True)
    commits = [output.count(removal.unmerged_commits, "unmerged commit")] if removal.unmerged_commits else []
    groups = {
        "belongs to": [removal.unfinished_request] if removal.unfinished_request else [],
        "saved first": [*commits, *removal.changes],
        click.style("deleted for good", fg="red"): list(removal.losses),
        click.style("cannot be removed", fg="red"): list(removal.obstacles),
    }
    for label, lines in groups.items():
        for line in lines:
            say(f"  {label}: {text(line)}", err=True)


def _agrees(question: str) -> bool:
    return click.confirm(question, err=True)


def _carry_out(session: Session, request_ids: Sequence[str], removals: Sequence[Removal]) -> None:
    with session.progress.during("removing worktrees"):
        refs = session.client.discard(request_ids, removals)
    if session.as_json:
        return output.emit(removals=list(map(output.plain_data, removals)), removed=True, rescueRefs=refs)
    for ref in refs:
        say(f"saved as {text(ref)}")
    return say(f"Removed {output.count(len(removals), 'worktree')}.")


@click.command()
@click.argument("request_ids", nargs=-1, required=True, metavar="ID...")
@with_session()
def discard(session: Session, request_ids: tuple[str, ...]) -> int:
    """Give isolated requests up and remove their worktrees. Asks first, on a terminal.

    Commits and unignored changes are saved under refs/ctg/rescue/.
    """
    removals = session.client.survey(request_ids)
    for removal in removals:
        _describe(removal)
    if any(removal.obstacles for removal in removals):
        raise CtgError(REFUSED, "a worktree cannot be removed", "clear what is named above, and run this again")
    if not sys.stdin.isatty():
        raise CtgError(
            REFUSED, "discarding needs a person's word", f"run `ctg discard {' '.join(request_ids)}` on a terminal"
        )
    if not _agrees(f"Discard {text(', '.join(request_ids))}?"):
        return 1
    _carry_out(session, request_ids, removals)
    return 0


@click.command()
@with_session()
def prune(session: Session) -> None:
    """Remove this repository's leftover worktrees. Asks first; without a terminal it only reports.

    One question covers those that hold nothing unmerged. Each other one, or its request, gets a question of its own.
    """
    found = session.client.survey()
    if not found or not sys.stdin.isatty():
        for removal in found:
            _describe(removal)
        if session.as_json:
            return output.emit(removals=list(map(output.plain_data, found)), removed=False, rescueRefs=[])
        return say("Nothing was removed; run this on a terminal." if found else "There are no leftover worktrees.")
    spent = [
        r for r in found if not (r.unfinished_request or r.unmerged_commits or r.changes or r.losses or r.obstacles)
    ]
    questions = [(spent, "Remove these? They hold nothing unmerged.", "")] if spent else []
    questions += [([r], "Remove it all the same?", "") for r in found if r not in spent and not r.unfinished_request]
    for request_id in dict.fromkeys(filter(None, (removal.unfinished_request for removal in found))):
        owned = [removal for removal in found if removal.unfinished_request == request_id]
        questions.append((owned, f"Discard the unfinished request {request_id}?", request_id))
    chosen, request_ids = list[Removal](), list[str]()
    for removals, question, request_id in questions:
        for removal in removals:
            _describe(removal)
        if not any(removal.obstacles for removal in removals) and _agrees(question):
            chosen += removals
            request_ids += filter(None, [request_id])
    return _carry_out(session, request_ids, chosen)
