"""From a request to checked candidates."""

import pytest

from ctgapi.errors import CtgError
from ctgapi.v1.requests_pb2 import Action
from support.isolated import (
    PASSES,
    act,
    change,
    commit,
    document,
    head,
    leftovers,
    place,
    sh,
    stage_of,
    states,
    status,
    submit,
)
from support.world import git, until, write

AGENT = {"id": "fix", "kind": "changeset", "role": "implementer", "requirements": "Fix it.", "deliverable": "A commit."}
COMMIT = "git add -A; git commit -qm Work; echo Done."


def text(name, script, **fields):
    return {"id": name, "kind": "text", "run": sh(script), **fields}


def test_readiness_never_promotes_and_work_starts_from_the_pinned_commit(world):
    before = head(world)
    write(world.repo, {"a.txt": "uncommitted\n"})
    request = submit(world, change("one", "cp a.txt copy; mkdir __pycache__; touch __pycache__/x"))
    (task,) = request.tasks
    assert (states(request), status(request), request.next) == (
        ["ready_to_integrate"],
        "needs_attention",
        "ctg land job",
    )
    assert (head(world), task.base, task.evidence[0].tree) == (before, before, task.candidate.tree)
    assert not place(task).is_relative_to(world.repo)
    assert git(world.repo, "diff", "--name-only", before, task.candidate.commit) == "copy"
    assert "+one" in world.ctg("diff", "job", "one").stdout
    assert world.json("show", "job")["tasks"][0]["worktree"] == str(place(task))


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (change("t", "true"), "no new commit"),
        (change("t", "touch x; exit 3"), "exited 3"),
        (change("t", check={"command": "false"}), "`false` failed: it exited 1"),
        (change("t", check=sh("echo x >> a.txt")), "source files changed while it ran (a.txt)"),
        (change("t", check={"command": "no-such-program"}), "program not found"),
        (change("t", check=sh("git commit -q --allow-empty -m sly")), "is at"),
        (change("t", "git update-index --assume-unchanged a.txt; echo sly > a.txt; touch new"), "uncommitted changes"),
        (change("t", "git checkout -q --detach; touch new"), "has left its branch"),
        (change("t", "git commit -q --amend -m other"), "no longer descends"),
        (text("t", "touch made"), "changed its worktree"),
    ],
)
def test_what_is_no_clean_checked_commit_needs_attention(world, task, cause):
    request = submit(world, task)
    assert states(request) == ["needs_attention"]
    assert cause in request.note
    assert request.next.startswith("ctg ")


def test_context_flows_in_order_and_dependents_wait_for_staged_work(world):
    reader = {"run": sh('printf %s "$0" > notes', "{previous}"), "contextFrom": ["b", "a"]}
    request = submit(
        world,
        text("a", "echo alpha"),
        text("b", "echo beta"),
        change("notes") | reader,
        change("copy", "cp notes copy", dependsOn=["notes"]),
    )
    assert states(request) == ["completed", "completed", "ready_to_integrate", "pending"]
    with pytest.raises(CtgError, match="nothing is staged"):
        act(world, "advance")
    act(world, "stage", "notes")
    assert states(act(world, "advance"))[3] == "ready_to_integrate"
    world.ctg("land", "job")
    assert (world.repo / "copy").read_text() == "beta\nalpha"
    assert not leftovers(world.repo)


@pytest.mark.parametrize(
    ("checks", "ending"), [([], "completed"), ([PASSES], "completed"), ([sh("exit 1")], "final_failed")]
)
def test_a_graph_of_text_tasks_finishes_by_itself(world, checks, ending):
    request = submit(world, text("look", "cat a.txt"), finalChecks=checks)
    assert (status(request), request.tasks[0].answer, request.next) == (ending, "one\n", "")
    assert not leftovers(world.repo)


def test_a_failed_check_goes_back_to_the_worker_once(world):
    world.install("script-agent", f'grep -c "it said no" > tries.$CTG_PANE; {COMMIT}')
    failing = AGENT | {"checks": [sh("echo it said $0; false", "no")]}
    request = submit(world, failing)
    assert (states(request), request.corrections_left, request.tasks[0].prompts) == (["needs_attention"], 0, 2)
    assert sorted(path.read_text() for path in place(request.tasks[0]).glob("tries.*")) == ["0\n", "1\n"]
    assert request.next.startswith("ctg request revise job fix")


def test_a_persons_revise_spends_no_correction_and_an_agents_does(world):
    world.install("script-agent", f"tail -n 5 > heard; {COMMIT}")
    submit(world, AGENT | {"checks": [PASSES]})
    act(world, "stage")
    request = act(world, "revise", "fix", instruction="Rename it.")
    assert (states(request), request.corrections_left, stage_of(request)) == (["ready_to_integrate"], 1, "superseded")
    assert "Rename it." in (place(request.tasks[0]) / "heard").read_text()
    world.ctg("request", "revise", "job", "fix", "Again.", env={"CLAUDECODE": "1"})
    assert (
        "no correction left"
        in world.ctg("request", "revise", "job", "fix", "More.", env={"CLAUDECODE": "1"}, status=1).stderr
    )


def test_an_instruction_to_a_busy_worker_follows_its_checks(world):
    gate = world.gate()
    world.install("script-agent", f"{gate.wait}; tail -n 5 > heard; {COMMIT}")
    world.client.delegate(document(AGENT | {"checks": [PASSES]}))
    until(lambda: states(world.client.request("job")) == ["working"])
    world.client.act("job", Action.ACTION_REVISE, task="fix", instruction="Also this.")
    gate.open()
    request = world.client.wait_request("job")
    assert states(request) == ["ready_to_integrate"]
    assert "Also this." in (place(request.tasks[0]) / "heard").read_text()


