"""The one error type, from a rule in the daemon to the user's terminal."""

from ctgapi.v1.common_pb2 import Error, ErrorKind

INVALID = ErrorKind.ERROR_KIND_INVALID
NOT_FOUND = ErrorKind.ERROR_KIND_NOT_FOUND
REFUSED = ErrorKind.ERROR_KIND_REFUSED
BUSY = ErrorKind.ERROR_KIND_BUSY
UNAVAILABLE = ErrorKind.ERROR_KIND_UNAVAILABLE
STORAGE = ErrorKind.ERROR_KIND_STORAGE
VERSION = ErrorKind.ERROR_KIND_VERSION
TIMEOUT = ErrorKind.ERROR_KIND_TIMEOUT
NO_PROGRAM = ErrorKind.ERROR_KIND_NO_PROGRAM
NOT_EXECUTABLE = ErrorKind.ERROR_KIND_NOT_EXECUTABLE
INTERNAL = ErrorKind.ERROR_KIND_INTERNAL


def wire_text(text: str) -> str:
    """Make text fit a protobuf string: bytes of a path that are not UTF-8 become `\\xNN`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


class CtgError(Exception):
    """A failure with its cause, the items it concerns, and a hint that gives the next command."""

    def __init__(self, kind: ErrorKind.ValueType, message: str, hint: str, details: list[str] | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.hint = hint
        self.details = details or []

    def encode(self) -> Error:
        return Error(
            kind=self.kind,
            message=wire_text(self.message),
            hint=wire_text(self.hint),
            details=map(wire_text, self.details),
        )

    @classmethod
    def decode(cls, error: Error) -> "CtgError":
        return cls(error.kind, error.message, error.hint, list(error.details))
