"""Commits that add, remove or move a function's parameters, and the calls that they mend."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from pathlib import PurePath

from midspan.core.edits.lists import Listed, lists_named
from midspan.core.edits.page import Page
from midspan.core.edits.parameters import names_of, parameters_of, with_new_names
from midspan.core.edits.uses import CONSTRUCTORS, Target
from midspan.core.edits.words import Rewritten, lines_of, words_in
from midspan.core.languages import language_of
from midspan.engine.training.edit_runs import FILE_HEADER, NEW_PATH
from midspan.engine.training.git_directory import GitDirectory

MAX_PATCH_CHARACTERS = 200_000
LISTS = re.compile(r"(?=(\.?)\b(\w+)(?:<[^()]*>)?\(((?:[^()]|\([^()]*\))*+)\))")
"""The dot, the name and the items of `.send(a, f(b))`, and of each list within it."""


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
    edit: Rewritten
    """The signature's alone, in the parent commit."""
    mended: dict[tuple[str, int], str]
    """What the commit put between the brackets, by file and by index among its calls."""

    def paths_with(self, name: str) -> set[str]:
        return set(filter(self.is_usable, self.git.paths_with(f"{self.commit}^", name)))

    def has_made(self, path: str, edit: Rewritten) -> bool:
        """Whether the commit's version of the file has the new lines, and lacks the old."""
        if path not in self.paths or edit.old == edit.new:
            return False
        final, new = set(_page(self.git, self.commit, path).lines), set(edit.new)
        return final >= new and final.isdisjoint(set(edit.old) - new)

    def page(self, path: str) -> Page:
        return _page(self.git, f"{self.commit}^", path)


def calls_of(name: str, page: Page) -> list[Listed]:
    return [one for one in lists_named(page.scopes, name) if one.is_call]


def signature_tasks(
    git: GitDirectory, commit: str, patch: str, is_usable: Callable[[str], bool]
) -> Iterator[SignatureTask]:
    """Parsing every file would take minutes, so the patch's text picks the names to look at."""
    parts = FILE_HEADER.split(patch)[1:] if len(patch) <= MAX_PATCH_CHARACTERS else []
    paths = ((NEW_PATH.search(part), part) for part in parts)
    patches = {path[1]: part for path, part in paths if path and is_usable(path[1])}
    changed = {path: _changed_lists(part) for path, part in patches.items()}
    counts = Counter(name for lists in changed.values() for _, name, _ in lists)

    @cache
    def versions(path: str) -> list[Page]:
        return [_page(git, one, path) for one in (f"{commit}^", commit)]

    for path, lists in changed.items():
        names = {name for dot, name, _ in lists if not dot}
        for name in sorted(one for one in names if counts[one] > 1 or one in CONSTRUCTORS):
            for old, new in _changed_signatures(name, versions(path)):
                called = Target.of(versions(path)[0], old).name
                mended = {
                    (other, at): call.text
                    for other in patches
                    if counts[called] and called in patches[other]
                    for at, _, call in _paired(*(calls_of(called, one) for one in versions(other)))
                }
                if mended:
                    edit = old.with_text(new.text)
                    yield SignatureTask(
                        git, is_usable, commit, [*patches], path, called, edit, mended
                    )
                    counts[called] = 0  # A prototype or an override would repeat the task.


def _changed_signatures(name: str, versions: list[Page]) -> Iterator[tuple[Listed, Listed]]:
    lists = (lists_named(page.scopes, name) for page in versions)
    for _, old, new in _paired(*([one for one in side if not one.is_call] for side in lists)):
        parameters = parameters_of(new)
        if names_of(with_new_names(parameters_of(old), parameters)) != names_of(parameters):
            yield old, new


def _changed_lists(patch: str) -> set[tuple[str, str, str]]:
    old, new = (re.sub(rf"(?m)^(\{sign}.*\n|.)", "", patch) for sign in "+-")
    return {*LISTS.findall(old)} - {*LISTS.findall(new)}


def _paired(olds: list[Listed], news: list[Listed]) -> Iterator[tuple[int, Listed, Listed]]:
    """Those that changed, where it is clear which became which. Each has its old index."""
    before, after = ([tuple(words_in(one.items)) for one in side] for side in (olds, news))
    for tag, i, j, k, m in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if tag == "replace" and j - i == m - k:
            yield from zip(range(i, j), olds[i:j], news[k:m], strict=True)


def _page(git: GitDirectory, commit: str, path: str) -> Page:
    lines = lines_of(git.read(commit, path).decode(errors="replace"))
    return Page(lines, 0, language_of(PurePath(path)), path)
