"""An open file, and the user's edits in their places there. Lines count from 0."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from midspan.core.credentials import credential_lines
from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.question import (
    MAX_EDITS,
    MAX_LINE_CHARS,
    MAX_LINES,
    Edit,
    Proposal,
    Site,
    shortened,
)
from midspan.core.edits.words import added_words, shared_length
from midspan.core.scopes import Scopes, Word

MAX_FURTHER_FILES = 48


@dataclass(eq=False)
class Page:
    """A file's text, and what a search for the next edit knows about it."""

    lines: Sequence[str]
    cursor: int = 0
    language: str = ""
    path: str = ""
    refused: Collection[int] = ()
    """Lines on which the user has dismissed or undone an offer."""
    flagged: Collection[int] = ()
    """Lines with one of the editor's diagnostics."""
    parsed: Scopes | None = field(default=None, repr=False)
    """The file's latest analysis, perhaps of an earlier text. It saves most of a parse."""
    undone: dict[tuple[Edit, int], Scopes] = field(default_factory=dict, repr=False)
    """The page without each recent edit. Later keys do not change what its old words meant."""
    line_end: str = "\n"
    others_with: "Finder" = field(default=lambda name: (), repr=False)
    """The project's further files that hold a name, open or not, nearest first."""

    @cached_property
    def scopes(self) -> Scopes:
        earlier, lines = self.parsed, self.lines
        self.parsed = earlier.with_lines(lines) if earlier else Scopes(lines, self.language)
        return self.parsed

    @cached_property
    def credential_lines(self) -> set[int]:
        return credential_lines("\n".join(self.lines), self.language)

    def distance(self, line: int) -> float:
        """How far a line is from the cursor. Upward counts for more, since people work down."""
        return line - self.cursor if line >= self.cursor else 1.5 * (self.cursor - line)

    def is_open(self, line: int) -> bool:
        """Whether an edit may be offered on this line."""
        text = self.lines[line] if 0 <= line < len(self.lines) else ""
        return bool(text.strip()) and len(text) <= MAX_LINE_CHARS and line not in self.refused

    def change(self, line: int, new: Sequence[str], count: int = 1) -> LineChange:
        """`new` in place of `count` lines."""
        return LineChange(line, tuple(self.lines[line : line + count]), tuple(new))

    def site(self, change: LineChange, proposals: Sequence[Proposal] = ()) -> Site:
        start, stop = change.start, change.old_rows.stop
        above = shortened(self.lines[max(0, start - MAX_LINES) : start])
        below = shortened(self.lines[stop : stop + MAX_LINES - 1])
        return Site(change.old[0], above, below, tuple(proposals), change.old[1:])

    def has(self, lines: Sequence[str], rows: range) -> bool:
        """Whether `lines` stand somewhere that overlaps `rows`."""
        starts = range(max(0, rows.start - len(lines) + 1), rows.stop) if lines else ()
        return any([*self.lines[at : at + len(lines)]] == [*lines] for at in starts)

    def find(self, lines: Sequence[str], above: Sequence[str]) -> int | None:
        """Where `lines` stand: below as much of `above` as possible, and near the cursor."""
        own, count = self.lines, len(lines)
        if not (marker := (*above[-1:], *lines)[-1:]):
            return min(self.cursor, len(own))
        ends = [at + 1 for at, line in enumerate(own) if line == marker[0]]
        starts = [end - count for end in ends if [*own[end - count : end]] == [*lines]]

        def fit(at: int) -> tuple[float, ...]:
            over = own[max(0, at - len(above)) : at]
            return shared_length(over[::-1], above[::-1]), -abs(at - self.cursor)

        return max(starts, key=fit, default=None)


Finder = Callable[[str], Iterable[Page]]
"""The pages that hold a name."""


class Found(NamedTuple):
    """A change that may be the next."""

    page: Page
    change: LineChange
    proposals: Sequence[Proposal] = ()
    """What a completer chooses its new lines from."""
    column: int = 0
    """For a jump, which leaves its line as it is."""


@dataclass(eq=False)
class PlacedEdit:
    edit: Edit
    page: Page
    line: int
    """The first of its new lines."""

    @classmethod
    def among(cls, pages: Sequence[Page], edit: Edit) -> "PlacedEdit":
        """An edit whose lines have changed again is read on a page of its own."""
        for page in pages:
            if (line := page.find(edit.new, edit.above)) is not None:
                return cls(edit, page, line)
        return cls(edit, Page([*edit.above, *edit.new], 0, pages[0].language), len(edit.above))

    @property
    def rows(self) -> range:
        """Its new lines. For a deletion, the line that has moved up."""
        return range(self.line, self.line + max(1, len(self.edit.new)))

    def words(self, name: str = "") -> list[Word]:
        """The words of its new lines: all of them, or those of one name."""
        return self.page.scopes.words_within(self.rows[: len(self.edit.new)], name)

    @cached_property
    def added_names(self) -> list[Word]:
        """The names in its new lines that its old line lacked, in their order."""
        names = filter(str.isidentifier, added_words(self.edit))
        return sorted((word for name in names for word in self.words(name)), key=lambda w: w.at)

    @cached_property
    def before(self) -> Scopes:
        """The page without this edit."""
        page, key, stop = self.page, (self.edit, self.line), self.line + len(self.edit.new)
        kept = [(one, scopes) for one, scopes in page.undone.copy().items() if one != key]
        before = page.undone.get(key) or page.scopes.replaced(self.line, stop, [self.edit.old])
        page.undone = dict([*kept[-MAX_EDITS:], (key, before)])
        return before
