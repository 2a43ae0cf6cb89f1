"""How likely each start of an answer is to be right, and which start to show."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

WRONG_CHAR_KEYS = 0.28
"""What it costs to read one character of a wrong suggestion, at the default eagerness."""
GLANCE_CHARS = 8
"""Looking at a suggestion at all is like reading so many more."""
ACCEPT_KEYS = 3
"""Noticing and accepting a suggestion takes as long as typing so many characters."""
LEAST_SAVED_SHARE = 0.15
"""Of a shorter one, which still spares a typo."""
MIN_LINE_TOKEN_PROBABILITY = 0.3
"""A later line is where confidence falls if the geometric mean of its tokens' is lower."""
LEAST_PROBABILITY = 1e-9


class Calibration(NamedTuple):
    """Platt scaling: a straight line from the model's log-odds to the true ones."""

    slope: float = 1.0
    bias: float = 0.0

    def __call__(self, probability: float) -> float:
        return (1 + math.tanh((self.slope * log_odds(probability) + self.bias) / 2)) / 2


NEUTRAL = Calibration()


def log_odds(probability: float) -> float:
    probability = min(max(probability, LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
    return math.log(probability / (1 - probability))


def keys_saved(chars: int, confidence: float, eagerness: float) -> float:
    """What showing `chars` characters is expected to save, less the cost of their being wrong."""
    wrong_char_keys = WRONG_CHAR_KEYS * (2 * (1 - eagerness)) ** 3
    saved = max(chars - ACCEPT_KEYS, LEAST_SAVED_SHARE * chars)
    return confidence * saved - (1 - confidence) * wrong_char_keys * (chars + GLANCE_CHARS)


def worth_showing(parts: Iterable[tuple[int, float]], eagerness: float) -> list[int]:
    """The indices of the (visible characters, confidence) that save any keys, the most first."""
    saved = [keys_saved(chars, confidence, eagerness) for chars, confidence in parts]
    return sorted((i for i, keys in enumerate(saved) if keys > 0), key=lambda i: -saved[i])


def visible_chars(text: str) -> int:
    return len("".join(text.split()))


class Odds:
    """The model's probability for each start of what it wrote.

    Fitting adds and removes spaces, so places are counted in bytes that are not spaces.
    """

    def __init__(self, pieces: Sequence[bytes], probabilities: Sequence[float]) -> None:
        self._written = b"".join(b"".join(pieces).split())
        self._ends = list(accumulate(len(b"".join(piece.split())) for piece in pieces))
        self._running = list(accumulate(probabilities[: len(pieces)], mul))

    @property
    def of_all(self) -> float:
        return self._running[-1] if self._running else 1.0

    def has(self, part: str) -> bool:
        """Whether the model wrote all of `part`, and fitting added nothing but spaces."""
        return b"".join(part.encode().split()) in self._written

    def of(self, part: str) -> float:
        """`part` is a start of the fitted text."""
        visible = b"".join(part.encode().split())
        token = bisect_left(self._ends, max(0, self._written.find(visible)) + len(visible))
        return self._running[token] if token < len(self._running) else self.of_all
