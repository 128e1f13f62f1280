"""Handing work to workers, and following it."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

import click

from ctg.cli import output, reports
from ctg.cli.session import Session, with_session
from ctg.client import Client
from ctgapi import MAX_DOCUMENT_BYTES
from ctgapi.errors import INVALID, CtgError
from ctgapi.v1.requests_pb2 import Request, Task, Verdict

_SETTLED = ("completed", "failed", "blocked", "stopped", "skipped", "ready to integrate", "needs attention", "rejected")


def chosen_tasks(request: Request, task_id: str) -> list[Task]:
    """A task is named as `D7.1`, or as `REQUEST.TASK`."""
    tasks = [t for t in request.tasks if task_id.lower() in ("", t.id.lower(), f"{request.id}.{t.id}")]
    if not tasks:
        raise CtgError(INVALID, f"{request.id} has no task {task_id}", f"see `ctg show {request.id}`")
    return tasks


def show_request(session: Session, request: Request, task_id: str = "", with_outlook: bool = True) -> None:
    tasks = chosen_tasks(request, task_id)
    if session.as_json:
        return output.emit(request, tasks=[output.plain_data(task) for task in tasks])
    return reports.details(request, tasks, with_outlook)


def follow(
    session: Session, request: Request, rests: Callable[[Request], bool] | None = None, timeout: float | None = None
) -> Request:
    """Show live progress until a request comes to rest, or the part of it that matters does."""
    try:
        for view in session.client.watch_request(request.id, timeout):
            request = view
            if rests and rests(request):
                break
            if reports.state(request) in ("pending", "running"):
                session.progress.show_changing(partial(reports.progress, request, session.progress.live))
    except KeyboardInterrupt:
        session.progress.show("")
        session.progress.note(
            f"{request.id} goes on; `ctg wait {request.id}` returns to it, `ctg stop {request.id}` ends it"
        )
        raise
    session.progress.show("")
    return request


def went_well(request: Request, task_id: str = "") -> bool:
    """Work that only waits to be landed has gone well."""
    if request.HasField("review") and not task_id:
        return request.review.verdict == Verdict.VERDICT_SHIP
    states = {reports.state(task) for task in chosen_tasks(request, task_id)}
    if task_id:
        return states <= {"completed", "ready to integrate"}
    if reports.state(request) != "needs attention":
        return reports.state(request) == "completed"
    failed = request.halted or request.paused or (request.generations and request.generations[-1].cause)
    return not failed and "needs attention" not in states and not request.next.startswith("ctg unlock")


def wait_for(session: Session, request: Request, task_id: str = "", timeout: float | None = None) -> int:
    def task_rests(view: Request) -> bool:
        return reports.state(chosen_tasks(view, task_id)[0]) in _SETTLED

    request = follow(session, request, task_rests if task_id else None, timeout)
    show_request(session, request, task_id)
    return int(not went_well(request, task_id))


def _is_a_file(word: str) -> bool:
    looks_like_one = not any(map(str.isspace, word)) and (
        word.lower().endswith((".json", ".yaml", ".yml")) or word.startswith(("./", "../", "/"))
    )
    return word == "-" or looks_like_one or (os.path.exists(word) and not os.path.isdir(word))


def _read_document(name: str) -> bytes:
    try:
        with click.open_file(name, "rb") as file:
            return bytes(file.read(MAX_DOCUMENT_BYTES + 1))
    except OSError as error:
        raise CtgError(INVALID, f"cannot read {name}: {error.strerror}", "check the path of the request") from None


def warn(session: Session, request: Request) -> None:
    for warning in request.warnings:
        session.progress.note(warning)


@click.command()
@click.argument("work", nargs=-1, required=True, metavar='FILE | - | "TASK"...')
@click.option("--role", default="", help="For tasks given as text. Default: scout, or implementer with write access.")
@click.option(
    "--access", type=click.Choice(["read", "write"], case_sensitive=False), help="Default: as the role needs."
)
@click.option("--worktree", is_flag=True, help="Give each task a worktree; `ctg land` then lands the work.")
@click.option("--dry-run", is_flag=True, help="Check the request and show its plan; start nothing.")
@click.option("--wait", is_flag=True, help="Follow it until it rests, and exit 1 if anything failed.")
@with_session()
def delegate(
    session: Session, work: tuple[str, ...], role: str, access: str | None, worktree: bool, dry_run: bool, wait: bool
) -> int:
    """Hand work to workers, as a request in JSON or YAML, or as one text for each task. Prints the request's id."""
    if access and worktree:
        raise CtgError(INVALID, "--access and --worktree do not go together", "a task in a worktree always writes")
    if any(map(_is_a_file, work)):
        if len(work) > 1:
            raise CtgError(INVALID, "a request file goes alone", "give one file, or tasks as quoted text")
        if role or access or worktree:
            raise CtgError(
                INVALID, f"--role, --access and --worktree do not apply to the file {work[0]}", "set them in the file"
            )
        request = session.client.delegate(_read_document(work[0]), dry_run=dry_run)
    else:
        request = session.client.delegate_tasks(
            work, role=role, access=access or "", isolated=worktree, dry_run=dry_run
        )
        if not (role or access or worktree or dry_run):
            session.progress.note("a scout will read and answer; to have files changed, add `--access write`")
    warn(session, request)
    if request.id and wait:
        return wait_for(session, request)
    if session.as_json:
        output.emit(request)
    elif request.id:
        output.say(request.id)
        waiting = f" is {request.note};" if request.note.startswith("waiting") else " has started;"
        session.progress.note(f"{request.id}{waiting} `{request.next}` gives its result")
    else:
        reports.plan(request)
    return 0


