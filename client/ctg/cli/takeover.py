"""`ctg takeover`."""

import os

import click

from ctg.cli import reports, terminal
from ctg.cli.relay import Relay
from ctg.cli.requests import chosen_tasks, follow, show_request, wait_for
from ctg.cli.session import Session, with_session
from ctgapi.errors import INVALID, CtgError
from ctgapi.v1.panes_pb2 import PaneState
from ctgapi.v1.requests_pb2 import Action, Request


@click.command()
@click.argument("request_id", metavar="ID")
@click.argument("task_id", metavar="TASK")
@with_session()
def takeover(session: Session, request_id: str, task_id: str) -> int:
    """Resume a task's conversation on this terminal, in its worktree. What you commit there is checked again.

    A worker that is still at it is stopped first. For a command or a configured agent, you get a shell.
    """
    client = session.client
    request = client.request(request_id)
    (task,) = chosen_tasks(request, task_id)
    if not (terminal.in_foreground(0) and os.isatty(1)):
        raise CtgError(INVALID, "a takeover needs a terminal", f'use `ctg request revise {request.id} {task.id} "..."`')
    if reports.state(task) in ("working", "checking"):
        with session.progress.during(f"stopping {task.id}", after=0):
            client.stop_request(request.id, task.id)
    if reports.state(task) != "attended":
        client.act(request.id, Action.ACTION_TAKEOVER, task=task.id)

    def has_terminal(view: Request) -> bool:
        (now,) = chosen_tasks(view, task.id)
        return bool(now.takeover_pane_id) or reports.state(now) != "attended"

    request = follow(session, request, has_terminal)
    if not (pane_id := chosen_tasks(request, task.id)[0].takeover_pane_id):
        show_request(session, request, task.id)
        return 1
    session.progress.note(f"leave it to have your commits checked; {terminal.DETACH_KEY_NAME} detaches")
    result = Relay(session, on_terminal=True).run(lambda: client.show(pane_id))
    if result.pane and result.pane.state == PaneState.PANE_STATE_ENDED:
        return wait_for(session, request, task.id)
    session.progress.note(f"it goes on in {pane_id}; `ctg takeover {request.id} {task.id}` returns to it")
    return 128 + result.signal if result.signal else 0
