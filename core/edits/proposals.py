"""The rules' guesses for one line, each with the odds that such a guess has had in commits."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from midspan.core.edits.calls import ArgumentChange, argument_change
from midspan.core.edits.hunks import Hunk, added_words, hunks_of
from midspan.core.edits.lists import lists_on
from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.question import (
    MAX_EDITS,
    MAX_LINES,
    MAX_PROPOSALS,
    Edit,
    Lines,
    Proposal,
    Site,
    are_within_limits,
    shortened,
)
from midspan.core.edits.referents import MEMBER, Change, is_written, kind_of_text
from midspan.core.edits.rules import Guess, guesses, similarity
from midspan.core.edits.signature_changes import SignatureChange, signature_changes
from midspan.core.edits.uses import Target
from midspan.core.edits.vetoes import is_in_block, is_pointless
from midspan.core.edits.words import indent_of, is_wordlike, split, words_in
from midspan.core.scopes import DECLARING, Scopes, Word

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


class History:
    """The user's last edits, each read in the file that it was made in."""

    def __init__(self, edits: Sequence[Edit], pages: Sequence[Page]) -> None:
        self.all_edits, self.edits, self.pages = edits, edits[-MAX_EDITS:], pages
        self.placed = [PlacedEdit.among(pages, edit) for edit in self.edits]
        self.changes = [Change(p, hunk, edits) for p in self.placed for hunk in hunks_of(p.edit)]

    @cached_property
    def signatures(self) -> list[SignatureChange]:
        return list(signature_changes(self.all_edits, self.placed, self.pages))

    @cached_property
    def renamed_definitions(self) -> list[tuple[str, Target]]:
        """With their old names. Renaming uses does not push their cause out of the history."""
        renames = {
            (one.rename[0], one.rename[1].text)
            for one in self.changes
            if one.rename and not one.is_switch
            if not one.binding or one.binding.home.tags.isdisjoint(("function", "scope"))
        }
        found: dict[str, Target] = {}
        for edit in self.all_edits if renames else ():
            for hunk in hunks_of(edit):
                old = "".join(hunk.old)
                if (old, hunk.text) not in renames or old in found:
                    continue
                placed = PlacedEdit.among(self.pages, edit)
                _, word = Change(placed, hunk, self.all_edits).rename or (old, None)
                if word and word.role in (*DECLARING, "field") and not word.mark("import"):
                    found[old] = Target.at(placed.page, word)
        return list(found.items())[::-1]

    @cached_property
    def argument_changes(self) -> dict[PlacedEdit, ArgumentChange]:
        return {one: change for one in self.placed if (change := argument_change(one))}


def site_at(page: Page, line: int, count: int = 1) -> Site:
    """For a rewrite of `count` lines."""
    above, stop = page.lines[max(0, line - MAX_LINES) : line], line + count
    below, (first, *rest) = page.lines[stop : stop + MAX_LINES - 1], page.lines[line:stop]
    return Site(first, shortened(above), shortened(below), rest=tuple(rest))


def propose(history: History, page: Page, line: int) -> list[Proposal]:
    """The likeliest first."""
    odds: dict[Lines, float] = {}
    for guess, evidence in weighed_guesses(history, page, line):
        log_odds = sum(w * x for w, x in zip(weights()[guess.kind], evidence, strict=True))
        odds[guess.lines] = max(log_odds, odds.get(guess.lines, -math.inf))
    hopeful = [lines for lines in odds if odds[lines] > HOPELESS_LOG_ODDS]
    best = sorted(hopeful, key=odds.__getitem__, reverse=True)[:MAX_PROPOSALS]
    is_open = bool(best) and odds[best[0]] < SURE_LOG_ODDS
    return [Proposal(lines, odds[lines], is_open) for lines in best]


def weighed_guesses(history: History, page: Page, line: int) -> list[tuple[Guess, Evidence]]:
    site, newest_first = site_at(page, line), list(enumerate(reversed(history.placed)))
    found = [(age, g) for age, one in newest_first for g in _guesses(history, one, page, line)]
    ages: dict[Lines, set[int]] = {}
    for age, guess in found:
        ages.setdefault(guess.lines, set()).add(age)
    allowed = {n for n in ages if are_within_limits(n) and not is_pointless(history.edits, site, n)}
    return [
        (guess, _evidence(history, age, page, line, guess, len(ages[guess.lines])))
        for age, guess in found
        if guess.lines in allowed
    ]


