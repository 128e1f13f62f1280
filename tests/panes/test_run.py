"""`ctg run` behaves like the command itself."""

import os
import random
import signal
import subprocess

import pytest

from ctgapi.errors import INVALID, CtgError
from ctgapi.v1.panes_pb2 import EndReason
from support.world import ENDED, RUNNING, UNLOCKED, alive, kill, make_repository, until, write


def test_stdin_stdout_and_stderr_pass_byte_for_byte(world):
    data = random.Random(3).randbytes(3 << 20)
    done = world.ctg("run", "--", "sh", "-c", r"cat; printf '\377\r\n' >&2; exit 9", input=data, status=9)
    assert os.fsencode(done.stdout) == data
    assert os.fsencode(done.stderr) == b"\xff\r\n"


def test_a_slow_reader_loses_nothing_past_the_cap(own_world):
    own_world.configure("output_limit_mib = 1")
    process = own_world.spawn("run", "--", "sh", "-c", "seq 3000000; touch finished")
    process.stdout.read(1)
    own_world.client_in(own_world.scratch / "home").wait(own_world.start("sleep 0.5", access=UNLOCKED).id)
    assert not (own_world.repo / "finished").exists()
    assert process.stdout.read().split() == [b"%d" % n for n in range(2, 3000001)]


@pytest.mark.parametrize(("script", "status"), [("exit 42", 42), ("kill -SEGV $$", 139), ("exec ./absent", 127)])
def test_the_exit_status_is_the_commands(world, script, status):
    assert world.json("run", "--", "sh", "-c", script, status=status)["exitCode"] == status


def test_a_timeout_exits_124(world):
    assert "timed out after 0.2 s" in world.ctg("run", "--timeout", "0.2", "--", "sleep", "99", status=124).stderr


def test_a_reader_that_leaves_sends_sigpipe(world):
    assert world.shell("ctg run -- yes | head -1; echo ${PIPESTATUS[0]}").stdout == "y\n141\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_int_and_term_stop_the_pane(world, number):
    client = world.spawn("run", "--", "sh", "-c", "setsid sleep 999 & echo $!; exec sleep 999")
    straggler = int(client.stdout.readline())
    client.send_signal(number)
    assert client.wait() == 128 + number
    assert not alive(straggler)
    assert not world.client.claims().claims


def test_an_interrupted_waiter_leaves_the_queue(world):
    holder, _ = world.hold()
    client = world.spawn("run", "--", "touch", "ran")
    assert holder.id.encode() in client.stderr.readline()
    client.send_signal(signal.SIGINT)
    assert client.wait() == 130
    assert [claim.id for claim in world.client.claims().claims] == [holder.id]


def test_a_lost_client_leaves_its_pane_running_and_unblocked(own_world):
    own_world.configure("output_limit_mib = 1")
    gate = own_world.gate()
    client = own_world.spawn("run", "--", "sh", "-c", f"echo up; {gate.wait}; seq 2000000; exit 5")
    client.stdout.readline()
    kill(client.pid)
    (pane,) = own_world.live_panes(1)
    until(lambda: not own_world.client.show(pane.id).clients)
    gate.open()
    assert own_world.client.wait(pane.id).exit_code == 5


def test_a_lost_client_cancels_its_queued_pane(world):
    world.hold()
    client = world.spawn("run", "--", "true")
    _, queued = world.live_panes(2)
    kill(client.pid)
    assert world.client.wait(queued.id).end_reason == EndReason.END_REASON_CANCELLED


def test_a_cut_stdin_is_never_passed_off_as_whole(world):
    client = world.spawn("run", "--", "sh", "-c", "cat; touch complete", stdin=subprocess.PIPE, bufsize=0)
    client.stdin.write(b"half\n")
    client.stdout.readline()
    (pane,) = world.live_panes(1)
    kill(client.pid)
    assert world.client.wait(pane.id).end_reason == EndReason.END_REASON_STOPPED
    assert not (world.repo / "complete").exists()


def test_the_command_gets_the_callers_surroundings_not_the_daemons(own_world):
    own_world.ctg("daemon", "start", env={"X": "old", "ONLY_AT_START": "1"})
    write(own_world.repo, {"bin/mine": '#!/bin/sh\necho "$X ${ONLY_AT_START-unset} $(umask) $(ulimit -n) $(pwd)"'})
    (own_world.repo / "bin/mine").chmod(0o755)
    done = own_world.shell("cd bin; umask 027; ulimit -Sn 777; X=new PATH=$PWD:$PATH ctg run -- mine")
    assert done.stdout == f"new unset 0027 777 {own_world.repo}/bin\n"


def test_the_command_starts_with_default_signals(world):
    status = world.ctg("run", "--", "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status").stdout
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in status.splitlines()] == [0, 0]


def test_a_hooks_git_variables_reach_neither_children_nor_the_fingerprint(own_world):
    other = make_repository(own_world.scratch / "other", {"other.txt": "x"})
    hook = {"GIT_DIR": f"{other}/.git", "GIT_INDEX_FILE": f"{other}/.git/index", "GIT_WORK_TREE": str(other)}
    assert own_world.ctg("run", "--", "git", "ls-files", env=hook).stdout == "a.txt\n"
    from_hook = own_world.ctg("fingerprint", env=hook).stdout
    own_world.ctg("daemon", "restart")
    assert own_world.ctg("fingerprint").stdout == from_hook


