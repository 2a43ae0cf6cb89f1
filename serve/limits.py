"""The server's limits, and its ways of saying no."""

from collections.abc import Callable
from enum import Enum
from typing import TypeVar

from pydantic import ValidationError

from midspan.core.errors import MidspanError

MAX_MESSAGE_BYTES = 1 << 20
MAX_NESTING = 16
MAX_NAME_CHARS = 1024
MAX_OTHER_FILES = 256
MAX_LINES = 256
MAX_HTTP_IN_FLIGHT = 256
MAX_CHANNELS = 1000
BODY_TIMEOUT_S = 10
TOO_DEEP = f"The message nests deeper than {MAX_NESTING} levels"

Valid = TypeVar("Valid")


class Cause(Enum):
    """Why a request was refused. The value is its HTTP status."""

    INVALID = 400
    UNAUTHORIZED = 401
    FORBIDDEN = 403
    NOT_FOUND = 404
    WRONG_METHOD = 405
    TOO_SLOW = 408
    TOO_LARGE = 413
    VERSION = 426
    BUSY = 429
    FAILED = 500
    LOADING = 503
    TIMEOUT = 504

    @property
    def label(self) -> str:
        return self.name.lower()


class RefusedError(MidspanError):
    """A request gets no answer. The message never quotes source text."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(cause, message)  # Ray rebuilds it from both, in another process.
        self.cause, self.message = cause, message

    def __str__(self) -> str:
        return self.message


def check_size(size_bytes: float) -> None:
    if size_bytes > MAX_MESSAGE_BYTES:
        raise RefusedError(Cause.TOO_LARGE, "The message is over 1 MiB")


def check_nesting(value: object) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [each for each in level if isinstance(each, list | dict)]
        if not containers:
            return
        level = [
            child
            for each in containers
            for child in (each.values() if isinstance(each, dict) else each)
        ]
    raise RefusedError(Cause.INVALID, TOO_DEEP)


def validated(validate: Callable[[object], Valid], fields: object) -> Valid:
    """Calls one of pydantic's validators. A refusal names the first wrong field."""
    try:
        return validate(fields)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
    where = ".".join(map(str, first["loc"])) or "The message"
    what = first["msg"].removeprefix("Value error, ")
    raise RefusedError(Cause.INVALID, f"{where}: {what}"[:300])
