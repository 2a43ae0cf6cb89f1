"""The part of a file that a diffusion model reads, as token ids."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from midspan.engine.models.families import Markers
from midspan.engine.models.vocabulary import Vocabulary
from midspan.engine.text.surroundings import Surroundings, untabbed

MAX_CHARS_PER_TOKEN = 10
MAX_HEAD_TOKENS, MAX_TAIL_TOKENS, MAX_SNIPPET_TOKENS = 96, 24, 448


class Window(NamedTuple):
    """The model reads `above + head + masks + tail + below`."""

    above: list[int]
    head: list[int]
    """The token that ends the line above, and then the cursor's line up to the cursor."""
    tail: list[int]
    """The rest of that line, and its line break."""
    below: list[int]


@dataclass(frozen=True)
class WindowEncoder:
    vocabulary: Vocabulary
    markers: Markers
    prefix_tokens: int
    suffix_tokens: int

    @cached_property
    def line_breaks_join_code(self) -> bool:
        """Whether `)` and a line break make one token, as in Qwen. The model expects them to."""
        return len(self.vocabulary.encode(")\n")) == 1

    def window(self, text: Surroundings, cache_salt: str) -> Window:
        snippets = self.encode(text.elsewhere)[-MAX_SNIPPET_TOKENS:]
        above = self.encode_line(text.above[-self.prefix_tokens * MAX_CHARS_PER_TOKEN : -1])
        *above, line_break = self._whole_lines(above[::-1], self.prefix_tokens)[::-1]
        typed = untabbed(text.head[-MAX_HEAD_TOKENS * MAX_CHARS_PER_TOKEN :])
        tail = self.encode_line(text.tail[: MAX_TAIL_TOKENS * MAX_CHARS_PER_TOKEN].rstrip())
        if len(tail) > MAX_TAIL_TOKENS:
            tail[MAX_TAIL_TOKENS:] = [self.vocabulary.newline_id]
        below = self.encode(text.below[1 : self.suffix_tokens * MAX_CHARS_PER_TOKEN])
        return Window(
            [*self.markers.start, *snippets, *above],
            [line_break, *self.vocabulary.encode_typed(typed, cache_salt)[-MAX_HEAD_TOKENS:]],
            tail,
            [*self._whole_lines(below, self.suffix_tokens), *self.markers.end],
        )

    def encode(self, text: str) -> list[int]:
        return self.vocabulary.encode(untabbed(text))

    def encode_line(self, text: str) -> list[int]:
        """Encodes `text` and a line break after it."""
        if self.line_breaks_join_code:
            return self.encode(text + "\n")
        return [*self.encode(text), self.vocabulary.newline_id]

    def _whole_lines(self, ids: list[int], limit: int) -> list[int]:
        """At most `limit` leading ids, cut at a line break if there is one in the second half."""
        if len(ids) <= limit:
            return ids
        breaks = self.vocabulary.line_break_ids
        return ids[: next((i for i in range(limit, limit // 2, -1) if ids[i] in breaks), limit)]
