"""Checking the engine on the user's machine, since not every back end can be run before release."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from midspan.core.completion import Request, Trigger
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.driver import BackendError
from midspan.engine.models.vocabulary import Vocabulary
from midspan.engine.runner.causal_runner import CausalRunner, Query, masks
from midspan.engine.runner.steps import Meter, run_alone

EASY_HOLES = (
    ("import os\nimport numpy as ", "\n\nzeros = np.zeros(3)\n", "np"),
    (
        "class Point:\n    def __init__(self, x, y):\n        self.x = x\n        self.y = ",
        "\n",
        "y",
    ),
    ("def main():\n    run()\n\n\nif __name__ == '__ma", "\n    main()\n", "in__"),
)
MIN_FILLED = 2
TOLERANCE = 0.15
"""Half precision moves a probability by a few hundredths; a wrong kernel moves it anywhere."""


class Trial(NamedTuple):
    filled: int
    seconds: float


def as_typed(request: Request) -> Request:
    """An automatic request for one line, with no deadline and nothing held back."""
    request = replace(request, trigger=Trigger.AUTOMATIC, max_lines=1)
    return replace(request, eagerness=1, deadline_s=math.inf)


def fill_easy_holes(pipeline: Pipeline) -> Trial:
    """The time is the quickest hole's, since the first pays for warming up."""
    filled, seconds = 0, math.inf
    for prefix, suffix, expected in EASY_HOLES:
        completion = pipeline.complete(as_typed(Request(prefix, suffix)))
        seconds = min(seconds, completion.cost.elapsed_ms / 1000)
        filled += completion.text.startswith(expected)
    return Trial(filled, seconds)


def check_agrees(runner: CausalRunner, reference: CausalRunner, vocabulary: Vocabulary) -> None:
    """Compares their probabilities over one tree of drafts after a long prompt."""
    # Long, since kernels take other paths over long runs of keys.
    text = "".join(prefix + answer + suffix for prefix, suffix, answer in EASY_HOLES) * 8
    tokens = tuple(vocabulary.encode(text))
    prompt, drafts = tokens[:-8], tokens[-8:]
    queries = [Query(drafts[:length], target=token) for length, token in enumerate(drafts)]
    masks_after = [drafts[:2] + masks(n + 1) for n in range(runner.backend.max_masks)]
    queries += [Query(path, target=drafts[3]) for path in masks_after]

    def probabilities(side: CausalRunner) -> np.ndarray:
        predictions = run_alone(side.predict(Meter(), prompt, queries)) or ()
        return np.exp([(one.logprobs[0], one.target_logprob) for one in predictions])

    differences = np.abs(probabilities(runner) - probabilities(reference))
    difference = np.nan_to_num(differences, nan=1.0).max()
    if difference > TOLERANCE:
        raise BackendError(f"its probabilities differ from the reference's by {difference:.2f}")
