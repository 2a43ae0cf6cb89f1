"""The variables that the cursor's line can see, read from the editor's own text."""

import re
from functools import cache, cached_property

from midspan.core.project.brackets import flattened
from midspan.core.project.cursor import Cursor
from midspan.core.project.signatures import Declaration, declaration_in
from midspan.core.scopes import DECLARING, FILE, Scopes, Word

MAX_DECLARATION_LINES = 12
CLOSERS = {"(": ")", "[": "]", "{": "}"}
STATEMENT_END = re.compile(r"\n(?!\s*\.)|\Z")  # A line that starts with a dot goes on.


class LocalNames:
    """Make one for each line. It reuses the syntax tree of an `earlier` one."""

    def __init__(self, cursor: Cursor, earlier: "LocalNames | None") -> None:
        self.cursor, self.declarations = cursor, cache(self._declarations)
        self._parsed: Scopes | None = None
        file = cursor.path, cursor.language
        if earlier and (earlier.cursor.path, earlier.cursor.language) == file:
            self._parsed = earlier._parsed

    @cached_property
    def scopes(self) -> Scopes:
        old, lines = self._parsed, self._text_without_line().split("\n")
        self._parsed = old.with_lines(lines) if old else Scopes(lines, self.cursor.language)
        return self._parsed

    @cached_property
    def place(self) -> Word:
        return self.scopes.word_at(self.cursor.above.count("\n"), len(self.cursor.indent))

    def _declarations(self, name: str, place: Word) -> list[tuple[Declaration, Word]]:
        """Those above `place` that it can see, nearest first, as far as one that tells anything."""
        visible, found = [one for one in place.scopes if "class" not in one.tags], []
        outermost = visible[-2] if len(visible) > 1 else FILE
        rows = reversed(range(outermost.start[0], place.at[0]))
        for row in (row for row in rows if name in self.scopes.lines[row]):
            for word in self.scopes.words_on(row, name):
                if word.role in DECLARING and word.home in visible and not word.mark("import"):
                    found.append((declared := self._declared_at(word), word))
                    if declared.type or declared.parameters or declared.value not in ("", "None"):
                        return found
        return found

    def _declared_at(self, word: Word) -> Declaration:
        """It is read to the end of its statement. A bracket that closes far below is closed."""
        (row, column), language = word.at, self.cursor.language
        text = "\n".join(self.scopes.lines[row : row + MAX_DECLARATION_LINES])
        flat, opened = flattened(text[column:], language)
        length = len(STATEMENT_END.split(flat)[0])
        if opened and opened[0] < length:
            text = text[: column + opened[0] + 1] + CLOSERS.get(flat[opened[0]], "")
        return declaration_in(text[: column + length + 1], word.text, language, column)

    def _text_without_line(self) -> str:
        """The cursor's line is unfinished, so something that parses stands in its place."""
        cursor = self.cursor
        text = cursor.above + cursor.later_lines
        open_braces = text.count("{") - text.count("}")
        if text.count(")") == text.count("(") + 1:
            filler = "_("
        elif open_braces == -1:
            filler = "{"
        elif open_braces == 1 and cursor.later_lines.strip():
            filler, open_braces = "}", 0
        elif cursor.language == "python" and cursor.above.rstrip()[-1:] not in ",([{":
            filler = "_"  # Python's block would otherwise end above the cursor.
        else:
            filler = ""
        return f"{cursor.above}{cursor.indent}{filler}\n{cursor.later_lines}{'}' * open_braces}"
