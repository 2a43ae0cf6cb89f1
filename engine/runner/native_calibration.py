"""The calibration pass, which runs in float32 while the model is packed. It yields two things.

*Sinks.* Every token attends to a prompt's first, whose activations are a hundred times theirs. In 8
bits, that one row causes most of a pass's error. But it sees only itself, so its whole row
can be had in advance, for the few tokens that begin prompts: markers, and the starts of comments.

*Sizes.* How large each channel's activations are on a sample of code decides how its share of the
rounding error is split between them and the weights.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from midspan.core.languages import SUFFIXES_BY_LANGUAGE, comment_in
from midspan.engine.models.causal_adapter import Adapters
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.runner.batch import Floats
from midspan.kernels.cpu.layout import Shape, rotations

SAMPLE = '''# shop/orders.py
from decimal import Decimal

class Order:
    """What one customer asked for, and has not yet paid."""

    def total(self, tax_rate=0.2):
        prices = [item.price * item.count for item in self.items if not item.is_free]
        return round(sum(prices) * Decimal(1 + tax_rate), 2)

// web/cart.ts
export async function loadCart(userId: string): Promise<Cart | null> {
  const response = await fetch(`/api/carts/${userId}`, { method: "GET" });
  if (!response.ok) {
    throw new Error("could not load the cart");
  }
  return response.json();
}

// stock/count.c
static int count_free(const struct shelf *shelves, size_t n) {
\tint found = 0;
\tfor (size_t i = 0; i < n; i++)
\t\tfound += shelves[i].item == NULL;
\treturn found;
}
'''


class Projection(NamedTuple):
    weight: Floats
    bias: Floats
    gains: Floats
    """Of the norm before it, or ones."""


def sink_tokens(checkpoint: Checkpoint, adapters: Adapters) -> list[int]:
    comments = {comment_in(language, "path") for language in SUFFIXES_BY_LANGUAGE}
    markers = checkpoint.markers
    learnt = adapters.filling.markers if adapters.filling else ()
    openers = (checkpoint.vocabulary.encode(comment)[0] for comment in comments)
    return sorted({*markers.start, *markers.stop, *learnt, *openers})


class CalibrationPass:
    """Its rows are the sinks, each alone, and then the sample."""

    def __init__(self, shape: Shape, theta: float, embedded: Floats, is_causal: bool) -> None:
        self._shape, self.stream = shape, embedded
        positions = (np.arange(len(embedded), dtype=np.int32) - shape.sinks).clip(0)
        turns = rotations(shape, theta, positions).reshape(len(embedded), 2, -1)
        self._cos, self._sin = turns[..., : shape.true_head_dim // 2].transpose(1, 0, 2)
        visible = np.tri(len(embedded), dtype=np.bool_)
        visible[shape.sinks :] |= not is_causal
        visible[:, : shape.sinks] = np.eye(len(embedded), shape.sinks)
        self._attention_mask = np.where(visible, 0, -np.inf).astype(np.float32)
        self.input_sizes: dict[str, Floats] = {}
        """Each input channel's RMS before the norm's gains, in the layer that ran last."""

    def layer(
        self, projections: Mapping[str, Projection], head_gains: Sequence[Floats]
    ) -> tuple[Floats, Floats]:
        """returns: the sinks' keys and values, [sinks, kv_heads, head_dim]"""
        shape, rows = self._shape, len(self.stream)

        def project(name: str, inputs: Floats) -> Floats:
            self.input_sizes[name] = self._sizes(inputs)
            weight, bias, gains = projections[name]
            return (inputs * gains) @ weight.T + bias

        heads = project("qkv", self._normed(self.stream)).reshape(rows, -1, shape.true_head_dim)
        bounds = [shape.heads, shape.heads + shape.kv_heads]
        queries, keys, values = np.split(heads.transpose(1, 0, 2), bounds)
        if head_gains:
            queries, keys = (
                self._normed(queries) * head_gains[0],
                self._normed(keys) * head_gains[1],
            )
        scores = self._rotated(queries) @ self._rotated(keys).repeat(shape.sharing, 0).mT
        scores = scores * shape.true_head_dim**-0.5 + self._attention_mask
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        attended = shares @ values.repeat(shape.sharing, 0) / shares.sum(-1, keepdims=True)
        self.stream += project("out", attended.transpose(1, 0, 2).reshape(rows, -1))
        gates, ups = np.split(project("gate_up", self._normed(self.stream)), 2, axis=1)
        self.stream += project("down", gates * (1 + np.tanh(gates / 2)) / 2 * ups)
        return keys.transpose(1, 0, 2)[: shape.sinks], values.transpose(1, 0, 2)[: shape.sinks]

    def head_input_sizes(self) -> Floats:
        return self._sizes(self._normed(self.stream))

    def _sizes(self, inputs: Floats) -> Floats:
        sizes: Floats = np.sqrt(np.square(inputs[self._shape.sinks + 1 :]).mean(0))
        return sizes

    def _normed(self, rows: Floats) -> Floats:
        mean_squares: Floats = np.square(rows).mean(-1, keepdims=True)
        normed: Floats = rows / np.sqrt(mean_squares + np.float32(self._shape.norm_eps))
        return normed

    def _rotated(self, heads: Floats) -> Floats:
        (low, high), cos, sin = np.split(heads, 2, axis=-1), self._cos, self._sin
        rotated: Floats = np.concatenate([low * cos - high * sin, high * cos + low * sin], -1)
        return rotated
