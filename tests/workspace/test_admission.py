"""One writer, through the real daemon."""

import pytest

from ctgd.keeper import linux
from support.world import ENDED, QUEUED, READ, RUNNING, UNLOCKED, git, make_repository, until, write

UPDATE = (
    "mkdir inside || touch overlap; n=$(cat count); sleep 0.03; echo $((n + 1)) > count; echo $0 >> order; rmdir inside"
)
needs_landlock = pytest.mark.skipif(linux.landlock_abi() < linux.MIN_LANDLOCK_ABI, reason="this kernel lacks Landlock")


def test_sixteen_clients_lose_no_update_and_go_in_order(own_world):
    world = own_world
    world.configure("grace_seconds = 60")
    write(world.repo, {"count": "0"})
    _, gate = world.hold()
    clients = []
    for number in range(16):
        # The grandchild does its writing only after the command has exited.
        daemonised = f"trap '' TERM HUP; (setsid sh -c 'sleep 0.2; {UPDATE}' $0 > /dev/null 2>&1 &)"
        clients.append(world.spawn("run", "--", "sh", "-c", daemonised if number % 3 else UPDATE, str(number)))
        world.live_panes(number + 2)
    gate.open()
    assert [client.wait() for client in clients] == [0] * 16
    assert (world.repo / "count").read_text() == "16\n"
    assert (world.repo / "order").read_text().split() == [str(number) for number in range(16)]
    assert not (world.repo / "overlap").exists()


def test_a_waiter_is_told_whom_it_waits_for(world):
    holder, _ = world.hold()
    world.start("true")
    assert world.start("true").wait.summary == f"waiting for {holder.id} (sh), with 1 more ahead"
    assert [claim["state"] for claim in world.json("locks")["claims"]] == ["held", "waiting", "waiting"]


def test_a_checkout_is_one_by_any_path_and_contains_its_nested_repositories(world):
    (world.repo / "sub").mkdir()
    (world.scratch / "link").symlink_to(world.repo)
    nested = make_repository(world.repo / "vendor")
    git(world.repo, "worktree", "add", "-q", "linked")
    world.hold()
    for directory in (world.repo / "sub", world.scratch / "link", world.repo / ".git", nested, world.scratch):
        assert world.start("true", world.client_in(directory)).state == QUEUED, directory
    assert world.finish("true", world.client_in(world.repo / "linked")).exit_code == 0


def test_the_home_directory_is_no_checkout(world):
    home = world.env["HOME"]
    assert "runs unlocked" in world.ctg("run", "--", "true", cwd=home).stderr
    assert "too wide" in world.ctg("check", "--", "true", cwd=home, status=1).stderr
    assert world.json("status", cwd="/")["fingerprint"] is None


@pytest.mark.parametrize("prefix", ["", "env -u CTG_TOKEN"], ids=["by token", "by ancestry"])
def test_a_nested_call_runs_under_the_hold(world, prefix):
    script = f"{prefix} ctg run -- ctg check -- echo inner"
    assert world.ctg("run", "--", "sh", "-c", script).stdout.startswith("inner\n")


def test_the_hold_lasts_until_detached_nested_work_has_ended(world):
    gate = world.gate()
    outer = world.start(f'ctg run -d -- sh -c "{gate.wait}"')
    waiter = world.start("true")
    assert "held for nested work" in world.client.wait(outer.id).wait.summary
    assert world.client.show(waiter.id).state == QUEUED
    gate.open()
    assert world.client.wait(waiter.id).exit_code == 0


def test_unlocked_work_never_extends_a_hold_nor_passes_it_on(world):
    gate = world.gate()
    outer = world.start(f"ctg run -d --access unlocked --name inner -- sh -c 'ctg run -- true; sleep 999'; {gate.wait}")
    _, _, asked = world.live_panes(3)
    assert asked.wait.holder_ids == [outer.id]
    gate.open()
    assert world.client.wait(asked.id).exit_code == 0
    assert world.client.show("inner").state == RUNNING


def test_stopping_a_holder_stops_its_nested_foreground_work(world):
    outer = world.start("trap '' TERM; ctg run -- sleep 999")
    _, inner = world.live_panes(2)
    world.reaches(inner.id, RUNNING)
    world.client.stop(outer.id)
    assert world.client.show(inner.id).state == ENDED
    assert not world.client.claims().claims


def test_a_cycle_of_waits_is_refused_with_its_name(world):
    other, gate = make_repository(world.scratch / "other"), world.gate()
    second = world.start(f"{gate.wait}; cd {world.repo}; ctg run -- true", world.client_in(other))
    first = world.start(f"cd {other}; ctg run -- true")
    world.live_panes(3)
    gate.open()
    assert world.client.wait(second.id).exit_code == 75
    assert f"cycle of waits: this request -> {first.id}".encode() in world.client.logs(second.id)
    assert world.client.wait(first.id).exit_code == 0


def test_a_hold_follows_a_renamed_checkout(world):
    world.hold()
    renamed = world.repo.rename(world.scratch / "renamed")
    assert world.start("true", world.client_in(renamed)).state == QUEUED
    renamed.rename(world.repo)


@pytest.mark.parametrize(("command", "between"), [("run", "|"), ("run", "| cat |"), ("check", "|")])
def test_two_writers_in_one_pipeline_are_refused(world, command, between):
    gate = world.gate()
    first = f"({gate.wait}; ctg {command} -- echo data; echo $? >&2)"
    world.client.daemon()
    opener = f"until ctg locks | grep -q cat; do :; done; touch {gate.path}"
    done = world.shell(f"({opener}) & {first} {between} ctg run -- cat; wait")
    assert "a pipe joins them" in done.stderr
    assert done.stderr.endswith("75\n")


def test_a_repository_without_commits_and_a_plain_directory_work(world):
    for name in ("unborn", "plain"):
        write(world.scratch / name, {"file": "x"})
    git(world.scratch / "unborn", "init", "-q")
    for name in ("unborn", "plain"):
        client = world.client_in(world.scratch / name)
        _, gate = world.hold(client)
        assert world.start("true", client).state == QUEUED
        gate.open()
        assert client.check(argv=["cat", "file"])[0].passed
        assert client.check(argv=["rm", "file"])[0].changed_paths == [b"file"]


@needs_landlock
@pytest.mark.parametrize(
    "attempt",
    [
        "echo x >> a.txt",
        ": > a.txt",
        "touch new",
        "rm a.txt",
        "mv a.txt ../moved",
        "ln a.txt $TMPDIR/alias && echo x >> $TMPDIR/alias",
        "git commit --allow-empty -m no",
        "git branch made",
        "ctg run -- touch new",
        "ctg run --access unlocked -- touch new",
    ],
)
def test_read_access_cannot_write_and_waits_for_nobody(world, attempt):
    git(world.repo, "worktree", "add", "-q", "../linked")
    linked = world.client_in(world.scratch / "linked")
    world.hold(linked)
    before = linked.fingerprint().fingerprint, git(world.repo, "for-each-ref")
    assert world.finish(attempt, linked, access=READ).exit_code != 0
    assert (linked.fingerprint().fingerprint, git(world.repo, "for-each-ref")) == before


@needs_landlock
def test_read_access_can_read_and_write_elsewhere(world):
    script = "git status --short && cat a.txt > $(mktemp) && echo x > $HOME/note && echo y > /dev/null && ctg ps"
    pane = world.finish(script, access=READ)
    assert pane.exit_code == 0, world.client.logs(pane.id)


def test_unlocked_work_runs_beside_a_holder(world):
    world.hold()
    world.start("touch free", access=UNLOCKED)
    until((world.repo / "free").exists)
