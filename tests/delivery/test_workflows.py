"""Whole deliveries, through the command line."""

import json
import re
import subprocess

from support.delivery import BLOCKED, FINISH, CliDriver, Driver, acceptance, check, final_review, plan
from support.isolated import commit
from support.world import write


def progress(driver):
    return {step["id"]: step["status"] for step in driver.status()["steps"]}


def freshness(world):
    return {entry["name"]: entry["freshness"] for entry in world.json("status")["checks"]}


def test_an_api_change_across_packages(world):
    commit(world.repo, {"server": "v1", "client": "v1", "shared": "json"})
    steps = [
        {"id": "contract", "title": "Pin the contract", "kind": "regression", "failing": ["both"]},
        {"id": "api", "title": "Server", "dependsOn": ["contract"], "checks": ["unit"]},
        {"id": "client", "title": "Client", "dependsOn": ["contract"]},
        {"id": "join", "title": "Together", "dependsOn": ["api", "client"], "checks": ["both"]},
    ]
    checks = [check("unit", "grep -q v2 server"), check("both", "grep -q v2 server && cmp server client")]
    cli = CliDriver(world).approve(plan({"Old and new clients work": ["unit", "both"]}, steps=steps, checks=checks))
    assert "depends on `contract`" in cli.refused("plan", "progress", "api", "active")
    assert "`both` has not been seen to fail" in cli.refused("plan", "progress", "contract", "done")
    assert cli.check("both") == {"both": False}
    cli.progress("contract")
    cli.edit(server="v2")
    assert "`unit` has no fresh pass" in cli.refused("plan", "progress", "api", "done")
    cli.check("unit")
    cli.progress("api")

    cli.revise(
        {"assumptions": ["A second consumer exists"], "steps": [{"id": "xml", "title": "Adapter"}, *steps[::-1]]}
    )
    assert (cli.status()["locked"], freshness(world)["unit"]) == (True, "fresh")
    assert [step for step, status in progress(cli).items() if status == "done"] == ["api", "contract"]
    cli.approve().progress("xml")
    cli.edit(client="v2", shared="xml")
    assert freshness(world)["unit"] == "stale"
    assert cli.check() == {"unit": True, "both": True}
    cli.progress("client"), cli.progress("join"), cli.review()
    assert cli.act("finish", FINISH)["phase"] == "verified"
    cli.edit(shared="edited afterwards")
    assert (cli.status()["phase"], cli.status()["readyToFinish"]) == ("stale", False)


def test_a_migration_whose_backfill_turns_out_to_be_unsafe(world):
    commit(world.repo, {".gitignore": "out/", "backfill.sql": "INSERT INTO t VALUES (1);"})
    twice = "import sqlite3; sqlite3.connect(':memory:').executescript('CREATE TABLE t (n UNIQUE);' + open('backfill.sql').read() * 2)"  # noqa: E501
    steps = [{"id": "schema", "title": "Schema"}, {"id": "fill", "title": "Backfill", "dependsOn": ["schema"]}]
    steps.append({"id": "report", "title": "Report", "dependsOn": ["fill"]})
    document = plan({"No row is lost": ["retry"]}, steps=steps, outputs=["out/report.txt"])
    cli = CliDriver(world).approve(document | {"checks": [check("retry", f'python -c "{twice}" 2> /dev/null')]})
    for step in steps:
        cli.progress(step["id"])
    assert cli.check() == {"retry": False}
    assert cli.act("finish", BLOCKED)["phase"] == "blocked"

    steps[1]["title"] = "Backfill, safe to repeat"
    cli.revise({"steps": steps})
    assert progress(cli) == {"schema": "done", "fill": "pending", "report": "pending"}
    assert freshness(world) == {"retry": "failed"}
    cli.approve().progress("fill")
    cli.progress("schema", "active")
    assert progress(cli)["fill"] == "pending"
    write(world.repo, {"backfill.sql": "INSERT OR IGNORE INTO t VALUES (1);"})
    assert cli.complete().status()["outstanding"] == ["missing output: out/report.txt"]
    write(world.repo, {"out/report.txt": "1 row"})
    assert cli.act("finish", FINISH)["id"] == cli.status()["id"]
    history = [json.loads(line) for line in world.ctg("plan", "history", "--json").stdout.splitlines()]
    (revision,) = (entry["receipt"] for entry in history if entry["action"] == "revise")
    assert (revision["before"]["evidence"][0]["passed"], revision["before"]["progress"]["report"]) == (False, "done")


def test_a_library_regression_across_services(world):
    checks = [check("billing", "test -e fixed"), check("search", "true"), check("mail", "exit 3")]
    cli = CliDriver(world).approve(plan({"Retries stop": ["billing", "search", "mail"]}, checks=checks))
    assert cli.check() == {"billing": False, "search": True, "mail": False}
    cli.revise({"checks": [checks[0], check("search", ": changed"), checks[2]]})
    cli.revise({"assumptions": ["The mail server is down"]})
    assert freshness(world) == {"billing": "failed", "search": "stale", "mail": "failed"}
    assert "work has begun" in cli.refused(
        "plan", "revise", "--reason", "Easier", document={"verification": "advisory"}
    )
    assert "must say what is in the way" in cli.refused(
        "plan", "finish", document=BLOCKED | {"limitations": []}, status=2
    )
    write(world.repo, {".ctg.toml": "not toml"})
    assert cli.act("finish", BLOCKED)["handoff"]["limitations"] == BLOCKED["limitations"]


