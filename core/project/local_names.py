"""The variables that the cursor's line can see, read from the editor's own text."""

import re
from functools import cache, cached_property

from midspan.core.project.brackets import chain_start, flattened
from midspan.core.project.cursor import NEAR_CHARS, Cursor
from midspan.core.project.signatures import TYPE_FIRST_LANGUAGES, Symbol, declaration_in
from midspan.core.scopes import DECLARING, FILE, Scopes, Word

MAX_DECLARATION_LINES = 12
CLOSERS = {"(": ")", "[": "]", "{": "}"}
STATEMENT_END = re.compile(r"\n(?!\s*\.)|\Z")  # A line that starts with a dot goes on.
BARE_NAME = re.compile(r"(?<![\w.])\w+\b(?![.(\[?])")
# The first of these ends just before a name, and the second starts just after it.
BINDS = (  # for NAME, |NAME or is Order NAME; NAME => or NAME := a; or NAME: int)
    re.compile(r"(\b(lambda|for|instanceof|out|is [A-Z]\w*)\b|[ (]\|(?! )|func\()[\w, (&]*\Z"),
    re.compile(r"[\w, ]*(: [^=;{}]*)?\)* ?[-=]>[\s{]|[\w, ]* :?= .*[;)]|: [\w<>\[\]., |]*\)"),
)
CALLBACK = re.compile(r"\.\w+\((async |move |key=)?(lambda |\(|\|&?)?\Z")  # items.map((NAME
KEYED_PATTERNS = ("object_pattern", "struct_pattern")
ORDERED_PATTERN = re.compile("array|tuple|list")


def after_text(place: Word, before: str) -> Word:
    return place._replace(at=(place.at[0], len(before)), line=before)


class LocalNames:
    """Make one for each line. It reuses the syntax tree of an `earlier` one."""

    def __init__(self, cursor: Cursor, earlier: "LocalNames | None") -> None:
        self.cursor, self.find = cursor, cache(self._find)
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

    def _find(self, name: str, place: Word) -> Symbol | None:
        """The nearest declaration that `place` can see and that tells anything."""
        for mention in (one for one in BARE_NAME.finditer(place.before) if one[0] == name):
            before, after = place.before[: mention.start()], place.before[mention.end() :]
            if BINDS[0].search(before) or BINDS[1].match(after):
                bound = self._read(before, name, after)
                return bound._replace(place=after_text(place, before), is_sure=False)
        visible, found = [one for one in place.scopes if "class" not in one.tags], None
        outermost = visible[-2] if len(visible) > 1 else FILE
        rows = reversed(range(outermost.start[0], place.at[0]))
        for row in (row for row in rows if name in self.scopes.lines[row]):
            for word in self.scopes.words_on(row, name):
                if word.role in DECLARING and word.home in visible and not word.mark("import"):
                    found = self._declared_at(word)._replace(place=word, is_sure=found is None)
                    if found.type or found.parameters or found.value not in ("", "None"):
                        return found
        return found

    def _declared_at(self, word: Word) -> Symbol:
        """A name in a pattern gets the way to its value: `(cart).size` for `{ size } = cart`."""
        scopes, steps = self.scopes, ""
        node = scopes.node_at(*word.at)
        assert node
        while (parent := node.parent) and re.search("pattern(_list)?$", parent.type):
            if scopes.language in TYPE_FIRST_LANGUAGES:
                break
            if parent.type in KEYED_PATTERNS:
                steps = "." + re.split(r"\W", scopes.text_of(node))[0] + steps
            elif ORDERED_PATTERN.search(parent.type):
                index = scopes.between(parent.start_point, node.start_point).count(",")
                steps = f"[{index}]{steps}"
            node = parent
        start, (row, column) = node.start_point, node.end_point
        first_row = start.row
        while first_row and scopes.lines[first_row].lstrip().startswith("."):
            first_row -= 1
        after = "\n".join(scopes.lines[row : row + MAX_DECLARATION_LINES])[column:]
        whole = self._read(scopes.between((first_row, 0), start), word.text, after)
        source = f"_ as {whole.type}" if whole.type else whole.value
        return Symbol(word.text, value=source and f"({source}){steps}") if steps else whole

    def _read(self, before: str, name: str, after: str) -> Symbol:
        """It is read to the end of its statement. A bracket that closes far below is closed."""
        language = self.cursor.language
        flat, opened = flattened(name + after, language)
        length = len(STATEMENT_END.split(flat)[0])
        text = (name + after)[:length]
        if opened and opened[0] < length:
            text = text[: opened[0] + 1] + CLOSERS.get(flat[opened[0]], "")
        declared = declaration_in(before + text, name, language, len(before))
        if (call := CALLBACK.search(before)) and not declared.type:
            items = before[: call.start()]
            return Symbol(name, value=f"({items[chain_start(items, language) :]})[]")
        return declared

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
        at_end = "" if cursor.later_lines.strip() else text[-NEAR_CHARS:]
        flat, opened = flattened(at_end, cursor.language)
        closers = [CLOSERS.get(flat[at], "") for at in reversed(opened)]
        closers += ["}"] * (open_braces - closers.count("}"))
        return "\n".join([cursor.above + cursor.indent + filler, cursor.later_lines, *closers])
