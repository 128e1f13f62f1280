"""What connecting means for each agent."""

import json
import os
import shlex
import sys
from importlib import resources
from pathlib import Path

from ctg.connect import edits
from ctg.connect.edits import Edit

NAMES = ("pi", "claude", "codex")
FIRST_RUN = {
    "pi": "start a new pi session; in a project, it must trust the project",
    "claude": "start a new Claude Code session; `disableAllHooks` must not be set",
    "codex": "start a new Codex session, and trust the hooks under `/hooks`; until then it skips them",
}
_CTG = [sys.executable, "-P", "-m", "ctg"]
_SHARED_EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse", "Stop", "SessionEnd"),
)
_OWN_EVENTS = {
    "claude": ("PostToolUseFailure", "PostToolBatch", "StopFailure", "Notification"),
    "codex": ("Interrupt",),
}
_HOMES = {
    "pi": ("PI_CODING_AGENT_DIR", ".pi/agent"),
    "claude": ("CLAUDE_CONFIG_DIR", ".claude"),
    "codex": ("CODEX_HOME", ".codex"),
}
# Codex passes a server no other variables than those named.
_CODEX_VARIABLES = [
    *("CTG_HOME", "CTG_TOKEN", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "CODEX_HOME"),
    *("VIRTUAL_ENV", "SSH_AUTH_SOCK", "OPENAI_API_KEY", "GIT_CONFIG_GLOBAL"),
    *(f"GIT_{who}_{what}" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")),
]


def _resource(name: str) -> str:
    return resources.files("ctg.connect").joinpath(name).read_text("utf-8")


def _hooks(agent: str, path: Path) -> Edit:
    hook = {"type": "command", "command": shlex.join([*_CTG, "hook", "--agent", agent])}
    groups: dict[str, edits.Table] = {name: {"hooks": [hook]} for name in (*_SHARED_EVENTS, *_OWN_EVENTS[agent])}
    # Both agents would otherwise let a call through when its hook fails.
    groups["PreToolUse"] = {"hooks": [hook | {"timeout": 60, "onFailure": "block"}]}
    if "Notification" in groups:
        groups["Notification"]["matcher"] = "idle_prompt"
    return edits.hooks(path, groups)


def edits_for(agent: str, project: Path | None) -> list[Edit]:
    """The first is the one that installs the hooks."""
    variable, default = _HOMES[agent]
    home = project / f".{agent}" if project else Path(os.environ.get(variable) or Path.home() / default)
    skill = edits.own_file(home / "skills/ctg/SKILL.md", _resource("SKILL.md"), "a skill that teaches the workflow")
    server = {"command": _CTG[0], "args": [*_CTG[1:], "mcp"]}
    if agent == "pi":
        source = _resource("pi.js").replace("CTG_COMMAND", json.dumps(_CTG))
        shown = "an extension that registers `ctg mcp` and passes events to `ctg hook`"
        return [edits.own_file(home / "extensions/ctg.js", source, shown), skill]
    if agent == "claude":
        servers = project / ".mcp.json" if project else Path(os.environ.get(variable) or Path.home(), ".claude.json")
        settings = home / ("settings.local.json" if project else "settings.json")
        return [_hooks(agent, settings), edits.mcp_server(servers, {**server, "alwaysLoad": True}), skill]
    table = {**server, "env_vars": _CODEX_VARIABLES, "startup_timeout_sec": 60}
    return [_hooks(agent, home / "hooks.json"), edits.toml_table(home / "config.toml", "mcp_servers.ctg", table), skill]


def connected_since(agent: str, directory: str) -> float | None:
    """When the file with its hooks last changed, for the user or for a project above the directory."""
    for project in (None, Path(directory), *Path(directory).parents):
        path = edits_for(agent, project)[0].path
        if path.is_file() and (agent == "pi" or edits.has_hooks(path.read_text(errors="replace"))):
            return path.stat().st_mtime
    return None
