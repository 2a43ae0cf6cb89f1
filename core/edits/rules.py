"""Generalising the user's own edits: what would each do to another line?"""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import NamedTuple

from rapidfuzz.distance import Indel, Levenshtein

from midspan.core.edits.question import Edit, Lines
from midspan.core.edits.words import (
    NAME,
    WHOLE,
    WORD,
    Hunk,
    Splice,
    Words,
    hunks_of,
    indent_of,
    is_wordlike,
    spliced,
    split,
)

MAX_CONTEXT = 4.0
MIN_SIMILARITY = 0.45

Relation = Callable[[Hunk, int], float | None]
"""`referents.relation` for one line: how a hunk relates to the words at an index there."""


class Guess(NamedTuple):
    """One edit, carried to one line."""

    lines: Lines
    kind: str
    context: float = 0.0
    """From 0 to 1: how well the words around the change agree with those around the edit's."""
    coverage: float = 1.0
    """The share of the edit's hunks that found a place."""
    relation: float = 0.0
    """1 if the changed words stand for the same thing as those that the user changed."""


def similarity(one: str, other: str) -> float:
    return Indel.normalized_similarity(split(one).words[1:-1], split(other).words[1:-1])


def guesses(edit: Edit, line: str, relation: Relation) -> Iterator[Guess]:
    if not edit.new:
        yield from _deleted(edit, line)
        return
    if len(edit.new) > 1:
        yield from _added(edit, line, relation)
    hunks = hunks_of(edit)
    yield from _patched(hunks, line, relation, is_alike=bool(_analogy(edit.old, line)))
    if len(hunks) > 1 and len(edit.new) == 1:
        yield from _patched([_as_one(hunks, split(edit.new[0]))], line, relation)
    if len(hunks) > 1 or (hunks and len(edit.new) > 1):
        yield from _imitated(edit, line, relation)


def _imitated(edit: Edit, line: str, relation: Relation) -> Iterator[Guess]:
    """The edit's new lines, with this line's words for those in which it differs from the old."""
    if similarity(edit.old, line) < MIN_SIMILARITY:
        return
    old, target, new = split(edit.old), split(line), "\n".join(edit.new)
    for hunk in (one for one in hunks_of(edit) if one.old):
        if {relation(hunk, at) for at in _places(hunk, target)} == {None}:
            return
    swaps = {}
    for tag, i, j, k, m in SequenceMatcher(None, old.words, target.words, False).get_opcodes():
        if tag == "replace":
            swaps[old.text(i, j)] = target.text(k, m)
        elif tag != "equal":  # The word before says where.
            swaps[old.text(i - 1, j)] = target.text(k - 1, m)

    def swapped(text: str) -> str:
        longest_first = sorted(filter(None, swaps), key=len, reverse=True)
        pattern = "|".join(WHOLE.format(re.escape(one)) for one in longest_first)
        return re.sub(pattern, lambda found: swaps[found[0]], text) if pattern else text

    if swapped(edit.old).strip() == line.strip():
        lines = [_moved(one, edit, line) for one in swapped(new).split("\n")]
        coverage = sum(one in new for one in swaps) / len(swaps) if swaps else 1
        yield Guess(tuple(lines), "imitation", 1 / (1 + len(swaps)), coverage)


def _moved(new: str, edit: Edit, line: str) -> str:
    """One of the edit's new lines, indented for `line`."""
    return indent_of(line) + new.removeprefix(indent_of(edit.old)) if new.strip() else ""


def _patched(
    hunks: Sequence[Hunk], line: str, relation: Relation, is_alike: bool = False
) -> Iterator[Guess]:
    """The line with each hunk made wherever it fits. `is_alike` compares it to the edited one."""
    target = split(line)
    splices, contexts, relations, kinds = [], [], list[float](), set()
    for hunk in hunks:
        places = {at: _context(hunk, target, at) for at in _places(hunk, target)}
        if not any(map(is_wordlike, hunk.old)):
            # With no word of its own to go by, it is made only where the context fits best.
            is_at_edge = is_alike and hunk.start in (1, len(hunk.source.words) - 1)
            least = max([0.5 if hunk.old or is_at_edge else 1, *places.values()])
            places = {at: context for at, context in places.items() if context >= least}
        if allowed := {at: one for at in places if (one := relation(hunk, at)) is not None}:
            splices += [_splice(hunk, target, at) for at in allowed]
            contexts.append(max(places[at] for at in allowed))
            relations += allowed.values()
            kinds.add(hunk.kind)
    if splices:
        kind = min(kinds, key=("insert", "remove", "replace", "rename").index)
        context, coverage = min(contexts) / MAX_CONTEXT, len(contexts) / len(hunks)
        yield Guess((spliced(line, splices),), kind, context, coverage, min(relations))


