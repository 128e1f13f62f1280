import re

from support.agents import say
from support.isolated import act, leftovers, sh, states, status, submit, with_suite
from support.world import git


def test_a_changeset_is_corrected_by_the_same_worker_judged_and_promoted(world, agent):
    with_suite(world)
    agent.script(
        agent.shell("echo broken > fix.txt && git add fix.txt && git commit -qm 'First try'"),
        say("I chose plover."),
        agent.shell("echo mended > fix.txt && git commit -qam 'Second try'"),
        say("Mended."),
        say("PASS"),
    )
    task = {
        "id": "fix",
        "kind": "changeset",
        "role": "implementer",
        "requirements": "Fix it.",
        "deliverable": "A commit.",
    }
    task |= {"checks": [sh("sh suite || { echo $((6 * 7)) failures; false; }")]}
    request = submit(world, task | {"judgment": {"role": "reviewer", "criterion": "Is it mended?"}})
    assert (states(request), request.corrections_left) == (["ready_to_integrate"], 0), request.note
    assert re.search(r"Fix it\..*I chose plover\..*42 failures", agent.heard(2))
    assert re.search(r"Is it mended\?.*\+mended", agent.heard(4))
    assert "plover" not in agent.heard(4)
    assert request.tokens == 4 * 130

    assert status(act(world, "land")) == "completed"
    assert ((world.repo / "fix.txt").read_text(), leftovers(world.repo)) == ("mended\n", [])
    assert "First try" in git(world.repo, "log", "--format=%s")
