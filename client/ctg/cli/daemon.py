"""`ctg daemon` and `ctg events`."""

import time

import click

from ctg.cli import output
from ctg.cli.session import Session, with_session
from ctg.client import Client
from ctgapi import __version__
from ctgapi.errors import UNAVAILABLE, CtgError


@click.group()
def daemon() -> None:
    """Start, stop, inspect or install the daemon. Panes keep running without it."""


def _show(session: Session, client: Client) -> None:
    with session.progress.during("waiting for the daemon", after=2):
        found = client.daemon()
    if session.as_json:
        return output.emit(found, running=True)
    output.say(f"ctgd {found.version} is running as pid {found.pid}")
    rows = [
        ["up", output.duration(time.time() - found.started_unix_seconds)],
        ["panes", str(found.pane_count)],
        ["socket", output.text(found.socket)],
        ["config", output.path(found.config_file)],
        ["log", output.path(found.log_file)],
    ]
    output.table(rows, indent="  ")
    if found.version != __version__:
        output.say(f"note: this ctg is {__version__}; `ctg daemon restart` starts a daemon of that version")
    return None


@daemon.command()
@with_session()
def start(session: Session) -> None:
    """Start it, unless it is running."""
    _show(session, session.client)


@daemon.command()
@with_session()
def status(session: Session) -> int:
    """Say whether it is running, without starting it. Exit 1 if it is not."""
    client = Client(auto_start=False)
    try:
        _show(session, client)
    except CtgError as error:
        if error.kind != UNAVAILABLE or client.home.daemon_lives():
            raise
        absent = {"running": False, "pid": None, "version": None, "socket": None}
        output.emit(None, **absent) if session.as_json else output.say("The daemon is not running.")
        return 1
    return 0


def _stop(session: Session, restart: bool = False) -> bool:
    """False if there was no daemon."""
    try:
        with session.progress.during("waiting for the daemon to exit"):
            session.client.stop_daemon(restart)
    except CtgError as error:
        if error.kind != UNAVAILABLE or session.client.home.daemon_lives():
            raise
        return False
    return True


@daemon.command()
@with_session()
def stop(session: Session) -> None:
    """Stop it. Running panes go on, and queued ones wait for its return."""
    stopped = _stop(session)
    message = "The daemon has stopped; panes keep running." if stopped else "The daemon was not running."
    output.emit(stopped=stopped) if session.as_json else output.say(message)


@daemon.command()
@with_session()
def restart(session: Session) -> None:
    """Stop it and start it again, as after an upgrade. Panes and queues carry on."""
    from ctg.starter import confinement

    # From inside a pane, the daemon has to bring its successor up itself.
    _stop(session, restart=bool(confinement(session.client.home)))
    _show(session, session.client)


@daemon.command()
@with_session()
def install(session: Session) -> int:
    """Install and enable a systemd user unit, so that systemd starts and revives the daemon."""
    from ctg import systemd

    systemd.install(session.client.home)
    failure = systemd.systemctl("daemon-reload") or systemd.systemctl("enable", systemd.UNIT)
    if session.as_json:
        output.emit(unit=systemd.unit_path(), enabled=not failure)
    else:
        output.say(f"Wrote {output.text(systemd.unit_path())}.")
    if failure:
        session.progress.note(f"it is not enabled yet: {failure}")
        session.progress.note(f"in a login session, run `systemctl --user enable {systemd.UNIT}`")
    elif not session.as_json:
        output.say("It is enabled. `ctg daemon restart` hands a running daemon over to systemd.")
    return 0


@click.command()
@click.option("--since", type=click.IntRange(0, 1 << 62), default=0, metavar="N", help="Only events after number N.")
@click.option("-f", "--follow", is_flag=True, help="Go on as events happen.")
@with_session()
def events(session: Session, since: int, follow: bool) -> None:
    """Print the event log, oldest first."""
    for event in session.client.events(since, follow):
        if session.as_json:
            output.emit(event)
            continue
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.unix_seconds))
        kind = output.word(event, "kind").replace("_", " ")
        output.say(f"{event.number:>5}  {when}  {kind:<15}  {event.subject_id:<5}  {output.text(event.summary)}")
