"""Which checks a caller means, as they are defined for its checkout."""

import hashlib
import json
import os
import shlex
from dataclasses import dataclass

from ctgapi.errors import INVALID, NOT_FOUND, CtgError, wire_text
from ctgapi.v1.checks_pb2 import Check, StartChecksRequest
from ctgd.checks.project import DEFAULT_TIMEOUT_SECONDS, CheckDefinition, load_project
from ctgd.documents import MAX_SECONDS, suggestion
from ctgd.panes.caller import Caller
from ctgd.panes.plan import MAX_NAME_LENGTH, PANE_ID
from ctgd.workspace.checkout import PROJECT_FILE, Checkout


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass
class Wanted:
    """A check as defined for one checkout."""

    name: str
    argv: list[str]
    checkout: Checkout
    directory: str
    timeout_seconds: float
    rewrites: list[str]
    ad_hoc: bool
    on_copy: bool = False
    # For a check of a delivery's plan: what the gate admitted it as, and a run that may stand in for it.
    ticket: str = ""
    fresh_run: str = ""

    @classmethod
    def named(cls, name: str, definition: CheckDefinition, checkout: Checkout) -> "Wanted":
        return cls(
            name,
            definition.argv,
            checkout,
            checkout.path,
            definition.timeout,
            definition.rewrites,
            False,
            definition.on_copy,
        )

    @classmethod
    def command(cls, argv: list[str], checkout: Checkout, directory: str) -> "Wanted":
        name = wire_text(shlex.join(argv))[:MAX_NAME_LENGTH]
        name = f"'{name}'" if PANE_ID.fullmatch(name) else name
        return cls(name, argv, checkout, directory, DEFAULT_TIMEOUT_SECONDS, [], True)

    @property
    def timeout_limit(self) -> float:
        """A command has no definition to fall short of."""
        return MAX_SECONDS if self.ad_hoc else self.timeout_seconds

    def unfinished(self, check_id: str = "") -> Check:
        place = os.path.relpath(self.directory, self.checkout.path)
        return Check(
            id=check_id,
            name=self.name,
            checkout=os.fsencode(self.checkout.path),
            definition_digest=digest(self.argv, place, float(self.timeout_seconds), self.rewrites),
            ad_hoc=self.ad_hoc,
        )


def redefined(check: Check, checkout: Checkout) -> bool:
    if check.ad_hoc:
        return False
    definition = load_project(checkout.path).checks.get(check.name)
    current = definition and Wanted.named(check.name, definition, checkout).unfinished()
    return not current or current.definition_digest != check.definition_digest


def select(request: StartChecksRequest, caller: Caller) -> list[Wanted]:
    checkout = caller.require_checkout()
    if request.argv and request.names:
        raise CtgError(INVALID, "both check names and a command were given", "give one or the other")
    if request.argv:
        return [Wanted.command(list(map(os.fsdecode, request.argv)), checkout, caller.directory)]
    defined = load_project(checkout.path).checks
    if not defined:
        hint = f"run `ctg init` to draft {PROJECT_FILE}, or give a command: `ctg check -- make test`"
        raise CtgError(NOT_FOUND, f"{checkout.path} defines no checks", hint)
    for name in request.names:
        if name not in defined:
            hint = f"name a check of {PROJECT_FILE}, or put a command after `--`"
            raise CtgError(NOT_FOUND, f"there is no check `{name[:60]}`; {suggestion(name, defined)}", hint)
    return [Wanted.named(name, defined[name], checkout) for name in dict.fromkeys(request.names or defined)]
