"""Terminals that are good enough to live in."""

import contextlib
import signal
import sys

import pytest

from ctgapi.errors import CtgError
from support.terminal import UserTerminal
from support.world import RUNNING, TERMINAL, UNLOCKED, until

DETACH = b"\x1c"
SHELL = ["env", "PS1=ready> ", "bash", "--norc", "-i"]
FULL_SCREEN = r"printf '\033[?1049h\033[?1002h\033[?2004h\033[?25l\033[3;7H\033[31mfull screen'; sleep 999"
RAW = "import os, sys, time, tty; tty.setraw(0)\n"


def start_raw(world, program):
    pane = world.client.start([sys.executable, "-uc", f"{RAW}print('ready\\r')\n{program}"], terminal=TERMINAL)
    world.prints(pane.id, "ready")
    return pane


def test_run_on_a_terminal_is_the_command_itself(world):
    with UserTerminal(world, "run", "--", "sh", "-c", "stty size; read x; echo got $x; exit 3", rows=31) as terminal:
        terminal.shows("31 80")
        terminal.type(b"typed\r")
        assert terminal.exit_status() == 3
        assert terminal.received.endswith(b"31 80\r\ntyped\r\ngot typed\r\n")
        assert terminal.is_restored()


def test_a_waiter_sees_live_progress_and_can_interrupt(world):
    holder, _ = world.hold()
    with UserTerminal(world, "run", "--", "true") as terminal:
        terminal.shows(f"waiting for {holder.id} (sh)")
        terminal.type(b"\x03")
        assert terminal.exit_status() == 130
    world.live_panes(1)


def test_detaching_leaves_it_running_and_attaching_repaints(world):
    with UserTerminal(world, "run", "--name", "desk", "--", *SHELL) as terminal:
        terminal.shows("ready>")
        terminal.type(b"seq 40; echo $((6 * 7))x\r")
        terminal.shows("42x\nready>")
        terminal.type(DETACH)
        assert terminal.exit_status() == 0
    assert world.client.show("desk").state == RUNNING
    with UserTerminal(world, "attach", "desk") as terminal:
        terminal.shows("42x")
        assert terminal.screen() == world.client.screen("desk").text
        terminal.type(b"exit 5\r")
        assert terminal.exit_status() == 5


def test_several_viewers_share_a_pane_at_the_smallest_size(world):
    pane = world.client.start(SHELL, terminal=TERMINAL)

    def has_size(columns, rows):
        size = world.client.screen(pane.id).size
        return (size.columns, size.rows) == (columns, rows)

    with UserTerminal(world, "attach", pane.id, columns=100, rows=30) as large:
        until(lambda: has_size(100, 30))
        with UserTerminal(world, "attach", pane.id, columns=60, rows=40) as narrow:
            until(lambda: has_size(60, 30) and narrow.is_raw())
            narrow.type(b"stty size\r")
            large.shows("30 60")
            narrow.shows("30 60")
        until(lambda: has_size(100, 30))
        large.resize(90, 20)
        until(lambda: has_size(90, 20))


@pytest.mark.parametrize("viewers", [0, 1, 2])
def test_a_query_gets_exactly_one_answer(world, viewers):
    program = (
        "os.read(0, 1); os.write(1, b'\\x1b[6nasked')\n"
        "got = b''\n"
        "while not got.endswith(b'.'): got += os.read(0, 99)\n"
        "print('answers', got.count(b'R'))"
    )
    pane = start_raw(world, program)
    with contextlib.ExitStack() as stack:
        terminals = []
        for _ in range(viewers):
            terminals.append(stack.enter_context(UserTerminal(world, "attach", pane.id)))
            terminals[-1].shows("ready")
        world.client.send(pane.id, b"?")
        world.prints(pane.id, "asked")
        for terminal in terminals:
            terminal.shows("asked")
        # The later viewer leaves first, and a viewer's keys are sent before it leaves.
        for terminal in reversed(terminals):
            terminal.type(DETACH)
            terminal.exit_status()
        world.client.send(pane.id, b".")
        world.prints(pane.id, "answers 1")


@pytest.mark.parametrize("way_out", ["detach", "term", "hup", "pane ends", "daemon gone"])
def test_the_users_terminal_is_restored_on_every_way_out(own_world, way_out):
    world = own_world
    pane = world.start(FULL_SCREEN, terminal=TERMINAL)
    with UserTerminal(world, "attach", pane.id) as terminal:
        terminal.shows("full screen")
        assert terminal.emulator.on_alternate_screen
        if way_out == "detach":
            terminal.type(DETACH)
        elif way_out == "pane ends":
            world.client.stop(pane.id)
        elif way_out == "daemon gone":
            world.client.stop_daemon()
            assert terminal.exit_status() == 125
            world.ctg("daemon", "status", status=1)
            world.ctg("daemon", "start")
        else:
            terminal.process.send_signal(signal.SIGTERM if way_out == "term" else signal.SIGHUP)
        terminal.exit_status()
        assert terminal.is_restored()
        assert not terminal.emulator.on_alternate_screen
        assert b"\x1b[?" not in terminal.emulator.repaint()
    assert (world.client.show(pane.id).state == RUNNING) == (way_out != "pane ends")


