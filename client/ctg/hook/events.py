"""Reading a hook's payload. Claude Code and Codex share its format, and the extension for pi imitates it. Pure."""

import json
import os
import re
import shlex
from typing import Any, NamedTuple

_EVENTS = {
    "SessionStart": "START",
    "UserPromptSubmit": "PROMPT",
    "PreToolUse": "BEFORE_TOOL",
    **dict.fromkeys(("PostToolUse", "PostToolUseFailure", "PostToolBatch"), "AFTER_TOOL"),
    "PermissionRequest": "NEEDS_YOU",
    "Stop": "STOP",
    **dict.fromkeys(("StopFailure", "Interrupt", "Notification"), "IDLE"),
    "SessionEnd": "END",
}
_READERS = {
    "pi": {"read", "grep", "find", "ls"},
    "claude": {"Read", "Grep", "Glob", "WebFetch", "WebSearch", "ToolSearch"},
    "codex": {"view_image", "web_search", "tool_search"},
}
# They write nothing themselves. Whatever they go on to call has a hook of its own, and a hold here would outlast it.
_HARMLESS = {
    "pi": {"codemode"},
    "claude": {"Agent", "Task", "Skill", "TodoWrite", "TaskCreate", "TaskUpdate", "TaskGet", "TaskList", "TaskOutput"}
    | {"TaskStop", "EnterPlanMode", "ExitPlanMode", "AskUserQuestion"},
    "codex": {"update_plan", "request_user_input"},
}
_PATH_KEYS = {
    "write": "path",
    "edit": "path",
    "Write": "file_path",
    "Edit": "file_path",
    "NotebookEdit": "notebook_path",
}
_PATCH_PATH = re.compile(r"(?m)^\s*\*\*\* (?:Add File|Update File|Delete File|Move to): (.+?)\s*$")
# Quoted text that the shell leaves alone, and plain words.
_ONE_COMMAND = re.compile(r"""(?:'[^']*'|"[^"$`\\!]*"|[\w \t@%+=:,./-])*""")
# The daemon tests what these start against the gate. The rest write files themselves, or switch the gate off.
_CTG_COMMANDS = {
    *("run", "check", "status", "ps", "logs", "land", "delegate", "stop", "review", "worktree", "plan", "wait", "show"),
    *("send", "request", "diff", "restart", "locks", "fingerprint", "events", "recover", "roles", "doctor", "schema"),
    "--help",
}
SERVED = "mcp__ctg__"


class Event(NamedTuple):
    # The agent's name for it, and the daemon's.
    name: str
    kind: str
    conversation: str
    directory: str
    transcript: str = ""
    tool: str = ""
    call_ids: tuple[str, ...] = ()
    reads: bool = False
    writes: bool = False
    paths: tuple[str, ...] = ()


def _text(table: Any, key: str, required: bool = True) -> str:
    value = table.get(key) if isinstance(table, dict) else None
    if (not value and required) or not isinstance(value or "", str) or "\0" in (value or ""):
        raise ValueError(f"`{key}` is missing, or is not text")
    return value or ""


def is_one_ctg_command(command: str) -> bool:
    if not _ONE_COMMAND.fullmatch(command := command.strip()):
        return False
    words = [word for word in shlex.split(command) if word != "--json"]
    return len(words) > 1 and words[0] == "ctg" and words[1] in _CTG_COMMANDS


def _paths(tool: str, arguments: Any, directory: str, home: str) -> tuple[str, ...]:
    named = [_text(arguments, _PATH_KEYS[tool])] if tool in _PATH_KEYS else []
    if tool == "apply_patch":
        named = _PATCH_PATH.findall(_text(arguments, "command"))
    if tool in ("write", "edit"):
        # As pi reads them.
        named = [re.sub(r"^~(?=/)", lambda _: home, path.removeprefix("@").removeprefix("file://")) for path in named]
    return tuple(os.path.join(directory, path) for path in named)


def parse(data: bytes, agent: str, home: str) -> Event:
    """Raises ValueError for what it does not understand. A tool that it does not know counts as a writer."""
    payload = json.loads(data)
    name, directory = _text(payload, "hook_event_name"), _text(payload, "cwd")
    if name not in _EVENTS or not os.path.isabs(directory):
        raise ValueError("its event is unknown, or its directory is not absolute")
    transcript = _text(payload, "transcript_path", required=False)
    event = Event(name, _EVENTS[name], _text(payload, "session_id"), directory, transcript)
    if name == "PostToolBatch":
        return event._replace(call_ids=tuple(_text(call, "tool_use_id") for call in payload.get("tool_calls") or ()))
    if not event.kind.endswith("_TOOL"):
        return event
    tool, arguments = _text(payload, "tool_name"), payload.get("tool_input")
    event = event._replace(tool=tool, call_ids=(_text(payload, "tool_use_id"),), reads=tool in _READERS[agent])
    if event.reads or event.kind == "AFTER_TOOL" or tool in _HARMLESS[agent] or tool.startswith(SERVED):
        return event
    if tool.lower() == "bash" and is_one_ctg_command(_text(arguments, "command")):
        return event
    if agent == "codex" and tool == "Bash" and only_reads(_text(arguments, "command")):
        return event._replace(reads=True)
    return event._replace(writes=True, paths=_paths(tool, arguments, directory, home))


def only_reads(command: str) -> bool:
    """Codex has no tool but its shell to read with. These programs write nothing, given no other options."""
    if not _ONE_COMMAND.fullmatch(command := command.strip()) or not (words := shlex.split(command)):
        return False
    match words:
        case ["cat" | "head" | "tail" | "ls" | "grep" | "wc" | "nl" | "pwd", *_]:
            return True
        case ["sed", "-n", script, *files]:
            return bool(re.fullmatch(r"\d+(,\d+)?p", script)) and not any(name.startswith("-") for name in files)
        case ["rg", *rest]:
            return not any(word.startswith(("--pre", "--hostname-bin")) for word in rest)
    return False
