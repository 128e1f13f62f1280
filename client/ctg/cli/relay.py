"""Standing in for a pane in the foreground: its output, its input, and the signals meant for it.

Threads do all that can block, and report to the main thread's queue. So a signal or the detach key always gets
through, even while the daemon is away or stdout is full.
"""

import contextlib
import os
import queue
import select
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ctg.calls import new_key
from ctg.cli import describe, terminal
from ctg.cli.session import Session
from ctg.cli.terminal import Terminal
from ctgapi.errors import REFUSED, UNAVAILABLE, CtgError
from ctgapi.v1.panes_pb2 import Output, Pane, PaneState, Stdin, Stream, Viewer

_READ_BYTES = 512 << 10
# After a stop, how long the last output gets to reach a reader that may have stalled.
_FLUSH_SECONDS = 2.0
_QUIET_SECONDS = 1.0
_LEAVING = (signal.SIGHUP, signal.SIGQUIT)
_STOPPING = (signal.SIGINT, signal.SIGTERM)


@dataclass
class Result:
    pane: Pane | None = None
    # The signal that this client got.
    signal: int = 0
    detached: bool = False
    lost_bytes: int = 0


@dataclass
class Relay:
    session: Session
    # Set for a foreground client. A mere viewer stops nothing, and starts from a repaint.
    client_id: str = ""
    on_terminal: bool = False
    stdin: Stdin.ValueType = Stdin.STDIN_UNSPECIFIED
    descriptors: dict[int, int] = field(default_factory=lambda: {Stream.STREAM_STDOUT: 1, Stream.STREAM_STDERR: 2})
    # A command notices a reader that has gone. A check must not, as others may share it.
    forward_broken_pipe: bool = True

    def run(self, start: Callable[[], Pane]) -> Result:
        """Start or find the pane, and relay until it settles, the user detaches or a signal ends the wait."""
        self._events: queue.SimpleQueue[tuple[str, object]] = queue.SimpleQueue()
        self._result = Result()
        self._known = threading.Event()
        self._terminal = Terminal()
        self._viewer = Viewer(id=new_key(), size=terminal.size()) if self.on_terminal else None
        self._input_started = self._mid_line = False
        try:
            with _signals_on_a_pipe(*_LEAVING, *_STOPPING, signal.SIGWINCH) as signals:
                self._in_thread(lambda: self._forward_signals(signals))
                self._in_thread(lambda: self._follow(start))
                self._supervise()
                # While the handlers still stand, so that a second signal cannot leave the terminal raw.
                self._terminal.give_back()
        finally:
            self._terminal.give_back()
            self.session.progress.show("")
        return self._result

    def _supervise(self) -> None:
        patience = None
        with contextlib.suppress(queue.Empty):
            while True:
                match self._events.get(timeout=patience):
                    case "failed", Exception() as error:
                        if isinstance(error, CtgError) and error.kind == UNAVAILABLE and (known := self._result.pane):
                            error.hint = f"run `ctg show {known.id}`, which starts the daemon; the pane is unaffected"
                        raise error
                    case "signal", signal.SIGWINCH:
                        self._in_thread(self._resize)
                    case "signal", int(number):
                        again, self._result.signal = self._result.signal, self._result.signal or number
                        if again:
                            # Long enough for the stop to be on its way.
                            patience = _QUIET_SECONDS
                        elif number in _STOPPING and self.client_id:
                            self._in_thread(self._stop)
                        else:
                            return
                    case "stopped", Pane() as pane:
                        self._result.pane = pane
                        patience = _FLUSH_SECONDS if pane.state == PaneState.PANE_STATE_ENDED else 0
                    case _:
                        return

    def _in_thread(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:
                self._events.put(("failed", error))

        threading.Thread(target=run, daemon=True).start()

    def _forward_signals(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as signals:
            while number := signals.read(1):
                self._events.put(("signal", number[0]))

    @property
    def _pane_id(self) -> str:
        self._known.wait()
        assert self._result.pane
        return self._result.pane.id

    def _follow(self, start: Callable[[], Pane]) -> None:
        self._result.pane = start()
        self._known.set()
        client, written = self.session.client, 0
        for item in client.follow(
            self._pane_id, client_id=self.client_id, viewer=self._viewer, repaint=not self.client_id
        ):
            if isinstance(item, Pane):
                self._result.pane = item
                self._on_pane(item)
            else:
                self._on_output(item)
                written = item.next_offset
            pane = self._result.pane
            awaited = pane.state == PaneState.PANE_STATE_STOPPING and pane.output_complete
            if self.client_id and awaited and written >= pane.output_bytes:
                client.confirm_output(pane.id, self.client_id)
        self._events.put(("settled", None))

    def _on_pane(self, pane: Pane) -> None:
        if pane.state == PaneState.PANE_STATE_RUNNING:
            self._begin()
        settled = pane.state in (PaneState.PANE_STATE_ENDED, PaneState.PANE_STATE_UNPROVEN)
        # A live line would overwrite what the command has drawn. Only trouble is worth that.
        covered = (self._mid_line or (self.on_terminal and self._input_started)) and not pane.note
        message = "" if settled or covered else describe.activity(pane)
        self.session.progress.show(message, after=0 if pane.HasField("wait") else _QUIET_SECONDS)

    def _begin(self) -> None:
        if self._input_started:
            return
        self._input_started = True
        self.session.progress.show("")
        if self.on_terminal:
            self._terminal.take(scroll_away=not self.client_id)
            self._in_thread(self._forward_keys)
        elif self.stdin:
            self._in_thread(self._forward_stdin)

    def _on_output(self, output: Output) -> None:
        self._begin()
        self.session.progress.show("")
        if output.gap_bytes:
            self._result.lost_bytes += output.gap_bytes
            self.session.progress.note(f"{output.gap_bytes} bytes of output were dropped here")
        if self.on_terminal:
            return self._terminal.show(output.data)
        if output.stream in self.descriptors:
            self._mid_line = not output.data.endswith(b"\n") and os.isatty(self.descriptors[output.stream])
            try:
                terminal.write_all(self.descriptors[output.stream], output.data)
            except BrokenPipeError:
                del self.descriptors[output.stream]
                self._pass_on_broken_pipe(output.stream)
        return None

    def _pass_on_broken_pipe(self, stream: Stream.ValueType) -> None:
        if self.forward_broken_pipe and self._result.pane and self._result.pane.HasField("terminal"):
            self._events.put(("signal", signal.SIGTERM))
        elif self.forward_broken_pipe:
            self.session.client.close_output(self._pane_id, stream)

    def _forward_stdin(self) -> None:
        offset = 0
        while True:
            data = _read_stdin()
            try:
                self.session.client.write_stdin(self._pane_id, offset, data, end=not data)
            except CtgError as error:
                # The command has ended or closed its stdin, as it may.
                if error.kind != REFUSED:
                    raise
                return
            if not data:
                return
            offset += len(data)

    def _forward_keys(self) -> None:
        typed: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        sent = threading.Event()

        def send() -> None:
            assert self._viewer
            while keys := typed.get():
                with contextlib.suppress(CtgError):
                    self.session.client.send(self._pane_id, keys, paste=False, viewer_id=self._viewer.id)
            sent.set()

        self._in_thread(send)
        while data := _read_stdin():
            keys, *after_detach = terminal.DETACH_KEY.split(data, maxsplit=1)
            if keys:
                typed.put(keys)
            if after_detach:
                break
        typed.put(b"")
        sent.wait(_QUIET_SECONDS)
        self._result.detached = True
        self._events.put(("detached", None))

    def _resize(self) -> None:
        if self._viewer is not None:
            self._viewer.size.CopyFrom(terminal.size())
            self.session.client.resize(self._pane_id, self._viewer)

    def _stop(self) -> None:
        interrupt = self._result.signal == signal.SIGINT
        self._events.put(
            ("stopped", self.session.client.stop(self._pane_id, interrupt=interrupt, client_id=self.client_id))
        )


@contextlib.contextmanager
def _signals_on_a_pipe(*numbers: signal.Signals) -> Iterator[int]:
    """A Python handler would not do: it waits for the main thread to wake, and any thread may get the signal."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    earlier = {n: signal.signal(n, lambda *_: None) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield readable
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(-1)
        os.close(writable)


def _read_stdin() -> bytes:
    while True:
        try:
            return os.read(0, _READ_BYTES)
        except BlockingIOError:
            select.select([0], [], [])
        except OSError:
            return b""
