"""What every call passes through: the version handshake on the way in, and the one error type on the way out."""

import functools
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc
from google.protobuf import any_pb2
from google.rpc import status_pb2
from grpc_status import rpc_status

from ctgapi import VERSION_HEADER, __version__, errors
from ctgapi.errors import CtgError

log = logging.getLogger(__name__)
Context = grpc.aio.ServicerContext[Any, Any]
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

_CODES = {
    errors.INVALID: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    errors.NO_PROGRAM: grpc.StatusCode.NOT_FOUND,
    errors.BUSY: grpc.StatusCode.ABORTED,
    errors.STORAGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.TIMEOUT: grpc.StatusCode.DEADLINE_EXCEEDED,
    errors.INTERNAL: grpc.StatusCode.INTERNAL,
}
# Status details travel as metadata, which gRPC limits to 8 KiB.
_MAX_MESSAGE, _MAX_DETAILS_BYTES = 600, 3000


def require_compatible(client: str, daemon: str = __version__) -> None:
    theirs, ours = ([int(part) for part in re.findall(r"\d{1,9}", version)[:2]] for version in (client, daemon))
    if theirs > ours:
        message = f"the daemon is old: it is version {daemon}, and this ctg is {client}"
        raise CtgError(errors.VERSION, message, "run `ctg daemon restart`; panes keep running")
    if theirs < ours:
        message = f"this ctg is old: it is version {client}, and the daemon is {daemon}"
        raise CtgError(errors.VERSION, message, "upgrade ctg, or use the one that was installed with the daemon")


def rpc(handler: Handler) -> Handler:
    @any_version
    @functools.wraps(handler)
    async def checked(servicer: object, request: object, context: Context) -> object:
        for key, value in context.invocation_metadata() or ():
            if key == VERSION_HEADER:
                require_compatible(str(value))
        return await handler(servicer, request, context)

    return checked  # type: ignore[return-value]


def any_version(handler: Handler) -> Handler:
    @functools.wraps(handler)
    async def guarded(servicer: object, request: object, context: Context) -> object:
        try:
            return await handler(servicer, request, context)
        except CtgError as error:
            failure = error
        except grpc.aio.InternalError:
            # A write to a client that has left.
            return None
        except Exception as error:
            if context.done():
                return None
            log.exception("%s failed", handler.__name__)
            hint = "`ctg daemon status` names the log, which has the details"
            failure = CtgError(errors.INTERNAL, f"the daemon failed: {type(error).__name__}: {error}", hint)
        await context.abort_with_status(_status(failure))
        return None

    return guarded  # type: ignore[return-value]


def _status(failure: CtgError) -> grpc.Status:
    error = failure.encode()
    error.message = error.message[:_MAX_MESSAGE]
    error.details[:] = [line[:_MAX_MESSAGE] for line in error.details]
    total = len(error.details)
    while error.details and error.ByteSize() > _MAX_DETAILS_BYTES:
        error.details.pop()
    if total > len(error.details):
        error.details.append(f"and {total - len(error.details)} more")
    detail = any_pb2.Any()
    detail.Pack(error)
    code = _CODES.get(failure.kind, grpc.StatusCode.FAILED_PRECONDITION)
    return rpc_status.to_status(status_pb2.Status(code=code.value[0], message=error.message[:200], details=[detail]))
