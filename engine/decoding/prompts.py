"""A causal model's prompt: a window on the file that keeps the KV cache useful, in its format.

    start ... far ... split point ... near ... line CURSOR tail ... suffix

A prompt may put the suffix at the split point. The start and the split point stay where they were
for as long as they can. So typing, Enter and accepting only append to the prompt, and a jump keeps
the far text that it shares.

The first window in a place is short. While the user is idle, a *long* one is prefilled, which has
the project's context before it. The keystrokes after that go on from it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import PurePosixPath
from types import MappingProxyType
from typing import Literal, Protocol, get_args

from midspan.core.completion import Request, Snippet
from midspan.core.fill_templates import Gapped, Template, template_for
from midspan.core.languages import comment_in, file_name_for, language_of
from midspan.engine.models.causal_adapter import FillMarkers
from midspan.engine.models.vocabulary import Vocabulary
from midspan.engine.runner.causal_runner import Tokens
from midspan.engine.text.surroundings import Surroundings, normalise, plain

Layout = Literal["split", "psm"]
"""Where a pretrained model gets the suffix: at the split point, or at the cursor as is usual."""
LAYOUTS: tuple[Layout, ...] = get_args(Layout)
CLOSERS = ")]}>\"'`;,: "
"""An editor adds such a tail as the user types."""

MAX_CHARS_PER_TOKEN = 8
CHARS_PER_TOKEN = 3.3
MAX_GROWTH, MAX_LONG_GROWTH = 3, 1.4
"""A window starts afresh once it has grown to this many times its first size."""
KEPT_LONG_SIZES = (0.6, 1.25)
"""While idle, a long window is replaced unless it is within these shares of a new one's size."""
FIRST_NEAR_LINES = 2
"""The lines just above the cursor are often edited too, so they go after the split point."""
MAX_NEAR_CHARS = 800
LINE_STEP_CHARS = 200
"""A very long line is read from a multiple of this, one or two steps before the cursor."""
MAX_PATH_CHARS, MAX_PATH_TOKENS, MAX_TAIL_TOKENS = 200, 24, 24
MAX_SNIPPET_CHARS, MIN_CONTEXT_TOKENS = 1500, 400
SPARE_TOKENS = 768
"""For snippets, the cursor's line and the markers."""
MIN_LANDMARK_CHARS, LANDMARK_CHARS = 64, 240
"""An earlier window is located by its first characters; with too few, only at the text's start."""

MIN_UNPRIMED_CHARS = 80
"""A file with less above the cursor's line follows a few lines of its language. A small model
takes little from a file's name: after `use s` in `main.rs`, it writes Perl."""

