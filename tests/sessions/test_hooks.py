import json

import pytest

from ctg.hook.events import is_one_ctg_command, only_reads
from support.delivery import BLOCKED, Driver, plan
from support.isolated import commit, with_suite
from support.sessions import StandIn
from support.world import QUEUED, RUNNING, git, make_repository, until, write


@pytest.fixture
def world(own_world):
    own_world.configure("grace_seconds = 0.3\nhook_wait_seconds = 0.5")
    return own_world


@pytest.fixture
def connect(world):
    made = []
    yield lambda **variables: made.append(StandIn(world, **variables)) or made[-1]
    for agent in made:
        agent.close()


def holds(world):
    return [claim.id for claim in world.client.claims().claims]


@pytest.mark.parametrize("event", ["PostToolUse", "UserPromptSubmit", "Stop", "Interrupt", "SessionEnd"])
def test_calls_share_the_checkout_and_keep_a_writer_out_until_they_end(world, connect, event):
    one, other = connect(), connect()
    assert (one.before(), other.before("Unheard-of")) == ("", "")
    writer = world.start("true")
    other.after()
    assert "claude: Bash" in world.client.show(writer.id).wait.summary
    one.event(event, tool_name="Bash", tool_use_id="call")
    assert world.client.wait(writer.id).exit_code == 0


def test_a_hold_outlasts_a_crash_and_lapses_only_when_nothing_of_its_call_runs(world, connect):
    world.configure("hold_lapse_seconds = 0.2")
    agent, gate = connect(), world.gate()
    agent.event("PermissionRequest")
    assert agent.state() == "needs_you"
    agent.begin(f"ctg hook; {gate.wait}", agent.payload("PreToolUse", tool_name="Unheard-of", tool_use_id="call"))
    until(lambda: holds(world))
    world.kill_daemon_for_good()
    # Time enough for several looks at the call.
    world.finish("sleep 1.5", world.client_in(world.home.ctg_home))
    assert holds(world)
    gate.open()
    until(lambda: not holds(world))
    assert agent.state() == "unknown"


def test_a_sessions_hold_is_set_aside_for_its_own_request_and_returns_ahead_of_the_queue(world, connect):
    agent = connect()
    agent.before()
    gate = world.gate()
    agent.begin(f'ctg run -- sh -c "{gate.wait}"')
    world.reaches(world.live_panes(1)[0].id, RUNNING)
    writer = world.start("true")
    gate.open()
    assert agent.result().returncode == 0
    assert "claude: Bash" in world.client.show(writer.id).wait.summary


def test_two_sessions_that_run_the_same_check_do_not_wait_for_each_other(connect):
    agents = connect(), connect()
    assert [agent.before() for agent in agents] == ["", ""]
    for agent in agents:
        agent.begin("ctg check -- true && ctg hook", agent.payload("Stop"))
    assert [agent.result().returncode for agent in agents] == [0, 0]


def test_a_gate_cannot_be_passed_from_another_directory_or_through_a_nested_repository(world, connect):
    gated = make_repository(world.scratch / "gated", {".ctg.toml": 'gate = "always"'})
    make_repository(gated / "nested")
    outsider = connect()
    for command in ("run -- touch x", "check -- touch x"):
        assert "approved plan" in outsider.run(f"cd {gated}; ctg {command}").stderr
    assert "approved plan" in outsider.before("Write", file_path=str(gated / "nested/x"))
    outsider.run("ctg plan new -", json.dumps(plan()))
    world.client.stop_daemon()
    away = {"cwd": str(world.scratch), "tool_name": "Unheard-of", "tool_use_id": "call"}
    assert "is gated by a plan" in outsider.event("PreToolUse", **away)


def test_a_call_passes_a_writer_only_while_that_waits_on_a_person(world, connect):
    asking, other = connect(), connect()
    asking.before()
    writer = world.start("true")
    assert f"waiting for {writer.id}" in other.before()
    asking.event("PermissionRequest")
    assert (other.before(), world.client.show(writer.id).state) == ("", QUEUED)


def test_a_file_tool_is_admitted_by_its_path_and_warned_of_another_editor(world, connect):
    one, other = connect(), connect()
    (world.scratch / "alias").symlink_to(world.repo)
    assert one.before("Edit", file_path="a.txt") == ""
    assert "(claude) edited" in other.before("Write", file_path=str(world.scratch / "alias/a.txt"))
    one.after(), other.after()
    holder, _ = world.hold()
    assert f"waiting for {holder.id}" in one.before("Write", file_path="new/deep/file")
    assert (one.before(command="ctg status"), one.before("Read"), holds(world)) == ("", "", [holder.id])
    world.client.stop_daemon()
    assert f"is held by {holder.id}" in one.before()
    world.ctg("daemon", "start")


