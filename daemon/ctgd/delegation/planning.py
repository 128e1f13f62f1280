"""From a request's document to its plan: every check that can be made before anything starts. It blocks."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

from ctgapi import MAX_DOCUMENT_BYTES
from ctgapi.errors import INVALID, REFUSED, CtgError
from ctgapi.v1.requests_pb2 import QuickRequest, Request, RequestMode, RequestStatus, Task, TaskStatus
from ctgd.agents import routing
from ctgd.agents.adapter import EDIT_TOOLS
from ctgd.agents.roles import Catalog
from ctgd.agents.routing import Assignment
from ctgd.delegation import forms
from ctgd.delegation.direct import DirectPlan, PlannedTask
from ctgd.git.layout import git_directories
from ctgd.keeper.linux import contains
from ctgd.panes.caller import Caller, require_program
from ctgd.worker_config import WorkerSettings
from ctgd.workspace.checkout import Checkout, locate


@contextlib.contextmanager
def at_field(place: str) -> Iterator[None]:
    """Say where in the request an error belongs."""
    try:
        yield
    except CtgError as error:
        raise CtgError(
            error.kind, f"{place}: {error.message}" if place else error.message, error.hint, error.details
        ) from None


@dataclass
class Planner:
    caller: Caller
    settings: WorkerSettings
    catalog: Catalog

    def quick_form(self, quick: QuickRequest) -> forms.Form:
        """With neither a role nor an access named, nothing is changed."""
        role = self.catalog.find(quick.role or ("implementer" if quick.access == "write" else "scout"))
        access = quick.access or ("write" if {tool.lower() for tool in role.tools} & set(EDIT_TOOLS) else "read")
        if sum(len(task.encode()) for task in quick.tasks) > MAX_DOCUMENT_BYTES:
            raise CtgError(INVALID, f"the tasks are larger than {MAX_DOCUMENT_BYTES >> 10} KiB", "shorten them")
        return forms.validate_form({"tasks": [{"role": role.name, "access": access, "task": t} for t in quick.tasks]})

    def checkout(self, repo: str | None) -> Checkout:
        if repo is None:
            return self.caller.require_checkout()
        top = os.path.realpath(os.path.join(self.caller.directory, repo))
        if not contains(self.caller.directory, top) or not git_directories(top) or not (found := locate(top, "")):
            hint = "give the path of a repository's top level, relative to the current directory"
            raise CtgError(
                INVALID, f"repo: `{repo}` is not the top of a repository inside {self.caller.directory}", hint
            )
        return found

    def assign(self, who: forms.Performer, writes: bool, checkout: Checkout, program_may_appear: bool) -> Assignment:
        environment = self.caller.environment
        if who.run:
            if not (program_may_appear and "/" in who.run.command):
                require_program(who.run.command, checkout.path, environment)
            return Assignment(program=who.run.argv, writes=writes, limits=self.settings.limits)
        with at_field("role"):
            role = self.catalog.find(str(who.role))
        return routing.assign(
            role, writes, self.settings, checkout.path, environment, who.model_class, who.agent, who.model
        )

    def direct(self, form: forms.Direct) -> tuple[DirectPlan, Request, list[forms.Entry]]:
        match form:
            case forms.Parallel():
                field, entries = "tasks", form.tasks
            case forms.Chain():
                field, entries = "chain", form.chain
            case _:
                field, entries = "", [form]
        tasks = []
        for index, entry in enumerate(entries):
            with at_field(f"{field}[{index}]" if field else ""):
                checkout = self.checkout(entry.repo or form.repo)
                assignment = self.assign(entry, entry.access == "write", checkout, program_may_appear=index > 0)
            tasks.append(
                PlannedTask(assignment=assignment, checkout=checkout, text=entry.task or "", paths=entry.paths or [])
            )
        plan = DirectPlan(tasks=tasks, chained=field == "chain")
        names = [
            entry.name or name_from(entry.task or " ".join(entry.run.argv if entry.run else ())) for entry in entries
        ]
        return plan, self.record(plan, names), entries

    def record(self, plan: DirectPlan, names: list[str]) -> Request:
        """The request as it will be saved, less its ids."""
        parent = self.caller.pane
        if parent and parent.read_only_paths and plan.held_checkouts:
            message = f"{parent.id} ({parent.name}) has read access, and cannot start anything with more"
            raise CtgError(REFUSED, message, "delegate from outside that pane")
        plan.inside = tuple(parent.hold_ids) if parent else ()
        record = Request(
            mode=RequestMode.REQUEST_MODE_DIRECT,
            status=RequestStatus.REQUEST_STATUS_PENDING,
            checkout=os.fsencode(self.caller.checkout.path if self.caller.checkout else self.caller.directory),
            exclusive=bool(plan.held_checkouts),
        )
        for name, planned in zip(names, plan.tasks, strict=True):
            assignment = planned.assignment
            record.tasks.append(
                Task(
                    name=name,
                    status=TaskStatus.TASK_STATUS_PENDING,
                    role=assignment.role.name if assignment.role else "",
                    route=assignment.route(),
                    writes=assignment.writes,
                    checkout=os.fsencode(planned.checkout.path),
                )
            )
            if not assignment.writes and assignment.confinement == "none":
                record.warnings.append(
                    f"nothing here can keep `{name}` from writing, so the request holds the checkout"
                )
        return record


def name_from(text: str) -> str:
    words = " ".join("".join(c if c.isprintable() else " " for c in text[:200]).split())
    return words if len(words) <= forms.MAX_NAME_LENGTH else words[: forms.MAX_NAME_LENGTH - 1] + "…"
