"""How the definition that holds the cursor uses its names. All of it is a guess by patterns."""

import builtins
import keyword
import re
from collections import Counter
from typing import NamedTuple, Self

from midspan.engine.text.matches import unindented
from midspan.engine.text.outline import Line, Outline

READ_CHARS = 1200
NEAR_LINES = 5
IDENTIFIER = re.compile(r"[^\W\d_]\w*|_[^\W_]\w*")
NAME = re.compile(rf"(?<![\w.>@#$])(?<!::)(?:{IDENTIFIER.pattern})")
DECLARES_AFTER = re.compile(r"(\s*,\s*\w+)*\s*(:?=(?!=)|=>|in\b|of\b)| ?: ?\w|\.\.|::|!\(")
DECLARES_BEFORE = re.compile(r"\b(as|def|fn|func|lambda|let|mut|var|const|import)\s+$|\|$")
OTHER_KEYWORDS = (
    "self this let mut var const fn func function pub impl use new null nil true false void end "
    "then do switch case default struct enum static public private final throw catch go defer"
)
KEYWORDS = frozenset([*keyword.kwlist, *OTHER_KEYWORDS.split()])
KNOWN_WORDS = KEYWORDS | frozenset(dir(builtins))


class NameUses(NamedTuple):
    """Each is in the order of the text."""

    awaited: list[str]
    """Variables that are used below, and that nothing in the definition brings in."""
    unheard_of: list[str]
    """Those of them that no code above has at all."""
    unused: list[str]
    """Brought in above, and used neither there nor below."""
    not_yet_used: list[str]
    """Brought in above, and used only below."""
    declared_below: list[str]
    in_line_above: list[str]
    in_definition_above: list[str]
    in_line_below: list[str]
    near_below: list[str]
    in_definition_below: list[str]

    @classmethod
    def of(cls, outline: Outline) -> Self:
        above, below = definition_sides(outline)
        counts, later = Counter(IDENTIFIER.findall(above)), dict.fromkeys(IDENTIFIER.findall(below))
        awaited, declared = [], []
        for name, use in first_uses(below).items():
            if name not in counts and is_declaration(use):
                declared.append(name)
            elif name not in counts and name[0].islower() and below[use.end() :][:1] != "(":
                awaited.append(name)
        header_chars = len(above.lstrip().partition("\n")[0]) + len(above) - len(above.lstrip())
        once = [
            name
            for name, use in first_uses(above).items()
            if counts[name] == 1
            and (is_declaration(use) or is_parameter(use, header_chars))
            and above[use.end() :][:1] != "("
        ]
        lines_below = [line.code for line in outline.lines_below[:NEAR_LINES]]
        return cls(
            awaited,
            [name for name in awaited if not has_word(outline.code_above, name)],
            [name for name in once if name not in later],
            [name for name in once if name in later],
            declared,
            IDENTIFIER.findall("".join(line.code for line in outline.lines_above[-1:])),
            list(counts),
            IDENTIFIER.findall("".join(lines_below[:1])),
            IDENTIFIER.findall(" ".join(lines_below[1:])),
            list(later),
        )


def definition_sides(outline: Outline) -> tuple[str, str]:
    """Its code above the cursor's line and below it, as far as is read."""
    start, indent, code, _ = outline.definition() or Line(0, -1, "")
    is_header = code.endswith((":", "{", "("))
    ends = (line.offset for line in outline.lines_below if is_header and line.indent <= indent)
    below = outline.code_below[: next(ends, None)]
    if len(below) > READ_CHARS:
        below = below[:READ_CHARS].rpartition("\n")[0]
    above = unindented(outline.code_above[start if is_header else 0 :])
    return above[-READ_CHARS:], below


def first_uses(code: str) -> dict[str, re.Match[str]]:
    uses: dict[str, re.Match[str]] = {}
    for use in NAME.finditer(code):
        if use[0] not in KNOWN_WORDS:
            uses.setdefault(use[0], use)
    return uses


def is_declaration(use: re.Match[str]) -> bool:
    before = use.string[max(0, use.start() - 10) : use.start()]
    if re.search(r"\b(if|elif|while|and|or|not|return) $", before):
        return False
    return bool(DECLARES_AFTER.match(use.string, use.end()) or DECLARES_BEFORE.search(before))


def is_parameter(use: re.Match[str], header_chars: int) -> bool:
    is_listed = use.start() < header_chars and "(" in use.string[: use.start()]
    return is_listed and use[0][0].islower()


def has_word(text: str, word: str) -> bool:
    """The pattern starts with the word itself, so that the search runs at the speed of `find`."""
    return bool(re.search(rf"{word}(?<!\w{word})\b", text))
