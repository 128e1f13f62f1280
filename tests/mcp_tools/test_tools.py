"""The tools, through a real `ctg mcp`."""

import contextlib
import json

import anyio.from_thread
import pytest
from mcp import Client, StdioServerParameters

from support.delivery import FINISH, design_review, final_review, plan
from support.isolated import commit, document, head, leftovers, sh, with_suite
from support.world import CTG


class Tools:
    def __init__(self, portal, session):
        self.portal, self.session = portal, session

    def text(self, name, arguments, fails=False):
        result = self.portal.call(self.session.call_tool, name, arguments)
        assert bool(result.is_error) == fails, result.content[0].text
        return result.content[0].text

    def __call__(self, name, /, **arguments):
        return json.loads(self.text(name, arguments))

    def refusal(self, name, /, **arguments):
        return self.text(name, arguments, fails=True)

    def follow(self, reply, **more):
        return self(reply["next"]["tool"], **reply["next"].get("arguments", {}) | more)


@pytest.fixture
def tools(world):
    server = StdioServerParameters(command=CTG, args=["mcp"], env=world.env, cwd=world.repo)
    with contextlib.ExitStack() as stack:
        portal = stack.enter_context(anyio.from_thread.start_blocking_portal())
        yield Tools(portal, stack.enter_context(portal.wrap_async_context_manager(Client(server))))


def changeset(name, script, **fields):
    return {"id": name, "kind": "changeset", "run": sh(script), "checks": [sh("true")]} | fields


def test_every_schema_is_a_plain_object_and_nothing_destructive_is_offered(tools):
    listed = tools.portal.call(tools.session.list_tools).tools
    for tool in listed:
        assert (tool.input_schema["type"], {"anyOf", "oneOf", "allOf"} & tool.input_schema.keys()) == ("object", set())
        defined = {f"#/$defs/{name}" for name in tool.input_schema.get("$defs", ())}
        assert {word for word in json.dumps(tool.input_schema).split('"') if word.startswith("#/")} <= defined
    assert len(listed) == 19
    for name in ("discard", "prune", "unlock"):
        assert "there is no tool" in tools.refusal(name)
        assert "action: Input should be" in tools.refusal(
            "subagent_integrate", id="job", action=name, generation=1, expectedTip="x"
        )


def test_following_next_stages_advances_validates_and_promotes(world, tools):
    with_suite(world)
    reply = tools("delegate_task", **document(changeset("a", "touch a"), changeset("b", "cp a b", dependsOn=["a"])))
    taken = []
    while "next" in reply:
        taken.append(reply["next"]["arguments"].get("action"))
        reply = tools.follow(reply)
    assert list(filter(None, taken)) == ["stage", "advance", "stage", "validate", "promote"]
    assert (reply["status"], (world.repo / "b").exists(), leftovers(world.repo)) == ("completed", True, [])


def test_an_action_is_refused_unless_its_identities_are_the_present_ones(world, tools):
    with_suite(world)
    exact = tools.follow(tools("delegate_task", **document(changeset("a", "touch a"))))["next"]["arguments"]
    for change in ({"candidate": head(world)}, {"generation": 2}, {"expectedTip": exact["candidate"]}):
        assert "is stale" in tools.refusal("subagent_stage", **exact | change)
    assert "no candidate is named" in tools.refusal("subagent_stage", **exact | {"candidate": ""})
    ready = tools.follow(tools("subagent_stage", **exact))
    commit(world.repo, {"meanwhile": "x"})
    moved = tools.follow(ready)
    assert ("has moved" in moved["note"], (world.repo / "a").exists()) == (True, False)
    assert tools("subagent_status")["requests"] == [{"id": "job", "status": "needs_attention"}]
    assert tools("subagent_abort", id="job")["status"] == "aborted"


def test_long_work_returns_a_handle_and_says_whom_it_waits_for(world, tools):
    holder, gate = world.hold()
    queued = tools("run_pane", argv=["sh", "-c", "seq 100000; exit 3"], waitSeconds=0.1)
    assert (queued["state"], holder.id in queued["waiting"]) == ("queued", True)
    assert tools.follow(queued, seconds=0.1)["next"] == queued["next"]
    gate.open()
    ended = tools.follow(queued)
    assert (ended["exitCode"], ended["output"].endswith("100000\n"), len(ended["output"]) < 12_100) == (3, True, True)
    server = tools("run_pane", argv=["sleep", "999"], access="unlocked", name="server", waitSeconds=0)
    assert (tools("read_pane", id="server")["id"], tools("stop_pane", id="server")["state"]) == (server["id"], "ended")


def test_a_check_that_changes_the_source_does_not_pass(tools):
    reply = tools("run_check", argv=["sh", "-c", "echo two > a.txt"])
    assert (reply["passed"], reply["checks"][0]["changedPaths"]) == (False, ["a.txt"])


def test_a_direct_request_gives_its_answer_and_can_be_stopped(tools):
    assert tools.follow(tools("delegate_task", access="write", run=sh("echo hi")))["tasks"][0]["answer"].strip() == "hi"
    endless = tools("delegate_task", access="write", run=sh("sleep 999"))
    assert tools("subagent_abort", id=endless["id"])["status"] == "aborted"


def test_a_delivery_reaches_verified_under_the_same_gate(tools):
    assert "```yaml" in tools.text("delivery_design", {"action": "guide"})
    tools("delivery_plan", **plan())
    assert "not approved" in tools.refusal("delivery_check", id="all")
    assert "not approved" in tools.refusal("run_check", names=["unit"])
    revised = tools("delivery_revise", reason="Clearer", patch={"goal": "Work"})
    assert "superseded" in tools.refusal("delivery_design", action="validate", expectedRevision=1)
    inspected = tools.follow(tools.follow(revised))
    reply = tools.follow(inspected, review=design_review(inspected["captureId"], ["positive0", "failure0"]))
    while "captureId" not in (reply := tools.follow(reply)):
        assert not reply["readyToFinish"]
    reply = tools.follow(reply, **final_review(reply["captureId"], reply["criteria"]))
    assert tools.follow(reply, **FINISH)["phase"] == tools("delivery_status")["phase"] == "verified"
