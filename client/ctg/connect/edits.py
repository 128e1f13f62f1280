"""Edits of an agent's settings that can be taken back. Each maps a file's text to its new text; None is no file."""

import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Table = dict[str, Any]
_BEGIN, _END = "# Begin of what `ctg connect` added.", "# End of what `ctg connect` added."
_BLOCK = re.compile(rf"(\r?\n)?{re.escape(_BEGIN)}.*?{re.escape(_END)}(\r?\n)?", re.DOTALL)
_OUR_HOOK = re.compile(r"\bctg'? hook --agent \w+$")


@dataclass
class Edit:
    path: Path
    # What the user is shown. The file itself may hold secrets.
    shown: str
    apply: Callable[[str | None], str]
    remove: Callable[[str], str | None]


def own_file(path: Path, text: str, shown: str) -> Edit:
    def apply(old: str | None) -> str:
        if old is not None and old.split("\n")[:2] != text.split("\n")[:2]:
            raise ValueError("it is not ctg's own file")
        return text

    return Edit(path, shown, apply, lambda old: None if old.split("\n")[:2] == text.split("\n")[:2] else old)


def _json(path: Path, shown: Table, add: Callable[[Table], None], drop: Callable[[Table], None]) -> Edit:
    def edited(old: str | None, *changes: Callable[[Table], None]) -> str:
        text = (old or "").removeprefix("\ufeff").strip() or "{}"
        before, table = json.loads(text), json.loads(text)
        for change in changes:
            change(table)
        return old if old and table == before else json.dumps(table, indent=2, ensure_ascii=False) + "\n"

    return Edit(path, json.dumps(shown), lambda old: edited(old, add), lambda old: edited(old, drop))


def mcp_server(path: Path, server: Table) -> Edit:
    def is_ours(table: Table) -> bool:
        return bool(table.get("mcpServers", {}).get("ctg", {}).get("args", [])[-1:] == ["mcp"])

    def drop(table: Table) -> None:
        if is_ours(table):
            del table["mcpServers"]["ctg"]

    def add(table: Table) -> None:
        if "ctg" in table.setdefault("mcpServers", {}) and not is_ours(table):
            raise ValueError("it has another MCP server named `ctg`")
        # What the user has added to the entry stays.
        table["mcpServers"].setdefault("ctg", {}).update(server)

    return _json(path, {"mcpServers": {"ctg": server}}, add, drop)


def hooks(path: Path, groups: dict[str, Table]) -> Edit:
    def drop(table: Table) -> None:
        for name, listed in list(table.get("hooks", {}).items()):
            for group in list(listed):
                kept = [hook for hook in group.get("hooks", []) if not _OUR_HOOK.search(hook.get("command", ""))]
                if kept != group.get("hooks", []):
                    group["hooks"] = kept
                    listed[:] = [other for other in listed if kept or other is not group]
                    if not listed:
                        del table["hooks"][name]

    def add(table: Table) -> None:
        if all(group in table.get("hooks", {}).get(name, ()) for name, group in groups.items()):
            return
        drop(table)
        for name, group in groups.items():
            table.setdefault("hooks", {}).setdefault(name, []).append(group)

    edit = _json(path, {}, add, drop)
    edit.shown = f"hooks for {', '.join(groups)}: {json.dumps(groups['PreToolUse']['hooks'][0])}"
    return edit


def has_hooks(text: str) -> bool:
    return bool(re.search(r"\bctg'? hook --agent ", text))


def toml_table(path: Path, name: str, table: Table) -> Edit:
    lines = [f"[{name}]", *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items())]

    def remove(old: str) -> str:
        def foreign(block: re.Match[str]) -> str:
            # Codex adds its own tables before a file's last comment, and so inside the block.
            found = re.search(rf"(?ms)^\[(?!{re.escape(name)}[].]).*?(?=^{re.escape(_END)})", block[0])
            return f"\n{found[0]}" if found else ""

        # A table below ours would be left as a server without a command.
        return re.sub(rf"(?ms)^\[{re.escape(name)}\..*?(?=^\[|\Z)", "", _BLOCK.sub(foreign, old))

    def apply(old: str | None) -> str:
        block = "\n".join([_BEGIN, *lines, _END, ""])
        if old and _BLOCK.search(old):
            # Only the program can have moved. The rest is the user's to change.
            new = re.sub(
                rf"(?s)({re.escape(_BEGIN)}.*?\n)command = [^\r\n]*", lambda found: found[1] + lines[1], old, count=1
            )
        else:
            new = f"{old}\n{block}" if old else block
        tomllib.loads(new.removeprefix("\ufeff"))
        return new

    return Edit(path, "\n".join(lines), apply, remove)
