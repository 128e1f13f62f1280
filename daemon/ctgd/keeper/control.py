"""The keeper's end of its socket. One daemon is connected at a time, and the keeper never waits for it."""

import contextlib
import json
import socket
from typing import Any

from ctgd.keeper.files import SOCKET, encode_message


class Control:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection: socket.socket | None = connection
        self.listener = socket.socket(socket.AF_UNIX)
        self._partial = bytearray()

    def listen(self) -> None:
        self.listener.bind(SOCKET)
        self.listener.listen()

    def accept(self) -> None:
        self._disconnect()
        with contextlib.suppress(OSError):
            self.connection = self.listener.accept()[0]
            self.connection.setblocking(False)

    def receive(self) -> list[dict[str, Any]]:
        data = b""
        if self.connection:
            with contextlib.suppress(OSError):
                data = self.connection.recv(1 << 18)
        if not data:
            self._disconnect()
        self._partial += data
        if b"\n" not in data:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return [json.loads(line) for line in lines]

    def send(self, **message: Any) -> None:
        if self.connection:
            try:
                self.connection.sendall(encode_message(message))
            except OSError:
                self._disconnect()

    def _disconnect(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None
        self._partial.clear()
