"""What the index is asked about: the words around a cursor, and the scope that it is in."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import Self

from midspan.core.project.definitions import FIELD_OF_SELF
from midspan.core.project.store import MAX_LINE_CHARS, MAX_WORD_CHARS, WORD, family_of
from midspan.core.source_text import with_lf

MAX_SIDE_CHARS = 200_000
ENGINES_CHARS = 15_000
"""On each side of the cursor, the engine reads this much for itself."""
NEAR_CHARS = 2000
NEAR_LINES_ABOVE, NEAR_LINES_BELOW = 8, 3
NEAREST_WORDS, PHRASE_WORDS = 20, 8
HEADER_CHARS = 30_000
TOP_CHARS = 6000
TOKEN = re.compile(r"\w+")
AFTER_BRACES = re.compile(r"[^;{()]*?\}\s*(from\b.*|[=:] .*)")
IMPORT = re.compile(
    r"^[ \t]*+(?:(?:from \S+ )?import(?: ?\([^()]*\)| ?[\w, ]*\{[^{}]*\}.*| (?:.*\\\n)*.*)"
    r"|export (?:default\b|(?:type )?(?:\{[^{}]*\}|\*).*)|(?:pub\S* )?use [^;{]*\{[^;]*;"
    r"|(?:(?:pub\S* )?use|using|package|#\s*include)\b.*|.*require(?<!\wrequire)[ (].*)",
    re.MULTILINE,
)
IN_IMPORT = re.compile(r"(?m)^(import|from|use) (.*[ {]|.*[.:](?=[A-Z])|[^\n({]*[({][^)}]*)\w+\Z")
TYPE_HEADER = re.compile(  # class NAME or impl<T> Trait for NAME
    r"\b(?:class|struct|interface|trait|enum|record|module|object(?! \w+ ?[(,)]))\s+(\w+)"
    r"|^\s*impl\b(?:.* for |<.*?> | )(\w+)"
)
FUNCTION_HEADER = re.compile(r"\w(<.*>)?\(|=> \{$")


@dataclass(frozen=True)
class Cursor:
    """The text is `above + head + CURSOR + below`, with LF line ends."""

    path: str
    """The file's whole path, by which the index knows it."""
    language: str
    above: str
    head: str
    below: str

    @classmethod
    def at(cls, path: str, language: str, prefix: str, suffix: str) -> Self:
        before, below = (
            with_lf(text).encode(errors="replace").decode()
            for text in (prefix[-MAX_SIDE_CHARS:], suffix[:MAX_SIDE_CHARS])
        )
        start = before.rfind("\n") + 1
        path = path.encode(errors="replace").decode()
        return cls(path, language, before[:start], before[start:][-MAX_LINE_CHARS:], below)

    @cached_property
    def family(self) -> int:
        return family_of(self.language)

    @cached_property
    def far_text(self) -> str:
        """The parts of the file that are too far away for the engine to read."""
        return "\n".join(filter(None, [self.above[:-ENGINES_CHARS], self.below[ENGINES_CHARS:]]))

    @cached_property
    def word(self) -> str:
        """What is typed of the name at the cursor."""
        return re.split(r"\W", self.head[-MAX_WORD_CHARS:])[-1]

    @cached_property
    def before_word(self) -> str:
        return self.head.removesuffix(self.word)

    @cached_property
    def last_words(self) -> tuple[str, ...]:
        return tuple(TOKEN.findall(self.above[-MAX_LINE_CHARS:] + self.before_word)[-PHRASE_WORDS:])

    @cached_property
    def next_words(self) -> tuple[str, ...]:
        return tuple(TOKEN.findall(self.below[:MAX_LINE_CHARS])[:PHRASE_WORDS])

    @cached_property
    def near_words(self) -> dict[str, float]:
        """Nearest first. Each weighs 1 on the cursor's line, and less further off."""
        above = filter(str.strip, reversed(self.above[-NEAR_CHARS:].split("\n")))
        below = filter(str.strip, self.below[:NEAR_CHARS].split("\n"))
        lines = [(0, self.before_word), *zip(range(1, NEAR_LINES_ABOVE + 1), above, strict=False)]
        lines += zip(range(1, 2 * NEAR_LINES_BELOW, 2), below, strict=False)
        weights: dict[str, float] = {}
        for distance, line in sorted(lines):
            for word in WORD.findall(line):
                weights.setdefault(word, 1 / (1 + distance / 2))
        return weights

    @property
    def nearest_words(self) -> list[tuple[str, float]]:
        return list(islice(self.near_words.items(), NEAREST_WORDS))

    @cached_property
    def imports(self) -> list[str]:
        return IMPORT.findall(self.above[:TOP_CHARS])

    @cached_property
    def unimported(self) -> set[str]:
        """In an import: the names that the typed word starts, and that the file uses but lacks."""
        if not (self.word and IN_IMPORT.search(self.above[-NEAR_CHARS:] + self.head)):
            return set()
        statements = IMPORT.findall(self.above[-TOP_CHARS:] + self.head + self.below[:TOP_CHARS])
        used = re.findall(rf"{self.word}(?<![\w.]{self.word})\w*", self.later_lines)
        return set(used).difference(TOKEN.findall(" ".join(statements)))

    @cached_property
    def after_braces(self) -> str:
        """What tells the names in `{ CURSOR }`: `from "module"`, `= value` or `: Type`."""
        found = AFTER_BRACES.match(self.below[:NEAR_CHARS])
        return found[1] if found else ""

    @cached_property
    def indent(self) -> str:
        """The line's own. An empty line is taken to go on with the block above it."""
        line = self.head or self.above[-NEAR_CHARS:-1].rpartition("\n")[2]
        indent = line[: len(line) - len(line.lstrip())]
        return f"{indent} " if not self.head and line.endswith(":") else indent

    @cached_property
    def later_lines(self) -> str:
        return self.below.partition("\n")[2]

    @cached_property
    def enclosing_type(self) -> str:
        headers = filter(None, (TYPE_HEADER.search(line) for _, line in self.headers))
        return next((header[1] or header[2] for header in headers), "")

    @cached_property
    def outside_function(self) -> tuple[object, ...]:
        """All that the file's definitions depend on. Typing in a function seldom changes it."""
        above, later = self.above, self.later_lines
        body_start, body_end = len(above), 0
        for distance, line in self.headers:
            if TYPE_HEADER.search(line):
                break
            if FUNCTION_HEADER.search(line):
                depth = len(line) - len(line.lstrip())
                dedent = re.search(rf"(?m)^[ \t]{{0,{depth}}}\S|\Z", later)
                body_start = len(above) - distance + len(line)
                body_end = dedent.start() if dedent else 0
        fields = FIELD_OF_SELF.findall(above[body_start:] + later[:body_end])
        return self.path, self.language, above[:body_start], later[body_end:], fields, self.imports

    def is_same_line(self, other: "Cursor") -> bool:
        """Whether they differ only in what is typed on the line."""
        parts = attrgetter("path", "language", "indent", "above", "later_lines", "after_braces")
        return bool(parts(self) == parts(other))

    @cached_property
    def headers(self) -> list[tuple[int, str]]:
        """The lines that open the blocks around the cursor, innermost first, and how far up."""
        headers, depth, distance = [], len(self.indent), 0
        for line in reversed(self.above[-HEADER_CHARS:].split("\n")):
            if not depth:
                break
            code, distance = line.lstrip(), distance + len(line) + 1
            if len(line) - len(code) < depth and code[:1].isalpha():
                depth = len(line) - len(code)
                headers.append((distance, line[:MAX_LINE_CHARS]))
        return headers
