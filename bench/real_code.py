"""Holes cut from a folder of real code: the rest of a begun line, or a function's whole body."""

import random
import re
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
from tree_sitter import Node

from midspan.bench.tasks import Task
from midspan.core.errors import MidspanError
from midspan.core.grammars import GRAMMARS, parse
from midspan.core.languages import language_of
from midspan.core.source_text import read_source, with_lf
from midspan.core.sources import find_sources
from midspan.engine.text.syntax import count_errors

LINE_CHARS = range(15, 71)
"""Without indentation."""
MIN_LINES_ABOVE = 15
MIN_TYPED_CHARS = 2
BODY_LINES = range(2, 21)
FUNCTION = re.compile(
    r"(function|method|constructor|init)_(definition|declaration|item)"
    r"|(singleton_)?method|secondary_constructor"
)
LEXER_NAMES = {"shellscript": "bash", "javascriptreact": "jsx", "typescriptreact": "tsx"}

Item = TypeVar("Item")
Sampler = Callable[[Path, Sequence[Path], str, random.Random], Iterator[Task]]
"""Cuts tasks from a folder, given its files in one language, and that language."""


def sample_real_code(folder: Path, seed: int = 0) -> Iterator[Task]:
    """Every suitable line once, in a seeded order."""
    wanted = f"source file of over {MIN_LINES_ABOVE} lines of code"
    return _sample(folder, seed, sample_lines, wanted)


def sample_bodies(folder: Path, seed: int = 0) -> Iterator[Task]:
    """The cursor is at the body's indentation, on the one empty line that is left of it."""
    wanted = "function of 2 to 20 lines in a language with a grammar"
    return _sample(folder, seed, _sample_bodies, wanted)


def _sample(folder: Path, seed: int, sampler: Sampler, wanted: str) -> Iterator[Task]:
    """Languages take turns, so the first N tasks weigh them equally."""
    paths_by_language = defaultdict(list)
    for path in find_sources([folder]):
        paths_by_language[language_of(path)].append(path)
    streams = (
        sampler(folder.resolve(), paths, language, random.Random(f"{seed} {language}"))
        for language, paths in sorted(paths_by_language.items())
    )
    return not_empty(round_robin(streams), f"{folder} has no {wanted}")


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


def _sample_bodies(
    root: Path, paths: Sequence[Path], language: str, rng: random.Random
) -> Iterator[Task]:
    """One from each file in turn, so that only the files that are used get parsed."""
    shuffled = rng.sample(paths, len(paths)) if language in GRAMMARS else []
    return round_robin(_bodies_in(root, path, language, rng) for path in shuffled)


def _bodies_in(root: Path, path: Path, language: str, rng: random.Random) -> Iterator[Task]:
    lines = read_lines(path)
    source = "\n".join(lines)
    if language == "python" and count_errors(source, language):
        return  # Python reports one error at most, which would hide the answer's.
    bodies = list(_bodies(parse(source.encode(), language), lines, language))
    for rows in rng.sample(bodies, len(bodies)):
        body = "\n".join(lines[rows.start : rows.stop])
        yield Task(
            task_id=f"{path.relative_to(root).as_posix()}:{rows.start + 1}",
            prompt="\n".join([*lines[: rows.start], body.removesuffix(body.lstrip())]),
            suffix="\n".join(["", *lines[rows.stop :]]),
            canonical_solution=body.lstrip(),
            language=language,
        )


def _bodies(root: Node, lines: Sequence[str], language: str) -> Iterator[range]:
    """The rows of each function body that shares no line with other code."""
    pending = [root]
    while pending:
        node = pending.pop()
        pending += node.named_children
        if not FUNCTION.fullmatch(node.type) or node.has_error:
            continue
        if not (statements := _statements(node, language)):
            continue
        (first, column), last = statements[0].start_point, statements[-1].end_point
        last_row = last.row - (last.column == 0)  # Go's statements hold their line break.
        is_closer_apart = language == "python" or node.end_point.row > last_row
        rows = range(first, last_row + 1)
        if len(rows) in BODY_LINES and is_closer_apart and not lines[first][:column].strip():
            yield rows


def _statements(function: Node, language: str) -> list[Node]:
    """The nodes in a function's body, without its docstring."""
    body = function.child_by_field_name("body")
    if language == "kotlin":  # Its grammar has no field for the body, which comes last.
        body = function.named_children[-1]
        body = body if body.type in ("function_body", "block") else None
    statements = body.named_children if body else []
    if body and body.type == "function_body":  # Kotlin and Swift nest them one level deeper.
        statements = [
            inner
            for node in statements
            for inner in (node.named_children if node.type in ("block", "statements") else [node])
        ]
    if language == "python" and statements and statements[0].child_count == 1:
        return statements[statements[0].children[0].type == "string" :]
    return statements
