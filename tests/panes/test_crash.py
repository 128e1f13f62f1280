"""A crash costs nothing."""

import json
import os
import random
import subprocess
import threading

import psutil

from ctgd.keeper.files import STATUS_BYTES
from support.world import QUEUED, RUNNING, TERMINAL, UNPROVEN, alive, kill, until, write


def test_output_exit_code_hold_and_queue_survive_a_killed_daemon(own_world):
    world = own_world
    while_down, after_return = world.gate(), world.gate()
    script = f"seq 1 100; {while_down.wait}; seq 101 200; touch printed; {after_return.wait}; seq 201 300; exit 7"
    first, second = world.start(script), world.start("echo once >> runs")
    world.prints(first.id, "100")
    world.kill_daemon_for_good()
    while_down.open()
    until((world.repo / "printed").exists)

    assert first.id in world.ctg("run", "--no-wait", "--", "true", status=75).stderr
    assert (world.client.show(first.id).state, world.client.show(second.id).state) == (RUNNING, QUEUED)
    world.kill_daemon_for_good()
    after_return.open()
    until(lambda: not alive(first.keeper_pid))

    world.ctg("wait", first.id, status=7)
    assert world.ctg("logs", first.id).stdout.split() == [str(n) for n in range(1, 301)]
    world.ctg("wait", second.id)
    assert (world.repo / "runs").read_text() == "once\n"


def test_the_queue_moves_on_with_no_client_to_revive_the_daemon(own_world):
    _, gate = own_world.hold()
    own_world.start("touch ran")
    own_world.kill_daemon()
    gate.open()
    until((own_world.repo / "ran").exists, "the queued pane to run")


def test_a_foreground_pipeline_loses_no_byte_to_a_crash(own_world):
    world = own_world
    world.configure("output_limit_mib = 1")
    data = random.Random(1).randbytes(24 << 20)
    process = world.spawn("run", "--", "sh", "-c", "cat; exit 7", stdin=subprocess.PIPE)
    feeder = threading.Thread(target=lambda: (process.stdin.write(data), process.stdin.close()))
    feeder.start()
    received = b""
    for _ in range(3):
        received += process.stdout.read(5 << 20)
        world.kill_daemon()
    received += process.stdout.read()
    feeder.join()
    assert process.wait() == 7
    assert received == data


def test_nothing_runs_twice_or_overlaps_wherever_the_kill_falls(own_world):
    world, chance = own_world, random.Random(2)
    script = "mkdir inside || echo overlap >> log; echo {} >> log; rmdir inside"
    started = []
    writer = threading.Thread(target=lambda: started.extend(world.start(script.format(n)) for n in range(120)))
    writer.start()
    for mark in sorted(chance.sample(range(1, 110), 4)):
        log = world.repo / "log"
        until(lambda mark=mark, log=log: log.exists() and len(log.read_text().split()) >= mark)
        world.kill_daemon()
    writer.join()
    assert [world.client.wait(pane.id).exit_code for pane in started] == [0] * 120
    assert (world.repo / "log").read_text().split() == [str(n) for n in range(120)]


def test_a_repeated_request_key_starts_one_pane(own_world):
    first = own_world.start("echo once >> runs", request_key="k")
    own_world.kill_daemon()
    assert own_world.start("echo once >> runs", request_key="k").id == first.id
    own_world.finish("true")
    assert (own_world.repo / "runs").read_text() == "once\n"


def test_a_flood_stays_capped_without_a_daemon(own_world):
    own_world.configure("output_limit_mib = 2")
    pane = own_world.start("echo first; exec yes")
    own_world.kill_daemon_for_good()
    directory = own_world.home.state / "panes" / pane.id
    until(lambda: max(int(path.suffix[1:], 16) for path in directory.glob("out.*")) > 50 << 20, "50 MiB of output")
    stopped = own_world.client.stop(pane.id)
    assert sum(path.stat().st_size for path in directory.glob("out.*")) <= 2 << 20
    shown = own_world.json("logs", pane.id)
    assert shown["text"].startswith("first\ny\n")
    assert len(shown["text"]) + shown["gapBytes"] == stopped.output_bytes


def test_a_screen_and_its_keyboard_come_back(own_world):
    pane = own_world.start(r"printf '\033[?1049h\033[5;5Hdrawn'; read line; echo got $line", terminal=TERMINAL)
    own_world.prints(pane.id, "drawn")
    own_world.kill_daemon()
    assert own_world.client.screen(pane.id).text.splitlines()[4] == "    drawn"
    own_world.client.send(pane.id, b"keys", ["enter"])
    own_world.prints(pane.id, "got keys")


