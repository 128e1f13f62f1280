"""Admission, as pure rules.

A queue is the claims of all checkouts in order of arrival. Two claims conflict when their checkouts overlap and one
of them is exclusive. A claim moves one way:

    waiting -> held -> granted -> (lingering) -> gone

It is *held* once no conflicting claim is held or waits ahead of it, on all its checkouts at once. It is *granted*,
and its work may start, once it also has a slot, if it needs one; a free slot goes to the owner that has fewest.
When its work is proved ended it is gone, unless
work nested under it remains; it *lingers* until that is gone too.

A claim made from inside a holder names it in `inside`. It never conflicts with that holder, and it passes waiters
that the holder keeps out anyway. The holder is taken to wait for it, which is how a cycle can arise; a claim that
could never be granted is refused.

A shared claim belongs to a session. It is *set aside*, and keeps nobody out, for as long as that session has an
exclusive claim of its own on the checkout; so it is back in force before the next waiter is granted. A new shared
claim may pass an exclusive waiter that only shared claims keep out, if each of those waits on a person.

Every function returns a new queue, and a refusal changes nothing.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from ctgapi.errors import BUSY, CtgError
from ctgd.workspace.checkout import Checkout


@dataclass(frozen=True)
class Claim:
    id: str
    name: str
    checkouts: tuple[Checkout, ...]
    exclusive: bool = True
    inside: tuple[str, ...] = ()
    slot: str = ""
    # Whose share of the slots it uses. Such a claim takes its slot even when nested.
    owner: str = ""
    state: Literal["waiting", "held", "granted", "lingering"] = "waiting"
    session: str = ""
    waits_on_person: bool = False

    @property
    def label(self) -> str:
        return f"{self.id} ({self.name})"

    def overlaps(self, other: "Claim") -> bool:
        return any(mine.overlaps(theirs) for mine in self.checkouts for theirs in other.checkouts)

    def conflicts(self, other: "Claim") -> bool:
        related = self.id == other.id or self.id in other.inside or other.id in self.inside
        return not related and (self.exclusive or other.exclusive) and self.overlaps(other)


Queue = Mapping[str, Claim]
Limits = Mapping[str, int]


def blockers(queue: Queue, claim: Claim) -> Iterator[Claim]:
    """The claims that keep a waiting one from its checkouts."""
    enclosing = [queue[holder] for holder in claim.inside if holder in queue]
    ahead = True
    for other in queue.values():
        ahead = ahead and other.id != claim.id
        if other.state != "waiting":
            if _keeps_out(queue, other, claim):
                yield other
        elif ahead and other.conflicts(claim):
            kept_out_anyway = any(other.conflicts(holder) for holder in enclosing)
            if not (kept_out_anyway or (not claim.exclusive and _waits_on_person(queue, other))):
                yield other


def _keeps_out(queue: Queue, holder: Claim, claim: Claim) -> bool:
    if not holder.conflicts(claim):
        return False
    return set_aside_for(queue, holder) is None


def set_aside_for(queue: Queue, holder: Claim) -> Claim | None:
    if holder.exclusive or not holder.session:
        return None
    return next((c for c in queue.values() if c.exclusive and c.session == holder.session and c.overlaps(holder)), None)


def _waits_on_person(queue: Queue, waiter: Claim) -> bool:
    holders = [other for other in queue.values() if other.state != "waiting" and _keeps_out(queue, other, waiter)]
    return bool(holders) and all(holder.waits_on_person for holder in holders)


def slot_holders(queue: Queue, slot: str) -> list[Claim]:
    return [claim for claim in queue.values() if claim.slot == slot and claim.state == "granted"]


def nested(queue: Queue, holder: Claim) -> list[Claim]:
    """The claims that run, or will run, under a hold."""
    return [claim for claim in queue.values() if holder.id in claim.inside and claim.overlaps(holder)]


def advance(queue: Queue, limits: Limits) -> Queue:
    """Let go what lingers for nothing, then grant all that can be granted, oldest first."""
    result = dict(queue)
    for claim in reversed(list(queue.values())):
        if claim.state == "lingering" and not nested(result, claim):
            del result[claim.id]
    for claim in list(result.values()):
        if claim.state == "waiting" and not any(blockers(result, claim)):
            result[claim.id] = replace(claim, state="held" if claim.slot else "granted")
    for slot, limit in limits.items():
        shares = Counter(claim.owner for claim in slot_holders(result, slot))
        ready = [claim for claim in result.values() if claim.state == "held" and claim.slot == slot]
        while ready and shares.total() < limit:
            ready.remove(claim := min(ready, key=lambda claim: shares[claim.owner]))
            result[claim.id] = replace(claim, state="granted")
            shares[claim.owner] += 1
    return result


def request(queue: Queue, claim: Claim, limits: Limits, wait: bool = True, piped_to: Collection[str] = ()) -> Queue:
    """Add a claim. `piped_to` names the claims whose clients share a pipeline with its client."""
    inside = tuple(holder for holder in claim.inside if holder in queue)
    claim = replace(claim, inside=inside, slot="" if inside and not claim.owner else claim.slot)
    for other in queue.values():
        if other.id in piped_to and other.conflicts(claim):
            raise CtgError(
                BUSY,
                f"this would form a cycle with {other.label}: a pipe joins them, and only one may hold the checkout",
                "run the pipeline as one command, `ctg run -- sh -c 'A | B'`, or give one side `--access read`",
            )
    result = advance({**queue, claim.id: claim}, limits)
    if result[claim.id].state == "granted":
        return result
    if inside and (cycle := _cycle(result, result[claim.id], limits)):
        steps = " -> ".join("this request" if step.id == claim.id else step.label for step in cycle)
        raise CtgError(BUSY, f"this would close a cycle of waits: {steps}", "run it after the enclosing command ends")
    if not wait:
        holders, ahead = obstacles(result, result[claim.id])
        raise CtgError(
            BUSY,
            f"the checkout is busy: this would be {explain(result[claim.id], holders, ahead)}",
            f"see `ctg show {holders[0].id}`, or leave out `--no-wait` to queue",
        )
    return result


def finish(queue: Queue, claim_id: str, limits: Limits) -> Queue:
    """The claim's own work is proved ended, or will never start."""
    if claim_id not in queue:
        return queue
    return advance({**queue, claim_id: replace(queue[claim_id], state="lingering")}, limits)


