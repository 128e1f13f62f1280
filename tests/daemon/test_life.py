"""One daemon: how it starts, is found, comes back and goes."""

import json
import os
import shutil
import socket
import subprocess
import sys

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from ctgapi.home import unix_target
from ctgd.instance import MAX_REVIVALS
from support.world import RUNNING, TERMINAL, UNLOCKED, alive, kill, until, write


def daemons(world):
    return [p.pid for p in world.home.processes() if p.cmdline()[1:4] == ["-P", "-m", "ctgd"]]


def test_ten_clients_start_one_daemon(own_world):
    clients = [own_world.spawn("daemon", "start", "--json") for _ in range(10)]
    (pid,) = {json.loads(client.communicate()[0])["pid"] for client in clients}
    until(lambda: daemons(own_world) == [pid])


def test_the_daemon_keeps_nothing_of_its_starter(own_world):
    done = own_world.shell("exec 9> ../extra; out=$(SECRET=hunter2 ctg ps 8>&1); echo $out")
    assert "Nothing is running" in done.stdout
    for process in own_world.home.processes():
        assert process.cwd() == "/"
        assert "extra" not in str(process.open_files())
        assert "SECRET" not in process.environ()


def test_status_never_starts_a_daemon_and_stop_leaves_panes_running(own_world):
    assert own_world.json("daemon", "status", status=1)["pid"] is None
    assert not own_world.home.state.exists()
    pane, _ = own_world.hold()
    pid = own_world.json("daemon", "status")["pid"]
    own_world.ctg("daemon", "stop")
    until(lambda: not any("ctg-watchdog" in process.cmdline() for process in own_world.home.processes()))
    # The kernel drops its lock and its pipes a moment before its last thread is gone.
    until(lambda: not alive(pid))
    assert (alive(pane.pid), daemons(own_world)) == (True, [])
    assert own_world.json("show", pane.id)["state"] == "running"


def test_a_waiting_client_resumes_after_a_restart(own_world):
    gate = own_world.gate()
    client = own_world.spawn("run", "--", "sh", "-c", f"echo one; {gate.wait}; echo two; exit 3")
    assert client.stdout.readline() == b"one\n"
    own_world.ctg("daemon", "restart")
    gate.open()
    assert (client.stdout.read(), client.wait()) == (b"two\n", 3)


def test_revival_is_bounded(own_world):
    own_world.client.daemon()
    for _ in range(MAX_REVIVALS + 1):
        kill(until(lambda: own_world.json("daemon", "status", status=None)["pid"]))
    until(lambda: "not reviving" in (own_world.home.state / "ctgd.log").read_text())
    own_world.ctg("daemon", "status", status=1)
    own_world.ctg("ps")


def test_a_deleted_socket_is_bound_again(own_world):
    before = own_world.json("daemon", "start")
    os.unlink(before["socket"])
    assert own_world.json("daemon", "status")["pid"] == before["pid"]


def test_clients_with_different_runtime_directories_find_one_daemon(own_world):
    def start(runtime):
        (own_world.scratch / runtime).mkdir()
        environment = {"CTG_HOME": "", "XDG_RUNTIME_DIR": str(own_world.scratch / runtime)}
        return own_world.json("daemon", "start", env=environment)

    try:
        first, second = start("one"), start("two")
        assert first["pid"] == second["pid"]
        assert first["logFile"] == f"{own_world.env['HOME']}/.local/state/ctg/ctgd.log"
    finally:
        own_world.ctg("daemon", "stop", env={"CTG_HOME": ""})


@pytest.mark.parametrize("name", ["odd %20?#é", "long" * 40])
def test_any_home_path_works_and_is_private(own_world, name):
    environment = {"CTG_HOME": str(own_world.scratch / name)}
    try:
        pane = own_world.ctg("run", "-d", "--", "sleep", "999", env=environment).stdout.strip()
        found = own_world.json("daemon", "restart", env=environment)
        assert own_world.json("stop", pane, env=environment)["proof"]["method"] == "reaped"
        for directory in (os.path.dirname(found["socket"]), own_world.scratch / name / "state"):
            assert os.stat(directory).st_mode & 0o777 == 0o700
    finally:
        own_world.ctg("daemon", "stop", env=environment)


def test_a_daemon_is_never_started_from_inside_a_pane(own_world):
    gate = own_world.gate()
    pane = own_world.start(f"{gate.wait}; ctg ps 2> refusal; touch done; sleep 999")
    own_world.client.stop_daemon()
    gate.open()
    until((own_world.repo / "done").exists)
    assert "cannot be started from inside a pane" in (own_world.repo / "refusal").read_text()
    assert own_world.json("show", pane.id)["state"] == "running"


def test_a_restart_from_inside_a_pane_outlives_that_pane(own_world):
    before = own_world.client.daemon().pid
    pane = own_world.finish("ctg daemon restart --json")
    after = json.loads(own_world.client.logs(pane.id))["pid"]
    assert (pane.exit_code, list(pane.proof.leftovers)) == (0, [])
    assert after != before
    assert alive(after)


