"""From an event to what the agent is told. Silence lets a call through, and leaves the user's own permissions alone."""

import json
import os
from collections.abc import Mapping
from typing import Any

from ctg.hook import local
from ctg.hook.events import Event
from ctgapi import BUDGET_VARIABLE
from ctgapi.home import Home


def _ask_daemon(agent: str, event: Event, home: Home, environment: Mapping[str, str]) -> tuple[str, str]:
    from ctg.client import Client
    from ctgapi.errors import UNAVAILABLE, CtgError, wire_text
    from ctgapi.v1.sessions_pb2 import Budget, HookEvent, ReportHookRequest

    report = ReportHookRequest(
        agent=agent,
        conversation=wire_text(event.conversation),
        event=HookEvent.Value(f"HOOK_EVENT_{event.kind}"),
        transcript=os.fsencode(event.transcript),
        budget=Budget(**json.loads(budget)) if (budget := environment.get(BUDGET_VARIABLE)) else None,
        tool=wire_text(event.tool),
        call_ids=map(wire_text, event.call_ids),
        writes=event.writes,
        paths=map(os.fsencode, event.paths),
    )
    directory, address = event.directory, home.address()
    while not os.path.isdir(directory):
        directory = os.path.dirname(directory)
    # A session that is under way does not undo `ctg daemon stop`.
    may_start = event.kind == "START" or not (address and address.stopped)
    try:
        reply = Client(directory, environment, auto_start=may_start).report_hook(report)
    except CtgError as error:
        if event.writes and (closed := local.why_closed(home, event)):
            return f"ctg denied this call: {closed}, and {error.message}; {error.hint}", ""
        # A daemon that is there and fails has admitted nothing.
        return f"ctg denied this call: {error.message}; {error.hint}" * (event.writes and error.kind != UNAVAILABLE), ""
    local.note_discovering(home, event, reply.discovering)
    return reply.objection, reply.context


def answer(agent: str, event: Event, environment: Mapping[str, str]) -> dict[str, Any] | None:
    home, objection, context = Home.locate(environment), "", ""
    counted = event.kind == "BEFORE_TOOL" and json.loads(environment.get(BUDGET_VARIABLE) or "{}").get("max_tools")
    if counted or not event.reads:
        objection, context = _ask_daemon(agent, event, home, environment)
    if event.reads and event.kind == "BEFORE_TOOL":
        context = local.count_read(home, event)
    if objection and event.kind == "STOP":
        return {"decision": "block", "reason": objection}
    if objection:
        said = {"permissionDecision": "deny", "permissionDecisionReason": objection}
    elif context:
        said = {"additionalContext": context}
    else:
        return None
    return {"hookSpecificOutput": {"hookEventName": event.name, **said}}
