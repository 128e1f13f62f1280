"""Each way to a green that was not earned."""

from pathlib import Path

import pytest

from support.delivery import BLOCKED, FINISH, Driver, acceptance, check, final_review, plan
from support.isolated import commit
from support.terminal import UserTerminal
from support.world import QUEUED, RUNNING, write

REQUIRED = '[checks.guard]\nargv = ["test", "-e", "guarded"]\nrequired = true\n'
BLOCKER = {"severity": "blocking", "description": "Nothing tests a timeout"}


@pytest.fixture
def driver(world):
    return Driver(world)


def revision_refused(driver, patch):
    return driver.refused("plan", "revise", "--reason", "Easier", document=patch)


@pytest.mark.parametrize("how", [["all"], ["unit"], [], ["--copy", "unit"], ["--if-stale", "all"]], ids=" ".join)
def test_checking_before_approval(driver, world, how):
    driver.act("new", plan(checks=[check("unit", f"touch {world.scratch}/ran")]))
    assert "revision 1 is not approved" in driver.refused("check", *how)
    assert not (world.scratch / "ran").exists()


def test_a_persons_own_commands_are_not_gated_and_are_no_evidence(driver, world):
    write(world.repo, {".ctg.toml": '[checks.lint]\nargv = ["true"]'})
    driver.act("new", plan())
    world.ctg("check"), world.ctg("run", "--", "true"), world.ctg("check", "--", *plan()["checks"][0]["argv"])
    assert driver.view().completion.pending_checks == ["unit"]


def test_editing_between_approval_and_the_first_action(driver):
    driver.approve(plan()).edit(a_txt="sneaked in")
    for action in (["check", "all"], ["plan", "progress", "0", "active"], ["plan", "diff"]):
        assert "the source changed between the approval and the first action" in driver.refused(*action)
    assert "the source has changed since the plan was validated" in driver.refused("plan", "approve")


def test_an_admitted_write_is_a_first_action(driver, world):
    driver.approve(plan())
    world.finish("echo edit > a.txt")
    assert driver.check() == {"unit": True}


@pytest.mark.parametrize(("change", "why"), [("edit", "the source changed"), ("revision", "the plan changed")])
def test_the_gate_is_tested_again_when_a_queued_check_has_its_turn(driver, world, change, why):
    holder, gate = world.hold()
    world.reaches(holder.id, RUNNING)
    (queued,) = driver.approve(plan()).world.client.start_checks(["all"])
    world.reaches(queued.id, QUEUED)
    if change == "edit":
        driver.edit(a_txt="sneaked in")
    else:
        driver.revise({"goal": "Another"}), driver.approve()
    gate.open()
    assert not world.client.wait(queued.id).pid
    assert why in world.client.check_result(queued.id).cause


def test_dropping_a_criterion_or_an_output(driver):
    driver.act("new", plan({"It works": ["unit"], "It is safe": ["unit"]}, outputs=["report"]))
    assert "criterion `It is safe`" in revision_refused(driver, acceptance({"It works": ["unit"]}))
    assert "output `report`" in revision_refused(driver, {"outputs": []})
    assert "criterion `It is safe`" in driver.refused("plan", "new", document=plan(outputs=["report"]))
    driver.revise({"verification": "none", "acceptance": [], "checks": []})
    assert "criterion `It is safe`" in revision_refused(driver, plan(verification="required"))


@pytest.mark.parametrize(
    "work", [lambda d: d.check(), lambda d: d.progress("0", "active"), lambda d: d.world.finish(":")]
)
def test_reclassifying_after_work_began(driver, work):
    work(driver.approve(plan()))
    driver.revise({"goal": "Wash it out"})
    assert "work has begun" in revision_refused(driver, {"verification": "advisory"})


def test_clearing_a_blocker_with_an_empty_second_review(driver):
    driver.act("new", plan())
    driver.act("design-review", driver.design_form(findings=[BLOCKER]))
    driver.act("design-review", driver.design_form())
    assert "blockers are open: B1" in driver.refused("plan", "approve")
    resolutions = [{"id": "B1", "change": "Tested it", "evidence": "A scenario"}]
    driver.revise({"goal": plan()["goal"]})
    form = driver.design_form(resolutions=resolutions)
    assert "only a later revision that changes the plan" in driver.refused("plan", "design-review", document=form)
    driver.revise({"assumptions": ["Timeouts are tested"]})
    driver.act("design-review", driver.design_form())
    assert "blockers are open: B1" in driver.refused("plan", "approve")
    assert not driver.approve(resolutions=resolutions).view().locked


def test_a_blocker_raised_after_the_final_review_still_blocks(driver):
    driver.approve(plan()).complete().act("design-review", driver.design_form(findings=[BLOCKER]))
    assert "blockers are open: B1" in driver.refused("plan", "finish", document=FINISH)


def test_remapping_a_requirement_to_an_old_run(driver):
    checks = [check("easy", "true"), check("hard", "true")]
    driver.approve(plan({"It works": ["hard"]}, checks=checks)).check()
    for patch in (acceptance({"It works": ["easy"]}), {"goal": "Once more"}, acceptance({"It works": ["hard"]})):
        driver.revise(patch)
        completion = driver.approve().view().completion
        assert (completion.pending_checks, completion.unverified_requirements) == ([], ["It works"])
    assert "`It works` is not verified" in driver.refused("plan", "final-review", document=final_review(*driver.diff()))
    assert driver.complete().view().ready_to_finish


def test_a_pass_that_needed_a_longer_timeout_is_no_evidence(driver, world):
    driver.approve(plan(checks=[check("unit", "sleep 1.2") | {"timeoutSeconds": 1}]))
    world.ctg("check", "--timeout", "60", "unit")
    assert driver.view().completion.pending_checks == ["unit"]


