"""Reviews by a worker that the daemon launches, and what a crash leaves of a delivery."""

import pytest

from ctgapi.v1.delivery_pb2 import Phase
from support.delivery import FINISH, Driver, check, final_review, plan
from support.world import RUNNING, until


def reviewer(world, script):
    (world.scratch / "seen").mkdir(exist_ok=True)
    world.install("script-agent", f"cat > {world.scratch}/seen/prompt; {script}")


def test_an_independent_design_review_blocks_until_a_revision_answers_it(world):
    driver = Driver(world)
    driver.act("new", plan()), driver.inspect()
    reviewer(world, "echo '[P1] confidence: high No scenario has a timeout'")
    assert (
        "B1 (design review): P1 No scenario has" in world.ctg("plan", "design-review", "--independent", status=1).stdout
    )
    assert '"goal": "Make it work"' in (world.scratch / "seen/prompt").read_text()
    driver.act("design-review", driver.design_form())
    assert "blockers are open: B1" in driver.refused("plan", "approve")

    driver.revise({"assumptions": ["Timeouts are tested"]})
    reviewer(world, "echo PASS")
    form = driver.design_form(resolutions=[{"id": "B1", "change": "A scenario", "evidence": "See it"}])
    driver.refused("plan", "design-review", "--independent", document=form, status=0)
    assert [review.provenance for review in driver.act("approve").delivery.reviews] == ["independent"]


def test_an_independent_final_review_blocks_until_the_source_changes(world):
    driver = Driver(world).approve(plan())
    driver.progress("0"), driver.edit(new_txt="untracked work\n"), driver.complete()
    reviewer(world, "echo This is wrong throughout.")
    world.ctg("plan", "final-review", "--independent", status=1)
    assert "+untracked work" in (world.scratch / "seen/prompt").read_text()
    driver.review()
    assert "B1: This is wrong throughout." in driver.refused("plan", "finish", document=FINISH)
    resolutions = [{"id": "B1", "change": "Mended", "evidence": "A test"}]
    form = final_review(*driver.diff(), resolutions=resolutions)
    assert "neither the source nor the plan has changed" in driver.refused("plan", "final-review", document=form)
    driver.edit(new_txt="mended\n"), driver.check(), driver.review(resolutions=resolutions)
    assert driver.act("finish", FINISH).delivery.handoff.final_review.provenance == "self"


@pytest.mark.parametrize("script", ["echo PASS; exit 1", "true"])
def test_a_reviewer_that_fails_records_no_review(world, script):
    driver = Driver(world)
    driver.act("new", plan()), driver.inspect()
    reviewer(world, script)
    assert "gave no verdict" in driver.refused("plan", "design-review", "--independent")
    assert "has not been reviewed" in driver.refused("plan", "approve")


def test_nothing_is_approved_ahead_of_a_reviewer_and_its_pass_is_for_what_it_saw(world):
    driver, gate = Driver(world), world.gate()
    driver.act("new", plan()), driver.act("design-review", driver.design_form())
    reviewer(world, f"{gate.wait}; echo PASS")
    driver.act("design-review", independent=True)
    assert "is at work" in driver.refused("plan", "approve")
    driver.revise({"goal": "Something else"}), driver.inspect()
    gate.open()
    assert not world.client.delivery(await_reviewer=True).reviews


def test_a_daemon_killed_after_every_step_loses_no_receipt(own_world):
    world, running, reviewing = own_world, own_world.gate(), own_world.gate()
    world.configure('[agents.script]\nargv = ["script-agent"]')
    reviewer(world, f"{reviewing.wait}; echo PASS")

    class Killing(Driver):
        def act(self, *arguments, **fields):
            reply = super().act(*arguments, **fields)
            world.kill_daemon_for_good()
            assert self.view() == reply.delivery
            return reply

    driver = Killing(world)
    driver.act("new", plan(checks=[check("unit", running.wait)])), driver.revise({"goal": "Survive"})
    (run,) = driver.approve().world.client.start_checks(["all"])
    world.reaches(run.id, RUNNING)
    world.kill_daemon_for_good()
    running.open()
    until(lambda: not driver.view().completion.pending_checks)
    driver.progress("0"), driver.diff(), driver.act("final-review", independent=True)
    reviewing.open()
    world.client.delivery(await_reviewer=True)
    finished = driver.act("finish", FINISH).delivery
    assert (finished.phase, finished.handoff.final_review.provenance) == (Phase.PHASE_VERIFIED, "independent")
    actions = " ".join(entry["action"].split()[0] for entry in world.client.plan_history())
    assert actions == "new revise validate inspect design-review approve start progress diff ask final-review finish"
