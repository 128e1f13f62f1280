"""The tools of a tested plan."""

import json
import os
from typing import Any, Literal

from pydantic import Field

from ctg.cli.output import plain_data
from ctg.client import Client
from ctg.mcp import panes
from ctg.mcp.toolbox import MAX_TEXT_LENGTH, Arguments, Json, Tool, call, parse, tool
from ctgapi.errors import INVALID, CtgError
from ctgapi.v1.delivery_pb2 import Delivery

_SHOWN = (
    *("id", "revision", "goal", "phase", "locked", "lockedBecause", "readyToFinish", "outstanding", "assumptions"),
    *("criteria", "findings", "blockers", "steps", "evidence", "captureId", "notes", "handoff"),
)
_IN_TOOLS = """# With these tools

`delivery_plan` stands for `ctg plan new`; `delivery_design` for validate, inspect, design-review and approve;
`delivery_review` for diff (inspect) and final-review (record). The other names match. Give each file as JSON arguments.

"""


def _next(command: str) -> Json | str:
    match command.split():
        case ["ctg", "plan", "validate" | "inspect" | "approve" as action]:
            return call("delivery_design", action=action)
        case ["ctg", "plan", "design-review", *_]:
            return call("delivery_design", action="review")
        case ["ctg", "plan", "progress", step, status]:
            return call("delivery_progress", step=step, status=status)
        case ["ctg", "plan", "diff" | "final-review" as action, *_]:
            return call("delivery_review", action="inspect" if action == "diff" else "record")
        case ["ctg", "plan", "new" | "revise" | "finish" as action, *_]:
            return call("delivery_plan" if action == "new" else f"delivery_{action}")
        case ["ctg", "check", name, *_]:
            return call("delivery_check", id=name)
        case ["ctg", "wait", request_id]:
            return call("wait", id=request_id)
    return command


def _describe(view: Delivery, *also: str) -> Json:
    """After an action, only what the agent cannot know already."""
    data = plain_data(view)
    brief = "id", "revision", "phase", "lockedBecause", "readyToFinish", "findings", "blockers", "notes"
    return {key: data[key] for key in (*brief, *also)} | {"next": _next(view.next)}


def _passed_on(name: str, description: str, action: str, schema: str) -> Tool:
    return Tool(
        name,
        description,
        lambda client: json.loads(client.schema(schema)),
        lambda client, document: _describe(client.plan(action, document).delivery),
    )


delivery_plan = _passed_on(
    "delivery_plan",
    "Start a delivery with its plan; while one is open, this revises it. Call delivery_design with `guide` first.",
    "new",
    "plan",
)
delivery_finish = _passed_on(
    "delivery_finish",
    "End the delivery. `verified` is refused with what still blocks it. `blocked` needs a limitation.",
    "finish",
    "finish",
)


class Mutation(Arguments):
    expected_revision: int = Field(default=0, ge=0, lt=1 << 32)
    """Refuse unless the delivery is at this revision."""


class Revise(Mutation):
    reason: str
    patch: dict[str, Any]
    """The keys of the plan that change. Lists are replaced whole."""


class Design(Mutation):
    action: Literal["guide", "validate", "inspect", "review", "approve"]
    review: dict[str, Any] | None = None
    independent: bool = False
    """For review: have a fresh reviewer judge it."""


class Progress(Mutation):
    step: str | int
    status: Literal["active", "done", "failed", "pending"]
    note: str = ""


class Review(Mutation):
    action: Literal["inspect", "record"]
    independent: bool = False


class Check(Arguments):
    id: str
    """A check of the plan, or `all`."""


@tool(Revise)
def delivery_revise(client: Client, asked: Revise) -> Json:
    """Change the plan, which locks the work until it is approved again. No criterion or output can be dropped."""
    reply = client.plan("revise", asked.patch, words=asked.reason, expected_revision=asked.expected_revision)
    return _describe(reply.delivery, "steps", "evidence")


@tool(Design, review="design-review")
def delivery_design(client: Client, asked: Design) -> Json | str:
    """The design gate, in order: `guide` (how to write a plan; needs nothing), `validate`, `inspect` (gives the
    captureId), `review`, `approve`."""
    if asked.action == "guide":
        return _IN_TOOLS + client.plan_guide()
    if asked.action == "review" and not (asked.review or asked.independent):
        raise CtgError(INVALID, "no review is given", "give `review`, or set `independent`")
    action = "design-review" if asked.action == "review" else asked.action
    fields = {"independent": asked.independent, "expected_revision": asked.expected_revision}
    reply = client.plan(action, asked.review or b"", **fields)
    if asked.action != "inspect":
        return _describe(reply.delivery)
    plan = json.loads(reply.plan_json)
    shown = plan if len(json.dumps(plan)) <= 3 * MAX_TEXT_LENGTH else "too long to show; see `ctg plan history --json`"
    advice = plain_data(reply.advice) if reply.advice.mode != "disabled" else None
    return _describe(reply.delivery, "captureId") | {"plan": shown, "advice": advice}


@tool(Progress)
def delivery_progress(client: Client, asked: Progress) -> Json:
    """Mark a step. `done` needs its prerequisites done and its checks fresh."""
    fields: Json = {"step": str(asked.step), "step_status": asked.status, "words": asked.note}
    return _describe(client.plan("progress", expected_revision=asked.expected_revision, **fields).delivery)


@tool(Check)
def delivery_check(client: Client, asked: Check) -> Json:
    """Run a check of the approved plan, or all of them."""
    client.delivery()
    results = panes.checked(client, client.start_checks([asked.id]))
    return _describe(client.delivery()) | results


def _review_schema(client: Client) -> Json:
    record, own = json.loads(client.schema("final-review")), Review.model_json_schema()
    return own | {"properties": own["properties"] | record["properties"], "$defs": record["$defs"]}


def _review(client: Client, arguments: Json) -> Json:
    own = {key: arguments[key] for key in Review.model_json_schema()["properties"] if key in arguments}
    asked, document = parse(Review, own), {key: value for key, value in arguments.items() if key not in own}
    fields: Json = {"independent": asked.independent, "expected_revision": asked.expected_revision}
    if asked.action == "record":
        return _describe(client.plan("final-review", document or b"", **fields).delivery)
    reply = client.plan("diff", **fields)
    return _describe(reply.delivery, "captureId", "criteria") | {
        "patch": reply.patch.decode(errors="replace"),
        "wholePatchIn": os.fsdecode(reply.path) if reply.truncated else None,
        "limitation": reply.limitation,
    }


delivery_review = Tool(
    "delivery_review",
    "The final review. `inspect` captures the whole change and gives a captureId. `record` takes your review of it,"
    " which covers every criterion; with `independent`, a fresh reviewer judges it.",
    _review_schema,
    _review,
)


@tool(Arguments, read_only=True)
def delivery_status(client: Client, asked: Arguments) -> Json:
    """What the delivery still owes, and the next action."""
    return _describe(client.delivery(), *_SHOWN)


TOOLS = [
    *(delivery_plan, delivery_revise, delivery_design, delivery_progress),
    *(delivery_check, delivery_review, delivery_status, delivery_finish),
]