@pytest.mark.parametrize(("side", "message"), [("daemon", "this ctg is old"), ("client", "the daemon is old")])
def test_a_version_mismatch_says_which_is_old_and_restarts_nothing(own_world, side, message):
    write(own_world.scratch, {"site/sitecustomize.py": "import ctgapi; ctgapi.__version__ = '99.0.0'"})
    newer = {"PYTHONPATH": str(own_world.scratch / "site")}
    daemon_side, client_side = (newer, {}) if side == "daemon" else ({}, newer)
    pid = own_world.json("daemon", "start", env=daemon_side)["pid"]
    assert message in own_world.ctg("ps", env=client_side, status=1).stderr
    assert own_world.json("daemon", "status", env=client_side)["pid"] == pid
    own_world.ctg("daemon", "stop", env=client_side)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"config.toml": "max_check = 2"}, "did you mean `max_checks`?"),
        ({"config.toml": "max_checks = "}, "not valid TOML"),
        ({"state": "a file"}, "state: File exists"),
        ({"state/ctgd.db": "junk" * 100}, "not a database"),
    ],
)
def test_a_daemon_that_cannot_start_says_why(own_world, files, reason):
    write(own_world.home.ctg_home, files)
    refusal = own_world.ctg("ps", status=1).stderr
    assert reason in refusal
    assert "hint:" in refusal
    assert reason in own_world.ctg("doctor", status=1).stdout


def test_a_daemon_that_cannot_start_on_a_full_disk_says_so(own_world, unshare):
    script = 'mount -t tmpfs -o size=8k none "$CTG_HOME"; ctg ps'
    done = subprocess.run([*unshare, "sh", "-c", script], env=own_world.env, capture_output=True, text=True)
    assert "cannot start" in done.stderr
    assert "make room" in done.stderr


def test_a_config_broken_later_refuses_new_work_only(own_world):
    pane = own_world.start("sleep 999")
    own_world.configure("grace_secs = 1")
    assert "did you mean `grace_seconds`?" in own_world.ctg("run", "--", "true", status=2).stderr
    assert [listed.id for listed in own_world.client.panes(ended_limit=9).panes] == [pane.id]


def test_a_daemon_whose_state_is_deleted_exits(own_world):
    pid = own_world.client.daemon().pid
    shutil.rmtree(own_world.home.state)
    until(lambda: not alive(pid))


def test_it_tells_systemd_when_it_is_ready_and_leaves_revival_to_it(own_world):
    address = f"ctgd-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{address}")
        ctgd = os.path.join(os.path.dirname(sys.executable), "ctgd")
        with subprocess.Popen([ctgd], env=own_world.env | {"NOTIFY_SOCKET": f"@{address}"}) as daemon:
            assert manager.recv(99) == b"READY=1"
            assert own_world.json("daemon", "status")["pid"] == daemon.pid
            assert not any("ctg-watchdog" in child.cmdline() for child in psutil.Process(daemon.pid).children())
            assert subprocess.run([ctgd], env=own_world.env, capture_output=True).returncode == 75
            daemon.terminate()
        assert daemon.returncode == 0


def test_install_writes_the_unit_and_later_starts_go_through_systemctl(own_world):
    calls = own_world.scratch / "calls"
    own_world.install("systemctl", f'echo "$@" >> {calls}; [ "$2" != start ] || ctgd --background 2>&1 | cat')
    with open(own_world.json("daemon", "install")["unit"]) as unit:
        lines = unit.read().splitlines()
    assert {"Type=notify", "KillMode=process", f'ExecStart="{sys.executable}" -P -m ctgd'} <= set(lines)
    own_world.ctg("ps")
    assert calls.read_text().splitlines() == [
        "--user daemon-reload",
        "--user enable ctgd.service",
        "--user start ctgd.service",
    ]


def test_health_and_reflection_answer_a_plain_grpc_client(world):
    with grpc.insecure_channel(unix_target(os.fsdecode(world.client.daemon().socket))) as channel:
        services = ProtoReflectionDescriptorDatabase(channel).get_services()
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service="ctgapi.v1.PaneService")
        )
    assert "ctgapi.v1.CheckService" in services
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_events_resume_across_a_crash_with_none_missed_or_repeated(own_world):
    pane, gate = own_world.hold()
    follower = own_world.spawn("events", "-f", "--json")
    seen = [json.loads(follower.stdout.readline())]
    own_world.kill_daemon()
    gate.open()
    while seen[-1]["kind"] != "hold_released":
        seen.append(json.loads(follower.stdout.readline()))
    assert [event["number"] for event in seen] == list(range(1, len(seen) + 1))
    kinds = [event["kind"] for event in seen if event["subjectId"] == pane.id]
    assert kinds == ["pane_queued", "hold_granted", "pane_running", "pane_ended", "hold_released"]


def test_panes_leave_no_descriptor_in_the_daemon_or_the_launcher(own_world):
    def work():
        for terminal in (None, TERMINAL) * 10:
            own_world.client.logs(own_world.finish("echo hi", terminal=terminal).id)
        own_world.client.check(argv=["true"])

    anchor = own_world.start("sleep 999", access=UNLOCKED)
    owners = psutil.Process(own_world.client.daemon().pid), psutil.Process(anchor.keeper_pid).parent()
    work()
    before = sum(owner.num_fds() for owner in owners)
    work()
    until(lambda: sum(owner.num_fds() for owner in owners) <= before, "descriptors to be closed")
    assert own_world.client.show(anchor.id).state == RUNNING
