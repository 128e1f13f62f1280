"""Starting a review, and giving its verdict."""

import hashlib
import json
import os
import re
from dataclasses import dataclass

import anyio
from pydantic import BaseModel

from ctgapi.errors import INVALID, REFUSED, CtgError, wire_text
from ctgapi.v1.requests_pb2 import Request, Review, StartReviewRequest, TaskStatus, Verdict
from ctgd.agents.workers import is_agent
from ctgd.delegation import answers, forms, prompts
from ctgd.delegation.direct import DirectPlan, PlannedTask
from ctgd.delegation.intake import Intake
from ctgd.delegation.planning import name_from
from ctgd.delegation.records import Saved
from ctgd.delegation.review import findings, pull_request, target
from ctgd.delegation.review.target import Patches, Target
from ctgd.documents import MAX_FILE_BYTES, decode
from ctgd.git import read
from ctgd.git.layout import git_directories
from ctgd.panes.caller import Caller
from ctgd.store.store import Change
from ctgd.workspace.checkout import Checkout
from ctgd.workspace.fingerprint import Fingerprints

AGENT_TRIES = 3
_PULL_REQUEST = re.compile(r"#([1-9][0-9]{0,8})")


class Binding(BaseModel):
    """What must not have moved when the reviewers are done."""

    checkout: Checkout
    fingerprint: str
    revisions: dict[str, str]
    pull_request: int = 0