def _as_one(hunks: Sequence[Hunk], new: Words) -> Hunk:
    """One hunk from the first change to the last, which suits wrapping something in a call."""
    old, start, stop = hunks[0].source, hunks[0].start, hunks[-1].stop
    first, last = new.within(start, len(new.words) - len(old.words) + stop)
    return Hunk(old, start, stop, new.line[first:last])


def _places(hunk: Hunk, target: Words) -> list[int]:
    """The indices at which the hunk's old words stand, unless it was made there already."""
    old, words, new = hunk.old, target.words, tuple(WORD.findall(hunk.text))
    places = [at for at in range(1, len(words) - len(old)) if words[at : at + len(old)] == old]
    if len(new) <= len(old):
        return places
    made = [at for at in range(len(words)) if words[at : at + len(new)] == new]
    return [at for at in places if not any(s <= at <= s + len(new) - len(old) for s in made)]


def _context(hunk: Hunk, target: Words, at: int) -> float:
    source, words = hunk.source.words, target.words
    left = zip(source[hunk.start - 1 :: -1], words[at - 1 :: -1], strict=False)
    right = zip(source[hunk.stop :], words[at + len(hunk.old) :], strict=False)
    shared = [a for side in (left, right) for a, _ in takewhile(lambda p: p[0] == p[1], side)]
    return min(MAX_CONTEXT, sum(1 if is_wordlike(word) else 0.5 for word in shared))


def _splice(hunk: Hunk, target: Words, at: int) -> Splice:
    stop = at + len(hunk.old)
    if hunk.old and hunk.text.strip():
        before, after = (
            target.gap(side) if gap is None else gap
            for side, gap in zip((at, stop), hunk.gaps, strict=True)
        )
        return Splice(*target.between(at, stop), before + hunk.text + after)
    (start, end), text = target.between(at, stop), hunk.text
    own_gap = hunk.source.line[slice(*hunk.source.between(hunk.start, hunk.stop))]
    # An insertion that left the space on one side as it was leaves this line's there too.
    if not hunk.old and own_gap == text[: len(text) - len(text.lstrip())] != "":
        text = target.line[start:end] + text.lstrip()
    text = text.lstrip() if at == 1 else text
    text = text.rstrip() if stop == len(target.words) - 1 else text
    # Two words must not run together where the edit had a mark on one side.
    before, after = target.line[start - 1 : start], target.line[end : end + 1]
    if re.fullmatch(r"\w\w", before + (text or after)[:1]):
        text = f" {text}"
    if re.fullmatch(r"\w\w", text[-1:] + after):
        text = f"{text} "
    return Splice(start, end, text)


def _added(edit: Edit, line: str, relation: Relation) -> Iterator[Guess]:
    """Add the edit's new lines after a similar line, or add an altered copy as the edit did."""
    at = max(range(len(edit.new)), key=lambda index: similarity(edit.new[index], edit.old))
    likeness, kept = similarity(edit.old, line), line
    if edit.new[at] != edit.old:
        kept = next((g.lines[0] for g in _patched(hunks_of(edit), line, relation)), "")
    if not kept:
        return

    if likeness >= MIN_SIMILARITY:
        for analogy in ({}, _analogy(edit.old, line)):
            lines = [_moved(_substituted(new, analogy), edit, line) for new in edit.new]
            lines[at] = kept
            yield Guess(tuple(lines), "add", float(bool(analogy)))
    if len(edit.new) == 2 and edit.new[0] == edit.old:
        names = _analogy(edit.old, edit.new[1])
        is_twin = split(_substituted(edit.old, names)).words == split(edit.new[1]).words
        if is_twin and (sibling := _substituted(line, names)) != line:
            coverage = len(names.keys() & set(split(line).words)) / len(names)
            yield Guess((line, sibling), "sibling", similarity(*edit.new), coverage)


def _deleted(edit: Edit, line: str) -> Iterator[Guess]:
    names = {name for name in NAME.findall(edit.old) if len(name) > 2}
    shared = names & set(split(line).words)
    if shared or similarity(edit.old, line) == 1:
        longest = max(map(len, shared), default=0)
        yield Guess((), "delete", min(1, longest / 16), len(shared) / max(1, len(names)))


def _analogy(one: str, other: str) -> dict[str, str]:
    """Which word of `other` stands where each word of `one` does, if the lines are alike."""
    if similarity(one, other) < MIN_SIMILARITY / 2:
        return {}
    a, b = split(one).words, split(other).words
    pairs = (
        (a[op.src_pos], b[op.dest_pos]) for op in Levenshtein.editops(a, b) if op.tag == "replace"
    )
    return {x: y for x, y in pairs if is_wordlike(x) and is_wordlike(y) and x not in b}


def _substituted(text: str, analogy: dict[str, str]) -> str:
    return WORD.sub(lambda word: analogy.get(word[0], word[0]), text) if analogy else text
