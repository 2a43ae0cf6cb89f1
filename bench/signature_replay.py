"""Replays a commit's change to a signature, with only its file open, and follows the offers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import PurePath

from midspan.bench.estimates import Figures, proportion
from midspan.core.completion import Completer, Trigger
from midspan.core.edits.asking import Author, edit_requests
from midspan.core.edits.edit_history import EditHistory
from midspan.core.edits.line_changes import LineChange, is_by_hand
from midspan.core.edits.page import MAX_FURTHER_FILES, Page
from midspan.core.edits.words import Rewritten, words_in
from midspan.core.languages import language_of
from midspan.core.project.indexer import distance
from midspan.core.project.store import family_of
from midspan.engine.training.signature_tasks import SignatureTask, calls_of

MAX_REFUSALS = 3
"""In a row. The user then gives up."""
FEW_CALLS = 10
"""One function with hundreds of calls can decide the other figures."""


@dataclass
class CallOutcome:
    spans_lines: bool
    is_in_closed_file: bool
    is_reached: bool = False
    is_exact: bool = False


class Replay:
    """The user takes the commit's edits, corrects a wrong one at a call, and refuses the rest."""

    def __init__(self, task: SignatureTask) -> None:
        self._task, self._history = task, EditHistory()
        self._saved, self._paths_with = cache(task.page), cache(task.paths_with)
        self._open = {task.path: self._saved(task.path)}
        self.calls = {
            (path, at): CallOutcome(
                len(calls_of(task.name, self._saved(path))[at].rows) > 1, path != task.path
            )
            for path, at in task.mended
        }

    def run(self, completer: Completer, eagerness: float) -> list[CallOutcome]:
        task, patience = self._task, MAX_REFUSALS
        self._make(self._open[task.path], task.edit)
        while patience and not all(one.is_reached for one in self.calls.values()):
            edits = [edit for _, edit in self._history.edits(bool)]
            pages = [*self._open.values()][::-1]
            pages[0].others_with = self._others_with
            asked = edit_requests(edits, pages, Trigger.AUTOMATIC, eagerness, [Author.RULES], True)
            answers = ((read, completer.complete(request).rewrite) for request, read in asked)
            if not (offer := next((read(one) for read, one in answers if one), None)):
                break
            (page, line, site, _), new = offer
            if self._take(page, Rewritten(line, site.old, new)):
                patience = MAX_REFUSALS
            else:
                page.refused = {*page.refused, line}
                patience -= 1
        return list(self.calls.values())

    def _take(self, page: Page, offer: Rewritten) -> bool:
        for at, call in enumerate(calls_of(self._task.name, page)):
            outcome = self.calls.get((page.path, at))
            if outcome and offer.line in call.rows and not outcome.is_reached:
                right = call.with_text(self._task.mended[page.path, at])
                offered, wanted = (words_in(_with(page, one)) for one in (offer, right))
                outcome.is_reached, outcome.is_exact = True, _bare(offered) == _bare(wanted)
                self._make(page, offer if outcome.is_exact else right)
                return True
        if is_made := self._task.has_made(page.path, offer):
            self._make(page, offer)
        return is_made

    def _make(self, page: Page, edit: Rewritten) -> None:
        whole = LineChange(*edit, tuple(page.lines[: edit.line][-3:]))
        parts = list(whole.parts())
        self._history.record(page.path, parts, is_by_hand(parts))
        self._history.record(page.path, [], True)
        self._open.pop(page.path, None)
        refused = set(map(whole.moved, page.refused))
        self._open[page.path] = replace(
            page, lines=_with(page, edit), cursor=edit.line, refused=refused
        )

    def _others_with(self, name: str) -> Iterator[Page]:
        """Git's search stands in for the index, which would have to be built for each commit."""
        own = [*self._open.values()][-1]
        closed, family = self._paths_with(name) - {*self._open}, family_of(own.language)
        paths = [one for one in closed if family_of(language_of(PurePath(one))) == family]
        return map(self._saved, sorted(paths, key=partial(distance, own.path))[:MAX_FURTHER_FILES])


def score(signatures: Sequence[Sequence[CallOutcome]]) -> dict[str, Figures]:
    calls = [one for some in signatures for one in some]
    groups = {
        "all": calls,
        "of several lines": [one for one in calls if one.spans_lines],
        "in closed files": [one for one in calls if one.is_in_closed_file],
        "of functions with few": [
            one for some in signatures if len(some) <= FEW_CALLS for one in some
        ],
    }
    return {
        name: {
            "calls": len(some),
            "reached": proportion([one.is_reached for one in some]),
            "exact": proportion([one.is_exact for one in some]),
        }
        for name, some in groups.items()
        if some
    }


def _with(page: Page, edit: Rewritten) -> list[str]:
    return [*page.lines[: edit.line], *edit.new, *page.lines[edit.line + len(edit.old) :]]


def _bare(words: list[str]) -> str:
    """Layout does not count, and so nor does a trailing comma."""
    return " ".join(words).replace(", )", ")")
