"""Green means this code."""

import json
import os
import signal

import pytest

from ctgapi.v1.checks_pb2 import Outcome
from support.world import QUEUED, RUNNING, alive, git, make_repository, until, write


def define(world, **scripts):
    tables = (f"[checks.{name}]\nargv = {json.dumps(['sh', '-c', script])}\n" for name, script in scripts.items())
    write(world.repo, {".ctg.toml": "".join(tables)})


def freshness(world):
    return {entry["name"]: entry["freshness"] for entry in world.json("status")["checks"]}


def counting(world):
    """A script that counts its runs outside the checkout, and a way to read the count."""
    runs = world.scratch / "runs"
    return f"echo >> {runs}", lambda: len(runs.read_text())


def test_a_result_goes_stale_on_an_edit_and_fresh_when_it_is_undone(world):
    define(world, unit="grep -q one a.txt", other="false")
    assert freshness(world) == {"unit": "none", "other": "none"}
    unit, other = world.json("check", status=1)["checks"]
    assert (unit["passed"], unit["exitCode"], other["passed"], other["exitCode"]) == (True, 0, False, 1)
    assert unit["fingerprint"] == world.ctg("fingerprint").stdout.strip()
    assert freshness(world) == {"unit": "fresh", "other": "failed"}
    write(world.repo, {"a.txt": "two\n"})
    assert freshness(world)["unit"] == "stale"
    world.ctg("check", "unit", status=1)
    assert freshness(world)["unit"] == "failed"
    write(world.repo, {"a.txt": "one\n"})
    assert freshness(world)["unit"] == "fresh"


def test_a_later_failure_on_the_same_source_takes_the_green_away(world):
    define(world, flaky=f"mkdir {world.scratch}/once")
    world.client.check()
    world.client.check()
    assert freshness(world) == {"flaky": "failed"}


def test_a_changed_definition_is_stale_even_if_git_ignores_it(world):
    write(world.repo, {".gitignore": ".ctg.toml"})
    define(world, unit="true")
    world.client.check()
    define(world, unit="true; true")
    assert freshness(world) == {"unit": "stale"}


@pytest.mark.parametrize(
    ("script", "paths"),
    [
        ("echo two > a.txt; echo one > a.txt", ["a.txt"]),
        ("cp -p a.txt ../saved; echo two > a.txt; cp -p ../saved a.txt", ["a.txt"]),
        ("mv a.txt ../away; mv ../away a.txt", ["a.txt"]),
        ("mv src ../away; mv ../away src", ["src/"]),
        ("mv src ../away; mv ../away src; mkdir src/__pycache__", ["src/"]),
        ("touch src/conftest.py; mkdir pkg; rm -r src/conftest.py pkg", ["pkg/", "src/conftest.py"]),
        ("rm a.txt; touch new", ["a.txt", "new"]),
        (r"printf x > $(printf 'bad\377')", [os.fsdecode(b"bad\xff")]),
    ],
)
def test_a_change_during_the_run_fails_it_even_if_undone(world, script, paths):
    write(world.repo, {"src/b.txt": "b"})
    (result,) = world.json("check", "--", "sh", "-c", script, status=1)["checks"]
    assert (result["passed"], result["exitCode"], result["changedPaths"]) == (False, 0, paths)


def test_caches_and_ignored_output_do_not_fail_it(world):
    write(world.repo, {".gitignore": "out\n", "src/b.txt": "b"})
    assert world.client.check(argv=["sh", "-c", "mkdir src/__pycache__; touch src/__pycache__/a out"])[0].passed
    scratch = "rm out; mkdir out draft; rmdir out; mv draft .pytest_cache; touch .a.swp; rm .a.swp"
    assert world.client.check(argv=["sh", "-c", scratch])[0].passed


def test_rewrites_allow_the_same_bytes_and_no_others(world):
    definition = '[checks.gen]\nargv = ["sh", "-c", "rm -r gen; mkdir gen; echo $TEXT > gen/x"]\nrewrites = ["gen/**"]'
    write(world.repo, {".ctg.toml": definition, "gen/x": "same\n"})
    assert world.client_in(world.repo, TEXT="same").check()[0].passed
    assert world.client_in(world.repo, TEXT="other").check()[0].changed_paths == [b"gen/x"]


def test_an_edit_undone_while_the_daemon_is_down_still_fails_it(own_world):
    gate = own_world.gate()
    (check,) = own_world.client.start_checks(argv=["sh", "-c", gate.wait])
    pane = own_world.reaches(check.id, RUNNING)
    own_world.kill_daemon_for_good()
    write(own_world.repo, {"a.txt": "two\n"})
    write(own_world.repo, {"a.txt": "one\n", "passing.py": ""})
    (own_world.repo / "passing.py").unlink()
    gate.open()
    until(lambda: not alive(pane.keeper_pid))
    assert "a.txt\n  passing.py" in own_world.ctg("wait", check.id, status=1).stdout


