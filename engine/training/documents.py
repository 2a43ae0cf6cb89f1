"""The text to learn from: source files, and the corpus files that `midspan corpus` writes."""

import hashlib
import json
import lzma
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, NamedTuple

from midspan.core.errors import MidspanError
from midspan.core.languages import language_of
from midspan.core.source_text import read_source
from midspan.engine.text.surroundings import normalise

if TYPE_CHECKING:
    from midspan.core.privacy import Privacy

TRAINING_TEXT, TRAINING_EDITS, HELD_OUT_TREES = "train.jsonl.xz", "edits.jsonl.xz", "heldout"
ENOUGH_HELD_OUT_CHARS = 5_000
MAX_WEIGHED_CHARS = 16_000
SIZE_EXPONENT = 0.85
"""Below 1, since long files repeat themselves."""


class Document(NamedTuple):
    repo: str
    """OWNER/NAME in a corpus, or else a folder's absolute path."""
    path: str
    language: str
    text: str


def read_documents(
    paths: Sequence[Path], privacy: "Privacy | None" = None, most_files: int | None = None
) -> list[Document]:
    """Each file once, sorted by repository and path. Of a larger folder, `most_files` are drawn."""
    files: set[Document] = set()
    for path in paths:
        corpus = corpus_file(path.resolve())
        files.update(
            corpus_documents(corpus) if corpus else source_documents(path, privacy, most_files)
        )
    return sorted(files)


def split_documents(
    files: Sequence[Document], percent: int
) -> tuple[list[Document], list[Document]]:
    """returns: the files to train on, and those held out

    A hash of its name decides, so an edit or a move seldom changes a file's side. In a small
    project, sizes also count: enough code is held out to score on, but never over half of it.
    """
    if len(files) < 2:
        raise MidspanError(f"training needs two source files or more, and found {len(files)}")
    total_chars, held_out, held_out_chars = sum(map(weighed_chars, files)), set(), 0
    enough_chars = min(ENOUGH_HELD_OUT_CHARS, total_chars / 10)
    for file in sorted(files, key=name_percentile):
        is_wanted = name_percentile(file) < percent or held_out_chars < enough_chars
        if is_wanted and held_out_chars + weighed_chars(file) <= total_chars / 2:
            held_out.add(file)
            held_out_chars += weighed_chars(file)
    return [file for file in files if file not in held_out], sorted(held_out)


def credited(files: Sequence[Document]) -> set[str]:
    """A corpus's repositories. The user's own folders are nobody else's business."""
    return {file.repo for file in files if not Path(file.repo).is_absolute()}


def name_percentile(file: Document) -> int:
    name = file.path.rpartition("/")[2].encode(errors="replace")
    return int.from_bytes(hashlib.sha256(name).digest()[:4]) % 100


class Lottery:
    """Draws a file's index. A language's odds are its weight times its size to the power 0.75."""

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


def corpus_file(path: Path) -> Path | None:
    """A corpus's folder stands for its training text, since the source files in it are held out."""
    if path.name.endswith(".jsonl.xz"):
        return path
    is_corpus = (path / HELD_OUT_TREES).is_dir() or (path / TRAINING_EDITS).is_file()
    return path / TRAINING_TEXT if is_corpus and (path / TRAINING_TEXT).is_file() else None


def source_documents(
    root: Path, privacy: "Privacy | None", most_files: int | None
) -> Iterator[Document]:
    # A bare GPU host lacks what these two need, and can still read corpus files.
    from midspan.core.credentials import without_credentials
    from midspan.core.sources import find_sources

    folder = root.resolve() if root.is_dir() else root.resolve().parent
    paths = find_sources([root], privacy=privacy)  # Unresolved, since a rule may name a link.
    for path in Random(0).sample(paths, len(paths))[:most_files]:
        name = normalise(path.relative_to(folder).as_posix())
        text = without_credentials(normalise(read_source(path)), language_of(path))
        yield Document(str(folder), name, language_of(path), text)


def corpus_documents(path: Path) -> Iterator[Document]:
    """Runs of edits are passed over, so that a glob may take every file of a corpus."""
    try:
        with lzma.open(path) as lines:
            for record in map(json.loads, filter(bytes.strip, lines)):
                if "edits" not in record:
                    yield Document(*(normalise(record[field]) for field in Document._fields))
    except (lzma.LZMAError, EOFError, ValueError, KeyError, TypeError) as error:
        raise MidspanError(f"{path} is damaged, or was not made by `midspan corpus`") from error
