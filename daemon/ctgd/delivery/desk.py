"""Acting on a checkout's delivery: read the facts, apply a rule to a copy, and save that."""

import json
import os
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import anyio

from ctgapi import MAX_DOCUMENT_BYTES
from ctgapi.errors import INVALID, REFUSED, STORAGE, CtgError
from ctgapi.v1.delivery_pb2 import ActOnDeliveryRequest, ActOnDeliveryResponse, Advice
from ctgapi.v1.delivery_pb2 import DeliveryAction as Action
from ctgd.config import ConfigFile
from ctgd.delivery import advisor, diffs, forms, projection, reviews, rules, state, structure
from ctgd.delivery.independent import Reviewers
from ctgd.delivery.records import Deliveries, is_linked
from ctgd.delivery.standing import Standing
from ctgd.documents import D, decode, parse_data, validate
from ctgd.git import read
from ctgd.panes.caller import Caller
from ctgd.panes.registry import Panes
from ctgd.sessions.registry import Sessions
from ctgd.store.store import Change

in_thread = anyio.to_thread.run_sync
_MAX_WORDS_LENGTH = 1200
_SHOWN_PATCH_BYTES = 12_000


def _data(document: bytes, what: str) -> object:
    if len(document) > MAX_DOCUMENT_BYTES:
        raise CtgError(INVALID, f"the {what} is larger than {MAX_DOCUMENT_BYTES >> 10} KiB", "shorten it")
    if (data := parse_data(decode(document, f"the {what}"), f"the {what}")) is None:
        raise CtgError(INVALID, f"the {what} is empty", "`ctg plan guide` has an example")
    return data


def _form(model: type[D], document: bytes, name: str) -> D:
    hint = f"nothing was recorded; `ctg plan guide` has an example, and `ctg schema {name}` every key"
    return validate(model, _data(document, f"{name} file"), f"the {name} file", hint)


@dataclass
class Desk:
    deliveries: Deliveries
    reviewers: Reviewers
    panes: Panes
    sessions: Sessions
    config: ConfigFile
    # Where captured diffs are kept.
    directory: str

    async def act(self, asked: ActOnDeliveryRequest) -> ActOnDeliveryResponse:
        self.panes.refuse_workers(asked.caller, "change a delivery")
        caller, deliveries = self.panes.identify(asked.caller), self.deliveries
        if caller.pane and caller.pane.read_only_paths:
            raise CtgError(REFUSED, f"{caller.pane.id} has read access", "run this from outside that pane")
        if len(asked.words) > _MAX_WORDS_LENGTH:
            raise CtgError(INVALID, f"a reason or a note has at most {_MAX_WORDS_LENGTH} characters", "shorten it")
        top = caller.require_checkout().path
        async with deliveries.locks[top]:
            if not await deliveries.store.earlier_reply(asked.request_key):
                await _Act(self, asked, top).carry_out()
            if caller.session:
                bound = (await deliveries.require(top)).id
                await self.sessions.update(caller.session, lambda session: setattr(session, "delivery_id", bound))
        reply = ActOnDeliveryResponse()
        if asked.action == Action.DELIVERY_ACTION_INSPECT:
            reply.advice.CopyFrom(await self._advise(caller, top))
        now = await deliveries.standing_come_what_may(await deliveries.require(top))
        reply.delivery.CopyFrom(projection.whole(now))
        if asked.action == Action.DELIVERY_ACTION_INSPECT:
            reply.plan_json = json.dumps(now.delivery.plan.model_dump(exclude_none=True), indent=1, ensure_ascii=False)
        if asked.action == Action.DELIVERY_ACTION_DIFF and (capture := now.delivery.captures.get("final")):
            patch = await in_thread(diffs.saved_patch, capture)
            reply.patch, reply.truncated = patch[:_SHOWN_PATCH_BYTES], len(patch) > _SHOWN_PATCH_BYTES
            reply.path, reply.limitation = os.fsencode(capture.path), capture.limitation
        return reply

    async def _advise(self, caller: Caller, top: str) -> Advice:
        """The attempt is saved before anything is sent, and the lock is not held meanwhile."""
        deliveries, asked = self.deliveries, advisor.configured(self.config.read(), caller.environment)
        if asked is None:
            return Advice(mode="disabled", authority="none")
        async with deliveries.locks[top]:
            delivery = await deliveries.require(top)
            if (capture := delivery.captures.get("design")) is None:
                return Advice(mode="unavailable", authority="none", reason="the plan has changed meanwhile")
            for earlier in (advice for advice in delivery.advice if advice.binding == capture.binding):
                return projection.advice(earlier)
            if (attempt := len(delivery.advice)) >= advisor.MAX_ATTEMPTS:
                return Advice(mode="limit", authority="none", reason=f"it has had its {advisor.MAX_ATTEMPTS} attempts")
            if why := asked.obstacle(delivery.plan):
                return Advice(mode="unavailable", authority="none", reason=why)
            delivery.advice.append(state.Advice(binding=capture.binding))
            await deliveries.store.commit(deliveries.save(delivery, Change(), "ask the advisor"))
        advice = await asked.advise(delivery.plan, capture.binding)
        async with deliveries.locks[top]:
            delivery = await deliveries.get(delivery.id)
            delivery.advice[attempt] = advice
            await deliveries.store.commit(deliveries.save(delivery, Change(), "advice", advice))
        return projection.advice(advice)


