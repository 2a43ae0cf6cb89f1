"""The places in real code where speed is measured: two lines that are about to be typed."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from midspan.bench.real_code import LINE_CHARS, sample_real_code
from midspan.bench.tasks import Task
from midspan.core.errors import MidspanError
from midspan.engine.text.blocks import EmptyBlock
from midspan.engine.text.gap import Gap
from midspan.engine.text.surroundings import Surroundings
from midspan.engine.text.syntax import count_errors

PREFIX_CHARS = 900
MIN_LINES_APART = 100
"""Nearer holes would share context, and the later one would not be cold."""


def choose_holes(folder: Path, count: int, seed: int = 0) -> list[Task]:
    """Real-code tasks that also lack the line below. Fewer than `count` if the folder is small."""
    holes: list[Task] = []
    taken: dict[str, list[int]] = defaultdict(list)
    for task in sample_real_code(folder, seed):
        line, below = task.prompt.count("\n"), task.suffix[1:].partition("\n")[0]
        if len(task.prompt) < PREFIX_CHARS or len(below.strip()) not in LINE_CHARS:
            continue
        two_lines = f"{task.canonical_solution}\n{below.rstrip()}"
        hole = replace(task, canonical_solution=two_lines, suffix=task.suffix[1 + len(below) :])
        is_near = any(abs(line - other) < MIN_LINES_APART for other in taken[task.path])
        if is_near or _enters_empty_block(shortened(hole)):
            continue
        taken[task.path].append(line)
        holes.append(replace(hole, path=str(folder.resolve() / task.path)))
        if len(holes) == count:
            break
    if len(holes) < 2:
        raise MidspanError(f"{folder} has too little source code to measure on; name a larger one")
    return holes


def shortened(hole: Task) -> Task:
    """Outside its project and with a short prefix, so that every side reads the same text."""
    return replace(hole, path=Path(hole.path).name, prompt=hole.prompt[-PREFIX_CHARS:])


def keys_of(hole: Task) -> list[str]:
    """A newline and the indentation that an editor would add are one key."""
    return re.findall(r"\n\s*|.", hole.canonical_solution)


def _enters_empty_block(hole: Task) -> bool:
    """There midspan writes several lines, and a baseline one, so their times do not compare."""
    next_line = hole.canonical_solution.partition("\n")[2].lstrip()
    prefix = hole.prompt + hole.canonical_solution.removesuffix(next_line)
    around = Surroundings.of(prefix, hole.suffix)
    return isinstance(Gap(around, hole.language, count_errors).scope, EmptyBlock)
