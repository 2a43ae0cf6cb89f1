"""The scorer's features that compare the line being written with the lines around it.

A model that has read only the prefix cannot know that the next line is indented further, or that
it uses a name which nothing has declared. All of it is guessed by patterns, in any language.
Counts and lengths are scaled to lie near 0 to 1.
"""

import builtins
import keyword
import math
import re
from array import array
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, Self

from midspan.engine.text.lexing import CLOSER, NEXT_CLAUSE, Line, Outline
from midspan.engine.text.matches import WORD, last_word, unindented
from midspan.engine.text.surroundings import TAB_WIDTH

READ_CHARS = 1200
NAMED_LINES = 5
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

MAX_LINE_CHARS = 200
NEAR_LINES = 6
REMEMBERED_ROWS = 1024
STATEMENT_KINDS = re.compile(
    r"(?P<is_if>if|unless)\b|(?P<is_for>for|foreach)\b|(?P<is_loop>while|loop|do)\b"
    r"|(?P<is_other_block>try|with|switch|match)\b"
    r"|(?P<is_definition>def|class|fn|func|function|pub|public|private|async)\b"
    r"|[} ]*(?P<is_clause>else|elif|except|finally|catch|case)\b|(?P<is_exit>return|throw|raise)\b"
    r"|(?P<is_jump>break|continue|pass)\b|(?P<is_closer>[)\]}])|(?P<is_comment>#|//|/\*|\"\"\")"
    r"|(?P<is_declaration>let|const|var)\b|(?P<is_other_statement>\w)"
)
TOKEN_KINDS = re.compile(
    r" ?(?:(?P<adds_word>\w)|(?P<adds_assignment>:?=$)|(?P<adds_comma>,)|(?P<adds_opener>[(\[])"
    r"|(?P<adds_closer>[)\]])|(?P<adds_dot>\.)|(?P<adds_operator>[-+*/%|&<>=!])"
    r"|(?P<adds_quote>['\"`]))"
)
BINDS = re.compile(r"((for|let|const|var|mut) \(?)?(\w+, ?)*\w* ?|.* (as|for) \w*")
LAST_LEXEMES_BACKWARDS = re.compile(r"(?:\w+|\S) *(?:\w+|\S) *(?:\w+|\S)?")

Row = tuple[float, ...]


class NameUses(NamedTuple):
    """How the definition that holds the cursor uses its names. Each list is in the text's order."""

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
        lines_below = [line.code for line in outline.lines_below[:NAMED_LINES]]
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


class OfPlace(NamedTuple):
    """These are the same for every token that could come next."""

    is_last_line: float
    has_blank_below: float
    next_is_closer: float
    next_is_clause: float
    next_is_return: float
    last_opens_block: float
    last_opens_list: float
    has_tail: float
    is_python: float
    is_blank: float
    line_chars: float
    is_in_keyword: float
    is_binding: float
    is_member: float
    is_in_brackets: float
    is_in_string: float
    has_assignment: float
    lacks_awaited: float
    lacks_unheard_of: float
    lacks_unused: float
    lacks_not_yet_used: float


class OfToken(NamedTuple):
    """These describe the line once a token is added to it."""

    next_is_deeper: float
    next_is_much_deeper: float
    next_is_shallower: float
    next_is_much_shallower: float
    last_is_deeper: float
    last_is_shallower: float
    opens_block: float
    opens_list: float
    ends_in_separator: float
    copies_next: float
    copies_last: float
    has_shape_of_next: float
    equals_next: float
    equals_last: float
    occurs_near_below: float
    repeats_word: float
    is_keyword: float
    is_number: float
    is_whole_used_name: float


LINE_COLUMNS = (
    *OfToken._fields,
    *STATEMENT_KINDS.groupindex,
    *TOKEN_KINDS.groupindex,
    *(f"name_{use}" for use in NameUses._fields),
    *OfPlace._fields,
)


