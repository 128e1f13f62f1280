"""The change that a final review is about, saved as a patch. It blocks, and writes nothing in the repository."""

import hashlib
import os
import tempfile
from pathlib import Path

from ctgapi.errors import REFUSED, CtgError, wire_text
from ctgd.delivery.state import Binding, Capture, Delivery
from ctgd.git import read
from ctgd.git.layout import git_directories
from ctgd.git.patches import Difference
from ctgd.workspace.working_tree import working_tree

MAX_PATCH_BYTES = 8 << 20


def _patch(delivery: Delivery) -> tuple[bytes, str]:
    """From where the work began, so that commits made since are shown too."""
    top = delivery.checkout
    if not git_directories(top):
        return b"", "this is no git repository, so there is no diff; read the artifacts themselves"
    base, limitations = read.resolve(top, delivery.base) if delivery.base else read.empty_tree(top), []
    if not base:
        base = read.head(top) or read.empty_tree(top)
        limitations.append("the commit that the work began from is gone, so the diff is against HEAD")
    with tempfile.TemporaryDirectory(prefix="ctg-diff-") as scratch:
        difference = Difference(top, base, *working_tree(top, scratch))
        too_long = sum(filter(None, difference.lines.values())) > MAX_PATCH_BYTES // 2
        patch, unshown = (b"", []) if too_long else difference.patch()
    if too_long or len(patch) > MAX_PATCH_BYTES:
        hint = "have git ignore generated files, or deliver the work in parts"
        raise CtgError(REFUSED, f"the diff is larger than {MAX_PATCH_BYTES >> 20} MiB", hint)
    if unshown:
        limitations.append(f"binary files are not shown: {', '.join(map(os.fsdecode, unshown[:20]))}")
    return patch, wire_text("; ".join(limitations))


def capture(delivery: Delivery, binding: Binding, capture_id: str, directory: str) -> Capture:
    patch, limitation = _patch(delivery)
    sha256 = hashlib.sha256(patch).hexdigest()
    # Named by content, so capturing the same change again takes no more room.
    path = Path(directory, delivery.id, f"{sha256[:16]}.patch")
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with open(path.with_suffix(".new"), "wb") as file:
        file.write(patch)
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".new").replace(path)
    return Capture(id=capture_id, binding=binding, path=str(path), sha256=sha256, limitation=limitation)


def saved_patch(captured: Capture) -> bytes:
    path = Path(captured.path)
    if not path.is_file() or hashlib.sha256(patch := path.read_bytes()).hexdigest() != captured.sha256:
        raise CtgError(REFUSED, f"the captured diff {path} was changed or removed", "run `ctg plan diff`")
    return patch
