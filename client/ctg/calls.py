"""What every part of the Python API stands on: who is calling, and how a call is made."""

import os
import resource
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, cast

from google.protobuf.message import Message

from ctg.connection import Connection, Method
from ctgapi.errors import wire_text
from ctgapi.v1.common_pb2 import Caller

Reply = TypeVar("Reply", bound=Message)
Stub = Callable[[Any], object]

# For calls that wait for nothing, so that a daemon that hangs does not hang its clients.
_QUICK_SECONDS = 90.0


def new_key() -> str:
    return os.urandom(16).hex()


def method_of(stub: Stub, name: str) -> Method:
    return lambda channel: getattr(stub(channel), name)


class Calls:
    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        environment: Mapping[str, str] | None = None,
        auto_start: bool = True,
        on_outage: Callable[[str], object] = lambda _: None,
    ) -> None:
        self._directory = directory
        self._environment = os.environ if environment is None else environment
        self.connection = Connection(self._environment, auto_start, on_outage)
        self.home = self.connection.home

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def caller(self, starts_work: bool = False) -> Caller:
        try:
            directory = os.path.abspath(self._directory or os.getcwd())
        except OSError:
            directory = ""
        caller = Caller(
            directory=os.fsencode(directory),
            pid=os.getpid(),
            pid_namespace=os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0,
            pane_token=wire_text(self._environment.get("CTG_TOKEN", "")),
        )
        names = self._environment if starts_work else {"HOME"} & self._environment.keys()
        caller.environment.extend(os.fsencode(f"{name}={self._environment[name]}") for name in names)
        if starts_work:
            caller.umask = os.umask(0o077)
            os.umask(caller.umask)
            caller.open_files_limit = max(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 0)
        return caller

    def _call(self, stub: Stub, reply: type[Reply], request: Message, timeout: float | None = _QUICK_SECONDS) -> Reply:
        method = method_of(stub, reply.__name__.removesuffix("Response"))
        return cast(Reply, self.connection.call(method, request, timeout))
