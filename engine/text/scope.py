"""How far an answer goes: to the end of its line, or of the empty block that the cursor is in."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

from midspan.engine.text.brackets import balance
from midspan.engine.text.lexing import bare
from midspan.engine.text.loops import lines_before_loop
from midspan.engine.text.outline import CLOSER, NEXT_CLAUSE, Outline, lines_of, opens_block
from midspan.engine.text.surroundings import Surroundings

MAX_LINE_TOKENS = 48
MAX_BLOCK_ANSWER_TOKENS = 160
REJOINED_CHARS = 12
LAST_LINE = re.compile(r"\s*(\}[)\]]*[;,]?|(end|fi|done|esac)\b[)\]]*[;,]?|until\b.*)")


class Scope(Protocol):
    """All that a decoder knows of where to stop. `written` is its text from the cursor on."""

    max_tokens: ClassVar[int]

    def is_whole(self, written: str) -> bool:
        """Whether the answer is all there, so that whatever follows would be dropped."""
        ...

    def may_end(self, written: str) -> bool:
        """For a model that ends its own span: whether these lines leave nothing open."""
        ...


@dataclass(frozen=True)
class RestOfLine:
    tail: str = ""
    max_tokens: ClassVar[int] = MAX_LINE_TOKENS

    def is_whole(self, written: str) -> bool:
        """A rewrite of the line that has reached a long tail would only copy the rest of it."""
        is_long = len(self.tail.strip()) > REJOINED_CHARS
        has_rejoined = is_long and self.tail[:REJOINED_CHARS] in written
        return "\n" in written or "\r" in written or has_rejoined

    def may_end(self, written: str) -> bool:
        return True


@dataclass(frozen=True)
class EmptyBlock:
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


def scope_at(
    around: Surroundings,
    outline: Outline,
    language: str,
    parses: Callable[[str], bool],
    max_lines: int,
) -> RestOfLine | EmptyBlock:
    """A block is empty if it holds only comments, a docstring and the cursor's blank line."""
    one_line = RestOfLine(around.tail)
    if (around.head + around.tail).strip() or outline.cursor_kind != "x":
        return one_line
    header = next(outline.enclosing(), None)
    if header is None:
        return one_line
    last = outline.lines_above[-1]
    # A header of several lines may open its block with its first word, as `def` does in Ruby.
    statement = " ".join(line.code for line in outline.lines_above if line.offset >= header.offset)
    is_wrapped = bool(balance(header.code).awaited) and not balance(statement).faults
    if not opens_block(statement if is_wrapped else last.code, language):
        return one_line
    # A `case` is part of the statement above it, and has a block of its own.
    indent = last.indent if re.match(r"(case|default|when)\b", last.code) else header.indent
    needs_no_closer = last.code.endswith(":")
    if not outline.lines_below:
        return EmptyBlock(around.head, language, indent, needs_no_closer, parses, max_lines)
    following = outline.lines_below[0]
    is_closer = bool(CLOSER.match(following.code))
    if following.indent > (last.indent if is_closer else indent):
        return one_line
    if last.code.endswith("{") and not is_closer and re.match(r"case\b", following.code):
        return one_line
    is_closed = following.indent >= indent and (is_closer or NEXT_CLAUSE.match(following.code))
    is_closed_below = needs_no_closer or bool(is_closed)
    return EmptyBlock(around.head, language, indent, is_closed_below, parses, max_lines)
