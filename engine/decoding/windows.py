"""Which part of the file a causal model reads, chosen so that the KV cache keeps its worth.

    start ... far ... fork ... near ... line CURSOR tail ... suffix

A prompt may put the suffix at the fork. Start and fork stay where they were for as long as they
can, so that typing, Enter and accepting only append, and a jump keeps the far text that it shares.

The first window in a place is short. A request that has time to spare gets a *rested* one, which is
longer and has the project's context before it, and the keystrokes after it go on from that.
"""

from collections import deque
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from midspan.core.completion import Request, Snippet
from midspan.core.languages import file_name_for, language_of
from midspan.engine.decoding.fill_format import plain
from midspan.engine.models.vocabulary import Vocabulary
from midspan.engine.text.surroundings import Surroundings, normalise

MAX_CHARS_PER_TOKEN = 8
CHARS_PER_TOKEN = 3.3
MAX_GROWTH = 3
"""A window that has grown to so many times its first size starts again."""
MAX_RESTED_GROWTH = 1.4
RESTED_SIZES = (0.6, 1.25)
"""At a rest, a rested window is kept if it is within these shares of its first size."""
FIRST_NEAR_LINES = 2
"""Lines just above the cursor are often edited too, and read best right before its line."""
MAX_NEAR_CHARS = 800
LINE_STEP_CHARS = 200
"""A very long line is read from a multiple of this, one or two steps before the cursor."""
MAX_SNIPPET_CHARS = 1500
SPARE_TOKENS = 768
"""For snippets, the cursor's line and the markers."""
MIN_LANDMARK_CHARS, LANDMARK_CHARS = 64, 240
"""A window is found again by its start. A shorter one can only have been the top of its file."""
REMEMBERED_WINDOWS = 256


