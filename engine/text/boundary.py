"""The boundary check: whether an insertion clashes with the prefix or the suffix."""

import re
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from midspan.core.insertion_rules import TAKES_TAB, glues, takes_indenting_tab
from midspan.engine.text.lexing import (
    BRACKET,
    CLOSER_OF,
    CLOSERS,
    FENCE,
    OPENERS,
    PROSE,
    STRING,
    Outline,
    balance,
    bare,
    still_open,
    unpaired,
)
from midspan.engine.text.repeats import before_repeat
from midspan.engine.text.surroundings import Surroundings, awaits_indentation, indent_width
from midspan.engine.text.trimming import BALANCED_CHARS

GLUES = "it would run into the word after the cursor"
OPEN_QUOTE = "it would leave a quote or a comment open"
OPEN_BRACKET = "it would leave a bracket open"
STRAY_CLOSER = "it would add a closer that the file does not need"
TRAILING_COMMA = "it would leave a trailing comma"
BRACKET_FLAWS = OPEN_BRACKET, STRAY_CLOSER

MAX_LEXED_CHARS = 1000
PROBE = " x\nx"
"""Lexed after a line, this shows whether the line left a string or a comment open."""
WORD_END = re.compile(r"\w(?!\w)|[^\w\s](?![-+*/<>=!&|:.?])|[)\]}\"'`]")
QUOTE = re.compile(r"['\"`]")


class Lexed(NamedTuple):
    """The cursor's line with a text in it, as `bare` gives it."""

    head: str
    text: str
    tail: str
    probe: str

    @property
    def line(self) -> str:
        return self.head + self.text + self.tail

    @property
    def spans_lines(self) -> bool:
        return self.probe[-1] != "x"

    @property
    def is_open(self) -> bool:
        return self.spans_lines or self.probe[1] == STRING


class Bracket(NamedTuple):
    closer: str
    indent: int
    """The indentation of its line, or of the earlier line that its line continues."""
    is_at_edge: bool = True
    """Whether an opener's line ends with an opener, or a closer's starts with a closer."""


