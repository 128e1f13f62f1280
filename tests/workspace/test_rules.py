import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctgapi.errors import BUSY, CtgError
from ctgd.workspace import rules
from ctgd.workspace.checkout import Checkout
from ctgd.workspace.rules import Claim

A, A_SUB, A_OTHER, A_LINKED = Checkout("/a"), Checkout("/a/sub"), Checkout("/a/other"), Checkout("/a/wt", "/a/wt")
B, AB = Checkout("/b"), Checkout("/ab")
LIMITS = {"check": 1}
# Written out, so that the property does not lean on the code that it tests.
TOUCHING = {frozenset(pair) for pair in ((A, A_SUB), (A, A_OTHER))}


def queue_of(*claims):
    queue = {}
    for claim in claims:
        queue = rules.request(queue, claim, LIMITS)
    return queue


def claim(name, *checkouts, **fields):
    return Claim(name, "work", checkouts, **fields)


def states(queue):
    return {name: entry.state for name, entry in queue.items()}


@pytest.mark.parametrize(
    ("other", "state"), [(A, "waiting"), (A_SUB, "waiting"), (A_LINKED, "granted"), (AB, "granted")]
)
def test_holds_conflict_by_containment_except_into_a_linked_worktree(other, state):
    assert queue_of(claim("x", A), claim("y", other))["y"].state == state
    assert queue_of(claim("y", other), claim("x", A))["x"].state == state


def test_shared_claims_go_together_and_do_not_starve_a_writer():
    shared = {"exclusive": False}
    queue = queue_of(claim("s1", A, **shared), claim("s2", A, **shared), claim("w", A), claim("s3", A, **shared))
    assert states(queue) == {"s1": "granted", "s2": "granted", "w": "waiting", "s3": "waiting"}


def test_several_checkouts_are_taken_all_or_none():
    queue = queue_of(claim("b", B), claim("both", A, B))
    assert rules.obstacles(queue, queue["both"]) == ([queue["b"]], 0)
    assert states(rules.finish(queue, "b", LIMITS)) == {"both": "granted"}


def test_a_hold_lasts_for_nested_work_which_queues_among_itself():
    queue = queue_of(claim("h", A), claim("w", A), claim("n1", A, inside=("h",)), claim("n2", A, inside=("h",)))
    queue = rules.finish(queue, "h", LIMITS)
    assert states(queue) == {"h": "lingering", "w": "waiting", "n1": "granted", "n2": "waiting"}
    assert states(rules.finish(rules.finish(queue, "n1", LIMITS), "n2", LIMITS)) == {"w": "granted"}


def test_a_slot_is_taken_after_the_checkout_and_nested_work_takes_none():
    queue = queue_of(claim("c1", A, slot="check"), claim("c2", B, slot="check"), claim("w", B))
    queue = rules.request(queue, claim("n", A, slot="check", inside=("c1",)), LIMITS)
    assert states(queue) == {"c1": "granted", "c2": "held", "w": "waiting", "n": "granted"}


def test_a_cycle_is_refused_and_named():
    queue = queue_of(claim("x", A), claim("y", B), claim("xb", B, inside=("x",)))
    with pytest.raises(CtgError, match=r"this request -> x \(work\) -> xb \(work\) -> y \(work\) -> this request"):
        rules.request(queue, claim("ya", A, inside=("y",)), LIMITS)


def test_a_cycle_through_a_slot_is_refused():
    queue = queue_of(claim("c1", A, slot="check"), claim("c2", B, slot="check"))
    with pytest.raises(CtgError, match="cycle"):
        rules.request(queue, claim("n", B, inside=("c1",)), LIMITS)


def touch(one, other):
    return any(a == b or frozenset((a, b)) in TOUCHING for a in one.checkouts for b in other.checkouts)


def clash(one, other):
    unrelated = one.id not in other.inside and other.id not in one.inside
    return unrelated and (one.exclusive or other.exclusive) and touch(one, other)


def check_invariants(queue):
    for earlier, later in itertools.combinations(queue.values(), 2):
        if clash(earlier, later):
            assert "waiting" in (earlier.state, later.state), "two writers"
            assert later.inside or later.state == "waiting", "a waiter was passed"
    assert len([c for c in queue.values() if c.slot and c.state == "granted"]) <= LIMITS["check"]
    for entry in queue.values():
        if entry.state != "granted":
            assert rules.obstacles(queue, entry)[0], "it waits for nobody"
        for holder in entry.inside:
            assert holder not in queue or queue[holder].state in ("granted", "lingering")


@settings(max_examples=200)
@given(st.data())
def test_random_calls_keep_one_writer_keep_order_and_never_deadlock(data):
    queue = {}
    for number in range(data.draw(st.integers(1, 25))):
        running = [entry for entry in queue.values() if entry.state == "granted" and entry.exclusive]
        if queue and data.draw(st.integers(0, 3)) == 0:
            before, ending = queue, data.draw(st.sampled_from(list(queue)))
            queue = rules.finish(queue, ending, LIMITS)
            for entry in queue.values():
                if ending in entry.inside and touch(entry, before[ending]):
                    assert ending in queue, "a hold ended before its nested work"
        else:
            parent = data.draw(st.sampled_from([None, *running]))
            checkouts = data.draw(st.sets(st.sampled_from([A, A_SUB, A_OTHER, A_LINKED, B]), min_size=1, max_size=2))
            new = claim(
                f"c{number}",
                *sorted(checkouts),
                exclusive=data.draw(st.integers(0, 3)) > 0,
                inside=(parent.id, *parent.inside) if parent else (),
                slot=data.draw(st.sampled_from(["", "check"])),
            )
            try:
                queue = rules.request(queue, new, LIMITS)
            except CtgError as refusal:
                assert (refusal.kind, parent is not None) == (BUSY, True)
        check_invariants(queue)

    # Let each holder wait for all that it started, as a foreground call does. The queue must still drain.
    while queue:
        awaited = {holder for entry in queue.values() for holder in entry.inside}
        free = [entry.id for entry in queue.values() if entry.state == "granted" and entry.id not in awaited]
        assert free, f"deadlock: {queue}"
        queue = rules.finish(queue, free[0], LIMITS)
        check_invariants(queue)
