"""A scratch home with a real daemon, and the ways a test acts in it."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from ctg.client import Client
from ctgapi.v1.panes_pb2 import Access, PaneState, TerminalSize

CTG = str(Path(sys.executable).with_name("ctg"))
TERMINAL = TerminalSize(columns=80, rows=24)
UNLOCKED, READ = Access.ACCESS_UNLOCKED, Access.ACCESS_READ
QUEUED, RUNNING = PaneState.PANE_STATE_QUEUED, PaneState.PANE_STATE_RUNNING
ENDED, UNPROVEN = PaneState.PANE_STATE_ENDED, PaneState.PANE_STATE_UNPROVEN
_NEVER_THE_MACHINES = {"pi", "claude", "codex", "gh"}
GIT_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}


def until(condition, what="the condition", seconds=40):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def alive(pid):
    """A zombie with a running thread is alive."""
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(alive, pids)), "killed processes to die")


def git(directory, *arguments):
    environment = {"PATH": os.environ["PATH"], "HOME": "/nonexistent", "GIT_CONFIG_NOSYSTEM": "1", **GIT_IDENTITY}
    done = subprocess.run(["git", "-c", "gc.auto=0", "-C", directory, *arguments], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout).strip()


def write(directory, files):
    for name, content in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def make_repository(path, files=None):
    write(path, files or {"a.txt": "one\n"})
    git(path, "init", "-q", "-b", "trunk")
    git(path, "add", "-A")
    git(path, "commit", "-qm", "Start")
    return Path(path)


def _tools_without_agents(directory):
    """A PATH with the machine's programs, less any agent CLI or `gh` that would use somebody's login."""
    places = []
    for place in filter(os.path.isdir, dict.fromkeys(os.get_exec_path())):
        if any(os.path.lexists(os.path.join(place, name)) for name in _NEVER_THE_MACHINES):
            place, source = directory / str(len(places)), place
            place.mkdir(parents=True)
            for name in set(os.listdir(source)) - _NEVER_THE_MACHINES:
                (place / name).symlink_to(os.path.join(source, name))
        places.append(str(place))
    return os.pathsep.join(places)


class Gate:
    """A file that a command waits for, so that the test decides when it goes on."""

    def __init__(self, path):
        self.path = path
        self.wait = f"until [ -e '{path}' ]; do sleep 0.02; done"

    def open(self):
        self.path.touch()


class Home:
    def __init__(self, root, config="grace_seconds = 0.3\n"):
        self.root = root
        self.ctg_home = root / "ctg"
        self.state = self.ctg_home / "state"
        write(root, {"ctg/config.toml": config, "home/.keep": ""})
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{_tools_without_agents(root / 'tools')}",
            "HOME": str(root / "home"),
            "CTG_HOME": str(self.ctg_home),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "GIT_CONFIG_NOSYSTEM": "1",
            **GIT_IDENTITY,
        }

    def processes(self):
        """Everything started under this home carries it in its environment."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("CTG_HOME") == str(self.ctg_home):
                    found.append(process)
        return found

    def close(self):
        try:
            with Client(self.root, self.env, auto_start=False) as client:
                if client.home.daemon_lives():
                    client.stop_daemon()
            until(lambda: not self.processes(), "leaked processes to exit", seconds=10)
        finally:
            for process in self.processes():
                with contextlib.suppress(psutil.Error):
                    process.kill()
        log = self.state / "ctgd.log"
        assert "Traceback" not in (log.read_text() if log.exists() else ""), log.read_text()


class World:
    def __init__(self, home, scratch):
        self.home, self.scratch = home, scratch
        self.env = dict(home.env)
        self.repo = make_repository(scratch / "repo")
        self._numbers = itertools.count()
        self._closing = contextlib.ExitStack()
        self.client = self.client_in(self.repo)

    def client_in(self, directory, **variables):
        return self._closing.enter_context(Client(directory, self.env | variables if variables else self.env))

    def configure(self, text):
        write(self.home.ctg_home, {"config.toml": text})

    def gate(self):
        return Gate(self.scratch / f"gate-{next(self._numbers)}")

    def spawn(self, *arguments, cwd=None, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        process = subprocess.Popen([CTG, *arguments], cwd=cwd or self.repo, env=self.env | (env or {}), **options)
        self._closing.enter_context(process)
        self._closing.callback(process.kill)
        return process

    def ctg(self, *arguments, status=0, input=None, **options):
        """Run the real command line, and require its exit status."""
        process = self.spawn(*arguments, **options, **({} if input is None else {"stdin": subprocess.PIPE}))
        out, err = map(os.fsdecode, process.communicate(None if input is None else os.fsencode(input), timeout=120))
        assert "Traceback" not in err, err
        assert status is None or process.returncode == status, (process.returncode, out, err)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, **options):
        return json.loads(self.ctg("--json", *arguments, **options).stdout)

    def shell(self, script, **options):
        options = {"cwd": self.repo, "env": self.env, "stdin": subprocess.DEVNULL, "timeout": 120} | options
        return subprocess.run(["bash", "-c", script], capture_output=True, text=True, **options)

    def start(self, script, client=None, **options):
        return (client or self.client).start(["sh", "-c", script], **options)

    def finish(self, script, client=None, **options):
        return self.client.wait(self.start(script, client, **options).id)

    def hold(self, client=None):
        """A writer that keeps its checkout until the gate opens."""
        gate = self.gate()
        return self.start(gate.wait, client), gate

    def reaches(self, pane_id, state):
        return until(lambda: (pane := self.client.show(pane_id)).state == state and pane, f"{pane_id} to be {state}")

    def prints(self, pane_id, text):
        assert self.client.wait_for_text(pane_id, text, timeout=40).found, self.client.logs(pane_id)

    def live_panes(self, count):
        """Wait until that many panes have not ended."""
        return until(lambda: len(panes := self.client.panes().panes) == count and panes, f"{count} live panes")

    def install(self, name, script):
        """Put a shell script on the PATH of this test's clients."""
        write(self.scratch, {f"bin/{name}": f"#!/bin/sh\n{script}\n"})
        (self.scratch / "bin" / name).chmod(0o755)
        self.env["PATH"] = f"{self.scratch}/bin:{self.env['PATH']}"

    def delegate(self, request):
        return self.client.wait_request(self.client.delegate(request).id)

    def kill_daemon(self):
        kill(self.client.daemon().pid)

    def kill_daemon_for_good(self):
        """Kill it with its watchdog, so that it stays away until a new client starts it."""
        daemon = psutil.Process(self.client.daemon().pid)
        daemon.suspend()
        kill(
            *(child.pid for child in daemon.children() if alive(child.pid) and "ctg-watchdog" in child.cmdline()),
            daemon.pid,
        )
        self.client = self.client_in(self.repo)

    def close(self):
        with self._closing, Client(self.repo.parent, self.env) as client:
            if client.home.daemon_lives():
                for request in client.requests().requests:
                    # An id is looked up in the caller's repository, and earlier tests have used the same ones.
                    if request.checkout.startswith(bytes(self.scratch)) and os.path.isdir(request.checkout):
                        self.client_in(os.fsdecode(request.checkout)).stop_request(request.id)
                for pane in reversed(client.panes().panes):
                    if client.stop(pane.id).state == UNPROVEN:
                        client.unlock(pane.id)
