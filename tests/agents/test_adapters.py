"""The adapters on streams that `make streams` recorded from the real CLIs."""

import json
from pathlib import Path

import pytest

from ctgapi.v1.requests_pb2 import TaskStatus
from ctgd.agents.routing import adapter_for
from support.agents import NAMES
from support.world import write

STREAMS = Path(__file__).with_name("streams")
WRITER = {"role": "implementer", "access": "write", "task": "Go."}


def recording(name, case):
    ending, *events = (STREAMS / f"{name}-{case}.jsonl").read_text().splitlines()
    return json.loads(ending), events


def replay(world, name, case, keep=slice(None), before="", after=""):
    ending, events = recording(name, case)
    write(world.scratch, {"stdout": "\n".join(events[keep]) + "\n", "stderr": ending["stderr"]})
    show = f"cat {world.scratch}/stderr >&2; cat {world.scratch}/stdout"
    world.install(name, f"{before or ':'}; {show}; {after or ':'}; exit {ending['exitCode']}")
    return world.client.delegate(WRITER | {"agent": name})


def result(world, *arguments, **options):
    return world.client.wait_request(replay(world, *arguments, **options).id).tasks[0]


@pytest.mark.parametrize("name", NAMES)
def test_a_success_gives_its_answer_its_measures_and_a_transcript(world, name):
    task = result(world, name, "success", before="echo not json; echo '[1]'; echo '{\"type\": \"result\"}'")
    assert (task.status, task.answer, task.partial) == (TaskStatus.TASK_STATUS_COMPLETED, "Made it.", False)
    assert (task.worker.tokens, task.worker.tool_calls, task.worker.turns) == (390, 2, 2 if name == "codex" else 3)
    assert task.worker.conversation.id
    assert "echo hello" in (transcript := world.ctg("logs", task.id).stdout)
    assert "\n  hello\n" in transcript


def test_a_refusal_that_is_read_after_the_closing_event_is_still_the_cause(world):
    task = result(world, "codex", "refused-write", after=f"sleep 0.2; cat {world.scratch}/stderr >&2")
    assert "refused" in task.cause


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("case", "cause"),
    [("http-400", "400"), ("cut-stream", ""), ("refused-write", "refused"), ("plain-answer", "completion object")],
)
def test_a_fault_is_a_failure_whatever_the_exit_code(world, name, case, cause):
    task = result(world, name, case)
    assert task.status == TaskStatus.TASK_STATUS_FAILED
    assert task.cause
    assert cause in task.cause


@pytest.mark.parametrize("name", NAMES)
def test_a_stream_without_its_closing_event_is_a_failure(world, name):
    task = result(world, name, "success", keep=slice(-2 if name == "pi" else -1))
    assert "without finishing" in task.cause


def test_the_turn_limit_and_idleness_stop_a_worker(own_world):
    own_world.configure("max_turns = 2\nidle_minutes = 0.01")
    assert "limit of 2 turns" in result(own_world, "pi", "success", after="sleep 999").cause
    assert "idle" in result(own_world, "pi", "success", keep=slice(2), after="sleep 999").cause


def test_the_account_survives_the_output_cap_and_a_crash(own_world):
    own_world.configure("output_limit_mib = 1\nmax_turns = 9999")
    _, events = recording("pi", "success")
    turn = next(line for line in events if '"message_end"' in line) + "\n" + json.dumps({"pad": "x" * 50_000}) + "\n"
    write(own_world.scratch, {"turns": turn * 200})
    gate = own_world.gate()
    request = replay(own_world, "pi", "success", before=f"cat {own_world.scratch}/turns; {gate.wait}")
    next(view for view in own_world.client.watch_request(request.id) if view.tokens == 200 * 130)
    own_world.kill_daemon()
    gate.open()
    assert own_world.client.wait_request(request.id).tokens == 203 * 130


@pytest.mark.parametrize("name", NAMES)
def test_no_damage_to_an_event_crashes_an_adapter(name):
    def damaged(value):
        yield from (None, 1, "x", [None], {})
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield {k: v for k, v in value.items() if k != key}
            yield from (value | {key: other} for other in damaged(inner))

    events = [json.loads(line) for case in ("success", "http-400") for line in recording(name, case)[1]]
    read = [adapter_for(name).read_line(json.dumps(bad).encode(), False) for event in events for bad in damaged(event)]
    assert any(read)
