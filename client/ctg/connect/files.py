"""Applying edits, all or none, with a receipt by which an untouched file gets its very bytes back."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ctg.connect.edits import Edit
from ctgapi.errors import INVALID, CtgError


def _read(path: Path) -> str | None:
    return path.read_bytes().decode() if path.exists() else None


def _write(path: Path, text: str | None) -> None:
    """Through a link, as to a dotfiles repository, and never half."""
    if text is None:
        return path.unlink(missing_ok=True)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.ctg-new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(text.encode())
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)
    return None


def _digest(text: str | None) -> str:
    return hashlib.sha256((text or "").encode()).hexdigest()


def change(edits: Sequence[Edit], remove: bool, receipts: Path) -> list[Edit]:
    """Returns the edits that changed a file."""
    planned: list[tuple[Edit, str | None, Path, dict[str, Any]]] = []
    for edit in edits:
        receipt_path = receipts / _digest(str(edit.path))[:32]
        try:
            old, receipt = _read(edit.path), json.loads(_read(receipt_path) or "{}")
            untouched = old is not None and receipt.get("written") == _digest(old)
            without = receipt["before"] if untouched else edit.remove(old) if old is not None else None
            new = without if remove else edit.apply(old)
        except (ValueError, TypeError, AttributeError) as error:
            why = str(error) if isinstance(error, ValueError) else "a section of it has an unexpected type"
            raise CtgError(INVALID, f"cannot edit {edit.path}: {why}", "mend that file; nothing was changed") from None
        made = receipt.get("made") or [str(parent) for parent in edit.path.parents if not parent.exists()]
        if new != old:
            planned.append((edit, new, receipt_path, {"before": without, "written": _digest(new), "made": made}))
    for edit, new, receipt_path, receipt in planned:
        if not remove:
            _write(receipt_path, json.dumps(receipt))
        _write(edit.path, new)
    if remove:
        for _, _, receipt_path, _ in planned:
            receipt_path.unlink(missing_ok=True)
        for directory in sorted({path for *_, receipt in planned for path in receipt["made"]}, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(directory)
    return [edit for edit, *_ in planned]
