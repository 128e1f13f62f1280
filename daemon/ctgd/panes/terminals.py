"""Talking to a pane: its screen, its keyboard, its stdin."""

from ctgapi.errors import INVALID, REFUSED, CtgError
from ctgapi.v1.panes_pb2 import Pane, SendInputRequest, Viewer, WriteStdinRequest
from ctgd.panes import keys, lifecycle
from ctgd.panes.live import LivePane, encode_input, not_running, screen_of
from ctgd.panes.plan import terminal_size
from ctgd.panes.registry import Panes
from ctgd.panes.screen import Screen

MAX_INPUT_BYTES = 1 << 20
_MAX_KEYS = 256


class Terminals:
    def __init__(self, panes: Panes) -> None:
        self._panes = panes

    def screen(self, pane: Pane) -> Screen:
        live = self._panes.live.get(pane.id)
        screen = live.screen if live else screen_of(pane, self._panes.directory_of(pane.id), lambda _: None, new=False)
        if screen is None:
            hint = f"read it with `ctg logs {pane.id}`, or start it with `--tty`"
            raise CtgError(REFUSED, f"{pane.id} ({pane.name}) has pipes, not a terminal", hint)
        return screen

    def _live(self, pane: Pane) -> LivePane:
        if pane.id not in self._panes.live:
            raise not_running(pane)
        return self._panes.live[pane.id]

    async def send(self, pane: Pane, request: SendInputRequest) -> None:
        screen, live = self.screen(pane), self._live(pane)
        if len(request.text) > MAX_INPUT_BYTES or len(request.keys) > _MAX_KEYS:
            message = f"the input is larger than {MAX_INPUT_BYTES >> 20} MiB or {_MAX_KEYS} keys"
            raise CtgError(INVALID, message, "send less at a time, or pass it in a file")
        if self._panes.view(pane).HasField("wait"):
            raise not_running(pane)
        if request.viewer_id:
            # Every viewer's terminal answers a query, and the program expects one answer.
            first = next(iter(live.viewers), request.viewer_id) == request.viewer_id
            parts = [request.text if first else keys.TERMINAL_REPLY.sub(b"", request.text)]
        else:
            paste, application = await screen.look(lambda shown: (shown.bracketed_paste, shown.application_cursor_keys))
            text = keys.pasted(request.text) if request.text and request.paste and paste else request.text
            parts = [text, *(keys.encode_key(key, application) for key in request.keys)]
        encoded = [encode_input(part) for part in parts if part]
        await live.ask("type", key=request.request_key, parts=encoded, keyboard=bool(request.viewer_id))

    async def write_stdin(self, pane: Pane, request: WriteStdinRequest) -> None:
        live = self._live(pane)
        if not pane.stdin:
            raise CtgError(REFUSED, f"{pane.id} was not started with a piped stdin", "use `ctg send`")
        await live.ask("pipe", offset=request.offset, data=encode_input(request.data), end=request.end)

    async def close_output(self, pane: Pane, stream: int) -> None:
        if live := self._panes.live.get(pane.id):
            await live.changed.until(lambda: live.link or lifecycle.is_settled(live.record))
            live.tell("close", kind=stream)

    def resize(self, pane_id: str, viewer: Viewer) -> None:
        live = self._panes.live.get(pane_id)
        if live and viewer.id in live.viewers:
            live.viewers[viewer.id] = terminal_size(viewer.size)
            live.tell_size()