def test_a_missing_program_is_not_a_failing_test(driver):
    steps = [{"id": "red", "title": "Red", "kind": "regression", "failing": ["unit"]}]
    driver.approve(plan(steps=steps, checks=[check("unit", "./no-such-test")])).check()
    assert "has not been seen to fail" in driver.refused("plan", "progress", "red", "done")


@pytest.mark.parametrize(
    "weaker",
    ["", REQUIRED.replace("true", "false"), REQUIRED.replace('"test", "-e", "guarded"', '"true"')],
    ids=["removed", "optional", "gutted"],
)
def test_weakening_the_project_file(driver, world, weaker):
    write(world.repo, {".ctg.toml": REQUIRED})
    driver.approve(plan()).progress("0")
    write(world.repo, {".ctg.toml": weaker})
    assert driver.check() == {"unit": True, "required_guard": False}
    refusal = driver.refused("plan", "finish", document=FINISH)
    assert "no fresh pass: required_guard" in refusal
    assert "weaker than it was: the check `guard`" in refusal

    driver.act("finish", BLOCKED)
    own = [check("unit", "true"), check("required_guard", "true")]
    assert not driver.approve(plan(checks=own, verification="advisory")).check()["required_guard"]
    assert "still applies" in driver.refused("init")


def test_only_a_person_makes_a_weaker_project_file_apply(driver, world):
    commit(world.repo, {".ctg.toml": 'gate = "always"\n' + REQUIRED})
    world.ctg("status")
    commit(world.repo, {".ctg.toml": ""})
    elsewhere = world.client_in(Path(world.ctg("worktree", "new", "w").stdout.strip()))
    assert "required_guard" in elsewhere.plan("new", plan()).delivery.completion.pending_checks
    for variables, status, applying in (({"CLAUDECODE": "1"}, 1, 2), ({"CLAUDECODE": ""}, 0, 0)):
        world.env |= variables
        with UserTerminal(world, "init") as terminal:
            terminal.shows("[y/N]")
            terminal.type(b"y\r")
            assert terminal.exit_status() == status
        assert len(world.client.status().notes) == applying
    assert driver.act("new", plan()).delivery.completion.pending_checks == ["unit"]


def test_editing_after_the_final_review(driver):
    driver.approve(plan()).complete().edit(a_txt="one more thing")
    driver.check()
    assert "the source has changed since the final review" in driver.refused("plan", "finish", document=FINISH)


def test_reviewing_something_other_than_the_present_change(driver):
    driver.approve(plan()).check()
    first = final_review(*driver.diff())
    second = final_review(*driver.diff())
    assert "not the current one" in driver.refused("plan", "final-review", document=first)
    assert "is left out" in driver.refused("plan", "final-review", document=second | {"coverage": []}, status=2)
    reply = driver.act("diff")
    Path(reply.path.decode()).write_text("harmless")
    second["captureId"] = reply.delivery.capture_id
    assert "was changed or removed" in driver.refused("plan", "final-review", document=second)


def test_a_finding_outweighs_an_earlier_clean_review_and_returns_with_its_source(driver, world):
    driver.approve(plan()).complete().review(findings=["It leaks"])
    assert "next: `mend what B1 names" in driver.refused("plan", "finish", document=FINISH)
    driver.edit(junk="x"), driver.check(), driver.review(resolutions=[{"id": "B1", "change": "c", "evidence": "e"}])
    assert driver.view().ready_to_finish
    (world.repo / "junk").unlink()
    driver.review()
    assert "B1: It leaks" in driver.refused("plan", "finish", document=FINISH)


def test_delivering_an_artifact_that_the_fingerprint_cannot_see(driver, world):
    write(world.repo, {".gitignore": "built\na.txt", "built": "x"})
    (gap,) = driver.approve(plan(artifacts=["built", "a.txt"])).complete().view().outstanding
    assert "built as source; it is ignored" in gap


def test_moving_the_checkout_to_weaken_its_project_file(world):
    commit(world.repo, {".ctg.toml": REQUIRED})
    write(moved := world.repo.rename(world.scratch / "moved"), {".ctg.toml": ""})
    assert "required_guard" in world.client_in(moved).plan("new", plan()).delivery.completion.pending_checks
    moved.rename(world.repo)


def test_finishing_with_a_missing_output_or_an_open_step(driver, world):
    driver.approve(plan(outputs=["report"], artifacts=["src"])).check()
    (world.repo / "report").symlink_to("a.txt")
    driver.check(), driver.review()
    lines = driver.refused("plan", "finish", document=FINISH).splitlines()[1:-1]
    assert lines == ["  open step: step0", "  missing artifact: src", "  missing output: report"]


def test_writing_from_a_superseded_revision(driver):
    first = driver.act("new", plan()).delivery.id
    driver.revise({"goal": "Another"})
    for action in (["validate"], ["approve"], ["progress", "0", "done"], ["abandon"]):
        assert "revision 1 is superseded" in driver.refused("plan", *action, "--revision", "1")
    driver.act("abandon"), driver.act("new", plan())
    assert f"{first} revision 1 is superseded" in driver.refused("plan", "validate", "--id", first, "--revision", "1")


def test_a_worker_may_not_approve(driver, world):
    driver.act("new", plan())
    driver.act("design-review", driver.design_form())
    (task,) = world.delegate(
        {"access": "write", "run": {"command": "sh", "args": ["-c", "ctg plan approve 2>&1"]}}
    ).tasks
    assert ("a worker may not" in task.answer, driver.view().locked) == (True, True)
