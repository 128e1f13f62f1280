"""The one view of a delivery that every client shows. Pure."""

from ctgapi.errors import wire_text
from ctgapi.v1 import delivery_pb2 as api
from ctgd.delivery import advisor, graphs, rules
from ctgd.delivery.standing import Standing
from ctgd.delivery.state import Advice, Review


def summary(now: Standing) -> api.Delivery:
    """What is owed now, without the design or the history."""
    delivery, lock = now.delivery, now.lock()
    view = api.Delivery(
        id=delivery.id,
        revision=delivery.revision,
        goal=delivery.plan.goal,
        reason=delivery.reason,
        verification=now.contract.verification,
        phase=now.phase,
        locked=lock is not None,
        locked_because=lock.why if lock else "",
        ready_to_finish=now.ready_to_finish,
        completion=now.completion,
        outstanding=[] if delivery.abandoned else rules.outstanding(now),
        next=now.next_action(),
        reviewer_id=delivery.pending_review.reviewer if delivery.pending_review else "",
        notes=map(wire_text, now.facts.notes),
    )
    for name in now.contract.checks:
        entry = view.evidence.add(check=name, freshness=now.freshness(name))
        if run := now.deciding.get(name):
            entry.pane_id, entry.executed_revision, entry.cause = run.pane_id, run.revision, run.cause
    for step in delivery.plan.steps:
        status = delivery.progress.get(step.id)
        note = delivery.notes[step.id] if status else ""
        view.steps.add(id=step.id, title=step.title, status=status or "pending", note=note)
    for blocker in now.open_blockers():
        view.blockers.add(id=blocker.id, review=blocker.stage, description=blocker.description)
    return view


def _review(review: Review) -> api.ReviewReceipt:
    return api.ReviewReceipt(review=review.stage, provenance=review.provenance, reviewer_id=review.reviewer)


def advice(given: Advice) -> api.Advice:
    flags = [name for name, probability in given.probabilities.items() if probability >= advisor.FLAG_PROBABILITY]
    return api.Advice(
        mode=given.mode,
        authority="none",
        reason=given.reason,
        answers=[
            api.AdviceAnswer(category=name, question=advisor.QUESTIONS[name], probability=p, flagged=name in flags)
            for name, p in given.probabilities.items()
        ],
        latency_ms=given.latency_ms,
        input_tokens=given.input_tokens,
        output_tokens=given.output_tokens,
        cost_usd=given.cost_usd,
    )


def whole(now: Standing) -> api.Delivery:
    view, delivery = summary(now), now.delivery
    view.assumptions.extend(delivery.plan.assumptions)
    view.criteria.extend(now.contract.criteria)
    view.workflow.CopyFrom(graphs.workflow(now))
    view.architecture.CopyFrom(graphs.architecture(now))
    for finding in now.validation.findings if now.validation else ():
        view.findings.add(**finding.model_dump(), severity="blocking")
    view.reviews.extend(_review(review) for review in delivery.reviews.values() if review.binding == now.binding)
    if capture := now.capture("final") or now.capture("design"):
        view.capture_id = capture.id
    if handoff := delivery.handoff:
        view.handoff.CopyFrom(
            api.Handoff(
                **handoff.finish.model_dump(),
                verification=handoff.verification,
                fingerprint=handoff.binding.fingerprint,
                unix_seconds=handoff.unix_seconds,
                final_review=_review(handoff.review) if handoff.review else None,
            )
        )
    return view
