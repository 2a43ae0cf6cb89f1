"""The text on each side of the cursor, and the way that it is indented."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import call
from statistics import mode
from typing import NamedTuple, Protocol, Self, TypeVar

from midspan.core.completion import Snippet
from midspan.core.source_text import with_lf

MAX_SIDE_CHARS = 16_000
MAX_ELSEWHERE_CHARS = 4480
NEARBY_CHARS = 2000
TAB_WIDTH = 4
INDENT_STEP = re.compile(r"\t| {1,16}")
TABBED_LANGUAGES = ("gdscript", "go", "makefile")
OPENS_BLOCK = re.compile(
    r"(([:{(\[,\\=>|&+-]|\b(do|then|else|repeat))\s*((#|//|--).*)?$)"
    r"|\b(if|for|while|function|def)\b.*\)\s*$"
)
STARTS_BODY = re.compile(r"([:{]|\b(do|then|else)|\b(function|def)\b.*\))$")
"""Unlike a continued statement, a body has no reason to stand deeper than one step."""
BEFORE_RECIPE = re.compile(r"\t|[^\s#=][^#=]*:(?!:?=)")
INDENT = re.compile(r"(?m)^[ \t]*(?=\S)")

Result = TypeVar("Result")


class Cached(Protocol):
    """Calls a function, unless a recent request has done so with the same arguments."""

    def __call__(self, function: Callable[..., Result], /, *arguments: Hashable) -> Result: ...


@dataclass(frozen=True)
class Surroundings:
    """The text `above + head + CURSOR + tail + below`. Head and tail are on the cursor's line."""

    above: str
    head: str
    tail: str
    below: str
    elsewhere: str = ""
    """Code from other files. The most useful comes last, nearest to the file's own."""
    indent: str = ""
    """The editor's step of indentation, or empty if it is unknown."""
    cached: Cached = field(default=call, compare=False, repr=False)
    """For what is read from `above` and `below`, which stay the same while a line is typed."""

    @property
    def nearby(self) -> str:
        return self.above[-NEARBY_CHARS:] + self.below[:NEARBY_CHARS]

    @classmethod
    def of(
        cls, prefix: str, suffix: str, snippets: Sequence[Snippet] = (), indent: str = ""
    ) -> Self:
        prefix = normalise(prefix[-2 * MAX_SIDE_CHARS :].removeprefix("\ufeff"))
        head = prefix[prefix.rfind("\n") + 1 :][-MAX_SIDE_CHARS:]
        above = prefix.removesuffix(head)[-MAX_SIDE_CHARS:] if len(head) < MAX_SIDE_CHARS else ""
        tail, newline_below, below = normalise(suffix[:MAX_SIDE_CHARS]).partition("\n")
        elsewhere = "".join(f"{snippet.text.rstrip()}\n\n" for snippet in reversed(snippets))
        elsewhere = normalise(elsewhere[-MAX_ELSEWHERE_CHARS:])
        indent = indent if INDENT_STEP.fullmatch(indent) else ""
        return cls(above, head, tail, newline_below + below, elsewhere, indent)


def untabbed(lines: str) -> str:
    """Indents with spaces, since a tab can share a token with the line break before it."""
    if "\t" not in lines:
        return lines
    return re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(TAB_WIDTH), lines)


def normalise(text: str) -> str:
    """Ends lines with LF, and replaces lone surrogates, which tokenizers refuse."""
    return with_lf(text).encode(errors="replace").decode()


