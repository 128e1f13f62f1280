"""The difference between two trees, for a reader who must be shown all of it. It blocks."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ctgapi.errors import CtgError
from ctgd.git import read

_DIFF = ("-c", "core.quotePath=false", "diff-tree", "-r", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
_MAX_DISGUISED_BYTES = 256 << 10


@dataclass
class Difference:
    top: str
    old: str
    new: str
    variables: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rows = [row.split(b"\t", 2) for row in self._diff("-z", "--no-renames", "--numstat").split(b"\0")[:-1]]
        # Changed lines by path; None where git takes the file for a binary one.
        self.lines = {path: None if added == b"-" else int(added) + int(removed) for added, removed, path in rows}

    def _diff(self, *options: str, paths: Sequence[bytes] = ()) -> bytes:
        arguments = *_DIFF, *options, self.old, self.new, "--", *map(os.fsdecode, paths)
        return read.read(self.top, *arguments, variables=self.variables)

    def patch(self, paths: Sequence[bytes] = ()) -> tuple[bytes, list[bytes]]:
        """The patch of these paths or of all, and the files whose content it cannot show.

        An attribute or a single NUL makes git call a file binary, and the change itself can supply either.
        """
        patch, unshown = self._diff("-p", "-M", "-U8", paths=paths), []
        for path in (path for path in paths or self.lines if self.lines[path] is None):
            if self._is_text(path):
                patch += self._diff("-p", "--text", paths=[path]).replace(b"\0", b"\\0")
            else:
                unshown.append(path)
        return patch, unshown

    def _is_text(self, path: bytes) -> bool:
        name = f"{self.new}:{os.fsdecode(path)}"
        with contextlib.suppress(CtgError, UnicodeDecodeError):
            size = int(read.read(self.top, "cat-file", "-s", name, variables=self.variables))
            return size <= _MAX_DISGUISED_BYTES and bool(
                read.read(self.top, "cat-file", "blob", name, variables=self.variables).decode()
            )
        return False
