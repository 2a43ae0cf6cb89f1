"""Writing a model's indentation as the file has it, or else as its editor or language would."""

import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import mode
from typing import NamedTuple, Self

from midspan.engine.text.surroundings import NEARBY_CHARS, TAB_WIDTH, Surroundings

TABBED_LANGUAGES = ("gdscript", "go", "makefile")
OPENS_BLOCK = re.compile(
    r"(([:{(\[,\\=>|&+-]|\b(do|then|else|repeat))\s*((#|//|--).*)?$)"
    r"|\b(if|for|while|function|def)\b.*\)\s*$"
)
STARTS_BODY = re.compile(r"([:{]|\b(do|then|else)|\b(function|def)\b.*\))$")
"""Unlike a continued statement, a body has no reason to stand deeper than one step."""
BEFORE_RECIPE = re.compile(r"\t|[^\s#=][^#=]*:(?!:?=)")
INDENT = re.compile(r"(?m)^[ \t]*(?=\S)")


class Style(NamedTuple):
    uses_tabs: bool
    step: int
    """In columns."""
    is_imposed: bool
    """Whether no line shows it, so that a model cannot have followed it."""

    @classmethod
    def of(cls, around: Surroundings, language: str) -> Self:
        typed = INDENT.match(f"{around.head}x")
        own = typed[0] if typed else ""
        indents = INDENT.findall(around.nearby)
        widths = [len(indent.expandtabs(TAB_WIDTH)) for indent in indents]
        if max(widths, default=0) > 1:
            tabs = sum(indent.startswith("\t") for indent in indents)
            spaces = sum(indent.startswith("  ") for indent in indents)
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
    """On a blank line: add only the indentation that is missing, in the file's own characters."""
    code, previous = answer.lstrip(), previous_line(around)
    typed, extra = indent_width(around.head), indent_width(answer)
    if not extra:
        return code
    if language == "makefile" and BEFORE_RECIPE.match(previous) and not previous.endswith("\\"):
        return code if typed else f"\t{code}"
    style, opens = Style.of(around, language), OPENS_BLOCK.search(previous)
    deepest = indent_width(previous) + (style.step if opens else 0)
    is_doubled = extra == typed and typed + extra > deepest
    is_placed = typed == deepest and STARTS_BODY.search(previous)
    if typed and (is_doubled or is_placed):
        return code
    if style.is_imposed and not typed and STARTS_BODY.search(previous):
        return style.indent(style.step) + code
    is_aligned = typed + extra == indent_width(previous) or re.search(r"[,(\[\\]$", previous)
    if (
        (typed % style.step, extra % style.step) == (0, 1)
        and not is_aligned
        and not code.startswith("*")
    ):
        extra -= 1  # A word's token starts with a space.
    return style.indent(extra) + code


def follow_first_line(lines: Sequence[str], written: int, fitted: int, style: Style) -> list[str]:
    """Later `lines`, after a first whose indentation went from `written` columns to `fitted`."""
    widths = [indent_width(line) for line in lines if line.strip()]
    if written == fitted + 1 and all(w == written or (w - fitted) % 2 == 0 for w in widths):
        # A stray space moved only the lines that are level with the first.
        lines = [" " * fitted + s.lstrip() if indent_width(s) == written else s for s in lines]
        return follow_first_line(lines, fitted, fitted, style)
    if widths and fitted <= widths[0] < written:
        written = fitted  # Only the first was too deep.
    steps = (b - a for a, b in pairwise([written, *widths]) if b - a > 1)
    own_step = next(steps, style.step)
    if not style.is_imposed or any((width - written) % own_step for width in widths):
        own_step = style.step

    def moved(line: str) -> str:
        offset = (indent_width(line) - written) * style.step // own_step
        return (style.indent(max(0, fitted + offset)) + line.lstrip()).rstrip()

    return [moved(line) for line in lines]
