"""What the code around the cursor says about a line that is being written, as numbers.

A model that has read only the prefix cannot know that the next line is indented further, or uses a
name that nothing has brought in. These clues tell `decoding/foresight.py` such things.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from midspan.engine.text.name_uses import IDENTIFIER, KEYWORDS, NameUses
from midspan.engine.text.outline import CLOSER, NEXT_CLAUSE, Line, Outline
from midspan.engine.text.precedents import WORD, Names, last_word
from midspan.engine.text.surroundings import TAB_WIDTH

MAX_LINE_CHARS = 200
MAX_NAME_CHARS = 40
NEAR_LINES = 6
STARTS = re.compile(
    r"(if|unless)\b|(for|foreach)\b|(while|loop|do)\b|(try|with|switch|match)\b"
    r"|(def|class|fn|func|function|pub|public|private|async)\b"
    r"|[} ]*(else|elif|except|finally|catch|case)\b|(return|throw|raise)\b|(break|continue|pass)\b"
    r"|([)\]}])|(#|//|/\*|\"\"\")|(let|const|var)\b|(\w)"
)
"""The kinds of statement, by how they start."""
ADDS = re.compile(r" ?(?:(\w)|(:?=$)|(,)|([(\[])|([)\]])|(\.)|([-+*/%|&<>=!])|(['\"`]))")
"""The kinds of token."""
BINDS = re.compile(r"((for|let|const|var|mut) \(?)?(\w+, ?)*\w* ?|.* (as|for) \w*")
LAST_LEXEMES = re.compile(r"(?:\w+|\S) *(?:\w+|\S) *(?:\w+|\S)?")
"""Of a reversed line."""

Numbers = tuple[float, ...]


class Clues:
    """For one request. A *line* is the cursor's, with its indentation, as far as it is written."""

    def __init__(self, outline: Outline, tail: str) -> None:
        self._outline, self._uses = outline, NameUses.of(outline)
        none = Line(0, 0, "")
        self._above, self._below = [none, *outline.lines_above][-1], [*outline.lines_below, none][0]
        self._next_text = outline.below[self._below.offset :].partition("\n")[0].strip()
        self._next_shape = shape_of(self._next_text) + "\n"
        self._last_text = outline.above[self._above.offset :].partition("\n")[0].strip()
        self._near_text = "\n".join(outline.below.split("\n", NEAR_LINES + 1)[:-1]) + "\n"
        self._starts = [starts_of(names) for names in self._uses]
        self._wholes = [frozenset(names) for names in self._uses]
        self._by_word: dict[tuple[str, bool], Numbers] = {}
        next_code = self._below.code
        self._fixed = (
            not next_code,
            outline.below.count("\n", 0, self._below.offset) > 1,
            bool(CLOSER.match(next_code)),
            bool(NEXT_CLAUSE.match(next_code)),
            next_code.startswith("return"),
            self._above.code.endswith((":", "{")),
            self._above.code.endswith(("(", "[", ",")),
            bool(tail.strip()),
            outline.language == "python",
        )

    def before(self, line: str) -> Numbers:
        """Those that all the tokens which could come next share."""
        code = line[-MAX_LINE_CHARS:].lstrip()
        word, words = last_word(code), set(IDENTIFIER.findall(code))
        missing = (sum(name not in words for name in names) for names in self._uses[:4])
        return (
            *self._fixed,
            not code,
            math.log1p(len(code)) / 3,
            math.log1p(len(word)) / 2,
            word in KEYWORDS,
            bool(BINDS.fullmatch(code)),
            code.removesuffix(word).endswith((".", "->", "::")),
            sum(map(code.count, "([")) > sum(map(code.count, ")]")),
            sum(map(code.count, "'\"")) % 2,
            "=" in code,
            *map(math.log1p, missing),
        )

    def after(self, line: str, text: str) -> Numbers:
        """Those of one token, which adds `text`."""
        ends_line = "\n" in text
        old = line[-MAX_LINE_CHARS:].lstrip()
        text = text.partition("\n")[0]
        whole = line + text
        code = whole[-MAX_LINE_CHARS:].lstrip()
        indent = len(whole[: len(whole) - len(whole.lstrip())].expandtabs(TAB_WIDTH))
        indent += indent % 2 * (not code)  # The last space goes with the word after it.
        word = last_word(code)
        is_word_over = not word and bool(text or ends_line)
        word = word or last_word(old) * is_word_over
        copied_chars = math.log1p(len(code)) / 3
        recent = found[0][::-1] if (found := LAST_LEXEMES.match(code[::-1])) else "\0"
        return (
            ends_line,
            not (text or ends_line),
            is_word_over,
            self._below.indent > indent,
            self._below.indent > indent + TAB_WIDTH,
            self._below.indent < indent,
            self._below.indent < indent - TAB_WIDTH,
            self._above.indent > indent,
            self._above.indent < indent,
            code.endswith((":", "{")),
            code.endswith(("(", "[")),
            code.endswith((",", ";")),
            copied_chars * self._next_text.startswith(code),
            copied_chars * self._last_text.startswith(code),
            copied_chars * self._next_shape.startswith(shape_of(code) + "\n" * ends_line),
            ends_line and code == self._next_text,
            ends_line and code == self._last_text,
            recent + "\n" * ends_line in self._near_text,
            bool(word) and word in IDENTIFIER.findall(old.removesuffix(last_word(old))),
            *one_of(STARTS, code),
            *one_of(ADDS, text),
            *self._of_word(word, is_word_over),
        )

    def wanted_names(self, line: str, count: int) -> list[str]:
        """Those that `line` still lacks, the likeliest first."""
        words, uses = IDENTIFIER.findall(line[-MAX_LINE_CHARS:]), self._uses
        names = dict.fromkeys([*uses.unheard_of[:2], *uses.awaited[:2], *uses.unused[::-1]])
        return list(islice((name for name in names if name not in words), count))

    def _of_word(self, word: str, is_whole: bool) -> Numbers:
        if (key := (word, is_whole)) not in self._by_word:
            self._by_word[key] = (
                *(word in names for names in (self._wholes if is_whole else self._starts)),
                any(word in names for names in self._wholes),
                word in KEYWORDS,
                word[:1].isdigit(),
                bool(word) and math.log1p(self._in_file.weight(word, is_whole)) / 3,
            )
        return self._by_word[key]

    @cached_property
    def _in_file(self) -> Names:
        outline = self._outline
        return Names(Counter(IDENTIFIER.findall(f"{outline.above} {outline.below}")))


def shape_of(code: str) -> str:
    return WORD.sub("w", code)


def starts_of(names: Iterable[str]) -> frozenset[str]:
    cut = {name[:MAX_NAME_CHARS] for name in names}
    return frozenset(name[:chars] for name in cut for chars in range(1, len(name) + 1))


def one_of(kinds: re.Pattern[str], text: str) -> list[float]:
    """A 1 for the group of `kinds` that matches."""
    numbers = [0.0] * kinds.groups
    if (found := kinds.match(text)) and found.lastindex:
        numbers[found.lastindex - 1] = 1
    return numbers
