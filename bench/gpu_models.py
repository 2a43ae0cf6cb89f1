"""Models for the GPU benchmark: made-up checkpoints, and transformers' model of any checkpoint."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import save_file
from tokenizers import ByteLevelBPETokenizer

from midspan.engine.loading.causal import CausalBuilder
from midspan.engine.loading.presets import Preset
from midspan.engine.models.causal_adapter import Adapters, CausalAdapter
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.llama_weights import LlamaWeights
from midspan.engine.runner.backend_config import BackendConfig

MASKS, RANK = 8, 32
NOISE_LENGTH = 1_000_003
"""A prime, so that no two rows of a matrix are alike."""


class Shape(NamedTuple):
    """A Llama, in transformers' words."""

    num_hidden_layers: int
    hidden_size: int
    num_attention_heads: int
    num_key_value_heads: int
    intermediate_size: int
    vocab_size: int


SHAPES = {
    "block-small": Shape(30, 576, 9, 3, 1536, 49152),
    "block-medium": Shape(32, 960, 15, 5, 2560, 49152),
    **dict.fromkeys(("code-small", "dcoder"), Shape(24, 896, 14, 2, 4864, 151936)),
    **dict.fromkeys(("code-medium", "causal"), Shape(28, 1536, 12, 2, 8960, 151936)),
    **dict.fromkeys(("code-large", "dreamon"), Shape(28, 3584, 28, 4, 18944, 152064)),
}


class RandomTensor(NamedTuple):
    """Stands in for a `StoredTensor`, so that no weights need be written."""

    shape: tuple[int, ...]
    seed: int

    def read(self, rows: slice = slice(None)) -> NDArray[np.float32]:
        if len(self.shape) == 1:
            return np.ones(self.shape, np.float32)[rows]
        length = min(NOISE_LENGTH, self.shape[0] * self.shape[1])
        noise = np.random.default_rng(self.seed).random(length, np.float32) - 0.5
        return np.resize(noise * self.shape[1] ** -0.5, self.shape)[rows]


def made_up(shape: Shape, texts: Iterable[str], folder: Path) -> CausalBuilder:
    """Random weights and a random drafting adapter, with a tokenizer learnt from `texts`."""
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, shape.vocab_size, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"model_type": "llama", "rms_norm_eps": 1e-5, "rope_theta": 1e5, **shape._asdict()}
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    (folder / "tokenizer_config.json").write_text("{}")
    save_file({}, folder / "model.safetensors")
    preset = Preset("random weights", str(folder))
    checkpoint = Checkpoint(preset.name, folder, {})
    tensors = empty_reference(checkpoint, torch.device("meta"), torch.float32).state_dict()
    for seed, (name, tensor) in enumerate(tensors.items()):
        checkpoint.tensors[name] = cast(Any, RandomTensor(tuple(tensor.shape), seed))

    factors = {
        name: (RandomTensor((inputs, RANK), 0).read(), RandomTensor((RANK, outputs), 1).read())
        for name, (outputs, inputs) in checkpoint.projection_shapes.items()
    }
    embeddings = RandomTensor((MASKS, shape.hidden_size), 2).read()
    drafting = CausalAdapter.quantised("drafting", embeddings, factors, {})
    return CausalBuilder(checkpoint, preset, Adapters(drafting))


def transformers_model(builder: CausalBuilder, backend: BackendConfig) -> Any:
    """Over the same weights, with any filling adapter merged in."""
    model = empty_reference(builder.checkpoint, torch.device(backend.device), backend.dtype)
    weights = LlamaWeights(builder.checkpoint, builder.adapters)
    for name, parameter in model.named_parameters():
        parameter.data.copy_(torch.from_numpy(weights[name]))
    return model.eval()


def empty_reference(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM

    is_tied = "lm_head.weight" not in checkpoint.tensors and bool(checkpoint.tensors)
    fields: dict[str, Any] = checkpoint.config | {"tie_word_embeddings": is_tied}
    config = AutoConfig.for_model(**fields)
    with device:
        return AutoModelForCausalLM.from_config(config, dtype=dtype)
