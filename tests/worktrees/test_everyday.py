from pathlib import Path

import pytest

from support.isolated import commit, head, with_suite
from support.terminal import UserTerminal
from support.world import ENDED, RUNNING, UNLOCKED, alive, git, until, write


@pytest.fixture
def world(world):
    return with_suite(world, 'setup = ["touch", "built"]', **{".gitignore": "built\n*.log\n"})


def new(world, name, *options):
    return Path(world.ctg("worktree", "new", name, *options).stdout.strip())


def test_new_attaches_a_shell_in_a_prepared_worktree(world):
    world.env["SHELL"] = "sh"
    with UserTerminal(world, "worktree", "new", "feature/x") as terminal:
        until(terminal.is_raw)
        terminal.type(b'echo "<$(git branch --show-current) $(ls built) $CTG_PORT>"\r')
        terminal.shows(f"<feature/x built {world.client.worktree('feature/x').port}>")
        terminal.type(b"\x1c")
        assert terminal.exit_status() == 0
    assert (world.client.show("feature/x").state, list(world.client.claims().claims)) == (RUNNING, [])


def test_list_shows_where_each_one_stands(world):
    commit(world.repo, {"later": "x"})
    one, two = new(world, "one"), new(world, "two", "--base", "HEAD~")
    commit(one, {"x": "1"})
    world.ctg("check", cwd=one)
    write(two, {"a.txt": "edit", "new": ""})
    pane = world.start("sleep 999", world.client_in(two), access=UNLOCKED)
    listed = world.json("worktree", "list", cwd=one)["worktrees"]
    facts = [
        (w["branch"], w["commitsAhead"], w["dirtyFiles"], [p["id"] for p in w["panes"]], w["checks"][0]["freshness"])
        for w in listed
    ]
    assert facts == [("one", 1, 0, [], "fresh"), ("two", 0, 2, [pane.id], "none")]
    assert not (two / "later").exists()
    assert world.ctg("worktree", "path", "two").stdout == f"{two}\n"
    assert "all fresh" in world.ctg("worktree", "list").stdout


def test_rm_proves_its_panes_gone_first(world):
    directory = new(world, "one")
    pane = world.start("setsid sleep 999 & echo $!; wait", world.client_in(directory), access=UNLOCKED)
    world.prints(pane.id, "\n")
    world.ctg("worktree", "rm", "one")
    assert (world.client.show(pane.id).state, alive(int(world.client.logs(pane.id)))) == (ENDED, False)
    assert (directory.exists(), git(world.repo, "branch", "--list", "one")) == (False, "")


@pytest.mark.parametrize("name", ["untracked", "mine.log", "a.txt"])
def test_rm_refuses_to_lose_a_file_and_then_stops_nothing(world, name):
    write(directory := new(world, "one"), {name: "mine"})
    pane = world.start("sleep 999", world.client_in(directory), access=UNLOCKED)
    assert name in world.ctg("worktree", "rm", "one", status=1).stderr
    assert world.client.show(pane.id).state == RUNNING


def test_rm_refuses_what_a_pane_writes_as_it_stops(world):
    directory = new(world, "one")
    pane = world.start(
        "trap 'touch saved; exit' TERM; echo up; sleep 999 & wait", world.client_in(directory), access=UNLOCKED
    )
    world.prints(pane.id, "up")
    assert "saved" in world.ctg("worktree", "rm", "one", status=1).stderr


def test_rm_keeps_commits_until_they_have_landed_or_the_branch_is_kept(world):
    tips = {name: commit(new(world, name), {name: "x"}) for name in ("kept", "squashed")}
    assert "no other branch has 1 of its commits" in world.ctg("worktree", "rm", "kept", status=1).stderr
    world.ctg("worktree", "rm", "kept", "--keep-branch")
    assert git(world.repo, "rev-parse", "kept") == tips["kept"]
    inside = world.client.worktree("squashed").path.decode()
    world.ctg("land", "squashed", "--squash", cwd=inside)
    assert ((world.repo / "squashed").exists(), head(world) == tips["squashed"]) == (True, False)
    assert "you are inside" in world.ctg("worktree", "rm", "squashed", cwd=inside, status=1).stderr
    world.ctg("worktree", "rm", "squashed")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["new", "trunk"], "in use"),
        (["new", "a/b"], "in use"),
        (["new", "a-b"], "in use"),
        (["new", "a"], "in use"),
        (["new", "../x"], "cannot be a branch's name"),
        (["new", "x", "--base", "absent"], "no commit `absent`"),
        (["path", "a/c"], "did you mean `a/b`?"),
        (["rm", "absent"], "no worktree `absent`"),
    ],
)
def test_a_bad_name_says_why_and_changes_nothing(world, arguments, cause):
    new(world, "a/b")
    before = git(world.repo, "for-each-ref"), git(world.repo, "worktree", "list")
    assert cause in world.ctg("worktree", *arguments, status=None).stderr
    assert (git(world.repo, "for-each-ref"), git(world.repo, "worktree", "list")) == before
