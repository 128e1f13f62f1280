"""Keys by name, and the bytes that a terminal sends for them."""

import re

from ctgapi.errors import INVALID, CtgError
from ctgd.documents import suggestion

PASTE_BEGIN, PASTE_END = b"\x1b[200~", b"\x1b[201~"
_CURSOR = {"up": "A", "down": "B", "right": "C", "left": "D", "home": "H", "end": "F"}
_NUMBERED = {"insert": 2, "delete": 3, "page-up": 5, "page-down": 6}
_FIXED = {
    "enter": "\r",
    "tab": "\t",
    "shift-tab": "\x1b[Z",
    "escape": "\x1b",
    "esc": "\x1b",
    "space": " ",
    "backspace": "\x7f",
    **{name: f"\x1b[{number}~" for name, number in _NUMBERED.items()},
    **{f"f{number}": f"\x1bO{letter}" for number, letter in enumerate("PQRS", 1)},
    **{f"f{number}": f"\x1b[{code}~" for number, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)},
}
# What a terminal sends in answer to a query: cursor position, attributes, modes, sizes, colours, version.
TERMINAL_REPLY = re.compile(
    rb"\x1b\[(?:\??\d+;\d+(?:;\d+)?R|[?>][\d;]*c|\??[\d;]+\$y|\?\d+u|\d+;\d+;\d+t|\??[\d;]+n)"
    rb"|\x1b[\]P_][^\x07\x1b]*(?:\x07|\x1b\\)"
)


def encode_key(name: str, application_cursor_keys: bool) -> bytes:
    lower = name.lower()
    if len(name) == 1:
        return name.encode()
    if lower in _CURSOR:
        return f"\x1b{'O' if application_cursor_keys else '['}{_CURSOR[lower]}".encode()
    if lower in _FIXED:
        return _FIXED[lower].encode()
    if control := re.fullmatch(r"(?:ctrl[-+]|c-|\^)([a-z@\[\\\]^_])", lower):
        return bytes([ord(control[1].upper()) & 0x1F])
    if alt := re.fullmatch(r"(?i:alt[-+]|m-)(.{1,12})", name):
        return b"\x1b" + encode_key(alt[1], application_cursor_keys)
    advice = suggestion(name, [*_FIXED, *_CURSOR, "ctrl-c"])
    raise CtgError(INVALID, f"unknown key `{name[:60]}`; {advice}", "see `ctg send --help`")


def pasted(text: bytes) -> bytes:
    if PASTE_END in text:
        raise CtgError(INVALID, "the text contains the sequence that ends a paste", "send it with `--no-paste`")
    return PASTE_BEGIN + text + PASTE_END
