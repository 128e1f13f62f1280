"""Random operations, against a model that keeps its own account of what was run and when."""

import contextlib
import random

from ctgapi.errors import CtgError
from ctgapi.v1.delivery_pb2 import Phase
from ctgd.checks.project import CheckDefinition
from ctgd.delivery import forms, reviews, rules
from ctgd.delivery.standing import Standing
from ctgd.delivery.state import Capture, Facts, Run
from ctgd.delivery.structure import read_plan
from support.delivery import BLOCKED, FINISH, check, design_review, final_review, plan

CHECKS, REQUIREMENTS = ("a", "b"), ("First", "Second", "Third")


class Model:
    def __init__(self, seed):
        self.random, self.source, self.required, self.runs, self.in_flight = random.Random(seed), "s0", {}, [], []
        self.criteria, self.scripts = {"First": ["a"]}, dict.fromkeys(CHECKS, "true")
        self.delivery = rules.create("V1", "/", "", self.plan(self.criteria, self.scripts), Facts("", {}))
        # Its own clock, so that it does not rely on the revision numbers that it is testing.
        self.clock, self.set_at, self.log, self.reviewed = 0, {"First": 0}, [], None

    def plan(self, criteria, scripts):
        return read_plan(plan(criteria, checks=[check(*entry) for entry in scripts.items()]), {}, lambda _: False)

    def now(self):
        return Standing(self.delivery, Facts(self.source, self.required, self.runs))

    def edit(self):
        self.source = self.random.choice(["s0", "s1"])

    def require(self):
        self.required = {"own": CheckDefinition(argv=[self.random.choice("xy")])}

    def revise(self):
        criteria, scripts, choose = dict(self.criteria), dict(self.scripts), self.random.choice
        match choose(["map", "map", "script", "drop", "nothing"]):
            case "map":
                criteria[choose(REQUIREMENTS)] = choose([["a"], ["b"], ["a", "b"]])
            case "script":
                scripts[choose(CHECKS)] = choose(["true", ":"])
            case "drop" if len(criteria) > 1:
                criteria.popitem()
        rules.revise(self.now(), self.plan(criteria, scripts), "Because")
        assert criteria.keys() >= self.criteria.keys()
        self.set_at |= {text: self.clock for text in criteria if criteria[text] != self.criteria.get(text)}
        self.criteria, self.scripts, self.reviewed = criteria, scripts, None

    def approve(self):
        rules.validate(self.now())
        rules.inspect(self.now(), "c")
        form = design_review("c", [scenario.id for scenario in self.delivery.plan.design.scenarios])
        reviews.record(self.delivery, reviews.judge_design(self.now(), forms.DesignReview.model_validate(form)))
        rules.approve(self.now())

    def start_checks(self):
        rules.begin_work(self.now(), "check")
        for name, bound in self.now().contract.checks.items():
            if self.random.random() < 0.8:
                passed = self.random.random() < 0.9
                run = Run(
                    check=name,
                    digest=bound.digest,
                    command=bound.command,
                    revision=self.delivery.revision,
                    fingerprint=self.source,
                    pane_id="",
                    cause="",
                    passed=passed,
                    refuted=not passed,
                )
                self.in_flight.append((run, (name, bound.definition.argv, self.source, self.clock, passed)))

    def end_checks(self):
        self.runs += [run for run, _ in self.in_flight]
        self.log += [entry for _, entry in self.in_flight]
        self.in_flight = []

    def progress(self):
        rules.progress(self.now(), "0", self.random.choice(["done"] * 5 + ["failed"]), "")

    def review(self):
        reviews.capture_diff(self.now(), Capture(id="d", binding=self.now().binding))
        form = forms.FinalReview.model_validate(final_review("d", self.now().contract.criteria))
        reviews.record(self.delivery, reviews.judge_final(self.now(), form))
        self.reviewed = self.source

    def finish(self):
        rules.finish(self.now(), forms.Finish.model_validate(self.random.choice([FINISH] * 5 + [BLOCKED])), 0)

    def require_earned(self):
        owed = [(c, ["sh", "-c", self.scripts[c]], self.set_at[text]) for text, cs in self.criteria.items() for c in cs]
        for name, argv, since in owed + [(f"required_{n}", own.argv, 0) for n, own in self.required.items()]:
            *_, (*_, began, passed) = (entry for entry in self.log if entry[:3] == (name, argv, self.source))
            assert passed
            assert began >= since
        assert (self.reviewed, self.delivery.progress) == (self.source, {"step0": "done"})


def test_verified_implies_fresh_evidence_from_no_earlier_than_each_requirement():
    usual = [Model.approve, Model.start_checks, Model.end_checks, Model.progress, Model.review, Model.finish]
    odd, verified = [Model.edit, Model.edit, Model.revise, Model.revise, Model.revise, Model.require], 0
    for seed in range(150):
        model = Model(seed)
        for usual_step in usual * 10:
            for operation in [model.random.choice(odd + usual)] * (model.random.random() < 0.25) + [usual_step]:
                model.clock += 1
                saved = model.delivery.model_copy(deep=True)
                with contextlib.suppress(CtgError):
                    if model.random.random() < 0.9:
                        operation(model)
                        saved = model.delivery
                model.delivery = saved
                if model.now().phase == Phase.PHASE_VERIFIED:
                    model.require_earned()
                    verified += 1
    assert verified > 200
