"""Stopped means stopped."""

import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from ctgapi.v1.panes_pb2 import EndReason, ProofMethod
from support import stubborn
from support.terminal import UserTerminal
from support.world import ENDED, QUEUED, RUNNING, TERMINAL, UNLOCKED, UNPROVEN, alive, kill, until

REAPED = ProofMethod.PROOF_METHOD_REAPED
PROCESSES = {"deep_and_deaf": 32, "everything": 11, "double_fork": 3, "scrubbed": 4, "stopped_half_zombie_daemon": 3}


def grow_tree(world, case, **options):
    directory = world.scratch / "tree"
    pane = world.client.start([sys.executable, stubborn.__file__, case, str(directory)], **options)
    record = directory / "pids"
    until(lambda: record.exists() and len(record.read_text().splitlines()) >= PROCESSES.get(case, 2), "the tree")
    return pane, directory


def survivors(directory):
    """By the tree's own record, not the daemon's."""
    found = []
    for pid, start, role in map(str.split, (directory / "pids").read_text().splitlines()):
        try:
            same = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[19] == start
        except OSError:
            continue
        found += [role] if same and alive(int(pid)) else []
    return found


@pytest.mark.parametrize("terminal", [None, TERMINAL], ids=["pipes", "terminal"])
@pytest.mark.parametrize("ending", ["stop", "exit"])
@pytest.mark.parametrize("case", stubborn.CASES)
def test_no_process_outlives_the_pane(world, case, ending, terminal):
    pane, directory = grow_tree(world, case, terminal=terminal)
    if ending == "exit":
        (directory / "exit").touch()
    ended = world.client.stop(pane.id) if ending == "stop" else world.client.wait(pane.id)
    beats = (directory / "beat").stat().st_size
    assert survivors(directory) == []
    assert (ended.state, ended.proof.method) == (ENDED, REAPED)
    # The trees end by themselves in the end, and that must not be what ended them.
    assert ended.duration_seconds < stubborn.LIFETIME - 1
    world.finish("sleep 0.05")
    assert (directory / "beat").stat().st_size == beats


def test_a_check_ends_with_its_leader_and_the_leftover_is_named(world):
    done = world.ctg("check", "--", "sh", "-c", "sleep 999 & echo ok")
    assert done.stdout.startswith("ok\n")
    assert "sleep 999" in done.stderr
    (leftover,) = world.client.panes(ended_limit=1).panes[0].proof.leftovers
    assert not alive(leftover.pid)


def test_an_interactive_shell_stops_on_the_hang_up(own_world):
    own_world.configure("grace_seconds = 600")
    pane = own_world.client.start(["bash", "--norc", "-i"], terminal=TERMINAL)
    own_world.client.send(pane.id, b"echo $((6 * 7))", ["enter"])
    own_world.prints(pane.id, "42")
    assert own_world.client.stop(pane.id).signal == signal.SIGHUP


@pytest.mark.parametrize("terminal", [None, TERMINAL], ids=["pipes", "terminal"])
def test_a_term_handler_gets_to_clean_up(own_world, terminal):
    own_world.configure("grace_seconds = 600")
    script = "trap 'sleep 0.4; echo cleaned; exit 0' TERM; echo ready; while :; do sleep 0.05; done"
    pane = own_world.start(script, terminal=terminal)
    own_world.prints(pane.id, "ready")
    stopped = own_world.client.stop(pane.id)
    assert (stopped.end_reason, stopped.exit_code) == (EndReason.END_REASON_STOPPED, 0)
    assert b"cleaned" in own_world.client.logs(pane.id)


def test_a_deadline_stops_the_tree_with_no_daemon(own_world):
    pane = own_world.start("trap '' TERM; sleep 999", timeout_seconds=1)
    own_world.kill_daemon_for_good()
    until(lambda: not alive(pane.keeper_pid), "the keeper to finish")
    assert own_world.json("wait", pane.id, status=124)["endReason"] == "timed_out"


def test_stopping_a_queued_pane_never_runs_it(world):
    _, gate = world.hold()
    queued = world.start("touch ran")
    assert world.client.stop(queued.id).end_reason == EndReason.END_REASON_CANCELLED
    gate.open()
    world.finish("true")
    assert not (world.repo / "ran").exists()


def test_a_suspended_keeper_does_not_hold_up_a_stop(world):
    pane = world.start("sleep 999")
    os.kill(pane.keeper_pid, signal.SIGSTOP)
    assert world.client.stop(pane.id).proof.method == REAPED


