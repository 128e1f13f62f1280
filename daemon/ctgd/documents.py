"""Reading the files that people write, with errors that name the key and the near miss."""

import difflib
import os
import re
import stat
import tomllib
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from ctgapi.errors import INVALID, CtgError

MAX_FILE_BYTES = 64 << 10
MAX_SECONDS = 366 * 86400
_MAX_PROBLEMS = 20


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause that names the near miss, or else the choices."""
    by_spelling = {_spelling(name): name for name in known}
    if close := difflib.get_close_matches(_spelling(word[:100]), by_spelling, n=1):
        return f"did you mean `{by_spelling[close[0]]}`?"
    return f"expected one of: {', '.join(by_spelling.values())}" if by_spelling else "there are none"


def _spelling(key: str) -> str:
    return re.sub(r"[-_ ]", "", key).lower()


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("cannot contain a NUL character")
    return text


def _not_a_command_line(value: object) -> object:
    if isinstance(value, str):
        raise ValueError('must be a list of words, such as ["pytest", "-q"]; for a shell, use ["sh", "-c", "..."]')
    return value


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Text = Annotated[str, AfterValidator(_without_nul)]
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
        known = {_spelling(key): key for key in cls.key_names()}
        matched: dict[str, Any] = {}
        for key, value in table.items():
            if (name := known.get(_spelling(str(key)))) is None:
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
        return data.decode("utf-8-sig")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CtgError(INVALID, f"cannot read {path}: {error.strerror}", "make it a file that you can read") from None
    except UnicodeDecodeError as error:
        raise CtgError(INVALID, f"{path} is not UTF-8 (at byte {error.start})", "save it as UTF-8") from None


def read_toml(path: str) -> dict[str, Any]:
    """The tables of a TOML file. A missing file is an empty one."""
    try:
        return tomllib.loads(read_text(path) or "")
    except RecursionError:
        raise CtgError(INVALID, f"{path} is nested too deeply", "flatten it") from None
    except ValueError as error:
        raise CtgError(INVALID, f"{path} is not valid TOML: {error}", "correct that line") from None
