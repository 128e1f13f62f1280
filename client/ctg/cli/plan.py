"""`ctg plan`."""

import json
import os
import time
from collections.abc import Callable
from typing import Any, BinaryIO

import click

from ctg.cli import deliveries, output
from ctg.cli.output import say, text
from ctg.cli.requests import follow
from ctg.cli.session import Session, with_session
from ctgapi import MAX_DOCUMENT_BYTES
from ctgapi.errors import INVALID, REFUSED, CtgError, wire_text
from ctgapi.v1.delivery_pb2 import ActOnDeliveryResponse, Delivery

Command = Callable[..., int | None]
file_argument = click.argument("file", type=click.File("rb"))
id_argument = click.argument("delivery_id", metavar="[ID]", default="")


class InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=InOrder)
def plan() -> None:
    """Plan a change, have it approved, and show that it is done. Begin with `ctg plan guide`."""


def _mutation(function: Command) -> Command:
    revision = click.IntRange(1, (1 << 32) - 1)
    function = with_session()(function)
    function = click.option(
        "--id", "expected_id", default="", metavar="ID", help="Refuse unless this is the delivery."
    )(function)
    return click.option("--revision", "expected_revision", type=revision, help="Refuse unless this is the revision.")(
        function
    )


def _act(session: Session, action: str, file: BinaryIO | None = None, **fields: Any) -> ActOnDeliveryResponse:
    fields = {name: wire_text(value) if isinstance(value, str) else value for name, value in fields.items()}
    document = file.read(MAX_DOCUMENT_BYTES + 1) if file else b""
    if file and not document:
        raise CtgError(INVALID, f"{file.name} is empty", "`ctg plan guide` has an example")
    with session.progress.during(
        "reading the source" + ", and asking the advisor if there is one" * (action == "inspect")
    ):
        return session.client.plan(action, document, **fields)


def _show(session: Session, view: Delivery) -> None:
    if session.as_json:
        return output.emit(view)
    deliveries.heading(view)
    return deliveries.outlook(view)


@plan.command()
@with_session()
def guide(session: Session) -> None:
    """Print the steps, with an example of each file."""
    guide = session.client.plan_guide()
    output.emit(text=guide) if session.as_json else say(guide.rstrip())


@plan.command()
@file_argument
@_mutation
def new(session: Session, file: BinaryIO, **fields: Any) -> None:
    """Start a delivery. While one is open, this revises it."""
    _show(session, _act(session, "new", file, **fields).delivery)


@plan.command()
@file_argument
@click.option("--reason", "words", required=True, metavar="R", help="What you found that changes the plan.")
@_mutation
def revise(session: Session, file: BinaryIO, **fields: Any) -> None:
    """Change the keys that FILE gives, and lock the work again."""
    _show(session, _act(session, "revise", file, **fields).delivery)


@plan.command()
@_mutation
def validate(session: Session, **fields: Any) -> int:
    """List what the design lacks. Exit 1 if anything. It withdraws an approval."""
    _show(session, view := _act(session, "validate", **fields).delivery)
    return int(bool(view.findings))


@plan.command()
@_mutation
def inspect(session: Session, **fields: Any) -> None:
    """Capture the validated plan for its review."""
    reply = _act(session, "inspect", **fields)
    if session.as_json:
        return output.emit(reply.delivery, plan=json.loads(reply.plan_json), advice=output.plain_data(reply.advice))
    for line in reply.plan_json.split("\n"):
        say(text(line))
    deliveries.advice(reply.advice)
    say(f"captureId: {reply.delivery.capture_id}")
    return _show(session, reply.delivery)


