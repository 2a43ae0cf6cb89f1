"""The rules' guesses for one line, each with the odds that such a guess has had in commits."""

import math
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from midspan.core.edits.lists import lists_on
from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.question import (
    MAX_LINE_CHARS,
    MAX_PROPOSALS,
    Lines,
    Proposal,
    are_within_limits,
)
from midspan.core.edits.recent import RecentEdits
from midspan.core.edits.referents import relation
from midspan.core.edits.rules import Guess, guesses, similarity
from midspan.core.edits.vetoes import is_pointless
from midspan.core.edits.words import added_words, hunks_of, indent_of, is_wordlike, split, words_in
from midspan.core.scopes import DECLARING, KEY, MEMBER, Scopes

HOPELESS_LOG_ODDS, SURE_LOG_ODDS = -2.5, 2.0


class Evidence(NamedTuple):
    """For one guess. Each is about 0 to 1."""

    constant: float
    similarity: float
    """Of the line to the edited one. The next two compare their neighbours."""
    similarity_above: float
    similarity_below: float
    is_same: float
    context: float
    coverage: float
    relation: float
    support: float
    """From further edits that lead to the same guess."""
    age: float
    length: float
    """Of the words that the guess replaces: a long name is seldom a coincidence."""
    rivals: float
    """How many lines hold those words. A change to a common word seldom reaches all of them."""
    is_switch: float
    is_made: float
    """Whether the line has the edit's new words already."""
    hunks: float
    kept: float
    """How much of its line the edit left as it was."""
    size: float
    """How many words the guess changes, as a logarithm."""
    is_short: float
    """Whether the line has too few words to say what it is."""
    distance: float
    is_edited: float
    is_below_edited: float


@cache
def weights() -> dict[str, list[float]]:
    """A logistic regression for each kind of guess, in the order of `Evidence`."""
    text = Path(__file__).with_name("weights.tsv").read_text(encoding="utf-8")
    (_, *kinds), *rows = (line.split() for line in text.splitlines())
    by_name = {name: list(map(float, values)) for name, *values in rows}
    return {kind: [by_name[n][at] for n in Evidence._fields] for at, kind in enumerate(kinds)}


def propose(recent: RecentEdits, page: Page, line: int) -> list[Proposal]:
    """The best few rewrites of a line, the likeliest first."""
    odds: dict[Lines, float] = {}
    for guess, evidence in weighed_guesses(recent, page, line):
        log_odds = sum(w * x for w, x in zip(weights()[guess.kind], evidence, strict=True))
        odds[guess.lines] = max(log_odds, odds.get(guess.lines, -math.inf))
    hopeful = [lines for lines in odds if odds[lines] > HOPELESS_LOG_ODDS]
    best = sorted(hopeful, key=odds.__getitem__, reverse=True)[:MAX_PROPOSALS]
    is_open = bool(best) and odds[best[0]] < SURE_LOG_ODDS
    return [Proposal(lines, odds[lines], is_open) for lines in best]


def weighed_guesses(recent: RecentEdits, page: Page, line: int) -> Iterator[tuple[Guess, Evidence]]:
    by_lines: dict[Lines, list[tuple[int, Guess]]] = {}
    for age, placed in enumerate(reversed(recent.placed)):
        for guess in _guesses(recent, placed, page, line):
            by_lines.setdefault(guess.lines, []).append((age, guess))
    for lines, found in by_lines.items():
        site = page.site(page.change(line, lines))
        if are_within_limits(lines) and not is_pointless(recent.edits, site, lines):
            edits = len({age for age, _ in found})
            yield from ((one, _evidence(recent, age, page, line, one, edits)) for age, one in found)


def _guesses(recent: RecentEdits, placed: PlacedEdit, page: Page, line: int) -> Iterator[Guess]:
    """What the rules make of a line, without the guesses that its meaning rules out."""
    edit, text, scopes = placed.edit, page.lines[line], page.scopes
    if not scopes.tree and not _is_in_block(placed, page, line):
        return
    if _is_left_to_signatures(recent, placed, scopes, line):
        return
    change = recent.argument_changes.get(placed)
    if change and not any(text in one.new and text != one.old for one in recent.edits):
        made = filter(None, map(change.made_in, lists_on(scopes, line)))
        yield from (
            Guess(one.new, "argument") for one in made if (one.start, one.old) == (line, (text,))
        )
    for guess in guesses(edit, text, partial(relation, recent.renames, placed, page, line)):
        if guess.kind in ("add", "sibling", "delete"):
            if _prose(scopes, line) != _prose(placed.before, placed.line):
                continue
            if not edit.new and not _goes_with(placed, scopes, line):
                continue
        yield guess


