"""pi. It exits 0 after a model error, so only its last assistant message tells how a run went."""

import glob
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from ctgd.agents.adapter import (
    COMMON_TOOLS,
    EDIT_TOOLS,
    MCP_SERVER,
    SERVED_TOOLS,
    Adapter,
    Job,
    Launch,
    summarise,
    text_of,
)
from ctgd.agents.events import DENIED, Began, Event, Finished, Noted, Said, Spent, ToolBegan, ToolEnded, TurnBegan

_THINKING = ["off", "minimal", "low", "medium", "high", "xhigh", "max"]
_NO_SUCH_TOOL = re.compile(r"Tool \S+ not found")


class Pi(Adapter):
    name = "pi"

    def launch(self, job: Job) -> Launch:
        sessions = os.path.join(job.directory, "sessions")
        launch = Launch([*job.program, "--mode", "json", "--session-dir", sessions], job.prompt, conversation=sessions)
        launch.files["system.md"] = job.role.prompt
        launch.argv += ["--append-system-prompt", os.path.join(job.directory, "system.md")]
        launch.argv += ["--no-extensions", "--no-skills", "--no-prompt-templates", "--no-approve"]
        if job.resume:
            # A fork leaves each worker's files whole, and runs in the present directory.
            launch.argv += ["--fork", self._session_file(job)]
        if job.model:
            launch.argv += ["--model", job.model]
        if job.thinking:
            self.require_known(job, "thinking level", [job.thinking], _THINKING)
            launch.argv += ["--thinking", job.thinking]
        self._add_resources(job, launch)
        return launch

    def interactive(self, job: Job) -> list[str]:
        return [*job.program, "--session", self._session_file(job)]

    def resumed(self, program: str, conversation: str, transcript: str) -> list[str]:
        return [program, "--session", transcript]

    def _session_file(self, job: Job) -> str:
        if not (saved := glob.glob("*.jsonl", root_dir=job.resume)):
            raise self.cannot(job, "the conversation to continue was not saved, or has been trimmed")
        return os.path.join(job.resume, max(saved))

    def _add_resources(self, job: Job, launch: Launch) -> None:
        home, extensions = job.home("PI_CODING_AGENT_DIR", ".pi/agent"), list(job.role.extensions)
        if not extensions:
            self.require_known(job, "tool", job.tools, list(COMMON_TOOLS))
        for source in extensions:
            if ":" not in source and not (os.path.isabs(source) and os.path.exists(source)):
                raise self.cannot(job, f"the extension `{source}` is neither a package nor an existing absolute path")
        tools = [f"mcp__ctg__{tool}" if tool in SERVED_TOOLS else tool for tool in job.tools]
        for name, server in self.find_servers(job, os.path.join(home, "mcp.json")).items():
            if server.get("exposure") != "direct" and "codemode" not in tools:
                raise self.cannot(job, f'the MCP server `{name}` needs `"exposure": "direct"` for its tools to show')
            tools.append(f"mcp__{re.sub(r'[^A-Za-z0-9]', '_', name)}__*")
        if any(tool.startswith("mcp__") for tool in tools):
            extensions.append("builtin:mcp")
        if set(job.tools) & set(SERVED_TOOLS):
            server = json.dumps(MCP_SERVER | {"exposure": "direct"})
            launch.files["ctg.js"] = f'export default (pi) => pi.registerMcpServer("ctg", {server});\n'
            extensions.append(os.path.join(job.directory, "ctg.js"))
        launch.argv += ["--tools", ",".join(tools)] if tools else ["--no-tools"]
        for source in dict.fromkeys(extensions):
            launch.argv += ["--extension", source]
        for skill in self.find_skills(job, os.path.join(home, "skills"), job.home("", ".agents/skills")):
            launch.argv += ["--skill", skill]

    def read_event(self, event: dict[str, Any]) -> Iterator[Event]:
        match event:
            case {"type": "turn_start"}:
                yield TurnBegan()
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                yield from self._read_message(message)
            case {"type": "tool_execution_start", "toolCallId": call, "toolName": name}:
                yield ToolBegan(str(call), str(name), summarise(event.get("args")), name in EDIT_TOOLS)
            case {"type": "tool_execution_end", "toolCallId": call}:
                output, failed = text_of(event["result"].get("content")), bool(event.get("isError"))
                denied = event.get("toolName") in EDIT_TOOLS and DENIED.search(output)
                yield ToolEnded(str(call), failed, output, failed and bool(denied or _NO_SUCH_TOOL.match(output)))
            case {"type": "auto_retry_start"}:
                yield Noted(f"retrying after: {event.get('errorMessage')}")
            case {"type": "agent_settled", "aborted": True}:
                yield Finished("pi was aborted")

    def _read_message(self, message: dict[str, Any]) -> Iterator[Event]:
        usage, text, reason = message["usage"], text_of(message["content"]), message["stopReason"]
        yield Began("", str(message.get("model", "")))
        # Without configured prices pi reports a cost of zero, which is not a measurement.
        yield Spent(int(usage["totalTokens"]), float(usage["cost"]["total"]) or None)
        if text.strip():
            yield Said(text)
        if reason == "stop":
            yield Finished(answer=text)
        elif reason != "toolUse":
            yield Finished(str(message.get("errorMessage") or f"the model stopped early ({reason})"))
