"""The user's own agents, connected by `ctg connect`."""

import json
import re
import subprocess

import pytest

from support.agents import Agent, say
from support.delivery import FINISH, design_review, final_review, plan
from support.isolated import commit, document, leftovers, sh, with_suite
from support.world import RUNNING, TERMINAL, UNLOCKED, kill, until, write

_HEADLESS = {
    "pi": "pi --print",
    "claude": "claude --print --permission-mode acceptEdits --allowedTools Bash,mcp__ctg,mcp__other",
    "codex": "codex exec -s workspace-write -c sandbox_workspace_write.network_access=true"
    " -c mcp_servers.ctg.default_tools_approval_mode=approve -c mcp_servers.ctg.required=true",
}
_TRUST = {"codex": ["--dangerously-bypass-hook-trust"]}


def launch(world, agent, *steps, env=None):
    agent.script(*steps, say("Done."))
    argv = [*_HEADLESS[agent.name].split(), *_TRUST.get(agent.name, ()), "--", "Go."]
    return subprocess.Popen(
        argv, cwd=world.repo, env=env or world.env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )


@pytest.fixture
def session(world, agent):
    agent.configure("hook_wait_seconds = 1")
    world.ctg("connect", agent.name)
    world.client.daemon()

    def run(*steps):
        assert (launch(world, agent, *steps).wait(), agent.model.script) == (0, [])

    return run


def said(agent):
    """The conversation, without the tools' descriptions."""
    body = agent.model.requests[-1]["body"]
    return json.dumps([m for m in body.get("messages") or body["input"] if m.get("role") not in ("system",)])[-30000:]


def no_hold_is_left(world):
    return until(lambda: not world.client.claims().claims and not world.client.sessions().sessions)


def test_a_whole_delivery(world, agent, session):
    def capture():
        return world.client.delivery().capture_id

    agent.script(
        agent.read(world.repo / "a.txt"),
        agent.write(world.repo / "early.txt", "x"),
        say("I give up."),
        agent.served("delivery_design", action="guide"),
        agent.served("delivery_plan", **plan()),
        *(agent.served("delivery_design", action=action) for action in ("validate", "inspect")),
        lambda: agent.served(
            "delivery_design", action="review", review=design_review(capture(), ["positive0", "failure0"])
        ),
        agent.served("delivery_design", action="approve"),
        agent.write(world.repo / "new.txt", "plover"),
        agent.served("delivery_check", id="all"),
        agent.served("delivery_progress", step="step0", status="done"),
        agent.served("delivery_review", action="inspect"),
        lambda: agent.served("delivery_review", action="record", **final_review(capture(), ["It works"])),
        agent.served("delivery_finish", **FINISH),
        say("Done."),
    )
    options = ["--", *_TRUST[agent.name]] if agent.name in _TRUST else []
    done = world.ctg("deliver", "--json", "Add a bird", *options, status=None)
    assert done.returncode == 0, done.stderr
    *events, last = map(json.loads, done.stdout.splitlines())
    assert (last["delivery"]["phase"], "revision 1: approve" in [e["summary"] for e in events]) == ("verified", True)
    assert re.search(r"cannot write without an approved plan.*Go on until.*\+plover", agent.heard())
    assert not (world.repo / "early.txt").exists()
    assert re.search(rf"ok +{agent.name} +its hooks fired", world.ctg("doctor").stdout)


def unknown_tool(world, agent):
    """A tool of another MCP server. It is `ctg mcp` again, under a name that the hook does not know."""
    home, server = world.env["HOME"], {"command": "ctg", "args": ["mcp"]}
    if agent.name == "codex":
        with open(f"{home}/.codex/config.toml", "a") as config:
            config.write(
                '[mcp_servers.other]\ncommand = "ctg"\nargs = ["mcp"]\nenv_vars = ["CTG_HOME"]\nrequired = true\n'
            )
        return {"tool": "subagent_status", "ns": "mcp__other", "args": {}}
    if agent.name == "pi":
        write(home, {".pi/agent/mcp.json": json.dumps({"mcpServers": {"other": server | {"exposure": "direct"}}})})
    else:
        with open(f"{home}/.claude.json") as file:
            settings = json.load(file)
        settings["mcpServers"]["other"] = server | {"alwaysLoad": True}
        write(home, {".claude.json": json.dumps(settings)})
    return {"tool": "mcp__other__subagent_status", "args": {}}


def test_the_gate_binds_the_session_that_planned_and_no_other(world, agent, session):
    session(
        agent.served("delivery_plan", **plan()),
        agent.shell("touch shell"),
        unknown_tool(world, agent),
        agent.served("delegate_task", access="write", run=sh("touch delegated")),
        agent.shell("ctg run --access unlocked -- touch nested"),
    )
    assert said(agent).count("cannot write: revision 1 is not approved") == 4, said(agent)[-1200:]
    assert sorted(path.name for path in world.repo.iterdir()) == [".git", "a.txt"]
    session(agent.write(world.repo / "other.txt", "x"))
    assert (world.repo / "other.txt").exists()
    no_hold_is_left(world)


