"""A GGUF file in the terms of the checkpoint folder that it was converted from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from midspan.core.errors import MidspanError
from midspan.engine.models.families import OWN_SERVER, model_type_of, refuse_unsupported
from midspan.engine.models.files import Contents, Floats, StoredTensor, gguf_parts

CONFIG_KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "rope.freq_base": "rope_theta",
}
TENSOR_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "blk": "model.layers",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
}
INTERLEAVED_TYPES = ("llama", "llada")
LIST_HEADER = np.dtype([("kind", "<u4"), ("count", "<u8")])

WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
QWEN2 = WORDS + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
SPLIT_PATTERNS = {
    **dict.fromkeys(("gpt-2", "mellum"), (GPT2,)),
    **dict.fromkeys(("smollm", "starcoder", "refact"), (r"\p{N}", GPT2)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen", "bailingmoe"), (QWEN2,)),
    "llama-bpe": (WORDS + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES,),
    "seed-coder": (WORDS + r"\p{N}| ?[^\s\p{L}\p{N}\r\n]+" + SPACES,),
}
"""Applied in turn. Qwen2's pattern cuts `f(x12);\\n` into `f`, `(x`, `1`, `2`, `);\\n`."""
PADDING = re.compile(r"\[PAD\d+\]")
"""The converter's name for an id that the tokenizer lacks. Older files call it user-defined."""


class Reader(gguf.GGUFReader):
    """The library makes arrays for each element of a list, which costs Qwen's vocabulary many
    seconds and most of a gigabyte. It also reads past the end of a file without saying so."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        if offset + np.dtype(dtype).itemsize * int(count) > len(self.data):
            raise self._cut_short()
        return super()._get(offset, dtype, count, override_order)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        """returns: the field's size in bytes, its arrays, which of them are values, and its type"""
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        [(kind, count)] = self._get(orig_offs, LIST_HEADER).tolist()
        offset, data, texts = orig_offs + LIST_HEADER.itemsize, self.data.data, []
        if kind != gguf.GGUFValueType.STRING:
            values = self._get(offset, self.gguf_scalar_to_np[kind], count)
            return LIST_HEADER.itemsize + values.nbytes, [values], [0], [raw_type]
        for _ in range(count):
            start = offset + 8  # A string follows its length.
            offset = start + int.from_bytes(data[offset:start], "little")
            if offset > len(data):
                raise self._cut_short()
            texts.append(str(data[start:offset], "utf-8"))
        return offset - orig_offs, [np.array(texts, object)], [0], [raw_type]

    def _cut_short(self) -> ValueError:
        return ValueError(f"the file ends early, after {len(self.data):,} bytes")


@dataclass(frozen=True)
class InterleavedTensor(StoredTensor):
    """llama.cpp rotates a head's neighbouring channels, where we rotate its two halves."""

    heads: int = 1

    def read_stored(self, rows: slice = slice(None)) -> NDArray[Any]:
        order = np.arange(self.shape[0]).reshape(self.heads, -1, 2).mT.ravel()[rows]
        return super().read_stored(slice(order.max() + 1))[order]


def read_gguf(path: Path) -> Contents:
    if np.fromfile(path, "<u4", 1).tolist() != [gguf.GGUF_MAGIC]:  # Ollama's have no extension.
        raise MidspanError("it is not a GGUF file. For safetensors, name their folder")
    readers = {part: Reader(part) for part in map(path.with_name, gguf_parts(path.name))}
    metadata = {key: field.contents() for key, field in readers[min(readers)].fields.items()}
    config, tokenizer = config_of(metadata), tokenizer_of(metadata)
    tensors = [
        stored_tensor(part, tensor, config)
        for part, reader in readers.items()
        for tensor in reader.tensors
    ]
    is_llama_3 = metadata["tokenizer.ggml.pre"] == "llama-bpe"  # Its older files do not say.
    tokenizer_config = {"add_bos_token": metadata.get("tokenizer.ggml.add_bos_token", is_llama_3)}
    if (start := metadata.get("tokenizer.ggml.bos_token_id")) is not None:
        tokenizer_config["bos_token"] = metadata["tokenizer.ggml.tokens"][start]
    return Contents(config, tokenizer_config, tokenizer, tensors)