class BoundaryCheck:
    """Lexes and never parses, so it is cheap enough to run at every cut point of an answer."""

    def __init__(self, around: Surroundings, outline: Outline) -> None:
        self._around, self._language, self._outline = around, outline.language, outline
        self._head, self._tail = around.head[-MAX_LEXED_CHARS:], around.tail[:MAX_LEXED_CHARS]
        self._nesting = around.cached(Nesting, outline)
        self._lexed_texts: dict[str, Lexed] = {}
        self._old = self._lexed("")
        self._old_brackets = unpaired(self._old.line)

    @property
    def has_code_after(self) -> bool:
        return bool(self._old.tail.strip())

    @cached_property
    def wants_tab(self) -> bool:
        """Whether the cursor is before code that is not yet indented."""
        head, tail = self._around.head, self._tail
        if head.strip() or not tail.strip():
            return False
        return tail[0].isspace() or (tail[0] not in CLOSERS and awaits_indentation(self._around))

    @cached_property
    def list_indent(self) -> int | None:
        """The indentation of the line that opened the lists around the cursor, if any."""
        opened = reversed(self._nesting.after("", 0) or [])
        lists = takewhile(lambda opener: opener.closer != "}" or self._language == "python", opened)
        return min((opener.indent for opener in lists), default=None)

    def opened_above(self) -> str:
        """The brackets, opened far before the cursor, that its line closes."""
        start = max(0, len(self._head) - BALANCED_CHARS)
        strays = len(balance(self._head[start:] + self._tail[:BALANCED_CHARS]).stray)
        if not strays:
            return ""
        owed = self._nesting.owed(self._old.head[:start], indent_width(self._around.head))
        return closers_of(owed[-strays:]).translate(str.maketrans(CLOSERS, OPENERS))

    def word_ends(self, line: str) -> list[int]:
        """Where a start of `line` may end, splitting no word or operator.

        Before a word, it keeps the spaces that part it from that word.
        """
        ends = [match.end() for match in WORD_END.finditer(line)]
        if glues("x", self._tail):
            return [len(line) - len(line[end:].lstrip()) for end in ends]
        return ends

    def flaw(self, text: str, is_whole: bool) -> str:
        """Why `text` may not be shown unasked, if so. It is whole if the line ends with it."""
        head, tail = self._head, self._tail
        if self.wants_tab or takes_indenting_tab(head, text.partition("\n")[0], tail):
            return TAKES_TAB
        mends_word = is_whole and glues(head, tail) and re.fullmatch(r"\w+", text)
        if glues(text, tail) and not mends_word:
            return GLUES
        new = self._lexed(text)
        if self._strands_quote(new, is_whole):
            return OPEN_QUOTE
        is_after_comma = self._language == "json" and new.text.rstrip().endswith(",")
        if is_after_comma and re.match(r"\s*[\]}]", new.tail + self._outline.code_below):
            return TRAILING_COMMA
        if not is_whole and self._is_cut_in_brackets(text, new):
            return OPEN_BRACKET
        return self.bracket_flaw(text)

    def left_open(self, text: str) -> list[int]:
        """The offsets at which `text` opens brackets that neither it nor the file closes."""
        opened = still_open(self._lexed(text).text)
        return opened if opened and self.bracket_flaw(text) else []

    def before_doubled_closer(self, text: str) -> str:
        """Cuts `text` where it closes a bracket that a later line closes."""
        if self._outline.cursor_kind == " ":
            return text
        new = self._lexed(text)
        if not unpaired(new.text).strip("([{") or not self._closes_again(text, new):
            return text
        closers = (each.start() for each in BRACKET.finditer(new.text) if each[0] in CLOSERS)
        doubled = (
            i for i in closers if self._closes_again(text, new._replace(text=new.text[: i + 1]))
        )
        return text[: next(doubled)].rstrip()

    def _strands_quote(self, new: Lexed, is_whole: bool) -> bool:
        old = self._old
        if QUOTE.search(new.text) and count_open_quotes(new.line) > count_open_quotes(old.line):
            return True
        if new.is_open:
            stays_in_string = old.is_open and (old.spans_lines or not new.text.strip(STRING))
            return not (stays_in_string and new.tail == old.tail)
        if old.is_open:  # A later line may close it too, which only a parser can tell.
            return old.spans_lines and not is_whole
        return new.tail != old.tail

    def _is_cut_in_brackets(self, text: str, new: Lexed) -> bool:
        """Brackets in a string count too: they may be a pattern's, or hold a value."""
        is_in_string = new.tail[:1] == STRING or new.is_open
        has_own_list = self._tail[:1] in CLOSER_OF and text[-1] == CLOSER_OF[self._tail[0]]
        in_string = text[len(new.text.rstrip(STRING)) :] if is_in_string else ""
        return has_own_list or bool(still_open(new.text) or still_open(in_string))

    def bracket_flaw(self, text: str) -> str:
        new = self._lexed(text)
        brackets, old_brackets = unpaired(new.line), self._old_brackets
        if brackets == old_brackets:
            return ""
        before, after = self._nests(text, new)
        if before is None:
            return "" if len(brackets) < len(old_brackets) else STRAY_CLOSER
        if after is None:
            has_lone_closers = self._language in (*PROSE, "shellscript")  # As in `1)` and `case`.
            return "" if has_lone_closers and not still_open(new.text) else STRAY_CLOSER
        if self._closes_again(text, new):
            return STRAY_CLOSER
        opens = not closers_of(before).startswith(closers_of(after))
        return OPEN_BRACKET if opens and not self._nesting.is_closed_below(after) else ""

    def _closes_again(self, text: str, new: Lexed) -> bool:
        if unpaired(new.line) == self._old_brackets:
            return False
        before, after = self._nests(text, new)
        if before is None or after is None or len(after) >= len(before):
            return False
        return self._nesting.is_closed_below(before)

    def _nests(self, text: str, new: Lexed) -> tuple[list[Bracket] | None, list[Bracket] | None]:
        """What is open after the line, without `text` and with it."""
        indent = indent_width(self._around.head + text)
        return self._nesting.after(self._old.line, indent), self._nesting.after(new.line, indent)

    def before_repeat(self, text: str) -> str:
        return before_repeat(text, self._head, self._tail, self._lexed(text).line, self._outline)

    def _lexed(self, text: str) -> Lexed:
        if text not in self._lexed_texts:
            lead = self._outline.string_above + self._head
            code = bare(lead + text + self._tail + PROBE, self._language)
            start, end = len(lead), len(lead) + len(text)
            sides = code[start - len(self._head) : start], code[start:end], code[end : -len(PROBE)]
            self._lexed_texts[text] = Lexed(*sides, code[-len(PROBE) :])
        return self._lexed_texts[text]


