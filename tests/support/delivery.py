"""Plans that pass validation, and a driver that takes them through the gate."""

import json

from support.world import write

FINISH = {"status": "verified", "review": "Done", "launch": "Run it", "limitations": []}
BLOCKED = FINISH | {"status": "blocked", "limitations": ["The server is down"]}


def check(name, script, kind="test"):
    return {"id": name, "kind": kind, "argv": ["sh", "-c", script], "timeoutSeconds": 60}


def design(criteria):
    component = {"id": "app", "layer": "core", "responsibility": "All of it", "excludes": ["Storage"]}
    scenarios = [
        {"id": f"{kind}{number}", "requirement": text, "kind": kind, "path": ["app"], "checks": checks}
        | {"input": "Some", "expected": "Other", "assertion": "They differ"}
        for number, (text, checks) in enumerate(criteria.items())
        for kind in ("positive", "failure")
    ]
    component |= {"externalDependencies": [], "requirements": list(criteria)}
    return {"components": [component], "ports": [], "scenarios": scenarios, "risks": []}


def acceptance(criteria):
    """The keys of a plan that go with these checks by requirement."""
    listed = [{"requirement": text, "checks": checks} for text, checks in criteria.items()]
    return {"acceptance": listed, "design": design(criteria)}


def plan(criteria=None, **fields):
    base = {"goal": "Make it work", "assumptions": [], "artifacts": ["."], "steps": ["Build it"]}
    base["checks"] = [check("unit", "! grep -q broken a.txt")]
    return base | acceptance(criteria or {"It works": ["unit"]}) | fields


def design_review(capture_id, scenarios, **fields):
    walkthroughs = [{"scenario": name, "trace": "Through app", "assertion": "It holds"} for name in scenarios]
    form = {"captureId": capture_id, "challenges": ["Is it enough?"], "walkthroughs": walkthroughs}
    return form | {"findings": [], "limitations": []} | fields


def final_review(capture_id, criteria, **fields):
    coverage = [{"requirement": text, "assertions": "Its test"} for text in criteria]
    return {
        "captureId": capture_id,
        "coverage": coverage,
        "probes": ["Empty input"],
        "findings": [],
        "limitations": [],
    } | fields


class Driver:
    """Through the Python API; `CliDriver` does the same through `ctg`."""

    def __init__(self, world):
        self.world = world

    def act(self, action, document=b"", **fields):
        return self.world.client.plan(action, document, **fields)

    def inspect(self):
        self.act("validate")
        reply = self.act("inspect")
        return reply.delivery.capture_id, json.loads(reply.plan_json)

    def diff(self):
        view = self.act("diff").delivery
        return view.capture_id, view.criteria

    def progress(self, step, status="done"):
        self.act("progress", step=step, step_status=status)

    def check(self, *names):
        return {result.name: result.passed for result in self.world.client.check(names or ["all"])}

    def revise(self, patch):
        self.act("revise", patch, words="Something turned up")

    def design_form(self, **fields):
        capture_id, captured = self.inspect()
        return design_review(capture_id, [scenario["id"] for scenario in captured["design"]["scenarios"]], **fields)

    def approve(self, document=None, **review):
        if document:
            self.act("new", document)
        self.act("design-review", self.design_form(**review))
        self.act("approve")
        return self

    def review(self, **fields):
        self.act("final-review", final_review(*self.diff(), **fields))

    def complete(self):
        """Everything short of the finish."""
        self.check()
        for step in self.view().steps:
            self.progress(step.id)
        self.review()
        return self

    def edit(self, **files):
        write(self.world.repo, {name.replace("_", "."): text for name, text in files.items()})

    def view(self):
        return self.world.client.delivery()

    def status(self):
        return self.world.json("status")["delivery"]

    def refused(self, *arguments, document=None, status=1):
        text = None if document is None else json.dumps(document)
        return self.world.ctg(*arguments, *["-"] * (text is not None), input=text, status=status).stderr


class CliDriver(Driver):
    def act(self, action, document=b"", words=""):
        arguments = ["-"] * bool(document) + ["--reason", words] * bool(words)
        return self.world.json("plan", action, *arguments, input=json.dumps(document) if document else None)

    def inspect(self):
        self.act("validate")
        reply = self.act("inspect")
        return reply["captureId"], reply["plan"]

    def diff(self):
        reply = self.act("diff")
        return reply["captureId"], reply["criteria"]

    def progress(self, step, status="done"):
        self.world.ctg("plan", "progress", step, status)

    def check(self, *names):
        return {c["name"]: c["passed"] for c in self.world.json("check", *names or ["all"], status=None)["checks"]}
