"""Reading reviewers' answers. Pure. Only the exact word passes, and whatever else is said blocks."""

import re
from collections.abc import Iterable

from ctgapi.v1.requests_pb2 import ReviewFinding

_START = re.compile(r"(?m)^[ \t>*#\d.)-]{0,10}\[(P[0-2])\]\**")
_CONFIDENCE = re.compile(r"\s*confidence:\s*(high|medium|low)\b[\s,;.-]*", re.IGNORECASE)
_PLACE = re.compile(r"(?:^|[\s(`])([^\s:`(]{1,300}):([1-9][0-9]{0,7})\b")
_MAX_FINDINGS, _MAX_TEXT = 50, 2000


def passes(answer: str) -> bool:
    return answer.strip() == "PASS"


def parse(answer: str, task_id: str) -> list[ReviewFinding]:
    if passes(answer):
        return []
    preamble, *parts = _START.split(answer)
    if not parts:
        return [ReviewFinding(text=preamble.strip()[:_MAX_TEXT], task_id=task_id)]
    found = []
    for priority, body in zip(parts[::2], parts[1::2], strict=True):
        confidence = _CONFIDENCE.match(body)
        text = body[confidence.end() if confidence else 0 :].strip()[:_MAX_TEXT]
        finding = ReviewFinding(priority=priority, text=text, task_id=task_id)
        finding.confidence = confidence[1].lower() if confidence else ""
        if place := _PLACE.search(text):
            finding.file, finding.line = place[1], int(place[2])
        found.append(finding)
    return by_urgency(found)[:_MAX_FINDINGS]


def by_urgency(findings: Iterable[ReviewFinding]) -> list[ReviewFinding]:
    return sorted(findings, key=lambda finding: (finding.priority or "P9", finding.file, finding.line))
