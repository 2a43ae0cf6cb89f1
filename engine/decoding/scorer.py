"""The scorer: a small network that re-weighs a model's next tokens by their features.

It adds a number to each token's logprob, and the sums go through a softmax. So a name from the
project can win though the model did not list it, and the result is still a probability.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from midspan.core.errors import MidspanError
from midspan.engine.decoding.features import COLUMNS, LOGPROB_SCALE, Table
from midspan.engine.decoding.sequence import Option
from midspan.engine.runner.batch import Floats
from midspan.engine.text.confidence import NEUTRAL, Calibration

VERSION = 1
SURE_PROBABILITY = 0.99
"""The scorer is neither fitted nor run where the model's likeliest token has this much."""


@dataclass(frozen=True, eq=False)
class Scorer:
    """It belongs to one model. `midspan train --objective scorer` fits it."""

    hidden: Floats
    """[COLUMNS, units]"""
    bias: Floats
    output: Floats
    base_fingerprint: str = ""
    calibration: Calibration = NEUTRAL
    """Of answers that the model and this scorer wrote together."""

    def weigh(self, table: Table) -> list[Option]:
        logprobs = LOGPROB_SCALE * table.rows[:, COLUMNS.index("logprob")]
        scores = logprobs + np.maximum(table.rows @ self.hidden + self.bias, 0) @ self.output
        odds = np.exp(scores - scores.max())
        return list(map(Option, (odds / odds.sum()).tolist(), table.paths))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                card = json.loads(file.metadata()["midspan"])
                if (card["kind"], card["version"]) != ("scorer", VERSION):
                    raise MidspanError(f"{path} is not a scorer of version {VERSION}")
                hidden, bias, output = map(file.get_tensor, ("hidden", "bias", "output"))
            by_column = dict(zip(card["columns"], hidden, strict=True))
            hidden = np.stack([by_column.get(name, np.zeros_like(bias)) for name in COLUMNS])
            calibration = Calibration(*card["calibration"])
            return cls(hidden, bias, output, card["base_fingerprint"], calibration)
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise MidspanError(f"cannot read the scorer {path}: {error}") from None

    def save(self, path: Path, facts: dict[str, Any]) -> None:
        """`facts` say how it was fitted."""
        card = {
            "kind": "scorer",
            "version": VERSION,
            "base_fingerprint": self.base_fingerprint,
            "columns": COLUMNS,
            "calibration": self.calibration,
        }
        tensors = {"hidden": self.hidden, "bias": self.bias, "output": self.output}
        save_file(tensors, path, {"midspan": json.dumps(card | facts)})
