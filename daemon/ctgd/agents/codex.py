"""Codex. It has a sandbox where the others have a list of tools, and reports a refused patch only on stderr."""

import json
import os
import tomllib
from collections.abc import Iterator
from typing import Any

from ctgd.agents.adapter import COMMON_TOOLS, EDIT_TOOLS, MCP_SERVER, SERVED_TOOLS, Adapter, Job, Launch, text_of
from ctgd.agents.events import Began, Event, Finished, Noted, Said, ToolBegan, ToolEnded, TurnBegan
from ctgd.git.layout import git_directories

# It would otherwise wait for the network for ever, and could start workers and use accounts that no role names.
_DISABLED_FEATURES = ("unbounded_connection_retries", "multi_agent", "apps", "plugins")
_TOOL_ERROR = "codex_core::tools::router: error="
_TOOL_ITEMS = ("command_execution", "file_change", "mcp_tool_call", "web_search")


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}={_toml(inner)}" for key, inner in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _configured_servers(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            return list(tomllib.load(file).get("mcp_servers", ()))
    except (OSError, ValueError, TypeError):
        return []


class Codex(Adapter):
    name = "codex"
    counts_tokens_live = False
    has_own_sandbox = True

    def confines_reader(self, job: Job) -> bool:
        # MCP servers run outside the sandbox, and a project can bring its own.
        return not job.role.mcps and not _configured_servers(os.path.join(job.checkout, ".codex/config.toml"))

    def launch(self, job: Job) -> Launch:
        self.require_known(job, "tool", job.tools, [*COMMON_TOOLS, "web_search"])
        if job.role.extensions:
            raise self.cannot(job, "it has no extensions")
        home = job.home("CODEX_HOME", ".codex")
        self.find_skills(job, os.path.join(home, "skills"), job.home("", ".agents/skills"))
        settings: dict[str, object] = {"approval_policy": "never", "developer_instructions": job.role.prompt}
        settings |= {f"features.{feature}": False for feature in _DISABLED_FEATURES}
        settings |= {} if "web_search" in job.tools else {"web_search": "disabled"}
        settings |= {"model_reasoning_effort": job.thinking} if job.thinking else {}
        settings |= {} if job.writes else {"features.hooks": False, "notify": []}
        settings |= self._servers(job, os.path.join(home, "config.toml"))
        argv = [*job.program, "exec", "--json", "--skip-git-repo-check", "--cd", job.checkout, *self._sandbox(job)]
        argv += [word for key, value in settings.items() for word in ("--config", f"{key}={_toml(value)}")]
        argv += ["--model", job.model.removeprefix("openai/")] if job.model else []
        return Launch([*argv, *(["resume", job.resume] if job.resume else []), "-"], job.prompt)

    def interactive(self, job: Job) -> list[str]:
        # Its shared background server would run the conversation outside the pane.
        return [*job.program, "--disable", "daemon_auto_start", "resume", *self._sandbox(job), job.resume]

    def resumed(self, program: str, conversation: str, transcript: str) -> list[str]:
        return [program, "--disable", "daemon_auto_start", "resume", conversation]

    def _sandbox(self, job: Job) -> list[str]:
        if not (job.writes and set(job.tools) & {*EDIT_TOOLS, "bash"}):
            return ["--sandbox", "read-only"]
        writable = []
        if git := git_directories(job.checkout):
            # The sandbox keeps git's directories read-only, and a commit needs these.
            shared = [os.path.join(git.common, name) for name in ("objects", "refs", "logs", "reftable")]
            writable = [git.own, *filter(os.path.isdir, shared if git.linked else ())]
        return ["--sandbox", "workspace-write", *(word for path in writable for word in ("--add-dir", path))]

    def _servers(self, job: Job, path: str) -> dict[str, object]:
        configured = _configured_servers(path)
        self.require_known(job, "MCP server", job.role.mcps, configured)
        settings: dict[str, object] = {f"mcp_servers.{name}.enabled": name in job.role.mcps for name in configured}
        settings |= {f"mcp_servers.{name}.default_tools_approval_mode": "approve" for name in job.role.mcps}
        if set(job.tools) & set(SERVED_TOOLS):
            settings["mcp_servers.ctg"] = MCP_SERVER | {
                "enabled": True,
                "required": True,
                "startup_timeout_sec": 60,
                "default_tools_approval_mode": "approve",
                "env_vars": ["CTG_HOME", "CTG_TOKEN", "XDG_STATE_HOME", "PYTHONPATH"],
            }
        return settings

    def read_event(self, event: dict[str, Any]) -> Iterator[Event]:
        match event:
            case {"type": "thread.started"}:
                yield Began(str(event["thread_id"]))
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                yield Said(text)
            case {"type": "item.started", "item": {"type": kind} as item} if kind in _TOOL_ITEMS:
                paths = " ".join(change["path"] for change in item.get("changes", ()))
                name = {"command_execution": "shell", "file_change": "apply_patch"}.get(kind, item.get("tool", kind))
                yield TurnBegan()
                summary = " ".join(str(item.get("command") or paths)[:400].split())[:120]
                yield ToolBegan(str(item["id"]), str(name), summary, writes=name == "apply_patch")
            case {"type": "item.completed", "item": {"type": kind} as item} if kind in _TOOL_ITEMS:
                output = item.get("aggregated_output") or text_of((item.get("result") or {}).get("content"))
                yield ToolEnded(str(item["id"]), item.get("status") in ("failed", "declined"), str(output))
            case {"type": "error", "message": text} | {"item": {"type": "error", "message": text}}:
                yield Noted(str(text))
            case {"type": "turn.completed", "usage": usage}:
                yield Finished(conversation_tokens=int(usage["input_tokens"]) + int(usage["output_tokens"]))
            case {"type": "turn.failed"}:
                yield Finished(str(event["error"]["message"]) or "the turn failed")

    def read_stderr(self, line: str) -> Iterator[Event]:
        if _TOOL_ERROR not in line:
            yield from super().read_stderr(line)
            return
        complaint = line.partition(_TOOL_ERROR)[2]
        patch = "patch" in complaint
        yield TurnBegan(in_order=False)
        yield ToolBegan("unreported", "apply_patch" if patch else "tool", writes=patch)
        yield ToolEnded("unreported", True, complaint, refused="rejected" in complaint or "blocked" in complaint)