class LineFeatures:
    """The keys of one line may share one. A `line` is the cursor's, as far as it is written."""

    def __init__(self, outline: Outline, tail: str) -> None:
        self._outline, self._tail, self._uses = outline, tail, NameUses.of(outline)
        none = Line(0, 0, "")
        self._last, self._next = [none, *outline.lines_above][-1], [*outline.lines_below, none][0]
        self._last_text = outline.above[self._last.offset :].partition("\n")[0].strip()
        self._next_text = outline.below[self._next.offset :].partition("\n")[0].strip()
        self._next_shape = shape_of(self._next_text) + "\n"
        self._near_text = "\n".join(outline.below.split("\n", NEAR_LINES + 1)[:-1]) + "\n"
        # One search of such a text tells whether any of its names has a given start.
        self._listed = ["".join(f" {name}" for name in names) + " " for names in self._uses]
        self._all_names = frozenset().union(*self._uses)
        self.row = lru_cache(REMEMBERED_ROWS)(self._row)
        self._place = lru_cache(REMEMBERED_ROWS)(self._of_place)

    def _row(self, line: str, text: str) -> bytes:
        """`LINE_COLUMNS` in float32, for a text that a token could add to `line`."""
        word, earlier_words, of_place = self._place(line[-MAX_LINE_CHARS:].lstrip())
        return array("f", self._of_token(line, text, word, earlier_words)).tobytes() + of_place

    def wanted_names(self, line: str, count: int) -> list[str]:
        """Names that the code around wants and `line` still lacks, the likeliest first."""
        words, uses = IDENTIFIER.findall(line[-MAX_LINE_CHARS:]), self._uses
        names = dict.fromkeys([*uses.unheard_of[:2], *uses.awaited[:2], *uses.unused[::-1]])
        return list(islice((name for name in names if name not in words), count))

    def _of_place(self, code: str) -> tuple[str, set[str], bytes]:
        """The last word of `code`, the words before that, and the columns that all tokens share."""
        uses, next_code, word = self._uses, self._next.code, last_word(code)
        words = set(IDENTIFIER.findall(code))

        def lacking(names: Iterable[str]) -> float:
            return math.log1p(sum(name not in words for name in names))

        of_place = OfPlace(
            is_last_line=not next_code,
            has_blank_below=self._outline.below.count("\n", 0, self._next.offset) > 1,
            next_is_closer=bool(CLOSER.match(next_code)),
            next_is_clause=bool(NEXT_CLAUSE.match(next_code)),
            next_is_return=next_code.startswith("return"),
            last_opens_block=self._last.code.endswith((":", "{")),
            last_opens_list=self._last.code.endswith(("(", "[", ",")),
            has_tail=bool(self._tail.strip()),
            is_python=self._outline.language == "python",
            is_blank=not code,
            line_chars=scaled(len(code)),
            is_in_keyword=word in KEYWORDS,
            is_binding=bool(BINDS.fullmatch(code)),
            is_member=code.removesuffix(word).endswith((".", "->", "::")),
            is_in_brackets=sum(map(code.count, "([")) > sum(map(code.count, ")]")),
            is_in_string=sum(map(code.count, "'\"")) % 2,
            has_assignment="=" in code,
            lacks_awaited=lacking(uses.awaited),
            lacks_unheard_of=lacking(uses.unheard_of),
            lacks_unused=lacking(uses.unused),
            lacks_not_yet_used=lacking(uses.not_yet_used),
        )
        earlier_words = set(IDENTIFIER.findall(code.removesuffix(word)))
        return word, earlier_words, array("f", of_place).tobytes()

    def _of_token(self, line: str, text: str, old_word: str, earlier_words: set[str]) -> Row:
        text, line_break, _ = text.partition("\n")
        line += text
        code = line[-MAX_LINE_CHARS:].lstrip()
        indent = len(line[: len(line) - len(line.lstrip())].expandtabs(TAB_WIDTH))
        indent += indent % 2 * (not code)  # The last space will come with the word after it.
        word = last_word(code)
        is_word_over = not word and bool(text or line_break)
        word = old_word if is_word_over else word
        chars = scaled(len(code))
        recent = found[0][::-1] if (found := LAST_LEXEMES_BACKWARDS.match(code[::-1])) else "\0"
        sought = f" {word}{' ' * is_word_over}" if word else "\0"
        of_token = OfToken(
            next_is_deeper=self._next.indent > indent,
            next_is_much_deeper=self._next.indent > indent + TAB_WIDTH,
            next_is_shallower=self._next.indent < indent,
            next_is_much_shallower=self._next.indent < indent - TAB_WIDTH,
            last_is_deeper=self._last.indent > indent,
            last_is_shallower=self._last.indent < indent,
            opens_block=code.endswith((":", "{")),
            opens_list=code.endswith(("(", "[")),
            ends_in_separator=code.endswith((",", ";")),
            copies_next=chars * self._next_text.startswith(code),
            copies_last=chars * self._last_text.startswith(code),
            has_shape_of_next=chars * self._next_shape.startswith(shape_of(code) + line_break),
            equals_next=bool(line_break) and code == self._next_text,
            equals_last=bool(line_break) and code == self._last_text,
            occurs_near_below=recent + line_break in self._near_text,
            repeats_word=word in earlier_words,
            is_keyword=word in KEYWORDS,
            is_number=word[:1].isdigit(),
            is_whole_used_name=word in self._all_names,
        )
        return (
            *of_token,
            *one_hot(STATEMENT_KINDS, code),
            *one_hot(TOKEN_KINDS, text),
            *[sought in names for names in self._listed],
        )


def scaled(count: float) -> float:
    return math.log1p(count) / 3


def shape_of(code: str) -> str:
    return WORD.sub("w", code)


def one_hot(kinds: re.Pattern[str], text: str) -> list[float]:
    """A 1 for the group of `kinds` that matches."""
    numbers = [0.0] * kinds.groups
    if (found := kinds.match(text)) and found.lastindex:
        numbers[found.lastindex - 1] = 1
    return numbers
