"""Weighing the model's next tokens by clues from the code that it has not read.

A network of a few thousand weights adds to each token's log-probability, and the sums go through a
softmax. So a name that the suffix awaits can win though the model did not list it, and the result
is still a probability. `bench/foresight_weights.py` fits the network.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from midspan.engine.decoding.lean import Option
from midspan.engine.runner.causal_runner import Tokens
from midspan.engine.text.clues import Clues
from midspan.engine.text.precedents import last_word

WEIGHTS_PATH = Path(__file__).parents[1] / "data" / "foresight.safetensors"
MAX_LISTED, MAX_NAMES = 10, 3
LEAST_PROBABILITY = 1e-4
"""Less than this, left over from a sum, is mostly rounding."""
SURE_PROBABILITY = 0.985
LEAST_ODDS = 0.003
"""Against the likeliest token. Each row costs time, and clues seldom lift one from further down."""
LOGPROB_SCALE = 5
WORD_START = re.compile(r"( *)[^\W\d]")

Rows = NDArray[np.float32]


class Place(NamedTuple):
    """Where one lane stands."""

    line: str
    read: Callable[[Tokens], tuple[Tokens, str]]
    """An option's path as `next_path` would give it, and its new text."""
    next_path: Callable[[str], Tokens]
    """The lane's path with the first token of a text."""
    expected: Tokens
    """The same for the best lookup."""
    matched_chars: int
    is_in_prompt: bool
    has_signs: bool


def foreseen(options: Sequence[Option], clues: Clues, place: Place) -> list[Option]:
    if not (found := rows_for(options, clues, place)):
        return list(options)
    (paths, rows), weights = found, fitted_weights()
    hidden = np.maximum(rows @ weights["hidden"] + weights["bias"], 0)
    scores = LOGPROB_SCALE * rows[:, 0] + hidden @ weights["output"]
    odds = np.exp(scores - scores.max())
    return list(map(Option, (odds / odds.sum()).tolist(), paths))


def rows_for(
    options: Sequence[Option], clues: Clues, place: Place
) -> tuple[list[Tokens], Rows] | None:
    """None where the model is too sure for clues to matter.

    returns: the paths of likely options and of tokens that the clues call for; and their rows, with
    one more for all other tokens: [paths + 1, features]. The first feature is the log-probability.
    """
    ranked = sorted(options, reverse=True)[:MAX_LISTED]
    if not ranked or ranked[0].probability >= SURE_PROBABILITY:
        return None
    readings = [place.read(one.path) for one in ranked]
    called_for = [*map(place.next_path, name_texts(readings, clues, place.line)), place.expected]
    least = LEAST_ODDS * ranked[0].probability * bool(place.line.strip())
    listed = [
        (one, *reading)
        for one, reading in zip(ranked, readings, strict=True)
        if one.probability >= least or reading[0] in called_for
    ]
    left = max(1 - sum(one.probability for one, *_ in listed), LEAST_PROBABILITY)
    keys, guess = {key for key, _ in readings}, min(ranked[-1].probability, left / 2)
    unlisted = [
        (Option(guess, path), *place.read(path))
        for path in dict.fromkeys(called_for)
        if path and path not in keys
    ]
    rows = [
        (
            scaled_log(p),
            0,
            p,
            key not in keys,
            key == place.expected,
            *clues.after(place.line, text),
        )
        for (p, _), key, text in listed + unlisted
    ]
    rows.append((scaled_log(left), 1, left, 0, 0, *clues.after(place.line, "")))
    shared = (
        scaled_log(ranked[0].probability),
        scaled_log(left),
        sum(one.probability for one, _, text in listed if WORD_START.match(text)),
        math.log1p(place.matched_chars) / 3,
        place.is_in_prompt,
        place.has_signs,
        *clues.before(place.line),
    )
    table = np.empty((len(rows), len(rows[0]) + len(shared)), np.float32)
    table[:, : len(rows[0])], table[:, len(rows[0]) :] = rows, shared
    return [one.path for one, *_ in listed + unlisted], table


def name_texts(readings: Sequence[tuple[Tokens, str]], clues: Clues, line: str) -> list[str]:
    """The rests of wanted names: after a start of theirs, or where the model would start a word."""
    word, names = last_word(line[-80:]), clues.wanted_names(line, MAX_NAMES)
    if rests := [name.removeprefix(word) for name in names if word and name.startswith(word)]:
        return rests
    starts = (WORD_START.match(text) for _, text in readings)
    space = next((start[1] for start in starts if start and (start[1] or not word)), None)
    return [] if space is None else [space + name for name in names]


def scaled_log(probability: float) -> float:
    return math.log(max(probability, LEAST_PROBABILITY**2)) / LOGPROB_SCALE


@cache
def fitted_weights() -> dict[str, Rows]:
    return load_file(WEIGHTS_PATH)
