"""The Linux calls that the standard library lacks: prctl, inotify and Landlock."""

import contextlib
import ctypes
import os
import stat
import struct
import sys

_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 15, 36, 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_CHANGE_DIRECTORY = sum(1 << bit for bit in range(4, 14))  # remove, make and refer
# Before version 3, Landlock cannot deny truncation.
MIN_LANDLOCK_ABI = 3


def _call(function: str, *arguments: int | bytes | None) -> int:
    widened = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    result: int = getattr(_libc, function)(*widened)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def can_reap() -> bool:
    """Whether a subreaper can list its children here."""
    return os.path.exists("/proc/thread-self/children")


def become_subreaper() -> None:
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def set_process_name(name: bytes) -> None:
    if sys.platform == "linux":
        _call("prctl", _PR_SET_NAME, name, 0, 0, 0)


def open_inotify() -> int:
    if sys.platform != "linux":
        raise OSError("there is no inotify here")
    return _call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)


def add_watch(inotify: int, path: bytes, mask: int) -> int:
    return _call("inotify_add_watch", inotify, path, mask)


def landlock_abi() -> int:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return _call("syscall", _CREATE_RULESET, None, 0, 1)
    return 0


def contains(outer: str, inner: str) -> bool:
    return inner == outer or inner.startswith(outer.rstrip("/") + "/")


def deny_writes(protected: list[str], scratch: str) -> None:
    """Make the protected trees read-only to this process and its descendants.

    Landlock can only grant, and a grant covers a whole tree. So this grants everything that lies beside the way from
    `/` down to the protected trees. The directories on that way take no new entries.
    """
    everything = _WRITE_FILE | _TRUNCATE | _CHANGE_DIRECTORY
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("Q", everything), 8, 0)
    pending = ["/", scratch]
    while pending:
        path = pending.pop()
        # An entry that vanishes or cannot be opened simply gets no grant.
        with contextlib.suppress(OSError):
            if path in protected:
                continue
            if any(contains(path, tree) for tree in protected):
                pending += [os.path.join(path, name) for name in os.listdir(path)]
                continue
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                found = os.fstat(descriptor)
                is_directory = stat.S_ISDIR(found.st_mode)
                # A grant follows the inode, and another name of this one may be in a protected tree.
                if is_directory or found.st_nlink == 1:
                    rights = everything if is_directory else _WRITE_FILE | _TRUNCATE
                    _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
            finally:
                os.close(descriptor)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
