"""Converts a checkpoint folder to GGUF as llama.cpp's converter does."""

import json

import gguf
import numpy as np

from midspan.engine.models.families import rope_theta
from midspan.engine.models.vocabulary import read_tokenizer
from tests.engine.tiny import open_checkpoint


def write_gguf(folder, path, kind="F32", metadata=None, tensors=None, **options):
    """`metadata` and `tensors` add to the checkpoint's, or replace them."""
    checkpoint = open_checkpoint(folder)
    config, quantisation = checkpoint.config, gguf.GGMLQuantizationType[kind]
    architecture = config["model_type"].lower()
    values = metadata_of(checkpoint, architecture) | (metadata or {})
    writer = gguf.GGUFWriter(path, values.pop("general.architecture", architecture), **options)
    for key, value in values.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, config["num_hidden_layers"])
    weights = {name: tensor.read() for name, tensor in checkpoint.tensors.items()}
    for name, weight in (weights | (tensors or {})).items():
        if architecture in ("llama", "llada") and ("q_proj" in name or "k_proj" in name):
            heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
            halves = weight.reshape(heads, 2, -1, *weight.shape[1:])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)  # noqa: PLW2901
        theirs = names.get_name(name, (".weight", ".bias")) or name
        if weight.ndim == 2 and weight.shape[1] % gguf.GGML_QUANT_SIZES[quantisation][0] == 0:
            writer.add_tensor(theirs, gguf.quantize(weight, quantisation), raw_dtype=quantisation)
        else:
            writer.add_tensor(theirs, np.ascontiguousarray(weight))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def metadata_of(checkpoint, architecture):
    config = checkpoint.config
    tokenizer_config = json.loads((checkpoint.folder / "tokenizer_config.json").read_text())
    tokenizer = read_tokenizer(checkpoint.folder, tokenizer_config)
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    texts = {token: text for text, token in tokenizer["model"]["vocab"].items()} | added
    ids = range(config["vocab_size"])
    kinds = dict.fromkeys(texts, "NORMAL") | dict.fromkeys(added, "CONTROL")
    merges = tokenizer["model"]["merges"]
    rules = {"ByteLevel": "gpt-2", "Sequence": "qwen2"}[tokenizer["pre_tokenizer"]["type"]]
    vocabulary = {
        "model": "gpt2",
        "pre": "smollm" if "SmolLM2" in checkpoint.name else rules,
        "tokens": [texts.get(token, f"[PAD{token}]") for token in ids],
        "token_type": [int(gguf.TokenType[kinds.get(token, "UNUSED")]) for token in ids],
        "merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in merges],
        **{
            key: config[key]
            for key in ("mask_token_id", "eos_token_id")
            if config.get(key) is not None
        },
    }
    if "bos_token" in tokenizer_config:
        vocabulary["bos_token_id"] = vocabulary["tokens"].index(tokenizer_config["bos_token"])
    shape = {
        "block_count": config["num_hidden_layers"],
        "embedding_length": config["hidden_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": rope_theta(config),
        **({"attention.key_length": config["head_dim"]} if architecture == "qwen3" else {}),
    }
    return {
        **{f"{architecture}.{key}": value for key, value in shape.items()},
        **{f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()},
    }
