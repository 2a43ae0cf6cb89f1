"""The attention pattern that version-1 adapters were trained on, and must be run with.

    prefix | closed tokens | open tokens, masks |  ...gap...  | tail | suffix

The context never sees the cursor's line, and the adapter acts on that line's rows alone. All rows
see the tail. A block, which is the open tokens and the masks, sees itself whole. Closed tokens are
causal. As the hole's length is unknown, a row has one position counted from the prefix and another
counted from the suffix.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from midspan.engine.diffusion.hole import Hole
from midspan.engine.diffusion.runner import CONTEXT_MASKS, Context, MaskQuery
from midspan.engine.runner.batch import Batch, Ints
from midspan.engine.runner.causal_runner import Prediction
from midspan.engine.runner.steps import Steps

GAP_TOKENS, OPEN_TOKENS = 8, 12
TAIL, CLOSED = -1, -2


@dataclass(frozen=True)
class AdaptedBatch(Batch):
    suffix_positions: Ints
    is_suffix_key: NDArray[np.bool_]
    """[keys]: whether distances to each key are counted by `suffix_positions`."""


def predict_blocks(
    hole: Hole, line: Sequence[int], blocks: Mapping[int, Sequence[MaskQuery]]
) -> Steps[dict[int, list[Prediction]]]:
    """For each n in `blocks`, a block of masks follows `line[:n]`. Its queries count from there."""
    (above, head, tail, below), markers = hole.window, hole.encoder.markers
    blank = [head[0], *[markers.mask] * CONTEXT_MASKS, hole.encoder.vocabulary.newline_id]
    context = Context(above + blank + below, range(len(above), len(above) + len(blank)))

    # A row is its token, its two positions, its group, and how many closed tokens it sees.
    rows = [(token, GAP_TOKENS + i, i - len(tail), TAIL, 0) for i, token in enumerate(tail)]
    closed, far = line[: max(blocks)][:-OPEN_TOKENS], -len(tail) - GAP_TOKENS - OPEN_TOKENS - 1
    rows += [(token, i, far, CLOSED, i + 1) for i, token in enumerate(closed)]
    asked = []
    for n, queries in blocks.items():
        first, length = max(0, n - OPEN_TOKENS), n + GAP_TOKENS + len(tail)
        asked += [query._replace(row=len(rows) + n - first + query.row) for query in queries]
        block = [*line[first:n], *[markers.mask] * (1 + max(query.row for query in queries))]
        rows += [(token, i, i - length, n, first) for i, token in enumerate(block, first)]

    tokens, left, right, group, seen = np.array(rows, np.int32).T
    visible = np.where(group == CLOSED, left < seen[:, None], group == group[:, None])
    visible |= group == TAIL
    plain = context.batch(tokens, context.replaced.start + left, visible, asked, markers.shift)
    is_suffix_key = np.concatenate([np.arange(len(above + below)) >= len(above), group == TAIL])
    batch = AdaptedBatch(
        **vars(plain), suffix_positions=context.replaced.stop + right, is_suffix_key=is_suffix_key
    )
    predictions = iter((yield from hole.predict(context, batch)))
    return {n: [next(predictions) for _ in queries] for n, queries in blocks.items()}
