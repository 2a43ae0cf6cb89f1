"""A Llama-family model's sizes and float32 weights, as every back end reads them. No torch."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from midspan.engine.models.causal_adapter import NO_ADAPTERS, Adapters
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.families import FUSED_PROJECTIONS, rope_theta
from midspan.engine.models.files import Floats

EMBEDDING, HEAD, FINAL_GAINS = "model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"
NORM_BEFORE = {"qkv": "input_layernorm", "gate_up": "post_attention_layernorm"}


class LlamaWeights:
    """A tensor is read when it is asked for, with any filling adapter merged in, and not kept."""

    def __init__(self, checkpoint: Checkpoint, adapters: Adapters = NO_ADAPTERS) -> None:
        self.checkpoint, self.adapters = checkpoint, adapters
        config, tensors = checkpoint.config, checkpoint.tensors
        self.vocabulary, self.width = tensors[EMBEDDING].shape
        self.layers: int = config["num_hidden_layers"]
        self.heads: int = config["num_attention_heads"]
        self.kv_heads: int = config.get("num_key_value_heads") or self.heads
        self.head_dim: int = config.get("head_dim") or self.width // self.heads
        self.norm_eps: float = config["rms_norm_eps"]
        self.theta = rope_theta(config)
        self.has_head_norms = "model.layers.0.self_attn.q_norm.weight" in tensors
        self.biased = tuple(
            name
            for name, parts in FUSED_PROJECTIONS.items()
            if f"model.layers.0.{parts[0]}.bias" in tensors
        )
        # Some checkpoints say that the head is tied, and hold one of their own all the same.
        self.head = EMBEDDING if config.get("tie_word_embeddings") and HEAD not in tensors else HEAD
        self._learnt: dict[int, Floats] = {}
        """The embeddings that adapters add or replace. Masks have negative tokens."""
        if filling := adapters.filling:
            self._learnt |= zip(filling.markers, filling.embeddings, strict=True)
        if drafting := adapters.drafting:
            self._learnt |= {-1 - n: row for n, row in enumerate(drafting.embeddings)}

    def __getitem__(self, name: str) -> Floats:
        """A weight by its name in the checkpoint."""
        weight, filling = self.rows(name, 0), self.adapters.filling
        found = re.fullmatch(r"model\.(layers\.\d+)\.(\w+\.\w+_proj)\.weight", name)
        if filling and found:
            layer, part = found.groups()
            fused, parts = next(entry for entry in FUSED_PROJECTIONS.items() if part in entry[1])
            earlier = (f"model.{layer}.{other}.weight" for other in parts[: parts.index(part)])
            start = sum(self.checkpoint.tensors[other].shape[0] for other in earlier)
            down, up = filling.factors(f"{layer}.{fused}")
            weight += up[:, start : start + len(weight)].T @ down.T
        return weight

    def rows(self, name: str, start: int, stop: int | None = None) -> Floats:
        """Some rows of the embedding or the head, which can take gigabytes whole."""
        rows = self.checkpoint.tensors[name].read(slice(start, stop))
        for token, row in self._learnt.items():
            if name == EMBEDDING and start <= token < start + len(rows):
                rows[token - start] = row
        return rows

    def layer(self, index: int) -> dict[str, Floats]:
        """Each fused projection, as `qkv` [outputs, inputs], with any `qkv.bias` and the
        `qkv.gains` of a norm before it. Qwen3 has `head_gains` [2 (queries, keys), head_dim]."""

        def joined(parts: tuple[str, ...], role: str) -> Floats:
            return np.concatenate([self[f"model.layers.{index}.{part}.{role}"] for part in parts])

        layer = {name: joined(parts, "weight") for name, parts in FUSED_PROJECTIONS.items()}
        layer |= {f"{name}.bias": joined(FUSED_PROJECTIONS[name], "bias") for name in self.biased}
        layer |= {f"{name}.gains": joined((norm,), "weight") for name, norm in NORM_BEFORE.items()}
        if self.has_head_norms:
            norms = "self_attn.q_norm", "self_attn.k_norm"
            layer["head_gains"] = joined(norms, "weight").reshape(2, -1)
        return layer

    def embedder(self) -> Callable[[NDArray[np.int32]], Floats]:
        """It holds the table as it is stored, which takes less memory than float32."""
        stored, learnt = self.checkpoint.tensors[EMBEDDING], self._learnt
        table = stored.read_stored()

        def embed(tokens: NDArray[np.int32]) -> Floats:
            rows = stored.decode(table[np.maximum(tokens, 0)])
            for index, token in enumerate(tokens.tolist()):
                if token < 0 or token in learnt:
                    rows[index] = learnt[token]
            return rows

        return embed
