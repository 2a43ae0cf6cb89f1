"""A causal model in float32, one layer in memory at a time, so that any size can be checked."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from midspan.core.completion import Progress
from midspan.engine.models.causal_adapter import Adapters
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.families import rope_theta
from midspan.engine.models.llama_weights import EMBEDDING, HEAD, LlamaWeights
from midspan.engine.runner.batch import Floats
from midspan.engine.runner.native_calibration import CalibrationPass
from midspan.engine.runner.native_weights import embedding_of, projections, shape_of

HEAD_SLICE_TOKENS = 2048


def next_token_logprobs(
    base: Checkpoint, adapters: Adapters, tokens: Sequence[int], progress: Progress
) -> Floats:
    """returns: [tokens - 1], of each token after those before it"""
    shape, weights = (
        replace(shape_of(base, adapters), sinks=0),
        LlamaWeights(base, adapters.filling),
    )
    embedded = embedding_of(base, adapters)[np.array(tokens[:-1], np.int32)]
    forward = CalibrationPass(shape, rope_theta(base.config), embedded, is_causal=True)
    for index in range(shape.layers):
        progress("Comparing with float32", index / shape.layers)
        names = (f"model.layers.{index}.self_attn.{part}_norm.weight" for part in "qk")
        head_gains = [weights[name] for name in names if name in weights]
        forward.layer(dict(projections(weights, f"model.layers.{index}")), head_gains)
    sizes = np.sqrt(np.square(forward.stream).mean(-1, keepdims=True) + shape.norm_eps)
    hidden = forward.stream / sizes * weights["model.norm.weight"]
    head, step = base.tensors[HEAD if HEAD in weights else EMBEDDING], HEAD_SLICE_TOKENS
    slices = (head.read(slice(first, first + step)) for first in range(0, head.shape[0], step))
    logits = np.hstack([hidden @ one.T for one in slices])
    logprobs: Floats = logits[np.arange(len(hidden)), tokens[1:]] - np.logaddexp.reduce(logits, -1)
    return logprobs
