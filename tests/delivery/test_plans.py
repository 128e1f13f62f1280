"""Validation of plans and designs, and their graphs."""

import copy
import itertools
import re

import pytest

from ctgapi.errors import CtgError
from ctgd.delivery import design, graphs, rules
from ctgd.delivery.standing import Standing
from ctgd.delivery.state import Contract, Facts
from ctgd.delivery.structure import patched, read_plan
from support.delivery import check, plan

NODE = {"id": "build", "title": "Build", "type": "work", "step": "step0"}
PORT = {"id": "disk", "owner": "app", "adapter": "files", "compositionRoot": "main"} | dict.fromkeys(
    ("input", "output", "errors", "injection", "testDouble", "integrationAssertion"), "Text"
)


def read(document):
    return read_plan(document, {}, lambda path: path == "link")


def standing(document):
    return Standing(rules.create("V1", "/", "", read(document), Facts("f", {})), Facts("f", {}))


def test_a_malformed_plan_lists_all_its_errors_and_stores_nothing(world):
    steps = [{"id": "a", "title": "A", "dependsOn": ["b"]}, {"id": "b", "title": "B", "dependsOn": ["a"]}, {"id": "c"}]
    document = plan(assumptions="None", checks=[check("unit", "true")] * 2, steps=steps, outputs=["../elsewhere"])
    before = list(world.client.events())
    with pytest.raises(CtgError) as refusal:
        world.client.plan("new", document)
    assert refusal.value.details == [
        "assumptions: should be a valid list, not 'None'",
        "steps[2].title: is required",
        "outputs: `../elsewhere` leads outside the checkout; give a path from its top, without `..`",
        "checks: the id `unit` is repeated",
        "steps: the dependencies form a cycle: a -> b -> a",
    ]
    assert (world.json("status")["delivery"], list(world.client.events())) == (None, before)


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"checks": "unit"}, "checks: should be a valid list"),
        ({"goal": " "}, "goal: cannot be blank"),
        ({"gaol": "x"}, "did you mean `goal`?"),
        ({"artifacts": ["link"]}, "symbolic link"),
        ({"artifacts": ["/etc"]}, "outside the checkout"),
        ({"artifacts": ["src/*.py"]}, "is a pattern"),
        ({"checks": [check("unit", "true"), check("all", "true")]}, "`all` is reserved"),
        ({"checks": [check("unit", "true", "static")]}, "`test` or `runtime`"),
        ({"checks": [check("unit", "true") | {"timeoutSeconds": 3601}]}, "less than or equal to 3600"),
        ({"checks": [check("other", "true")]}, "unknown check `unit`; valid: `other`"),
        ({"verification": "none"}, "allows neither"),
        ({"steps": [{"id": "a", "title": "A", "kind": "Regression", "checks": ["unit"]}]}, "under `failing`"),
        ({"steps": ["A", "B"], "workflow": {"nodes": [NODE]}}, "`step1` has no work node"),
        ({"workflow": {"nodes": [NODE | {"id": "gate_verify"}]}}, "mandatory gates"),
        ({"workflow": {"nodes": [NODE | {"dependsOn": ["build"]}]}}, "cycle"),
        ({"workflow": {"nodes": [NODE, NODE | {"id": "ask", "type": "decision"}]}}, "needs `condition`"),
        (
            {"workflow": {"nodes": [NODE], "recovery": [{"from": "build", "to": "build", "when": "w", "stop": "s"}]}},
            "maxAttempts: is required",
        ),
    ],
)
def test_one_fault_gives_one_error(fields, fault):
    with pytest.raises(CtgError) as refusal:
        read(plan(**fields))
    (only,) = refusal.value.details
    assert fault in only


def test_a_patch_merges_the_design_one_level_deep_in_any_spelling():
    risk = {"id": "r", "description": "Slow", "status": "open", "blocking": "false"}
    revised = read(patched(read(plan()), {"GOAL": "New", "Design": {"Risks": [risk]}}))
    assert (revised.goal, len(revised.design.scenarios), revised.design.risks[0].blocking) == ("New", 2, False)


def layered():
    document = plan()
    (app,) = document["design"]["components"]
    others = [app | {"id": "files", "layer": "adapter"}, app | {"id": "main", "layer": "composition"}]
    risk = {"id": "r", "description": "Slow", "status": "resolved", "blocking": True, "evidence": "Measured"}
    document["design"] |= {"components": [app, *others], "ports": [PORT], "risks": [risk]}
    others[1]["dependencies"] = ["app"]
    return copy.deepcopy(document)


