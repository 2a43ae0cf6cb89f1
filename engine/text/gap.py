"""The gap at one request's cursor: how far an answer goes, and which part of one is sound."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from midspan.core.completion import DEFAULT_MAX_LINES
from midspan.engine.text.brackets import CLOSER_OF, balance, still_open
from midspan.engine.text.fit import (
    FENCE,
    Fitted,
    before_fence,
    fit,
    fit_lines,
    without_control_tokens,
)
from midspan.engine.text.indentation import indent_width, leading_space
from midspan.engine.text.lexing import STRING, bare, is_left_open
from midspan.engine.text.outline import GOES_ON, Outline, lines_of, opens_block
from midspan.engine.text.regions import CountErrors, Regions
from midspan.engine.text.scope import EmptyBlock, RestOfLine, scope_at
from midspan.engine.text.seam import BRACKET_FLAWS, OPEN_QUOTE, Seam
from midspan.engine.text.surroundings import Surroundings

MAX_PARSED_LINE_CHARS = 2000
PLACEHOLDER = "x"
NEEDS_ANOTHER_CLAUSE = re.compile(r"@|#|<[\w>]|\[\w.*\]$|(try|do|match|case|template)\b")
# What may follow a line that opens something. `%s` is the closers of its brackets.
ENDINGS = {
    "lua": ("%s", "%s,", "\nend%s", "\nuntil x"),
    "python": ("%s", "%s,", " pass"),
    "ruby": ("%s", "%s,", "\nend%s"),
    "shellscript": (" :; fi", " :; done", " :; }", "; then :; fi", "; do :; done", "%s"),
}
BRACED_ENDINGS = ("\n%s", "\n%s;", "\n%s,", "x%s", " {}")


class Gap:
    """Make one for each request. It reads and parses only when asked, and each text once."""

    def __init__(
        self,
        around: Surroundings,
        language: str,
        count_errors: CountErrors,
        max_lines: int = DEFAULT_MAX_LINES,
    ) -> None:
        self.max_lines = max(max_lines, 1)
        self.around, self.language, self.count_errors = around, language, count_errors

    @cached_property
    def scope(self) -> RestOfLine | EmptyBlock:
        if (self.around.head + self.around.tail).strip():
            return RestOfLine(self.around.tail)
        return scope_at(
            self.around, self.outline, self.language, self._parses_as_written, self.max_lines
        )

    @cached_property
    def seam(self) -> Seam:
        return Seam(self.around, self.language, self.outline)

    @property
    def is_in_comment(self) -> bool:
        return self.outline.cursor_kind == " "

    def fit(self, written: str, is_finished: bool = True) -> Fitted:
        """What to insert of a model's raw text. Several lines are cut at the last sound one.

        A first line is always kept: it is the best guess, even if it does not parse.
        """
        scope = self.scope
        if FENCE in written and not self.is_in_comment:
            before = self.outline.string_above + self.around.head
            unfenced = before_fence(written, before, self.language)
            written, is_finished = unfenced, is_finished or unfenced != written
        if isinstance(scope, RestOfLine):
            opened = self.seam.opened_above() if self.around.tail else ""
            line = fit(written, self.around, self.language, is_finished, opened)
            return self._fit_line(line, is_finished)
        written = without_control_tokens(written.replace("\r\n", "\n"), self.around)
        end = scope.end_of(written + "\n" * is_finished)
        if end is None and not is_finished and "\n" in written.strip():
            end = written.rfind("\n")
        is_finished = is_finished or end is not None or "\n" in written.lstrip()
        fitted = fit_lines(written[:end], self.around, self.language, is_finished)
        lines = fitted.text.split("\n")
        sound = next(self._sound_parts(lines), "") if lines[1:] else ""
        if "\n" in sound:
            return Fitted(sound)
        return self._fit_line(fitted._replace(text=lines[0]), is_finished)

    def errors_added(self, text: str) -> int:
        """The syntax errors with `text` at the cursor, less those without. It may be negative."""
        return self._errors_added(self.around.head + text + self.around.tail)

    def is_sound(self, text: str) -> bool:
        """Whether `text` adds no error, but for leaving open what later lines will close."""
        if self._parses(text):
            return True
        line = self.around.head + text + self.around.tail
        code = bare(line, self.language).strip()
        # A half-typed line is an error too, so a count misses one that only takes its place.
        if "\n" not in text and not self._is_viable(text + self.around.tail):
            return False
        awaited, added = balance(code).awaited, self.errors_added(text)
        if added < 0 or (added == 0 and not self.seam.left_open(text)):
            return True
        if is_left_open(line, self.language) or (added == 0 and self._starts_in_prose):
            return True
        if NEEDS_ANOTHER_CLAUSE.match(code) or (GOES_ON.search(code) and code[-1] not in "(["):
            return True
        if awaited and not opens_block(code, self.language) and code[-1] not in "([":
            return False
        line = line[: len(bare(line, self.language).rstrip())]
        endings = ENDINGS.get(self.language, BRACED_ENDINGS)
        return any(self._errors_added(line + end.replace("%s", awaited)) <= 0 for end in endings)

    def soundest(self, texts: Sequence[str]) -> list[str]:
        """Those that mend the file first. Those that break it go, unless all do."""
        if len(texts) < 2:
            return list(texts)
        sound = [text for text in texts if self.is_sound(text) and not self.seam.has_stray(text)]
        if sound:
            return sorted(sound, key=lambda text: min(self.errors_added(text), 0))
        return sorted(texts, key=self.errors_added)

    def flaw(self, text: str, is_whole: bool) -> str:
        """Why `text` may not be shown unasked, if so. A parser may overrule the lexer."""
        flaw = self.seam.flaw(text, is_whole)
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
        if self.seam.ends_in_prose(text):  # A parser takes half a string for an error.
            code = bare(head + text, self.language)
            text = text[: max(0, len(code.rstrip(f"{STRING} ")) - len(head))]
        return not text or self._regions.can_go_on(head, text, self.seam.list_indent)

    def _fit_line(self, line: Fitted, is_finished: bool) -> Fitted:
        """One line against the brackets of the lines around it, and the syntax of its tail."""
        text = line.text and self.seam.before_doubled_closer(line.text)
        if text != line.text and self._parses(line.text):
            text = line.text
        if line.text and not text.strip():
            return Fitted("", "the file already has that closer")
        if not text or not is_finished:
            return line._replace(text=text)
        text = self._with_closers(text)
        if not self._keeps_tail(text):
            starts = (text[:end] for end in reversed(self.seam.word_ends(text.partition("\n")[0])))
            fitting = (start for start in starts if not self.seam.flaw(start, is_whole=False))
            text = next(filter(self._keeps_tail, fitting), "")
        if not text.strip():
            return Fitted("", "the answer does not join up with the rest of the line")
        return Fitted(text)

    def _with_closers(self, text: str) -> str:
        """What opens a block or a list brings its closers, unless the file has them."""
        if text[-1] not in CLOSER_OF or not (opened := self.seam.left_open(text)):
            return text
        if self._parses(text):
            return text
        if self.max_lines == 1:
            return text[: opened[0]].rstrip()
        closers = "".join(CLOSER_OF[text[index]] for index in reversed(opened))
        return f"{text}\n{leading_space(self.around.head + text)}{closers}"

    def _keeps_tail(self, *texts: str) -> bool:
        """A line that parses with a name at the cursor must parse with one of `texts` there."""
        if not self.seam.has_code_after or self._parses(texts[0]):
            return True
        code = bare(self.around.head + PLACEHOLDER + self.around.tail, self.language).rstrip()
        endings = (
            ENDINGS.get(self.language, BRACED_ENDINGS) if opens_block(code, self.language) else ()
        )
        for ending in ("", *(each.replace("%s", balance(code).awaited) for each in endings)):
            if self._parses(PLACEHOLDER, ending):
                return any(self._parses(text, ending) for text in texts)
        return True

    def _parses(self, text: str, ending: str = "") -> bool:
        """False also where it cannot be told."""
        line = self.around.head + text + self.around.tail
        if len(line) > MAX_PARSED_LINE_CHARS or not self.has_grammar:
            return False
        line = line[: len(bare(line, self.language).rstrip())] + ending if ending else line
        return self._regions.parses(line, self._least_indent(line))

    @cached_property
    def has_grammar(self) -> bool:
        return self.count_errors("<?php (]", self.language) > 0

    def _errors_added(self, lines: str) -> int:
        old = [self.around.head + self.around.tail]
        if len(old[0]) > MAX_PARSED_LINE_CHARS:
            return 0
        if isinstance(self.scope, EmptyBlock):  # That it is empty excuses no error in an answer.
            old.append(" " * (self.scope.header_indent + 1) + "pass")
        return self._regions.errors_added(tuple(old), lines, self._least_indent(lines))

    def _least_indent(self, lines: str) -> int:
        depths = [line.indent for line in lines_of(bare(lines, self.language), self.language)]
        return min(depths, default=indent_width(lines))

    def _sound_parts(self, lines: list[str]) -> Iterator[str]:
        """Leading lines that parse, the most first. Braces that they leave open are closed."""
        for count in range(len(lines), 0, -1):
            text = "\n".join(lines[:count])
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

    def _parses_as_written(self, written: str) -> bool:
        return self.errors_added(fit_lines(written, self.around, self.language, True).text) <= 0

    @property
    def _starts_in_prose(self) -> bool:
        """Whether the line is within a comment or a string that began above it."""
        looks_like_code = bare(f"{self.around.head}x", self.language).endswith("x")
        began_above = looks_like_code or bool(self.outline.string_above)
        return began_above and self.outline.cursor_kind != "x"

    @cached_property
    def outline(self) -> Outline:
        return Outline.of(self.around, self.language)

    @cached_property
    def _regions(self) -> Regions:
        return Regions(self.outline, self.language, self.count_errors)


def closing_lines(text: str, code: str) -> str | None:
    """A line for each brace that `text` leaves open. None if it leaves other brackets open."""
    opened = still_open(code)
    if any(code[index] != "{" for index in opened):
        return None
    lines = (text[text.rfind("\n", 0, index) + 1 : index + 1] for index in reversed(opened))
    return "".join(f"\n{leading_space(line)}}}" for line in lines)
