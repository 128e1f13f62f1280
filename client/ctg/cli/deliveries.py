"""Showing a delivery."""

from collections.abc import Iterable

from ctg.cli import output
from ctg.cli.output import say, text
from ctgapi.v1.delivery_pb2 import Advice, Delivery


def _section(title: str, lines: Iterable[str]) -> None:
    if lines := list(lines):
        say(f"{title}:")
        for line in lines:
            say(f"  {text(line)}")


def heading(view: Delivery) -> None:
    phase = output.colored(output.word(view, "phase").replace("_", " "))
    say(f"{view.id} revision {view.revision}: {phase}. {text(view.goal)}")
    _section("findings", (f"{finding.code} [{finding.target}]: {finding.message}" for finding in view.findings))
    _section(
        "blockers", (f"{blocker.id} ({blocker.review} review): {blocker.description}" for blocker in view.blockers)
    )


def outlook(view: Delivery) -> None:
    for note in view.notes:
        say(f"note: {text(note)}")
    if view.next:
        say(f"next: {text(view.next)}")


def brief(view: Delivery) -> None:
    heading(view)
    _section("blocks the finish", view.outstanding)
    outlook(view)


def details(view: Delivery) -> None:
    heading(view)
    _section("reason", filter(None, [view.reason]))
    _section("assumptions", view.assumptions)
    _section("criteria", view.criteria)
    say("steps:")
    rows = [[s.id, output.colored(s.status), text(s.title + (f" ({s.note})" if s.note else ""))] for s in view.steps]
    output.table(rows, indent="  ")
    if view.evidence:
        say("evidence:")
        rows = [
            [text(e.check), output.colored(output.word(e, "freshness")), text(f"{ran} {e.cause}")]
            for e in view.evidence
            for ran in [f"{e.pane_id}, revision {e.executed_revision}" if e.pane_id else ""]
        ]
        output.table(rows, indent="  ")
    _section("reviews", (f"{r.review}: {r.provenance} {r.reviewer_id}".strip() for r in view.reviews))
    if view.HasField("handoff"):
        handoff = view.handoff
        _section("handoff", [handoff.review, f"launch: {handoff.launch}"])
        _section("limitations", handoff.limitations)
    _section("blocks the finish", view.outstanding)
    outlook(view)


def advice(given: Advice) -> None:
    if given.reason:
        say(f"no advice: {text(given.reason)}")
    elif given.answers:
        flags = [f"{a.category} ({a.probability:.0%}): {a.question}" for a in given.answers if a.flagged]
        _section("the advisor, whose word binds nothing, flags", flags or ["nothing"])
