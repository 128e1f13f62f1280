"""Output as text: what a program wrote, less what would act on the reader's terminal."""

import re

_STRING = rb"[\]PX^_][^\x07\x1b\n]{0,4096}"
_SEQUENCE = rb"\x1b(?:\[[0-?]{0,256}[ -/]{0,4}[@-~]|" + _STRING + rb"(?:\x07|\x1b\\)|[ -/]{0,4}[0-~])"
_CONTROL = re.compile(_SEQUENCE + rb"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\xc2(?=[\x80-\x9f]).", re.DOTALL)
_COLOR = re.compile(rb"(\x1b\[[0-9;:]{0,256}m)")
_UNFINISHED = re.compile(rb"(?:\x1b(?:\[[0-?]{0,256}[ -/]{0,4}|" + _STRING + rb"\x1b?|[ -/]{0,4})|\r{1,8}|\xc2)\Z")
_LONGEST_UNFINISHED = 4100
# Removing one control character can bring the halves of another together.
_C1 = re.compile(rb"\xc2[\x80-\x9f]")
_RETURNS = re.compile(rb"\r+\n?")


class PlainText:
    """Filters a stream piece by piece. A sequence that is split between pieces waits for its end."""

    def __init__(self, keep_color: bool = False) -> None:
        self.held = b""
        self._keep_color = keep_color

    def filter(self, data: bytes) -> bytes:
        data = self.held + data
        unfinished = _UNFINISHED.search(data, max(0, len(data) - _LONGEST_UNFINISHED))
        cut = unfinished.start() if unfinished else len(data)
        self.held = data[cut:]
        parts = _COLOR.split(data[:cut]) if self._keep_color else [data[:cut]]
        parts[::2] = [_C1.sub(b"?", _CONTROL.sub(b"", part)) for part in parts[::2]]
        return _RETURNS.sub(b"\n", b"".join(parts).replace(b"\r\n", b"\n"))
