"""Whole function bodies cut from real code, and whether the answers to them are well formed.

The checks here are independent of the engine's own, and parse the whole file.
"""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tree_sitter import Node

from midspan.bench.estimates import Figures, shares
from midspan.bench.quality import Outcome
from midspan.bench.real_code import not_empty, read_lines, round_robin, sample_by_language
from midspan.bench.tasks import Task
from midspan.core.grammars import GRAMMARS, parse
from midspan.engine.text.syntax import count_errors

BODY_LINES = range(2, 21)
FUNCTION = re.compile(
    r"(function|method|constructor|init)_(definition|declaration|item)"
    r"|(singleton_)?method|secondary_constructor"
)
CONTROL_TOKEN = re.compile(r"<[|｜].{1,30}?[|｜]>|\[(?:MASK|SEP|CLS|PAD|UNK)\]|<fim_\w+>")
PHRASE_LOOP = re.compile(r"([^\W\d].{1,40}?)\1{5,}")
MAX_SAME_LINES = 3


def sample_bodies(folder: Path, seed: int = 0) -> Iterator[Task]:
    """The cursor is at the body's indentation, on the one empty line that is left of it."""
    problem = f"{folder} has no function of 2 to 20 lines in a language with a grammar"
    return not_empty(sample_by_language(folder, seed, _sample_language), problem)


def summarise_bodies(tasks: Sequence[Task], outcomes: Sequence[Outcome]) -> Figures:
    return shares([_facts(task, one.answer) for task, one in zip(tasks, outcomes, strict=True)])


def _facts(task: Task, answer: str) -> dict[str, bool]:
    lines = [line.strip() for line in answer.split("\n") if line.strip()]
    repeats = Counter(line for line in lines if len(re.findall(r"\w+", line)) > 1)
    repeats_a_line = max(repeats.values(), default=0) > MAX_SAME_LINES
    errors, own_errors = (
        count_errors(task.prompt + body + task.suffix, task.language)
        for body in (answer, task.canonical_solution)
    )
    tokens = CONTROL_TOKEN.findall(answer)
    return {
        "several_lines": len(lines) > 1,
        "parse": errors <= own_errors,
        "control_token": any(token not in task.prompt + task.suffix for token in tokens),
        "loop": repeats_a_line or any(map(PHRASE_LOOP.search, lines)),
    }


def _sample_language(
    root: Path, paths: Sequence[Path], language: str, rng: random.Random
) -> Iterator[Task]:
    """One from each file in turn, so that only the files that are used get parsed."""
    shuffled = rng.sample(paths, len(paths)) if language in GRAMMARS else []
    return round_robin(_sample_file(root, path, language, rng) for path in shuffled)


def _sample_file(root: Path, path: Path, language: str, rng: random.Random) -> Iterator[Task]:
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
