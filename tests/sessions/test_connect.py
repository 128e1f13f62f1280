import json
import tomllib
from pathlib import Path

import pytest

from support.delivery import plan
from support.terminal import UserTerminal
from support.world import write

OWN_HOOK = {"hooks": [{"type": "command", "command": "lint"}]}
SETTINGS = {
    ".claude/settings.json": "\ufeff" + json.dumps({"model": "é", "hooks": {"Stop": [OWN_HOOK]}}) + "\r\n",
    ".claude.json": '{"token":   "secret"}',
    ".codex/config.toml": '# Mine\r\nmodel = "m"',
}


@pytest.fixture
def home(world):
    world.env["HOME"] = str(world.scratch / "own-home")
    write(world.env["HOME"], SETTINGS)
    return Path(world.env["HOME"])


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*") if ".git" not in path.parts}


@pytest.mark.parametrize("scope", [[], ["--project"]], ids=["user", "project"])
@pytest.mark.parametrize("agent", ["pi", "claude", "codex"])
def test_connecting_can_be_repeated_and_removing_leaves_every_byte(world, home, agent, scope):
    before = contents(home), contents(world.repo)
    shown = world.ctg("connect", agent, *scope).stdout
    assert ("Added to" in shown, "secret" in shown, contents(home) == before[0]) == (True, False, bool(scope))
    assert "already connected" in world.ctg("connect", agent, *scope).stdout
    assert "none of its hooks has fired" in world.ctg("doctor").stdout
    world.ctg("connect", agent, *scope, "--remove")
    assert (contents(home), contents(world.repo)) == before


def test_settings_changed_since_are_kept(world, home):
    world.ctg("connect", "claude"), world.ctg("connect", "codex")
    settings, config = home / ".claude/settings.json", home / ".codex/config.toml"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"theme": "dark"}))
    config.write_text(config.read_text().replace("# End of", '[projects."/p"]\ntrust_level = "trusted"\n# End of'))
    world.ctg("connect", "claude", "--remove"), world.ctg("connect", "codex", "--remove")
    assert json.loads(settings.read_text()) == {"model": "é", "hooks": {"Stop": [OWN_HOOK]}, "theme": "dark"}
    assert tomllib.loads(config.read_text()) == {"model": "m", "projects": {"/p": {"trust_level": "trusted"}}}


def test_connecting_again_keeps_what_the_user_added_to_the_server(world, home):
    for agent, name, old, new in [
        ("codex", ".codex/config.toml", '"CTG_HOME"', '"MINE", "CTG_HOME"'),
        ("claude", ".claude.json", '"alwaysLoad"', '"env": {}, "alwaysLoad"'),
    ]:
        world.ctg("connect", agent)
        (home / name).write_text((home / name).read_text().replace(old, new))
        assert "already connected" in world.ctg("connect", agent).stdout


def test_a_broken_file_is_named_and_nothing_changes(world, home):
    write(home, {".claude.json": "{broken"})
    before = contents(home)
    assert ".claude.json" in world.ctg("connect", "claude", status=2).stderr
    assert contents(home) == before


def test_deliver_refuses_an_agent_that_nothing_would_gate(world, home):
    world.install("claude", "true")
    assert "no agent is connected" in world.ctg("deliver", "Do it", status=1).stderr
    world.ctg("connect", "claude")
    assert "no hook of claude fired" in world.ctg("deliver", "Do it", status=1).stderr


def test_deliver_finishes_as_blocked_when_the_time_is_up(world, home):
    write(world.scratch, {"plan": json.dumps(plan())})
    start = json.dumps({"hook_event_name": "SessionStart", "session_id": str(home), "cwd": str(world.repo)})
    agent = f"import os; os.system('''echo '{start}' | ctg hook; ctg plan new {world.scratch}/plan; sleep 999''')"
    write(world.scratch, {"agent.py": agent})
    world.install("claude", f"exec python {world.scratch}/agent.py")
    world.ctg("connect", "claude")
    delivering = world.spawn("deliver", "--max-seconds", "8", "Do it")
    assert b"claude ran out of time without a handoff" in delivering.communicate()[0]
    assert (delivering.returncode, world.json("status")["delivery"]["phase"]) == (1, "blocked")


def test_deliver_gives_the_agent_the_terminal(world, home):
    start = json.dumps({"hook_event_name": "SessionStart", "session_id": str(home), "cwd": str(world.repo)})
    world.install("claude", f"echo '{start}' | ctg hook; test -t 0 && echo \"Ready $1\"; read line")
    world.ctg("connect", "claude")
    with UserTerminal(world, "deliver", "Do it") as terminal:
        terminal.shows("Ready --")
        terminal.type(b"\r")
        terminal.shows("without a plan")
        assert terminal.exit_status() == 1
