"""What the tools of a user's own agent have in common: how one is declared, and how it answers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from ctg.client import Client
from ctgapi.errors import INVALID, CtgError

# pi, the least patient client, gives a call 60 s.
PATIENCE_SECONDS = 40
MAX_TEXT_LENGTH = 12_000
Json = dict[str, Any]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, use_attribute_docstrings=True)


A = TypeVar("A", bound=Arguments)


@dataclass
class Tool:
    name: str
    description: str
    schema: Callable[[Client], Json]
    call: Callable[[Client, Json], Json | str]
    read_only: bool = False


def parse(model: type[A], arguments: Json) -> A:
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, p['loc']))[:100]}: {p['msg']}" for p in error.errors()[:20]]
        raise CtgError(INVALID, "the arguments are not valid", "correct them and call again", problems) from None


def tool(
    model: type[A], read_only: bool = False, **documents: str
) -> Callable[[Callable[[Client, A], Json | str]], Tool]:
    """`documents` names the daemon's schema for each argument that the daemon validates itself."""

    def schema(client: Client) -> Json:
        own = model.model_json_schema()
        for argument, name in documents.items():
            own["properties"][argument] = (inner := json.loads(client.schema(name)))
            own.setdefault("$defs", {}).update(inner.pop("$defs", {}))
        return own

    def declare(function: Callable[[Client, A], Json | str]) -> Tool:
        description = " ".join((function.__doc__ or "").split())
        return Tool(
            function.__name__, description, schema, lambda c, given: function(c, parse(model, given)), read_only
        )

    return declare


def call(name: str, **arguments: object) -> Json:
    """A next action."""
    return {"tool": name, "arguments": arguments}


def tail(text: str, length: int = MAX_TEXT_LENGTH) -> str:
    return text if len(text) <= length else f"[{len(text) - length} earlier characters left out]\n{text[-length:]}"


def compact(value: Any) -> Any:
    """Without what is unset or empty. `false` and 0 say something, and stay."""
    if isinstance(value, dict):
        return {key: kept for key, inner in value.items() if (kept := compact(inner)) not in (None, "", [], {})}
    return list(map(compact, value)) if isinstance(value, list) else value
