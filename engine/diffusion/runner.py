"""The passes of a diffusion model, one request at a time.

The first slots of the back end hold a *context*: a sequence whose rows all see each other. A pass
then computes rows that take the place of a part of it, and that attend to the rest.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from midspan.engine.runner.batch import QUERY_FIELDS, Backend, Batch, Ints, Segment
from midspan.engine.runner.causal_runner import ANY_RANK, Prediction
from midspan.engine.runner.steps import Step


class MaskQuery(NamedTuple):
    """Asks which token belongs in a row. `Query` explains the other fields."""

    row: int
    ranks: range = ANY_RANK
    banned_kinds: int = 0
    target: int = 0


@dataclass(frozen=True)
class AdaptedBatch(Batch):
    """For a version-1 adapter, whose rows have two positions. `self_ending.py` says why."""

    suffix_positions: Ints
    is_suffix_key: NDArray[np.bool_]
    """[keys]: whether distances to each key are counted by `suffix_positions`."""


class Context(NamedTuple):
    ids: Sequence[int] = ()
    replaced: range = range(0)

    def batch(
        self,
        tokens: Sequence[int],
        positions: ArrayLike,
        visible: NDArray[np.bool_],
        queries: Sequence[MaskQuery] = (),
        shift: int = 0,
    ) -> Batch:
        """visible: [rows, rows], among themselves. A row's logits come from `shift` rows before."""
        first = len(self.ids)
        slots = np.arange(first, first + len(tokens), dtype=np.int32)
        seen = np.array([slot for slot in range(first) if slot not in self.replaced], np.int32)
        asked = [
            (slots[row - shift], ranks.start, ranks.stop, *rest) for row, ranks, *rest in queries
        ]
        return Batch(
            np.array(tokens, np.int32),
            np.array(positions, np.int32),
            slots,
            [Segment(range(len(tokens)), np.concatenate([seen, slots]), visible)],
            np.array(asked, np.int32).reshape(-1, len(QUERY_FIELDS)),
        )


@dataclass(frozen=True, eq=False)
class DenoisingStep(Step):
    cache_salt: object
    context: Context
    batch: Batch


class DiffusionRunner:
    chunk_rows = 2048
    """The most rows that a sampler packs into one pass. A context is never cut into chunks."""

    def __init__(self, backend: Backend, before_pass: Callable[[], None] | None = None) -> None:
        self.backend, self._before_pass = backend, before_pass
        self._held: tuple[object, Context] = (None, Context())

    @property
    def cache_bytes(self) -> int:
        return len(self._held[1].ids) * self.backend.slot_bytes

    def prefill_rows(self, step: DenoisingStep) -> int:
        return 0 if self._held == (step.cache_salt, step.context) else len(step.context.ids)

    def run(
        self, steps: Sequence[DenoisingStep], max_prefill_rows: int
    ) -> list[list[Prediction] | None]:
        if self._before_pass:
            self._before_pass()
        step, rows, began_s = steps[0], self.prefill_rows(steps[0]), time.perf_counter()
        self._held = (None, Context())  # If a pass fails, the slots hold nothing known.
        if rows:
            visible = np.ones((rows, rows), np.bool_)
            self.backend.run(Context().batch(step.context.ids, range(rows), visible))
        logprobs = self.backend.run(step.batch)
        self._held = (step.cache_salt, step.context)
        step.meter.model_ms += 1000 * (time.perf_counter() - began_s)
        step.meter.context_rows += rows
        step.meter.rows += len(step.batch.tokens)
        step.meter.passes += 1
        predictions = list(map(Prediction, *(column.tolist() for column in logprobs)))
        return [predictions, *[None] * (len(steps) - 1)]
