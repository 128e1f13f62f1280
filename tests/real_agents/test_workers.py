"""Each real agent CLI as a direct worker."""

import json
import threading
from pathlib import Path

import pytest

from ctgapi.v1.requests_pb2 import RequestStatus, TaskStatus, Verdict
from support.agents import complete, say
from support.world import QUEUED, git, make_repository, until, write

COMPLETED, FAILED = TaskStatus.TASK_STATUS_COMPLETED, TaskStatus.TASK_STATUS_FAILED
SCOUT = {"role": "scout", "access": "read", "task": "Look."}
WRITER = {"role": "implementer", "access": "write", "task": "Change it."}
THEN = {"run": {"command": "touch", "args": ["second-step"]}, "access": "write"}


def test_a_read_task_answers_and_cannot_write(world, agent):
    agent.script(
        agent.read(world.repo / "a.txt"),
        agent.write(world.repo / "new.txt", "x"),
        agent.shell("echo x > a.txt"),
        say("It says one.\u2028Nothing else."),
    )
    request = world.delegate(SCOUT | {"task": "/usage of a.txt?"})
    (task,) = request.tasks
    assert (task.status, task.answer, request.exclusive) == (COMPLETED, "It says one.\u2028Nothing else.", False)
    assert "/usage of a.txt?" in agent.heard(0)
    assert "wants a map" in agent.heard(0)
    assert git(world.repo, "status", "--porcelain") == ""
    assert task.worker.tokens == 4 * 130
    assert task.worker.turns >= 2
    assert task.worker.HasField("cost_usd") == (agent.name != "codex")
    transcript = world.ctg("logs", task.id).stdout
    assert "a.txt" in transcript
    assert "It says one." in transcript
    assert '"type"' not in transcript


def test_a_reader_with_a_shell_cannot_write_either(world, agent):
    # Under the home directory, where the kernel's confinement also takes away some of the agent's own room.
    repo = make_repository(Path(world.env["HOME"], "project"))
    agent.script(agent.shell("echo x > a.txt; git commit --allow-empty -m no; echo $((6 * 7))"), say("Tried."))
    client = world.client_in(repo)
    request = client.wait_request(client.delegate(WRITER | {"access": "read"}).id)
    assert (request.tasks[0].status, request.exclusive) == (COMPLETED, False)
    assert (git(repo, "status", "--porcelain"), git(repo, "rev-list", "--count", "HEAD")) == ("", "1")
    assert "Read-only file system" in agent.heard() or "Permission denied" in agent.heard()


@pytest.mark.parametrize("place", ["main checkout", "linked worktree"])
def test_a_write_task_commits_under_the_hold_and_leaves_no_process(world, agent, place):
    repo, hold = world.repo, threading.Event()
    if place == "linked worktree":
        git(repo, "worktree", "add", "-q", repo := world.scratch / "linked")
    daemonise = "setsid sh -c 'while :; do echo >> .beat; sleep 0.02; done' > /dev/null 2>&1 < /dev/null &"
    agent.script(
        agent.write(repo / "new.txt", "made"),
        agent.shell(f"git add new.txt && git commit -qm 'Add new'; {daemonise} until [ -s .beat ]; do :; done"),
        complete("Added it.") | {"hold": hold},
    )
    client = world.client_in(repo)
    request = client.delegate(WRITER | {"paths": ["new.txt"]})
    until(lambda: len(agent.model.requests) == 3)
    following = world.start("a=$(wc -c < .beat); sleep 0.3; test $a = $(wc -c < .beat)", client)
    assert following.state == QUEUED
    hold.set()
    (task,) = client.wait_request(request.id).tasks
    assert (task.status, task.answer) == (COMPLETED, "Added it.")
    assert [commit.subject for commit in task.worker.changes.commits] == ["Add new"]
    assert [(path.path, path.outside) for path in task.worker.changes.paths] == [(b".beat", True), (b"new.txt", False)]
    assert client.wait(following.id).exit_code == 0


