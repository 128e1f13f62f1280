"""Commands on panes that exist."""

import codecs
import os
import sys
from collections import defaultdict

import click

from ctg.cli import describe, output
from ctg.cli.session import Session, pane_argument, with_session
from ctgapi.errors import INVALID, CtgError
from ctgapi.v1.panes_pb2 import Output, OutputFormat, Pane

_HISTORY_SHOWN = 1000


@click.command()
@click.option("-a", "--all", "with_ended", is_flag=True, help=f"Add the latest {_HISTORY_SHOWN} ended panes.")
@with_session()
def ps(session: Session, with_ended: bool) -> None:
    """List the panes and the connected sessions of every checkout."""
    listing = session.client.panes(ended_limit=_HISTORY_SHOWN if with_ended else 0)
    connected = session.client.sessions().sessions
    if session.as_json:
        return output.emit(listing, sessions=list(map(output.plain_data, connected)))
    if listing.panes:
        describe.pane_table(listing.panes)
    if connected:
        describe.session_table(connected, after_a_gap=bool(listing.panes))
    elif not listing.panes:
        output.say("No panes." if with_ended else "Nothing is running. `ctg ps -a` lists ended panes too.")
    return None


@click.command()
@pane_argument
@with_session()
def restart(session: Session, pane: str) -> int:
    """Stop a pane, then start its command in a new one, in the background and with your present environment.

    A connected agent on a terminal resumes its conversation.
    """
    from ctg.cli.run import announce

    found = session.client.show(pane)
    with session.progress.during(f"ending the processes of {describe.label(found)}"):
        started = session.client.restart(found.id)
    return min(announce(session, started), 1)


@click.command()
@pane_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the pane ends.")
@click.option("--screen", is_flag=True, help="Print what its terminal shows now.")
@click.option("--raw", is_flag=True, help="Print the exact bytes: escape sequences, or an agent's events.")
@with_session()
def logs(session: Session, pane: str, follow: bool, screen: bool, raw: bool) -> None:
    """Print a pane's output, both streams together, or a worker's transcript.

    Escape sequences are removed, except for colours on a terminal. From a pane with pipes into a file or a pipe, the
    bytes are exact.
    """
    if screen and follow:
        raise CtgError(INVALID, "--screen and --follow do not go together", f"watch it with `ctg attach {pane}`")
    if screen:
        shown = session.client.screen(pane)
        return output.emit(shown) if session.as_json else output.say(shown.text)
    found = session.client.show(pane)
    if raw or not (sys.stdout.isatty() or found.HasField("terminal") or found.agent):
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
