"""A manifest of repositories, and the corpus built from it: training text, and held-out trees."""

import json
import lzma
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from midspan.core.completion import Progress
from midspan.core.errors import MidspanError
from midspan.engine.training.corpus_selection import (
    BenchmarkLines,
    Selection,
    candidate_files,
    select,
)
from midspan.engine.training.documents import HELD_OUT_TREES, TRAINING_TEXT, Document
from midspan.engine.training.git_directory import GitDirectory

MANIFEST = Path(__file__).parents[1] / "data" / "corpus.tsv"
COLUMNS = ("repository", "commit", "licence", "role")
PERMISSIVE_LICENCES = ("Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "ISC", "MIT", "Unlicense")


class Role(StrEnum):
    TRAIN = "train"
    CALIBRATION = "calibration"
    TEST = "test"


@dataclass(frozen=True)
class Repository:
    name: str
    """OWNER/NAME on GitHub."""
    commit: str
    licence: str
    role: Role

    @property
    def folder_name(self) -> str:
        return self.name.replace("/", "+")


def read_manifest(path: Path = MANIFEST) -> list[Repository]:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    if not lines or tuple(lines[0].split()) != COLUMNS:
        raise MidspanError(f"{path} must start with the line: {' '.join(COLUMNS)}")
    repositories = [
        parse_row(line, f"{path}, line {number}")
        for number, line in enumerate(lines[1:], start=2)
        if line.strip()
    ]
    names = [each.name.lower() for each in repositories]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise MidspanError(f"{path} names {repeated[0]} more than once")
    if not any(each.role is Role.TRAIN for each in repositories):
        raise MidspanError(f"{path} names no repository with the role `train`")
    return repositories


def parse_row(line: str, place: str) -> Repository:
    fields = line.split()
    if len(fields) != len(COLUMNS):
        raise MidspanError(f"{place}: expected {', '.join(COLUMNS)}")
    name, commit, licence, role = fields
    if not re.fullmatch(r"[A-Za-z0-9][\w-]*/[\w.-]+", name):
        raise MidspanError(f"{place}: {name} is not like OWNER/NAME")
    if not re.fullmatch(r"[0-9a-f]{40}", commit):
        raise MidspanError(f"{place}: {commit} is not a whole commit id, of 40 digits")
    if licence not in PERMISSIVE_LICENCES:
        raise MidspanError(f"{place}: the licence must be one of {', '.join(PERMISSIVE_LICENCES)}")
    if role not in list(Role):
        raise MidspanError(f"{place}: the role must be one of {', '.join(Role)}")
    return Repository(name, commit, licence, Role(role))


@dataclass(frozen=True)
class CorpusBuilder:
    output: Path
    mirrors: Path
    """Holds a git directory for each repository, named OWNER+NAME. What it lacks is fetched."""
    benchmarks: BenchmarkLines
    progress: Progress
    host: str = "https://github.com"

    def build(self, repositories: Sequence[Repository], megabytes: float) -> Selection:
        training = [each for each in repositories if each.role is Role.TRAIN]
        held_out = [each for each in repositories if each.role is not Role.TRAIN]
        self.output.mkdir(parents=True, exist_ok=True)
        self._check_no_other_trees(held_out)
        self._fetch_missing(repositories)
        candidates, reserved = self._files(training), self._files(held_out)
        selection = select(candidates, megabytes * 1e6, reserved, self.benchmarks)
        if not selection.files:
            raise MidspanError("the `train` repositories hold no file to learn from")
        (self.output / HELD_OUT_TREES).mkdir(exist_ok=True)  # Even empty, it marks a corpus.
        for repository in self._each("Checking out", held_out):
            self._git(repository).check_out(repository.commit, self._tree(repository))
        self.progress("Compressing", None)
        partial = self.output / f".{TRAINING_TEXT}.partial"
        with lzma.open(partial, "wt", encoding="utf-8", newline="\n") as file:
            file.writelines(json.dumps(document._asdict()) + "\n" for document in selection.files)
        partial.replace(self.output / TRAINING_TEXT)
        return selection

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

    def _files(self, repositories: Sequence[Repository]) -> list[Document]:
        files = []
        for each in self._each("Reading files", repositories):
            files += candidate_files(each.name, each.commit, self._git(each))
        return files

    def _each(self, step: str, repositories: Sequence[Repository]) -> Iterator[Repository]:
        for done, repository in enumerate(repositories):
            self.progress(step, done / len(repositories))
            yield repository

    def _tree(self, repository: Repository) -> Path:
        return self.output / HELD_OUT_TREES / repository.role / repository.folder_name

    def _git(self, repository: Repository) -> GitDirectory:
        return GitDirectory(self.mirrors / repository.folder_name)
