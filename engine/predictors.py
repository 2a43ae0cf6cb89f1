"""Two ways to run a decoder's passes: against a cached context, or over the whole sequence."""

from collections.abc import Callable, Sequence
from itertools import groupby, takewhile
from typing import Protocol

import torch
from torch import Tensor

from midspan.engine.context import Context, encode_rows
from midspan.engine.hole import HoleAttention, run_holes
from midspan.engine.model import Adapt, Model
from midspan.engine.rows import LINE, Row
from midspan.engine.window import Window


class Predictor(Protocol):
    def logits(self, rows: Sequence[Row], wanted: Sequence[int]) -> tuple[Tensor, int]:
        """returns: [wanted, vocab], and how many rows went through the model"""
        ...


class CachedPredictor:
    """Computes only what is new. The line's settled rows are kept between passes and keystrokes."""

    def __init__(
        self, model: Model, adapt: Adapt, context: Context, keeps_line: bool = True
    ) -> None:
        self._model, self._adapt, self.context = model, adapt, context
        self._keeps_line = keeps_line
        self._kept_rows: Sequence[Row] = ()
        self._kept: Sequence[Tensor] = ()

    def logits(self, rows: Sequence[Row], wanted: Sequence[int]) -> tuple[Tensor, int]:
        # The tail comes first and each of its rows knows its length, so it matches whole or
        # differs in some token. Then nothing is reused, since every row has seen that token.
        same = sum(
            1
            for _ in takewhile(
                lambda pair: pair[0] == pair[1], zip(rows, self._kept_rows, strict=False)
            )
        )
        reused = same if same and rows[same - 1].group == LINE else 0
        known = [layer[:, :, :reused] for layer in self._kept] if reused else []
        hole = HoleAttention(self._model.geometry, self.context, rows, known)
        hidden = run_holes(self._model, [hole], self._adapt)
        if self._keeps_line:
            self._kept_rows = list(takewhile(lambda row: row.group < 0, rows))
            self._kept = [layer[:, :, : len(self._kept_rows)].contiguous() for layer in hole.own]
        wanted_hidden = hidden[[index - reused for index in wanted]]
        return self._model.logits(wanted_hidden, self._adapt), len(rows) - reused


WholeSequence = Callable[[Sequence[int], Sequence[int]], Tensor]
"""(ids, the indexes of the wanted ones) -> logits [wanted, vocab]"""


class WholeSequencePredictor:
    """The reference for length search: each candidate is one plain pass, context and all."""

    def __init__(self, forward: WholeSequence, window: Window) -> None:
        self._forward = forward
        self._before, self._after = (
            window.ids[: window.blank.start],
            window.ids[window.blank.stop :],
        )

    def logits(self, rows: Sequence[Row], wanted: Sequence[int]) -> tuple[Tensor, int]:
        line = [row.token for row in rows if row.group == LINE]
        parts, computed = [], 0
        for _, members in groupby(range(len(line), len(rows)), key=lambda index: rows[index].group):
            indexes = list(members)
            ids = [*self._before, *line, *(rows[index].token for index in indexes), *self._after]
            places = [len(self._before) + rows[index].left for index in indexes if index in wanted]
            parts.append(self._forward(ids, places))
            computed += len(ids)
        return torch.cat(parts), computed


def whole_sequence(model: Model) -> WholeSequence:
    def forward(ids: Sequence[int], wanted: Sequence[int]) -> Tensor:
        hidden = encode_rows(model, ids, range(len(ids)), model.geometry.empty_cache(len(ids)))
        return model.logits(hidden[list(wanted)])

    return forward