def test_an_attached_terminal_rides_out_a_daemon_crash(own_world):
    with UserTerminal(own_world, "run", "--", *SHELL) as terminal:
        terminal.shows("ready>")
        own_world.kill_daemon()
        terminal.type(b"echo $((6 * 7))x; exit 4\r")
        assert terminal.exit_status() == 4
        assert terminal.screen().count("42x") == 1


def test_long_input_arrives_whole(world):
    pane = start_raw(world, "data = sys.stdin.buffer.read(200_000); print('got', len(data), set(data))")
    world.ctg("send", pane.id, "x" * 10_000, "--no-enter")
    world.client.send(pane.id, b"x" * 190_000)
    world.prints(pane.id, "got 200000 {120}")


def test_a_line_that_the_terminal_would_cut_is_refused(world):
    pane = world.start("stty -echo; echo ready; wc -c", terminal=TERMINAL)
    world.prints(pane.id, "ready")
    assert "would cut" in world.ctg("send", pane.id, "x" * 10_000, status=2).stderr
    world.client.send(pane.id, b"x" * 3000)
    with pytest.raises(CtgError, match="would cut"):
        world.client.send(pane.id, b"x" * 3000)
    world.client.send(pane.id, b"\n" + (b"y" * 99 + b"\n") * 500, ["ctrl-d"])
    world.prints(pane.id, "53001")


def test_enter_comes_apart_from_the_paste_even_for_a_busy_program(world):
    pane = start_raw(world, "print('\\x1b[?2004hpasting'); time.sleep(1)\nprint([os.read(0, 999) for _ in range(2)])")
    world.prints(pane.id, "pasting")
    world.ctg("send", pane.id, "hello")
    world.prints(pane.id, r"[b'\x1b[200~hello\x1b[201~', b'\r']")


def test_text_cannot_break_out_of_a_paste(world):
    pane = start_raw(world, "print('\\x1b[?2004hpasting'); time.sleep(99)")
    world.prints(pane.id, "pasting")
    assert "ends a paste" in world.ctg("send", pane.id, "a\x1b[201~rm x", status=2).stderr


def test_keys_follow_the_terminals_mode(world):
    pane = start_raw(world, "print('\\x1b[?1hkeys'); print([os.read(0, 99) for _ in range(3)])")
    world.prints(pane.id, "keys")
    world.ctg("send", pane.id, "--key", "Up", "--key", "ctrl-a", "--key", "alt-x")
    world.prints(pane.id, r"[b'\x1bOA', b'\x01', b'\x1bx']")


def test_logs_are_text_and_the_screen_outlives_the_pane(world):
    pane = world.finish(r"printf '\033]52;c;eA==\007\033[31mred\033[0m\nold\rnew\n'", terminal=TERMINAL)
    assert world.ctg("logs", pane.id).stdout == "red\nold\nnew\n"
    assert world.ctg("logs", pane.id, "--screen").stdout == "red\nnew\n"
    assert "\x1b]52" in world.ctg("logs", pane.id, "--raw").stdout
    with UserTerminal(world, "logs", pane.id) as terminal:
        terminal.exit_status()
        assert terminal.received.startswith(b"\x1b[31mred")


def test_the_screen_is_right_after_a_flood(own_world):
    pane = own_world.finish(r"seq 1500000; printf '\033[1;1Htop'", terminal=TERMINAL)
    lines = own_world.client.screen(pane.id).text.splitlines()
    assert (lines[0], lines[-1]) == ("top9978", "1500000")


def test_names_and_commands_stay_text(world):
    name = "[bold red]x\x1b]0;owned\x07\x1b[2J\n"
    pane = world.client.start(["sh", "-c", "sleep 999", name], name=name)
    shown = "".join(world.ctg(*command).stdout for command in (["ps"], ["show", pane.id], ["locks"], ["events"]))
    shown += world.ctg("run", "--no-wait", "--", "true", status=75).stderr + world.ctg("status").stdout
    assert "\x1b" not in shown
    assert r"[bold red]x\x1b]0;owned\x07\x1b[2J\n" in shown
    assert world.json("show", name)["name"] == name


def test_ctrl_c_breaks_a_shells_loop(world):
    shell = world.client.start(SHELL, terminal=TERMINAL, access=UNLOCKED)
    world.client.send(shell.id, b"for n in 1 2; do ctg run -- sh -c 'echo round$0; sleep 999' $n; done", ["enter"])
    world.prints(shell.id, "round1")
    world.client.send(shell.id, keys=["ctrl-c"])
    world.live_panes(1)
    until(lambda: world.client.screen(shell.id).text.endswith("ready>"))
