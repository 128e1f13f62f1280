"""A request's work as patches. It blocks."""

import os

from ctgapi.errors import REFUSED, CtgError
from ctgapi.v1.requests_pb2 import GetDiffResponse, Request
from ctgd.delegation.isolated import machine
from ctgd.git import read

MAX_BYTES = 32 << 20
_DEADLINE_SECONDS = 120


def diff(record: Request, task_id: str) -> GetDiffResponse:
    generation, tasks = machine.live(record), [machine.find_task(record, task_id)] if task_id else record.tasks
    spans = [(task.id, task.base, task.candidate.commit) for task in tasks if task.candidate.commit]
    if generation and machine.staged(record) and not task_id:
        spans = [(f"generation {generation.number}", generation.base, generation.tip)]
    if not spans:
        raise CtgError(REFUSED, f"{task_id or record.id} has no candidate", f"see `ctg show {record.id}`")
    reply = GetDiffResponse()
    for name, base, tip in spans:
        arguments = ["diff-tree", "-r", "-p", "-M", "--no-ext-diff", "--no-textconv", base, tip]
        patch, cut = read.tail(os.fsdecode(record.repository), arguments, {}, MAX_BYTES, _DEADLINE_SECONDS)
        if cut:
            raise CtgError(REFUSED, f"the patch is over {MAX_BYTES >> 20} MiB", f"run `git diff {base} {tip}`")
        reply.parts.add(name=name, base=base, tip=tip, patch=patch)
    return reply
