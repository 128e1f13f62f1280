"""Which files of a checkout are source."""

import fnmatch
import os
import re
from collections.abc import Iterator

from ctgd.git import read
from ctgd.git.layout import git_directories

# Tools write these as a side effect of running. They are source only where git tracks them.
CACHES = (
    "__pycache__",
    "*.pyc",
    "*.egg-info",
    ".coverage",
    ".coverage.*",
    ".hypothesis",
    ".mypy_cache",
    ".nox",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".venv",
    "node_modules",
    ".eslintcache",
    ".nyc_output",
    ".parcel-cache",
    ".turbo",
    ".gradle",
    ".DS_Store",
)
is_cache = re.compile(os.fsencode("|".join(map(fnmatch.translate, CACHES)))).match


def listing(top: str) -> bytes:
    """Relative paths, each ended by NUL. An entry that is a directory has a listing of its own."""
    if git_directories(top):
        return read.list_files(top, CACHES)
    return b"".join(path + b"\0" for path in _walk(os.fsencode(top)))


def _walk(top: bytes) -> Iterator[bytes]:
    pending = [b""]
    while pending:
        prefix = pending.pop()
        try:
            with os.scandir(os.path.join(top, prefix)) as found:
                entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in found}
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        if prefix and b".git" in entries and git_directories(os.fsdecode(os.path.join(top, prefix))):
            yield prefix
            continue
        for name, is_directory in entries.items():
            if name == b".git" or is_cache(name):
                continue
            if is_directory:
                pending.append(prefix + name + b"/")
            else:
                yield prefix + name
