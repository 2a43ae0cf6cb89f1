"""Batches made by hand, for a back end without a runner."""

import numpy as np

from midspan.engine.runner.batch import Batch, Segment
from midspan.engine.runner.causal_runner import ANY_RANK


def chain(cached, rows, queries):
    """Rows that follow `cached` tokens. The last are asked about."""
    keys = np.arange(cached + rows, dtype=np.int32)
    asked = [(slot, 0, ANY_RANK.stop, 0, 0) for slot in keys[len(keys) - queries :]]
    segment = Segment(range(rows), keys, np.tri(rows, dtype=np.bool_))
    slots = keys[cached:]
    return Batch(slots % 400, slots, slots, [segment], np.array(asked, np.int32).reshape(-1, 5))
