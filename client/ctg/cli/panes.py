"""Commands on panes that exist."""

import codecs
import os
import sys
import time
from collections import defaultdict

import click

from ctg.cli import describe, output
from ctg.cli.session import SECONDS, TIMED_OUT, Session, pane_argument, with_session
from ctgapi.errors import INVALID, TIMEOUT, CtgError
from ctgapi.v1.panes_pb2 import Output, OutputFormat, Pane, PaneKind, PaneState

_HISTORY_SHOWN = 1000


@click.command()
@click.option("-a", "--all", "with_ended", is_flag=True, help=f"Add the latest {_HISTORY_SHOWN} ended panes.")
@with_session()
def ps(session: Session, with_ended: bool) -> None:
    """List the panes of every checkout."""
    listing = session.client.panes(ended_limit=_HISTORY_SHOWN if with_ended else 0)
    if session.as_json:
        output.emit(listing)
    elif listing.panes:
        describe.pane_table(listing.panes)
    else:
        output.say("No panes." if with_ended else "Nothing is running. `ctg ps -a` lists ended panes too.")


@click.command()
@pane_argument
@with_session()
def show(session: Session, pane: str) -> None:
    """Show one pane: its state, its proof, and what to do next."""
    found = session.client.show(pane)
    check = session.client.check_result(found.id) if found.kind == PaneKind.PANE_KIND_CHECK else None
    if session.as_json:
        return output.emit(found, check=check and output.plain_data(check))
    describe.pane_details(found)
    if check and check.outcome:
        describe.check_verdict(check)
    return None


@click.command()
@pane_argument
@click.option("--for", "wanted", metavar="TEXT", help="Return as soon as the pane has printed this.")
@click.option("--timeout", type=SECONDS, metavar="S", help="Give up after this many seconds, and exit 124.")
@with_session(stands_for_command=True)
def wait(session: Session, pane: str, wanted: str | None, timeout: float | None) -> int:
    """Wait until a pane ends, and exit as it did. For a check, exit 1 if it did not pass.

    With --for, exit 0 once the text has appeared, or 1 if the pane ends without it. Giving up stops nothing.
    """
    found, began = session.client.show(pane), time.monotonic()
    try:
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
        message = f"{describe.label(found)} {missing} after {timeout:g} s"
        output.report(CtgError(TIMEOUT, message, f"it goes on; see `ctg logs {found.id}`"), session.as_json)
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
@pane_argument
@with_session()
def stop(session: Session, pane: str) -> int:
    """Stop a pane and all that it started, and return after the proof. Exit 1 if there is none."""
    found = session.client.show(pane)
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


@click.command()
@pane_argument
@with_session()
def restart(session: Session, pane: str) -> int:
    """Stop a pane, then start its command in a new one, in the background and with your present environment."""
    from ctg.cli.run import announce

    found = session.client.show(pane)
    with session.progress.during(f"ending the processes of {describe.label(found)}"):
        started = session.client.restart(found.id)
    return min(announce(session, started), 1)


@click.command()
@pane_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the pane ends.")
@click.option("--screen", is_flag=True, help="Print what its terminal shows now.")
@click.option("--raw", is_flag=True, help="Keep escape sequences, also on a terminal.")
@with_session()
def logs(session: Session, pane: str, follow: bool, screen: bool, raw: bool) -> None:
    """Print a pane's output, both streams together.

    Escape sequences are removed, except for colours on a terminal. From a pane with pipes into a file or a pipe, the
    bytes are exact.
    """
    if screen and follow:
        raise CtgError(INVALID, "--screen and --follow do not go together", f"watch it with `ctg attach {pane}`")
    if screen:
        shown = session.client.screen(pane)
        return output.emit(shown) if session.as_json else output.say(shown.text)
    found = session.client.show(pane)
    if raw or not (sys.stdout.isatty() or found.HasField("terminal")):
        form = OutputFormat.OUTPUT_FORMAT_RAW
    elif sys.stdout.isatty() and not session.as_json and not os.environ.get("NO_COLOR"):
        form = OutputFormat.OUTPUT_FORMAT_COLOR
    else:
        form = OutputFormat.OUTPUT_FORMAT_PLAIN
    decoders = defaultdict[int, codecs.IncrementalDecoder](lambda: codecs.getincrementaldecoder("utf-8")("replace"))
    pieces, dropped = [], 0
    for item in session.client.follow(found.id, form, existing_only=not follow):
        session.progress.show(item.wait.summary if isinstance(item, Pane) and follow else "")
        if not isinstance(item, Output):
            continue
        if session.as_json and follow:
            text = decoders[item.stream].decode(item.data)
            output.emit(stream=output.word(item, "stream"), text=text, gapBytes=item.gap_bytes)
        elif session.as_json:
            pieces.append(decoders[item.stream].decode(item.data))
            dropped += item.gap_bytes
        else:
            _print_output(session, item, raw)
    if session.as_json and not follow:
        output.emit(id=found.id, text="".join(pieces), gapBytes=dropped)
    elif form == OutputFormat.OUTPUT_FORMAT_COLOR:
        sys.stdout.write("\x1b[0m")
    return None


def _print_output(session: Session, item: Output, raw: bool) -> None:
    if item.gap_bytes and raw:
        session.progress.note(f"{item.gap_bytes} bytes were dropped here")
    elif item.gap_bytes:
        sys.stdout.buffer.write(f"\n[ctg: {item.gap_bytes} bytes were dropped here]\n".encode())
    sys.stdout.buffer.write(item.data)
    sys.stdout.buffer.flush()


@click.command()
@pane_argument
@click.argument("text", required=False)
@click.option("--key", "keys", multiple=True, metavar="KEY", help="Press this after the text. May be repeated.")
@click.option("--no-enter", is_flag=True, help="Press nothing after the text.")
@click.option("--no-paste", is_flag=True, help="Send the text as keystrokes, as for an editor's commands.")
@with_session()
def send(session: Session, pane: str, text: str | None, keys: tuple[str, ...], no_enter: bool, no_paste: bool) -> None:
    """Paste TEXT into a pane's terminal, then press Enter, or the given keys in its place.

    \b
    A key is one character, ctrl-X, alt-X, f1 to f12, or one of: enter, tab, shift-tab, escape,
    space, backspace, delete, insert, up, down, left, right, home, end, page-up, page-down.
    """
    if text is None and not keys:
        raise CtgError(INVALID, "there is nothing to send", f"give text or a key: `ctg send {pane} --key ctrl-c`")
    pressed = keys or (() if no_enter else ("enter",))
    session.client.send(pane, os.fsencode(text or ""), pressed, paste=not no_paste)
    if session.as_json:
        output.emit(sent=True)