@click.command()
@click.argument("words", nargs=-1, metavar="[TARGET] [FOCUS...]")
@click.option("--request-file", type=click.File("rb"), help="What the change was meant to do.")
@with_session()
def review(session: Session, words: tuple[str, ...], request_file: BinaryIO | None) -> int:
    """Have fresh reviewers read a change, and give one verdict. Exit 0 only for Ship.

    TARGET is a range A..B, a branch, a commit or '#N' for a pull request. Without one, it is the uncommitted work.
    """
    with session.progress.during("reading the change"):
        request = session.client.start_review(words, request_file.read(MAX_DOCUMENT_BYTES) if request_file else b"")
    if request.review.reused:
        show_request(session, request)
        return 0
    warn(session, request)
    return wait_for(session, request)


@click.command()
@with_session()
def roles(session: Session) -> None:
    """List the roles, where each comes from, what it may use and which agent runs it."""
    listing = session.client.roles()
    if session.as_json:
        return output.emit(listing)
    for role in listing.roles:
        source = f" ({output.path(os.fsencode(role.source))})" if role.source else ""
        output.say(f"{click.style(output.text(role.name), bold=True)}{source} {output.text(role.description)}")
        rows = [
            [kind, output.text(", ".join(getattr(role, kind)))] for kind in ("tools", "extensions", "skills", "mcps")
        ]
        rows.append(["runs on", f"{reports.route(role.route)} ({role.model_class})" if role.route.agent else ""])
        rows.append([click.style("error", fg="red"), output.text(role.error)])
        output.table([row for row in rows if row[1]], indent="  ")
    for warning in listing.warnings:
        session.progress.note(warning)
    return None


@click.command()
@with_session()
def mcp(session: Session) -> None:
    """Serve tools to an agent over stdio: delegation, plans, commands and checks. A worker gets only its role's."""
    import anyio

    from ctg.mcp.server import serve

    if sys.stdin.isatty():
        raise CtgError(INVALID, "`ctg mcp` speaks to an agent, not to a terminal", "register it as a stdio MCP server")
    # Not every agent tells its servers that it is one, and the daemon allows an agent less than a person.
    anyio.run(serve, Client(environment={"AI_AGENT": "mcp", **os.environ}))
