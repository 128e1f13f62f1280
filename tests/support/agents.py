"""The real agent CLIs, from the project's own cache, each pointed at a scripted model with a dummy key."""

import json
import os

from support import scripted_model
from support.world import write

NAMES = ("pi", "claude", "codex")
_CODEX_CONFIG = """
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
[notice.model_migrations]
"gpt-5.5" = "gpt-6-sol"
[analytics]
enabled = false
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_KEY"
wire_api = "responses"
"""


def say(text):
    return {"text": text}


def complete(answer="done", outcome="succeeded"):
    return say(json.dumps({"outcome": outcome, "answer": answer}))


class Agent:
    """One CLI, set up in a scratch HOME. `variables` is all that it gets besides the world's own environment."""

    def __init__(self, name, home, path):
        self.name = name
        self.model = scripted_model.serve([])
        url = f"http://127.0.0.1:{self.model.server_port}"
        self.variables = {"PATH": f"{os.environ['CTG_TEST_AGENTS']}:{path}"}
        if name == "pi":
            prices = {"input": 3, "output": 15, "cacheRead": 0.3, "cacheWrite": 0}
            provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "dummy"}
            provider["models"] = [{"id": f"scripted-{n}", "reasoning": True, "cost": prices} for n in (1, 2)]
            write(home, {".pi/agent/models.json": json.dumps({"providers": {"scripted": provider}})})
            self.variables |= {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        elif name == "claude":
            quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
            self.variables |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy", **dict.fromkeys(quiet, "1")}
        else:
            write(home, {".codex/config.toml": _CODEX_CONFIG.format(url=url)})
            self.variables["SCRIPTED_KEY"] = "dummy"

    def close(self):
        self.model.shutdown()
        self.model.server_close()

    def skip_first_run_questions(self, home, *trusted):
        if self.name == "claude":
            projects = {str(path): {"hasTrustDialogAccepted": True} for path in trusted}
            answers = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"], "rejected": []}}
            write(home, {".claude.json": json.dumps(answers | {"projects": projects})})
        elif self.name == "codex":
            with open(os.path.join(home, ".codex/config.toml"), "r+") as config:
                known = config.read()
                config.writelines(
                    f'[projects."{path}"]\ntrust_level = "trusted"\n' for path in trusted if f'"{path}"' not in known
                )

    def script(self, *steps):
        self.model.script[:] = steps

    def heard(self, request=-1):
        """Everything that the model was sent in one request."""
        return json.dumps(self.model.requests[request]["body"], ensure_ascii=False)

    def shell(self, command):
        if self.name == "codex":
            return {"tool": "exec_command", "args": {"cmd": command, "login": False, "yield_time_ms": 30000}}
        return {"tool": "bash" if self.name == "pi" else "Bash", "args": {"command": command}}

    def read(self, path):
        if self.name == "codex":
            return self.shell(f"cat {path}")
        return (
            {"tool": "read", "args": {"path": str(path)}}
            if self.name == "pi"
            else {"tool": "Read", "args": {"file_path": str(path)}}
        )

    def write(self, path, text):
        if self.name == "codex":
            return {"tool": "apply_patch", "raw": f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"}
        key, tool = ("path", "write") if self.name == "pi" else ("file_path", "Write")
        return {"tool": tool, "args": {key: str(path), "content": f"{text}\n"}}

    def served(self, name, /, **arguments):
        if self.name == "codex":
            return {"tool": name, "ns": "mcp__ctg", "args": arguments}
        return {"tool": f"mcp__ctg__{name}", "args": arguments}

    def git_read(self, **arguments):
        return self.served("git_read", **arguments)
