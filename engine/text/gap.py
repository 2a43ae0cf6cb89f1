"""The hole at one request's cursor: what to insert of an answer, and whether that is sound."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import call

from midspan.core.completion import DEFAULT_MAX_LINES, Request, Trigger
from midspan.engine.text.boundary import BRACKET_FLAWS, OPEN_QUOTE, STRAY_CLOSER, BoundaryCheck
from midspan.engine.text.lexing import (
    CLOSER_OF,
    GOES_ON,
    PROSE,
    STRING,
    Outline,
    balance,
    bare,
    ends_in_code,
    is_left_open,
    lines_of,
    opens_block,
    still_open,
)
from midspan.engine.text.repeats import is_junk_at_end
from midspan.engine.text.surroundings import (
    Cached,
    Style,
    Surroundings,
    indent_width,
    leading_space,
)
from midspan.engine.text.syntax import DATA_LANGUAGES, CountErrors, Regions
from midspan.engine.text.trimming import (
    EmptyBlock,
    Fitted,
    RestOfLine,
    empty_block_at,
    fit_line,
    fit_lines,
    without_artifacts,
)

MAX_PARSED_LINE_CHARS = 2000
PLACEHOLDER = "x"
NEEDS_ANOTHER_CLAUSE = re.compile(r"@|#|<[\w>]|\[\w.*\]$|(try|do|match|case|template)\b")
"""Starts a line that is never whole alone, such as `@cache`, `#[test]` or `try:`."""
# What may follow a line that opens something. `%s` is the closers of its brackets.
ENDINGS = {
    "lua": ("%s", "%s,", "\nend%s", "\nuntil x"),
    "python": ("%s", "%s,", " pass"),
    "ruby": ("%s", "%s,", "\nend%s"),
    "shellscript": (" :; fi", " :; done", " :; }", "; then :; fi", "; do :; done", "%s"),
}
BRACED_ENDINGS = ("\n%s", "\n%s;", "\n%s,", "x%s", " {}")
BRACE_LINES = 2
MAX_HEADER_CHARS = 400
BLOCK_HEADER = re.compile(
    r"(\)|[=-]>|\b(else|try|do|finally)|\)\s*(:|->)[^=]*[\w>\]]|\)[\w\s,]+\w|^\s*)\s*\{$"
    r"|\b(if|for|while|loop|switch|select|match|unsafe|fn|func|class|struct|enum|impl|trait"
    r"|interface|namespace|mod)\b(.*[^\s(\[,=:])?(?<!const)(?<!let)(?<!var) \{$"
)
"""Braces after any other text hold a value, which stays on its line."""
WITHOUT_BRACED_BLOCKS = (*PROSE, *DATA_LANGUAGES, "lua", "python", "ruby")


@dataclass(eq=False)
class Gap:
    """Fits and checks the answers to one request. It lexes and parses only when asked."""

    around: Surroundings
    language: str
    count_errors: CountErrors
    max_lines: int = DEFAULT_MAX_LINES
    line_breaks: tuple[str, str] = ("", "")
    """What to wrap an answer in, where `{|}` was taken as a blank line between the braces."""

    @cached_property
    def outline(self) -> Outline:
        return Outline.of(self.around, self.language)

    @cached_property
    def scope(self) -> RestOfLine | EmptyBlock:
        is_blank = not (self.around.head + self.around.tail).strip()
        block = empty_block_at(self.outline) if is_blank else None
        return self.block(EmptyBlock, *block) if block else RestOfLine(self.around.tail)

    def block(self, kind: type[EmptyBlock], indent: int, is_closed_below: bool) -> EmptyBlock:
        """The scope of a block at the cursor, under a header at `indent`."""
        around, language = self.around, self.language

        def parses(written: str) -> bool:
            return self.errors_added(fit_lines(written, around, language, True).text) <= 0

        return kind(around.head, language, indent, is_closed_below, parses, self.max_lines)

    @cached_property
    def boundary(self) -> BoundaryCheck:
        return BoundaryCheck(self.around, self.outline)

    @property
    def is_in_comment(self) -> bool:
        return self.outline.cursor_kind == " "

    def fit(self, written: str, is_finished: bool = True) -> Fitted:
        """What to insert of a model's raw text. Several lines are cut at the last sound one.

        A first line is always kept: it is the best guess, even if it does not parse.
        """
        around, language = self.around, self.language
        raw = written.replace("\r\n", "\n")
        head = self.outline.string_above + around.head
        dialect = "markdown" if self.is_in_comment else language  # A comment may hold a fence.
        written = without_artifacts(raw, around, head, dialect)
        is_finished = is_finished or written != raw
        if isinstance(self.scope, RestOfLine):
            opened = self.boundary.opened_above() if around.tail else ""
            fitted = fit_line(written, around, language, is_finished, opened)
        else:
            end = self.scope.end_of(written + "\n" * is_finished)
            if end is None and not is_finished and "\n" in written.strip():
                end = written.rfind("\n")
            is_finished = is_finished or end is not None or "\n" in written.lstrip()
            fitted = fit_lines(written[:end], around, language, is_finished)
        if not fitted.text:
            return fitted
        lines = self.boundary.before_repeat(fitted.text).split("\n")
        if not lines[0].strip() or is_junk_at_end(around.head + fitted.text, self.outline):
            return Fitted("", "the file already has that")
        sound = next(self._sound_parts(lines), "") if lines[1:] else ""
        return Fitted(sound) if "\n" in sound else self._fit_line(lines[0], is_finished)

    def errors_added(self, text: str) -> int:
        """The syntax errors with `text` at the cursor, less those without. It may be negative."""
        return self._errors_added(self.around.head + text + self.around.tail)

    def is_sound(self, text: str) -> bool:
        """Whether `text` adds no error, but for leaving open what later lines will close."""
        if self._parses(text):
            return True
        line = self.around.head + text + self.around.tail
        code = bare(line, self.language).strip()
        # A half-typed line is an error too, so counting misses an error that only replaces it.
        if "\n" not in text and not self._is_viable(text + self.around.tail):
            return False
        awaited, added = balance(code).awaited, self.errors_added(text)
        if self.language in DATA_LANGUAGES:
            return added <= 0
        if added < 0 or (added == 0 and not self.boundary.left_open(text)):
            return True
        if is_left_open(line, self.language) or (added == 0 and self._starts_in_prose):
            return True
        if NEEDS_ANOTHER_CLAUSE.match(code) or (GOES_ON.search(code) and code[-1] not in "(["):
            return True
        if awaited and not opens_block(code, self.language) and code[-1] not in "([":
            return False
        line = line[: len(bare(line, self.language).rstrip())]
        return any(self._errors_added(line + ending) <= 0 for ending in self._endings(code))

    def soundest(self, texts: Sequence[str]) -> list[str]:
        """Puts first the texts that mend the file, and drops those that break it unless all do."""
        if len(texts) < 2:
            return list(texts)
        sound = [
            t for t in texts if self.is_sound(t) and self.boundary.bracket_flaw(t) != STRAY_CLOSER
        ]
        if sound:
            return sorted(sound, key=lambda text: min(self.errors_added(text), 0))
        return sorted(texts, key=self.errors_added)

    def flaw(self, text: str, is_whole: bool) -> str:
        """Why `text` may not be shown unasked, if so. A parser may overrule the lexer."""
        flaw = self.boundary.flaw(text, is_whole)
        if is_whole and flaw == OPEN_QUOTE:
            is_long = is_left_open(self.around.head + text, self.language)
            return "" if is_long and self.errors_added(text) < 0 else flaw
        return "" if is_whole and flaw in BRACKET_FLAWS and self._parses(text) else flaw

    def can_go_on(self, text: str) -> bool:
        """Whether typing on from `text` could make a sound line, with the tail that it has."""
        mends = text, text + PLACEHOLDER, f"{text} {PLACEHOLDER}"
        return self._is_viable(text) and self._keeps_tail(*mends)

    def _is_viable(self, text: str) -> bool:
        """Whether a statement can start with the head and `text`. True where it cannot be told."""
        head = self.around.head
        if self._starts_in_prose or len(head + text) > MAX_PARSED_LINE_CHARS:
            return True
        # tree-sitter takes half a string for an error.
        is_code = ends_in_code(self.outline.string_above + head + text, self.language)
        if not is_code and self.language not in DATA_LANGUAGES:
            code = bare(head + text, self.language)
            text = text[: max(0, len(code.rstrip(f"{STRING} ")) - len(head))]
        return not text or self._regions.can_go_on(head, text, self.boundary.list_indent)

    def _fit_line(self, line: str, is_finished: bool) -> Fitted:
        """Fits one line to the brackets of the lines around it, and to the syntax of its tail."""
        text = self.boundary.before_doubled_closer(line)
        if text != line and self._parses(line):
            text = line
        if not text.strip():
            return Fitted("", "the file already has that closer")
        if not is_finished:
            return Fitted(text)
        text = self._with_closers(text)
        fits: Callable[[str], bool] = self._keeps_tail
        if self.language in DATA_LANGUAGES and not self.is_in_comment:
            # Whether an item needs a comma depends on the next line, which the model may not read.
            text = next(filter(self._parses, (text, text.removesuffix(","), f"{text},")), text)
            fits = self._parses if not self.is_sound(text) else fits
        if not fits(text):
            starts = (
                text[:end] for end in reversed(self.boundary.word_ends(text.partition("\n")[0]))
            )
            flawless = (start for start in starts if not self.boundary.flaw(start, is_whole=False))
            text = next(filter(fits, flawless), "")
        if not text.strip():
            return Fitted("", "the answer does not join up with the text around it")
        return Fitted(text)

    def _with_closers(self, text: str) -> str:
        """A line that opens a block or a list gets its closers, unless the file has them."""
        if text[-1] not in CLOSER_OF or not (opened := self.boundary.left_open(text)):
            return text
        if self._parses(text):
            return text
        if self.max_lines == 1:
            return text[: opened[0]].rstrip()
        closers = "".join(CLOSER_OF[text[index]] for index in reversed(opened))
        return f"{text}\n{leading_space(self.around.head + text)}{closers}"

    def _keeps_tail(self, *texts: str) -> bool:
        """A line that parses with a name at the cursor must parse with one of `texts` there."""
        if not self.boundary.has_code_after or self._parses(texts[0]):
            return True
        code = bare(self.around.head + PLACEHOLDER + self.around.tail, self.language).rstrip()
        endings = self._endings(code) if opens_block(code, self.language) else []
        for ending in ("", *endings):
            if self._parses(PLACEHOLDER, ending):
                return any(self._parses(text, ending) for text in texts)
        return True

    def _endings(self, code: str) -> list[str]:
        awaited = balance(code).awaited
        return [one.replace("%s", awaited) for one in ENDINGS.get(self.language, BRACED_ENDINGS)]

    def _parses(self, text: str, ending: str = "") -> bool:
        """Whether the line parses with `text` in it. False also where that cannot be told."""
        line = self.around.head + text + self.around.tail
        if len(line) > MAX_PARSED_LINE_CHARS or not self.has_grammar:
            return False
        is_data = self.language in DATA_LANGUAGES and self.language not in PROSE
        if is_data and self.boundary.bracket_flaw(text):  # Its region ends before the closers.
            return False
        line = line[: len(bare(line, self.language).rstrip())] + ending if ending else line
        return self._regions.parses(line, self._least_indent(line))

    @cached_property
    def has_grammar(self) -> bool:
        return self.language in DATA_LANGUAGES or self.count_errors("<?php )", self.language) > 0

    def _errors_added(self, lines: str) -> int:
        old = [self.around.head + self.around.tail]
        if len(old[0]) > MAX_PARSED_LINE_CHARS:
            return 0
        if isinstance(self.scope, EmptyBlock):  # An empty block's own error excuses no other.
            old.append(" " * (self.scope.header_indent + 1) + "pass")
        return self._regions.errors_added(tuple(old), lines, self._least_indent(lines))

    def _least_indent(self, lines: str) -> int:
        depths = [line.indent for line in lines_of(bare(lines, self.language), self.language)]
        return min(depths, default=indent_width(lines))

    def _sound_parts(self, lines: list[str]) -> Iterator[str]:
        """Yields the leading lines that parse, the most first, with their open braces closed."""
        for count in range(len(lines), 0, -1):
            text = "\n".join(lines[:count])
            text = text.removesuffix(",") if self.language == "json" else text
            whole = self.around.head + text
            code = bare(whole, self.language)
            last = code.rpartition("\n")[2].strip()
            ends_docstring = count > 1 and text.endswith(('"""', "'''"))
            if not (last or ends_docstring) or opens_block(last, self.language):
                continue
            closers = closing_lines(whole, code)
            if closers is None or count + closers.count("\n") > self.max_lines:
                continue
            if self.errors_added(text + closers) <= 0:
                yield text + closers

    @property
    def _starts_in_prose(self) -> bool:
        """Whether the line is within a comment or a string that began above it."""
        looks_like_code = ends_in_code(self.around.head, self.language)
        began_above = looks_like_code or bool(self.outline.string_above)
        return began_above and self.outline.cursor_kind != "x"

    @cached_property
    def _regions(self) -> Regions:
        return Regions(self.outline, self.count_errors)