PRIMERS = MappingProxyType(
    {
        "c": "#include <stddef.h>\n\nint twice(int x) {\n    return 2 * x;\n}",
        "cpp": "#include <vector>\n\nint first(const std::vector<int>& xs) {\n    return xs[0];\n}",
        "csharp": "using System;\n\npublic class Point\n{\n    public int X { get; set; }\n}",
        "go": 'package shapes\n\nimport "math"\n\nfunc Half() float64 {\n    return math.Pi / 2\n}',
        "java": "import java.util.List;\n\npublic class Path {\n    private List<Point> points;\n}",
        "javascript": "export function twice(x) {\n  const y = 2 * x;\n  return y;\n}",
        "kotlin": "import kotlin.math.abs\n\nfun distance(a: Int, b: Int): Int = abs(a - b)",
        "lua": "local M = {}\n\nfunction M.twice(x)\n  return 2 * x\nend\n\nreturn M",
        "makefile": "CFLAGS = -O2\n\nshapes.o: shapes.c\n    $(CC) $(CFLAGS) -c $< -o $@",
        "php": "<?php\n\nfunction twice(int $x): int\n{\n    return 2 * $x;\n}",
        "ruby": "require 'set'\n\ndef twice(x)\n  2 * x\nend",
        "rust": "use core::fmt::Debug;\n\npub fn show<T: Debug>(x: &T) -> String {\n"
        '    format!("{:?}", x)\n}',
        "swift": "import Foundation\n\nfunc twice(_ x: Int) -> Int {\n    return 2 * x\n}",
        "typescript": "export function twice(x: number): number {\n  return 2 * x;\n}",
    }
)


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
    """As in `Hints`, for a long window. It is among the snippets too."""
    reach_chars: int = 0
    """How long the lines above may grow before the window starts afresh."""
    revision: int | None = None
    """The hints' revision. The context goes when that changes, as its source may be private."""
    cache_salt: str = ""

    @property
    def landmark(self) -> str:
        return self.far[:LANDMARK_CHARS]

    def shorter(self) -> "Window":
        """Without its snippets, or else without the first half of the lines above."""
        if self.snippets:
            return replace(self, snippets=())
        above = self.far + self.near
        start = above.find("\n", len(above) // 2 + 1)
        return replace(self, far=above[start:] if start >= 0 else "", near="")


@dataclass(frozen=True)
class Windows:
    """The sizes of a model's windows."""

    vocabulary: Vocabulary
    prefix_tokens: int
    suffix_tokens: int
    long_prefix_tokens: int = 0
    context_tokens: int = 0
    """The budget for the project's context, if more than `MIN_CONTEXT_TOKENS`."""

    @property
    def max_prompt_tokens(self) -> int:
        others = self.suffix_tokens + self.context_tokens + SPARE_TOKENS
        return self._reach_tokens(may_be_long=True) + others

    def at(self, request: Request, around: Surroundings, recent: Iterable[Window] = ()) -> Window:
        """Reuses the start of the first of the `recent` windows that suits this cursor, if any."""
        hints, path, salt = request.hints, path_of(request), request.cache_salt
        context, revision = (hints.context, hints.revision) if hints else (None, None)
        reach_chars = int(CHARS_PER_TOKEN * self._reach_tokens(may_be_long=bool(hints)))
        text = plain(f"\n{around.above[-2 * reach_chars :]}")
        lines = text.rstrip()
        head = around.head[max(0, len(around.head) // LINE_STEP_CHARS - 1) * LINE_STEP_CHARS :]
        line = text[len(lines) :][-LINE_STEP_CHARS:] + plain(head)
        suffix = plain(around.below[: MAX_CHARS_PER_TOKEN * self.suffix_tokens])

        same_file = (one for one in recent if (one.path, one.revision) == (path, revision))
        earlier, start = self._earlier(same_file, lines)
        is_as_wanted = context is None or (
            earlier and earlier.context == context and self._has_long_size(lines, start, salt)
        )
        if earlier and is_as_wanted:
            context, reach_chars = earlier.context, earlier.reach_chars
        elif context is None:
            start = self._new_start(lines, self.prefix_tokens, salt)
            reach_chars = int(MAX_GROWTH * CHARS_PER_TOKEN * self.prefix_tokens)
        else:
            earlier, start = None, self._new_start(lines, self._long_tokens, salt)
            reach_chars = max(reach_chars, int(MAX_LONG_GROWTH * (len(lines) - start)))

        far, near = at_split_point(lines[start:], earlier, suffix)
        room_chars = int(CHARS_PER_TOKEN * max(self.context_tokens, MIN_CONTEXT_TOKENS))
        offered = request.snippets + whole_ones(context, room_chars)
        snippets = nearest_last(offered, max(room_chars, MAX_SNIPPET_CHARS))
        texts = far, near, line, around.tail, suffix
        return Window(
            path, request.language, snippets, *texts, context, reach_chars, revision, salt
        )

    @property
    def _long_tokens(self) -> int:
        return max(self.long_prefix_tokens, self.prefix_tokens)

    def _reach_tokens(self, may_be_long: bool) -> int:
        long_tokens = int(MAX_LONG_GROWTH * self._long_tokens) if may_be_long else 0
        return max(MAX_GROWTH * self.prefix_tokens, long_tokens)

    def _has_long_size(self, lines: str, start: int, salt: str) -> bool:
        new_chars = len(lines) - self._new_start(lines, self._long_tokens, salt)
        size = (len(lines) - start) / max(1, new_chars)
        return KEPT_LONG_SIZES[0] <= size <= KEPT_LONG_SIZES[1] or start == len(lines) == 0

    def _earlier(self, windows: Iterable[Window], lines: str) -> tuple[Window | None, int]:
        """The first window whose start suits this cursor too, and that start."""
        for window in windows:
            landmark = window.landmark
            start = lines.rfind(landmark) if len(landmark) >= MIN_LANDMARK_CHARS else 0
            is_found = start >= 0 and lines.startswith(landmark, start)
            least_chars = min(int(CHARS_PER_TOKEN * self.prefix_tokens), len(window.far)) // 2
            chars = len(lines) - start
            if is_found and (least_chars if start else 0) <= chars <= window.reach_chars:
                return window, start
        return None, 0

    def _new_start(self, lines: str, prefix_tokens: int, salt: str) -> int:
        near_end = lines[-MAX_CHARS_PER_TOKEN * prefix_tokens :]
        tokens = self.vocabulary.encode_lines(near_end, salt)[-prefix_tokens:]
        start = len(lines) - len(self.vocabulary.spell(tokens).decode(errors="ignore"))
        return found if (found := lines.find("\n", max(0, start))) >= 0 else len(lines)


def at_split_point(lines: str, earlier: Window | None, suffix: str) -> tuple[str, str]:
    """The far lines and the near ones. The split point stays put while the hole is the same."""
    if earlier and earlier.suffix == suffix and lines.startswith(earlier.far):
        near = lines.removeprefix(earlier.far)
        if len(near) <= MAX_NEAR_CHARS and near[:1] in "\n":
            return earlier.far, near
    far = lines.rsplit("\n", FIRST_NEAR_LINES)[0].rstrip()
    return far, lines.removeprefix(far)


def path_of(request: Request) -> str:
    """The model learns the language from the path, so an untitled buffer is given one."""
    path = normalise(request.path[-MAX_PATH_CHARS:]).replace("\n", " ")
    if not request.language or language_of(PurePosixPath(path)) == request.language:
        return path
    return file_name_for(request.language) or path


def whole_ones(context: tuple[Snippet, ...] | None, room_chars: int) -> tuple[Snippet, ...]:
    """The project offers enough for the largest window, the most useful first."""
    context = context or ()
    ends = accumulate(len(snippet.text) for snippet in context)
    return context[: max(1, sum(end <= room_chars for end in ends))]


def nearest_last(snippets: tuple[Snippet, ...], room: int) -> tuple[Snippet, ...]:
    kept = []
    for snippet in snippets:
        text = "\n" + plain(normalise(snippet.text[:room])).strip("\n").rstrip()
        if len(text) > room:
            text = text[:room].rpartition("\n")[0]
        if text:
            kept.append(Snippet(normalise(snippet.name[-MAX_PATH_CHARS:]), text))
            room -= len(text)
    return tuple(reversed(kept))


class Format(Protocol):
    """Every prompt ends at the cursor."""

    @property
    def reads_suffix(self) -> bool: ...

    def prompt(self, window: Window, suffix_tokens: int) -> Tokens: ...


@dataclass(frozen=True)
class PrefixOnly:
    """For a model that knows no markers. The suffix only ranks its lines."""

    vocabulary: Vocabulary
    start: Tokens
    reads_suffix = False

    def prompt(self, window: Window, suffix_tokens: int) -> Tokens:
        header = partial(comment_in, window.language)
        others = "".join(f"{header(one.name)}{one.text}\n\n" for one in window.snippets)
        is_short = len(window.far + window.near) < MIN_UNPRIMED_CHARS
        if is_short and not others and window.language in PRIMERS:
            others = f"{header('Example')}\n{PRIMERS[window.language]}\n\n"
        own = header(window.path) if window.path else "\n"
        text = others + own + window.far + window.near + window.line
        return (*self.start, *self.vocabulary.encode_typed(text, window.cache_salt))


@dataclass(frozen=True)
class Filling:
    """For a model with a filling adapter, which was trained on this prompt:

        [FILE path snippet]... FILE path far SUFFIX suffix RESUME near [TAIL tail HOLE] line

    It writes the whole rest of the line, tail included, and so no token is cut at the cursor.
    """

    vocabulary: Vocabulary
    markers: FillMarkers
    reads_suffix = True

    def prompt(self, window: Window, suffix_tokens: int) -> Tokens:
        encode, markers, tokens = self.vocabulary.encode, self.markers, list[int]()
        for file in (*window.snippets, Snippet(window.path, window.far)):
            tokens += [markers.file, *encode(file.name)[-MAX_PATH_TOKENS:], *encode(file.text)]
        tokens += [markers.suffix, *encode(window.suffix)[:suffix_tokens], markers.resume]
        tokens += encode(window.near)
        if tail := encode(window.tail.rstrip())[:MAX_TAIL_TOKENS]:
            tokens += [markers.tail, *tail, markers.hole]
        return (*tokens, *self.vocabulary.encode_typed(window.line, window.cache_salt))


@dataclass(frozen=True)
class Templated:
    """For a model that was pretrained to fill in the middle.

    Its training cut files anywhere, so a middle that starts at the split point is a prompt like
    any that it saw. The `psm` layout, which other clients send, reads the suffix for every key.
    """

    vocabulary: Vocabulary
    start: Tokens
    template: Template
    layout: Layout
    reads_suffix = True

    def prompt(self, window: Window, suffix_tokens: int) -> Tokens:
        vocabulary, salt = self.vocabulary, window.cache_salt
        prefix, middle, suffix = self._texts(window)
        suffix_bytes = vocabulary.spell(vocabulary.encode_lines(suffix, salt)[:suffix_tokens])
        file = Gapped(
            window.path[-4 * MAX_PATH_TOKENS :],
            window.language,
            [Snippet(one.name, one.text[1:]) for one in window.snippets],
            prefix,
            suffix_bytes.decode(errors="ignore"),
        )
        tokens, special_ids = list(self.start), vocabulary.special_ids
        for part, is_marker in self.template.parts(file):
            tokens += [special_ids[part]] if is_marker else vocabulary.encode_lines(part, salt)
        return (*tokens, *vocabulary.encode_typed(middle, salt))

    def _texts(self, window: Window) -> tuple[str, str, str]:
        """The prefix, the start of the middle, and the suffix."""
        # A window's lines start with their line break, and a template brings the first one.
        before = (window.far + window.near + window.line).removeprefix("\n")
        if self.layout == "psm":
            return before, "", window.tail + window.suffix
        # The model writes closers again, so that typing a bracket leaves the suffix as it is.
        suffix = (window.tail if window.tail.strip(CLOSERS) else "") + window.suffix
        middle = before[max(0, len(window.far) - 1) :]
        if self.vocabulary.breaks_end_lines:  # No marker may cut a token such as `{\n` in two.
            middle, suffix = middle.lstrip("\n"), suffix.lstrip("\n")
        return before[: len(before) - len(middle)], middle, suffix


def native_format(vocabulary: Vocabulary, start: Tokens, layout: Layout = "split") -> Format:
    if template := template_for(vocabulary.special_ids.__contains__):
        return Templated(vocabulary, start, template, layout)
    return PrefixOnly(vocabulary, start)
