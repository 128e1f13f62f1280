"""A checkout's working files as a git tree, without writing in its repository. It blocks."""

import os
from collections.abc import Iterable, Mapping, Sequence

from ctgd.git import read
from ctgd.git.layout import git_directories
from ctgd.workspace import sources


def working_tree(top: str, scratch: str, also: Iterable[bytes] = ()) -> tuple[str, Mapping[str, str]]:
    """The tree, and the variables with which git finds it in `scratch`. `also` names files to take even if ignored."""
    git = git_directories(top)
    assert git
    variables = {"GIT_INDEX_FILE": os.path.join(scratch, "index"), "GIT_OBJECT_DIRECTORY": scratch}
    os.mkdir(os.path.join(scratch, "info"))
    with open(os.path.join(scratch, "info", "alternates"), "wb") as alternates:
        alternates.write(os.fsencode(os.path.join(git.common, "objects")))

    def update(*options: str, records: Sequence[bytes]) -> None:
        stdin = b"".join(record + b"\0" for record in records)
        read.read(top, "-c", "core.splitIndex=false", "update-index", "-z", *options, stdin=stdin, variables=variables)

    def is_file(path: bytes) -> bool:
        whole = os.path.join(os.fsencode(top), path)
        return os.path.isfile(whole) or os.path.islink(whole)

    entries = read.read(top, "ls-files", "-z", "--stage", "-t").split(b"\0")[:-1]
    # Entries come in without their stat data and their flags, so every file is really read.
    update("--index-info", records=[entry[2:] for entry in entries])
    sparse = {entry.partition(b"\t")[2] for entry in entries if entry.startswith(b"S")}
    listed = (path for path in sources.listing(top).split(b"\0")[:-1] if not path.endswith(b"/"))
    present = [path for path in listed if path not in sparse or os.path.lexists(os.path.join(os.fsencode(top), path))]
    update("--add", "--remove", "--replace", "--stdin", records=sorted({*present, *filter(is_file, also)}))
    return read.read(top, "write-tree", "--missing-ok", variables=variables).decode().strip(), variables
