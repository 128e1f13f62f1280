"""The local merge queue."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.isolated import commit, desk, head, leftovers, place, stage_of, states, status
from support.terminal import UserTerminal
from support.world import git, until, write


def branch(world, name, files=None, start="trunk"):
    git(world.repo, "switch", "-qc", name, start)
    tip = commit(world.repo, files or {name: name}, f"Add {name}")
    git(world.repo, "switch", "-q", "trunk")
    return tip


def present(world, *names):
    return [name for name in names if (world.repo / name).exists()]


def offered(stderr):
    return shlex.split(re.findall(r"`ctg (land [^`]*)`", stderr.splitlines()[-1])[0])


@pytest.mark.parametrize(
    "names",
    [["a", "left", "b", "right", "c"], ["left", "right", "a", "b", "c"], ["a", "b", "c", "left", "right"]],
    ids="-".join,
)
def test_the_culprit_among_five_is_named_and_the_other_four_land(world, names):
    tips, before = [branch(world, name) for name in names], desk(world.repo)
    stopped = world.ctg("land", *names, status=1).stderr
    assert "the culprit is right" in stopped
    assert desk(world.repo) == before
    assert f"git reset --keep {head(world)[:12]}" in world.ctg(*offered(stopped)).stdout
    assert present(world, *names) == [name for name in names if name != "right"]
    assert ([git(world.repo, "rev-parse", name) for name in names], leftovers(world.repo)) == (tips, [])


def test_a_target_that_fails_by_itself_blames_no_branch(world):
    branch(world, "a"), branch(world, "b")
    commit(world.repo, {"a.txt": "broken"})
    assert "it fails on trunk itself" in world.ctg("land", "a", "b", status=1).stderr


def test_skipping_a_branch_skips_those_stacked_on_it(world):
    branch(world, "low"), branch(world, "high", start="low"), branch(world, "other")
    world.ctg("land", "high", "low", "other", "--skip", "low")
    assert present(world, "low", "high", "other") == ["other"]


def test_two_clients_land_while_a_third_commits(world):
    passed = world.scratch / "passed"
    commit(world.repo, {"suite": f"sleep 0.2; git rev-parse HEAD >> {passed}"})
    tips = [branch(world, name) for name in ("a", "b")]
    clients = [world.spawn("land", name) for name in ("a", "b")]
    for number in range(3):
        # Each commit falls into a validation, and so makes it void.
        until(
            lambda: any(
                stage_of(r) == "validating"
                for r in world.client.requests().requests
                if r.generations and r.checkout == bytes(world.repo)
            )
        )
        tips.append(
            world.client.logs(world.finish(f"echo > c{number}; git add .; git commit -qm c; git rev-parse HEAD").id)
            .decode()
            .strip()
        )
    assert [client.wait() for client in clients] == [0, 0]
    assert set(tips) <= set(git(world.repo, "rev-list", "HEAD").split())
    promoted = [
        line.split()[0]
        for line in git(world.repo, "log", "-g", "--format=%H %gs", "trunk").splitlines()
        if "Fast-forward" in line
    ]
    assert len(promoted) == 2
    assert set(promoted) <= set(passed.read_text().split())


def test_landings_queue_and_say_whom_they_wait_for(world):
    gate = world.gate()
    commit(world.repo, {"suite": gate.wait})
    branch(world, "a"), branch(world, "b")
    first, second = world.client.land(["a"]), world.client.land(["b"])
    until(lambda: world.client.request(second.id).note == f"waiting for {first.id} to land")
    gate.open()
    assert [len(world.client.wait_request(request.id).generations) for request in (first, second)] == [1, 1]


def test_a_target_that_never_rests_ends_the_landing(world):
    commit(world.repo, {"suite": f"git -C {world.repo} commit -q --allow-empty -m again"})
    branch(world, "a")
    assert "trunk moved 10 times" in world.ctg("land", "a", status=1).stderr


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("how", ["amend", "rebase"])
def test_a_replaced_commit_is_not_brought_back(world, how, when):
    replaced = commit(world.repo, {"secret": "x"})
    branch(world, "feature")
    if when == "during":
        world.ctg("land", "feature", "--no-promote")
    if how == "amend":
        git(world.repo, "rm", "-q", "secret")
        git(world.repo, "commit", "-q", "--amend", "--allow-empty", "-m", "Amended")
    else:
        git(world.repo, "rebase", "-q", "--onto", "HEAD~", "HEAD")
    world.ctg("land", "feature")
    assert replaced not in git(world.repo, "rev-list", "HEAD")
    assert present(world, "secret", "feature") == ["feature"]


def test_commits_that_were_moved_off_the_target_onto_a_branch_do_land(world):
    commit(world.repo, {"first": "x"})
    branch(world, "feature")
    git(world.repo, "reset", "-q", "--hard", "HEAD~")
    assert "reset off trunk" in world.ctg("land", "feature").stderr
    assert present(world, "first", "feature") == ["first", "feature"]


def test_branch_leaves_one_validated_commit_and_the_desk_untouched(world):
    branch(world, "a"), branch(world, "left"), branch(world, "right")
    write(world.repo, {"a.txt": "mine"})
    before = desk(world.repo)
    stopped = world.ctg("land", "a", "left", "right", "--branch", "pr", "--squash", status=1).stderr
    landed = world.json(*offered(stopped))
    assert (landed["status"], desk(world.repo), leftovers(world.repo)) == ("completed", before, [])
    assert git(world.repo, "rev-parse", "pr^{tree}", "pr^@").split() == [landed["generations"][-1]["tree"], head(world)]
    assert git(world.repo, "log", "-1", "--format=%B", "pr") == "Land a, left\n\n* Add a\n* Add left"


def test_a_conflict_is_taken_up_by_the_same_command(world):
    branch(world, "feature", {"a.txt": "theirs\n"})
    commit(world.repo, {"a.txt": "ours\n"})
    directory = place(world.client.wait_request(world.client.land(["feature"]).id).generations[0])
    write(directory, {"a.txt": "both\n"})
    git(directory, "add", "a.txt")
    world.ctg("land", "feature")
    assert (world.repo / "a.txt").read_text() == "both\n"


def test_a_branch_that_was_mended_replaces_its_failed_landing(world):
    branch(world, "feature", {"b.txt": "broken"})
    failed = world.json("land", "feature", status=1)["id"]
    git(world.repo, "switch", "-q", "feature")
    commit(world.repo, {"b.txt": "mended"})
    git(world.repo, "switch", "-q", "trunk")
    assert "has moved since" in world.ctg("land", failed, status=1).stderr
    world.ctg("land", "feature")
    assert (status(world.client.wait_request(failed)), leftovers(world.repo)) == ("aborted", [])


def test_a_branch_may_change_the_suite_only_when_allowed(world):
    branch(world, "a"), branch(world, "gut", {"suite": "true"})
    assert re.search("--allow-suite-change.*the culprit is gut", world.ctg("land", "a", "gut", status=1).stderr)
    world.ctg("land", "a", "gut", "--allow-suite-change")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["feature", "featrue"], "no request or branch `featrue`; did you mean `feature`?"),
        (["feature", "empty"], "empty: it has no commit that trunk lacks"),
        (["trunk"], "no commit that trunk lacks"),
        (["feature", "--branch", "empty"], "the name is in use"),
        (["feature", "--branch", "a..b"], "cannot be a branch's name"),
        (["feature", "--skip", "other"], "no task `other`"),
    ],
)
def test_a_bad_landing_says_why_and_changes_nothing(world, arguments, cause):
    branch(world, "feature")
    git(world.repo, "branch", "empty")
    before = list(world.client.events()), git(world.repo, "for-each-ref")
    assert cause in world.ctg("land", *arguments, status=None).stderr
    assert (list(world.client.events()), git(world.repo, "for-each-ref")) == before


@pytest.mark.parametrize("case", ["tightened since", "loosened on the desk"])
def test_the_suite_of_the_commit_landed_on_always_runs(world, case):
    project = 'suite = "all"\n[checks.all]\nargv = ["sh", "-c", "{}"]'.format
    branch(world, "bad")
    early = world.json("land", "bad", "--no-promote")["id"]
    commit(world.repo, {".ctg.toml": project("test ! -e bad")})
    if case == "loosened on the desk":
        write(world.repo, {".ctg.toml": project("true")})
    stopped = world.ctg("land", early if case == "tightened since" else "bad", "--keep-edits", status=1)
    assert ("test ! -e bad'` failed" in stopped.stderr, present(world, "bad")) == (True, [])


def test_what_one_probe_built_does_not_decide_the_next(world):
    commit(world.repo, {".gitignore": "*.o", "suite": "test -e b && touch b.o; test ! -e b.o"})
    names = [name for name in "abcde" if branch(world, name)]
    assert "the culprit is b" in world.ctg("land", *names, status=1).stderr


def test_a_landing_under_way_keeps_its_options(world):
    gate = world.gate()
    commit(world.repo, {"suite": gate.wait})
    branch(world, "a")
    first = world.spawn("land", "a", "--branch", "pr")
    until(lambda: any(r.checkout == bytes(world.repo) and r.generations for r in world.client.requests().requests))
    assert "other options" in world.ctg("land", "a", status=1).stderr
    gate.open()
    assert (first.wait(), present(world, "a"), git(world.repo, "show", "pr:a")) == (0, [], "a")


def test_stacked_branches_are_picked_once_after_an_amend(world):
    commit(world.repo, {"m": "1"})
    branch(world, "low", {"f": "one"}), branch(world, "mid", {"f": "two"}, "low"), branch(world, "top", start="mid")
    git(world.repo, "commit", "-q", "--amend", "-m", "Amended")
    world.ctg("land", "mid", "top")
    assert git(world.repo, "log", "-4", "--format=%s").splitlines() == ["Add top", "Add mid", "Add low", "Amended"]


def test_a_squashed_branch_lands_only_what_is_new(world):
    branch(world, "f", {"f": "one"})
    world.ctg("land", "f", "--squash")
    assert "no commit that trunk lacks" in world.ctg("land", "f", "--squash", status=1).stderr
    git(world.repo, "switch", "-q", "f")
    commit(world.repo, {"f": "two"})
    git(world.repo, "switch", "-q", "trunk")
    world.ctg("land", "f", "--squash")
    assert (world.repo / "f").read_text() == "two"


def test_a_worktree_whose_landing_was_undone_is_not_removed(world):
    commit(Path(world.ctg("worktree", "new", "w").stdout.strip()), {"precious": "x"})
    before = head(world)
    world.ctg("land", "w")
    git(world.repo, "reset", "-q", "--keep", before)
    assert "no other branch has" in world.ctg("worktree", "rm", "w", status=1).stderr


def test_delegating_to_worktrees_needs_only_the_tasks(world):
    world.install("script-agent", "touch $CTG_PANE; git add .; git commit -qm Work; echo Done.")
    texts = ["Fix the pagination bug, please", "Fix the pagination bug again", "日本語"]
    request = world.json("delegate", "--worktree", "--wait", *texts)
    assert [task["id"] for task in request["tasks"]] == ["fix-pagination-bug", "fix-pagination-bug-2", "task"]
    assert request["tasks"][0]["evidence"][0]["name"] == "sh suite"
    world.ctg("land", "fix-pagination-bug")
    assert world.json("delegate", "--worktree", texts[0])["id"] == "fix-pagination-bug-2"


def test_what_a_person_commits_in_a_takeover_is_checked_again(world):
    world.install("script-agent", "sleep 999")
    world.env["SHELL"] = "sh"
    request = world.client.delegate_tasks(["Slow work"], isolated=True)
    until(lambda: states(world.client.request(request.id)) == ["working"])
    for content, code in (("broken", 1), ("fine", 0)):
        with UserTerminal(world, "takeover", request.id, "slow-work") as terminal:
            until(terminal.is_raw)
            terminal.type(f"echo {content} > b.txt; git add .; git commit -qm Mine; exit\r".encode())
            assert terminal.exit_status() == code, terminal.screen()
    world.ctg("land", request.id)
    assert (world.repo / "b.txt").read_text() == "fine\n"


def test_the_guide_works(own_world):
    git(own_world.repo, "rm", "-q", ".ctg.toml")
    commit(own_world.repo, {"Makefile": "test:\n\tsh suite\n", "README.md": "# Project\n"})
    guide = (Path(__file__).parents[3] / "docs/guide.md").read_text()
    done = own_world.shell("set -e\n" + "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)))
    assert done.returncode == 0, done.stderr
    assert git(own_world.repo, "ls-tree", "--name-only", "notes-for-review", "greeting.txt", "notes.txt").split() == [
        "greeting.txt",
        "notes.txt",
    ]
    assert (git(own_world.repo, "status", "--porcelain"), present(own_world, "greeting.txt", "notes.txt")) == (
        "M README.md",
        ["greeting.txt"],
    )


def test_landings_that_share_a_branch_and_start_together_both_land(world):
    branch(world, "a"), branch(world, "b"), branch(world, "c")
    with ThreadPoolExecutor() as pool:
        started = list(pool.map(world.client.land, (["a", "b"], ["b", "c"])))
    assert [status(world.client.wait_request(request.id)) for request in started] == ["completed", "completed"]