@pytest.mark.parametrize(
    ("section", "change", "code", "words"),
    [
        ("ports", None, "array", "`ports`"),
        ("scenarios", {"id": "Bad Id"}, "identity", "`Bad Id`"),
        ("components", {"excludes": []}, "srp", "`excludes`"),
        ("components", {"layer": "ui"}, "layer", "`ui`; valid: `core`, `adapter`"),
        ("components", {"dependencies": ["db"]}, "dependencies", "`db`; valid: `app`, `files`, `main`"),
        ("components", {"dependencies": ["main"]}, "cycle", "app -> main"),
        ("components", {"dependencies": ["files"]}, "inversion", "`files`"),
        ("components", {"requirements": ["It runs"]}, "ownership", "`It runs`; valid: `It works`"),
        ("components", {"externalDependencies": ["net"]}, "injection", "`net`; valid: `disk`"),
        ("ports", {"adapter": "main"}, "port-binding", "`main`; valid: `files`"),
        ("ports", {"testDouble": ""}, "port-contract", "`testDouble`"),
        ("scenarios", {"requirement": "it works"}, "scenario-requirement", "`it works`; valid: `It works`"),
        ("scenarios", {"kind": "happy"}, "scenario-kind", "`happy`; valid: `positive`"),
        ("scenarios", {"path": []}, "scenario-path", "valid: `app`"),
        ("scenarios", {"checks": ["e2e"]}, "scenario-checks", "`e2e`; valid: `unit`"),
        ("scenarios", {"assertion": " "}, "scenario-contract", "`assertion`"),
        ("scenarios", {"kind": "boundary"}, "coverage", "`positive`"),
        ("risks", {"status": "gone"}, "risk", "`gone`; valid: `open`"),
        ("risks", {"status": "open"}, "risk-open", "`Slow`"),
        ("risks", {"evidence": ""}, "risk-evidence", "`evidence`"),
    ],
)
def test_a_design_finding_names_the_bad_value_and_the_valid_ones(section, change, code, words):
    document = layered()
    assert design.findings(Contract(read(document), {})) == []
    entries = document["design"][section]
    document["design"][section] = change and [entries[0] | change, *entries[1:]]
    first = design.findings(Contract(read(document), {}))[0]
    assert (first.code, words in first.message) == (code, True), first


def test_a_plan_without_a_design_or_with_an_empty_one_says_what_it_lacks():
    empty = {"components": [], "ports": [], "scenarios": [], "risks": []}
    codes = [[f.code for f in design.findings(Contract(read(plan(design=given)), {}))] for given in (None, empty)]
    assert codes == [["missing-design"], ["components", "unowned", "coverage", "coverage"]]


def test_every_path_of_the_workflow_passes_the_gates():
    nodes = [NODE, {"id": "test", "title": "Test", "type": "check", "checks": ["unit"], "dependsOn": ["build"]}]
    recovery = [{"from": "test", "to": "build", "when": "It fails", "maxAttempts": 2, "stop": "Ask"}]
    graph = graphs.workflow(standing(plan(workflow={"nodes": nodes, "recovery": recovery})))
    chain = ["gate_design", "build", "test", "gate_verify", "gate_review", "gate_deliver"]
    assert [(e.source, e.target) for e in graph.edges if not e.dashed] == list(itertools.pairwise(chain))
    assert [e.label for e in graph.edges if e.dashed] == ["It fails (at most 2, then Ask)"]


def test_text_stays_text_in_a_graph(world):
    document = layered() | {"steps": ['a"} \\ ${x} <b>#1; `q` %%\nevil -> node\x1b[2J']}
    world.client.plan("new", document)
    assert '"a\\"} \\\\ \\${x} <b>#1; `q` %% evil -> node [2J [pending]"' in world.ctg("plan", "graph").stdout
    labels = re.findall(r'"([^"\n]*)"', world.ctg("plan", "graph", "--format", "mermaid").stdout)
    assert len(labels) == 5
    assert all(re.fullmatch(r"([\w ,.]|#\d+;)+", label) for label in labels)
    assert world.ctg("plan", "graph", "architecture").stdout.count(" -> n") == 4
    assert "\x1b" not in world.ctg("plan", "show").stdout
