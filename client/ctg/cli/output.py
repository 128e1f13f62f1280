"""Printing. Whatever came from a user or a program goes through `text`, and so cannot act on a terminal."""

import json
import os
import re
import shlex
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import click
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from ctgapi.errors import INVALID, CtgError

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLORS = {
    **dict.fromkeys(
        (
            "running",
            "fresh",
            "passed",
            "ok",
            "held",
            "completed",
            "ready to integrate",
            "ready",
            "promoted",
            "verified",
            "done",
        ),
        "green",
    ),
    **dict.fromkeys(
        (
            "queued",
            "stopping",
            "stale",
            "limited",
            "waiting",
            "lingering",
            "abandoned",
            "needs attention",
            "blocked",
            "needs you",
        ),
        "yellow",
    ),
    **dict.fromkeys(("unproven", "failed", "broken", "conflict", "validation failed", "orphaned"), "red"),
}


def text(value: str | bytes) -> str:
    def escaped(match: re.Match[str]) -> str:
        code = ord(match[0])
        return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else ascii(match[0])[1:-1]

    return _UNPRINTABLE.sub(escaped, os.fsdecode(value))


def command_line(argv: Iterable[bytes]) -> str:
    return text(shlex.join(map(os.fsdecode, argv)))


def path(value: bytes) -> str:
    whole, home = os.fsdecode(value), os.path.expanduser("~").rstrip("/")
    return text("~" + whole[len(home) :] if home and (whole + "/").startswith(home + "/") else whole)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{max(seconds, 0):.1f}s"
    for unit, size, next_size in (("s", 1, 120), ("m", 60, 7200), ("h", 3600, 172800)):
        if seconds < next_size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds // 86400:.0f}d"


def word(message: Message, field: str) -> str:
    """An enum field as a lower-case word."""
    return _enum_word(message.DESCRIPTOR.fields_by_name[field], getattr(message, field)) or ""


def _enum_word(field: Any, number: int) -> str | None:
    values = field.enum_type.values_by_number
    if number == 0 or number not in values:
        return None
    name: str = values[number].name
    return name.removeprefix(values[0].name.removesuffix("UNSPECIFIED")).lower()


def colored(state: str) -> str:
    return click.style(state, fg=_COLORS.get(state), reset=state in _COLORS)


def say(line: str = "", err: bool = False) -> None:
    click.echo(line, err=err, color=False if os.environ.get("NO_COLOR") else None)


def _width(cell: str) -> int:
    plain = click.unstyle(cell)
    return len(plain) if plain.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in plain)


def table(rows: Sequence[Sequence[str]], header: Sequence[str] = (), indent: str = "") -> None:
    """Aligned columns. Under a header on a terminal, the last one is cut to fit."""
    lines = [[click.style(title, dim=True) for title in header], *rows] if header else list(rows)
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)][:-1]
    room = shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths) if header and sys.stdout.isatty() else 0
    for *cells, last in lines:
        if room and _width(last) > max(room, 20):
            last = last[: max(room, 20) - 1] + "…"
        padded = [cell + " " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=True)]
        say((indent + "  ".join([*padded, last])).rstrip())


def plain_data(message: Message) -> dict[str, Any]:
    """A message for `--json`: every key present, enums as words, 64-bit numbers as numbers, bytes as text."""

    def convert(field: Any, value: Any) -> Any:
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            return plain_data(value)
        if field.type == FieldDescriptor.TYPE_ENUM:
            return _enum_word(field, value)
        return os.fsdecode(value) if field.type == FieldDescriptor.TYPE_BYTES else value

    data: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated:
            data[field.json_name] = [convert(field, item) for item in value]
        else:
            absent = field.has_presence and not message.HasField(field.name)
            data[field.json_name] = None if absent else convert(field, value)
    return data


def emit(message: Message | None = None, **extra: object) -> None:
    click.echo(json.dumps((plain_data(message) if message is not None else {}) | extra))


def report(error: CtgError, as_json: bool) -> None:
    if as_json:
        emit(error=plain_data(error.encode()))
    say(f"{click.style('error:', fg='red', bold=True)} {text(error.message)}", err=True)
    for line in error.details:
        say(f"  {text(line)}", err=True)
    say(f"{click.style('hint:', bold=True)} {text(error.hint)}", err=True)


def report_usage(error: click.UsageError) -> int:
    message = " ".join(error.format_message().split()).removesuffix(".")
    hint = f"see `{error.ctx.command_path if error.ctx else 'ctg'} --help`"
    own_arguments = sys.argv[: sys.argv.index("--")] if "--" in sys.argv else sys.argv
    report(CtgError(INVALID, message[:1].lower() + message[1:], hint), "--json" in own_arguments)
    return 2
