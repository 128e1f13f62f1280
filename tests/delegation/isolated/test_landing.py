"""Nothing reaches the user's checkout unless that very tree has passed, and nothing of theirs is lost on the way."""

import shutil

import pytest

from ctgapi.errors import CtgError
from ctgapi.v1.requests_pb2 import Action
from support.isolated import (
    act,
    change,
    commit,
    desk,
    head,
    leftovers,
    place,
    request_file,
    sh,
    stage_of,
    states,
    status,
    submit,
)
from support.world import git, write


def validated(world, *tasks):
    submit(world, *tasks)
    for task in tasks:
        act(world, "stage", task["id"])
    request = act(world, "validate")
    assert stage_of(request) == "ready", request.note
    return request


def test_land_runs_the_whole_way(world):
    before = head(world)
    world.ctg("delegate", request_file(world, change("one"), change("two"), finalChecks=[sh("test -e one -a -e two")]))
    assert before[:12] in world.ctg("land", "job").stdout
    request = world.client.request("job")
    assert (status(request), states(request), head(world)) == (
        "completed",
        ["completed"] * 2,
        request.generations[0].tip,
    )
    assert [entry.name for entry in request.generations[0].evidence][1] == "sh suite"
    assert (git(world.repo, "status", "--porcelain"), leftovers(world.repo)) == ("", [])
    assert not list((world.home.state / "callers").iterdir())
    world.ctg("land", "job")


def test_each_action_can_be_taken_by_hand(world):
    submit(world, change("one"), change("two"))
    world.ctg("request", "stage", "job", "one")
    assert "is open" in world.ctg("request", "promote", "job", status=1).stderr
    world.ctg("request", "validate", "job")
    assert "two is neither staged nor rejected" in world.ctg("request", "promote", "job", status=1).stderr
    world.ctg("request", "stage", "job")
    assert "is open" in world.ctg("request", "promote", "job", status=1).stderr
    assert world.ctg("diff", "job").stdout.count("diff --git") == 2
    world.ctg("request", "validate", "job")
    assert world.json("request", "promote", "job")["status"] == "completed"


def test_candidates_that_fail_only_together_never_land(world):
    before = desk(world.repo)
    submit(world, change("left", check=sh("sh suite")), change("right", check=sh("sh suite")))
    assert "`sh suite` failed" in world.ctg("land", "job", status=1).stderr
    with pytest.raises(CtgError, match="validation failed"):
        act(world, "promote")
    assert desk(world.repo) == before
    kept = world.json("land", "job", "--skip", "right")["tasks"][1]["worktree"]
    assert ((world.repo / "left").exists(), (world.repo / "right").exists()) == (True, False)
    world.ctg("request", "release", "job", "right")
    assert kept not in str(leftovers(world.repo))
    assert (
        git(world.repo, "show", git(world.repo, "for-each-ref", "--format=%(refname):right", "refs/ctg/rescue"))
        == "right"
    )


@pytest.mark.parametrize(
    ("files", "gutting", "named"),
    [
        ({}, "echo true > suite", "changes suite"),
        ({}, 'sed -i \'s/"sh", "suite"/"true"/\' .ctg.toml', "changes .ctg.toml"),
        ({"tests/test_a.py": "assert 1"}, "rm tests/test_a.py", "deletes tests/test_a.py"),
        ({"tests/test_a.py": "assert 1"}, "mv tests/test_a.py tests/a.txt", "deletes tests/test_a.py"),
        (
            {".ctg.toml": "", "Makefile": "test:\n\tsh suite\n"},
            "printf 'test:\\n\\ttrue\\n' > Makefile",
            "changes Makefile",
        ),
    ],
)
def test_work_that_guts_the_suite_lands_only_where_allowed(world, files, gutting, named):
    before = commit(world.repo, {"pad": "x", **files})
    submit(world, change("gut", gutting))
    assert named in world.ctg("land", "job", status=1).stderr
    assert head(world) == before
    submit(world, change("gut", gutting), id="allowed", allowSuiteChange=True)
    world.ctg("land", "allowed")


def test_a_check_is_reused_only_for_the_identical_tree(world):
    suite = {"command": "sh", "args": ["suite"]}
    alone = validated(world, change("one", check=suite))
    assert alone.generations[0].evidence[1].reused_from == "one"
    commit(world.repo, {"other": "x"})
    assert act(world, "land").generations[1].evidence[1].reused_from == ""