def _is_left_to_signatures(
    recent: RecentEdits, placed: PlacedEdit, scopes: Scopes, line: int
) -> bool:
    """A new parameter concerns its function's calls, and at most other lists of parameters."""
    for change in (one for one in recent.signatures if one.added or one.is_move):
        for own in lists_on(placed.page.scopes, placed.rows[-1]):
            if own.name in (change.after.name, change.target.name):
                functions = {one.name for one in lists_on(scopes, line) if not one.is_call}
                is_alike = own.name in functions if change.target.is_constructor else functions
                return own.is_call or not is_alike
    return False


def _is_in_block(edit: PlacedEdit, page: Page, line: int) -> bool:
    """By indentation alone: whether a line is in the block that the edit is in, or opens."""
    if edit.page is not page:
        return False
    first, last = sorted((line, edit.line))
    floor = len(indent_of(edit.edit.old))
    below = next((one for one in page.lines[edit.line + 1 :] if one.strip()), "")
    depths = [len(indent_of(one)) for one in page.lines[first : last + 1] if one.strip()]
    if len(indent_of(below)) > floor:
        return line >= edit.line and all(depth > floor for depth in depths[1:])
    opens_block = indent_of("".join(page.lines[line + 1 : line + 2]))
    return min(depths) >= floor if floor else not (any(depths) or opens_block)


def _prose(scopes: Scopes, line: int) -> str:
    """Whether a line is a comment or lies within a string."""
    first = scopes.word_at(line, len(indent_of(scopes.lines[line])))
    mark = first.mark("string", "comment")
    is_inside = first.role == "comment" or (mark and mark.start[0] < mark.end[0])
    return first.prose if is_inside else ""


def _goes_with(deleted: PlacedEdit, scopes: Scopes, line: int) -> bool:
    """Whether a line equals a deleted one, uses what it declared, or declares what it used."""
    likeness, words = similarity(deleted.edit.old, scopes.lines[line]), scopes.words_on(line)
    is_exit = any("exit" in mark.tags and mark.start[0] == line for mark in scopes.marks_on(line))
    if likeness == 1 or is_exit:
        return likeness == 1
    gone = deleted.before.words_on(deleted.line)
    defined = {one.text for one in gone if one.is_written or one.role == "key"}
    used = {one.text for one in gone if one.role == "use"}
    return any(
        (one.text in used and one.role in DECLARING)
        or (one.text in defined and one.role in (*MEMBER, *KEY))
        or (one.text in defined and one.role == "use" and not scopes.binding(one))
        for one in words
    )


def _evidence(
    recent: RecentEdits, age: int, page: Page, at: int, guess: Guess, edits: int
) -> Evidence:
    placed, text = recent.placed[-1 - age], page.lines[at]
    edit, words, added = placed.edit, split(text).words, added_words(placed.edit)
    replaced = {*words} & {one for hunk in hunks_of(edit) for one in hunk.old if is_wordlike(one)}
    sought = max(sorted(replaced), key=len, default=edit.old.strip())
    above, below = _line(page, at - 1), _line(page, at + 1)
    edited = {line for one in recent.edits for line in one.new}
    return Evidence(
        constant=1.0,
        similarity=similarity(edit.old, text) ** 2,
        similarity_above=similarity("".join(edit.above[-1:]), above),
        similarity_below=similarity(_line(placed.page, placed.line + len(edit.new)), below),
        is_same=split(edit.old).words == words,
        context=guess.context,
        coverage=guess.coverage,
        relation=guess.relation,
        support=math.log(edits),
        age=math.log1p(age),
        length=min(1.0, sum(map(len, replaced)) / 12),
        rivals=math.log1p(len(page.scopes.lines_with(sought))) / 2,
        is_switch=any(one.is_switch for one in recent.renames if one.placed is placed),
        is_made=bool(added) and added <= {*words},
        hunks=math.log1p(len(hunks_of(edit))),
        kept=max((similarity(edit.old, new) for new in edit.new), default=0),
        size=math.log1p(len({*words[1:-1]} ^ {*words_in(guess.lines)})),
        is_short=1 / max(1, sum(map(is_wordlike, words))),
        distance=math.log1p(page.distance(at)) / 4,
        is_edited=text in edited,
        is_below_edited=at > 0 and above in edited,
    )


def _line(page: Page, at: int) -> str:
    """It is empty beyond the file's ends."""
    return page.lines[at][:MAX_LINE_CHARS] if 0 <= at < len(page.lines) else ""