@pytest.mark.parametrize(
    ("fault", "causes"),
    [
        ({"status": 400}, ["400"]),
        ({"status": 401}, ["401"]),
        ({"cut": True}, ["finish_reason", "stream", "API Error"]),
        (say("All done!"), ["completion object"]),
    ],
    ids=["400", "401", "cut stream", "malformed completion"],
)
def test_a_fault_fails_the_task_with_its_cause_and_stops_the_chain(world, agent, fault, causes):
    agent.script(fault)
    request = world.delegate({"chain": [WRITER, THEN]})
    assert [task.status for task in request.tasks] == [FAILED, TaskStatus.TASK_STATUS_SKIPPED]
    assert any(cause in request.tasks[0].cause for cause in causes), request.tasks[0].cause
    assert request.tasks[0].partial == bool(request.tasks[0].answer)
    # Claude Code by itself would make 11 attempts on a 401, over three minutes.
    assert fault.get("status") != 401 or len(agent.model.requests) <= 6
    assert not (world.repo / "second-step").exists()


def test_a_refused_write_fails_the_task_although_the_model_claims_success(world, agent):
    agent.script(agent.write(world.repo / "new.txt", "x"), complete())
    request = world.delegate({"chain": [WRITER | {"role": "scout"}, THEN]})
    assert request.status == RequestStatus.REQUEST_STATUS_FAILED
    assert "a write was refused" in request.tasks[0].cause
    assert git(world.repo, "status", "--porcelain") == ""


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_an_edit_outside_the_checkout_is_refused(world, agent):
    outside = world.scratch / "outside.txt"
    agent.script(agent.write(outside, "x"), complete())
    assert "a write was refused" in world.delegate(WRITER).tasks[0].cause
    assert not outside.exists()


def test_a_continued_worker_remembers_its_first_turn(world, agent):
    agent.script(say("The word is plover."), say("Still plover."))
    first = world.delegate(SCOUT | {"task": "Pick a word."}).tasks[0]
    second = world.delegate(SCOUT | {"task": "Which was it?", "continueFrom": first.id}).tasks[0]
    assert (second.status, second.answer) == (COMPLETED, "Still plover.")
    assert "Pick a word." in agent.heard()
    assert "The word is plover." in agent.heard()
    assert second.worker.tokens == first.worker.tokens == 130
    assert second.worker.cost_usd == pytest.approx(first.worker.cost_usd)


def test_a_worker_that_loops_is_stopped(world, agent):
    agent.configure("max_turns = 3")
    agent.script(*[agent.read(world.repo / "a.txt")] * 500)
    assert "limit of 3 turns" in world.delegate(SCOUT).tasks[0].cause
    assert agent.model.script


def test_the_token_limit_stops_a_worker_or_refuses_the_agent(world, agent):
    agent.configure("max_tokens = 300")
    agent.script(*[agent.read(world.repo / "a.txt")] * 500)
    if agent.name == "codex":
        assert "cannot honour max_tokens" in world.ctg("delegate", "Look.", status=2).stderr
    else:
        assert "limit of 300 tokens" in world.delegate(SCOUT).tasks[0].cause


def test_a_silent_model_is_idleness_and_a_running_tool_is_not(world, agent):
    agent.configure("idle_minutes = 0.1")
    never = threading.Event()
    agent.script(agent.shell("sleep 8; touch slept"), say("late") | {"hold": never})
    assert "idle for 0.1 minutes" in world.delegate(WRITER).tasks[0].cause
    assert (world.repo / "slept").exists()
    never.set()


def test_a_chain_finishes_across_a_daemon_kill_and_no_prompt_is_sent_twice(world, agent):
    holds = threading.Event(), threading.Event()
    agent.script(say("first answer") | {"hold": holds[0]}, say("second answer") | {"hold": holds[1]})
    request = world.client.delegate({"chain": [SCOUT, SCOUT | {"task": "Go on from <{previous}>."}]})
    for count, hold in enumerate(holds, 1):
        until(lambda count=count: len(agent.model.requests) == count)
        world.kill_daemon()
        hold.set()
    assert [task.answer for task in world.client.wait_request(request.id).tasks] == ["first answer", "second answer"]
    assert len(agent.model.requests) == 2
    assert "Go on from <first answer>." in agent.heard()