def _guesses(history: History, placed: PlacedEdit, page: Page, line: int) -> Iterator[Guess]:
    """What the rules make of a line, without the guesses that its meaning rules out."""
    edit, text, scopes = placed.edit, page.lines[line], page.scopes
    if not scopes.tree and not is_in_block(placed, page, line):
        return
    if _is_left_to_signatures(history, placed, scopes, line):
        return
    change = history.argument_changes.get(placed)
    if change and not any(text in one.new and text != one.old for one in history.edits):
        made = filter(None, map(change.made_in, lists_on(scopes, line)))
        yield from (Guess(one.new, "argument") for one in made if one[:2] == (line, (text,)))
    changes = {one.hunk: one for one in history.changes if one.placed is placed}

    def relation(hunk: Hunk, at: int) -> float | None:
        one = changes.get(hunk) or Change(placed, hunk, ())
        return one.relation(page, line, at, history.changes)

    for guess in guesses(edit, text, relation):
        if guess.kind in ("add", "sibling", "delete", "unlist"):
            if _prose(scopes, line) != _prose(placed.before, placed.line):
                continue
            if not edit.new and not _goes_with(placed, scopes, line, guess):
                continue
        yield guess


def _is_left_to_signatures(history: History, placed: PlacedEdit, scopes: Scopes, line: int) -> bool:
    """A new parameter concerns its function's calls, and at most other lists of parameters."""
    for change in (one for one in history.signatures if one.added or one.is_move):
        for own in lists_on(placed.page.scopes, placed.rows[-1]):
            if own.name in (change.after.name, change.target.name):
                functions = {one.name for one in lists_on(scopes, line) if not one.is_call}
                is_alike = own.name in functions if change.target.is_constructor else functions
                return own.is_call or not is_alike
    return False


def _first_word(scopes: Scopes, line: int) -> Word:
    return scopes.word_at(line, len(indent_of(scopes.lines[line])))


def _prose(scopes: Scopes, line: int) -> str:
    """Whether a line is a comment or lies within a string."""
    first = _first_word(scopes, line)
    mark = first.mark("string", "comment")
    is_inside = first.role == "comment" or (mark and mark.start[0] < mark.end[0])
    return kind_of_text(first) if is_inside else ""


def _goes_with(deleted: PlacedEdit, scopes: Scopes, line: int, guess: Guess) -> bool:
    """Whether a line equals a deleted one, uses what it declared, or declares what it used."""
    likeness, words = similarity(deleted.edit.old, scopes.lines[line]), scopes.words_on(line)
    is_exit = any("exit" in mark.tags and mark.start[0] == line for mark in scopes.marks_on(line))
    if likeness == 1 or (is_exit and not guess.lines):
        return likeness == 1
    gone = deleted.before.words_on(deleted.line)
    defined = {one.text for one in gone if is_written(deleted.before, one) or one.role == "key"}
    used = {one.text for one in gone if one.role == "use"}
    unlisted = {*split(scopes.lines[line]).words} - {*words_in(guess.lines)}
    return any(
        (one.text in used and one.role in DECLARING)
        or (one.text in defined and one.role in (*MEMBER, "key", "keyword"))
        or (one.text in defined and one.role == "use" and not scopes.binding(one))
        for one in words
        if one.text in unlisted
    )


def _evidence(
    history: History, age: int, page: Page, at: int, guess: Guess, edits: int
) -> Evidence:
    placed, site = history.placed[-1 - age], site_at(page, at)
    edit, words, added = placed.edit, split(site.line).words, added_words(placed.edit)
    replaced = {word for hunk in hunks_of(edit) for word in hunk.old if is_wordlike(word)} & {
        *words
    }
    below = placed.page.lines[placed.line + len(edit.new) : placed.line + len(edit.new) + 1]
    edited = {line for one in history.edits for line in one.new}
    sought = max(sorted(replaced), key=len, default=edit.old.strip())
    return Evidence(
        constant=1.0,
        similarity=similarity(edit.old, site.line) ** 2,
        similarity_above=similarity("".join(edit.above[-1:]), "".join(site.above[-1:])),
        similarity_below=similarity("".join(below), "".join(site.below[:1])),
        is_same=split(edit.old).words == words,
        context=guess.context,
        coverage=guess.coverage,
        relation=guess.relation,
        support=math.log(edits),
        age=math.log1p(age),
        length=min(1.0, sum(map(len, replaced)) / 12),
        rivals=math.log1p(len(page.scopes.lines_with(sought))) / 2,
        is_switch=any(one.is_switch for one in history.changes if one.placed is placed),
        is_made=bool(added) and added <= {*words},
        hunks=math.log1p(len(hunks_of(edit))),
        kept=max((similarity(edit.old, new) for new in edit.new), default=0),
        size=math.log1p(len({*words[1:-1]} ^ {*words_in(guess.lines)})),
        is_short=1 / max(1, sum(map(is_wordlike, words))),
        distance=math.log1p(page.distance(at)) / 4,
        is_edited=site.line in edited,
        is_below_edited=not edited.isdisjoint(site.above[-1:]),
    )
