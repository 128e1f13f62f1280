"""The fingerprint: a SHA-256 over the path, type, executable bit and bytes of every source file.

A file is read again only when its *stamp* (inode, size, mode, mtime, ctime) has changed. No program can set a ctime,
so an edit shows even if it is undone. But the kernel's clock ticks coarsely, and a second write within one tick
leaves the stamp as it was. A stamp is therefore trusted only if it was already older than a tick when it was read.
"""

import hashlib
import os
import stat
import struct
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import anyio

from ctgapi.errors import NOT_FOUND, CtgError
from ctgd.git.layout import git_directories
from ctgd.keeper.linux import contains
from ctgd.workspace import sources

STAMP = struct.Struct("<QqIdq")
_TICK_NS = 25_000_000
_WHOLE_SECOND_TICK_NS = 2_100_000_000
# Bounds the cache of checkouts other than the latest one. A file costs about 300 bytes.
_CACHED_FILES = 200_000


@dataclass
class Snapshot:
    """One reading of a directory. Lists run in parallel, sorted by path; a missing file has an empty stamp."""

    listing: bytes = b""
    paths: list[bytes] = field(default_factory=list)
    stamps: list[bytes] = field(default_factory=list)
    contents: list[bytes] = field(default_factory=list)
    # Paths whose stamp was too recent to trust.
    recent: set[bytes] = field(default_factory=set)
    directories: list[bytes] = field(default_factory=list)
    files_digest: bytes = b""
    inner: dict[bytes, "Snapshot"] = field(default_factory=dict)
    fingerprint: str = ""

    def files(self, prefix: bytes = b"") -> dict[bytes, tuple[bytes, bytes]]:
        """The stamp and the content digest of every file, nested repositories included."""
        found = {
            prefix + path: (stamp, content)
            for path, stamp, content in zip(self.paths, self.stamps, self.contents, strict=True)
            if content
        }
        for path, snapshot in self.inner.items():
            found |= snapshot.files(prefix + path + b"/")
        return found

    @property
    def file_count(self) -> int:
        return len(self.contents) - self.contents.count(b"") + sum(inner.file_count for inner in self.inner.values())

    @property
    def settled(self) -> bool:
        """Any later write is sure to change a stamp."""
        return not self.recent and all(inner.settled for inner in self.inner.values())


class Fingerprints:
    def __init__(self, state_directory: str) -> None:
        self._state_directory = state_directory
        self._latest: OrderedDict[str, tuple[Snapshot, int]] = OrderedDict()
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def take(self, top: str) -> Snapshot:
        lock = self._locks.setdefault(top, anyio.Lock())
        async with lock:
            earlier, _ = self._latest.get(top, (Snapshot(), 0))
            snapshot = await anyio.to_thread.run_sync(scan, top, earlier, self._state_directory, abandon_on_cancel=True)
            self._latest[top] = snapshot, snapshot.file_count + 100
            self._latest.move_to_end(top)
            while len(self._latest) > 1 and sum(size for _, size in self._latest.values()) > _CACHED_FILES:
                self._latest.popitem(last=False)
            return snapshot


def scan(top: str, earlier: Snapshot, excluded: str = "") -> Snapshot:
    began_ns = time.time_ns()
    try:
        directory = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise CtgError(NOT_FOUND, f"cannot read {top}: {error.strerror}", "see whether it still exists") from None
    try:
        with ThreadPoolExecutor(1) as pool:
            # The list of files rarely changes, so stamp the old one while git makes the new one.
            listed = pool.submit(sources.listing, top)
            snapshot = Snapshot(paths=earlier.paths, stamps=_stamps(earlier.paths, directory))
            snapshot.listing = listed.result()
        if snapshot.listing != earlier.listing:
            snapshot.paths = _paths(snapshot.listing, top, excluded)
            snapshot.stamps = _stamps(snapshot.paths, directory)
        if (
            earlier.files_digest
            and not earlier.recent
            and (snapshot.paths, snapshot.stamps)
            == (
                earlier.paths,
                earlier.stamps,
            )
        ):
            snapshot.contents, snapshot.directories = earlier.contents, earlier.directories
            snapshot.files_digest = earlier.files_digest
        else:
            _hash_files(snapshot, earlier, directory, began_ns)
    finally:
        os.close(directory)
    digest = hashlib.sha256(snapshot.files_digest)
    for path in snapshot.directories:
        inner_top = os.path.join(top, os.fsdecode(path))
        git = git_directories(inner_top)
        # A linked worktree is a checkout of its own.
        if (git and git.linked) or not os.access(inner_top, os.R_OK | os.X_OK):
            continue
        inner = snapshot.inner[path] = scan(inner_top, earlier.inner.get(path, Snapshot()), excluded)
        if inner.file_count:
            digest.update(path + b"\0" + inner.fingerprint.encode())
    snapshot.fingerprint = digest.hexdigest()
    return snapshot


def _paths(listing: bytes, top: str, excluded: str) -> list[bytes]:
    paths = sorted(set(listing.replace(b"/\0", b"\0").split(b"\0")[:-1]))
    if excluded and contains(top, excluded):
        prefix = os.fsencode(os.path.relpath(excluded, top)) + b"/"
        return [path for path in paths if not path.startswith(prefix)]
    return paths


def _stamps(paths: list[bytes], directory: int) -> list[bytes]:
    stamps: list[bytes] = []
    append, pack, lstat = stamps.append, STAMP.pack, os.lstat
    for path in paths:
        try:
            found = lstat(path, dir_fd=directory)
            append(pack(found.st_ino, found.st_size, found.st_mode, found.st_mtime, found.st_ctime_ns))
        except OSError:
            append(b"")
    return stamps


def _hash_files(snapshot: Snapshot, earlier: Snapshot, directory: int, began_ns: int) -> None:
    known = dict(zip(earlier.paths, zip(earlier.stamps, earlier.contents, strict=True), strict=True))
    for path in earlier.recent.union(earlier.directories):
        del known[path]
    for path, stamp in zip(snapshot.paths, snapshot.stamps, strict=True):
        known_stamp, content = known.get(path, (b"", b""))
        if stamp != known_stamp:
            content = b""
            if stamp:
                _, _, mode, _, ctime_ns = STAMP.unpack(stamp)
                if stat.S_ISDIR(mode):
                    snapshot.directories.append(path)
                else:
                    content = _content(path, mode, stamp, directory)
                    if ctime_ns > began_ns - (_TICK_NS if ctime_ns % 10**9 else _WHOLE_SECOND_TICK_NS):
                        snapshot.recent.add(path)
        snapshot.contents.append(content)
    entries = [
        path + b"\0" + content for path, content in zip(snapshot.paths, snapshot.contents, strict=True) if content
    ]
    snapshot.files_digest = hashlib.sha256(b"".join(entries)).digest()


def _content(path: bytes, mode: int, stamp: bytes, directory: int) -> bytes:
    """One letter for the type, and a SHA-256."""
    try:
        if stat.S_ISLNK(mode):
            return b"l" + hashlib.sha256(os.readlink(path, dir_fd=directory)).digest()
        if not stat.S_ISREG(mode):
            return b"s" + bytes(32)
        # It may have become a FIFO or a link since it was stamped.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=directory)
        try:
            digest = hashlib.sha256()
            while block := os.read(descriptor, 1 << 18):
                digest.update(block)
        finally:
            os.close(descriptor)
        return (b"x" if mode & stat.S_IXUSR else b"f") + digest.digest()
    except OSError:
        # The bytes are out of reach, but any change to them changes the stamp.
        return b"?" + hashlib.sha256(stamp).digest()
