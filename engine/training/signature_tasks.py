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
from midspan.core.edits.signatures import SignatureChange
from midspan.core.edits.uses import CONSTRUCTORS, Definition
from midspan.core.edits.words import Rewritten, lines_of, words_in
from midspan.core.languages import language_of
from midspan.engine.training.edit_runs import FILE_HEADER, NEW_PATH
from midspan.engine.training.git_directory import GitDirectory

MAX_PATCH_CHARACTERS = 200_000
LISTS = re.compile(r"(?=(\.?)\b(\w+)(?:<[^()]*>)?\(((?:[^()]|\([^()]*\))*+)\))")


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
        final = {*_page(self.git, self.commit, path).lines} if path in self.paths else set()
        return (
            edit.old != edit.new
            and final >= {*edit.new}
            and final.isdisjoint({*edit.old} - {*edit.new})
        )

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
        names = {
            name for dot, name, _ in lists if (counts[name] > 1 or name in CONSTRUCTORS) > bool(dot)
        }
        pages = versions(path) if names else []
        for name in sorted(names):
            sides = ([d for d in lists_named(p.scopes, name) if not d.is_call] for p in pages)
            for old, new in (pair[1:] for pair in _paired(*sides)):
                definition = Definition.at(pages[0], pages[0].scopes.word_at(*old.name_at))
                called = definition.name
                if not (counts[called] and SignatureChange(definition, old, new, (), ()).is_real):
                    continue
                mended = {
                    (other, at): call.text
                    for other in patches
                    if called in patches[other]
                    for at, _, call in _paired(*(calls_of(called, p) for p in versions(other)))
                }
                if mended:
                    yield SignatureTask(
                        git,
                        is_usable,
                        commit,
                        [*patches],
                        path,
                        called,
                        old.with_text(new.text),
                        mended,
                    )
                    counts[called] = 0  # A prototype or an override would repeat the task.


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