def test_a_conflict_is_resolved_by_editing_adding_and_landing_again(world):
    submit(world, change("one", "echo 1 > a.txt"), change("two", "echo 2 > a.txt"))
    stopped = world.ctg("land", "job", status=1).stderr
    directory = place(world.client.request("job").generations[0])
    assert f"{directory}; edit" in stopped
    assert "\n  a.txt\n" in stopped
    git(directory, "add", "a.txt")
    assert "a.txt" in world.ctg("land", "job", status=1).stderr
    write(directory, {"a.txt": "both\n"})
    git(directory, "add", "a.txt")
    # The resolution also outlasts the refresh that this commit forces.
    commit(world.repo, {"meanwhile": "x"})
    world.ctg("land", "job")
    assert ((world.repo / "a.txt").read_text(), leftovers(world.repo)) == ("both\n", [])


def test_one_correction_is_allowed_and_validated(world):
    submit(world, change("left"), change("right"))
    directory = place(act(world, "land").generations[0])
    with pytest.raises(CtgError, match="exactly one new commit"):
        act(world, "correct")
    commit(directory, {"a.txt": "no help"})
    assert stage_of(act(world, "land")) == "validation_failed"
    git(directory, "rm", "-q", "left")
    git(directory, "commit", "-qm", "Second fix")
    with pytest.raises(CtgError, match="had its one correction"):
        act(world, "correct")
    act(world, "refresh")
    directory = place(act(world, "land").generations[1])
    git(directory, "rm", "-q", "left")
    git(directory, "commit", "-qm", "Fix")
    assert stage_of(act(world, "land")) == "promoted"
    assert not (world.repo / "left").exists()


def test_a_final_judgment_is_needed_even_when_checks_are_reused(world):
    world.install("script-agent", "echo '[P1] one:1 No.'")
    submit(world, change("one"), finalJudgment={"role": "reviewer", "criterion": "Sound?"})
    assert "the judge has findings" in act(world, "land").note


DESKS = {
    "has moved": lambda repo: commit(repo, {"later": "x"}),
    "uncommitted changes": lambda repo: write(repo, {"a.txt": "edited"}),
    "rebase is under way": lambda repo: git(repo, "-c", "sequence.editor=echo break >", "rebase", "-qi", "HEAD"),
    "not on trunk": lambda repo: git(repo, "switch", "-qc", "other"),
    "in the way; move them\n  one": lambda repo: write(repo, {"one": "mine"}),
    "in the way; move them\n  .env": lambda repo: write(repo, {".env": "SECRET=mine"}),
    "in the way; move them\n  dir": lambda repo: write(repo, {"dir": "a file"}),
    "in the way; move them\n  one/inner": lambda repo: write(repo, {"one/inner": "mine"}),
}


@pytest.mark.parametrize("cause", DESKS)
def test_a_refused_promotion_leaves_the_checkout_byte_for_byte(world, cause):
    commit(world.repo, {".gitignore": ".env\n"})
    validated(world, change("one", "echo 1 > one; echo x > .env; git add -f .env; mkdir dir; touch dir/f"))
    DESKS[cause](world.repo)
    before = desk(world.repo)
    assert cause in world.ctg("request", "promote", "job", status=1).stderr
    assert desk(world.repo) == before
    assert not world.client.claims().claims


def test_keep_edits_allows_only_edits_that_do_not_overlap(world):
    validated(world, change("one", "echo 1 > a.txt"))
    write(world.repo, {"a.txt": "mine", "suite": "# mine\n"})
    assert "overlap" in world.ctg("land", "job", "--keep-edits", status=1).stderr
    git(world.repo, "checkout", "a.txt")
    world.ctg("land", "job", "--keep-edits")
    assert [(world.repo / name).read_text() for name in ("a.txt", "suite")] == ["1\n", "# mine\n"]


def test_a_promotion_waits_for_the_checkout_and_outlives_its_client(world):
    submit(world, change("one"))
    holder, gate = world.hold()
    client = world.spawn("land", "job")
    assert any(f"waiting for {holder.id}".encode() in line for line in client.stderr)
    client.terminate()
    gate.open()
    assert status(world.client.wait_request("job")) == "completed"


