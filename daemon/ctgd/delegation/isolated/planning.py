"""From an isolated request's document to its plan and its first record. It blocks, and creates nothing."""

import itertools
import os
import re
import unicodedata
from collections.abc import Container

from ctgapi.errors import INVALID, REFUSED, CtgError
from ctgapi.v1.requests_pb2 import QuickRequest, Request, RequestMode, Task, TaskKind
from ctgd.checks.draft import usual_checks
from ctgd.checks.project import load_project
from ctgd.delegation import forms
from ctgd.delegation.isolated.plan import Gate, IsolatedPlan, Judge, PlannedTask
from ctgd.delegation.isolated.suite import named_in
from ctgd.delegation.isolated.tables import PENDING
from ctgd.delegation.planning import Planner, at_field
from ctgd.git import state
from ctgd.git.layout import git_directories
from ctgd.workspace.checkout import Checkout

_FILLERS = {"a", "an", "and", "for", "in", "of", "on", "please", "the", "to", "with"}


def pinned_record(main: Checkout, request_id: str, goal: str) -> Request:
    """A record bound to the checkout's branch and its present commit."""
    if not (git := git_directories(main.path)):
        hint = "run `git init`, and make a first commit"
        raise CtgError(REFUSED, f"isolated work needs a git repository, and {main.path} is none", hint)
    now = state.state(main.path)
    if not now.head:
        raise CtgError(REFUSED, f"isolated work starts from a commit, and {main.path} has none", "make a first commit")
    if not now.branch:
        raise CtgError(REFUSED, "isolated work lands on a branch, and your checkout is on none", "switch to a branch")
    record = Request(
        id=request_id,
        mode=RequestMode.REQUEST_MODE_ISOLATED,
        goal=goal,
        checkout=os.fsencode(main.path),
        repository=os.fsencode(git.common),
        branch=os.fsencode(now.branch),
        base=now.head,
    )
    if now.changed:
        record.warnings.append("the work starts from your last commit, without your uncommitted changes")
    return record


def suite_of(main: Checkout) -> Gate | None:
    if named := named_in(load_project(main.path)):
        return named
    argv = usual_checks(main.path).get("test")
    return Gate(argv=argv) if argv else None


def no_suite(alternative: str = "") -> CtgError:
    hint = "name one as `suite` in .ctg.toml, which `ctg init` drafts" + alternative
    return CtgError(INVALID, "the project has no test suite that landed work could be held to", hint)


def plan_request(planner: Planner, form: forms.Isolated) -> tuple[IsolatedPlan, Request]:
    main = planner.checkout(form.repo)
    record = pinned_record(main, form.id, form.goal)
    suite = suite_of(main) if any(task.kind == "changeset" for task in form.tasks) else None
    if not suite and not form.final_checks and any(task.kind == "changeset" for task in form.tasks):
        raise no_suite(", or give `finalChecks`")

    def gate(command: forms.Command) -> Gate:
        return suite if suite and suite.argv == command.argv else Gate(argv=command.argv)

    def judge(judgment: forms.Judgment | None) -> Judge | None:
        assignment = judgment and planner.assign(judgment, False, main, program_may_appear=False)
        return Judge(assignment=assignment, criterion=judgment.criterion) if judgment and assignment else None

    tasks = {}
    for index, entry in enumerate(form.tasks):
        with at_field(f"tasks[{index}]"):
            # A command may need to write even to answer, and its worktree is thrown away.
            writes = entry.kind == "changeset" or entry.run is not None
            assignment = planner.assign(entry, writes, main, program_may_appear=True)
            tasks[entry.id] = PlannedTask(
                assignment=assignment,
                requirements=entry.requirements or "",
                deliverable=entry.deliverable or "",
                checks=list(map(gate, entry.checks or ())),
                judge=judge(entry.judgment),
            )
        record.tasks.append(
            Task(
                id=entry.id,
                name=entry.id,
                kind=TaskKind.Value(f"TASK_KIND_{entry.kind.upper()}"),
                status=PENDING,
                role=assignment.role.name if assignment.role else "",
                route=assignment.route(),
                writes=entry.kind == "changeset",
                checkout=record.checkout,
                depends_on=entry.depends_on,
                context_from=entry.context_from,
            )
        )
    finals = {gate.name: gate for gate in [*([suite] if suite else []), *map(gate, form.final_checks)]}
    with at_field("finalJudgment"):
        final_judge = judge(form.final_judgment)
    plan = IsolatedPlan(
        tasks=tasks,
        final_checks=list(finals.values()),
        final_judge=final_judge,
        guarded_suite=suite.argv if suite and not form.allow_suite_change else None,
        setup=load_project(main.path).setup,
        max_corrections=planner.settings.max_corrections,
    )
    record.final_gates[:], record.corrections_left = plan.final_gates, plan.max_corrections
    return plan, record


def unused(name: str, taken: Container[str]) -> str:
    return next(
        option for option in itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2))) if option not in taken
    )


def _slug(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text[:200]).encode("ascii", "ignore").decode().lower()
    words = [word[:16] for word in re.findall(r"[a-z0-9]+", plain) if word not in _FILLERS][:3]
    return "-".join(words if words and re.match(r"[a-z](?![0-9]+$)", "-".join(words)) else ["task", *words])


def quick_form(planner: Planner, quick: QuickRequest) -> forms.Form:
    """One changeset for each text, named after its first words, with the suite as its check."""
    main = planner.checkout(None)
    pinned_record(main, "", "")
    if not (suite := suite_of(main)):
        raise no_suite()
    tasks: dict[str, dict[str, object]] = {}
    for text in quick.tasks:
        name = unused(_slug(text), tasks)
        tasks[name] = {"id": name, "kind": "changeset", "role": quick.role or "implementer", "requirements": text}
        tasks[name] |= {
            "deliverable": "The change, committed.",
            "checks": [{"command": suite.argv[0], "args": suite.argv[1:]}],
        }
    goal = "; ".join(text.strip().partition("\n")[0][:200] for text in quick.tasks)
    return forms.validate_form(
        {"mode": "isolated", "id": next(iter(tasks), "task"), "goal": goal, "tasks": list(tasks.values())}
    )