def closers_of(opened: list[Bracket]) -> str:
    return "".join(opener.closer for opener in opened)


def count_open_quotes(code: str) -> int:
    """Counts the open quotes that the lexer has no rule for, such as those in prose."""
    return len(QUOTE.findall(balance(code.replace(FENCE, "")).awaited))


class Nesting:
    """Which brackets are open at the cursor's line, and whether the lines below close them."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline

    def after(self, code: str, indent: int) -> list[Bracket] | None:
        """What is open after the cursor's line, outermost first. None if it has a stray closer."""
        opened = list(self._above)
        had_no_stray = self._follow(opened, code, indent)
        return opened if had_no_stray else None

    def is_closed_below(self, opened: list[Bracket]) -> bool:
        """Whether the file closes the innermost bracket. Indentation tells whose a closer is."""
        outline, below, own = self._outline, self._below, opened[-1].indent
        # The items of a list may stand at any depth, and its closer after the last of them.
        tells_depth = below and (below[0].is_at_edge or below[0].closer == "}")
        if (outline.is_cut_above or outline.is_cut_below) and tells_depth and below[0].indent < own:
            return False
        for index, opener in enumerate(reversed(opened)):
            if index == len(below):  # Only a block is long enough to end out of sight.
                is_block = opener.closer == "}" and opener.is_at_edge
                return outline.is_cut_below and is_block and self._goes_on(opened)
            if opener.closer != below[index].closer:
                return False
        return True

    def owed(self, code: str, indent: int) -> list[Bracket]:
        """What is open after `code` on the cursor's line and no later line closes."""
        opened = self.after(code, indent) or []
        depths = range(len(opened), 0, -1)
        return opened[next((n for n in depths if self.is_closed_below(opened[:n])), 0) :]

    def _goes_on(self, opened: list[Bracket]) -> bool:
        """Whether all that is in sight below lies within the blocks that it does not close."""
        if below := self._below:
            return below[-1].indent >= opened[-len(below)].indent
        return any(line.indent > opened[-1].indent for line in self._outline.lines_below[:1])

    def _follow(self, opened: list[Bracket], code: str, indent: int) -> bool:
        is_matched = True
        for bracket in unpaired(code):
            if bracket in CLOSER_OF:
                opened.append(Bracket(CLOSER_OF[bracket], indent, code.rstrip()[-1] in CLOSER_OF))
            elif opened and opened[-1].closer == bracket:
                indent = min(indent, opened.pop().indent)
            else:
                is_matched = False
        return is_matched

    @cached_property
    def _above(self) -> list[Bracket]:
        opened: list[Bracket] = []
        for line in self._outline.lines_above:
            self._follow(opened, line.code, line.indent)
        return opened

    @cached_property
    def _below(self) -> list[Bracket]:
        """The closers below that nothing there opened, each with its own line's indentation."""
        strays, depth = [], 0
        for line in self._outline.lines_below:
            for bracket in unpaired(line.code):
                if bracket in CLOSER_OF:
                    depth += 1
                elif depth:
                    depth -= 1
                else:
                    strays.append(Bracket(bracket, line.indent, line.code[0] in CLOSERS))
        return strays