def config_of(metadata: Mapping[str, Any]) -> dict[str, Any]:
    architecture = metadata["general.architecture"]
    own = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
    config = {ours: own[theirs] for theirs, ours in CONFIG_KEYS.items() if theirs in own}
    config |= {"model_type": model_type_of(architecture), "tie_word_embeddings": True}
    if (scaling := own.get("rope.scaling.type", "none")) != "none":
        config["rope_scaling"] = {"type": scaling}
    refuse_unsupported(config)
    tokens = own["tokenizer.ggml.tokens"]
    config |= {key: own.get(f"tokenizer.ggml.{key}") for key in ("mask_token_id", "eos_token_id")}
    if "<|expand|>" in tokens:
        config["expand_token_id"] = tokens.index("<|expand|>")
    return config | {"vocab_size": len(tokens)}


def tokenizer_of(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The contents of a tokenizer.json. GGUF only names the rules that split a text."""
    if metadata["tokenizer.ggml.model"] != "gpt2":
        raise MidspanError(f"only byte-level BPE tokenizers are supported: {OWN_SERVER}")
    if (rules := metadata.get("tokenizer.ggml.pre", "default")) not in SPLIT_PATTERNS:
        raise MidspanError(f"the pre-tokenizer {rules!r} is not supported: {OWN_SERVER}")
    tokens, types = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"]
    ids = {text: token for token, text in enumerate(tokens) if not PADDING.fullmatch(text)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in SPLIT_PATTERNS[rules]
    ]
    options = dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False)
    byte_level = {"type": "ByteLevel", **options}
    model = {"type": "BPE", "vocab": ids, "merges": metadata["tokenizer.ggml.merges"]}
    return {
        "model": model | {"ignore_merges": rules == "llama-bpe"},
        "added_tokens": [
            {"id": token, "content": text, **flags}
            for text, token in ids.items()
            if types[token] != gguf.TokenType.NORMAL
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, byte_level]},
        "decoder": byte_level,
    }


def stored_tensor(path: Path, tensor: gguf.ReaderTensor, config: Mapping[str, Any]) -> StoredTensor:
    """A tensor that we do not know, such as an expert's or `rope_freqs`, changes the arithmetic."""
    *words, role = tensor.name.split(".")
    if not all(word in TENSOR_NAMES or word.isdigit() for word in words):
        raise MidspanError(f"a model with the tensor {tensor.name} is not supported: {OWN_SERVER}")
    name = ".".join([*(TENSOR_NAMES.get(word, word) for word in words), role])
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[tensor.tensor_type]
    shape, decode = tuple(tensor.shape.tolist()[::-1]), partial(dequantised, tensor.tensor_type)
    fields = path, name, np.dtype(f"V{block_bytes}"), shape, tensor.data_offset, block_size, decode
    if config["model_type"] in INTERLEAVED_TYPES and words[-1] in ("attn_q", "attn_k"):
        heads = config.get("num_key_value_heads") if words[-1] == "attn_k" else None
        return InterleavedTensor(*fields, heads or config["num_attention_heads"])
    return StoredTensor(*fields)


def dequantised(kind: gguf.GGMLQuantizationType, blocks: NDArray[Any]) -> Floats:
    """GGUF has no checksum, but random bytes soon make a scale that is no number."""
    if not blocks.size:  # A pass may have no rows, which the library cannot reshape.
        return np.zeros((0, blocks.shape[-1] * gguf.GGML_QUANT_SIZES[kind][0]), np.float32)
    try:
        with np.errstate(all="ignore"):
            weights = gguf.dequantize(blocks.view(np.uint8), kind)
    except NotImplementedError as error:
        raise MidspanError(f"{kind.name} weights are not supported: {OWN_SERVER}") from error
    if not np.isfinite(weights).all():
        raise ValueError("some of its weights are not numbers")
    return weights