def closing_lines(text: str, code: str) -> str | None:
    """A line for each brace that `text` leaves open. None if it leaves other brackets open."""
    opened = still_open(code)
    if any(code[index] != "{" for index in opened):
        return None
    lines = (text[text.rfind("\n", 0, index) + 1 : index + 1] for index in reversed(opened))
    return "".join(f"\n{leading_space(line)}}}" for line in lines)


def gap_for(request: Request, count_errors: CountErrors, cached: Cached = call) -> Gap:
    """An invoked request in a block's braces, `{|}`, is taken as it would be after Enter."""
    around = Surroundings.of(request.prefix, request.suffix, request.snippets, request.indent)
    around, language = replace(around, cached=cached), request.language
    gap = Gap(around, language, count_errors, max(request.max_lines, 1))
    may_open = request.trigger is Trigger.INVOKED and gap.max_lines > BRACE_LINES
    if not (may_open and is_between_braces(gap)):
        return gap
    outer, style = leading_space(around.head), Style.of(around, language)
    inner = outer + style.indent(style.step_columns)
    above, below = f"{around.above}{around.head}\n", f"\n{outer}{around.tail}{around.below}"
    opened = replace(around, above=above, head=inner, tail="", below=below)
    line_breaks = f"\n{inner}", f"\n{outer}"
    return Gap(opened, language, count_errors, gap.max_lines - BRACE_LINES, line_breaks)


def is_between_braces(gap: Gap) -> bool:
    head, tail = gap.around.head[-MAX_HEADER_CHARS:], gap.around.tail
    if not (head.endswith("{") and tail.startswith("}")) or gap.language in WITHOUT_BRACED_BLOCKS:
        return False
    return gap.outline.cursor_kind == "x" and bool(BLOCK_HEADER.search(bare(head, gap.language)))
