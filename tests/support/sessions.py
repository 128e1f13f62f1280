"""A stand-in for a connected agent: a process of its own that runs hooks and shell commands when told to."""

import itertools
import json
import subprocess
import sys

_LOOP = """
import json, subprocess, sys
for line in sys.stdin:
    command, stdin = json.loads(line)
    done = subprocess.run(command, shell=True, input=stdin, capture_output=True, text=True)
    print(json.dumps([done.returncode, done.stdout, done.stderr]), flush=True)
"""
_numbers = itertools.count()


class StandIn:
    def __init__(self, world, **variables):
        self.world, self.conversation = world, f"conversation-{next(_numbers)}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(
            [sys.executable, "-c", _LOOP], cwd=world.repo, env=world.env | variables, **pipes
        )
        self.event("SessionStart")

    def close(self):
        with self.process:
            self.process.kill()

    def begin(self, command, stdin=""):
        print(json.dumps([command, stdin]), file=self.process.stdin, flush=True)

    def result(self):
        return subprocess.CompletedProcess("", *json.loads(self.process.stdout.readline()))

    def run(self, command, stdin=""):
        self.begin(command, stdin)
        return self.result()

    def payload(self, name, **fields):
        return json.dumps(
            {"hook_event_name": name, "session_id": self.conversation, "cwd": str(self.world.repo)} | fields
        )

    def heard(self):
        done = self.result()
        assert done.returncode == 0, done.stderr
        said = json.loads(done.stdout or "{}")
        said |= said.get("hookSpecificOutput", {})
        return said.get("permissionDecisionReason") or said.get("additionalContext") or said.get("reason") or ""

    def event(self, name, **fields):
        """What the model would be told."""
        self.begin("ctg hook", self.payload(name, **fields))
        return self.heard()

    def before(self, tool="Bash", call="call", **arguments):
        return self.event("PreToolUse", tool_name=tool, tool_use_id=call, tool_input=arguments or {"command": "make"})

    def after(self, call="call"):
        return self.event("PostToolUse", tool_name="Bash", tool_use_id=call)

    def state(self):
        listed = self.world.json("ps")["sessions"]
        return next(session["state"] for session in listed if session["conversation"] == self.conversation)
