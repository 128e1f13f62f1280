import re

from support.agents import say
from support.isolated import act, commit, leftovers, place, sh, states, status, submit, with_suite
from support.terminal import UserTerminal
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


def test_a_takeover_resumes_the_conversation_and_its_commit_is_checked(world, agent):
    with_suite(world)
    agent.script(agent.shell("touch first && git add first && git commit -qm First"), say("I chose plover."))
    request = world.client.wait_request(world.client.delegate_tasks(["Pick a bird"], isolated=True).id)
    directory = place(request.tasks[0])
    agent.skip_first_run_questions(world.env["HOME"], world.repo, directory)
    with UserTerminal(world, "takeover", request.id, "pick-bird", columns=120, rows=50) as terminal:
        terminal.shows("I chose plover.")
        mine = commit(directory, {"second": "x"})
        world.client.stop(world.client.request(request.id).tasks[0].takeover_pane_id)
        assert terminal.exit_status() == 0
    (task,) = world.client.request(request.id).tasks
    assert (task.candidate.commit, task.evidence[0].tree) == (mine, task.candidate.tree)