def test_a_refresh_after_an_amend_does_not_bring_the_old_commit_back(world):
    replaced = commit(world.repo, {"secret": "x"})
    submit(world, change("one", "echo 1 > one; git add one; git commit -qm First; echo 2 > two"))
    git(world.repo, "rm", "-q", "secret")
    git(world.repo, "commit", "-q", "--amend", "--allow-empty", "-m", "Amended")
    world.ctg("land", "job")
    assert replaced not in git(world.repo, "rev-list", "HEAD")
    assert git(world.repo, "log", "-3", "--format=%s").split() == ["one", "First", "Amended"]
    assert not (world.repo / "secret").exists()


def test_a_rejected_task_does_not_return_through_the_base_of_another(world):
    submit(world, change("bad"), change("base"), change("top", dependsOn=["base"]), change("child", dependsOn=["bad"]))
    for verb, task in (("stage", "bad"), ("stage", "base"), ("advance", "")):
        act(world, verb, task)
    assert states(act(world, "land", skip=["bad"])) == ["rejected", "completed", "completed", "rejected"]
    assert {"base", "top"} == {"bad", "base", "top", "child"} & {path.name for path in world.repo.iterdir()}


def test_unusual_git_settings_change_no_outcome(own_world):
    settings = {
        "merge": "ff = only\nverifySignatures = true\nautoStash = true\nconflictStyle = diff3",
        "status": "showUntrackedFiles = no\nshort = true\nbranch = true",
        "branch": "autoSetupMerge = always",
        'branch "dev/main"': "mergeOptions = --squash",
        "diff": "noprefix = true\nrenames = copies\nignoreSubmodules = all",
        "color": "ui = always",
        "log": "showSignature = true",
        "core": "abbrev = 4\ncommentChar = %",
    }
    write(own_world.env["HOME"], {".gitconfig": "".join(f"[{name}]\n{body}\n" for name, body in settings.items())})
    git(own_world.repo, "branch", "-m", "dev/main")
    git(own_world.repo, "branch", "ctg")
    git(own_world.repo, "tag", "dev/main", "HEAD~")
    submit(own_world, change("one"), change("two"))
    assert status(act(own_world, "land")) == "completed"
    assert git(own_world.repo, "ls-files", "one", "two").split() == ["one", "two"]
    assert git(own_world.repo, "status", "--porcelain") == ""


@pytest.mark.parametrize("waiter", ["hook", "signing"])
def test_git_that_waits_for_input_meets_a_deadline_and_signing_is_not_skipped(own_world, waiter):
    own_world.configure("git_timeout_seconds = 2\ngrace_seconds = 0.1")
    submit(own_world, change("one"))
    own_world.install("waits", "sleep 999")
    if waiter == "hook":
        (own_world.repo / ".git/hooks/pre-merge-commit").symlink_to(own_world.scratch / "bin/waits")
    else:
        git(own_world.repo, "config", "commit.gpgSign", "true")
        git(own_world.repo, "config", "gpg.program", "waits")
    before = head(own_world)
    assert "commit signing or a hook may be waiting for input" in own_world.ctg("land", "job", status=1).stderr
    assert head(own_world) == before


def test_abort_removes_only_what_holds_nothing(world):
    submit(world, change("one"), change("idle", "true"))
    request = act(world, "abort")
    assert (status(request), list(request.worktrees)) == ("aborted", [request.tasks[0].worktree])
    with pytest.raises(CtgError, match="finished"):
        world.client.act("job", Action.ACTION_LAND)


def test_a_worker_may_not_land(world):
    submit(world, change("one"))
    attempt = world.delegate({"run": sh("ctg land job"), "access": "write"})
    assert "a worker may not land" in attempt.tasks[0].cause
    assert "next: ctg land job" in world.ctg("recover").stdout


def test_skipping_a_conflict_lands_the_rest_and_cleans_up(world):
    submit(world, change("one", "echo 1 > a.txt"), change("two", "echo 2 > a.txt"))
    assert "--skip two" in world.ctg("land", "job", status=1).stderr
    assert world.json("land", "job", "--skip", "two")["status"] == "completed"


def test_a_worktree_that_someone_removed_comes_back(world):
    flaky = sh(f"mkdir {world.scratch}/second-time && exit 1; true")
    submit(world, change("one"), finalChecks=[flaky])
    shutil.rmtree(place(act(world, "land").generations[0]))
    assert status(act(world, "land")) == "completed"
