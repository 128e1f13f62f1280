"""Faults of ids and of references to them, worded alike wherever they occur. Pure."""

import graphlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice

_NAMED = 40


def quoted(value: str) -> str:
    return f"`{value[:99]}…`" if len(value) > 100 else f"`{value}`"


def choices(valid: Collection[str]) -> str:
    more = f" and {len(valid) - _NAMED} more" if len(valid) > _NAMED else ""
    return f"valid: {', '.join(map(quoted, islice(valid, _NAMED)))}{more}" if valid else "none is declared"


def unknown(what: str, values: Iterable[str], valid: Collection[str]) -> Iterator[str]:
    return (f"unknown {what} {quoted(value)}; {choices(valid)}" for value in values if value not in valid)


def repeated(what: str, values: Iterable[str]) -> Iterator[str]:
    return (f"the {what} {quoted(value)} is repeated" for value, count in Counter(values).items() if count > 1)


def cycle(needs: Mapping[str, Iterable[str]]) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        yield f"the dependencies form a cycle: {' -> '.join(name[:64] for name in error.args[1][::-1][:_NAMED])}"
