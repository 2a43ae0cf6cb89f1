"""A blank line amid code, taken as the first of several that lead to the code below."""

from functools import cached_property

from midspan.engine.text.choose_gap import OpenedBlock
from midspan.engine.text.gap import Gap
from midspan.engine.text.indentation import indent_width
from midspan.engine.text.scope import EmptyBlock


class Stretch(Gap):
    """It stays in its definition. Outside any, it is one statement with its block."""

    def __init__(self, gap: Gap, first_line: str) -> None:
        """`first_line` is from the cursor on."""
        super().__init__(gap.around, gap.language, gap.count_errors, gap.max_lines)
        self.outline, self._indent = gap.outline, indent_width(gap.around.head + first_line)

    @cached_property
    def scope(self) -> EmptyBlock:
        definition, outer = self.outline.definition(), self._indent
        if definition and definition.indent < self._indent:
            below = next((line.indent for line in self.outline.lines_below), 0)
            outer = max(definition.indent, min(below, self._indent) - 1)
        head, parses = self.around.head, self._parses_as_written
        return EmptyBlock(
            head, self.language, outer, True, parses, self.max_lines, may_start_with_header=True
        )


def may_stretch(gap: Gap) -> bool:
    is_blank = not (gap.around.head + gap.around.tail).strip()
    is_code = gap.outline.cursor_kind == "x" and gap.has_grammar
    return is_blank and is_code and gap.max_lines > 1 and not isinstance(gap, OpenedBlock)
