"""The text to learn from: source files, and the corpus files that `midspan corpus` writes."""

import hashlib
import json
import lzma
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import NamedTuple

from midspan.core.errors import MidspanError
from midspan.core.languages import language_of
from midspan.core.source_text import read_source
from midspan.engine.text.surroundings import normalise
from midspan.engine.training.corpus_layout import corpus_file
from midspan.engine.training.split import split_held_out

MAX_WEIGHED_CHARS = 16_000
SIZE_EXPONENT = 0.85
"""Below 1, since long files repeat themselves."""


class Document(NamedTuple):
    repo: str
    """OWNER/NAME in a corpus, or else a folder's absolute path."""
    path: str
    language: str
    text: str


def read_documents(paths: Sequence[Path]) -> list[Document]:
    """Sorted, so that a file's neighbours are those of its folder."""
    files: set[Document] = set()
    for path in sorted({path.resolve() for path in paths}):
        corpus = corpus_file(path)
        files.update(corpus_documents(corpus) if corpus else source_documents(path))
    return sorted(files)


def split_documents(files: Sequence[Document]) -> tuple[list[Document], list[Document]]:
    """(to train on, held out)"""
    names = [file.path.rpartition("/")[2] for file in files]
    held_out = split_held_out(names, [weighed_chars(file) for file in files])
    sides: tuple[list[Document], list[Document]] = [], []
    for index, file in enumerate(files):
        sides[index in held_out].append(file)
    return sides


def repositories_of(files: Sequence[Document]) -> set[str]:
    """To credit. The user's own folders are nobody else's business."""
    return {repo for repo in {file.repo for file in files} if not Path(repo).is_absolute()}


def fingerprint(files: Sequence[Document]) -> str:
    described = [(file.path, len(file.text)) for file in files]
    return hashlib.sha256(ascii(described).encode()).hexdigest()[:16]


class Lottery:
    """Draws a language by its weight and a little less than its size, and then a file."""

    def __init__(self, files: Sequence[Document], language_weights: Mapping[str, float]) -> None:
        totals: Counter[str] = Counter()
        for file in files:
            totals[file.language] += weighed_chars(file)
        odds = {
            name: size**-0.25 * language_weights.get(name, 1.0) for name, size in totals.items()
        }
        self._cumulative_odds = list(
            accumulate(weighed_chars(file) ** SIZE_EXPONENT * odds[file.language] for file in files)
        )

    def draw(self, random: Random) -> int:
        indices = range(len(self._cumulative_odds))
        return random.choices(indices, cum_weights=self._cumulative_odds)[0]


def weighed_chars(file: Document) -> int:
    return min(len(file.text), MAX_WEIGHED_CHARS) + 1


def source_documents(root: Path) -> Iterator[Document]:
    # A bare GPU host lacks what the privacy rules need, and can still read corpus files.
    from midspan.engine.training.sources import find_sources

    folder = root if root.is_dir() else root.parent
    for path in find_sources([root]):
        name = normalise(path.relative_to(folder).as_posix())
        yield Document(str(folder), name, language_of(path), normalise(read_source(path)))


def corpus_documents(path: Path) -> Iterator[Document]:
    """Runs of edits are passed over, so that a glob may take every file of a corpus."""
    try:
        with lzma.open(path) as lines:
            for record in map(json.loads, filter(bytes.strip, lines)):
                if "edits" not in record:
                    yield Document(*(normalise(record[field]) for field in Document._fields))
    except (lzma.LZMAError, EOFError, ValueError, KeyError, TypeError) as error:
        raise MidspanError(f"{path} is damaged, or was not made by `midspan corpus`") from error
