"""What a design lacks before it can be reviewed. Pure."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from pydantic.alias_generators import to_camel

from ctgd.delivery.forms import Component, Design, Form, Port, Risk, Scenario
from ctgd.delivery.references import choices, cycle, quoted, repeated, unknown
from ctgd.delivery.state import Contract, DesignFinding

MAX_FINDINGS = 100
LAYERS = ("core", "adapter", "composition", "presentation")
SCENARIO_KINDS = ("positive", "failure", "boundary")
_ID = re.compile(r"[a-z][a-z0-9_-]{0,63}")
_PORT_CONTRACT = ("input", "output", "errors", "injection", "test_double", "integration_assertion")
Findings = Iterator[DesignFinding]


def findings(contract: Contract) -> list[DesignFinding]:
    if contract.plan.design is None:
        return list(_each("missing-design", "design", ["the plan has no `design`; see `ctg plan guide`"]))
    return list(islice(_judge(contract, contract.plan.design), MAX_FINDINGS))


def _each(code: str, target: str, messages: Iterable[str]) -> Findings:
    return (DesignFinding(code=code, target=target[:100], message=message) for message in messages)


def _blank(entry: Form, *fields: str) -> Iterator[str]:
    return (f"`{to_camel(field)}` is blank" for field in fields if not getattr(entry, field))


def _some_of(what: str, values: Sequence[str], valid: Collection[str]) -> Iterable[str]:
    return unknown(what, values, valid) if values else [f"it names no {what}; {choices(valid)}"]


def _judge(contract: Contract, design: Design) -> Findings:
    for section in Design.key_names():
        if (entries := getattr(design, section)) is None:
            yield from _each("array", section, [f"`{section}` is missing; give a list, even an empty one"])
        ids = [entry.id for entry in entries or ()]
        unsafe = (f"the id {quoted(i)} must match {_ID.pattern}" for i in ids if not _ID.fullmatch(i))
        yield from _each("identity", section, [*repeated("id", ids), *unsafe])
    if design.components == []:
        yield from _each("components", "components", ["there is no component"])
    layers = {component.id: component.layer for component in design.components or ()}
    owned: dict[str, dict[str, None]] = {}
    for port in design.ports or ():
        owned.setdefault(port.owner, {})[port.id] = None
    for component in design.components or ():
        yield from _component(component, layers, owned.get(component.id, {}), contract)
    needs = {c.id: [name for name in c.dependencies if name != c.id] for c in design.components or ()}
    yield from _each("cycle", "components", cycle(needs))
    by_layer = {layer: {name: None for name in layers if layers[name] == layer} for layer in LAYERS}
    for port in design.ports or ():
        yield from _port(port, layers, by_layer)
    for scenario in design.scenarios or ():
        yield from _scenario(scenario, layers, contract)
    for risk in design.risks or ():
        yield from _risk(risk)
    for requirement in contract.own_criteria:
        yield from _requirement(requirement, design, layers)


def _component(it: Component, layers: dict[str, str], ports: Collection[str], contract: Contract) -> Findings:
    yield from _each("srp", it.id, _blank(it, "responsibility"))
    if not it.excludes or not all(it.excludes):
        yield from _each("srp", it.id, ["`excludes` must name what it is not responsible for, with no blank entry"])
    yield from _each("layer", it.id, unknown("layer", [it.layer], LAYERS))
    yield from _each("dependencies", it.id, unknown("component", it.dependencies, layers))
    if it.id in it.dependencies:
        yield from _each("dependencies", it.id, [f"{quoted(it.id)} depends on itself"])
    adapters = [name for name in it.dependencies if it.layer == "core" and layers.get(name) == "adapter"]
    yield from _each(
        "inversion", it.id, (f"core code depends on the adapter {quoted(a)}; use a port" for a in adapters)
    )
    yield from _each("ownership", it.id, _some_of("requirement", it.requirements, contract.criteria))
    if it.external_dependencies is None:
        yield from _each("injection", it.id, ["`externalDependencies` is missing; list the ports that it owns, or []"])
    yield from _each("injection", it.id, unknown("port of its own", it.external_dependencies or (), ports))


def _port(it: Port, layers: Collection[str], by_layer: dict[str, dict[str, None]]) -> Findings:
    yield from _each("port-binding", it.id, unknown("owner", [it.owner], layers))
    yield from _each("port-binding", it.id, unknown("adapter component", [it.adapter], by_layer["adapter"]))
    roots = by_layer["composition"]
    yield from _each("port-binding", it.id, unknown("composition component", [it.composition_root], roots))
    yield from _each("port-contract", it.id, _blank(it, *_PORT_CONTRACT))


def _scenario(it: Scenario, components: Collection[str], contract: Contract) -> Findings:
    yield from _each("scenario-requirement", it.id, unknown("requirement", [it.requirement], contract.criteria))
    yield from _each("scenario-kind", it.id, unknown("kind", [it.kind], SCENARIO_KINDS))
    yield from _each("scenario-path", it.id, _some_of("component", it.path, components))
    yield from _each("scenario-checks", it.id, _some_of("check", it.checks, contract.checks))
    yield from _each("scenario-contract", it.id, _blank(it, "input", "expected", "assertion"))


def _risk(it: Risk) -> Findings:
    yield from _each("risk", it.id, [*_blank(it, "description"), *unknown("status", [it.status], ("open", "resolved"))])
    if it.blocking is None:
        yield from _each("risk", it.id, ["`blocking` is missing; valid: `true`, `false`"])
    if it.status == "open" and it.blocking:
        yield from _each("risk-open", it.id, [f"{quoted(it.description)} is open and blocking; resolve it first"])
    if it.status == "resolved":
        yield from _each("risk-evidence", it.id, _blank(it, "evidence"))


def _requirement(text: str, design: Design, components: Collection[str]) -> Findings:
    if not any(text in component.requirements for component in design.components or ()):
        yield from _each("unowned", text, [f"no component lists this requirement; {choices(components)}"])
    kinds = {scenario.kind for scenario in design.scenarios or () if scenario.requirement == text}
    if "positive" not in kinds:
        yield from _each("coverage", text, ["it has no scenario of the kind `positive`"])
    if not kinds & {"failure", "boundary"}:
        yield from _each("coverage", text, ["it has no scenario of the kind `failure` or `boundary`"])
