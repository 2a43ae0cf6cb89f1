"""Holes cut from a folder of real code: the rest of a line that someone has begun."""

import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TypeVar

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, String, is_token_subtype
from pygments.util import ClassNotFound

from midspan.bench.tasks import Task, with_lf
from midspan.core.errors import MidspanError
from midspan.core.languages import language_of
from midspan.core.source_text import read_source
from midspan.core.sources import find_sources

LINE_CHARS = range(15, 71)
"""Without indentation."""
MIN_LINES_ABOVE = 15
MIN_TYPED_CHARS = 2

LEXER_NAMES = {"shellscript": "bash", "javascriptreact": "jsx", "typescriptreact": "tsx"}

Item = TypeVar("Item")
Sampler = Callable[[Path, Sequence[Path], str, random.Random], Iterator[Task]]
"""Cuts tasks from a folder, given its files in one language, and that language."""


def sample_real_code(folder: Path, seed: int = 0) -> Iterator[Task]:
    """Every suitable line once, in a seeded order."""
    tasks = sample_by_language(folder, seed, sample_lines)
    return not_empty(tasks, f"{folder} has no source file of over {MIN_LINES_ABOVE} lines of code")


def sample_by_language(folder: Path, seed: int, sample: Sampler) -> Iterator[Task]:
    """Languages take turns, so the first N tasks weigh them equally."""
    paths_by_language = defaultdict(list)
    for path in find_sources([folder]):
        paths_by_language[language_of(path)].append(path)
    return round_robin(
        sample(folder.resolve(), paths, language, random.Random(f"{seed} {language}"))
        for language, paths in sorted(paths_by_language.items())
    )


def round_robin(streams: Iterable[Iterator[Item]]) -> Iterator[Item]:
    turns = deque(streams)
    while turns:
        stream = turns.popleft()
        if item := next(stream, None):
            turns.append(stream)
            yield item


def not_empty(items: Iterator[Item], problem: str) -> Iterator[Item]:
    if first := next(items, None):
        return chain([first], items)
    raise MidspanError(problem)


def sample_lines(
    root: Path, paths: Sequence[Path], language: str, rng: random.Random
) -> Iterator[Task]:
    candidates = [
        (path, index)
        for path in paths
        for index, line in enumerate(read_lines(path))
        if index >= MIN_LINES_ABOVE and len(line.strip()) in LINE_CHARS
    ]
    rng.shuffle(candidates)
    lines_of_code = cache(lambda path: _lines_of_code(read_text(path), language))
    for path, index in candidates:
        if index in lines_of_code(path):
            lines = read_lines(path)
            code, line_end = lines[index].lstrip(), len("\n".join(lines[: index + 1]))
            typed = rng.randint(MIN_TYPED_CHARS, len(code.rstrip()) // 2)
            yield cut(path.relative_to(root), "\n".join(lines), line_end - len(code) + typed)


def cut(path: Path, text: str, cursor: int) -> Task:
    """The hole from `cursor` to the end of its line."""
    prompt, rest = text[:cursor], text[cursor:].partition("\n")[0]
    task_id = "{}:{}".format(path.as_posix(), prompt.count("\n") + 1)
    suffix = text[cursor + len(rest) :]
    task = Task(task_id, prompt, suffix, rest.rstrip(), language_of(path), path=path.as_posix())
    return replace(task, first_line_only=True)


def read_text(path: Path) -> str:
    return with_lf(read_source(path))


def read_lines(path: Path) -> list[str]:
    return read_text(path).split("\n")


def _lines_of_code(text: str, language: str) -> set[int]:
    """The indices of lines that hold more than comments and documentation."""
    try:
        lexer = get_lexer_by_name(LEXER_NAMES.get(language, language))
    except ClassNotFound:
        lexer = get_lexer_by_name("text")
    indices: set[int] = set()
    index = 0
    for _, kind, token in lexer.get_tokens_unprocessed(text + "\n"):
        # Pygments counts C's directives and Rust's attributes as comments.
        is_directive = kind in (Comment.Preproc, Comment.PreprocFile)
        is_prose = is_token_subtype(kind, Comment) or kind in (String.Doc, String.Affix)
        if token.strip() and (is_directive or not is_prose):
            indices.update(range(index, index + token.rstrip().count("\n") + 1))
        index += token.count("\n")
    return indices
