"""Holes a few letters into a long name that only the rest of the project can supply."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from midspan.bench.real_code import read_lines
from midspan.bench.tasks import Task
from midspan.core.project.definitions import definitions
from midspan.engine.text.lexing import bare

TYPED_CHARS = 3
MIN_NAME_CHARS = 10
LONG_NAME = re.compile(rf"\b[^\W\d]\w{{{MIN_NAME_CHARS - 1},}}")


def finishes_name(task: Task, answer: str) -> bool:
    rest, expected = (re.split(r"\W", text)[0] for text in (answer, task.canonical_solution))
    return rest == expected


def sample_names(
    root: Path, paths: Sequence[Path], language: str, rng: random.Random
) -> Iterator[Task]:
    """Each use in code of a name that another file defines, and that its own file has only once."""
    definers: Counter[str] = Counter()
    uses = []
    for path in paths:
        text = "\n".join(read_lines(path))
        defined = {one.name for one in definitions(text, language)}
        definers.update(defined)
        counts = Counter(LONG_NAME.findall(text))
        uses += [
            (path, use.start(), use[0], use[0] in defined)
            for use in LONG_NAME.finditer(bare(text, language))
            if counts[use[0]] == 1
        ]
    rng.shuffle(uses)
    for path, start, name, is_own in uses:
        if definers[name] > is_own:
            text, cursor = "\n".join(read_lines(path)), start + TYPED_CHARS
            rest = text[cursor:].partition("\n")[0]
            in_project, line = path.relative_to(root).as_posix(), text.count("\n", 0, cursor) + 1
            yield Task(
                task_id=f"{in_project}:{line}:{name}",
                prompt=text[:cursor],
                suffix=text[cursor + len(rest) :],
                canonical_solution=rest.rstrip(),
                language=language,
                path=in_project,
                first_line_only=True,
            )
