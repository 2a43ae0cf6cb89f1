"""ModernBERT's forward pass."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.nn import functional

from midspan.core.errors import MidspanError
from midspan.engine.model import Adapt, Attend, Geometry, Reach, unadapted
from midspan.kernels.linear import Packer, plain

PROJECTIONS = ("attn.Wqkv", "attn.Wo", "mlp.Wi", "mlp.Wo")


class ModernBert:
    """A pre-norm encoder with gated MLPs, in which most layers attend only nearby."""

    def __init__(
        self, config: Mapping[str, Any], read: Callable[[str], Tensor], pack: Packer = plain
    ) -> None:
        """`read` gives a checkpoint's tensor by name, on the device and in the type to run in."""
        refuse_unsupported(config)
        reaches = reaches_of(config)
        layers = [f"layers.{index}" for index in range(len(reaches))]
        self._embedding = read("model.embeddings.tok_embeddings.weight")
        self.vocab_size, width = self._embedding.shape
        heads = config["num_attention_heads"]
        self.geometry = Geometry(
            reaches, heads, width // heads, self._embedding.device, self._embedding.dtype
        )

        self._eps = config.get("norm_eps", 1e-5)
        norms = ["embeddings.norm", "final_norm", "head.norm"]
        norms += [f"{layer}.attn_norm" for layer in layers[1:]]
        norms += [f"{layer}.mlp_norm" for layer in layers]
        self._norms = {name: read(weight_key(name)) for name in norms}

        self._linears = {}
        self.projection_shapes = {}
        for name in [
            *(f"{layer}.{part}" for layer in layers for part in PROJECTIONS),
            "head.dense",
        ]:
            weight = read(weight_key(name))
            self._linears[name] = pack(weight)
            self.projection_shapes[name] = (weight.shape[0], weight.shape[1])
        tied = config.get("tie_word_embeddings", True)
        self._decoder = pack(self._embedding if tied else read("decoder.weight"))
        self._decoder_bias = read("decoder.bias") if config.get("decoder_bias", True) else 0

    def hidden(self, ids: Tensor, attend: Attend, adapt: Adapt = unadapted) -> Tensor:
        """ids: [rows] -> [rows, width]"""
        geometry = self.geometry
        stream = self._norm("embeddings.norm", self._embedding[ids])
        for index in range(len(geometry.reaches)):
            layer = f"layers.{index}"
            normed = self._norm(f"{layer}.attn_norm", stream) if index else stream
            qkv = self._project(f"{layer}.attn.Wqkv", normed, adapt)
            qkv = qkv.view(-1, 3, geometry.kv_heads, geometry.head_dim).permute(1, 2, 0, 3)
            queries, keys_values = qkv.split([1, 2])
            attended = attend(index, queries[0], keys_values).transpose(0, 1).flatten(1)
            stream = stream + self._project(f"{layer}.attn.Wo", attended, adapt)

            normed = self._norm(f"{layer}.mlp_norm", stream)
            inner, gate = self._project(f"{layer}.mlp.Wi", normed, adapt).chunk(2, -1)
            stream = stream + self._project(f"{layer}.mlp.Wo", functional.gelu(inner) * gate, adapt)
        return stream

    def logits(self, hidden: Tensor, adapt: Adapt = unadapted) -> Tensor:
        """hidden: [rows, width] -> [rows, vocab]"""
        dense = self._project("head.dense", self._norm("final_norm", hidden), adapt)
        return self._decoder(self._norm("head.norm", functional.gelu(dense))) + self._decoder_bias

    def _project(self, name: str, rows: Tensor, adapt: Adapt) -> Tensor:
        return adapt(name, rows, self._linears[name](rows))

    def _norm(self, name: str, rows: Tensor) -> Tensor:
        return functional.layer_norm(rows, rows.shape[-1:], self._norms[name], eps=self._eps)


def weight_key(name: str) -> str:
    return f"{name}.weight" if name.startswith("head.") else f"model.{name}.weight"


def reaches_of(config: Mapping[str, Any]) -> tuple[Reach, ...]:
    """Each layer's reach, from a config as transformers 4 or 5 writes it."""
    rope = config.get("rope_parameters") or {}
    whole = Reach(
        rope.get("full_attention", {}).get("rope_theta") or config.get("global_rope_theta", 160e3)
    )
    local = Reach(
        rope.get("sliding_attention", {}).get("rope_theta") or config.get("local_rope_theta", 10e3),
        config.get("local_attention", 128) // 2,
    )
    if kinds := config.get("layer_types"):
        return tuple(whole if kind == "full_attention" else local for kind in kinds)
    period = config.get("global_attn_every_n_layers", 3)
    return tuple(local if i % period else whole for i in range(config["num_hidden_layers"]))


def refuse_unsupported(config: Mapping[str, Any]) -> None:
    expected = {"hidden_activation": "gelu", "classifier_activation": "gelu"} | dict.fromkeys(
        ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False
    )
    for key, value in expected.items():
        if config.get(key, value) != value:
            raise MidspanError(f"ModernBERT with {key} = {config[key]} is not supported")
