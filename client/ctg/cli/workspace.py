"""`ctg locks`, `ctg unlock` and `ctg fingerprint`."""

import sys

import click

from ctg.cli import describe, output
from ctg.cli.session import Session, pane_argument, with_session
from ctgapi.errors import REFUSED, CtgError
from ctgapi.v1.panes_pb2 import PaneState


@click.command()
@with_session()
def locks(session: Session) -> None:
    """List who holds each checkout and who waits for it, oldest first."""
    listing = session.client.claims()
    if session.as_json:
        return output.emit(listing)
    if not listing.claims:
        return output.say("No checkout is held.")
    rows = [
        [
            claim.id,
            output.text(claim.name),
            output.colored(output.word(claim, "state")),
            output.word(claim, "mode"),
            ", ".join(map(output.path, claim.checkouts)),
            output.text(claim.wait.summary or (f"inside {claim.inside_ids[0]}" if claim.inside_ids else "")),
        ]
        for claim in listing.claims
    ]
    return output.table(rows, ["ID", "NAME", "STATE", "MODE", "CHECKOUT", "DETAIL"])


@click.command()
@pane_argument
@with_session()
def unlock(session: Session, pane: str) -> int:
    """Vouch that nothing of an unproven pane still runs, and so free its checkout. Asks first, on a terminal."""
    found = session.client.show(pane)
    if found.state != PaneState.PANE_STATE_UNPROVEN:
        message = f"{describe.label(found)} is {output.word(found, 'state')}, and only an unproven pane can be unlocked"
        raise CtgError(REFUSED, message, f"`ctg stop {found.id}` ends a pane with a proof")
    lines = [f"{describe.label(found)} is unproven: {output.text(found.note)}"]
    lines += [f"  ended: {describe.processes(found.proof.leftovers)}"] if found.proof.leftovers else []
    lines += [f"  still alive: {describe.processes(found.proof.survivors)}"] if found.proof.survivors else []
    lines.append(f"Unlocking lets the next writer into {output.path(found.checkout or found.directory)}.")
    output.say("\n".join(lines), err=True)
    if not sys.stdin.isatty():
        raise CtgError(REFUSED, "unlocking needs a person's word", f"run `ctg unlock {found.id}` on a terminal")
    if not click.confirm("Are you sure that none of its processes can still write?", err=True):
        return 1
    unlocked = session.client.unlock(found.id)
    output.emit(unlocked) if session.as_json else output.say(f"{describe.label(unlocked)} has ended; proof: vouched")
    return 0


@click.command()
@with_session()
def fingerprint(session: Session) -> None:
    """Print the SHA-256 of this checkout's source: tracked files, and untracked ones that are not ignored."""
    with session.progress.during("reading the source"):
        reply = session.client.fingerprint()
    output.emit(reply) if session.as_json else output.say(reply.fingerprint)
