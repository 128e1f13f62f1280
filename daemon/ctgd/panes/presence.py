"""Whether a foreground client is still there.

A client is lost when it cancels a stream before the pane has ended. Between streams, as just after its first call or
after a restart of the daemon, it counts as present for as long as its process lives.
"""

import contextlib
from collections.abc import Iterator
from weakref import WeakValueDictionary

import anyio

from ctgapi.v1.panes_pb2 import Client
from ctgd.panes import processes
from ctgd.tasks import Changes

_LOOK_INTERVAL_SECONDS = 0.25
# For a client whose process the daemon cannot see.
_RETURN_SECONDS = 30.0


class _Whereabouts:
    def __init__(self) -> None:
        self.streams = 0
        self.left = False
        self.changed = Changes()


class Presence:
    def __init__(self) -> None:
        # Set when the daemon itself is about to cut the streams.
        self.closing = False
        self._clients: WeakValueDictionary[str, _Whereabouts] = WeakValueDictionary()

    @contextlib.contextmanager
    def following(self, client_id: str) -> Iterator[None]:
        client = self._clients.setdefault(client_id, _Whereabouts())
        client.streams += 1
        client.changed.notify()
        try:
            yield
        except BaseException:
            client.left = not self.closing
            raise
        finally:
            client.streams -= 1
            client.changed.notify()

    async def until_lost(self, record: Client) -> None:
        client = self._clients.setdefault(record.id, _Whereabouts())
        away_since = anyio.current_time()
        while not client.left:
            if client.streams:
                await client.changed.next().wait()
                away_since = anyio.current_time()
            elif has_died(record) or (not record.process.pid and anyio.current_time() - away_since > _RETURN_SECONDS):
                return
            else:
                with anyio.move_on_after(_LOOK_INTERVAL_SECONDS):
                    await client.changed.next().wait()


def has_died(client: Client) -> bool:
    return bool(client.process.pid) and not processes.lives(client.process.pid, client.process.start_ticks)
