"""A blank line amid code, taken as the first of several that lead to the code below."""

from functools import cached_property
from itertools import islice

from midspan.engine.text.blocks import EmptyBlock
from midspan.engine.text.gap import Gap, OpenedBlock
from midspan.engine.text.lexing import balance, bare, lines_of
from midspan.engine.text.surroundings import indent_width
from midspan.engine.text.syntax import DATA_LANGUAGES

LONGEST_CLAUSE_WORD = "implements"


class ContinuationGap(Gap):
    """Its lines stay within the cursor's definition. Outside any, they are one statement."""

    def __init__(self, gap: Gap, answer: str) -> None:
        """`answer` is the line that was written for `gap`, and shows how deep that line lies."""
        super().__init__(gap.around, gap.language, gap.count_errors, gap.max_lines)
        self.outline, self._indent = gap.outline, indent_width(gap.around.head + answer)

    @cached_property
    def scope(self) -> EmptyBlock:
        kind: type[EmptyBlock] = OneStatement
        definition, outer_indent = self.outline.definition(), self._indent
        if definition and definition.indent < self._indent:
            below = next((line.indent for line in self.outline.lines_below), 0)
            # A line further out than both the cursor's and the next could not lead to the next.
            least_indent = max(definition.indent + 1, min(below, self._indent))
            kind, outer_indent = EmptyBlock, least_indent - 1
        return kind(
            self.around.head,
            self.language,
            outer_indent,
            is_closed_below=True,
            parses=self._parses_as_written,
            max_lines=self.max_lines,
        )


class OneStatement(EmptyBlock):
    """The scope of one statement, with its decorators, clauses and closer."""

    def _where_block_ends(self, text: str) -> int | None:
        code = bare(text, self.language)
        for line in islice(lines_of(code, self.language), 1, None):
            is_closer = line.code[0] in ")]}"
            is_inside = line.indent > self.header_indent and not is_closer
            if is_inside or balance(code[: line.offset]).awaited:
                continue
            if is_closer or line.indent < self.header_indent:
                return line.offset - 1
            if "\n" not in code[line.offset :] and len(line.code) <= len(LONGEST_CLAUSE_WORD):
                return None
            if line.starts_statement and not line.previous.startswith("@"):
                return line.offset - 1
        return None


def may_continue(gap: Gap) -> bool:
    is_blank = not (gap.around.head + gap.around.tail).strip()
    is_parsed = gap.has_grammar and gap.language not in DATA_LANGUAGES
    is_code = is_parsed and gap.outline.cursor_kind == "x"
    return is_blank and is_code and gap.max_lines > 1 and not isinstance(gap, OpenedBlock)
