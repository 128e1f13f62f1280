"""Ownership of concurrent work: every task belongs to the daemon, never to the call that asked for it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Any, TypeVar

from anyio.abc import TaskGroup

T = TypeVar("T")


class Changes:
    """Wakes everyone who waits for some state to change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self._relays: list[Changes] = []
        # Called at each change, before any waiter goes on.
        self.listeners: list[Callable[[], object]] = []

    def notify(self) -> None:
        for listener in self.listeners:
            listener()
        self._event.set()
        self._event = asyncio.Event()
        for relay in self._relays:
            relay.notify()

    @contextlib.contextmanager
    def relayed_to(self, other: "Changes") -> Iterator[None]:
        self._relays.append(other)
        try:
            yield
        finally:
            self._relays.remove(other)

    def next(self) -> asyncio.Event:
        """Take this before reading the state and wait on it after, so that no change falls in between."""
        return self._event

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._event.wait()


class Tasks:
    def __init__(self, group: TaskGroup) -> None:
        self._group = group
        self._running: dict[Hashable, asyncio.Future[Any]] = {}

    def spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        async def run() -> None:
            await work()

        self._group.start_soon(run)

    async def complete(self, work: Callable[[], Awaitable[T]], key: Hashable = None) -> T:
        """Run work to its end even if the caller is cancelled. A call with the key of running work joins it.

        A shielded scope would not do: gRPC cancels a handler natively, and that ignores anyio's shields.
        """
        key = key or object()
        if key not in self._running:
            self._running[key] = asyncio.get_running_loop().create_future()
            self._group.start_soon(self._deliver, work, key)
        result: T = await asyncio.shield(self._running[key])
        return result

    async def _deliver(self, work: Callable[[], Awaitable[object]], key: Hashable) -> None:
        future = self._running[key]
        try:
            future.set_result(await work())
        except Exception as error:
            future.set_exception(error)
            future.exception()  # It is not an oversight if the caller has left.
        finally:
            del self._running[key]
