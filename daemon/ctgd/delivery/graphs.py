"""A delivery's workflow and architecture as graphs, and a graph as D2 or Mermaid. Pure."""

import re

from ctgapi.v1.delivery_pb2 import Graph, GraphEdge, GraphNode, Phase
from ctgd.delivery.forms import Design, Node, Workflow
from ctgd.delivery.standing import Standing

_D2_SHAPES = {"gate": "hexagon", "decision": "diamond", "artifact": "page", "port": "oval"}
_MERMAID_SHAPES = {"gate": ("{{", "}}"), "decision": ("{", "}"), "artifact": ("[/", "/]"), "port": ("([", "])")}


def _state(now: Standing, node: Node) -> str:
    """Only what the daemon has observed. A decision or an artifact is never taken to have gone well."""
    if node.type == "work":
        return now.delivery.progress.get(node.step, "pending")
    if node.type == "check":
        return "done" if all(map(now.is_fresh, node.checks)) else "pending"
    return "proposed"


def workflow(now: Standing) -> Graph:
    plan, completion = now.delivery.plan, now.completion
    of_steps = [
        Node.model_construct(id=f"step:{s.id}", title=s.title, type="work", step=s.id, depends_on=needs)
        for s in plan.steps
        for needs in [[f"step:{need}" for need in s.depends_on]]
    ]
    drawn = plan.workflow or Workflow.model_construct(nodes=of_steps, recovery=[])
    required = now.contract.verification == "required"
    gates = {
        "gate_design": ("Design approval", not now.lock()),
        "gate_verify": ("Fresh checks", required and not (completion.pending_checks or now.unverified())),
        "gate_review": ("Final review", required and not completion.review),
        "gate_deliver": ("Handoff", now.phase == Phase.PHASE_VERIFIED),
    }
    graph = Graph()
    for name, (title, passed) in gates.items():
        graph.nodes.append(GraphNode(id=name, title=title, kind="gate", state="done" if passed else "pending"))
    needed = {need for node in drawn.nodes for need in node.depends_on}
    for node in drawn.nodes:
        title = f"{node.title}: {node.condition}" if node.condition else node.title
        graph.nodes.append(GraphNode(id=node.id, title=title, kind=node.type, state=_state(now, node)))
        graph.edges.extend(GraphEdge(source=need, target=node.id) for need in node.depends_on or ["gate_design"])
        if node.id not in needed:
            graph.edges.add(source=node.id, target="gate_verify")
    graph.edges.add(source="gate_verify", target="gate_review")
    graph.edges.add(source="gate_review", target="gate_deliver")
    for edge in drawn.recovery:
        label = f"{edge.when} (at most {edge.max_attempts}, then {edge.stop})"
        graph.edges.add(source=edge.source, target=edge.to, label=label, dashed=True)
    return graph


def architecture(now: Standing) -> Graph:
    design, graph = now.delivery.plan.design or Design(), Graph()
    edges = []
    for it in design.components or ():
        graph.nodes.add(id=f"component:{it.id}", title=f"{it.id} ({it.layer}): {it.responsibility}", kind="component")
        edges += [GraphEdge(source=f"component:{it.id}", target=f"component:{need}") for need in it.dependencies]
    for port in design.ports or ():
        graph.nodes.add(id=(name := f"port:{port.id}"), title=f"{port.id}: {port.input} -> {port.output}", kind="port")
        for label, end in (("owns", port.owner), ("implements", port.adapter), ("injects", port.composition_root)):
            edges.append(GraphEdge(source=f"component:{end}", target=name, label=label, dashed=True))
    # A design is stored before it is valid.
    known = {node.id for node in graph.nodes}
    graph.edges.extend(edge for edge in edges if {edge.source, edge.target} <= known)
    return graph


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _label(node: GraphNode) -> str:
    return f"{node.title} [{node.state}]" if node.state else node.title


def _keys(graph: Graph) -> dict[str, str]:
    """An id could be a keyword of either language."""
    return {
        node.id: node.id if node.kind == "gate" else f"n{number}_{re.sub(r'[^a-z0-9]', '_', node.id)}"
        for number, node in enumerate(graph.nodes)
    }


def d2(graph: Graph) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'([\\"$])', r"\\\1", _one_line(text)) + '"'

    keys, lines = _keys(graph), ["direction: down"]
    for node in graph.nodes:
        lines.append(f"{keys[node.id]}: {quoted(_label(node))} {{shape: {_D2_SHAPES.get(node.kind, 'rectangle')}}}")
    for edge in graph.edges:
        rest = f": {quoted(edge.label)} {{style.stroke-dash: 3}}" if edge.dashed else ""
        lines.append(f"{keys[edge.source]} -> {keys[edge.target]}{rest}")
    return "\n".join(lines) + "\n"


def mermaid(graph: Graph) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r"[^\w ,.]|_", lambda found: f"#{ord(found[0])};", _one_line(text)) + '"'

    keys, lines = _keys(graph), ["flowchart TD"]
    for node in graph.nodes:
        opening, closing = _MERMAID_SHAPES.get(node.kind, ("[", "]"))
        lines.append(f"  {keys[node.id]}{opening}{quoted(_label(node))}{closing}")
    for edge in graph.edges:
        arrow = f"-.->|{quoted(edge.label)}|" if edge.dashed else "-->"
        lines.append(f"  {keys[edge.source]} {arrow} {keys[edge.target]}")
    return "\n".join(lines) + "\n"
