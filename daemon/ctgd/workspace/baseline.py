"""The source as it was when some work began, kept on disk so that the comparison survives a crash."""

import base64
import contextlib
import json
import os
from collections.abc import Sequence
from typing import NamedTuple

import anyio

from ctgd.workspace import globs
from ctgd.workspace.fingerprint import Fingerprints, Snapshot

_FILE = "baseline"
_SETTLE_PAUSES_SECONDS = (0.03, 0.1, 2.0)


class Baseline(NamedTuple):
    fingerprint: str
    files: dict[bytes, tuple[bytes, bytes]]  # stamp and content by path
    directories: dict[bytes, tuple[int, int]]  # mtime and ctime by path

    @classmethod
    def of(cls, snapshot: Snapshot, top: str) -> "Baseline":
        files = snapshot.files()
        return cls(snapshot.fingerprint, files, _directory_times(top, files))

    def save(self, directory: str) -> None:
        files = {os.fsdecode(path): [base64.b64encode(v).decode() for v in both] for path, both in self.files.items()}
        directories = {os.fsdecode(path): times for path, times in self.directories.items()}
        path = os.path.join(directory, _FILE)
        with open(f"{path}.new", "w") as file:
            file.write(json.dumps([self.fingerprint, files, directories]))
        os.replace(f"{path}.new", path)

    @classmethod
    def load(cls, directory: str) -> "Baseline | None":
        try:
            with open(os.path.join(directory, _FILE)) as file:
                fingerprint, files, directories = json.load(file)
        except (OSError, ValueError):
            return None
        return cls(
            fingerprint,
            {os.fsencode(path): (base64.b64decode(a), base64.b64decode(b)) for path, (a, b) in files.items()},
            {os.fsencode(path): (mtime, ctime) for path, (mtime, ctime) in directories.items()},
        )

    def differences(self, after: "Baseline") -> set[bytes]:
        """Paths whose content is not what it was."""
        absent = b"", b""
        paths = self.files.keys() | after.files.keys()
        return {path for path in paths if self.files.get(path, absent)[1] != after.files.get(path, absent)[1]}

    def touched_since(self, after: "Baseline", rewrites: Sequence[str]) -> set[bytes]:
        """Paths that were written, made, removed or moved. A rewrite with the same bytes is let through."""
        changed = set(self.files.keys() ^ after.files.keys())
        for path, (stamp, content) in self.files.items():
            new_stamp, new_content = after.files.get(path, (stamp, content))
            if content != new_content or (stamp != new_stamp and not globs.matches(os.fsdecode(path), rewrites)):
                changed.add(path)
        for path, (mtime, ctime) in self.directories.items():
            new_mtime, new_ctime = after.directories.get(path, (mtime, ctime))
            # Moving a directory away and back touches no file in it. Unlike a new entry, it sets only the ctime.
            if ctime != new_ctime != new_mtime and not globs.matches(os.fsdecode(path), rewrites):
                changed.add(path + b"/")
        return changed


def discard(directory: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.join(directory, _FILE))


async def settled_snapshot(fingerprints: Fingerprints, top: str) -> Snapshot:
    """A snapshot after which no write can go unseen. Source that never settles is changing, and fails anyway."""
    snapshot = await fingerprints.take(top)
    for pause in _SETTLE_PAUSES_SECONDS:
        if snapshot.settled:
            break
        await anyio.sleep(pause)
        snapshot = await fingerprints.take(top)
    return snapshot


def _directory_times(top: str, files: dict[bytes, tuple[bytes, bytes]]) -> dict[bytes, tuple[int, int]]:
    times = {}
    for path in {path.rpartition(b"/")[0] for path in files}:
        while path and path not in times:
            with contextlib.suppress(OSError):
                found = os.lstat(os.path.join(os.fsencode(top), path))
                times[path] = found.st_mtime_ns, found.st_ctime_ns
            path = path.rpartition(b"/")[0]
    return times
