"""A crash at any step costs nothing."""

import shutil
import socket
import subprocess
import sys

import pytest

from ctg.client import Client
from ctgapi.errors import UNAVAILABLE, CtgError
from ctgapi.v1.requests_pb2 import Action
from support.isolated import act, change, commit, document, head, leftovers, request_file, stage_of, status, submit
from support.terminal import UserTerminal
from support.world import git, kill, until, write

# Dies the moment that a step is durable, before anything has acted on it.
DIE_AFTER_EACH_STEP = """
import os, sys
if "ctgd" in sys.orig_argv:
    from ctgd.instance import Instance
    from ctgd.store.store import Store
    Instance.arrange_revival = lambda self: None
    write = Store._write
    def write_and_die(self, changes):
        errors = write(self, changes)
        steps = ("UPDATE requests", "INSERT INTO panes", "INSERT INTO worktrees", "DELETE FROM worktrees")
        if any(sql.startswith(steps) for change in changes for sql, _ in change.statements):
            os.kill(os.getpid(), 9)
        return errors
    Store._write = write_and_die
"""


@pytest.mark.timeout(400)
def test_a_request_finishes_although_the_daemon_dies_after_every_saved_step(own_world):
    world, runs = own_world, own_world.scratch / "runs"
    old, heads, deaths = head(world), set(), 0
    write(world.scratch, {"site/sitecustomize.py": DIE_AFTER_EACH_STEP})
    dying = world.env | {"PYTHONPATH": str(world.scratch / "site")}
    request = document(*(change(name, f"echo {name} >> {runs}; touch {name}") for name in ("one", "two")))
    calls = [lambda c: c.delegate(request), lambda c: c.act("job", Action.ACTION_LAND), lambda c: c.wait_request("job")]
    while calls:
        with subprocess.Popen([sys.executable, "-m", "ctgd"], env=dying) as daemon:
            until(lambda: daemon.poll() is not None or answers(world))
            with Client(world.repo, world.env, auto_start=False) as client:
                try:
                    result = calls[0](client)
                    del calls[0]
                except CtgError as error:
                    # A first call whose reply was lost has been saved all the same.
                    if error.kind != UNAVAILABLE:
                        assert "already has a request" in error.message
                        del calls[0]
            daemon.kill()
        deaths += 1
        heads.add(head(world))
    assert (status(result), deaths > 30) == ("completed", True)
    assert sorted(runs.read_text().split()) == ["one", "two"]
    assert heads == {old, result.generations[-1].tip}
    assert (git(world.repo, "status", "--porcelain"), leftovers(world.repo)) == ("", [])


def answers(world):
    address = world.client.home.address()
    with socket.socket(socket.AF_UNIX) as probe:
        return address and probe.connect_ex(address.socket) == 0


def pause_in_checkout_of(world, name):
    """Make git wait as it writes that file in the user's checkout, having written those before it."""
    gate, reached = world.gate(), world.scratch / "reached"
    world.install("slow", f'if [ "$PWD" = {world.repo} ]; then echo $PPID > {reached}; {gate.wait}; fi; cat')
    git(world.repo, "config", "filter.slow.smudge", "exec slow")
    write(world.repo, {".git/info/attributes": f"{name} filter=slow\n"})
    return gate, lambda: int(until(lambda: reached.exists() and reached.read_text()))


def test_the_daemon_may_die_in_the_middle_of_staging_and_of_promotion(own_world):
    world, merging = own_world, own_world.gate()
    promoting, reached = pause_in_checkout_of(world, "two")
    world.install("hook", f"touch {world.scratch}/merging; {merging.wait}")
    (world.repo / ".git/hooks/pre-merge-commit").symlink_to(world.scratch / "bin/hook")
    submit(world, change("one"), change("two"))
    world.client.act("job", Action.ACTION_LAND)
    until((world.scratch / "merging").exists)
    world.kill_daemon()
    world.client.daemon()
    merging.open()
    reached()
    world.kill_daemon()
    promoting.open()
    request = world.client.wait_request("job")
    assert (status(request), head(world)) == ("completed", request.generations[0].tip)
    assert git(world.repo, "rev-list", "--count", "--merges", "HEAD") == "2"


@pytest.mark.parametrize("edited", [False, True], ids=["rolls forward", "names an edited path"])
def test_a_promotion_whose_git_was_killed(own_world, edited):
    world = own_world
    commit(world.repo, {"gone": "x", "z": "old"})
    gate, reached = pause_in_checkout_of(world, "m")
    submit(world, change("one", "echo new | tee a.txt m z; rm gone"))
    world.client.act("job", Action.ACTION_LAND)
    git_pid = reached()
    assert (world.repo / "a.txt").read_text() == "new\n"
    if edited:
        write(world.repo, {"z": "mine"})
    kill(git_pid)
    gate.open()
    request = world.client.wait_request("job")
    if edited:
        assert (stage_of(request), request.next) == ("promotion_unknown", "ctg request reconcile job")
        assert request.note.endswith("\n  z")
        assert (world.repo / "z").read_text() == "mine"
        (world.repo / "z").rename(world.scratch / "z")
        request = act(world, "reconcile")
    assert (status(request), head(world)) == ("completed", request.generations[0].tip), request.note
    assert git(world.repo, "status", "--porcelain") == ""


def test_after_a_reboot_nothing_is_replayed_unasked(own_world, unshare):
    script = f"echo ran >> {own_world.scratch}/runs; touch new; [ -e {own_world.scratch}/go ] || sleep 999"

    def boot(commands):
        return subprocess.check_output(
            [*unshare, "sh", "-ec", commands], cwd=own_world.repo, env=own_world.env, text=True
        )

    boot(f"ctg delegate {request_file(own_world, change('one', script))}; until [ -s ../runs ]; do sleep 0.02; done")
    assert "the machine restarted\n  next: ctg request resume job one" in boot(
        "ctg wait job > /dev/null || ctg recover"
    )
    assert (own_world.scratch / "runs").read_text() == "ran\n"
    boot("touch ../go; ctg request resume job one; ctg land job")
    assert (own_world.repo / "new").exists()


def test_an_orphaned_request_is_listed_and_can_be_discarded_from_another_checkout(own_world):
    git(own_world.repo, "worktree", "add", "-q", "-b", "side", side := own_world.scratch / "side")
    client = own_world.client_in(side)
    client.wait_request(client.delegate(document(change("one"))).id)
    shutil.rmtree(side)
    git(own_world.repo, "worktree", "prune")
    (orphan,) = own_world.json("recover")["requests"]
    assert (orphan["orphaned"], orphan["next"]) == (True, "ctg discard job")
    with UserTerminal(own_world, "discard", "job") as terminal:
        terminal.shows("Discard job?")
        terminal.type(b"y\n")
        assert terminal.exit_status() == 0
    assert not leftovers(own_world.repo)
