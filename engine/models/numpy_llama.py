"""Llama's forward pass in float32, without torch, and with one layer in memory at a time.

So it runs for a model of any size. The native back end is calibrated by it, and the audition holds
every back end to it.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from midspan.core.completion import Progress
from midspan.engine.models.files import Floats
from midspan.engine.models.llama_weights import FINAL_GAINS, LlamaWeights

HEAD_SLICE_TOKENS = 2048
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


class NumpyPass:
    """Its rows are the `sinks`, each of which is a text of its own, and then the `tokens`."""

    def __init__(self, weights: LlamaWeights, tokens: Sequence[int], sinks: Sequence[int] = ()):
        self._weights, self._sinks, rows = weights, len(sinks), len(sinks) + len(tokens)
        self.stream = weights.embedder()(np.array([*sinks, *tokens], np.int32))
        positions = (np.arange(rows, dtype=np.float32) - len(sinks)).clip(0)
        pairs = np.arange(weights.head_dim // 2, dtype=np.float32)
        self._angles = positions[:, None] * weights.theta ** (-2 * pairs / weights.head_dim)
        visible = np.tri(rows, dtype=np.bool_)
        visible[len(sinks) :] |= not weights.checkpoint.is_causal
        visible[:, : len(sinks)] = np.eye(rows, len(sinks))
        self._attention_mask = np.where(visible, 0, -np.inf).astype(np.float32)
        self.input_sizes: dict[str, Floats] = {}
        """Of each projection in the layer that ran last, before its norm's gains."""

    def run(self, layer: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        """returns: the sinks' keys and values, [sinks, kv_heads, head_dim]"""
        weights, rows = self._weights, len(self.stream)

        def project(name: str, inputs: Floats) -> Floats:
            self.input_sizes[name] = self.sizes(inputs)
            gains, bias = layer.get(f"{name}.gains", 1), layer.get(f"{name}.bias", 0)
            return np.asarray((inputs * gains) @ layer[name].T + bias, np.float32)

        heads = project("qkv", self.normed(self.stream)).reshape(rows, -1, weights.head_dim)
        bounds = [weights.heads, weights.heads + weights.kv_heads]
        queries, keys, values = np.split(heads.transpose(1, 0, 2), bounds)
        if weights.has_head_norms:
            query_gains, key_gains = layer["head_gains"]
            queries, keys = self.normed(queries) * query_gains, self.normed(keys) * key_gains
        sharing = weights.heads // weights.kv_heads
        scores = self._rotated(queries) @ self._rotated(keys).repeat(sharing, 0).mT
        scores = scores * weights.head_dim**-0.5 + self._attention_mask
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        attended = shares @ values.repeat(sharing, 0) / shares.sum(-1, keepdims=True)
        self.stream += project("out", attended.transpose(1, 0, 2).reshape(rows, -1))
        gates, ups = np.split(project("gate_up", self.normed(self.stream)), 2, axis=1)
        self.stream += project("down", gates * (1 + np.tanh(gates / 2)) / 2 * ups)
        return keys.transpose(1, 0, 2)[: self._sinks], values.transpose(1, 0, 2)[: self._sinks]

    def sizes(self, inputs: Floats) -> Floats:
        """Each channel's RMS. The first row of a text is an outlier, and is left out."""
        sizes: Floats = np.sqrt(np.square(inputs[self._sinks + 1 :]).mean(0))
        return sizes

    def normed(self, rows: Floats) -> Floats:
        mean_squares: Floats = np.square(rows).mean(-1, keepdims=True)
        normed: Floats = rows / np.sqrt(mean_squares + np.float32(self._weights.norm_eps))
        return normed

    def _rotated(self, heads: Floats) -> Floats:
        (low, high), cos, sin = np.split(heads, 2, -1), np.cos(self._angles), np.sin(self._angles)
        rotated: Floats = np.concatenate([low * cos - high * sin, high * cos + low * sin], -1)
        return rotated


def next_token_logprobs(weights: LlamaWeights, tokens: Sequence[int], progress: Progress) -> Floats:
    """returns: [tokens - 1], of each token after those before it"""
    forward, step = NumpyPass(weights, tokens[:-1]), HEAD_SLICE_TOKENS
    for index in range(weights.layers):
        progress("Comparing with float32", index / weights.layers)
        forward.run(weights.layer(index))
    hidden = forward.normed(forward.stream) * weights[FINAL_GAINS]
    starts = range(0, weights.vocabulary, step)
    logits = np.hstack([hidden @ weights.rows(weights.head, n, n + step).T for n in starts])
    logprobs: Floats = logits[np.arange(len(hidden)), tokens[1:]] - np.logaddexp.reduce(logits, -1)
    return logprobs
