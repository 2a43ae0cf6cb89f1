"""Asking a model to write the lines around a place anew, and taking one checked edit from that."""

from collections.abc import Iterator, Sequence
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
            and not any(_strays(history, page, line, new) for line in lines)
        ):
            return Found(page, lines.start, site_at(page, lines.start, len(lines))), new
    return None


def _changes(page: Page, written: Lines) -> Iterator[tuple[range, Lines]]:
    """Each changed line, each changed block, and all as one, since one may need another."""
    window = window_of(page)
    blocks = list(_changed_blocks(page.lines[window.start : window.stop], written))
    for old, new in blocks:
        if len(old) == len(new):
            for at, line in zip(old, written[new.start : new.stop], strict=True):
                yield window[at : at + 1], (line,)
    if len(blocks) > 1:
        (first_old, first_new), (last_old, last_new) = blocks[0], blocks[-1]
        blocks.append(
            (range(first_old.start, last_old.stop), range(first_new.start, last_new.stop))
        )
    for old, new in blocks:
        yield window[old.start : old.stop], written[new.start : new.stop]


def _changed_blocks(old: Sequence[str], new: Lines) -> Iterator[tuple[range, range]]:
    """The lines of each on both sides. Trailing spaces are no change."""
    sides = [line.rstrip() for line in old], [line.rstrip() for line in new]
    for tag, i, j, k, m in SequenceMatcher(None, *sides, autojunk=False).get_opcodes():
        if j == len(old):
            # At the window's end, a model that stops early or late has not deleted or added lines.
            if tag == "replace":
                count = min(j - i, m - k)
                yield range(i, i + count), range(k, k + count)
        elif tag == "insert":
            # It counts as a rewrite of the line above it, or else of the one below.
            yield (range(i - 1, j), range(k - 1, m)) if i else (range(1), range(m + 1))
        elif tag != "equal":
            yield range(i, j), range(k, m)


def _strays(history: History, page: Page, line: int, new: Lines) -> bool:
    """Whether it takes the user's change where the rules may not, or makes up a change to text."""
    for hunk in hunks_of(Edit(page.lines[line], new)):
        alike = [one for one in history.changes if one.hunk.text.strip() == hunk.text.strip()]
        same = [one for one in alike if one.hunk.old == hunk.old]
        if same and hunk.old:
            if all(one.relation(page, line, hunk.start, history.changes) is None for one in same):
                return True
        elif not same and _is_in_text(page, line, hunk):
            return True
    return False


def _is_in_text(page: Page, line: int, hunk: Hunk) -> bool:
    """Whether it changes a string or a comment. An insertion is judged by the word after it."""
    spans = hunk.source.spans[hunk.start : max(hunk.stop, hunk.start + 1)]
    return any(kind_of_text(page.scopes.word_at(line, start)) for start, _ in spans)
