"""`ctg run` and `ctg attach`."""

import os
import re
import signal
from collections.abc import Sequence

import click

from ctg.calls import new_key
from ctg.cli import describe, output, streams, terminal
from ctg.cli.relay import Relay, Result
from ctg.cli.session import OWN_FAILURE, SECONDS, Session, pane_argument, with_session
from ctgapi.errors import INVALID, REFUSED, CtgError
from ctgapi.v1.panes_pb2 import Access, EndReason, Foreground, Pane, PaneState, Stdin, Stream


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-d", "--detach", is_flag=True, help="Print the pane's id and return at once.")
@click.option("--name", default="", help="A name to use in place of the id.")
@click.option(
    "--access",
    type=click.Choice(["write", "read", "unlocked"], case_sensitive=False),
    default="write",
    help="write (the default) waits for the checkout and holds it; read cannot change it; unlocked is on its own.",
)
@click.option("--timeout", type=SECONDS, metavar="S", help="Stop it after this many seconds of running.")
@click.option("--no-wait", is_flag=True, help="Exit 75 rather than queue.")
@click.option("--tty/--no-tty", default=None, help="A terminal, or pipes. Default: a terminal with -d or on one.")
@click.argument("argv", nargs=-1, required=True, metavar="-- CMD...")
@with_session(stands_for_command=True)
def run(
    session: Session,
    detach: bool,
    name: str,
    access: str,
    timeout: float | None,
    no_wait: bool,
    tty: bool | None,
    argv: tuple[str, ...],
) -> int:
    """Run a command in a pane, and exit as it does.

    The checkout is held until every process that the command started is proved gone. On a terminal, Ctrl-\\ detaches.
    """
    return run_command(session, argv, access, detach, name, timeout, no_wait, tty)


def run_command(
    session: Session,
    argv: Sequence[str],
    access: str,
    detach: bool,
    name: str,
    timeout: float | None = None,
    no_wait: bool = False,
    tty: bool | None = None,
) -> int:
    _require_no_substitution(argv)
    interactive = terminal.in_foreground(0) and os.isatty(1) and not session.as_json
    tty = (detach or (interactive and os.isatty(2))) if tty is None else tty
    on_terminal = tty and interactive
    key, stdin = new_key(), Stdin.STDIN_UNSPECIFIED if on_terminal else _kind_of_stdin()
    foreground = Foreground(
        stdin=stdin,
        has_terminal=on_terminal,
        stdin_pipe=streams.pipe_inode(0),
        stdout_pipe=streams.pipe_inode(1),
        merge_stderr=streams.outputs_are_one(),
        writes_file=streams.output_goes_to_a_file(),
    )

    def start() -> Pane:
        pane = session.client.start(
            argv,
            name=name,
            access=Access.Value(f"ACCESS_{access.upper()}"),
            terminal=terminal.size() if tty else None,
            timeout_seconds=timeout,
            wait_for_checkout=not no_wait,
            foreground=None if detach else foreground,
            request_key=key,
        )
        if access == "write" and not pane.HasField("checkout"):
            session.progress.note(f"{os.fsdecode(pane.directory)} is not a checkout, so this runs unlocked")
        return pane

    if detach:
        return announce(session, start())
    relay = Relay(session, key, on_terminal, stdin)
    if session.as_json:
        relay.descriptors[Stream.STREAM_STDOUT] = 2
    return _conclude(session, relay.run(start))


def announce(session: Session, pane: Pane) -> int:
    """Tell of a pane that has just been started in the background."""
    if pane.end_reason == EndReason.END_REASON_FAILED_TO_START:
        hint = "check the program, and the interpreter on its first line"
        output.report(CtgError(REFUSED, f"{describe.label(pane)} did not start: {pane.note}", hint), session.as_json)
        return describe.exit_status(pane)
    output.emit(pane) if session.as_json else output.say(pane.id)
    if pane.HasField("wait"):
        session.progress.note(f"{describe.label(pane)} is {pane.wait.summary}")
    elif pane.access == Access.ACCESS_WRITE:
        session.progress.note(f"{describe.label(pane)} holds {output.path(pane.checkout)} until it ends")
    else:
        session.progress.note(f"{describe.label(pane)} holds nothing")
    return 0


def _kind_of_stdin() -> Stdin.ValueType:
    if os.isatty(0):
        return Stdin.STDIN_TYPED if terminal.in_foreground(0) else Stdin.STDIN_UNSPECIFIED
    return Stdin.STDIN_UNSPECIFIED if os.path.samestat(os.fstat(0), os.stat(os.devnull)) else Stdin.STDIN_PIPED


def _require_no_substitution(argv: Sequence[str]) -> None:
    for word in argv:
        if re.fullmatch(r"/(dev|proc/self)/fd/[1-9][0-9]+", word) and os.path.exists(word):
            hint = "put the whole command in a shell: `ctg run -- bash -c '...'`"
            raise CtgError(
                INVALID, f"{word} is open only in this shell; a pane gets just stdin, stdout and stderr", hint
            )


def _conclude(session: Session, result: Result) -> int:
    pane = result.pane
    if pane is None:
        return 128 + result.signal
    if session.as_json:
        output.emit(pane)
    if pane.state not in (PaneState.PANE_STATE_ENDED, PaneState.PANE_STATE_UNPROVEN):
        if result.detached:
            os.write(2, b"\n")
            session.progress.note(f"detached from {describe.label(pane)}; `ctg attach {pane.id}` returns to it")
        elif result.signal in (signal.SIGINT, signal.SIGTERM):
            session.progress.note(f"{describe.label(pane)} has not ended; see `ctg show {pane.id}`")
        return 128 + result.signal if result.signal else 0
    asked_for = result.signal and pane.state == PaneState.PANE_STATE_ENDED
    for remark in () if asked_for else describe.remarks(pane):
        session.progress.note(remark)
    if asked_for and not pane.HasField("exit_code"):
        return 128 + result.signal
    return OWN_FAILURE if result.lost_bytes else describe.exit_status(pane)


@click.command()
@pane_argument
@with_session(stands_for_command=True)
def attach(session: Session, pane: str) -> int:
    """Put a pane on this terminal. Ctrl-\\ detaches, and leaves it running.

    Several terminals may attach at once; the pane takes the size of the smallest.
    """
    found = session.client.show(pane)
    if not (terminal.in_foreground(0) and os.isatty(1)):
        raise CtgError(INVALID, "attaching needs a terminal", f"use `ctg logs -f {found.id}` and `ctg send {found.id}`")
    if found.state == PaneState.PANE_STATE_ENDED:
        raise CtgError(REFUSED, f"{describe.label(found)} has ended", f"see `ctg logs {found.id}`")
    if found.id == os.environ.get("CTG_PANE"):
        raise CtgError(REFUSED, f"this terminal is {describe.label(found)} itself", "attach from another terminal")
    if found.HasField("terminal"):
        session.progress.note(f"attaching to {describe.label(found)}; {terminal.DETACH_KEY_NAME} detaches")
    return _conclude(session, Relay(session, on_terminal=True).run(lambda: found))
