"""Finds commits that change a function's parameters, and replays each with only its file open."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cache, partial
from pathlib import Path, PurePath

from midspan.core.completion import Completer, Trigger
from midspan.core.edits.edit_history import EditHistory
from midspan.core.edits.line_changes import LINES_ABOVE, LineChange, is_by_hand
from midspan.core.edits.lists import Listed, calls_of, signatures_of
from midspan.core.edits.page import MAX_FURTHER_FILES, Page
from midspan.core.edits.parameters import names_of, parameters_of, with_new_names
from midspan.core.edits.search import Author, edit_requests, first_edit
from midspan.core.edits.uses import CONSTRUCTORS, Target
from midspan.core.edits.words import words_in
from midspan.core.estimates import Figures, proportion
from midspan.core.languages import language_of
from midspan.core.privacy import Privacy
from midspan.core.project.indexer import distance
from midspan.core.project.store import family_of
from midspan.core.scopes import Scopes
from midspan.engine.training.cleaning import is_own_source
from midspan.engine.training.edit_runs import DEFAULT_COMMITS, PATHSPECS, file_patches
from midspan.engine.training.edit_tasks import page_at
from midspan.engine.training.git_directory import GitDirectory

MAX_PATCH_CHARACTERS = 200_000
LISTS = re.compile(r"(?=(\.?)\b(\w+)(?:<[^()]*>)?\(((?:[^()]|\([^()]*\))*+)\))")
"""The dot, the name and the items of `.send(a, f(b))`, and of each list within it."""
MAX_REFUSALS = 3
"""In a row. The user then gives up."""


@dataclass(frozen=True)
class SignatureTask:
    git: GitDirectory
    is_usable: Callable[[str], bool]
    commit: str
    paths: Collection[str]
    """Those that the commit modifies."""
    path: str
    name: str
    """As calls write it."""
    edit: LineChange
    """The signature's alone, in the parent commit."""
    mended: dict[tuple[str, int], str]
    """What the commit put between the brackets, by file and by index among its calls."""


def signature_tasks(repositories: Iterable[Path]) -> Iterator[SignatureTask]:
    for folder in repositories:
        git, is_usable = GitDirectory(folder), partial(_is_public, Privacy([folder]), folder)
        for commit, patch in git.patches("HEAD", DEFAULT_COMMITS, PATHSPECS):
            if len(patch) <= MAX_PATCH_CHARACTERS:
                yield from _tasks_in(git, commit, patch, is_usable)


def _is_public(privacy: Privacy, folder: Path, path: str) -> bool:
    return bool(path) and is_own_source(path) and not privacy.why_private(folder / path)


def _tasks_in(
    git: GitDirectory, commit: str, patch: str, is_usable: Callable[[str], bool]
) -> Iterator[SignatureTask]:
    """Parsing every file would take minutes, so the patch's text picks the names to look at."""
    patches = {path: part for path, part in file_patches(patch) if is_usable(path)}
    changed = {path: _changed_lists(part) for path, part in patches.items()}
    counts = Counter(name for lists in changed.values() for _, name, _ in lists)
    versions = cache(lambda path: [page_at(git, one, path) for one in (f"{commit}^", commit)])
    for path, lists in changed.items():
        names = {name for dot, name, _ in lists if not dot}
        for name in sorted(one for one in names if counts[one] > 1 or one in CONSTRUCTORS):
            for _, old, new in _changed(signatures_of, name, versions(path)):
                parameters = parameters_of(new)
                if names_of(with_new_names(parameters_of(old), parameters)) == names_of(parameters):
                    continue
                called = Target.at(versions(path)[0], old.word).name
                mended = {
                    (other, at): call.text
                    for other in patches
                    if counts[called] and called in patches[other]
                    for at, _, call in _changed(calls_of, called, versions(other))
                }
                if mended:
                    edit, paths = old.with_text(new.text), [*patches]
                    yield SignatureTask(git, is_usable, commit, paths, path, called, edit, mended)
                    counts[called] = 0  # A prototype or an override would repeat the task.


