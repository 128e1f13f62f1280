import ast
import os
import sys
import time
from pathlib import Path

import anyio

import ctgd.keeper
from ctgd.keeper import files, teardown
from ctgd.keeper.files import ProcessId, Spec, Status
from ctgd.panes import lifecycle
from ctgd.panes.launchers import Launchers


def launch(tmp_path, times, withdraw=False):
    directory = tmp_path / "p1"
    directory.mkdir()
    argv = ["/bin/sh", "-c", "echo ran >> runs"]
    Spec(argv, str(tmp_path), {}, 0o22, 0, None, False, None, 1, 1 << 20, [], None).save(str(directory))
    if withdraw:
        (directory / files.SPEC).unlink()

    async def main():
        launchers = Launchers(str(tmp_path), str(tmp_path / "log"))
        for link in [await launchers.launch("p1", "reap") for _ in range(times)]:
            async for _ in link.messages():
                pass
            link.close()
        launchers.prepare("reap").close()

    anyio.run(main)
    return Status.load(str(directory))


def test_a_launch_can_be_repeated_and_the_command_cannot(tmp_path):
    assert launch(tmp_path, times=8).return_code == 0
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_withdrawn_launch_runs_nothing(tmp_path):
    assert launch(tmp_path, times=1, withdraw=True).reason == "cancelled"
    assert not (tmp_path / "runs").exists()


def test_the_status_fits_its_page_whatever_the_processes_are_called(tmp_path):
    named = [ProcessId(4_000_000, 1 << 40, "\U0001f600" * 80)] * files.MAX_NAMED
    status = Status(named[0]._replace(command=""), ProcessId(1, 1), True, time.time(), leftovers=named, survivors=named)
    with open(tmp_path / files.STARTED, "wb") as file:
        status.save(file.fileno())
    assert (tmp_path / files.STARTED).stat().st_size == files.STATUS_BYTES
    assert Status.load(str(tmp_path)).survivors


def test_a_process_that_outlives_kill_makes_the_pane_unproven(monkeypatch):
    # Nothing that a test may create survives KILL, so here the signals do not arrive.
    monkeypatch.setattr(teardown.procfs, "send_signal", lambda *_: None)
    monkeypatch.setattr(teardown.procfs, "children", lambda _: [])
    monkeypatch.setattr(teardown.procfs, "descendants", lambda _: [(os.getpid(), teardown.procfs.stat(os.getpid()))])
    monkeypatch.setattr(teardown, "KILL_PATIENCE_SECONDS", 0)
    ending = teardown.Teardown(teardown.signal.SIGTERM, grace=0)
    ending.advance()
    status = Status(ProcessId(1, 1), ProcessId(1, 1), True, 0, reason="stopped", survivors=ending.survivors)
    pane = lifecycle.observed(lifecycle.Pane(state=lifecycle.RUNNING), status)
    assert (pane.state, [process.pid for process in pane.proof.survivors]) == (lifecycle.UNPROVEN, [os.getpid()])
    status.survivors = []
    assert lifecycle.observed(pane, status).state == lifecycle.UNPROVEN


def test_keepers_need_only_the_standard_library():
    imported = set()
    for path in Path(ctgd.keeper.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= {node.module} if isinstance(node, ast.ImportFrom) else {name.name for name in node.names}
    outside = {name for name in imported if not name.startswith("ctgd.keeper")}
    assert {name.split(".")[0] for name in outside} <= sys.stdlib_module_names