@dataclass
class Reviews:
    intake: Intake
    fingerprints: Fingerprints

    async def start(self, request: StartReviewRequest) -> Saved:
        intake = self.intake
        if earlier := await intake.store.earlier_reply(request.request_key):
            return await intake.requests.get(earlier[0])
        planner = await intake.planner(request.caller)
        caller, checkout = planner.caller, planner.caller.require_checkout()
        if not git_directories(checkout.path):
            raise CtgError(REFUSED, f"{checkout.path} is not a git repository", "a review needs commits to compare")
        if request.ByteSize() - request.caller.ByteSize() > MAX_FILE_BYTES:
            raise CtgError(INVALID, f"the focus and the request file exceed {MAX_FILE_BYTES >> 10} KiB", "shorten them")
        reviewer = await anyio.to_thread.run_sync(
            planner.assign, forms.Performer(role="reviewer"), False, checkout, False
        )
        subject, number, focus = await self._subject(caller, checkout, list(request.words))
        concern = _concern(focus, decode(request.brief, "the request file"))
        fingerprint = (await self.fingerprints.take(checkout.path)).fingerprint
        change = await anyio.to_thread.run_sync(target.patches, checkout.path, subject)
        binding = Binding(checkout=checkout, fingerprint=fingerprint, revisions=subject.revisions, pull_request=number)
        plan = DirectPlan(tasks=[], review=binding.model_dump_json())
        for _, patch in change.groups:
            share = subject.name if len(change.groups) == 1 else f"your part of {subject.name}"
            text = prompts.review(wire_text(share), concern, subject.base, subject.tip, patch.decode(errors="replace"))
            plan.tasks.append(PlannedTask(assignment=reviewer, checkout=checkout, text=text, verbatim=True))
        record = planner.record(plan, [_group_name(paths) for paths, _ in change.groups])
        record.review.CopyFrom(_unfinished(subject, change))
        if focus and not subject.tip:
            record.warnings.append(f"no target is named, so this reviews {record.review.target}")
        assert reviewer.role
        identity = subject.base, change.tip, "" if subject.tip else fingerprint, concern, reviewer.role.prompt
        snapshot = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        return await self._admit(plan, record, caller, snapshot, request.request_key)

    async def _subject(self, caller: Caller, checkout: Checkout, words: list[str]) -> tuple[Target, int, str]:
        """The target, its pull request's number if it has one, and the focus."""
        if words and (match := _PULL_REQUEST.fullmatch(words[0])):
            number = int(match[1])
            return (
                await pull_request.target_of(self.intake.panes, caller, checkout, number),
                number,
                " ".join(words[1:]),
            )
        if (
            words
            and "\0" not in words[0]
            and (named := await anyio.to_thread.run_sync(target.named, checkout.path, words[0]))
        ):
            return named, 0, " ".join(words[1:])
        if words and "\0" not in words[0]:
            await anyio.to_thread.run_sync(target.require_focus, checkout.path, words[0])
        return await anyio.to_thread.run_sync(target.uncommitted, checkout.path), 0, " ".join(words)

    async def _admit(self, plan: DirectPlan, record: Request, caller: Caller, snapshot: str, request_key: str) -> Saved:
        intake, name = self.intake, record.review.target
        by_agent = is_agent(caller)
        async with intake.lock:
            approvals = "key IN (SELECT key FROM reviews WHERE checkout = ? AND snapshot = ? AND approved) LIMIT 1"
            for approved in await intake.requests.select(approvals, record.checkout, snapshot):
                approved.record.review.reused = True
                return approved
            latest = await intake.store.query(
                "SELECT by_agent AND NOT approved FROM reviews WHERE checkout = ? AND target = ?"
                " ORDER BY rowid DESC LIMIT ?",
                *(record.checkout, name, AGENT_TRIES),
            )
            if by_agent and latest == [(1,)] * AGENT_TRIES:
                hint = "report the open findings to the user; a person's `ctg review` starts the count again"
                raise CtgError(REFUSED, f"an agent has had its {AGENT_TRIES} tries at {name}", hint)
            change = Change()
            saved = intake.draft(plan, record, change, request_key)
            change.execute(
                "INSERT INTO reviews VALUES (?, ?, ?, ?, ?, 0)", saved.key, record.checkout, name, snapshot, by_agent
            )
            await intake.admit(saved, plan, caller, change)
        return saved

    async def conclude(self, saved: Saved, binding: str) -> tuple[Review, Change]:
        review, found = Review(), []
        review.CopyFrom(saved.record.review)
        for task in saved.record.tasks:
            if task.status == TaskStatus.TASK_STATUS_COMPLETED:
                found += findings.parse(answers.whole_answer(task.worker).decode(errors="replace"), task.id)
            else:
                review.reasons.append(f"{task.id} gave no verdict: {task.cause or 'it did not run'}")
        review.findings.extend(findings.by_urgency(found))
        try:
            review.reasons.extend(await self._movements(saved, Binding.model_validate_json(binding)))
        except CtgError as error:
            review.reasons.append(wire_text(f"cannot tell whether the change has moved: {error.message}"))
        ship = not review.reasons and not review.findings
        review.verdict = Verdict.VERDICT_SHIP if ship else Verdict.VERDICT_DO_NOT_SHIP
        change = Change()
        change.execute("UPDATE reviews SET approved = ? WHERE key = ?", ship, saved.key)
        if review.findings:
            # An overlapping review of the same snapshot may have passed it.
            change.execute(
                "UPDATE reviews SET approved = 0 WHERE snapshot = (SELECT snapshot FROM reviews WHERE key = ?)",
                saved.key,
            )
        return review, change

    async def _movements(self, saved: Saved, binding: Binding) -> list[str]:
        top, moved = binding.checkout.path, []
        stale = any(task.worker.stale for task in saved.record.tasks)
        if stale or (await self.fingerprints.take(top)).fingerprint != binding.fingerprint:
            moved.append("the checkout")
        for name, oid in binding.revisions.items():
            moved += [name] if await anyio.to_thread.run_sync(read.resolve, top, name) != oid else []
        if binding.pull_request:
            caller = self.intake.requests.require_caller(saved.key)
            now = await pull_request.look_up(self.intake.panes, caller, binding.checkout, binding.pull_request)
            moved += [f"the head of #{binding.pull_request}"] if now.headRefOid != saved.record.review.tip else []
        return [wire_text(f"{what} changed during the review; run it again") for what in moved]


def _concern(focus: str, brief: str) -> str:
    parts = [f"Look hardest at this: {focus}"] if focus.strip() else []
    if brief.strip():
        parts.append(f"The change was made for this request. Falling short of it is a defect.\n\n{brief.strip()}")
    return "\n\n".join(parts).replace("\r\n", "\n")


def _unfinished(subject: Target, change: Patches) -> Review:
    count = sum(len(paths) for paths, _ in change.groups)
    return Review(
        target=wire_text(subject.name),
        base=subject.base,
        tip=change.tip,
        file_count=count,
        unshown_paths=change.unshown,
    )


def _group_name(paths: list[bytes]) -> str:
    shared = os.path.commonpath(paths) or paths[0] + b" and more"
    return name_from(wire_text(os.fsdecode(shared)))
