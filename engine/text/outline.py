"""Where statements start near the cursor, and how deep they lie, by indentation alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from midspan.engine.text.lexing import C_LIKE, JS_LIKE, PROSE, bare
from midspan.engine.text.surroundings import TAB_WIDTH, Surroundings

OUTLINED_CHARS = 6000
"""On each side of the cursor. Nothing further away is read, so a big file costs no more."""

CLOSER = re.compile(r"[)\]}]|(end|fi|done|esac|until)\b(?!\s*[=.(\[:+-])")
NEXT_CLAUSE = re.compile(
    r"(else|elif|elsif|elseif|except|finally|catch|rescue|ensure|when|case|default|then"
    r"|throws|extends|implements|where)\b(?!\s*[=.])|[{.?:|&+]"
)
GOES_ON = re.compile(r"([,(\[\\=&.?]|[^+]\+|\s([-*/|%^<>]|\|\||<<|>>|[-=]>|and|or))$")
HOLDS_DEFINITIONS = re.compile(
    r"(pub\(\w+\))?[^(]*\b(class|impl|interface|mod|module|namespace|object|trait)\b(?!\()"
)
LABEL = re.compile(r"(?!default:)\w+:")
OPENERS = (
    (r"[{:]$|(?<![\w.])(do|then|else|begin)$|^repeat$", None),
    (r"\bdo\s*\|.*\|$|\{\s*\|.*\|$", ("ruby", "")),
    (
        r"^(def|class|module|if|elsif|unless|while|until|for|when|rescue|ensure)\b(?!.*\bend$)",
        ("ruby",),
    ),
    (r"\bfunction\b[\w\s.:]*\([^()]*\)$", ("julia", "lua", "")),
)


class Line(NamedTuple):
    offset: int
    indent: int
    code: str
    """Stripped, and as `bare` gives it."""
    previous: str = ""
    """The code of the line before."""

    @property
    def starts_statement(self) -> bool:
        return not continues(self.previous, self.code)


@dataclass(frozen=True)
class Outline:
    """The text around the cursor's line, and those of its lines that hold code."""

    above: str
    below: str
    code_above: str
    code_below: str
    language: str
    is_cut_above: bool
    is_cut_below: bool
    cursor_kind: str
    """What `bare` makes of an `x` at the cursor: a space in a comment, `STRING` in a string."""

    @classmethod
    def of(cls, around: Surroundings, language: str) -> Self:
        above, below = around.above[-OUTLINED_CHARS:], around.below[:OUTLINED_CHARS]
        is_cut_above, is_cut_below = above != around.above, below != around.below
        above = above.partition("\n")[2] if is_cut_above else above
        below = below.rpartition("\n")[0] if is_cut_below else below
        before = above + around.head
        code = bare(f"{before}x{around.tail}{below}", language, may_be_cut=True)
        sides = code[: len(above)], code[len(code) - len(below) :]
        return cls(above, below, *sides, language, is_cut_above, is_cut_below, code[len(before)])

    @cached_property
    def lines_above(self) -> list[Line]:
        return list(lines_of(self.code_above, self.language))

    @cached_property
    def lines_below(self) -> list[Line]:
        return list(lines_of(self.code_below, self.language))

    @property
    def string_above(self) -> str:
        """The lines of a string that is still open where the cursor's line starts."""
        return self.above[self.code_above.rfind("\n") + 1 :]

    def enclosing(self) -> Iterator[Line]:
        """The last statement to start above the cursor, and then each one that holds it."""
        depth = self.lines_above[-1].indent + 1 if self.lines_above else 0
        for line in reversed(self.lines_above):
            if line.indent < depth and line.starts_statement:
                yield line
                depth = line.indent
            depth = min(depth, line.indent + 1)

    def definition(self) -> Line | None:
        """The outermost of `enclosing` that is no class or the like."""
        lines = [line for line in self.enclosing() if not HOLDS_DEFINITIONS.match(line.code)]
        return lines[-1] if lines else None


def lines_of(code: str, language: str) -> Iterator[Line]:
    """Directives and labels are left out, since they stand at any depth."""
    has_directives = language not in f"{JS_LIKE} css scss".split()  # Where `#a` is a name.
    has_labels = language in f"{C_LIKE} {JS_LIKE} php".split()
    offset, previous = 0, ""
    for line in code.split("\n"):
        if text := line.strip():
            is_directive = has_directives and text[0] == "#" and text[-1] != "\\"
            if not is_directive and not (has_labels and text[-1] == ":" and LABEL.fullmatch(text)):
                yield Line(offset, line.expandtabs(TAB_WIDTH).index(text[0]), text, previous)
                previous = text
        offset += len(line) + 1


def continues(previous: str, code: str) -> bool:
    """Whether a line is part of a statement above it. `previous` is the line before."""
    return bool(GOES_ON.search(previous[-4:]) or CLOSER.match(code) or NEXT_CLAUSE.match(code))


def opens_block(code: str, language: str) -> bool:
    return language not in PROSE and any(
        re.search(pattern, code[-200:])
        for pattern, languages in OPENERS
        if languages is None or language in languages
    )