class Style(NamedTuple):
    uses_tabs: bool
    step_columns: int
    is_imposed: bool
    """Whether it comes from the user or the editor. A model only follows the file's lines."""

    @classmethod
    def of(cls, around: Surroundings, language: str) -> Self:
        typed = INDENT.match(f"{around.head}x")
        own = typed[0] if typed else ""
        indents = INDENT.findall(around.nearby)
        widths = [len(indent.expandtabs(TAB_WIDTH)) for indent in indents]
        tabs = sum(indent.startswith("\t") for indent in indents)
        spaces = sum(indent.startswith("  ") for indent in indents)
        if own and (spaces > tabs if "\t" in own else tabs > spaces):  # It is not the file's kind.
            return cls(own.endswith("\t"), indent_width(own), True)
        if max(widths, default=0) > 1:
            step = mode([b - a for a, b in pairwise(widths) if b - a > 1] or [TAB_WIDTH])
            return cls(own.endswith("\t") if own else tabs > spaces, step, False)
        is_whole_step = indent_width(own) % 2 == 0  # Otherwise it is still being typed.
        unit = own * is_whole_step or around.indent or "\t" * (language in TABBED_LANGUAGES)
        return cls(unit.endswith("\t"), indent_width(unit) or TAB_WIDTH, bool(unit))

    def indent(self, width: int) -> str:
        tabs, spaces = divmod(width, TAB_WIDTH) if self.uses_tabs else (0, width)
        return "\t" * tabs + " " * spaces


def indent_width(line: str) -> int:
    return len(leading_space(line).expandtabs(TAB_WIDTH))


def leading_space(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def previous_line(around: Surroundings) -> str:
    return around.above[-NEARBY_CHARS:].rstrip().rpartition("\n")[2]


def awaits_indentation(around: Surroundings) -> bool:
    """Whether the cursor's line starts a body, and stands no deeper than its header."""
    previous = previous_line(around)
    is_shallow = indent_width(around.head + around.tail) <= indent_width(previous)
    return is_shallow and bool(STARTS_BODY.search(previous))


def mend_indentation(answer: str, around: Surroundings, language: str) -> str:
    """Keeps only the indentation that a blank line still lacks, in the file's own characters."""
    code, previous = answer.lstrip(), previous_line(around)
    typed, extra = indent_width(around.head), indent_width(answer)
    if not extra:
        return code
    if language == "makefile" and BEFORE_RECIPE.match(previous) and not previous.endswith("\\"):
        return code if typed else f"\t{code}"
    style, opens = Style.of(around, language), OPENS_BLOCK.search(previous)
    deepest = indent_width(previous) + (style.step_columns if opens else 0)
    is_doubled = extra == typed and typed + extra > deepest
    is_placed = typed >= deepest and STARTS_BODY.search(previous)
    if typed and (is_doubled or is_placed or (style.is_imposed and typed == style.step_columns)):
        return code
    if style.is_imposed and not typed and STARTS_BODY.search(previous):
        return style.indent(style.step_columns) + code
    is_aligned = typed + extra == indent_width(previous) or re.search(r"[,(\[\\]$", previous)
    if (
        (typed % style.step_columns, extra % style.step_columns) == (0, 1)
        and not is_aligned
        and not code.startswith("*")
    ):
        extra -= 1  # This space is only the start of the first word's token.
    return style.indent(extra) + code


def follow_first_line(lines: Sequence[str], written: int, fitted: int, style: Style) -> list[str]:
    """Reindents `lines` to follow a first line that moved from column `written` to `fitted`."""
    widths = [indent_width(line) for line in lines if line.strip()]
    if written == fitted + 1 and all(w == written or (w - fitted) % 2 == 0 for w in widths):
        # A stray space moved only the lines that are level with the first.
        lines = [" " * fitted + s.lstrip() if indent_width(s) == written else s for s in lines]
        return follow_first_line(lines, fitted, fitted, style)
    if widths and fitted <= widths[0] < written:
        written = fitted  # Only the first line was too deep.
    steps = (b - a for a, b in pairwise([written, *widths]) if b - a > 1)
    own_step = next(steps, style.step_columns)
    if not style.is_imposed or any((width - written) % own_step for width in widths):
        own_step = style.step_columns

    def moved(line: str) -> str:
        offset = (indent_width(line) - written) * style.step_columns // own_step
        return (style.indent(max(0, fitted + offset)) + line.lstrip()).rstrip()

    return [moved(line) for line in lines]


def plain(lines: str) -> str:
    """As the model reads code: indented with spaces, and with none before a line break."""
    *ended, last = untabbed(lines).split("\n")
    return "\n".join([*(line.rstrip(" \t") for line in ended), last])
