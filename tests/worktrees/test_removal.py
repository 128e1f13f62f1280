"""Your work is never lost."""

import pytest

from ctgapi.errors import CtgError
from support.isolated import act, change, commit, leftovers, place, sh, status, submit, with_suite
from support.terminal import UserTerminal
from support.world import UNLOCKED, git, make_repository, write


@pytest.fixture
def world(world):
    library = make_repository(world.scratch / "library", {"lib.py": "1"})
    git(world.repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "module")
    with_suite(world, **{".gitignore": "*.log\n.env\n", ".worktreeinclude": ".env\n"})
    write(world.repo, {".env": "KEY=1"})
    return world


def detached_commit(directory):
    git(directory, "checkout", "-q", "--detach")
    commit(directory, {"lonely": "x"})


HOLDINGS = {
    "untracked: notes": lambda world, at: write(at, {"notes": "x"}),
    "not in git: mine.log": lambda world, at: write(at, {"mine.log": "x"}),
    "not in git: .env": lambda world, at: write(at, {".env": "KEY=edited"}),
    "has left its branch": lambda world, at: detached_commit(at),
    "moved on to the commit": lambda world, at: commit(at, {"later": "x"}),
    "changed: module/lib.py": lambda world, at: write(at, {"module/lib.py": "2"}),
    "not in git: module/new": lambda world, at: write(at, {"module/new": "2"}),
    "only in the submodule": lambda world, at: (
        commit(at / "module", {"x": "1"}),
        git(at / "module", "branch", "kept"),
        git(at / "module", "checkout", "-q", "HEAD~"),
    ),
    "hidden from git": lambda world, at: git(at, "update-index", "--assume-unchanged", "a.txt"),
    "is inside it": lambda world, at: world.start("sleep 999", world.client_in(at), access=UNLOCKED),
    "locked": lambda world, at: git(at, "worktree", "lock", "."),
}


@pytest.mark.parametrize("blocker", HOLDINGS)
def test_cleanup_keeps_a_worktree_that_holds_something_and_says_what(world, blocker):
    directory = place(submit(world, change("one")).tasks[0])
    act(world, "land", no_promote=True)
    HOLDINGS[blocker](world, directory)
    request = act(world, "promote")
    assert (status(request), request.next) == ("needs_attention", "ctg request cleanup job")
    assert blocker in "\n".join(request.blockers)
    assert directory.exists()


def test_submodules_caches_copies_and_what_checks_made_do_not_block(world):
    submit(
        world,
        change("one", "cat module/lib.py > one; mkdir node_modules; touch node_modules/x", check=sh("date > run.log")),
    )
    assert (status(act(world, "land")), leftovers(world.repo)) == ("completed", [])


def test_cleanup_can_be_repeated_once_the_blocker_is_gone(world):
    directory = place(submit(world, change("one", "touch one mine.log")).tasks[0])
    assert "mine.log" in world.ctg("land", "job").stdout
    assert "mine.log" in world.ctg("request", "cleanup", "job", status=1).stderr
    (directory / "mine.log").unlink()
    assert world.json("request", "cleanup", "job")["status"] == "completed"


def answer(world, *arguments, replies):
    with UserTerminal(world, *arguments, columns=300, rows=60) as terminal:
        for question, reply in replies.items():
            terminal.shows(question)
            terminal.type(reply + b"\n")
        return terminal.exit_status(), terminal.screen()


def test_discard_asks_stops_the_work_and_saves_what_git_can_hold(world):
    script = "touch kept; git add kept; git commit -qm Kept; echo staged > a.txt; git add a.txt"
    script += "; echo edit > a.txt; touch draft mine.log; echo up; sleep 999"
    world.client.delegate({"mode": "isolated", "id": "job", "goal": "g", "tasks": [change("one", script)]})
    world.prints(
        next(v for v in world.client.watch_request("job") if v.tasks[0].worker.pane_id).tasks[0].worker.pane_id, "up"
    )
    assert "person's word" in world.ctg("discard", "job", input="y\n", status=1).stderr
    assert answer(world, "discard", "job", replies={"Discard job?": b"n"})[0] == 1
    assert status(world.client.request("job")) == "running"
    code, screen = answer(world, "discard", "job", replies={"Discard job?": b"y"})
    assert (code, status(world.client.request("job")), leftovers(world.repo)) == (0, "aborted", [])
    assert "deleted for good: not in git: mine.log" in screen
    ref = git(world.repo, "for-each-ref", "--format=%(refname)", "refs/ctg/rescue")
    assert ref in screen
    assert git(world.repo, "diff", "--name-only", "HEAD", ref).split() == ["a.txt", "draft", "kept"]
    assert git(world.repo, "log", "-1", "--format=%s", f"{ref}^") == "Kept"
    assert git(world.repo, "show", f"{ref}^2:a.txt") == "staged"


def test_only_what_was_shown_is_removed(world):
    directory = place(submit(world, change("one")).tasks[0])
    shown = world.client.survey(["job"])
    write(directory, {"since.log": "x"})
    with pytest.raises(CtgError, match="changed since it was shown"):
        world.client.discard(["job"], shown)
    with pytest.raises(CtgError, match="unfinished request"):
        world.client.discard([], world.client.survey())
    assert (directory / "since.log").exists()


def test_prune_asks_once_for_merged_work_and_apart_for_the_rest(world):
    merged, unmerged = submit(world, change("merged"), change("unmerged")).tasks
    act(world, "abort")
    git(world.repo, "merge", "-q", merged.candidate.commit)
    (open_task,) = submit(world, change("open"), id="other").tasks
    assert "Nothing was removed" in world.ctg("prune").stdout
    answer(world, "prune", replies={"nothing unmerged": b"y", "all the same?": b"n", "unfinished request other?": b"n"})
    assert [place(task).exists() for task in (merged, unmerged, open_task)] == [False, True, True]
    answer(world, "prune", replies={"all the same?": b"y", "unfinished request other?": b"y"})
    assert not leftovers(world.repo)
    assert len(git(world.repo, "for-each-ref", "refs/ctg/rescue").splitlines()) == 2
