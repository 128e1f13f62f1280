"""Signals as bytes on a pipe, so that one poll waits for everything."""

import contextlib
import os
import select
import signal
import time


class Poller:
    def __init__(self, *numbers: signal.Signals) -> None:
        self._wakeup, alarm = os.pipe()
        os.set_blocking(self._wakeup, False)
        os.set_blocking(alarm, False)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)

    def wait(self, interest: dict[int, int], until: float | None) -> tuple[dict[int, int], bytes]:
        """Sleep until an event or a monotonic time. Returns the events by descriptor, and the signals that came."""
        poll = select.poll()
        for descriptor, events in {**interest, self._wakeup: select.POLLIN}.items():
            poll.register(descriptor, events)
        ready = dict(poll.poll(None if until is None else min(max(until - time.monotonic(), 0), 86400) * 1000))
        if self._wakeup in ready:
            with contextlib.suppress(BlockingIOError):
                return ready, os.read(self._wakeup, 4096)
        return ready, b""
