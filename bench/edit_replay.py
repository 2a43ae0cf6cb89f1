"""Replays commits as a user's edits, and scores the next edit that each completer offers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from midspan.core.completion import Completer, Trigger
from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.page import Page
from midspan.core.edits.question import Edit, Lines
from midspan.core.edits.search import Author, edit_requests, first_edit
from midspan.core.edits.words import WHOLE, hunks_of
from midspan.core.estimates import Estimate, Figures, paired_gain, proportion
from midspan.engine.training.edit_tasks import EditTask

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


def replay(completer: Completer, task: EditTask, eagerness: float, author: Author) -> EditOutcome:
    def offer_on(page: Page) -> LineChange | None:
        requests = edit_requests(task.history, [page], Trigger.AUTOMATIC, eagerness, [author])
        edit = first_edit(completer, requests)
        return edit[0].change if edit else None

    scene = task.scene()
    page, first_offer = scene.page, ""
    if task.new is not None and scene.is_exact:
        if (first := offer_on(page)) is None:
            first_offer = "none"
        elif (first.start, first.new) == (scene.line, task.new):
            first_offer = "next"
        else:
            first_offer = "later" if scene.is_part_of_commit(first) else "wrong"
    own = {scene.line} if scene.line is not None else set()
    alone = offer_on(replace(page, refused={*range(len(page.lines))} - own, flagged=own))
    by_rule = plain_rule(task.history[-1], task.line)
    return EditOutcome(page.language, task.new, alone.new if alone else None, by_rule, first_offer)


def plain_rule(last: Edit, line: str) -> Lines | None:
    """The baseline: repeat the last edit's replacements of tokens, wherever they fit."""
    changed = line
    for hunk in hunks_of(last) if len(last.new) == 1 else ():
        if hunk.kind in ("replace", "rename"):
            old = WHOLE.format(re.escape(hunk.source.text(hunk.start, hunk.stop)))
            changed = hunk.text.join(re.split(old, changed))
    return None if changed == line else (changed,)


def score(outcomes: Sequence[EditOutcome]) -> Figures:
    changed = [one for one in outcomes if one.new is not None]
    stayed = [one for one in outcomes if one.new is None]
    firsts = [one.first_offer for one in changed if one.first_offer]
    return {
        "tasks": len(outcomes),
        "exact": proportion([one.offered == one.new for one in changed]),
        "touched": proportion([one.offered is not None for one in stayed]),
        "plain_rule_exact": proportion([one.by_plain_rule == one.new for one in changed]),
        "plain_rule_touched": proportion([one.by_plain_rule is not None for one in stayed]),
        "first_offers": {
            kind: proportion([first == kind for first in firsts]) for kind in FIRST_OFFERS
        },
    }


def gain(before: Sequence[EditOutcome], after: Sequence[EditOutcome]) -> Estimate:
    """How much the share of lines rose that were rightly changed or rightly left."""
    return paired_gain(*([one.offered == one.new for one in side] for side in (before, after)))
