"""The daemon's connection to one keeper."""

import asyncio
import contextlib
import itertools
import json
import os
import socket
from collections.abc import AsyncIterator
from typing import Any

from ctgd.keeper import files

_MAX_SOCKET_PATH = 100


class LinkClosed(Exception):
    pass


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count()
        self._replies: dict[int, asyncio.Future[str | None]] = {}

    @classmethod
    async def over(cls, connection: socket.socket) -> "Link":
        return cls(*await asyncio.open_unix_connection(sock=connection))

    @classmethod
    async def connect(cls, directory: str) -> "Link":
        path = os.path.join(directory, files.SOCKET)
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
                path = f"/proc/self/fd/{descriptor}/{files.SOCKET}"
            return cls(*await asyncio.open_unix_connection(path))
        finally:
            os.close(descriptor)

    def tell(self, do: str, **order: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(files.encode_message({"do": do, **order}))

    async def ask(self, do: str, **order: Any) -> str:
        """Returns why the keeper refused, or nothing."""
        if self._writer.is_closing():
            raise LinkClosed
        number = next(self._numbers)
        self._replies[number] = asyncio.get_running_loop().create_future()
        reply = self._replies[number]
        self.tell(do, id=number, **order)
        if (refusal := await asyncio.shield(reply)) is None:
            raise LinkClosed
        return refusal

    async def messages(self) -> AsyncIterator[dict[str, Any]]:
        with contextlib.suppress(ConnectionError):
            while (line := await self._reader.readline()).endswith(b"\n"):
                message = json.loads(line)
                if "reply" not in message:
                    yield message
                elif reply := self._replies.pop(message["reply"], None):
                    reply.set_result(message.get("refused", ""))

    def close(self) -> None:
        self._writer.close()
        while self._replies:
            self._replies.popitem()[1].set_result(None)
