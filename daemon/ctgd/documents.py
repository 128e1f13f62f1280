"""Reading the files that people write, with errors that name the key and the near miss."""

import difflib
import json
import os
import re
import stat
import tomllib
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from ctgapi.errors import INVALID, CtgError

MAX_FILE_BYTES = 64 << 10
MAX_SECONDS = 366 * 86400
_MAX_PROBLEMS = 20
_MAX_DEPTH = 32


def closest(word: str, known: Iterable[str]) -> str | None:
    by_spelling = {spelling(name): name for name in known}
    return next((by_spelling[close] for close in difflib.get_close_matches(spelling(word[:100]), by_spelling)), None)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause that names the near miss, or else the choices."""
    known = list(known)
    if close := closest(word, known):
        return f"did you mean `{close}`?"
    return f"expected one of: {', '.join(known)}" if known else "there are none"


def spelling(key: str) -> str:
    return re.sub(r"[-_ ]", "", key).lower()


def _without_nul(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("cannot contain NUL, or half of a surrogate pair")
    return text


def _one_line(text: str) -> str:
    if not text.strip() or re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError("must be one line of text, without control characters")
    return text.strip()


def _not_a_command_line(value: object) -> object:
    if isinstance(value, str):
        raise ValueError('must be a list of words, such as ["pytest", "-q"]; for a shell, use ["sh", "-c", "..."]')
    return value


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Text = Annotated[str, AfterValidator(_without_nul)]
Line = Annotated[str, Field(min_length=1), AfterValidator(_one_line)]
Argv = Annotated[list[Text], Field(min_length=1), BeforeValidator(_not_a_command_line)]
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]


class Document(BaseModel):
    """A table of known keys. They are read in any letter case, with or without `_` and `-`."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True)

    @classmethod
    def key_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        known = {spelling(key): key for key in cls.key_names()}
        matched: dict[str, Any] = {}
        for key, value in table.items():
            if (name := known.get(spelling(str(key)))) is None:
                # Pydantic reports the key with its place; the value carries the advice to `describe`.
                matched[str(key)] = suggestion(str(key), known.values()) if len(matched) < 100 else ""
            elif name in matched:
                raise ValueError(f"`{name}` is given twice, in different spellings")
            else:
                matched[name] = value
        return matched


D = TypeVar("D", bound=Document)


def describe(problem: ErrorDetails) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"] if part != "[key]")
    match problem["type"]:
        case "extra_forbidden":
            message = f"unknown key; {problem['input']}"
        case "literal_error":
            choices = re.findall(r"'([^']*)'", problem["msg"])
            message = f"`{str(problem['input'])[:60]}` is not valid; {suggestion(str(problem['input']), choices)}"
        case "too_long" | "too_short" | "string_too_long" | "string_too_short":
            message = problem["msg"].partition(" ")[2].replace(" after validation", "")
        case "missing":
            message = "is required"
        case "value_error":
            message = problem["msg"].removeprefix("Value error, ")
        case "model_type" | "dict_type":
            message = f"should be a table of keys, not {repr(problem['input'])[:60]}"
        case _:
            message = f"{problem['msg'].removeprefix('Input ')}, not {repr(problem['input'])[:60]}"
    return f"{place.removeprefix('.')}: {message}" if place else message


def validate(model: type[D], data: object, source: str, hint: str) -> D:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [describe(problem) for problem in error.errors()[:_MAX_PROBLEMS]]
        raise CtgError(INVALID, f"{source} is not valid", hint, problems) from None


def read_text(path: str) -> str | None:
    """The content of a small file, or None if there is no such file."""
    try:
        # Without O_NONBLOCK, a FIFO in the file's place would hang the open.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise CtgError(INVALID, f"{path} is not a regular file", "replace it with one")
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise CtgError(INVALID, f"{path} is larger than {MAX_FILE_BYTES >> 10} KiB", "shorten it")
        return decode(data, path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CtgError(INVALID, f"cannot read {path}: {error.strerror}", "make it a file that you can read") from None


def decode(data: bytes, source: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CtgError(INVALID, f"{source} is not UTF-8 (at byte {error.start})", "save it as UTF-8") from None


def read_toml(path: str) -> dict[str, Any]:
    """The tables of a TOML file. A missing file is an empty one."""
    return parse_toml(read_text(path) or "", path)


def parse_toml(text: str, source: str) -> dict[str, Any]:
    return dict(_parse(lambda: tomllib.loads(text), source, "TOML"))


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    table = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key `{str(key)[:60]}` is given twice")
        table[key] = value
    return table


class _Yaml(yaml.SafeLoader):
    """Every scalar but null is text, so `command: true` and `args: [1.10]` mean what they say."""

    yaml_implicit_resolvers = {
        first: [entry for entry in entries if entry[0].endswith(":null")]
        for first, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def fetch_alias(self) -> None:
        raise ValueError("aliases are not supported; quote text that begins with `*`")

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        # The scanner's time grows with the square of the depth.
        if self.flow_level >= _MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(TokenClass)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        return _without_repeats((str(key), value) for key, value in self.construct_pairs(node, deep))


def parse_yaml(text: str, source: str) -> Any:
    return _parse(lambda: yaml.load(text, _Yaml), source, "YAML")


def parse_data(text: str, source: str) -> Any:
    """JSON, or else YAML."""
    try:
        return _parse(lambda: json.loads(text, object_pairs_hook=_without_repeats), source, "JSON")
    except CtgError:
        # Broken JSON can be valid YAML that means something else.
        if re.match(r'\s*\{\s*"', text):
            raise
    return parse_yaml(text, source)


def _parse(load: Callable[[], Any], source: str, language: str) -> Any:
    try:
        return load()
    except RecursionError:
        raise CtgError(INVALID, f"{source} is nested too deeply", "flatten it") from None
    except yaml.MarkedYAMLError as error:
        problem = f"{error.problem} (at line {error.problem_mark.line + 1})" if error.problem_mark else error.problem
    except (ValueError, yaml.YAMLError) as error:
        problem = str(error).partition("\n")[0]
    raise CtgError(INVALID, f"{source} is not valid {language}: {problem}", "correct that line")
