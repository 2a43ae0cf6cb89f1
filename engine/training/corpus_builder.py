"""Builds the corpus that a manifest describes: text to train on, edits, and held-out trees."""

import json
import lzma
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

from midspan.core.completion import Progress
from midspan.core.errors import MidspanError
from midspan.engine.training.corpus_selection import (
    BenchmarkLines,
    Selection,
    candidate_files,
    select,
)
from midspan.engine.training.documents import (
    HELD_OUT_TREES,
    TRAINING_EDITS,
    TRAINING_TEXT,
    Document,
)
from midspan.engine.training.edit_runs import EditRun, edit_runs
from midspan.engine.training.git_directory import GitDirectory
from midspan.engine.training.repositories import Repository, Role

HELD_OUT_EDITS = "held-out-edits.jsonl.xz"
MAX_RUNS_PER_REPOSITORY = 500


@dataclass(frozen=True)
class CorpusReport:
    selection: Selection
    training_runs: int
    held_out_runs: int


@dataclass(frozen=True)
class CorpusBuilder:
    output: Path
    mirrors: Path
    """Holds a git directory for each repository, named OWNER+NAME. What it lacks is fetched."""
    benchmarks: BenchmarkLines
    progress: Progress
    host: str = "https://github.com"

    def build(self, repositories: Sequence[Repository], megabytes: float) -> CorpusReport:
        training = [each for each in repositories if each.role is Role.TRAIN]
        held_out = [each for each in repositories if each.role is not Role.TRAIN]
        self.output.mkdir(parents=True, exist_ok=True)
        self._check_no_other_trees(held_out)
        self._fetch_missing(repositories)
        selection = self._select(training, held_out, megabytes)
        for repository in self._each("Checking out", held_out):
            self._git(repository).check_out(repository.commit, self._tree(repository))
        self.progress("Compressing", None)
        write_records(self.output / TRAINING_TEXT, map(Document._asdict, selection.files))
        return CorpusReport(
            selection,
            write_records(self.output / TRAINING_EDITS, self._edit_records(training)),
            write_records(self.output / HELD_OUT_EDITS, self._edit_records(held_out)),
        )

    def _check_no_other_trees(self, held_out: Sequence[Repository]) -> None:
        """A tree left by an earlier manifest would look held out, though it may be trained on."""
        trees = {tree for tree in self.output.glob(f"{HELD_OUT_TREES}/*/[!.]*") if tree.is_dir()}
        if others := sorted(trees - set(map(self._tree, held_out))):
            raise MidspanError(
                f"the manifest does not hold out {', '.join(map(str, others))}; move that away"
            )

    def _fetch_missing(self, repositories: Sequence[Repository]) -> None:
        """Tries them all before it fails, so that one run names every repository that is gone."""
        missing = [each for each in repositories if not self._git(each).has(each.commit)]
        failures = []
        for repository in self._each("Fetching", missing):
            try:
                self._git(repository).fetch(f"{self.host}/{repository.name}", repository.commit)
            except MidspanError as error:
                failures.append((repository.name, error))
        if failures:
            names = ", ".join(name for name, _ in failures)
            raise MidspanError(f"cannot fetch {names}. For the first, {failures[0][1]}")

    def _select(
        self, training: Sequence[Repository], held_out: Sequence[Repository], megabytes: float
    ) -> Selection:
        candidates, reserved = (
            [
                file
                for repository in self._each("Reading files", repositories)
                for file in candidate_files(repository, self._git(repository))
            ]
            for repositories in (training, held_out)
        )
        selection = select(candidates, megabytes * 1e6, reserved, self.benchmarks)
        if not selection.files:
            raise MidspanError("the `train` repositories hold no file to learn from")
        return selection

    def _edit_records(self, repositories: Sequence[Repository]) -> Iterator[dict[str, object]]:
        for repository in self._each("Reading commits", repositories):
            runs = edit_runs(self.mirrors / repository.folder_name, repository.commit)
            clean_runs = (run for run in runs if not self._is_contaminated(run))
            for run in islice(clean_runs, MAX_RUNS_PER_REPOSITORY):
                yield {"repo": repository.name, **asdict(run)}

    def _is_contaminated(self, run: EditRun) -> bool:
        passages = [[*edit.above, *edit.new] for edit in run.edits]
        passages += [[*edit.above, edit.old] for edit in run.edits]
        passages += [[*line.above, line.old] for line in run.stayed]
        return any(self.benchmarks.occur_in("\n".join(lines)) for lines in passages)

    def _each(self, step: str, repositories: Sequence[Repository]) -> Iterator[Repository]:
        for done, repository in enumerate(repositories):
            self.progress(step, done / len(repositories))
            yield repository

    def _tree(self, repository: Repository) -> Path:
        return self.output / HELD_OUT_TREES / repository.role / repository.folder_name

    def _git(self, repository: Repository) -> GitDirectory:
        return GitDirectory(self.mirrors / repository.folder_name)


def write_records(path: Path, records: Iterable[dict[str, object]]) -> int:
    """Returns how many there were. The file appears only once it is whole."""
    partial, count = path.with_name(f".{path.name}.partial"), 0
    with lzma.open(partial, "wt", encoding="utf-8", newline="\n") as file:
        for record in records:
            file.write(json.dumps(record) + "\n")
            count += 1
    partial.replace(path)
    return count
