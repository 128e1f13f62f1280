"""What this process's standard streams are connected to."""

import os
import stat


def pipe_inode(descriptor: int) -> int:
    found = os.fstat(descriptor)
    return found.st_ino if stat.S_ISFIFO(found.st_mode) else 0


def outputs_are_one() -> bool:
    return os.path.sameopenfile(1, 2)


def output_goes_to_a_file() -> bool:
    return any(stat.S_ISREG(os.fstat(descriptor).st_mode) for descriptor in (1, 2))