@dataclass(frozen=True)
class Window:
    """The texts are `plain`. `far`, `near` and `line` start with a line break, or are empty."""

    path: str
    language: str
    snippets: tuple[Snippet, ...]
    """The most useful last."""
    far: str
    near: str
    line: str
    """Up to the cursor, with any blank lines above it."""
    tail: str
    suffix: str
    context: tuple[Snippet, ...] | None = None
    """Of a rested window, as in `Hints`. It is among the snippets."""
    reach_chars: int = 0
    """How long the lines above may grow before the window starts again."""

    def shorter(self) -> "Window":
        """Without its snippets, or else without the first half of the lines above."""
        if self.snippets:
            return replace(self, snippets=())
        above = self.far + self.near
        start = above.find("\n", len(above) // 2 + 1)
        return replace(self, far=above[start:] if start >= 0 else "", near="")


class Windows:
    def __init__(
        self,
        vocabulary: Vocabulary,
        prefix_tokens: int,
        suffix_tokens: int,
        remembers: bool,
        rested_tokens: int = 0,
    ) -> None:
        """Unless it `remembers`, a window depends on its own request alone."""
        self.vocabulary = vocabulary
        self.prefix_tokens, self.suffix_tokens = prefix_tokens, suffix_tokens
        self.rested_tokens = max(rested_tokens, prefix_tokens)
        self._recent: deque[tuple[str, Window]] = deque(maxlen=REMEMBERED_WINDOWS * remembers)

    @property
    def max_prompt_tokens(self) -> int:
        return self._reach_tokens(is_rested=True) + self.suffix_tokens + SPARE_TOKENS

    def at(self, request: Request, around: Surroundings, client: str = "") -> Window:
        """A new rested window is not remembered until it is kept: reading it may be cut short."""
        context = request.hints.context if request.hints else None
        reach_chars = int(CHARS_PER_TOKEN * self._reach_tokens(is_rested=bool(request.hints)))
        text = plain(f"\n{around.above[-2 * reach_chars :]}")
        lines, path = text.rstrip(), path_of(request)
        head = around.head[max(0, len(around.head) // LINE_STEP_CHARS - 1) * LINE_STEP_CHARS :]
        line = text[len(lines) :][-LINE_STEP_CHARS:] + plain(head)
        suffix = plain(around.below[: MAX_CHARS_PER_TOKEN * self.suffix_tokens])

        owner = owner_of(request, client)
        earlier, start = self._earlier(owner, path, lines)
        if context is not None and not (
            earlier and earlier.context == context and self._is_rested_size(lines, start)
        ):
            earlier, start = None, self._new_start(lines, self.rested_tokens)
            reach_chars = max(reach_chars, int(MAX_RESTED_GROWTH * (len(lines) - start)))
        elif earlier:
            context, reach_chars = earlier.context, earlier.reach_chars
        else:
            start = self._new_start(lines, self.prefix_tokens)
            reach_chars = int(MAX_GROWTH * CHARS_PER_TOKEN * self.prefix_tokens)
        fork = start + len(earlier.far) if earlier else start
        is_same_hole = earlier and earlier.suffix == suffix and lines.startswith(earlier.far, start)
        if not (is_same_hole and len(lines) - fork <= MAX_NEAR_CHARS and lines[fork:][:1] in "\n"):
            fork = start + len(lines[start:].rsplit("\n", FIRST_NEAR_LINES)[0].rstrip())
        far, near = lines[start:fork], lines[fork:]
        snippets = nearest_last(request.snippets + (context or ()))
        texts = far, near, line, around.tail, suffix
        window = Window(path, request.language, snippets, *texts, context, reach_chars)
        if earlier:
            self._recent.remove((owner, earlier))
        if earlier or context is None:
            self._recent.appendleft((owner, window))
        return window

    def keep(self, request: Request, window: Window, client: str = "") -> None:
        if (entry := (owner_of(request, client), window)) not in self._recent:
            self._recent.appendleft(entry)

    def forget(self, request: Request, window: Window, client: str = "") -> None:
        self._recent.remove((owner_of(request, client), window))

    def _reach_tokens(self, is_rested: bool) -> int:
        rested_tokens = int(MAX_RESTED_GROWTH * self.rested_tokens)
        return max(MAX_GROWTH * self.prefix_tokens, rested_tokens * is_rested)

    def _is_rested_size(self, lines: str, start: int) -> bool:
        size = (len(lines) - start) / max(
            1, len(lines) - self._new_start(lines, self.rested_tokens)
        )
        return RESTED_SIZES[0] <= size <= RESTED_SIZES[1] or start == len(lines) == 0

    def _earlier(self, owner: str, path: str, lines: str) -> tuple[Window | None, int]:
        """A recent window whose start suits this cursor too, and that start."""
        for its_owner, window in self._recent:
            if (its_owner, window.path) == (owner, path):
                landmark = window.far[:LANDMARK_CHARS]
                start = lines.rfind(landmark) if len(landmark) >= MIN_LANDMARK_CHARS else 0
                is_found = start >= 0 and lines.startswith(landmark, start)
                least_chars = min(int(CHARS_PER_TOKEN * self.prefix_tokens), len(window.far)) // 2
                chars = len(lines) - start
                if is_found and (least_chars if start else 0) <= chars <= window.reach_chars:
                    return window, start
        return None, 0

    def _new_start(self, lines: str, prefix_tokens: int) -> int:
        near_end = lines[-MAX_CHARS_PER_TOKEN * prefix_tokens :]
        tokens = self.vocabulary.encode(near_end)[-prefix_tokens:]
        start = len(lines) - len(self.vocabulary.spell(tokens).decode(errors="ignore"))
        return found if (found := lines.find("\n", max(0, start))) >= 0 else len(lines)


def owner_of(request: Request, client: str) -> str:
    """A context must not outlive the hints that brought it: its source may have become private."""
    salt = request.cache_salt
    return f"{salt}\0{request.hints.revision}" if request.hints else salt


def path_of(request: Request) -> str:
    """The model learns the language from it, so an untitled buffer is given one."""
    path = normalise(request.path).replace("\n", " ")
    if not request.language or language_of(PurePosixPath(path)) == request.language:
        return path
    return file_name_for(request.language) or path


def nearest_last(snippets: tuple[Snippet, ...]) -> tuple[Snippet, ...]:
    kept, room = [], MAX_SNIPPET_CHARS
    for snippet in snippets:
        text = "\n" + plain(normalise(snippet.text[:MAX_SNIPPET_CHARS])).strip("\n").rstrip()
        if text := text if len(text) <= room else text[:room].rpartition("\n")[0]:
            kept.append(Snippet(normalise(snippet.name), text))
            room -= len(text)
    return tuple(reversed(kept))