def _changed_lists(patch: str) -> set[tuple[str, str, str]]:
    old, new = (re.sub(rf"(?m)^(\{sign}.*\n|.)", "", patch) for sign in "+-")
    return {*LISTS.findall(old)} - {*LISTS.findall(new)}


def _changed(
    find: Callable[[Scopes, str], list[Listed]], name: str, versions: list[Page]
) -> Iterator[tuple[int, Listed, Listed]]:
    """The lists that changed, where it is clear which became which. Each has its old index."""
    olds, news = (find(page.scopes, name) for page in versions)
    before, after = ([tuple(words_in(one.items)) for one in side] for side in (olds, news))
    for tag, i, j, k, m in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if tag == "replace" and j - i == m - k:
            yield from zip(range(i, j), olds[i:j], news[k:m], strict=True)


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
        self._saved = cache(partial(page_at, task.git, f"{task.commit}^"))
        self._paths_with = cache(partial(task.git.paths_with, f"{task.commit}^"))
        self._open = {task.path: self._saved(task.path)}
        self._calls = {}
        for path, at in task.mended:
            call = calls_of(self._saved(path).scopes, task.name)[at]
            self._calls[path, at] = CallOutcome(len(call.rows) > 1, path != task.path)

    def run(self, completer: Completer, eagerness: float) -> list[CallOutcome]:
        task, patience = self._task, MAX_REFUSALS
        self._make(self._open[task.path], task.edit)
        while patience and not all(one.is_reached for one in self._calls.values()):
            edits = [edit for _, edit in self._history.edits(bool)]
            pages = [*self._open.values()][::-1]
            pages[0].others_with = self._others_with
            asked = edit_requests(edits, pages, Trigger.AUTOMATIC, eagerness, [Author.RULES], True)
            if not (edit := first_edit(completer, asked)):
                break
            page, offer, *_ = edit[0]
            if self._take(page, offer):
                patience = MAX_REFUSALS
            else:
                page.refused = {*page.refused, offer.start}
                patience -= 1
        return list(self._calls.values())

    def _take(self, page: Page, offer: LineChange) -> bool:
        task = self._task
        for at, call in enumerate(calls_of(page.scopes, task.name)):
            outcome = self._calls.get((page.path, at))
            if outcome and offer.start in call.rows and not outcome.is_reached:
                right = call.with_text(task.mended[page.path, at])
                offered, wanted = (_bare(one.made_in(page.lines)) for one in (offer, right))
                outcome.is_reached, outcome.is_exact = True, offered == wanted
                self._make(page, offer if outcome.is_exact else right)
                return True
        if page.path not in task.paths or offer.old == offer.new:
            return False
        final, new = set(page_at(task.git, task.commit, page.path).lines), set(offer.new)
        if is_in_commit := final >= new and final.isdisjoint(set(offer.old) - new):
            self._make(page, offer)
        return is_in_commit

    def _make(self, page: Page, change: LineChange) -> None:
        above = tuple(page.lines[: change.start][-LINES_ABOVE:])
        parts = list(change._replace(above=above).parts())
        self._history.record(page.path, parts, is_by_hand(parts))
        self._history.record(page.path, [], True)
        self._open.pop(page.path, None)
        lines, refused = change.made_in(page.lines), set(map(change.moved, page.refused))
        self._open[page.path] = replace(page, lines=lines, cursor=change.start, refused=refused)

    def _others_with(self, name: str) -> Iterator[Page]:
        """Git's search stands in for the index, which would have to be built for each commit."""
        own = [*self._open.values()][-1]
        closed = set(filter(self._task.is_usable, self._paths_with(name))) - {*self._open}
        family = family_of(own.language)
        paths = [one for one in closed if family_of(language_of(PurePath(one))) == family]
        return map(self._saved, sorted(paths, key=partial(distance, own.path))[:MAX_FURTHER_FILES])


def score(calls: Sequence[CallOutcome]) -> dict[str, Figures]:
    groups = {
        "all": calls,
        "of several lines": [one for one in calls if one.spans_lines],
        "in closed files": [one for one in calls if one.is_in_closed_file],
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


def _bare(lines: list[str]) -> str:
    """Layout does not count, and so nor does a trailing comma."""
    return " ".join(words_in(lines)).replace(", )", ")")