def test_a_check_that_the_daemon_dies_under_passes_once(own_world):
    gate, (count, runs) = own_world.gate(), counting(own_world)
    client = own_world.spawn("check", "--", "sh", "-c", f"{count}; echo started; {gate.wait}")
    client.stdout.readline()
    own_world.kill_daemon()
    gate.open()
    assert (client.wait(), runs()) == (0, 1)


def test_a_timeout_fails_it_even_if_it_then_exits_zero(world):
    script = "trap 'exit 0' TERM; sleep 99 & wait"
    (result,) = world.json("check", "--timeout", "0.3", "--", "sh", "-c", script, status=1)["checks"]
    assert (result["passed"], result["timedOut"]) == (False, True)


def test_a_stopped_check_is_no_verdict(world):
    define(world, unit="trap 'exit 0' TERM; echo up; sleep 99 & wait")
    (check,) = world.client.start_checks()
    world.prints(check.id, "up")
    world.client.stop(check.id)
    assert world.client.check_result(check.id).outcome == Outcome.OUTCOME_ABANDONED
    assert freshness(world) == {"unit": "none"}


def test_if_stale_reuses_only_a_fresh_result(world):
    count, runs = counting(world)
    define(world, unit=count)
    world.client.check(if_stale=True)
    assert (world.json("check", "--if-stale")["checks"][0]["reused"], runs()) == (True, 1)
    write(world.repo, {"a.txt": "two\n"})
    assert (world.client.check(if_stale=True)[0].reused, runs()) == (False, 2)


def test_if_stale_looks_again_when_its_turn_comes(world):
    gate, (count, runs) = world.gate(), counting(world)
    define(world, unit=f"{count}; {gate.wait}")
    world.reaches(world.client.start_checks()[0].id, RUNNING)
    second = world.spawn("check", "--if-stale")
    world.live_panes(2)
    gate.open()
    assert (second.wait(), runs()) == (0, 1)


def test_waiting_callers_share_a_run_and_one_leaving_does_not_cancel_it(world):
    count, runs = counting(world)
    define(world, unit=count)
    _, gate = world.hold()
    clients = [world.spawn("check") for _ in range(3)]
    for client in clients:
        assert b"waiting for" in client.stderr.readline()
    clients[0].send_signal(signal.SIGINT)
    assert clients[0].wait() == 130
    gate.open()
    assert ([client.wait() for client in clients[1:]], runs()) == ([0, 0], 1)


def test_a_run_is_not_shared_across_a_writer_or_another_environment(world):
    define(world, unit="true")
    world.hold()
    (first,) = world.client.start_checks()
    (elsewhere,) = world.client_in(world.repo, MODE="other").start_checks()
    (same,) = world.client.start_checks()
    world.start("echo edit > a.txt")
    (after_edit,) = world.client.start_checks()
    assert same.id == first.id
    assert len({first.id, elsewhere.id, after_edit.id}) == 3


def test_max_checks_limits_checks_across_checkouts(own_world):
    own_world.configure("max_checks = 1")
    gate = own_world.gate()
    (first,) = own_world.client.start_checks(argv=["sh", "-c", gate.wait])
    other = own_world.client_in(make_repository(own_world.scratch / "other"))
    (second,) = other.start_checks(argv=["true"])
    waiting = other.show(second.id)
    assert (waiting.state, waiting.wait.holder_ids) == (QUEUED, [first.id])
    assert "check slot" in waiting.wait.summary
    gate.open()
    assert other.wait(second.id).exit_code == 0


def test_a_named_check_runs_at_the_top_and_a_command_where_it_is_called(world):
    define(world, where="pwd")
    (world.repo / "sub").mkdir()
    assert world.ctg("check", cwd=world.repo / "sub").stdout.startswith(f"{world.repo}\n")
    assert world.ctg("check", "--", "pwd", cwd=world.repo / "sub").stdout.startswith(f"{world.repo}/sub\n")
    assert not world.client.check(argv=["pwd"], if_stale=True)[0].reused


def test_a_commit_leaves_a_result_fresh(world):
    define(world, unit="true")
    world.client.check()
    git(world.repo, "add", "-A")
    git(world.repo, "commit", "-qm", "Add a check")
    assert freshness(world) == {"unit": "fresh"}


def test_an_interrupt_starts_none_of_the_later_checks(world):
    define(world, first="echo up; exec sleep 99", second="touch ../ran")
    client = world.spawn("check")
    client.stdout.readline()
    client.send_signal(signal.SIGINT)
    assert client.wait() == 130
    world.finish("true")
    assert not (world.scratch / "ran").exists()


def test_a_check_redefined_while_it_waited_does_not_pass(world):
    define(world, unit="true")
    _, gate = world.hold()
    (check,) = world.client.start_checks()
    define(world, unit="false")
    gate.open()
    assert "definition changed" in world.ctg("wait", check.id, status=125).stdout


def test_a_pass_that_needed_a_longer_timeout_is_not_fresh(world):
    write(world.repo, {".ctg.toml": '[checks.slow]\nargv = ["sleep", "0.2"]\ntimeout = 0.1'})
    world.ctg("check", "--timeout", "60")
    assert freshness(world) == {"slow": "stale"}
