"""The state machine by itself, with made-up commits and results."""

import itertools
import random
from pathlib import Path

import pytest

from ctgapi.errors import CtgError
from ctgapi.v1.requests_pb2 import Evidence, Promotion, Request, Revision, Task, TaskKind
from ctgd.delegation.isolated import machine, outlook, tables

GATES = ["suite", "extra"]


class Simulation:
    def __init__(self, seed):
        self.chance, self.numbers = random.Random(seed), itertools.count()
        self.branch, self.passed = "base", set()
        self.record = Request(id="job", base="base", corrections_left=1, final_gates=GATES)
        for number in range(self.chance.randint(1, 4)):
            self.record.tasks.append(
                Task(
                    id=f"t{number}",
                    status=tables.PENDING,
                    kind=self.chance.choice([TaskKind.TASK_KIND_TEXT, *[TaskKind.TASK_KIND_CHANGESET] * 3]),
                    role=self.chance.choice(["", "implementer"]),
                    depends_on=[f"t{earlier}" for earlier in range(number) if self.chance.random() < 0.3],
                )
            )
        outlook.settle(self.record)

    def revision(self):
        number = next(self.numbers)
        return Revision(commit=f"c{number}", tree=f"tree of c{number}")

    def apply(self, edit):
        copy = Request()
        copy.CopyFrom(self.record)
        try:
            edit(copy)
            outlook.settle(copy)
        except CtgError:
            return False
        self.record = copy
        return True

    def act(self, verb, task_id=""):
        def edit(record):
            record.paused, record.halted = False, ""
            generation, task = machine.live(record), task_id and machine.find_task(record, task_id)
            if record.aborting or record.HasField("ended_unix_seconds"):
                raise CtgError(0, "finished", "")
            if verb in ("stage", "reject", "retry", "take_over"):
                getattr(machine, verb)(record, task)
            elif verb == "revise":
                machine.revise(record, task, "More.", False)
            elif verb == "verify":
                if not task.prompts or task.kind == machine.TEXT:
                    raise CtgError(0, "nothing to verify", "")
                machine.verify(record, task, self.revision())
            elif verb == "correct":
                machine.correct(record, self.revision(), [generation.tip] if generation else [])
            elif verb == "refresh":
                machine.refresh(record, self.branch, self.chance.random() < 0.5)
            elif verb == "promote":
                machine.promote(record, Promotion())
            elif verb == "land":
                machine.land(record, Promotion(), True, 1)
            elif verb != "resume":
                getattr(machine, verb)(record)

        return self.apply(edit)

    def finish_job(self, job, luck):
        good = self.chance.random() < luck

        def edit(record):
            generation = machine.live(record)
            task = machine.find_task(record, job.subject) if job.subject[0] == "t" else None
            if job.kind == "landing":
                outlook.land_step(record, self.branch, self.chance.random() < 0.5)
            elif job.kind == "cleaning":
                outlook.cleaned(record, [] if good else ["a file"], 1)
            elif self.chance.random() > (1 + luck) / 2 or (job.kind == "promoting" and self.branch != generation.base):
                machine.fail(record, task or generation, "it broke")
            elif job.kind == "bisecting":
                machine.bisected(record, self.chance.choice(generation.stages).task_ids[0], "found")
            elif job.kind == "attended":
                machine.verify(record, task, self.revision())
            elif job.kind == "allocating":
                machine.allocated(record, task)
            elif job.kind == "working":
                machine.worked(record, task, None if task.kind == machine.TEXT else self.revision())
            elif job.kind == "checking":
                machine.checked(record, task, [Evidence(name="c", tree=task.candidate.tree, passed=good)], "Fix.", True)
            elif job.kind == "staging":
                machine.merged(record, self.revision())
            elif job.kind == "validating":
                tree = generation.tree or "tree of base"
                results = [Evidence(name=gate, tree=tree, passed=good or gate == "suite") for gate in GATES]
                self.passed |= {tree} if good else set()
                machine.validated(record, tree, results)
            elif not good:
                machine.broke_off(record, "cut short")
            else:
                self.promote(record, generation)

        assert self.apply(edit), f"the result of {job} was refused"

    def promote(self, record, generation):
        assert f"tree of {generation.tip}" in self.passed, "promoted without evidence for that tree"
        for stage in generation.stages:
            for task in (machine.find_task(record, name) for name in stage.task_ids):
                assert task.status == tables.CANDIDATE
                assert generation.hand_made or stage.source == task.candidate.commit
        self.branch = generation.tip
        machine.promoted(record, generation.tip)

    def follow_advice(self):
        _, *words = self.record.next.split()
        if words[0] == "land":
            return all(self.act("reject", task) for task in words[3:]) and self.act("land")
        verb, task = words[1], "".join(words[3:4])
        return self.act("retry" if verb == "resume" and task else verb, task)


ON_TASKS = ["stage", "stage", "reject", "revise", "retry", "verify", "take_over"]
ON_REQUEST = ["land", "land", "resolve", "advance", "validate", "validate", "correct", "refresh", "promote", "promote"]
ON_REQUEST += ["reconcile", "cleanup", "pause"]


@pytest.mark.parametrize("batch", range(4))
def test_random_actions_promote_only_proved_trees_and_reach_no_dead_end(batch):
    promotions = 0
    for seed in range(batch * 300, (batch + 1) * 300):
        run = Simulation(seed)
        chance = run.chance
        for _ in range(chance.randint(0, 120)):
            if (jobs := outlook.due(run.record)) and chance.random() < 0.7:
                run.finish_job(chance.choice(jobs), luck=0.75)
            elif chance.random() < 0.05:
                run.branch = run.revision().commit
            elif chance.random() < 0.4:
                run.act(chance.choice(ON_TASKS), chance.choice(run.record.tasks).id)
            else:
                run.act("abort" if chance.random() < 0.01 else chance.choice(ON_REQUEST))
        # From wherever that has led, doing what `next` says must finish the request.
        for _ in range(200):
            if jobs := outlook.due(run.record):
                run.finish_job(jobs[0], luck=1)
            elif not run.record.HasField("ended_unix_seconds"):
                assert run.follow_advice(), f"seed {seed}: `{run.record.next}` is refused in {run.record}"
        assert run.record.HasField("ended_unix_seconds"), f"seed {seed}: stuck at `{run.record.next}` in {run.record}"
        promotions += any(generation.status == tables.PROMOTED for generation in run.record.generations)
    assert promotions > 100


def test_the_diagrams_in_the_docs_are_those_of_the_tables():
    page = (Path(__file__).parents[3] / "docs/isolated-states.md").read_text()
    assert page == tables.page(), "run `make diagrams`"
