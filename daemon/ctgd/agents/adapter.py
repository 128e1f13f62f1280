"""What ctgd needs of an agent CLI: a command line for a job, and a reading of what it prints."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ctgapi.errors import INVALID, CtgError
from ctgd.agents.events import Event, Noted
from ctgd.agents.roles import Role
from ctgd.documents import suggestion

READ_TOOLS = ("read", "grep", "find", "ls", "git_read")
EDIT_TOOLS = ("edit", "write")
COMMON_TOOLS = (*READ_TOOLS, *EDIT_TOOLS, "bash")
SERVED_TOOLS = ("git_read",)
MCP_SERVER = {"command": sys.executable, "args": ["-P", "-m", "ctg", "mcp"]}
# It may hold a server's credentials, so it is deleted when the worker ends.
PRIVATE_FILE = "mcp.json"


@dataclass
class Job:
    role: Role
    writes: bool
    program: list[str]
    model: str
    thinking: str
    checkout: str
    environment: Mapping[str, str]
    # The worker's own directory, for the files of its launch. Empty while the job is only being checked.
    directory: str = ""
    prompt: str = ""
    # A conversation to go on with.
    resume: str = ""

    @property
    def tools(self) -> list[str]:
        """The role's tools, less those that a reader has no use for."""
        named = (tool.lower() if tool.lower() in COMMON_TOOLS else tool for tool in self.role.tools)
        return [tool for tool in dict.fromkeys(named) if self.writes or tool not in EDIT_TOOLS]

    @property
    def has_only_read_tools(self) -> bool:
        return set(self.tools) <= set(READ_TOOLS) and not self.role.extensions and not self.role.mcps

    def home(self, variable: str, default: str) -> str:
        return self.environment.get(variable) or os.path.join(self.environment.get("HOME", "/"), default)


@dataclass
class Launch:
    argv: list[str]
    stdin: str
    environment: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    # Set where the conversation's id does not come from the event stream.
    conversation: str = ""


class Adapter:
    """The defaults suit an agent that prints one JSON event a line."""

    name = ""
    streams_events = True
    counts_tokens_live = True
    # Landlock keeps such an agent from setting its own sandbox up.
    has_own_sandbox = False

    def launch(self, job: Job) -> Launch:
        """Raises if the agent cannot honour the job. Writes nothing."""
        raise NotImplementedError

    def interactive(self, job: Job) -> list[str] | None:
        """The command that goes on with `job.resume` on a terminal, under the user's own settings."""
        return None

    def resumed(self, program: str, conversation: str, transcript: str) -> list[str] | None:
        """The command that goes on with a connected session."""
        return None

    def confines_reader(self, job: Job) -> bool:
        return job.has_only_read_tools

    def read_event(self, event: dict[str, Any]) -> Iterator[Event]:
        raise NotImplementedError

    def read_stderr(self, line: str) -> Iterator[Event]:
        yield Noted(line[:500])

    def read_line(self, line: bytes, stderr: bool) -> list[Event]:
        if stderr:
            return list(self.read_stderr(line.decode(errors="replace"))) if line.strip() else []
        try:
            return list(self.read_event(json.loads(line)))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            # Extensions print what they like. A run counts as a success only by a closing event that does parse.
            return []

    def cannot(self, job: Job, what: str) -> CtgError:
        message = f"{self.name} cannot honour the role `{job.role.name}`: {what}"
        return CtgError(INVALID, message, "change the role, or route it to another agent; see `ctg roles`")

    def require_known(self, job: Job, kind: str, wanted: list[str], known: list[str]) -> None:
        for name in wanted:
            if name not in known:
                raise self.cannot(job, f"it has no {kind} `{name}`; {suggestion(name, known)}")

    def find_skills(self, job: Job, *directories: str) -> list[str]:
        found = {
            name: os.path.join(directory, name)
            for directory in reversed(directories)
            if os.path.isdir(directory)
            for name in os.listdir(directory)
            if os.path.isfile(os.path.join(directory, name, "SKILL.md"))
        }
        self.require_known(job, "skill", job.role.skills, list(found))
        return [found[name] for name in job.role.skills]

    def find_servers(self, job: Job, path: str) -> dict[str, Any]:
        """The role's MCP servers, from a JSON file with the usual `mcpServers` table."""
        if not job.role.mcps:
            return {}
        try:
            with open(path, encoding="utf-8-sig") as file:
                servers = dict(json.load(file)["mcpServers"])
        except (OSError, ValueError, KeyError, TypeError):
            raise self.cannot(job, f"{path} defines no MCP servers") from None
        self.require_known(job, "MCP server", job.role.mcps, list(servers))
        return {name: servers[name] for name in job.role.mcps}


def summarise(arguments: Any) -> str:
    """The one argument of a tool call that says most about it."""
    keys = ("command", "file_path", "pattern", "path", "operation", "url", "query")
    telling = next((arguments[key] for key in keys if key in arguments), "") if isinstance(arguments, dict) else ""
    return " ".join(str(telling)[:400].split())[:120]


def text_of(content: Any) -> str:
    """The text of a message or a tool result, which is a string or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(str(block["text"]) for block in content if block.get("type") == "text")
    return str(content or "")
