"""The channel to the daemon: found through the lock file, started when needed, and found again after a crash."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from ctgapi import MAX_REQUEST_BYTES, VERSION_HEADER, __version__
from ctgapi.errors import INTERNAL, INVALID, TIMEOUT, UNAVAILABLE, VERSION, CtgError
from ctgapi.home import Home, require_own_directory, unix_target
from ctgapi.v1.common_pb2 import Error

T = TypeVar("T")
Method = Callable[[grpc.Channel], Any]
Attempt = Callable[[grpc.Channel, float | None], Iterator[T]]

PATIENCE_SECONDS = 15.0
_RETRY_SECONDS = 0.05
# After a crash its watchdog brings the daemon back, which is tidier than every client racing to.
_REVIVAL_SECONDS = 2.0
_METADATA = ((VERSION_HEADER, __version__),)
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # A shared subchannel would bring its reconnect backoff along to each new channel.
    ("grpc.use_local_subchannel_pool", 1),
    # Bounds the output in flight, which a keeper must be able to send again.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 1 << 20),
    ("grpc.min_reconnect_backoff_ms", 7000),  # also the time limit of one attempt to connect
    ("grpc.enable_retries", 0),
    ("grpc.default_authority", "localhost"),
)


class Connection:
    def __init__(self, environment: Mapping[str, str], auto_start: bool, on_outage: Callable[[str], object]) -> None:
        """`on_outage` is told why calls are waiting, and gets an empty string when they no longer are."""
        self.home = Home.locate(environment)
        # The daemon must arrive at the same home, and without CTG_HOME that comes from this process's variables.
        self._daemon_environment = environment if environment.get("CTG_HOME") else os.environ
        self._auto_start = auto_start
        self._on_outage = on_outage
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._had_daemon = False
        self._in_outage = False

    def close(self) -> None:
        with self._lock:
            if self._channel:
                self._channel.close()
            self._channel = None

    def call(self, method: Method, request: Message, timeout: float | None = None) -> Any:
        """Make a call, and repeat it across a restart of the daemon. Mutations carry a key that makes this safe."""
        return next(self._attempts(lambda channel, left: iter([_invoke(method, channel, request, left)]), timeout))

    def stream(self, method: Method, request: Callable[[], Message], timeout: float | None = None) -> Iterator[Any]:
        """Read a stream to its end. After a break, `request` is asked again and says where to resume."""
        return self._attempts(lambda channel, left: _invoke(method, channel, request(), left), timeout)

    def _attempts(self, attempt: Attempt[T], timeout: float | None) -> Iterator[T]:
        deadline = None if timeout is None else time.monotonic() + timeout
        down_since = None
        while True:
            channel, replies, began = self._open(), None, time.monotonic()
            try:
                if channel:
                    replies = attempt(channel, None if deadline is None else deadline - began)
                    for reply in replies:
                        down_since = None
                        self._answered()
                        yield reply
                    return
            except grpc.RpcError as error:
                # A daemon that is stopping cancels its calls.
                if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                    raise _translate(error) from None
                if not (error.details() or "").startswith("failed to connect") and time.monotonic() - began > 1:
                    down_since = None
                self._discard(channel)
            finally:
                if isinstance(replies, grpc.Future):
                    replies.cancel()
            down_since = down_since or time.monotonic()
            if deadline is not None and time.monotonic() > deadline:
                raise _timed_out()
            self._await_daemon(time.monotonic() - down_since)

    def _open(self) -> grpc.Channel | None:
        with self._lock:
            if self._channel is None and (address := self.home.address()) and os.path.exists(address.socket):
                require_own_directory(os.path.dirname(address.socket))
                self._had_daemon |= not address.stopped and self.home.daemon_lives()
                self._channel = grpc.insecure_channel(unix_target(address.socket), _OPTIONS)
            return self._channel

    def _discard(self, channel: grpc.Channel | None) -> None:
        # Other threads may still be using it; it closes when the last of them lets go.
        with self._lock:
            if self._channel is channel:
                self._channel = None

    def _answered(self) -> None:
        if self._in_outage:
            self._in_outage = False
            self._on_outage("")

    def _await_daemon(self, waited: float) -> None:
        address, lives = self.home.address(), self.home.daemon_lives()
        stopped = address is None or address.stopped
        why, hint = "the daemon does not answer", f"see {self.home.log_file}"
        if not lives:
            why, hint = "the daemon is not running", "run `ctg daemon start`; panes keep running without it"
            if not self._auto_start:
                raise CtgError(UNAVAILABLE, why, hint)
            if self._had_daemon and stopped:
                why = "the daemon was stopped"
            elif waited >= _REVIVAL_SECONDS or not self._had_daemon:
                from ctg.starter import start_daemon

                if inside := start_daemon(self.home, self._daemon_environment):
                    why, hint = (
                        f"{why}, and cannot be started from inside {inside}",
                        "run `ctg daemon start` outside it",
                    )
                    if stopped and waited >= _REVIVAL_SECONDS:
                        raise CtgError(UNAVAILABLE, why, hint)
                elif waited < PATIENCE_SECONDS:
                    return
        if waited >= PATIENCE_SECONDS:
            raise CtgError(UNAVAILABLE, why, hint)
        if waited >= _REVIVAL_SECONDS and not self._in_outage:
            self._in_outage = True
            self._on_outage(f"{why}; waiting up to {PATIENCE_SECONDS:g} s for it")
        time.sleep(_RETRY_SECONDS)


def _invoke(method: Method, channel: grpc.Channel, request: Message, timeout: float | None) -> Any:
    if request.ByteSize() > MAX_REQUEST_BYTES:
        message = f"the request is larger than {MAX_REQUEST_BYTES >> 20} MiB"
        raise CtgError(INVALID, message, "pass that much through a file or stdin")
    return method(channel)(request, metadata=_METADATA, timeout=timeout)


def _timed_out() -> CtgError:
    return CtgError(TIMEOUT, "the daemon did not answer in time", "see `ctg daemon status`")


def _translate(error: grpc.RpcError) -> CtgError:
    from grpc_status import rpc_status

    status = rpc_status.from_call(error)  # type: ignore[arg-type]
    if status and status.details and status.details[0].Unpack(detail := Error()):
        return CtgError.decode(detail)
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return _timed_out()
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return CtgError(
            VERSION, "the daemon is old, and lacks this call", "run `ctg daemon restart`; panes keep running"
        )
    return CtgError(INTERNAL, f"the call failed: {error.details()}", "`ctg daemon status` names the daemon's log")
