"""Roles: Markdown files whose frontmatter says what a worker may use, and whose body is its system prompt."""

import os
import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from ctgapi.errors import INVALID, CtgError
from ctgd.documents import Document, Line, parse_yaml, read_text, suggestion, validate
from ctgd.worker_config import ModelClass, RoleDefaults, Word

BUILT_IN = os.path.join(os.path.dirname(__file__), "builtin")
_LAYOUT = re.compile(r"\s*---[ \t]*\r?\n(.*?)^---[ \t]*(?:\r?\n|\Z)(.*)", re.DOTALL | re.MULTILINE)
_CLAIMED_NAME = re.compile(r"""^name\s*:\s*["']?([\w.-]+)""", re.IGNORECASE | re.MULTILINE)
_HINT = "correct the file; `ctg schema role` lists the keys"
_MAX_FILES = 200


def _as_list(value: object) -> object:
    """`tools: read, grep` is how other agents' role files put it."""
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


Words = Annotated[list[Word], BeforeValidator(_as_list), Field(max_length=100)]


class Frontmatter(Document):
    """The YAML between the two `---` lines at the top of a role's file."""

    name: Annotated[Line, Field(max_length=64), AfterValidator(str.lower)]
    description: Annotated[str, Field(min_length=1)]
    model_class: ModelClass | None = Field(default=None, alias="modelClass")
    tools: Words
    """read, grep, find, ls, git_read, edit, write, bash, or a name of the agent's own."""
    extensions: Words = []
    """For pi, extension sources; for Claude Code, plugin directories."""
    skills: Words = []
    mcps: Words = []
    """Servers of the agent's own user-level configuration."""


class Role(Frontmatter):
    prompt: str
    source: str


@dataclass
class Catalog:
    roles: dict[str, Role]
    # By the name that the file claims, which it keeps a built-in role from having.
    errors: dict[str, CtgError]

    def find(self, name: str) -> Role:
        name = name.lower()
        if name in self.errors:
            raise self.errors[name]
        if name not in self.roles:
            raise CtgError(INVALID, f"there is no role `{name}`; {suggestion(name, self.roles)}", "see `ctg roles`")
        return self.roles[name]


def load_catalog(user_directory: str, defaults: RoleDefaults) -> Catalog:
    catalog = Catalog({}, {})
    for directory in (BUILT_IN, user_directory):
        paths: dict[str, str] = {}
        names = sorted(os.listdir(directory)) if os.path.isdir(directory) else []
        for file in [name for name in names if name.lower().endswith(".md") and name[0] != "."][:_MAX_FILES]:
            path, name, text = os.path.join(directory, file), file[:-3].lower(), ""
            try:
                role = _parse(text := read_text(path) or "", path, defaults)
                name = role.name
                if name in paths:
                    raise CtgError(INVALID, f"both {paths[name]} and {path} define the role `{name}`", "rename one")
                catalog.roles[name] = role
            except CtgError as error:
                name = claimed[1].lower() if (claimed := _CLAIMED_NAME.search(text)) else name
                catalog.errors[name] = error
                catalog.roles.pop(name, None)
            paths[name] = path
    return catalog


def _parse(text: str, path: str, defaults: RoleDefaults) -> Role:
    if not (layout := _LAYOUT.match(text)):
        raise CtgError(INVALID, f"{path} does not begin with frontmatter between two `---` lines", _HINT)
    # The leading newline stands for the first `---`, so that an error has the file's own line number.
    front = validate(Frontmatter, parse_yaml("\n" + layout[1], path), path, _HINT)
    if not (prompt := layout[2].replace("\r\n", "\n").replace("\0", "").strip()):
        raise CtgError(INVALID, f"{path} has no prompt after its frontmatter", _HINT)
    merged = {key: list(dict.fromkeys(getattr(defaults, key) + getattr(front, key))) for key in defaults.key_names()}
    source = "built-in" if os.path.dirname(path) == BUILT_IN else path
    return Role.model_validate(front.model_dump(by_alias=True) | merged | {"prompt": prompt, "source": source})