def test_a_worker_gets_one_free_reminder_to_commit(world):
    world.install("script-agent", f"touch new; echo Made.; grep -q 'has uncommitted changes' || exit 0; {COMMIT}")
    request = submit(world, AGENT | {"checks": [PASSES]})
    assert (states(request), request.corrections_left) == (["ready_to_integrate"], 1)


@pytest.mark.parametrize(("verdict", "state"), [("PASS", "ready_to_integrate"), ("PASS, mostly", "needs_attention")])
def test_a_judge_sees_the_exact_patch_and_only_pass_passes(world, verdict, state):
    world.install("script-agent", f"grep -e '^+one' -e 'Is it tidy' | wc -l | grep -qx 2 && echo '{verdict}'")
    assert states(submit(world, change("one", judgment={"role": "reviewer", "criterion": "Is it tidy?"}))) == [state]


def test_what_a_person_commits_in_a_worktree_is_checked_again(world):
    request = submit(world, change("one", "echo broken > one.txt", check=sh("sh suite")))
    commit(place(request.tasks[0]), {"one.txt": "mended\n"})
    assert states(act(world, "resume", "one")) == ["ready_to_integrate"]
    commit(place(request.tasks[0]), {"one.txt": "broken\n"})
    with pytest.raises(CtgError, match="moved on from its candidate"):
        act(world, "stage")
    assert "failed" in world.ctg("land", "job", status=1).stderr


def test_stopping_keeps_the_work_and_resume_goes_on(world):
    gate = world.gate()
    world.client.delegate(document(change("one", f"touch begun; {gate.wait}"), change("two")))
    until(lambda: (task := world.client.request("job").tasks[0]).worktree and (place(task) / "begun").exists())
    assert world.json("stop", "job")["status"] == "needs_attention"
    assert not world.client.panes().panes
    gate.open()
    assert states(act(world, "resume")) == ["ready_to_integrate"] * 2


def test_requests_run_side_by_side_with_ports_of_their_own(world):
    (world.repo / ".git/config.lock").touch()
    names = [f"t{number}" for number in range(8)]
    for request_id in ("job", "other"):
        world.client.delegate(document(*(change(name, "echo $CTG_PORT > port") for name in names), id=request_id))
    tasks = [task for request_id in ("job", "other") for task in world.client.wait_request(request_id).tasks]
    assert len({int((place(task) / "port").read_text()) for task in tasks}) == 16


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        ([change("a", dependsOn=["b"]), change("b", dependsOn=["a"])], "cycle: "),
        ([change("a", dependsOn=["a"])], "cycle: a -> a"),
        (
            [change("one"), change("b", dependsOn=["onee"])],
            "tasks[1].dependsOn: there is no task `onee`; did you mean `one`?",
        ),
        ([change("a"), change("a")], "used twice"),
        ([change("a"), change("b", contextFrom=["a"])], "not a text task"),
        ([change("Big")], "lower-case"),
        ([change("a") | {"checks": []}], "at least one"),
        ([change("a"), AGENT | {"role": "implementor", "checks": [PASSES]}], "did you mean `implementer`?"),
    ],
)
def test_a_bad_graph_is_refused_and_nothing_is_created(world, tasks, cause):
    before = list(world.client.events())
    with pytest.raises(CtgError) as refusal:
        submit(world, *tasks)
    assert cause in "\n".join([refusal.value.message, *refusal.value.details])
    assert (list(world.client.events()), leftovers(world.repo)) == (before, [])


def test_a_reused_id_or_a_stale_identity_is_refused(world):
    submit(world, change("one"))
    with pytest.raises(CtgError, match="already has a request `job`"):
        submit(world, change("two"))
    for stale in ({"generation": 2}, {"expected_tip": "0" * 40}, {"candidate": head(world)}):
        with pytest.raises(CtgError, match="is stale"):
            act(world, "stage", "one", **stale)
    assert not world.client.request("job").generations


@pytest.mark.parametrize(
    ("kind", "cause"), [("plain", "needs a git repository"), ("unborn", "has none"), ("bare of tests", "no test suite")]
)
def test_isolated_work_says_what_a_directory_lacks_and_leaves_nothing(own_world, kind, cause):
    write(directory := own_world.scratch / "other", {"file": "x"})
    if kind != "plain":
        git(directory, "init", "-q")
    if kind == "bare of tests":
        commit(directory, {})
    with pytest.raises(CtgError, match=cause):
        own_world.client_in(directory).delegate(document(change("one")))
    assert not (own_world.home.ctg_home / "worktrees").exists()


@pytest.mark.parametrize("failing", ["the command", "the commit"])
def test_resuming_a_command_never_does_its_work_twice(world, failing):
    once = f"mkdir {world.scratch}/failed && exit 1; true"
    world.install("hook", once if failing == "the commit" else "true")
    (world.repo / ".git/hooks/pre-commit").symlink_to(world.scratch / "bin/hook")
    request = submit(
        world, change("one", f"echo more >> a.txt; echo x >> new; {once if failing == 'the command' else ''}")
    )
    assert states(request) == ["needs_attention"]
    act(world, "resume")
    act(world, "land")
    assert [(world.repo / name).read_text() for name in ("a.txt", "new")] == ["one\nmore\n", "x\n"]


def test_a_commit_by_hand_stands_in_for_a_failed_command(world):
    commit(place(submit(world, change("one", "exit 3")).tasks[0]), {"by-hand": "x"})
    assert status(act(world, "land")) == "completed"


def test_a_source_file_that_a_check_made_is_never_taken_for_granted(world):
    directory = place(submit(world, change("one", check=sh("test -e made || touch made"))).tasks[0])
    assert "uncommitted changes" in act(world, "resume").note
    act(world, "abort")
    assert (directory / "made").exists()