def test_a_queued_client_that_died_with_the_daemon_never_runs(own_world):
    _, gate = own_world.hold()
    client = own_world.spawn("run", "--", "touch", "ran")
    own_world.live_panes(2)
    own_world.kill_daemon_for_good()
    kill(client.pid)
    gate.open()
    own_world.finish("true")
    assert not (own_world.repo / "ran").exists()


def test_a_stranger_with_a_saved_pid_is_left_alone(own_world):
    world = own_world
    pane = world.start("exec sleep 999")
    launcher = psutil.Process(pane.keeper_pid).ppid()
    world.kill_daemon_for_good()
    kill(launcher, pane.keeper_pid, pane.pid)
    with subprocess.Popen(["sleep", "999"], start_new_session=True) as stranger:
        try:
            started, lock = world.home.state / "panes" / pane.id / "started", world.home.state / "ctgd.lock"
            status = json.loads(started.read_text())
            for role in ("keeper", "launcher", "leader"):
                status[role][0] = stranger.pid
            started.write_text(json.dumps(status).ljust(STATUS_BYTES))
            lock.write_text(json.dumps(json.loads(lock.read_text()) | {"pid": stranger.pid}))

            assert world.json("daemon", "status", status=1)["running"] is False
            world.ctg("daemon", "stop")
            assert world.client.stop(pane.id).state == UNPROVEN
            assert stranger.poll() is None
        finally:
            stranger.kill()


def test_a_jump_of_the_wall_clock_fires_no_deadline_and_frees_no_hold(own_world):
    world, jump = own_world, own_world.gate()
    shift = (
        f"import os, time; real = time.time; time.time = lambda: real() + 7200 * os.path.exists({str(jump.path)!r});"
        "time.time_ns = lambda: int(time.time() * 1e9);"
    )
    # The launcher loads no site files, so the shift goes into its command line.
    injection = f"{shift}\nfrom ctgd.panes import launchers\nlaunchers._BOOT = {shift!r} + launchers._BOOT\n"
    write(world.scratch, {"site/sitecustomize.py": injection})
    world.env["PYTHONPATH"] = str(world.scratch / "site")
    gate = world.gate()
    holder = world.start(f"{gate.wait}; echo awake; read line", timeout_seconds=600, terminal=TERMINAL)
    waiter = world.start("true")
    jump.open()
    gate.open()
    world.prints(holder.id, "awake")
    assert world.client.show(waiter.id).state == QUEUED
    world.client.send(holder.id, keys=["enter"])
    ended = world.client.wait(holder.id)
    assert ended.ended_unix_seconds - ended.started_unix_seconds > 7200
    assert (ended.exit_code, ended.duration_seconds < 600) == (0, True)


def test_a_restarted_container_ends_what_ran_and_cancels_what_was_queued(own_world, unshare):
    def boot(script):
        done = subprocess.run(
            [*unshare, "sh", "-ec", script], cwd=own_world.repo, env=own_world.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    boot("ctg run -d -- sleep 999; ctg run -d -- touch ran")
    running, queued, _ = json.loads(boot("ctg run -- true; ctg ps -a --json"))["panes"]
    assert (running["proof"]["method"], running["endReason"], running["exitCode"]) == ("rebooted", "rebooted", None)
    assert (queued["state"], queued["endReason"]) == ("ended", "cancelled")
    assert not (own_world.repo / "ran").exists()
    assert not list(own_world.home.state.glob("panes/*/spec"))


def test_a_full_disk_refuses_new_work_and_loses_no_exit_code(own_world, unshare):
    script = """
        mount -t tmpfs -o size=4m none "$CTG_HOME"
        ctg run -d --no-tty -- sh -c 'until [ -e go ]; do sleep 0.02; done; seq 100000; exit 7'
        keeper=$(ctg show p1 --json | sed 's/.*"keeperPid": \\([0-9]*\\).*/\\1/')
        cat /dev/zero > "$CTG_HOME/ballast" 2> /dev/null || true
        ctg run -- touch ran 2> refusal || echo "refused $?"
        touch go
        while [ -e /proc/$keeper ]; do sleep 0.02; done
        rm "$CTG_HOME/ballast"
        ctg wait p1 || echo "ended $?"
        ctg logs p1 | grep -c dropped
        ctg run -- echo works again
    """
    done = subprocess.run(
        [*unshare, "sh", "-ec", script], cwd=own_world.repo, env=own_world.env, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["p1", "refused 125", "ended 7", "1", "works again"], done.stderr
    assert os.strerror(28) in (own_world.repo / "refusal").read_text()
    assert not (own_world.repo / "ran").exists()
