"""Following a pane: its changes of state and its output, as one stream that a client can resume at an offset."""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator

import anyio

from ctgapi.v1.panes_pb2 import FollowPaneRequest, FollowPaneResponse, Output, OutputFormat, Pane, Stream
from ctgd.keeper import spool
from ctgd.panes import lifecycle
from ctgd.panes.live import LivePane
from ctgd.panes.plaintext import PlainText
from ctgd.panes.plan import terminal_size
from ctgd.panes.registry import Panes
from ctgd.panes.terminals import Terminals

Send = Callable[[FollowPaneResponse], Awaitable[None]]
Filter = Callable[[bytes], bytes]
# For a pane and whether the stream is stderr: what turns an agent's events into text, if they need that.
Transcribe = Callable[[Pane, bool], Filter | None]
_STREAMS = {spool.STDOUT: Stream.STREAM_STDOUT, spool.STDERR: Stream.STREAM_STDERR}


class Following:
    def __init__(self, panes: Panes, terminals: Terminals, transcribe: Transcribe) -> None:
        # How many calls are reading each pane. Its history is not trimmed under them.
        self.readers: Counter[str] = Counter()
        self._panes, self._terminals, self._transcribe = panes, terminals, transcribe

    async def follow(self, pane: Pane, request: FollowPaneRequest, send: Send) -> None:
        if request.repaint or request.HasField("viewer"):
            self._terminals.screen(pane)
        live = self._panes.live.get(pane.id)
        if live is None:
            pane = await self._panes.get(pane.id)
        with self._reading(pane.id), self._viewing(live, request), self._panes.presence.following(request.client_id):
            output = _OutputStream(self._panes.directory_of(pane.id), request, send, live, self._filters(pane, request))
            shown = None
            repaint = request.repaint
            while True:
                changed = live.changed.next() if live else None
                view = self._panes.view(live.record if live else pane)
                last = request.existing_only or lifecycle.is_settled(view)
                if not last and view != shown:
                    await send(FollowPaneResponse(pane=view))
                    shown = view
                if request.format and (view.state != lifecycle.QUEUED or last):
                    if live:
                        live.watch_output()
                    while repaint or not await output.send_stored(final=view.output_bytes if last else 0):
                        await output.repaint(await self._picture(pane))
                        repaint = False
                if last or changed is None:
                    return await send(FollowPaneResponse(pane=view))
                await changed.wait()

    def _filters(self, pane: Pane, request: FollowPaneRequest) -> dict[int, list[Filter]]:
        filters: dict[int, list[Filter]] = {kind: [] for kind in _STREAMS}
        for kind in () if request.format == OutputFormat.OUTPUT_FORMAT_RAW else _STREAMS:
            plain = PlainText(keep_color=request.format == OutputFormat.OUTPUT_FORMAT_COLOR)
            filters[kind] += filter(None, (self._transcribe(pane, kind == spool.STDERR), plain.filter))
        return filters

    async def _picture(self, pane: Pane) -> tuple[bytes, int]:
        screen = self._terminals.screen(pane)
        return await screen.look(lambda shown: (shown.repaint(), screen.offset))

    async def wait_for_text(self, pane: Pane, text: bytes) -> bool:
        live = self._panes.live.get(pane.id)
        screen = self._terminals.screen(pane) if pane.HasField("terminal") else None
        reader, plain, tails = spool.SpoolReader(self._panes.directory_of(pane.id)), PlainText(), dict[int, bytes]()

        def search_stored() -> bool:
            extent = reader.extent()
            while reader.offset <= extent and (chunks := reader.read()) is not None:
                for chunk in chunks:
                    if chunk.kind != spool.RESIZE:
                        window = (b"" if chunk.gap_bytes else tails.get(chunk.kind, b"")) + plain.filter(chunk.data)
                        if text in window:
                            return True
                        tails[chunk.kind] = window[-len(text) :]
            return False

        with self._reading(pane.id):
            while True:
                changed = live.changed.next() if live and not lifecycle.is_settled(live.record) else None
                if live:
                    live.watch_output()
                if await anyio.to_thread.run_sync(search_stored):
                    return True
                # A full-screen program draws a line in pieces, and only the screen has it whole.
                if screen is not None and text in await screen.look(lambda shown: shown.text().encode()):
                    return True
                if changed is None:
                    return False
                await changed.wait()

    @contextlib.contextmanager
    def _reading(self, pane_id: str) -> Iterator[None]:
        self.readers[pane_id] += 1
        try:
            yield
        finally:
            self.readers -= Counter([pane_id])

    @contextlib.contextmanager
    def _viewing(self, live: LivePane | None, request: FollowPaneRequest) -> Iterator[None]:
        if live is None or not request.HasField("viewer"):
            yield
            return
        live.viewers[request.viewer.id] = terminal_size(request.viewer.size)
        live.tell_size()
        try:
            yield
        finally:
            live.viewers.pop(request.viewer.id, None)
            live.tell_size()


class _OutputStream:
    def __init__(
        self,
        directory: str,
        request: FollowPaneRequest,
        send: Send,
        live: LivePane | None,
        filters: dict[int, list[Filter]],
    ) -> None:
        self._directory, self._request, self._send = directory, request, send
        self._reader = spool.SpoolReader(directory, request.offset)
        is_client = live and any(client.id == request.client_id for client in live.record.clients)
        self._acknowledged = live if is_client else None
        self._filters = filters

    async def repaint(self, picture: tuple[bytes, int]) -> None:
        drawing, offset = picture
        self._reader = spool.SpoolReader(self._directory, offset)
        await self._send(
            FollowPaneResponse(output=Output(stream=Stream.STREAM_STDOUT, data=drawing, next_offset=offset))
        )

    async def send_stored(self, final: int) -> bool:
        """Send what is stored now, up to a final count if that is known. False if a repaint must bridge a gap."""
        reader = self._reader
        extent = reader.extent()
        while reader.offset <= extent and (chunks := reader.read()) is not None:
            for chunk in chunks:
                if chunk.gap_bytes and self._request.repaint:
                    return False
                if chunk.kind != spool.RESIZE:
                    await self._send_chunk(chunk)
            self._acknowledge()
            await anyio.lowlevel.checkpoint()
        self._acknowledge()
        if final > reader.offset:
            await self._send_chunk(spool.Chunk(spool.STDOUT, b"", final, final - reader.offset))
        return True

    def _acknowledge(self) -> None:
        if self._acknowledged:
            self._acknowledged.tell("read", offset=self._reader.offset)

    async def _send_chunk(self, chunk: spool.Chunk) -> None:
        data = chunk.data
        for apply in self._filters[chunk.kind]:
            data = apply(data)
        output = Output(
            stream=_STREAMS[chunk.kind], data=data, next_offset=chunk.next_offset, gap_bytes=chunk.gap_bytes
        )
        await self._send(FollowPaneResponse(output=output))
