"""The listening socket, with health and reflection."""

import os
from collections.abc import Mapping
from types import ModuleType

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ctgapi import MAX_REQUEST_BYTES
from ctgapi.errors import STORAGE, CtgError
from ctgapi.home import unix_target
from ctgd.instance import make_private_directory

_STOP_GRACE_SECONDS = 0.2


class Listener:
    def __init__(self, path: str, servicers: Mapping[ModuleType, object]) -> None:
        """Each servicer has its service's name, and comes with the generated module that can register it."""
        self._path, self._servicers = path, servicers
        # A server whose socket was deleted stays up for its clients. Stopping it would unlink the new socket.
        self._servers: list[grpc.aio.Server] = []

    async def bind_if_missing(self) -> None:
        if self._servers and os.path.exists(self._path):
            return
        make_private_directory(os.path.dirname(self._path))
        server = grpc.aio.server(options=[("grpc.max_receive_message_length", MAX_REQUEST_BYTES)])
        names = [f"ctgapi.v1.{type(servicer).__name__}" for servicer in self._servicers.values()]
        for stubs, servicer in self._servicers.items():
            getattr(stubs, f"add_{type(servicer).__name__}Servicer_to_server")(servicer, server)
        checker = health.aio.HealthServicer()
        for name in names:
            await checker.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checker, server)
        reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        try:
            server.add_insecure_port(unix_target(self._path))
        except RuntimeError:
            raise CtgError(STORAGE, f"cannot listen on {self._path}", "make room, or remove what is there") from None
        await server.start()
        self._servers.append(server)

    async def stop(self) -> None:
        for server in self._servers:
            await server.stop(_STOP_GRACE_SECONDS)
