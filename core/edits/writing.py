"""Asking a model to write the lines around a place anew, and taking one checked edit from that."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from midspan.core.edits.hunks import Hunk, hunks_of
from midspan.core.edits.page import Page
from midspan.core.edits.proposals import History, site_at
from midspan.core.edits.question import Edit, EditQuestion, Lines, Rewrite, Site
from midspan.core.edits.referents import kind_of_text
from midspan.core.edits.sites import Found, passes_checks

WINDOW_LINES = 21
"""Sweep's models were trained on windows of this height."""


def window_of(page: Page) -> range:
    """Around the nearest line that has a diagnostic, or else around the cursor."""
    place = min(page.flagged, key=page.distance, default=page.cursor)
    start = max(0, min(place - WINDOW_LINES // 2, len(page.lines) - WINDOW_LINES))
    return range(start, min(start + WINDOW_LINES, len(page.lines)))


def window_question(history: History, page: Page) -> EditQuestion | None:
    window, latest = window_of(page), history.placed[-1]
    first, *rest = original = list(page.lines[window.start : window.stop])
    if latest.page is page and latest.line in window:
        at = latest.line - window.start
        original[at : at + len(latest.edit.new)] = [latest.edit.old]
    question = EditQuestion(tuple(history.edits), (Site(first, rest=tuple(rest)),), tuple(original))
    return question if question.is_within_limits else None


def written_edit(history: History, page: Page, rewrite: Rewrite) -> tuple[Found, Lines] | None:
    """The smallest change that passes the checks, and of those the nearest."""
    changes = _changes(page, rewrite.lines)
    for lines, new in sorted(changes, key=lambda one: (len(one[0]), page.distance(one[0].start))):
        if (
            not any(line in page.refused for line in lines)
            and passes_checks(history, page, lines.start, len(lines), new)
            and not _strays(history, page, lines, new)
        ):
            return Found(page, lines.start, site_at(page, lines.start, len(lines))), new
    return None


def _changes(page: Page, written: Lines) -> Iterator[tuple[range, Lines]]:
    """Each changed place, and then all of them as one, since one may need another."""
    window = window_of(page)
    old = page.lines[window.start : window.stop]
    # Trailing spaces are no change.
    matcher = SequenceMatcher(None, *([*map(str.rstrip, one)] for one in (old, written)), False)
    spans = []
    for tag, i, j, k, m in matcher.get_opcodes():
        if tag != "equal" and j < len(old):
            spans.append([i, j, k, m])
        # At the window's end, a model that stops early or late has neither deleted nor added lines.
        elif tag == "replace":
            count = min(j - i, m - k)
            spans.append([i, i + count, k, k + count])
    whole = [[spans[0][0], spans[-1][1], spans[0][2], spans[-1][3]]] if spans[1:] else []
    for i, j, k, m in spans + whole:
        if j - i == m - k and [i, j, k, m] not in whole:
            for at, line in enumerate(written[k:m], window.start + i):
                yield range(at, at + 1), (line,)
        # An insertion rewrites the line above it, or else the one below.
        above, below = i == j and i > 0, i == j == 0
        yield (
            range(window.start + i - above, window.start + j + below),
            written[k - above : m + below],
        )


def _strays(history: History, page: Page, lines: range, new: Lines) -> bool:
    """Whether it takes the user's change where the rules may not, or makes up a change to text."""

    def is_wrong(line: int, hunk: Hunk) -> bool:
        alike = [one for one in history.changes if one.hunk.text.strip() == hunk.text.strip()]
        if same := [one for one in alike if hunk.old and one.hunk.old == hunk.old]:
            return all(
                one.relation(page, line, hunk.start, history.changes) is None for one in same
            )
        spans = hunk.source.spans[hunk.start : max(hunk.stop, hunk.start + 1)]
        words = (page.scopes.word_at(line, start) for start, _ in spans)
        return any(kind_of_text(word) for word in words if hunk.old or not alike)

    edits = {at: Edit(page.lines[at], new or ("",)) for at in lines}
    return any(is_wrong(at, hunk) for at, edit in edits.items() for hunk in hunks_of(edit))
