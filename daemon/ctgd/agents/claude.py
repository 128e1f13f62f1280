"""Claude Code. It reports `success` after an API error and after a refused write; other fields tell the truth."""

import json
import os
from collections.abc import Iterator
from typing import Any

from ctgd.agents.adapter import MCP_SERVER, PRIVATE_FILE, SERVED_TOOLS, Adapter, Job, Launch, summarise, text_of
from ctgd.agents.events import DENIED, Began, Event, Finished, Noted, Said, Spent, ToolBegan, ToolEnded, TurnBegan

_TOOLS = {
    "read": "Read",
    "grep": "Grep",
    "find": "Glob",
    "ls": "Glob",
    "edit": "Edit",
    "write": "Write",
    "bash": "Bash",
    **{name: name for name in ("WebFetch", "WebSearch", "NotebookEdit")},
    **{name: f"mcp__ctg__{name}" for name in SERVED_TOOLS},
}
_EDITORS = ("Edit", "Write", "NotebookEdit")
_THINKING = ["low", "medium", "high", "xhigh", "max"]
_INPUT_TOKENS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Claude(Adapter):
    name = "claude"

    def launch(self, job: Job) -> Launch:
        argv = [*job.program, "--print", "--output-format", "stream-json", "--verbose", "--include-partial-messages"]
        # A background task would keep it alive after its result.
        launch = Launch(argv, job.prompt, {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}, {"system.md": job.role.prompt})
        argv += ["--append-system-prompt-file", os.path.join(job.directory, "system.md")]
        argv += ["--permission-mode", "acceptEdits" if job.writes else "dontAsk"]
        if not job.writes:
            # A hook is a command like any other, and could write.
            argv += ["--settings", json.dumps({"disableAllHooks": True})]
        if job.resume:
            argv += ["--resume", job.resume]
        if job.model:
            argv += ["--model", job.model.removeprefix("anthropic/")]
        if job.thinking:
            self.require_known(job, "thinking level", [job.thinking], _THINKING)
            argv += ["--effort", job.thinking]
        self._add_resources(job, launch)
        return launch

    def interactive(self, job: Job) -> list[str]:
        return [*job.program, "--resume", job.resume]

    def resumed(self, program: str, conversation: str, transcript: str) -> list[str]:
        return [program, "--resume", conversation]

    def _add_resources(self, job: Job, launch: Launch) -> None:
        self.require_known(job, "tool", job.tools, list(_TOOLS))
        tools = list(dict.fromkeys(_TOOLS[tool] for tool in job.tools if job.writes or tool not in _EDITORS))
        servers = self.find_servers(job, os.path.join(job.home("CLAUDE_CONFIG_DIR", ""), ".claude.json"))
        # The permission mode lets files be read and edited within the checkout. Approving those tools would widen it.
        approved = [tool for tool in tools if tool not in ("Read", "Grep", "Glob", *_EDITORS)]
        approved += [f"mcp__{name}" for name in servers] + [f"Skill({name})" for name in job.role.skills]
        if set(job.tools) & set(SERVED_TOOLS):
            servers["ctg"] = MCP_SERVER | {"alwaysLoad": True}
        launch.files[PRIVATE_FILE] = json.dumps({"mcpServers": servers})
        launch.argv += ["--strict-mcp-config", "--mcp-config", os.path.join(job.directory, PRIVATE_FILE)]
        home = job.home("CLAUDE_CONFIG_DIR", ".claude")
        if self.find_skills(job, os.path.join(job.checkout, ".claude/skills"), os.path.join(home, "skills")):
            tools.append("Skill")
        else:
            launch.argv.append("--disable-slash-commands")
        for plugin in job.role.extensions:
            if not (os.path.isabs(plugin) and os.path.isdir(plugin)):
                raise self.cannot(job, f"the extension `{plugin}` is not the absolute path of a plugin's directory")
            launch.argv += ["--plugin-dir", plugin]
        launch.argv += ["--tools", ",".join(tool for tool in tools if not tool.startswith("mcp__"))]
        launch.argv += ["--allowedTools", ",".join(approved)] if approved else []

    def read_event(self, event: dict[str, Any]) -> Iterator[Event]:
        match event:
            case {"type": "system", "subtype": "init"}:
                yield Began(str(event["session_id"]), str(event.get("model", "")))
                for server in event.get("mcp_servers", ()):
                    if server.get("status") == "failed":
                        yield Noted(f"the MCP server `{server['name']}` did not start", fatal=True)
            case {"type": "system", "subtype": "api_retry"}:
                status = event.get("error_status")
                # One retry may renew a login. Claude Code would go on for three minutes.
                hopeless = status in (401, 403) and event["attempt"] >= 2
                yield Noted(f"the model call failed: {status or 'no reply'} {event.get('error')}", hopeless)
            case {"type": "system", "subtype": "model_fallback"}:
                yield Began("", str(event["fallback_model"]))
                yield Noted(str(event.get("content")))
            case {"type": "system", "subtype": "permission_denied"}:
                yield ToolEnded(str(event["tool_use_id"]), True, str(event.get("message")).split(". ")[0], refused=True)
            case {"type": "stream_event", "event": {"type": "message_start", "message": {"usage": usage}}}:
                yield TurnBegan()
                yield Spent(sum(int(usage.get(key) or 0) for key in _INPUT_TOKENS))
            case {"type": "stream_event", "event": {"type": "message_delta", "usage": usage}}:
                yield Spent(int(usage["output_tokens"]))
            case {"type": "assistant" | "user", "message": {"content": list(blocks)} as message}:
                if message.get("model") != "<synthetic>":
                    yield from self._read_blocks(blocks, event["type"])
            case {"type": "result"}:
                yield self._read_result(event)

    def _read_blocks(self, blocks: list[Any], speaker: str) -> Iterator[Event]:
        for block in blocks:
            match block:
                case {"type": "text", "text": str(text)} if speaker == "assistant" and text.strip():
                    yield Said(text)
                case {"type": "tool_use", "id": call, "name": name}:
                    yield ToolBegan(str(call), str(name), summarise(block.get("input")), name in _EDITORS)
                case {"type": "tool_result", "tool_use_id": call}:
                    output, failed = text_of(block.get("content")), bool(block.get("is_error"))
                    denied = "No such tool available" in output or (DENIED.search(output) and "Exit code" not in output)
                    yield ToolEnded(str(call), failed, output, failed and bool(denied))

    def _read_result(self, event: dict[str, Any]) -> Finished:
        tokens = sum(int(event["usage"].get(key) or 0) for key in (*_INPUT_TOKENS, "output_tokens"))
        finished = Finished(tokens=tokens, conversation_cost_usd=float(event.get("total_cost_usd") or 0))
        if event["is_error"]:
            finished.error = str(event.get("result") or "; ".join(event.get("errors", ())) or event.get("subtype"))
        elif event.get("stop_reason") in ("max_tokens", "refusal"):
            finished.error = f"the model stopped early ({event['stop_reason']})"
        else:
            finished.answer = str(event["result"])
        return finished
