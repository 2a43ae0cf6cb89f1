"""Fits how the project's signs are weighed against the model, on real lines' true tokens.

python -m midspan.bench.sign_weights FOLDER_OF_REPOSITORIES     prints signs.WEIGHTS
"""

import random
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from midspan.bench.project_gain import LINE, Hole, sample_holes
from midspan.bench.real_code import read_lines
from midspan.bench.tasks import Task as HoleText
from midspan.bench.true_lines import greedy_for, predictions, true_steps
from midspan.core.completion import Trigger
from midspan.core.languages import language_of
from midspan.core.project.search import Search
from midspan.core.schema import Settings
from midspan.engine import load
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.greedy import Greedy, Known
from midspan.engine.decoding.signs import Features
from midspan.engine.loading.fallback import Engine
from midspan.engine.training.sources import find_sources

HOLES, IMPORT_HOLES_A_REPOSITORY = 960, 60
BEFORE_IMPORTED_NAME = re.compile(r"^(?:from \S+ import |use (?:\w+::)+)(?=\w)", re.MULTILINE)
PENALTY = 1.0


class Choice(NamedTuple):
    rows: list[Features]
    right: int


def fit_softmax(choices: Sequence[Choice]) -> Features:
    """The weights under which the right rows are likeliest."""
    rows = np.array([row for choice in choices for row in choice.rows], float)
    sizes = [len(choice.rows) for choice in choices]
    starts = np.cumsum([0, *sizes[:-1]])
    right = rows[starts + [choice.right for choice in choices]].sum(axis=0)

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        scores = rows @ weights
        totals = np.logaddexp.reduceat(scores, starts)
        expected = np.exp(scores - np.repeat(totals, sizes)) @ rows
        value = totals.sum() - (right - PENALTY * weights / 2) @ weights
        return float(value), expected - right + PENALTY * weights

    fitted = minimize(loss, np.zeros(rows.shape[1]), jac=True, method="L-BFGS-B")
    return Features(*(round(float(weight), 2) for weight in fitted.x))


def import_holes(root: Path, search: Search) -> Iterator[Hole]:
    """At the first imported name of a line. Other holes are too far down their files for that."""
    rng, paths = random.Random(root.name), list(find_sources([root]))
    for path in rng.sample(paths, len(paths)):
        text, name = "\n".join(read_lines(path)), path.relative_to(root).as_posix()
        if places := [found.end() for found in BEFORE_IMPORTED_NAME.finditer(text)]:
            cursor = rng.choice(places) + rng.choice((0, 0, 1, 2))
            rest = text[cursor:].partition("\n")[0]
            task = HoleText(
                task_id=name,
                prompt=text[:cursor],
                suffix=text[cursor + len(rest) :],
                canonical_solution=rest,
                language=language_of(path),
                path=name,
            )
            yield Hole(LINE, root, search, task)


def holes_in(folder: Path) -> list[Hole]:
    holes = list(islice(sample_holes(sorted(folder.iterdir()), Settings(), seed=0), HOLES))
    for root, search in {hole.root: hole.search for hole in holes}.items():
        holes += islice(import_holes(root, search), IMPORT_HOLES_A_REPOSITORY)
    return holes


def choices_along(greedy: Greedy, known: Known, line: str) -> Iterator[Choice]:
    for lane, right in true_steps(greedy, line):
        if (signs := greedy.signs(lane)) and (options := greedy.model_options(lane, known)):
            paths, rows = signs.rows(options, partial(greedy.added, lane))
            keys = [greedy.added(lane, path)[0] for path in paths]
            yield Choice(rows, [*keys, right].index(right))


def weights_for(folder: Path) -> Features:
    decoder = cast(BlockDecoder, cast(Engine, load()).pipeline.decoder)
    choices: list[Choice] = []
    for hole in holes_in(folder):
        request = hole.request(Trigger.INVOKED, is_rested=False)
        greedy, line = greedy_for(decoder, request), hole.task.canonical_solution
        choices += choices_along(greedy, predictions(decoder, greedy, line), line)
    return fit_softmax(choices)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [path]:
            sys.stdout.write(f"{weights_for(Path(path).resolve())}\n")
        case _:
            sys.exit(__doc__)