class _Act:
    """One action, under its checkout's lock."""

    def __init__(self, desk: Desk, asked: ActOnDeliveryRequest, top: str) -> None:
        self.desk, self.deliveries, self.asked, self.top = desk, desk.deliveries, asked, top
        self.change = Change()
        self.change.remember_reply(asked.request_key, ["done"])

    async def carry_out(self) -> None:
        actions: dict[int, Callable[[state.Delivery], Awaitable[None]]] = {
            Action.DELIVERY_ACTION_NEW: self.revise,
            Action.DELIVERY_ACTION_REVISE: self.revise,
            Action.DELIVERY_ACTION_VALIDATE: self.validate,
            Action.DELIVERY_ACTION_INSPECT: self.inspect,
            Action.DELIVERY_ACTION_DESIGN_REVIEW: self.design_review,
            Action.DELIVERY_ACTION_APPROVE: self.approve,
            Action.DELIVERY_ACTION_PROGRESS: self.progress,
            Action.DELIVERY_ACTION_DIFF: self.diff,
            Action.DELIVERY_ACTION_FINAL_REVIEW: self.final_review,
            Action.DELIVERY_ACTION_FINISH: self.finish,
            Action.DELIVERY_ACTION_ABANDON: self.abandon,
        }
        if self.asked.action not in actions:
            raise CtgError(INVALID, "there is no such action", "see `ctg plan --help`")
        if latest := await self.deliveries.latest(self.top):
            rules.expect(latest, self.asked.expected_id, self.asked.expected_revision)
        if self.asked.action == Action.DELIVERY_ACTION_NEW and (latest is None or latest.ended):
            return await self.create()
        delivery = latest or await self.deliveries.require(self.top)
        if delivery.abandoned:
            raise CtgError(REFUSED, f"{delivery.id} was abandoned", "`ctg plan new FILE` starts another")
        return await actions[self.asked.action](delivery)

    async def save(self, delivery: state.Delivery, receipt: object) -> None:
        action = Action.Name(self.asked.action).removeprefix("DELIVERY_ACTION_").lower().replace("_", "-")
        await self.deliveries.store.commit(self.deliveries.save(delivery, self.change, action, receipt))

    def read_plan(self, facts: state.Facts, old: forms.Plan | None) -> forms.Plan:
        data = _data(self.asked.document, "plan")
        plan = structure.read_plan(
            structure.patched(old, data) if old else data, facts.required, partial(is_linked, self.top)
        )
        if len(plan.model_dump_json()) > 2 * MAX_DOCUMENT_BYTES:
            raise CtgError(INVALID, f"the whole plan would be over {MAX_DOCUMENT_BYTES >> 9} KiB", "shorten it")
        return plan

    async def create(self) -> None:
        facts = state.Facts("", (await self.deliveries.policies.observe(self.top))[0].required)
        plan, base = await in_thread(self.read_plan, facts, None), await in_thread(read.head, self.top)
        number = self.deliveries.store.next_number("delivery", self.change)
        await self.save(rules.create(f"V{number}", self.top, base, plan, facts), {"plan": plan})

    async def revise(self, delivery: state.Delivery) -> None:
        """A new plan in place of an open one is a revision too, or it would be the way to drop a criterion."""
        now, replacing = await self.deliveries.standing(delivery), self.asked.action == Action.DELIVERY_ACTION_NEW
        plan = await in_thread(self.read_plan, now.facts, None if replacing else delivery.plan)
        before = {"progress": delivery.progress, "evidence": list(now.deciding.values())}
        rules.revise(now, plan, "the plan was replaced" if replacing else self.asked.words)
        await self.save(delivery, {"plan": plan, "reason": delivery.reason, "before": before})

    async def validate(self, delivery: state.Delivery) -> None:
        await in_thread(rules.validate, await self.deliveries.standing(delivery))
        await self.save(delivery, delivery.validation)

    async def inspect(self, delivery: state.Delivery) -> None:
        rules.inspect(await self.deliveries.standing(delivery), str(uuid.uuid4()))
        await self.save(delivery, delivery.captures["design"])

    async def approve(self, delivery: state.Delivery) -> None:
        rules.approve(await self.deliveries.standing(delivery))
        await self.save(delivery, delivery.approval)

    async def progress(self, delivery: state.Delivery) -> None:
        asked = self.asked
        rules.progress(await self.deliveries.standing(delivery), asked.step, asked.step_status.lower(), asked.words)
        await self.save(delivery, {"step": asked.step, "status": asked.step_status, "note": asked.words})

    async def diff(self, delivery: state.Delivery) -> None:
        before = await self.deliveries.standing(delivery)
        rules.require(before.lock(), "capture the diff")
        try:
            capture = await in_thread(diffs.capture, delivery, before.binding, str(uuid.uuid4()), self.desk.directory)
        except OSError as error:
            raise CtgError(STORAGE, f"cannot save the diff: {error.strerror}", "free some disk space") from None
        reviews.capture_diff(await self.deliveries.standing(delivery), capture)
        await self.save(delivery, capture)

    async def review_form(self, model: type[D], name: str) -> D | None:
        if self.asked.independent and not self.asked.document:
            return None
        return await in_thread(_form, model, self.asked.document, name)

    async def design_review(self, delivery: state.Delivery) -> None:
        now, form = (
            await self.deliveries.standing(delivery),
            await self.review_form(forms.DesignReview, "design-review"),
        )
        await self.record(now, reviews.judge_design(now, form), b"")

    async def final_review(self, delivery: state.Delivery) -> None:
        now, form = await self.deliveries.standing(delivery), await self.review_form(forms.FinalReview, "final-review")
        review = reviews.judge_final(now, form)
        await self.record(now, review, await in_thread(diffs.saved_patch, delivery.captures["final"]))

    async def record(self, now: Standing, review: state.Review, patch: bytes) -> None:
        if self.asked.independent:
            return await self.desk.reviewers.launch(now, review, patch, self.asked.caller, self.change)
        reviews.record(now.delivery, review)
        return await self.save(now.delivery, {"review": review})

    async def finish(self, delivery: state.Delivery) -> None:
        form, deliveries = await in_thread(_form, forms.Finish, self.asked.document, "finish"), self.deliveries
        now = await (deliveries.standing if form.status == "verified" else deliveries.standing_come_what_may)(delivery)
        rules.finish(now, form, time.time())
        await self.save(delivery, delivery.handoff)

    async def abandon(self, delivery: state.Delivery) -> None:
        rules.abandon(await self.deliveries.standing_come_what_may(delivery), self.asked.words)
        await self.save(delivery, delivery.reason)
