"""Commands that take the id of any work: a pane, a request, or one task of a request."""

import re
import time

import click

from ctg.cli import describe, output, requests
from ctg.cli.session import SECONDS, TIMED_OUT, Session, complete_pane, with_session
from ctgapi.errors import INVALID, NOT_FOUND, TIMEOUT, CtgError
from ctgapi.v1.panes_pb2 import OutputFormat, Pane, PaneKind, PaneState
from ctgapi.v1.requests_pb2 import Request

id_argument = click.argument("work", metavar="ID", shell_complete=complete_pane)


def _find(session: Session, work: str) -> tuple[Pane | Request, str]:
    """A pane, or else a request and maybe one of its tasks. A request's id wins over a pane's name."""
    if not re.fullmatch(r"p[0-9]+", work):
        try:
            request = session.client.request(work.partition(".")[0])
        except CtgError as error:
            if error.kind != NOT_FOUND or re.fullmatch(r"D[0-9]+(\.[0-9]+)?", work):
                raise
        else:
            return request, requests.chosen_tasks(request, work)[0].id if "." in work else ""
    return session.client.show(work), ""


@click.command()
@id_argument
@with_session()
def show(session: Session, work: str) -> None:
    """Show a pane, a request or a task: its state, its result, and what to do next."""
    found, task_id = _find(session, work)
    if isinstance(found, Request):
        return requests.show_request(session, found, task_id)
    check = session.client.check_result(found.id) if found.kind == PaneKind.PANE_KIND_CHECK else None
    if session.as_json:
        return output.emit(found, check=check and output.plain_data(check))
    describe.pane_details(found)
    if check and check.outcome:
        describe.check_verdict(check)
    return None


@click.command()
@id_argument
@click.option("--for", "wanted", metavar="TEXT", help="Return as soon as the pane has printed this.")
@click.option("--timeout", type=SECONDS, metavar="S", help="Give up after this many seconds, and exit 124.")
@with_session(stands_for_command=True)
def wait(session: Session, work: str, wanted: str | None, timeout: float | None) -> int:
    """Wait until a pane ends, and exit as it did. For a check or a request, exit 1 unless it succeeded.

    With --for, exit 0 once the text has appeared, or 1 if the pane ends without it. Giving up stops nothing.
    """
    (found, task_id), began = _find(session, work), time.monotonic()
    if isinstance(found, Request) and wanted is not None:
        raise CtgError(INVALID, "--for applies to a pane, not to a request", f"`ctg show {found.id}` names its panes")
    try:
        if isinstance(found, Request):
            return requests.wait_for(session, found, task_id, timeout)
        if wanted is None:
            return _wait_for_end(session, found, timeout)
        why = f", which is {found.wait.summary}" if found.HasField("wait") else ""
        with session.progress.during(f"waiting for `{wanted}` from {describe.label(found)}{why}"):
            reply = session.client.wait_for_text(found.id, wanted, timeout)
    except CtgError as error:
        if error.kind != TIMEOUT or not timeout or time.monotonic() - began < timeout / 2:
            raise
        session.progress.show("")
        missing = "has not ended" if wanted is None else f"has not printed `{wanted}`"
        message = f"{work} {missing} after {timeout:g} s"
        output.report(CtgError(TIMEOUT, message, f"it goes on; see `ctg show {found.id}`"), session.as_json)
        return TIMED_OUT
    if session.as_json:
        output.emit(reply.pane, found=reply.found)
    if not reply.found:
        session.progress.note(f"{describe.label(found)} did not print `{wanted}`: {describe.outcome(reply.pane)}")
    return 0 if reply.found else 1


def _wait_for_end(session: Session, pane: Pane, timeout: float | None) -> int:
    for update in session.client.follow(pane.id, OutputFormat.OUTPUT_FORMAT_UNSPECIFIED, timeout=timeout):
        assert isinstance(update, Pane)
        pane = update
        session.progress.show(describe.activity(pane) or f"waiting for {describe.label(pane)} to end", after=1)
    session.progress.show("")
    if session.as_json:
        output.emit(pane)
    for remark in describe.remarks(pane):
        session.progress.note(remark)
    status = describe.exit_status(pane)
    if pane.kind == PaneKind.PANE_KIND_CHECK:
        check = session.client.check_result(pane.id)
        if not session.as_json and check.outcome:
            describe.check_verdict(check)
        return 0 if check.passed else status or 1
    return status


@click.command()
@id_argument
@with_session()
def stop(session: Session, work: str) -> int:
    """Stop a pane, a request or a task, with all that it started. Returns after the proof; exits 1 without one."""
    found, task_id = _find(session, work)
    if isinstance(found, Request):
        with session.progress.during(f"ending the workers of {task_id or found.id}"):
            found = session.client.stop_request(found.id, task_id)
        requests.show_request(session, found, task_id)
        return int(found.next.startswith("ctg unlock"))
    with session.progress.during(f"ending the processes of {describe.label(found)}"):
        stopped = session.client.stop(found.id)
    ended = stopped.state == PaneState.PANE_STATE_ENDED
    if session.as_json:
        output.emit(stopped)
    elif ended:
        already = " had already ended:" if found.state == PaneState.PANE_STATE_ENDED else ""
        proof = output.word(stopped.proof, "method")
        output.say(f"{describe.label(stopped)}{already} {describe.outcome(stopped)}" + (proof and f"; proof: {proof}"))
    for remark in describe.remarks(stopped) if not ended or stopped.HasField("wait") else ():
        session.progress.note(remark)
    return 0 if ended else 1