def test_what_a_session_starts_is_gated_again_when_it_has_its_turn(world, connect):
    agent, driver = connect(), Driver(world)
    holder, gate = world.hold()
    world.reaches(holder.id, RUNNING)
    agent.run("ctg plan new -", json.dumps(plan()))
    for command in ("run -- touch x", "check -- true", "worktree new w", f"send {holder.id} x", f"restart {holder.id}"):
        assert "not approved" in agent.run(f"ctg {command}").stderr, command
    driver.approve()
    queued = agent.run("ctg run -d -- touch x").stdout.strip()
    driver.revise({"goal": "Another"})
    gate.open()
    assert ("revision 2 is not approved" in world.client.wait(queued).note, (world.repo / "x").exists()) == (
        True,
        False,
    )


def test_a_finished_delivery_binds_until_the_next_prompt_and_an_open_one_is_restated(world, connect):
    agent, driver = connect(), Driver(world)
    agent.run("ctg plan new -", json.dumps(plan(assumptions=["Plovers nest here"])))
    assert "Plovers nest here" in agent.event("SessionStart", source="compact")
    assert (driver.approve() and agent.before(), driver.status()["phase"]) == ("", "implementation")
    driver.act("finish", BLOCKED)
    assert "has ended" in agent.before()
    agent.event("UserPromptSubmit")
    assert agent.before() == ""


def test_discovery_is_checkpointed_without_loading_grpc(world, connect):
    write(world.repo, {".ctg.toml": 'gate = "always"'})
    agent = connect()
    assert [number for number in range(1, 17) if agent.before("Read")] == [8, 16]
    imported = agent.run(
        "PYTHONPROFILEIMPORTTIME=1 ctg hook", agent.payload("PreToolUse", tool_name="Grep", tool_use_id="c")
    )
    assert ("ctg.hook" in imported.stderr, "grpc" in imported.stderr) == (True, False)
    assert ["Write a first plan now" in agent.before() for _ in range(2)] == [False, True]
    write(world.repo, {".ctg.toml": ""})
    assert "without an approved plan" in agent.before()


def test_a_spent_budget_leaves_only_the_finish(connect):
    agent = connect(CTG_DELIVER='{"max_tools": 2, "max_repairs": 1}')
    assert "approved plan" in agent.before()
    assert [bool(agent.before(tool)) for tool in ("Read", "Read", "mcp__ctg__delivery_finish")] == [False, True, False]
    assert [bool(agent.event("Stop")) for _ in range(2)] == [True, False]


def test_junk_never_opens_the_gate(world, connect):
    agent = connect()
    whole = json.loads(agent.payload("PreToolUse", tool_name="Write", tool_use_id="c", tool_input={"file_path": "x"}))
    broken = [json.dumps(whole | {key: value}) for key in whole for value in (None, ["Read"])]
    for junk in ("", "[]", "{", "[" * 100_000, *broken):
        done = agent.run("ctg hook", junk)
        assert (done.returncode, "cannot handle" in done.stderr) == (2, True), junk[:200]


def test_only_a_lone_command_goes_without_a_hold():
    assert all(map(is_one_ctg_command, ["ctg status", "ctg --json check unit", "ctg run -- sh -c 'a; b > c'"]))
    assert all(map(only_reads, ["cat a.txt", "rg -n 'a|b' src", "sed -n '1,20p' a.py"]))
    tails = ["; touch x", " > x", " && x", "\ntouch x", " $(x)", ' "`x`"', " | tee x", " &", " <(x)", " 'a"]
    assert not any(is_one_ctg_command(f"ctg status{tail}") or only_reads(f"cat a{tail}") for tail in tails)
    assert not any(map(is_one_ctg_command, ["ctg connect claude --remove", "ctg init", "X=1 ctg ps", "./ctg ps"]))
    assert not any(map(only_reads, ["sed -n 1p -i a", "sed -n 'w x' a", "rg --pre=sh x", "touch x"]))


def test_notify_is_told_who_needs_a_person_and_what_has_finished(world, connect):
    log = world.scratch / "told"
    world.configure(f"""notify = ["sh", "-c", 'echo "$CTG_EVENT $0" >> {log}']""")
    world.finish("exit 3")
    agent = connect()
    agent.event("PermissionRequest")
    lines = until(lambda: log.exists() and len(told := log.read_text().splitlines()) == 2 and told)
    assert [line.split(":")[0] for line in lines] == ["finished p1", "needs-you S1"]


def test_notify_is_told_of_a_conflict(world):
    log = world.scratch / "told"
    world.configure(f"""notify = ["sh", "-c", 'echo "$CTG_EVENT $CTG_SUBJECT" >> {log}']""")
    git(with_suite(world).repo, "switch", "-qc", "theirs")
    commit(world.repo, {"a.txt": "theirs"})
    git(world.repo, "switch", "-q", "trunk")
    commit(world.repo, {"a.txt": "ours"})
    world.ctg("land", "theirs", status=1)
    assert until(lambda: log.exists() and log.read_text()) == "conflict land\n"
