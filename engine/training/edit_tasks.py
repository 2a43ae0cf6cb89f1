"""Next-edit tasks from commits: a line that followed from a run of edits, or one that stayed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from random import Random

from rapidfuzz.distance import Indel

from midspan.core.edits.page import Page
from midspan.core.edits.question import Edit, Lines
from midspan.core.edits.words import lines_of, shared_length
from midspan.core.errors import MidspanError
from midspan.core.languages import language_of
from midspan.core.privacy import Privacy
from midspan.engine.training.cleaning import is_own_source
from midspan.engine.training.edit_runs import (
    CONTEXT_LINES,
    DEFAULT_COMMITS,
    PATHSPECS,
    EditRun,
    edit_runs,
)
from midspan.engine.training.git_directory import GitDirectory
from midspan.engine.training.signature_tasks import SignatureTask, signature_tasks


@dataclass(frozen=True)
class EditTask:
    commit: str
    path: str
    history: tuple[Edit, ...]
    line: str
    above: Lines
    new: Lines | None
    """None if the line stayed."""


@dataclass(frozen=True)
class Scene:
    """A task's file after its history, with the cursor on the last edit."""

    page: Page
    line: int | None
    """The task's."""
    final: list[str]
    """The file after the whole commit."""
    is_exact: bool
    """Whether each edit was found below the very lines that the commit has there."""

    def is_part_of_commit(self, line: int, new: Lines) -> bool:
        lines = self.page.lines
        made = [*lines[:line], *new, *lines[line + 1 :]]
        gain = Indel.distance(lines, self.final) - Indel.distance(made, self.final)
        return gain == Indel.distance(lines, made)


class Histories:
    """A git repository, or a folder of them."""

    def __init__(self, folder: Path) -> None:
        folder = folder.absolute()
        inner = sorted(folder.iterdir()) if folder.is_dir() else []
        self._folders = [folder] if _is_repository(folder) else [*filter(_is_repository, inner)]
        if not self._folders:
            raise MidspanError(f"{folder} is not a git repository's top folder, and holds none")
        self._holders: dict[str, Path] = {}
        self.private_runs = 0

    def runs(self) -> Iterator[EditRun]:
        for folder in self._folders:
            privacy = Privacy([folder])
            for run in edit_runs(folder):
                if privacy.why_private(folder / run.path):
                    self.private_runs += 1
                else:
                    self._holders[run.commit] = folder
                    yield run

    def signatures(self) -> Iterator[SignatureTask]:
        for folder in self._folders:
            git, privacy = GitDirectory(folder), Privacy([folder])
            for commit, patch in git.patches("HEAD", DEFAULT_COMMITS, PATHSPECS, CONTEXT_LINES):
                yield from signature_tasks(git, commit, patch, partial(_is_public, privacy, folder))

    def scene(self, task: EditTask) -> Scene:
        git = GitDirectory(self._holders[task.commit])
        texts = (git.read(commit, task.path) for commit in (f"{task.commit}^", task.commit))
        lines, final = ([*map(str.rstrip, lines_of(one.decode(errors="replace")))] for one in texts)
        cursor, start, is_exact = 0, 0, True
        for edit in task.history:
            at = _place_of(edit.old, edit.above, lines, start)
            is_exact &= at is not None and tuple(lines[at - len(edit.above) : at]) == edit.above
            if at is not None:
                lines[at : at + 1], cursor, start = edit.new, at, at + max(0, len(edit.new) - 1)
        page = Page(lines, cursor, language_of(PurePath(task.path)), task.path)
        line = _place_of(task.line, task.above, lines, 0 if task.new is None else start)
        return Scene(page, line, final, is_exact)


def line_tasks(runs: Iterable[EditRun], count: int, seed: int) -> list[EditTask]:
    """As many of one kind as of the other. A run gives at most one of each."""
    random, changed, stayed = Random(seed), [], []
    for run in runs:
        edits = tuple(Edit(one.old, tuple(one.new), tuple(one.above)) for one in run.edits)
        places = [at for at, edit in enumerate(run.edits) if edit.follows]
        at = random.choice(places) if places else len(edits)
        about = run.commit, run.path, edits[:at]
        if places:
            changed.append(EditTask(*about, edits[at].old, edits[at].above, edits[at].new))
        stayed += [EditTask(*about, one.old, tuple(one.above), None) for one in run.stayed[:1]]
    half = min(count // 2, len(changed), len(stayed))
    tasks = random.sample(changed, half) + random.sample(stayed, half)
    random.shuffle(tasks)
    return tasks


def _is_public(privacy: Privacy, folder: Path, path: str) -> bool:
    return is_own_source(path) and not privacy.why_private(folder / path)


def _is_repository(folder: Path) -> bool:
    return (folder / ".git").exists() or (folder / "objects").is_dir()


def _place_of(line: str, above: Lines, lines: Sequence[str], start: int) -> int | None:
    """The first from `start` on that stands below as much of `above` as any."""

    def fit(at: int) -> int:
        return shared_length(lines[max(0, at - len(above)) : at][::-1], above[::-1])

    return max((at for at in range(start, len(lines)) if lines[at] == line), key=fit, default=None)
