"""Where an answer of several lines ends: with its block, or before it starts to loop."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from midspan.engine.text.lexing import CLOSER, balance, bare, lines_of, opens_block
from midspan.engine.text.surroundings import indent_width

MAX_BLOCK_ANSWER_TOKENS = 160
LAST_LINE = re.compile(r"\s*(\}[)\]]*[;,]?|(end|fi|done|esac)\b[)\]]*[;,]?|until\b.*)")
"""A line that only closes a block, such as `});` or `done`."""
LOOP = re.compile(r"(.{2,40}?)\1{4,}.{0,40}$")  # a, a, a, a, a, a
MAX_PERIOD_LINES = 4
MAX_COUNTED_ROUNDS = 4
"""The repeats allowed for list items, chained calls and lines that differ only in digits."""
ITEM = re.compile(r"^(\.|->)|,$")
MAX_SAME_LINES = 3
"""Anywhere in an answer, since a model also loops by varying a condition around one statement."""
TWO_WORDS = re.compile(r"\w\W+\w")
STUCK_CONDITION = re.compile(r"(?<![\w.>!])(!?\w.{0,80}?)(?: (?:&&|\|\||and|or) \1){2}")
"""As in `ok && ok && ok`."""


@dataclass(frozen=True)
class EmptyBlock:
    """The scope of an answer that may fill the block under a header."""

    head: str
    language: str
    header_indent: int
    is_closed_below: bool
    parses: Callable[[str], bool]
    max_lines: int
    max_tokens: ClassVar[int] = MAX_BLOCK_ANSWER_TOKENS

    def is_whole(self, written: str) -> bool:
        return self.end_of(written) is not None

    def may_end(self, written: str) -> bool:
        """Whether these lines leave no bracket or inner block open."""
        code = bare(self.head + written, self.language)
        lines = list(lines_of(code, self.language))
        if not lines or balance(code).awaited or opens_block(lines[-1].code, self.language):
            return False
        return lines[-1].indent <= lines[0].indent or self.parses(written.rstrip())

    def end_of(self, written: str) -> int | None:
        """How much of `written` belongs in the block. None while it may yet go on."""
        text = self.head + written
        *ended, _ = lines = text.split("\n")
        ends = [self._where_block_ends(text)]
        if (kept := lines_before_loop(ended)) < len(ended):
            ends.append(len("\n".join(lines[:kept])))
        first = next((index for index, line in enumerate(ended) if line.strip()), len(ended))
        if len(ended) - first >= self.max_lines:
            ends.append(len("\n".join(lines[: first + self.max_lines])))
        if blanks := re.search(r"(\n[ \t\r]*){3}\n", text):
            ends.append(blanks.start())
        end = min((end for end in ends if end is not None), default=None)
        return None if end is None else max(0, end - len(self.head))

    def _where_block_ends(self, text: str) -> int | None:
        code = bare(text, self.language)
        for number, line in enumerate(lines_of(code, self.language)):
            line_end = code.find("\n", line.offset)
            is_outside = line.indent <= self.header_indent
            if not number:  # Whatever it is, the first line is the model's guess for this line.
                if line_end >= 0 and (is_outside or balance(line.code).stray):
                    return line_end
                continue
            if not is_outside and line.code[0] not in ")]}":
                continue
            awaited = balance(code[: line.offset]).awaited
            if awaited and not (is_outside and awaited[0] == "}"):
                continue
            if self.is_closed_below or line.indent < self.header_indent:
                return line.offset - 1
            # The editor added no closer, so the answer brings its own.
            if line_end < 0 and (len(line.code) < len("until") or CLOSER.match(line.code)):
                return None
            last = LAST_LINE.match(code[line.offset : line_end if line_end >= 0 else None])
            return line.offset + last.end() if last and CLOSER.match(line.code) else line.offset - 1
        return None


def lines_before_loop(lines: Sequence[str]) -> int:
    """How many of `lines` to keep, so that what repeats is said once."""
    places = [index for index, line in enumerate(lines) if line.strip()]
    texts = [lines[index].strip() for index in places]
    shapes = [text if text.startswith("case ") else re.sub(r"\d+", "0", text) for text in texts]
    for second in range(1, len(texts)):
        if loops_within(texts[second]) or is_worn_out(texts[second], texts[:second]):
            return places[second]
        for period in range(1, min(second, MAX_PERIOD_LINES) + 1):
            first = second - period
            # Nested blocks may well close alike, each further out.
            is_closing = indent_width(lines[places[second]]) < indent_width(lines[places[first]])
            is_items = all(ITEM.search(text) for text in texts[first:second])
            if not is_closing and (
                (repeats(texts[first:], period, 2) and not is_items)
                or repeats(shapes[first:], period, MAX_COUNTED_ROUNDS + 1)
            ):
                return places[second]
    return len(lines)


def loops_within(text: str) -> bool:
    loop = LOOP.search(text) or STUCK_CONDITION.search(text)
    return bool(loop and re.search(r"[^\W\d]", loop[1]))


def is_worn_out(text: str, earlier: list[str]) -> bool:
    return earlier.count(text) >= MAX_SAME_LINES and bool(TWO_WORDS.search(text))


def repeats(texts: list[str], period: int, rounds: int) -> bool:
    return texts[: period * rounds] == texts[:period] * rounds
