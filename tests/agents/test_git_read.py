import json

import pytest

from ctgapi.errors import CtgError
from ctgd.agents.git_read import MAX_OUTPUT_BYTES, Query, answer
from ctgd.documents import validate
from support.world import git, make_repository, write


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    repo = make_repository(
        tmp_path / "repo", {"a.txt": "one\n", "big": "x" * 100_000 + "end", ".gitattributes": "* filter=f diff=f"}
    )
    for setting in ("filter.f.clean", "diff.f.textconv", "diff.external", "core.fsmonitor", "core.pager"):
        git(repo, "config", setting, f"touch {tmp_path}/ran; cat")
    write(repo, {"a.txt": "two\n"})
    return repo


def ask(repo, **arguments):
    return json.loads(answer(validate(Query, arguments, "the call", ""), str(repo)))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"operation": "status"}, " M a.txt"),
        ({"operation": "diff"}, "+two"),
        ({"operation": "show", "path": "a.txt"}, "one"),
        ({"operation": "log", "maxCount": 1}, "Start"),
        ({"operation": "blame", "path": "a.txt", "startLine": 1, "endLine": 1}, "one"),
        ({"operation": "rev-parse", "revision": "trunk~0"}, "\n"),
    ],
)
def test_it_answers_and_runs_and_writes_nothing(repo, arguments, expected):
    index = (repo / ".git/index").read_bytes()
    assert expected in ask(repo, **arguments)["output"]
    assert not (repo.parent / "ran").exists()
    assert (repo / ".git/index").read_bytes() == index


def test_long_output_keeps_its_end(repo):
    shown = ask(repo, operation="show", path="big")
    assert (len(shown["output"]), shown["output"][-3:], shown["truncated"]) == (MAX_OUTPUT_BYTES, "end", True)


@pytest.mark.parametrize(
    "arguments",
    [
        {"operation": "log", "revision": "--output=x"},
        {"operation": "log", "revision": "a..b"},
        {"operation": "log", "revision": "HEAD@{1}"},
        {"operation": "show", "path": "../x"},
        {"operation": "show", "path": ".git/config"},
        {"operation": "diff", "base": "HEAD"},
        {"operation": "status", "revision": "trunk"},
        {"operation": "push"},
        {"operation": "log", "revision": "absent"},
    ],
)
def test_it_refuses(repo, arguments):
    with pytest.raises(CtgError):
        ask(repo, **arguments)


def test_ctg_mcp_serves_it_only_to_a_role_that_lists_it(world):
    client = """
import anyio, json, os
from mcp import Client, StdioServerParameters
async def main():
    async with Client(StdioServerParameters(command="ctg", args=["mcp"], env=dict(os.environ))) as ctg:
        tools, called = await ctg.list_tools(), await ctg.call_tool("git_read", {"operation": "log"})
    print(json.dumps([[tool.name for tool in tools.tools], bool(called.is_error), "Start" in called.content[0].text]))
anyio.run(main)
"""
    write(world.scratch, {"client.py": client})
    world.install("script-agent", f"python {world.scratch}/client.py")
    request = world.delegate(
        {"tasks": [{"role": role, "access": "read", "task": "Go."} for role in ("scout", "implementer")]}
    )
    assert [json.loads(task.answer) for task in request.tasks] == [[["git_read"], False, True], [[], True, False]]
