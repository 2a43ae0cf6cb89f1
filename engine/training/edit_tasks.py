"""Next-edit tasks from commits: a line that followed from a run of edits, or one that stayed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from random import Random

from rapidfuzz.distance import Indel

from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.page import Page
from midspan.core.edits.question import Edit, Lines
from midspan.core.edits.words import lines_of, shared_length
from midspan.core.errors import MidspanError
from midspan.core.languages import language_of
from midspan.core.privacy import Privacy
from midspan.engine.training.edit_runs import DEFAULT_COMMITS, EditRun, edit_runs
from midspan.engine.training.git_directory import GitDirectory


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

    def is_part_of_commit(self, change: LineChange) -> bool:
        lines, made = self.page.lines, change.made_in(self.page.lines)
        gain = Indel.distance(lines, self.final) - Indel.distance(made, self.final)
        return gain == Indel.distance(lines, made)


@dataclass(frozen=True)
class EditTask:
    git: GitDirectory
    commit: str
    path: str
    history: tuple[Edit, ...]
    line: str
    above: Lines
    new: Lines | None
    """None if the line stayed."""

    def scene(self) -> Scene:
        versions = (page_at(self.git, one, self.path) for one in (f"{self.commit}^", self.commit))
        lines, final = ([line.rstrip() for line in page.lines] for page in versions)
        cursor, start, is_exact = 0, 0, True
        for edit in self.history:
            at = _place_of(edit.old, edit.above, lines, start)
            is_exact &= at is not None and tuple(lines[at - len(edit.above) : at]) == edit.above
            if at is not None:
                lines[at : at + 1], cursor, start = edit.new, at, at + max(0, len(edit.new) - 1)
        page = Page(lines, cursor, language_of(PurePath(self.path)), self.path)
        line = _place_of(self.line, self.above, lines, 0 if self.new is None else start)
        return Scene(page, line, final, is_exact)


def repositories_in(folder: Path) -> list[Path]:
    """`folder` is a git repository, or holds some."""
    folder = folder.absolute()
    if _is_repository(folder):
        return [folder]
    if found := [*filter(_is_repository, sorted(folder.iterdir()) if folder.is_dir() else ())]:
        return found
    raise MidspanError(f"{folder} is not a git repository's top folder, and holds none")


def public_runs(
    repositories: Iterable[Path], commits: int = DEFAULT_COMMITS
) -> tuple[list[tuple[GitDirectory, EditRun]], int]:
    """The runs of edits outside private files, and how many others were left out."""
    runs, private_count = [], 0
    for folder in repositories:
        git, privacy = GitDirectory(folder), Privacy([folder])
        for run in edit_runs(folder, commits=commits):
            if privacy.why_private(folder / run.path):
                private_count += 1
            else:
                runs.append((git, run))
    return runs, private_count


def line_tasks(
    runs: Iterable[tuple[GitDirectory, EditRun]], count: int, seed: int
) -> list[EditTask]:
    """Half are lines that changed, and half lines that stayed. A run gives one of each at most."""
    random, changed, stayed = Random(seed), [], []
    for git, run in runs:
        edits = tuple(Edit(one.old, tuple(one.new), tuple(one.above)) for one in run.edits)
        places = [at for at, edit in enumerate(run.edits) if edit.follows]
        at = random.choice(places) if places else len(edits)
        about = git, run.commit, run.path, edits[:at]
        if places:
            changed.append(EditTask(*about, edits[at].old, edits[at].above, edits[at].new))
        stayed += [EditTask(*about, one.old, tuple(one.above), None) for one in run.stayed[:1]]
    half = min(count // 2, len(changed), len(stayed))
    tasks = random.sample(changed, half) + random.sample(stayed, half)
    random.shuffle(tasks)
    return tasks


def page_at(git: GitDirectory, commit: str, path: str) -> Page:
    lines = lines_of(git.read(commit, path).decode(errors="replace"))
    return Page(lines, 0, language_of(PurePath(path)), path)


def _is_repository(folder: Path) -> bool:
    return (folder / ".git").exists() or (folder / "objects").is_dir()


def _place_of(line: str, above: Lines, lines: Sequence[str], start: int) -> int | None:
    """The index of `line` from `start` on, where most of `above` stands over it."""

    def fit(at: int) -> int:
        return shared_length(lines[max(0, at - len(above)) : at][::-1], above[::-1])

    return max((at for at in range(start, len(lines)) if lines[at] == line), key=fit, default=None)