def mark_waiting_on_person(queue: Queue, session: str, waits: bool, limits: Limits) -> Queue:
    calls = (c for c in queue.values() if c.session == session and not c.exclusive and c.waits_on_person != waits)
    marked = {claim.id: replace(claim, waits_on_person=waits) for claim in calls}
    return advance({**queue, **marked}, limits) if marked else queue


def obstacles(queue: Queue, claim: Claim) -> tuple[list[Claim], int]:
    """Whom a claim waits for: those at work, and the number of waiters that go first."""
    if claim.state == "lingering":
        return nested(queue, claim), 0
    if claim.state == "held":
        earlier = list(queue.values())[: list(queue).index(claim.id)]
        return slot_holders(queue, claim.slot), sum(c.state == "held" and c.slot == claim.slot for c in earlier)
    found = list(blockers(queue, claim))
    holders = [other for other in found if other.state != "waiting"] or found[:1]
    return holders, len(found) - len(holders)


def explain(claim: Claim, holders: list[Claim], ahead: int) -> str:
    names = ", ".join(holder.label for holder in holders[:5]) + (" and others" if len(holders) > 5 else "")
    lead = {"lingering": "held for nested work:", "held": f"waiting for a {claim.slot} slot, in use by"}
    return f"{lead.get(claim.state, 'waiting for')} {names}" + (f", with {ahead} more ahead" if ahead else "")


def _cycle(queue: Queue, start: Claim, limits: Limits) -> list[Claim]:
    """Pretend that all work ends as soon as it can. If `start` is left over, return a cycle that holds it up."""
    awaited = {claim.id: list(blockers(queue, claim)) if claim.state == "waiting" else [] for claim in queue.values()}
    for claim in queue.values():
        for holder in claim.inside:
            if holder in queue and (queue[holder].state != "lingering" or claim.overlaps(queue[holder])):
                awaited[holder].append(claim)
    stuck = dict(queue)

    def stuck_on(claim: Claim) -> Claim | None:
        if other := next((other for other in awaited[claim.id] if other.id in stuck), None):
            return other
        occupants = slot_holders(stuck, claim.slot) if claim.slot and claim.state in ("waiting", "held") else []
        return occupants[0] if occupants and len(occupants) >= limits[claim.slot] else None

    while free := [claim.id for claim in list(stuck.values()) if not stuck_on(claim) and stuck.pop(claim.id)]:
        if start.id in free:
            return []
    path = [start]
    while (following := stuck_on(path[-1])) and following not in path:
        path.append(following)
    return [*path, following] if following else path
