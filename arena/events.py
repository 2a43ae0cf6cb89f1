"""The events of the arena's log. docs/arena.md describes them for readers of the files."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

FORMAT_VERSION = 1
MAX_NAME_CHARS = 200

Mode = Literal["pair", "blind"]
Failure = Literal["timeout", "rate_limited", "error"]
Result = Literal["text", "empty", "cancelled"] | Failure
ReactionKind = Literal["shown", "accepted", "partly_accepted", "dismissed", "kept"]
EditOutcome = Literal["accepted", "dismissed", "passed"]

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS)]
Language = Annotated[str, Field(max_length=MAX_NAME_CHARS)]
Count = Annotated[int, Field(ge=0, le=2**31)]
Slot = Annotated[int, Field(ge=0, le=1)]
"""0 is the top one."""


@dataclass(frozen=True, kw_only=True)
class ArmEvent:
    id: Name
    arm: Name
    language: Language = ""


@dataclass(frozen=True, kw_only=True)
class ArmAnswer(ArmEvent):
    """An arm was asked. Every request to an arm ends in one of these."""

    event: Literal["answer"] = "answer"
    mode: Mode
    pair: Name | None = None
    slot: Slot | None = None
    probability: Annotated[float, Field(gt=0, le=1)]
    """The chance that this arm, or this pair in this order, was drawn."""
    result: Result
    latency_ms: Annotated[float, Field(ge=0, le=1e9)]
    cache_hit: bool = False
    chars: Count = 0
    equal: bool = False
    """Whether the pair's other arm gave the same text."""


@dataclass(frozen=True, kw_only=True)
class Reaction(ArmEvent):
    """What became of the answer `id`. It names the arm again, so that each line stands alone."""

    event: ReactionKind
    mode: Mode
    chars: Count = 0
    """Characters accepted; for `kept`, those of them that are still there."""
    accepted_chars: Count | None = None
    """For `kept`: how many had been accepted."""


@dataclass(frozen=True, kw_only=True)
class Vote:
    """The user chose one of two answers. The code is there only if they asked for that."""

    event: Literal["vote"] = "vote"
    pair: Name | None = None
    top: Name
    bottom: Name
    slot: Slot
    language: Language = ""
    prefix: str | None = None
    suffix: str | None = None
    top_text: str | None = None
    bottom_text: str | None = None


@dataclass(frozen=True, kw_only=True)
class EditOffer(ArmEvent):
    """An arm offered a next edit. It is written once, when the offer ends."""

    event: Literal["next_edit"] = "next_edit"
    latency_ms: Annotated[float, Field(ge=0, le=1e9)]
    outcome: EditOutcome


Event = ArmAnswer | Reaction | Vote | EditOffer


@dataclass(frozen=True)
class Unreadable:
    """A line or row that holds no event. `reason` never quotes code."""

    file: str
    line: int
    reason: str