@pytest.mark.parametrize("daemon", ["up", "down"])
def test_a_killed_keeper_still_ends_in_reaped(own_world, daemon):
    bystander = own_world.start("sleep 999", access=UNLOCKED)
    pane, directory = grow_tree(own_world, "everything")
    if daemon == "down":
        own_world.kill_daemon_for_good()
    kill(pane.keeper_pid)
    ended = own_world.client.wait(pane.id)
    assert survivors(directory) == []
    assert (ended.state, ended.proof.method, ended.end_reason) == (ENDED, REAPED, EndReason.END_REASON_KEEPER_LOST)
    assert not ended.HasField("exit_code")
    assert own_world.client.show(bystander.id).state == RUNNING
    assert alive(bystander.pid)


def test_a_revived_daemon_and_its_panes_are_not_strays(own_world):
    old = own_world.start("sleep 999", access=UNLOCKED)
    own_world.kill_daemon()
    new, daemon = own_world.start("sleep 999"), own_world.client.daemon()
    kill(old.keeper_pid)
    assert own_world.client.wait(old.id).proof.method == REAPED
    assert alive(new.pid)
    assert alive(daemon.pid)


def test_a_killed_launcher_costs_nothing(own_world):
    pane, gate = own_world.hold()
    kill(psutil.Process(pane.keeper_pid).ppid())
    gate.open()
    assert own_world.client.wait(pane.id).proof.method == REAPED
    assert own_world.finish("exit 3").exit_code == 3


def test_without_keeper_and_launcher_the_checkout_stays_held_until_a_person_vouches(own_world):
    world = own_world
    pane, directory = grow_tree(world, "setsid")
    waiter = world.start("true")
    kill(psutil.Process(pane.keeper_pid).ppid())
    kill(pane.keeper_pid)

    unproven = world.reaches(pane.id, UNPROVEN)
    assert survivors(directory) == []
    assert any("stubborn" in process.command or "python" in process.command for process in unproven.proof.leftovers)
    assert world.json("stop", pane.id, status=1)["next"] == f"ctg unlock {pane.id}"
    world.kill_daemon()
    assert f"ctg unlock {pane.id}" in world.client.show(waiter.id).wait.summary
    assert "person" in world.ctg("unlock", pane.id, input="y\n", status=1).stderr
    with UserTerminal(world, "unlock", pane.id) as terminal:
        terminal.shows("Are you sure")
        terminal.type(b"n\n")
        assert terminal.exit_status() == 1
    assert world.client.show(waiter.id).state == QUEUED

    with UserTerminal(world, "unlock", pane.id) as terminal:
        terminal.shows("Are you sure")
        terminal.type(b"y\n")
        assert terminal.exit_status() == 0
    assert world.client.show(pane.id).proof.method == ProofMethod.PROOF_METHOD_VOUCHED
    assert world.client.wait(waiter.id).exit_code == 0


def test_a_running_pane_cannot_be_unlocked(world):
    pane, _ = world.hold()
    assert f"ctg stop {pane.id}" in world.ctg("unlock", pane.id, status=1).stderr


needs_lsof = pytest.mark.skipif(not shutil.which("lsof"), reason="the scanned proof needs lsof")


@needs_lsof
@pytest.mark.parametrize("case", ["double_fork", "ignores_term", "term_respawn", "exit0_daemon", "own_pgrp"])
def test_scanning_ends_what_it_can_find_and_says_that_it_is_best_effort(own_world, case):
    own_world.configure('proof = "scan"\ngrace_seconds = 0.3')
    pane, directory = grow_tree(own_world, case)
    assert own_world.client.stop(pane.id).proof.method == ProofMethod.PROOF_METHOD_SCANNED
    assert survivors(directory) == []
    assert "best effort" in own_world.client.status().notes[0]


@needs_lsof
def test_scanning_finds_a_daemon_by_its_lease_alone(own_world):
    own_world.configure('proof = "scan"')
    script = "(env -i setsid sh -c 'echo $$ > pid; exec sleep 60' &); until [ -s pid ]; do sleep 0.01; done"
    ended = own_world.finish(script)
    assert [process.command for process in ended.proof.leftovers] == ["sleep 60"]
    assert not alive(int((own_world.repo / "pid").read_text()))


def test_a_scan_that_cannot_run_proves_nothing(own_world):
    own_world.configure('proof = "scan"')
    own_world.install("lsof", "echo cannot stat >&2; exit 1")
    pane = own_world.finish("true")
    assert (pane.state, pane.note) == (UNPROVEN, "lsof failed: cannot stat")