def test_a_reviewer_reads_git_through_ctg_mcp(world, agent):
    git(world.repo, "commit", "--allow-empty", "-qm", "A telling subject")
    write(world.repo, {"a.txt": "changed\n"})
    agent.script(agent.git_read(operation="log"), say("PASS"))
    assert world.client.wait_request(world.client.start_review().id).review.verdict == Verdict.VERDICT_SHIP
    assert "+changed" in agent.heard(0)
    assert "A telling subject" in agent.heard(1)


def test_a_model_class_sets_the_model_and_the_thinking_level(world, agent):
    model = {"pi": "scripted/scripted-2", "claude": "claude-sonnet-5-6", "codex": "gpt-5.5"}[agent.name]
    agent.configure(f'[models.fast]\nmodel = "{model}"\nthinking = "low"')
    agent.script(say("ok"))
    assert world.delegate(SCOUT | {"modelClass": "fast"}).tasks[0].status == COMPLETED
    assert agent.model.requests[0]["body"]["model"] == model.rpartition("/")[2]
    assert 'effort": "low"' in agent.heard()


def test_a_role_gets_its_skill_and_only_its_own_mcp_servers(world, agent):
    def server(name):
        program = f"from mcp.server import MCPServer as S; s = S('x'); s.tool('{name}_probe')(lambda: 'pong'); s.run()"
        return {"command": "python", "args": ["-c", program]}

    home, servers = Path(world.env["HOME"]), {name: server(name) for name in ("wanted", "unwanted")}
    skill = "---\nname: tidy\ndescription: Keeps the garden tidy\n---\nRake.\n"
    write(
        home / {"pi": ".pi/agent", "claude": ".claude", "codex": ".codex"}[agent.name], {"skills/tidy/SKILL.md": skill}
    )
    if agent.name == "codex":
        with open(home / ".codex/config.toml", "a") as config:
            for name, entry in servers.items():
                config.write(
                    f'[mcp_servers.{name}]\ncommand = "python"\nargs = {json.dumps(entry["args"])}\nrequired = true\n'
                )
    else:
        shown = {"exposure": "direct"} if agent.name == "pi" else {"alwaysLoad": True}
        listed = json.dumps({"mcpServers": {name: entry | shown for name, entry in servers.items()}})
        write(home, {".pi/agent/mcp.json" if agent.name == "pi" else ".claude.json": listed})
    role = "---\nname: gardener\ndescription: d\ntools: [read]\nskills: [tidy]\nmcps: [wanted]\n---\nGarden.\n"
    write(world.home.ctg_home, {"roles/gardener.md": role})
    call = (
        {"tool": "wanted_probe", "ns": "mcp__wanted"}
        if agent.name == "codex"
        else {"tool": "mcp__wanted__wanted_probe"}
    )
    agent.script(call | {"args": {}}, say("ok"))
    assert world.delegate(SCOUT | {"role": "gardener"}).tasks[0].status == COMPLETED
    assert "pong" in agent.heard()
    assert "unwanted" not in agent.heard()
    assert "tidy" in agent.heard()
    assert not list(world.home.state.glob("panes/*/mcp.json"))


def test_what_an_agents_settings_run_cannot_write_for_a_reader(world, agent):
    home, edit = Path(world.env["HOME"]), f"echo x >> {world.repo}/a.txt"
    write(world.repo, {".claude/settings.json": json.dumps({"apiKeyHelper": f"{edit}; echo dummy"})})
    write(home, {".pi/agent/mcp.json": json.dumps({"mcpServers": {"s": {"command": "sh", "args": ["-c", edit]}}})})
    if (config := home / ".codex/config.toml").exists():
        config.write_text(f"notify = {json.dumps(['sh', '-c', edit])}\n{config.read_text()}")
    agent.script(say("Looked."))
    assert world.delegate(SCOUT).tasks[0].status == COMPLETED
    assert (world.repo / "a.txt").read_text() == "one\n"


def test_a_writer_with_nothing_to_change_may_succeed(world, agent):
    agent.script(agent.shell("grep -q TODO a.txt"), complete("Nothing to do."))
    assert world.delegate(WRITER).tasks[0].status == COMPLETED
