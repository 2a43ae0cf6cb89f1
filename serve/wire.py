"""The msgpack protocol's messages, for both ends. docs/serve.md describes them.

A request and a completion travel as the fields of their dataclasses. Unknown fields are skipped and
missing ones take their defaults, so adding a field with a default needs no new version.
"""

from typing import Annotated, Any, Literal

import msgpack
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, field_validator

from midspan.core.completion import Completion, Request
from midspan.serve import limits
from midspan.serve.limits import MAX_LINES, MAX_NAME_CHARS, Cause, RefusedError

VERSION = 1
ROUTE = "/msgpack"
SESSION_HEADER = "x-session-id"
# msgpack allocates an array before it reads the items, so a few bytes could claim gigabytes.
MAX_ITEMS = 1024
ID_LIMIT = 1 << 53

Id = Annotated[int, Field(ge=0, lt=ID_LIMIT)]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    v: int = VERSION


class Complete(Message):
    """A request. It cancels the connection's earlier ones."""

    type: Literal["complete"] = "complete"
    id: Id
    request: Request

    @field_validator("request")
    @classmethod
    def _check_ranges(cls, request: Request) -> Request:
        if not 0 <= request.eagerness <= 1 or (request.deadline_s or 0) < 0:
            raise ValueError("eagerness goes from 0 to 1, and deadline_s from 0 up")
        if not 1 <= request.max_lines <= MAX_LINES:
            raise ValueError(f"max_lines goes from 1 to {MAX_LINES}")
        if max(len(request.path), len(request.indent)) > MAX_NAME_CHARS:
            raise ValueError(f"path and indent have up to {MAX_NAME_CHARS} characters")
        if request.next_edit and not request.next_edit.is_within_limits:
            raise ValueError("next_edit has too many edits, sites or lines, or too long a line")
        return request


class Cancel(Message):
    type: Literal["cancel"] = "cancel"
    id: Id


class Status(Message):
    type: Literal["status"] = "status"
    state: Literal["loading", "ready", "failed"]
    model: str = ""
    message: str = ""
    """The slow step under way, or why the engine failed."""
    fraction: float | None = None
    is_download: bool = False


class Completed(Message):
    type: Literal["answer"] = "answer"
    id: Id
    completion: Completion


class Refusal(Message):
    type: Literal["refusal"] = "refusal"
    id: Id | None = None
    """None if the message was too broken to have one."""
    cause: str
    message: str


FROM_CLIENT: TypeAdapter[Complete | Cancel] = TypeAdapter(
    Annotated[Complete | Cancel, Field(discriminator="type")]
)
FROM_SERVER: TypeAdapter[Status | Completed | Refusal] = TypeAdapter(
    Annotated[Status | Completed | Refusal, Field(discriminator="type")]
)


def encode(message: Message) -> bytes:
    # Editors can send lone surrogates. The engine would replace them too.
    packed: bytes = msgpack.packb(message.model_dump(), unicode_errors="replace")
    return packed


def unpack(data: bytes | str | None) -> dict[str, Any]:
    """The fields of a message of our version. Raises `RefusedError` for anything else."""
    fields = None
    if isinstance(data, bytes):
        limits.check_size(len(data))  # Ray's proxy lets larger frames through.
        try:
            fields = msgpack.unpackb(data, max_array_len=MAX_ITEMS, max_map_len=MAX_ITEMS)
        except msgpack.StackError:
            raise RefusedError(Cause.INVALID, limits.TOO_DEEP) from None
        except (ValueError, TypeError, OverflowError):
            pass
    if not isinstance(fields, dict):
        raise RefusedError(
            Cause.INVALID,
            f"A message is a binary frame of one msgpack map, with up to {MAX_ITEMS} items a list",
        )
    limits.check_nesting(fields)
    if fields.get("v") != VERSION:
        raise RefusedError(
            Cause.VERSION,
            f"One end speaks version {VERSION} of the protocol and the other does not; "
            "upgrade the older midspan",
        )
    return fields
