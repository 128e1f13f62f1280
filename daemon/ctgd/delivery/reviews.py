"""The rules of the design review and the final review. Pure, and used as `rules` is.

A review is first judged, which gives a receipt, and then recorded. An independent reviewer works between the two.
"""

from collections.abc import Collection, Sequence

from ctgapi.errors import INVALID, REFUSED, CtgError
from ctgd.delivery.forms import DesignReview, FinalReview, Resolution
from ctgd.delivery.references import choices, quoted, repeated, unknown
from ctgd.delivery.rules import relock, require
from ctgd.delivery.standing import REVISE, Obstacle, Standing
from ctgd.delivery.state import Blocker, Capture, Delivery, Review, Stage

_CAPTURED_BY = {"design": "ctg plan inspect", "final": "ctg plan diff"}


def _require_capture(now: Standing, stage: Stage, named: str | None) -> None:
    capture, why = now.capture(stage), ""
    if capture is None:
        why = "the source has changed since the capture" if stage in now.delivery.captures else "nothing is captured"
    elif named is not None and named != capture.id:
        why = f"it is a review of the capture {quoted(named)}, which is not the current one"
    require(Obstacle(why, _CAPTURED_BY[stage]) if why else now.awaited_review(), f"record the {stage} review")


def _each_once(what: str, given: list[str], wanted: Collection[str]) -> list[str]:
    present = set(given)
    left_out = (f"the {what} {quoted(name)} is left out" for name in wanted if name not in present)
    return [*repeated(what, given), *unknown(what, given[:100], wanted), *left_out]


def _require_complete(stage: Stage, faults: list[str]) -> None:
    if faults:
        raise CtgError(INVALID, f"the {stage} review is not complete", "nothing was recorded; mend it", faults[:100])


def _require_resolvable(now: Standing, stage: Stage, resolutions: Sequence[Resolution]) -> None:
    blockers = {blocker.id: blocker for blocker in now.open_blockers() if blocker.stage == stage}
    for resolution in resolutions:
        if (blocker := blockers.get(resolution.id.upper())) is None:
            message = f"resolutions: {quoted(resolution.id)} is no open blocker of the {stage} review"
            raise CtgError(INVALID, f"{message}; {choices(blockers)}", "see `ctg plan show`")
        if not blocker.is_about(now.binding):
            continue
        if stage == "design":
            why = "only a later revision that changes the plan can"
            require(Obstacle(why, REVISE), f"resolve {blocker.id}")
        message = f"cannot resolve {blocker.id}: neither the source nor the plan has changed since it was found"
        raise CtgError(REFUSED, message, "mend what it names, or finish as `blocked`")


def judge_design(now: Standing, form: DesignReview | None) -> Review:
    """Only an independent review may come without a form."""
    require(now.before_design_review(), "record the design review")
    _require_capture(now, "design", form.capture_id if form else None)
    if form and (design := now.delivery.plan.design):
        scenarios = dict.fromkeys(scenario.id for scenario in design.scenarios or ())
        faults = _each_once("scenario", [walkthrough.scenario for walkthrough in form.walkthroughs], scenarios)
        undecided = [f for f in form.findings if f.severity == "advisory" and not f.disposition]
        _require_complete("design", [*faults, *(f"{quoted(f.description)} has no disposition" for f in undecided)])
        _require_resolvable(now, "design", form.resolutions)
    return Review(stage="design", binding=now.binding, design=form)


def capture_diff(now: Standing, capture: Capture) -> None:
    require(now.lock(), "capture the diff")
    if capture.binding != now.binding:
        require(Obstacle("the source changed while it was read", "ctg plan diff"), "capture the diff")
    now.delivery.captures["final"], now.delivery.handoff = capture, None
    now.delivery.reviews.pop("final", None)


def judge_final(now: Standing, form: FinalReview | None) -> Review:
    action = "record the final review"
    require(now.lock(), action)
    _require_capture(now, "final", form.capture_id if form else None)
    if unverified := now.unverified():
        require(Obstacle(f"{quoted(unverified[0])} is not verified on this source", "ctg check all"), action)
    outcomes = {outcome.id: outcome.checks for outcome in now.delivery.plan.outcomes}
    if outcomes and not form:
        raise CtgError(INVALID, "the plan's outcomes need your observations", "give the review's file as well")
    if form:
        faults = _each_once("requirement", [entry.requirement for entry in form.coverage], now.contract.criteria)
        faults += _each_once("outcome", [seen.id for seen in form.outcomes], outcomes)
        for seen in (seen for seen in form.outcomes if seen.id in outcomes):
            faults += unknown(f"check of the outcome `{seen.id}`", [seen.check], outcomes[seen.id])
        _require_complete("final", faults)
        _require_resolvable(now, "final", form.resolutions)
    return Review(stage="final", binding=now.binding, criteria=list(now.contract.criteria), final=form)


def record(delivery: Delivery, review: Review, reviewers_findings: Sequence[str] = ()) -> None:
    """Findings stand even if the plan or the source has moved on. The receipt counts only for its own binding."""
    form = review.design or review.final
    resolved = {resolution.id.upper() for resolution in form.resolutions} if form else set()
    for blocker in delivery.blockers:
        blocker.resolved |= blocker.id in resolved
    own = [f.description for f in review.design.findings if f.severity == "blocking"] if review.design else []
    if final := review.final:
        own = final.findings + [
            f"the outcome `{o.id}` is unverified" for o in final.outcomes if o.status == "unverified"
        ]
    for text in (*own, *reviewers_findings):
        blocker_id = f"B{len(delivery.blockers) + 1}"
        delivery.blockers.append(Blocker(id=blocker_id, stage=review.stage, binding=review.binding, description=text))
    if review.binding.revision == delivery.revision:
        delivery.reviews[review.stage] = review
    if review.stage == "design":
        # A reviewer's late word does not reopen what was finished meanwhile.
        handoff = delivery.handoff if review.reviewer else None
        relock(delivery)
        delivery.handoff = handoff
