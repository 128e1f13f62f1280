"""`ctg doctor`, `ctg schema` and `ctg completion`."""

import json
import os
import shutil
import time
from collections.abc import Iterator

import click
from click.shell_completion import get_completion_class

from ctg import systemd
from ctg.cli import output
from ctg.cli.session import Session, with_session
from ctg.connect import agents
from ctgapi.errors import REFUSED, CtgError, wire_text
from ctgapi.v1.daemon_pb2 import Finding, Health


def _failure(name: str, error: CtgError) -> Finding:
    detail = wire_text("; ".join([error.message, *error.details]))
    return Finding(name=name, health=Health.HEALTH_BROKEN, detail=detail, hint=wire_text(error.hint))


def _connections(session: Session) -> Iterator[Finding]:
    """An agent skips hooks that it does not trust without a word, so only one that has fired counts."""
    heard = {entry.agent: entry.unix_seconds for entry in session.client.sessions().last_heard}
    for agent in agents.NAMES:
        if (since := agents.connected_since(agent, os.getcwd())) is None:
            continue
        if heard.get(agent, 0) > since:
            detail = f"its hooks fired {output.duration(time.time() - heard[agent])} ago"
            yield Finding(name=agent, health=Health.HEALTH_OK, detail=detail)
        else:
            detail = "connected, but none of its hooks has fired since its settings last changed"
            yield Finding(name=agent, health=Health.HEALTH_LIMITED, detail=detail, hint=agents.FIRST_RUN[agent])


def _findings(session: Session) -> Iterator[Finding]:
    try:
        running, machine = session.client.daemon(), session.client.diagnose()
    except CtgError as error:
        yield _failure("daemon", error)
        return
    yield Finding(name="daemon", health=Health.HEALTH_OK, detail=f"ctgd {running.version}, pid {running.pid}")
    yield from machine.findings
    if systemd.is_installed(session.client.home):
        yield Finding(name="service", health=Health.HEALTH_OK, detail="a systemd user unit is installed")
    elif shutil.which("systemctl"):
        detail = "started on demand; a logout that ends the session's processes ends panes too"
        yield Finding(name="service", health=Health.HEALTH_LIMITED, detail=detail, hint="run `ctg daemon install`")
    roles = session.client.roles().roles if not any(f.name == "config" and f.hint for f in machine.findings) else []
    for problem in dict.fromkeys(role.error for role in roles if role.error):
        yield Finding(name="workers", health=Health.HEALTH_LIMITED, detail=problem, hint="see `ctg roles`")
    if routed := sorted({role.route.agent for role in roles if role.route.agent}):
        yield Finding(name="workers", health=Health.HEALTH_OK, detail=f"roles run on {', '.join(routed)}")
    yield from _connections(session)
    try:
        project = session.client.draft_project()
    except CtgError as error:
        if error.kind != REFUSED:  # The home directory is no project, and that is no fault.
            yield _failure("project", error)
        return
    if project.exists:
        yield Finding(
            name="project", health=Health.HEALTH_OK, detail=f"checks: {', '.join(project.check_names) or 'none'}"
        )
    else:
        yield Finding(name="project", health=Health.HEALTH_LIMITED, detail="no .ctg.toml", hint="run `ctg init`")


@click.command()
@with_session()
def doctor(session: Session) -> int:
    """Say what works on this machine, and how to get the rest. Exit 1 if something is broken."""
    findings = list(_findings(session))
    if session.as_json:
        output.emit(findings=[output.plain_data(finding) for finding in findings])
    else:
        rows = []
        for finding in findings:
            rows.append([output.colored(output.word(finding, "health")), finding.name, output.text(finding.detail)])
            rows += [["", "", f"hint: {output.text(finding.hint)}"]] if finding.hint else []
        output.table(rows)
    return int(any(finding.health == Health.HEALTH_BROKEN for finding in findings))


@click.command()
@click.argument("name")
@with_session()
def schema(session: Session, name: str) -> None:
    """Print a JSON Schema: config, project, request, role, plan, design-review, final-review or finish."""
    text = session.client.schema(name)
    output.say(json.dumps(json.loads(text)) if session.as_json else text)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@with_session()
def completion(session: Session, shell: str) -> None:
    """Print the completion script for a shell. For bash, put `eval "$(ctg completion bash)"` in ~/.bashrc."""
    completer = get_completion_class(shell)
    assert completer
    script = completer(click.get_current_context().find_root().command, {}, "ctg", "_CTG_COMPLETE").source()
    output.emit(script=script) if session.as_json else output.say(script)
