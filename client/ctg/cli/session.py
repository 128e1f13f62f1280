"""What every command shares: a client, `--json`, progress, and the way from an error to an exit status."""

import functools
import signal
from collections.abc import Callable
from typing import Any

import click
from click.shell_completion import CompletionItem

from ctg.cli import output
from ctg.cli.progress import Progress
from ctg.client import Client
from ctgapi import errors
from ctgapi.errors import CtgError

TIMED_OUT, OWN_FAILURE = 124, 125
SECONDS = click.FloatRange(min=0, min_open=True, max=366 * 86400)
_STATUSES = {errors.INVALID: 2, errors.NOT_FOUND: 2, errors.NO_PROGRAM: 2, errors.NOT_EXECUTABLE: 2, errors.BUSY: 75}
_STATUSES_AS_COMMAND = _STATUSES | {errors.NO_PROGRAM: 127, errors.NOT_EXECUTABLE: 126}


class Session:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.progress = Progress()

    @functools.cached_property
    def client(self) -> Client:
        return Client(on_outage=lambda why: self.progress.note(why) if why else None)


def with_session(stands_for_command: bool = False) -> Callable[[Callable[..., int | None]], Callable[..., int]]:
    """Pass a `Session` first. Where ctg stands for a command, its own failure must not look like that command's."""

    def decorate(function: Callable[..., int | None]) -> Callable[..., int]:
        @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> int:
            session = Session(as_json or click.get_current_context().find_root().params["as_json"])
            try:
                return function(session, **options) or 0
            except CtgError as error:
                failure = error
            except BrokenPipeError:
                return 128 + signal.SIGPIPE
            except (click.ClickException, click.Abort):
                raise
            except OSError as error:
                failure = CtgError(errors.REFUSED, f"{error.filename or 'ctg'}: {error.strerror}", "fix that and retry")
            except Exception as error:
                failure = CtgError(errors.INTERNAL, f"ctg failed: {error!r}", "this is a bug; run `ctg doctor`")
            finally:
                session.progress.show("")
            output.report(failure, session.as_json)
            if stands_for_command:
                return _STATUSES_AS_COMMAND.get(failure.kind, OWN_FAILURE)
            return _STATUSES.get(failure.kind, 1)

        return run

    return decorate


def complete_pane(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    try:
        panes = Client(auto_start=False).panes(ended_limit=20).panes
    except CtgError:
        return []
    choices = {word: output.word(pane, "state") for pane in panes for word in (pane.id, output.text(pane.name))}
    return [CompletionItem(word, help=state) for word, state in choices.items() if word.startswith(typed)]


pane_argument = click.argument("pane", shell_complete=complete_pane)