def test_an_edit_is_denied_with_the_holders_name_and_reads_go_on(world, agent, session):
    write(world.repo, {"a.txt": "plover\n"})
    request = world.client.delegate({"name": "codegen", "access": "write", "run": sh("sleep 999")})
    session(agent.write(world.repo / "b.txt", "x"), agent.read(world.repo / "a.txt"))
    assert re.search(rf"waiting for {request.id} \(codegen\).*plover", said(agent))
    assert ([claim.id for claim in world.client.claims().claims][:1], (world.repo / "b.txt").exists()) == (
        [request.id],
        False,
    )


def test_two_sessions_check_from_their_shells_at_once(world, agent, session, tmp_path):
    agent.configure()
    second = Agent(agent.name, home := str(tmp_path / "second"), world.env["PATH"])
    environments = [world.env, world.env | second.variables | {"HOME": home}]
    world.ctg("connect", agent.name, env=environments[1])
    gate = world.gate()
    try:
        step = agent.shell(f"{gate.wait}; ctg check -- true && echo $((6 * 7)) fine")
        running = [launch(world, one, step, env=env) for one, env in zip((agent, second), environments, strict=True)]
        until(lambda: len(world.client.claims().claims) == 2)
        gate.open()
        assert [process.wait() for process in running] == [0, 0]
        assert ["42 fine" in said(one) for one in (agent, second)] == [True, True], said(agent)[-900:]
    finally:
        second.close()


def test_a_killed_agent_leaves_no_hold(world, agent, session):
    gate = world.gate()
    process = launch(world, agent, agent.shell(gate.wait))
    until(lambda: world.client.claims().claims)
    (found,) = world.json("ps")["sessions"]
    assert (found["agent"], found["state"]) == (agent.name, "working")
    kill(found["process"]["pid"])
    no_hold_is_left(world)
    gate.open()
    process.wait()


def test_a_denied_call_leaves_no_hold_while_its_session_goes_on(world, agent, session):
    holder, gate = world.hold()
    left = []

    def look():
        left.extend(claim.id for claim in world.client.claims().claims)
        return say("I was denied.")

    assert launch(world, agent, agent.write(world.repo / "b.txt", "x"), look).wait() == 0
    assert (left, (world.repo / "b.txt").exists()) == ([holder.id], False)
    gate.open()


def test_with_no_daemon_a_gated_checkout_stays_closed_and_another_stays_usable(world, agent, session):
    commit(world.repo, {"inner/.ctg.toml": 'gate = "always"'})

    def without_daemon():
        world.client.stop_daemon()
        return agent.write(world.repo / "inner/b.txt", "x")

    session(without_daemon, agent.write(world.repo / "b.txt", "x"))
    assert ((world.repo / "inner/b.txt").exists(), (world.repo / "b.txt").exists()) == (False, True)
    assert "is gated by a plan, and the daemon is not running" in said(agent)


def test_a_result_is_handed_over_once(world, agent, session):
    def when_done():
        until(lambda: not world.client.requests().requests)
        return say("That is all.")

    session(
        agent.served("delegate_task", access="write", run=sh("sleep 1; echo $((6 * 7)) birds")),
        when_done,
        agent.shell("true"),
    )
    assert said(agent).count("42 birds") == 1, said(agent)[-900:]


def test_on_a_terminal_an_interrupt_frees_the_checkout_and_a_restart_resumes(world, agent, session):
    agent.configure("hold_lapse_seconds = 1")
    agent.skip_first_run_questions(world.env["HOME"], world.repo)
    options = {
        "pi": [],
        "claude": ["--allowedTools", "Bash"],
        "codex": ["--disable", "daemon_auto_start", *_TRUST["codex"]],
    }
    agent.script(say("I chose plover.") | agent.shell("touch began; sleep 999 # ctg"))
    if agent.name == "codex":
        options["codex"] += ["-s", "workspace-write"]
    pane = world.client.start([agent.name, *options[agent.name], "--", "Go."], access=UNLOCKED, terminal=TERMINAL)
    until((world.repo / "began").exists)
    assert world.client.claims().claims
    world.ctg("send", pane.id, "--key", "escape")
    until(lambda: not world.client.claims().claims)
    resumed = world.client.restart(pane.id)
    world.reaches(resumed.id, RUNNING)
    if agent.name == "codex":
        world.prints(resumed.id, "Continue without trusting")
        world.ctg("send", resumed.id, "--key", "escape")
    world.prints(resumed.id, "I chose plover.")


def test_work_is_delegated_staged_validated_and_promoted_through_the_tools(world, agent, session):
    with_suite(world)

    def exact(tool, action):
        def step():
            request = world.client.request("job")
            tip = request.generations[-1].tip if request.generations else request.base
            task = {"taskId": "a", "candidate": request.tasks[0].candidate.commit} if action == "stage" else {}
            assert tip in agent.heard()
            return agent.served(tool, id="job", action=action, generation=1, expectedTip=tip, **task)

        return step

    task = {"id": "a", "kind": "changeset", "run": sh("touch a"), "checks": [sh("true")]}
    session(
        agent.served("delegate_task", **document(task)),
        agent.served("wait", id="job"),
        exact("subagent_stage", "stage"),
        exact("subagent_integrate", "validate"),
        exact("subagent_integrate", "promote"),
    )
    assert ((world.repo / "a").exists(), leftovers(world.repo)) == (True, []), said(agent)
