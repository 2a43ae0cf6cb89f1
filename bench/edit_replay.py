"""Replays commits as a user's edits, and scores the next edit that each completer offers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from midspan.bench.estimates import Estimate, Figures, paired_gain, proportion
from midspan.core.completion import Completer, Trigger
from midspan.core.edits.asking import Author, NextEdit, next_edit_on
from midspan.core.edits.page import Page
from midspan.core.edits.question import Edit, Lines
from midspan.core.edits.words import WORD
from midspan.engine.training.edit_tasks import EditTask, Scene

FIRST_OFFERS = ("next", "later", "wrong", "none")


@dataclass(frozen=True)
class EditOutcome:
    language: str
    new: Lines | None
    """What the commit made of the line, if anything."""
    offered: Lines | None
    by_plain_rule: Lines | None
    first_offer: str = ""
    """For a line that changed, with the whole file and the cursor on the last edit: `next` edit
    of the commit, a `later` one, a `wrong` one or `none`. Empty if the file was not rebuilt."""


def replay(
    completer: Completer, task: EditTask, scene: Scene, eagerness: float, author: Author
) -> EditOutcome:
    def offer_on(page: Page) -> NextEdit | None:
        return next_edit_on(
            page, completer, task.history, Trigger.AUTOMATIC, eagerness, authors=[author]
        )

    page, first_offer = scene.page, ""
    if task.new is not None and scene.is_exact:
        if (first := offer_on(page)) is None:
            first_offer = "none"
        elif (first.line, first.new) == (scene.line, task.new):
            first_offer = "next"
        else:
            first_offer = "later" if scene.is_part_of_commit(first.line, first.new) else "wrong"
    own = {scene.line} if scene.line is not None else set()
    alone = offer_on(replace(page, refused={*range(len(page.lines))} - own, flagged=own))
    by_rule = plain_rule(task.history[-1], task.line)
    return EditOutcome(page.language, task.new, alone.new if alone else None, by_rule, first_offer)


def plain_rule(last: Edit, line: str) -> Lines | None:
    """The baseline: repeat the last edit's replacements of tokens, wherever they fit."""
    if len(last.new) != 1:
        return None
    old, new, changed = list(WORD.finditer(last.old)), list(WORD.finditer(last.new[0])), line
    matcher = SequenceMatcher(None, [m[0] for m in old], [m[0] for m in new], autojunk=False)
    for tag, i, j, k, m in matcher.get_opcodes():
        if tag == "replace":
            before = re.escape(last.old[old[i].start() : old[j - 1].end()])
            after = last.new[0][new[k].start() : new[m - 1].end()]
            whole = rf"(?:(?<!\w)|(?!\w)){before}(?:(?!\w)|(?<!\w))"
            changed = re.sub(whole, after.replace("\\", "\\\\"), changed)
    return None if changed == line else (changed,)


def score(outcomes: Sequence[EditOutcome]) -> Figures:
    def share(facts: Sequence[bool]) -> Estimate | None:
        return proportion(facts) if facts else None

    changed = [one for one in outcomes if one.new is not None]
    stayed = [one for one in outcomes if one.new is None]
    firsts = [one.first_offer for one in changed if one.first_offer]
    return {
        "tasks": len(outcomes),
        "exact": share([one.offered == one.new for one in changed]),
        "touched": share([one.offered is not None for one in stayed]),
        "plain_rule_exact": share([one.by_plain_rule == one.new for one in changed]),
        "plain_rule_touched": share([one.by_plain_rule is not None for one in stayed]),
        "first_offers": {kind: share([first == kind for first in firsts]) for kind in FIRST_OFFERS},
    }


def gain(before: Sequence[EditOutcome], after: Sequence[EditOutcome]) -> Estimate:
    """In the share of lines that were rightly changed or rightly left."""
    return paired_gain(*([one.offered == one.new for one in side] for side in (before, after)))