def _review_command(stage: str, summary: str) -> None:
    @plan.command(f"{stage}-review", help=f"{summary} Exit 1 if it leaves a blocker open.")
    @click.argument("file", type=click.File("rb"), required=False)
    @click.option("--independent", is_flag=True, help="Have a fresh reviewer judge it. FILE may then be left out.")
    @_mutation
    def review(session: Session, file: BinaryIO | None, independent: bool, **fields: Any) -> int:
        if not (file or independent):
            raise CtgError(INVALID, "no review is given", "name its file, or add `--independent`")
        view = _act(session, f"{stage}-review", file, independent=independent, **fields).delivery
        if reviewer_id := view.reviewer_id:
            request = follow(session, session.client.request(reviewer_id))
            view = session.client.delivery(view.id, await_reviewer=True)
            if all(receipt.reviewer_id != reviewer_id for receipt in view.reviews) and not view.blockers:
                why = request.tasks[0].cause or "the plan or the source changed meanwhile"
                raise CtgError(REFUSED, f"{reviewer_id} gave no verdict that counts: {why}", f"run `{view.next}`")
        _show(session, view)
        return int(any(blocker.review == stage for blocker in view.blockers))


_review_command("design", "Record a review of the inspected plan.")


@plan.command()
@_mutation
def approve(session: Session, **fields: Any) -> None:
    """Unlock the work, for this revision and this source."""
    _show(session, _act(session, "approve", **fields).delivery)


@plan.command()
@click.argument("step")
@click.argument("step_status", metavar="STATUS")
@click.option("--note", "words", default="", metavar="TEXT", help="Kept with the step.")
@_mutation
def progress(session: Session, **fields: Any) -> None:
    """Mark a step active, done, failed or pending."""
    _show(session, _act(session, "progress", **fields).delivery)


@plan.command()
@_mutation
def diff(session: Session, **fields: Any) -> None:
    """Capture the whole change for the final review."""
    reply = _act(session, "diff", **fields)
    patch, path = reply.patch.decode(errors="replace"), os.fsdecode(reply.path)
    if session.as_json:
        return output.emit(
            reply.delivery, patch=patch, truncated=reply.truncated, path=path, limitation=reply.limitation
        )
    for line in patch.removesuffix("\n").split("\n") if patch else ():
        say(text(line.expandtabs()))
    if reply.truncated:
        say(f"... all of it is in {text(path)}")
    if reply.limitation:
        say(f"note: {text(reply.limitation)}")
    say(f"captureId: {reply.delivery.capture_id}")
    return _show(session, reply.delivery)


_review_command("final", "Record a review of the captured change.")


@plan.command()
@file_argument
@_mutation
def finish(session: Session, file: BinaryIO, **fields: Any) -> None:
    """End the delivery as verified or as blocked."""
    _show(session, _act(session, "finish", file, **fields).delivery)


@plan.command()
@click.option("--reason", "words", default="", metavar="R", help="Kept with its history.")
@_mutation
def abandon(session: Session, **fields: Any) -> None:
    """Give the delivery up. No file is touched."""
    _show(session, _act(session, "abandon", **fields).delivery)


@plan.command()
@id_argument
@with_session()
def show(session: Session, delivery_id: str) -> None:
    """Show the criteria, steps, evidence and handoff."""
    with session.progress.during("reading the source"):
        view = session.client.delivery(delivery_id)
    output.emit(view) if session.as_json else deliveries.details(view)


@plan.command()
@id_argument
@with_session()
def history(session: Session, delivery_id: str) -> None:
    """List every action. With --json, each has its receipt."""
    for entry in session.client.plan_history(delivery_id):
        if session.as_json:
            output.emit(**entry)
        else:
            when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry["unixSeconds"]))
            reason = f": {entry['receipt']['reason']}" if entry["action"] == "revise" else ""
            say(text(f"{when}  revision {entry['revision']}  {entry['action']}{reason}"))


@plan.command()
@click.argument("view", type=click.Choice(["workflow", "architecture"], case_sensitive=False), default="workflow")
@click.option("--format", "language", type=click.Choice(["d2", "mermaid"], case_sensitive=False), default="d2")
@with_session()
def graph(session: Session, view: str, language: str) -> None:
    """Print the workflow or the architecture as D2 or Mermaid."""
    source = session.client.plan_graph(view == "architecture", language == "mermaid")
    output.emit(format=language, text=source) if session.as_json else say(source.rstrip())
