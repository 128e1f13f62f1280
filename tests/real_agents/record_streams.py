"""`make streams`: record what the real CLIs print, so that `make test` can replay it without Node."""

import json
import re
import tempfile
from pathlib import Path

from ctgapi.v1.panes_pb2 import Output, Stream
from support.agents import NAMES, Agent, complete, say
from support.world import Home, World

STREAMS = Path(__file__).parents[1] / "agents/streams"
# Each CLI's own prompts and inventories, which no adapter reads.
UNREAD_EVENTS = {"agent_end", "turn_end", "message_start", "message_update", "entry_appended"}
UNREAD_KEYS = {"slash_commands", "terminal_slash_commands", "agents", "skills", "plugins", "memory_paths", "modelUsage"}
SCRATCH_HOME_WARNING = re.compile(r"WARNING: proceeding.*\n")


def cases(agent, repo):
    return {
        "success": (
            "implementer",
            [agent.write(repo / "new.txt", "x"), agent.shell("echo hello"), complete("Made it.")],
        ),
        "http-400": ("implementer", [{"status": 400}]),
        "cut-stream": ("implementer", [{"cut": True}]),
        "refused-write": ("scout", [agent.write(repo / "other.txt", "x"), complete()]),
        "plain-answer": ("implementer", [say("All done!")]),
    }


def trimmed(line):
    event = json.loads(line)
    speaker = event["message"].get("role") if isinstance(event.get("message"), dict) else ""
    if event["type"] in UNREAD_EVENTS or (event["type"] == "message_end" and speaker != "assistant"):
        return None
    return {key: value for key, value in event.items() if key not in UNREAD_KEYS and "socket" not in key}


def record(name, scratch):
    home = Home(scratch, f'agent = "{name}"')
    world = World(home, scratch)
    agent = Agent(name, world.env["HOME"], world.env["PATH"])
    world.env.update(agent.variables)
    for case, (role, steps) in cases(agent, world.repo).items():
        agent.script(*steps)
        pane = world.delegate({"role": role, "access": "write", "task": "Go."}).tasks[0].worker.pane_id
        output = [item for item in world.client.follow(pane) if isinstance(item, Output)]
        stdout, stderr = (
            b"".join(item.data for item in output if item.stream == stream).replace(bytes(scratch), b"/scratch")
            for stream in (Stream.STREAM_STDOUT, Stream.STREAM_STDERR)
        )
        ending = {
            "exitCode": world.client.show(pane).exit_code,
            "stderr": SCRATCH_HOME_WARNING.sub("", stderr.decode()),
        }
        lines = [ending, *filter(None, map(trimmed, stdout.splitlines()))]
        (STREAMS / f"{name}-{case}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    agent.close()
    world.close()
    home.close()


if __name__ == "__main__":
    for name in NAMES:
        with tempfile.TemporaryDirectory() as directory:
            record(name, Path(directory))
