"""Runs inside a project's own Python, of any version from 3.7 on: imports from another checkout go to a worktree.

ctgd copies this file, with a call of `install` at its end. It never imports it.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Redirect:
    """Asks the other finders, and corrects an answer that lies in another checkout."""

    def __init__(self, others: list[str], worktree: str) -> None:
        self.others, self.worktree = [os.path.join(other, "") for other in others], os.path.join(worktree, "")
        self.prefix = os.path.join(os.path.realpath(sys.base_prefix), "")

    def moved(self, path: str) -> str:
        real = os.path.join(os.path.realpath(path), "")
        other = next((other for other in self.others if real.startswith(other)), None)
        if other is None or real.startswith((self.worktree, os.path.dirname(__file__))):
            return path
        # A checkout can contain a virtualenv, or a whole Python.
        if "/site-packages/" in real[len(other) - 1 :] or (
            self.prefix.startswith(other) and real.startswith(self.prefix)
        ):
            return path
        return (self.worktree + real[len(other) :]).rstrip("/")

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        finders = [finder for finder in sys.meta_path if type(finder).__name__ != "Redirect"]
        specs = (finder.find_spec(name, path, target) for finder in finders if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec is None:
            return None
        if not spec.has_location:
            places = list(spec.submodule_search_locations or ())
            if places != [self.moved(place) for place in places]:
                spec.submodule_search_locations = [self.moved(place) for place in places]
            return spec
        origin = self.moved(spec.origin)
        if origin == spec.origin:
            return spec
        if not os.path.exists(origin):
            raise ModuleNotFoundError(f"No module named {name!r} in the worktree", name=name)
        import importlib.util

        return importlib.util.spec_from_file_location(name, origin)


def install(others: list[str], worktree: str) -> None:
    redirect = Redirect(others, worktree)
    sys.path[:] = [redirect.moved(entry) if entry else entry for entry in sys.path]
    if not any(type(finder).__name__ == "Redirect" for finder in sys.meta_path):
        sys.meta_path.insert(0, redirect)
    if __name__ == "sitecustomize":
        _run_the_hidden_sitecustomize()


def _run_the_hidden_sitecustomize() -> None:
    from importlib.machinery import PathFinder

    here = os.path.dirname(__file__)
    later = sys.path[sys.path.index(here) + 1 :] if here in sys.path else []
    spec: Any = PathFinder.find_spec("sitecustomize", later)
    if spec:
        import importlib.util

        spec.loader.exec_module(importlib.util.module_from_spec(spec))