def test_a_secret_is_on_disk_only_while_queued(own_world):
    def holders():
        files = (path for path in own_world.home.state.rglob("*") if path.is_file())
        return [(path.name, path.stat().st_mode & 0o777) for path in files if b"hunter2" in path.read_bytes()]

    _, gate = own_world.hold()
    secretive = own_world.client_in(own_world.repo, SECRET="hunter2")
    pane = own_world.start("sleep 999", secretive)
    assert holders() == [("spec", 0o600)]
    gate.open()
    assert b"hunter2" not in own_world.reaches(pane.id, RUNNING).SerializeToString()
    assert holders() == []


def test_odd_and_long_arguments_arrive_whole(world):
    words = ["x" * 10_000, "caf\u00e9 \n -n", os.fsdecode(b"\xff\xfe"), "$(touch no)", ""]
    assert world.ctg("run", "--", "printf", "%s|", *words).stdout == "".join(f"{word}|" for word in words)


def test_a_directory_that_is_not_utf8_works(world):
    directory = world.scratch / os.fsdecode(b"caf\xe9 \n-x")
    directory.mkdir()
    assert world.ctg("run", "--", "pwd", "-P", cwd=directory).stdout == f"{directory}\n"
    assert world.json("status", cwd=directory)["checkout"] == str(directory)
    assert "caf\\xe9 \\n-x" in world.ctg("ps", "-a").stdout


def test_detaching_says_what_the_pane_holds_or_waits_for(world):
    first = world.ctg("run", "-d", "--", "sleep", "999")
    second = world.ctg("run", "-d", "--", "true")
    assert f"holds {world.repo}" in first.stderr
    assert f"waiting for {first.stdout.strip()} (sleep)" in second.stderr


def test_restart_proves_the_end_and_keeps_the_name(world):
    old = world.start("echo $COLOR; sleep 999", name="server")
    new = world.json("restart", "server", env={"COLOR": "green"})
    assert (world.client.show(old.id).state, new["name"], new["state"]) == (ENDED, "server", "running")
    assert not alive(old.pid)
    world.ctg("wait", "server", "--for", "green")


def test_a_name_means_the_pane_of_this_checkout_first(world):
    elsewhere = world.client_in(make_repository(world.scratch / "other"))
    mine, theirs = world.finish("true", name="dev"), world.start("sleep 999", elsewhere, name="dev")
    assert world.client.stop("dev").id == mine.id
    assert elsewhere.show("dev").id == theirs.id
    with pytest.raises(CtgError, match="already has the name"):
        world.start("true", elsewhere, name="dev")


def test_an_ambiguous_name_is_refused(world):
    world.start("sleep 999", access=UNLOCKED)
    world.start("sleep 999", access=UNLOCKED)
    with pytest.raises(CtgError, match="several panes") as refusal:
        world.client.stop("sh")
    assert refusal.value.kind == INVALID


def test_a_program_that_the_holder_is_building_may_be_queued(world):
    gate = world.gate()
    world.start(f"{gate.wait}; printf '#!/bin/sh\\nexit 4' > built; chmod +x built")
    queued = world.client.start(["./built"])
    gate.open()
    assert world.client.wait(queued.id).exit_code == 4


def test_wait_gives_up_without_stopping_anything(world):
    pane, _ = world.hold()
    world.ctg("wait", pane.id, "--timeout", "0.3", status=124)
    world.ctg("wait", pane.id, "--for", "never", "--timeout", "0.3", status=124)
    assert world.client.show(pane.id).state == RUNNING


def test_wait_for_text_fails_when_the_pane_ends_without_it(world):
    pane = world.start(r"printf 'rea'; sleep 0.1; printf '\033[1mdy\n'")
    assert world.json("wait", pane.id, "--for", "ready")["found"] is True
    assert "did not print" in world.ctg("wait", pane.id, "--for", "never", status=1).stderr


def test_the_hold_lasts_until_redirected_output_is_written(world):
    gate = world.gate()
    with open(world.repo / "out", "wb") as out:
        client = world.spawn("run", "--", "sh", "-c", f"{gate.wait}; head -c 9000000 /dev/zero", stdout=out)
    (writer,) = world.live_panes(1)
    reader = world.start("wc -c < out")
    client.send_signal(signal.SIGSTOP)
    gate.open()
    until(lambda: world.client.show(writer.id).output_complete)
    client.send_signal(signal.SIGCONT)
    world.client.wait(reader.id)
    assert (world.client.logs(reader.id).strip(), client.wait()) == (b"9000000", 0)


def test_streams_that_go_to_one_place_keep_their_order(world):
    done = world.shell("ctg run -- sh -c 'for n in 1 2 3; do echo o$n; echo e$n >&2; done' 2>&1")
    assert done.stdout.split() == ["o1", "e1", "o2", "e2", "o3", "e3"]


def test_two_quick_signals_still_stop_the_pane(world):
    client = world.spawn("run", "--", "sh", "-c", "echo up; exec sleep 999")
    client.stdout.readline()
    client.send_signal(signal.SIGINT)
    client.send_signal(signal.SIGTERM)
    client.wait()
    until(lambda: not world.client.panes().panes)


def test_a_script_without_an_interpreter_line_runs_in_sh(world):
    write(world.repo, {"script": 'echo "$1"'})
    (world.repo / "script").chmod(0o755)
    assert world.ctg("run", "--", "./script", "a b").stdout == "a b\n"


def test_a_process_substitution_is_refused_with_the_way_round(world):
    assert "bash -c" in world.shell("ctg run -- cat <(echo hi)").stderr
