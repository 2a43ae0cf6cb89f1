"""What a completer is asked, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from threading import Event
from typing import NamedTuple, Protocol

from midspan.core.edits.question import EditQuestion, Rewrite

DEFAULT_MAX_LINES = 32
CURSOR = "<|cursor|>"


class Trigger(StrEnum):
    """Why a request was made, which decides how much it may spend."""

    INVOKED = "invoked"
    """The user asked: give the best guess."""
    AUTOMATIC = "automatic"
    """The user typed: be quick."""
    PREPARE = "prepare"
    """The cursor rests: get ready for requests on this line, and answer nothing."""


@dataclass(frozen=True)
class Snippet:
    """Code from another file that may help."""

    name: str
    text: str


@dataclass(frozen=True)
class Arguments:
    """What the call around a place has yet to be given, counting the argument at that place."""

    parameter: str = ""
    """The one that this argument is for."""
    required: int = 0
    allowed: int = 0
    is_start: bool = False
    """Whether none of the argument is written before the place."""


@dataclass(frozen=True)
class Resolution:
    """What the declarations say may come at the start of a name."""

    names: Mapping[str, str] = field(default_factory=dict)
    """Members, imports, keywords or literal values, each with what follows it, such as `(`."""
    is_complete: bool = False
    """Whether no other exists."""
    are_keywords: bool = False
    """If so, any expression may come instead of one."""
    is_foreign: bool = False
    """Whether the name belongs to something from outside the project."""
    arguments: Arguments | None = None


@dataclass(frozen=True)
class Hints:
    """What the project's index knows of a cursor. A keystroke's prompt never grows by them."""

    names: tuple[tuple[str, float], ...] = ()
    """Those that may come next, each with a weight in proportion to its chance."""
    resolutions: Mapping[str, Resolution] = field(default_factory=dict)
    """By the text that is written from the cursor to the name. Read them with `resolution`."""
    passages: tuple[str, ...] = ()
    """Code that is like the cursor's, the most alike first."""
    context: tuple[Snippet, ...] | None = None
    """Most useful first. Given only when there is time to read it, and a longer window."""
    revision: int = 0
    """While it is the same, a context that came earlier may still be used."""

    def resolution(self, written: str) -> Resolution:
        """A local index resolves on demand. A server is sent only the name at the cursor's."""
        try:
            return self.resolutions[written]
        except KeyError:
            return Resolution()


@dataclass(frozen=True)
class Request:
    """The text on each side of the cursor. Any line ends and any length will do."""

    prefix: str
    suffix: str = ""
    language: str = ""
    """An LSP language identifier, such as `python`; empty when unknown."""
    trigger: Trigger = Trigger.INVOKED
    snippets: tuple[Snippet, ...] = ()
    """Most useful first."""
    deadline_s: float | None = None
    """Seconds to spend at most. By default it follows the device's measured speed."""
    eagerness: float = 0.5
    """From 0 to 1: how unsure an automatic answer may be. At 1, nothing is held back."""
    max_lines: int = DEFAULT_MAX_LINES
    """1 keeps the answer on the cursor's line."""
    path: str = ""
    """The file's, from its project's root and with `/`. Empty for an untitled buffer."""
    indent: str = ""
    """One step, as the editor would type it, for a file that shows none. Empty when unknown."""
    next_edit: EditQuestion | None = None
    """Asks for a line's rewrite, in place of text at the cursor."""
    hints: Hints | None = None
    wants_prompt: bool = False
    """Whether the completion should say what the model read."""
    cache_salt: str = ""
    """Requests share what the engine has cached or remembered only if their salts are equal."""


@dataclass(frozen=True)
class Cost:
    """The work behind one answer. A row is one token position sent through the model."""

    context_rows: int = 0
    passes: int = 0
    rows: int = 0
    tokens: int = 0
    elapsed_ms: float = 0.0
    cycles: int = 0
    """Of speculative decoding: the passes in which a causal model checked a draft."""
    drafted: int = 0
    """The tokens that it was given to check."""
    accepted: int = 0
    """Those of them that it agreed with."""
    model_ms: float = 0.0
    """The part of `elapsed_ms` that was spent inside the back end's passes."""


class CutPoint(NamedTuple):
    """The end of a start of an answer that may be shown alone."""

    chars: int
    confidence: float


@dataclass(frozen=True)
class Completion:
    """Text to insert at the cursor, with LF line ends. It replaces nothing."""

    text: str
    reason: str = ""
    """Why `text` is empty. It never quotes source text."""
    confidence: float = 0.0
    """The probability that the file goes on with exactly `text`."""
    alternatives: tuple[str, ...] = ()
    cost: Cost = Cost()
    notice: str = ""
    """Why the completer is slower or weaker than was asked for, if it is."""
    source: str = ""
    """If ranked: what proposed `text`, such as `denoiser+beam`."""
    alternative_sources: tuple[str, ...] = ()
    """The same for each of `alternatives`."""
    stops: tuple[CutPoint, ...] = ()
    """Where a less eager automatic request could have ended `text`, shortest first."""
    may_go_on: bool = False
    """Whether `max_lines` ended `text` within a block, so that a higher one may give more."""
    rewrite: Rewrite | None = None
    """The answer to a request's `next_edit`. `confidence` is then its own."""
    prompt: str = ""
    """What the model read, with `CURSOR` in it, if that was wanted and the completer knows."""
    continuations: tuple[tuple[str, float], ...] = field(default=(), compare=False)
    """The ways that the model saw for the line to start, each with its probability."""


class Completer(Protocol):
    """Anything that answers requests. Call it from one thread at a time."""

    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        """Answer `request`. Once `cancel` is set, return soon with an empty completion."""
        ...


class DownloadMessage(str):
    """A message for `Progress` that tells of a download, which editors show as its own state."""


Progress = Callable[[str, float | None], None]
"""Told of a slow step: what is happening, and the fraction done where that is known."""