def test_a_refactor_that_outlasts_its_session_and_its_daemon(own_world):
    cli = CliDriver(own_world).approve(plan(steps=["Pin behaviour", "Move code"]))
    cli.progress("0"), cli.check()
    cli.revise({"assumptions": ["Parsing is coupled"], "steps": ["Untangle", "Pin behaviour", "Move code"]})
    own_world.kill_daemon_for_good()
    shown = own_world.ctg("plan", "show").stdout
    assert re.search(r"(?s)Something turned up.*Parsing is coupled.*step1 +done +Pin behaviour.*unit +fresh", shown)
    assert (cli.status()["workflow"], cli.status()["next"]) == (None, "ctg plan validate")
    assert cli.approve().complete().act("finish", FINISH)["phase"] == "verified"
    first = cli.status()["id"]
    assert cli.act("new", plan())["id"] != first
    assert freshness(own_world) == {"unit": "none"}
    assert own_world.json("plan", "show", first)["handoff"]["finalReview"]["provenance"] == "self"


def test_the_examples_of_the_guide_deliver(world):
    document, design, final, finish = re.findall(r"```yaml\n(.*?)```", world.client.plan_guide(), re.S)
    world.ctg("plan", "new", "-", input="\ufeff" + document.replace("\n", "\r\n"))
    world.ctg("plan", "validate")
    capture = re.search(r"captureId: (\S+)", world.ctg("plan", "inspect").stdout)[1]
    world.ctg("plan", "design-review", "-", input=design.replace("CAPTURE_ID", capture))
    world.ctg("plan", "approve")
    world.ctg("plan", "progress", "red", "active")
    test = "import unittest, greet\nclass T(unittest.TestCase):\n def test(self): assert greet.greet('Ada') == 'Hi Ada'"
    write(world.repo, {".gitignore": "__pycache__", "test_greet.py": test, "greet.py": "def greet(name): pass"})
    assert "FAILED (failures=1)" in world.shell("ctg check unit").stderr
    world.ctg("plan", "progress", "red", "done")
    commit(world.repo, {"greet.py": "def greet(name): return 'Hi ' + name"})
    world.ctg("check", "all")
    world.ctg("plan", "progress", "green", "done")
    shown = world.ctg("plan", "diff").stdout
    assert "+def greet(name): return" in shown
    world.ctg("plan", "final-review", "-", input=final.replace("CAPTURE_ID", re.search(r"captureId: (\S+)", shown)[1]))
    assert "verified" in world.ctg("plan", "finish", "-", input=finish).stdout


def test_an_informational_plan_permits_nothing_and_claims_nothing(world):
    driver = Driver(world)
    driver.act("new", plan(verification="advisory"))
    assert "permits no work" in driver.refused("check", "all")
    assert "permits no work" in driver.refused("plan", "approve")
    driver.act("finish", FINISH)
    assert driver.status()["phase"] == "answered"


def test_a_directory_without_git_is_delivered_with_a_stated_limit(world):
    subprocess.run(["rm", "-rf", world.repo / ".git"], check=True)
    driver = Driver(world).approve(plan()).complete()
    assert "no git repository" in driver.act("diff").limitation


def test_if_stale_reuses_only_a_run_that_proves_every_requirement(world):
    driver = Driver(world).approve(plan())
    assert [world.client.check(["all"], if_stale=True)[0].reused for _ in range(2)] == [False, True]
    driver.revise(acceptance({"It works": ["unit"], "It is fast": ["unit"]}))
    assert not driver.approve().world.client.check(["all"], if_stale=True, copy=True)[0].reused
    assert not driver.view().completion.unverified_requirements


def test_outcomes_must_each_be_demonstrated(world):
    outcome = {"id": "starts", "requirement": "It works", "entrypoint": "main", "observable": "A window"}
    outcome |= {"substitutions": [], "missedFailure": "A crash at start", "checks": ["unit"]}
    driver = Driver(world).approve(plan(outcomes=[outcome]))
    driver.check()
    seen = {"id": "starts", "check": "unit", "observation": "It opened", "challenge": "No display"}
    assert "is left out" in driver.refused("plan", "final-review", document=final_review(*driver.diff()), status=2)
    assert "need your observations" in driver.refused("plan", "final-review", "--independent", status=2)
    driver.review(outcomes=[seen | {"status": "demonstrated"}])
    assert not driver.view().completion.review
    driver.review(outcomes=[seen | {"status": "unverified"}])
    assert driver.view().completion.review == ["B1: the outcome `starts` is unverified"]
    assert "outcome `starts`" in driver.refused("plan", "revise", "--reason", "r", document={"outcomes": []})


def test_a_longer_timeout_keeps_the_failure_that_was_seen(world):
    steps = [{"id": "red", "title": "Red", "kind": "regression", "failing": ["unit"]}]
    driver = Driver(world).approve(plan(steps=steps, checks=[check("unit", "false")]))
    driver.check(), driver.progress("red")
    driver.revise({"checks": [check("unit", "false") | {"timeoutSeconds": 600}]})
    assert driver.view().steps[0].status == "done"
