"""What a checkpoint's files imply about how to use it. A preset can override each conclusion."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from midspan.core.errors import MidspanError

Length = Literal["search", "calibrated-search", "expand", "causal"]
"""How the end of a span is found when there is no adapter."""

MODEL_TYPES = ("modernbert", "llama", "qwen2", "qwen3", "Dream", "llada")
OWN_SERVER = "run it in llama.cpp, Ollama or vLLM, and name that in the `engine` setting"
OPEN_DCODER_MASK = "<M>"
FUSED_PROJECTIONS = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "out": ("self_attn.o_proj",),
    "gate_up": ("mlp.gate_proj", "mlp.up_proj"),
    "down": ("mlp.down_proj",),
}
MODERNBERT_CONFIG = {
    **dict.fromkeys(("hidden_activation", "classifier_activation"), "gelu"),
    **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False),
}
LLADA_CONFIG_KEYS = (
    ("d_model", "hidden_size"),
    ("n_layers", "num_hidden_layers"),
    ("n_heads", "num_attention_heads"),
    ("n_kv_heads", "num_key_value_heads"),
    ("weight_tying", "tie_word_embeddings"),
)
LLADA_TENSOR_NAMES = (
    (r"^model\.transformer\.wte", "model.embed_tokens"),
    (r"^model\.transformer\.ln_f", "model.norm"),
    (r"^model\.transformer\.ff_out", "lm_head"),
    (r"^model\.transformer\.blocks", "model.layers"),
    (r"\.attn_norm", ".input_layernorm"),
    (r"\.ff_norm", ".post_attention_layernorm"),
    (r"\.([qkv]_proj)", r".self_attn.\1"),
    (r"\.attn_out", ".self_attn.o_proj"),
    (r"\.ff_proj", ".mlp.gate_proj"),
    (r"\.up_proj", ".mlp.up_proj"),
    (r"\.ff_out", ".mlp.down_proj"),
)


@dataclass(frozen=True)
class Markers:
    """A model's control tokens and habits. Ids collide across families, so none is assumed."""

    length: Length
    mask: int = -1
    shift: int = 0
    """1 where a row predicts the token after it, as in models made from causal ones."""
    start: tuple[int, ...] = ()
    end: tuple[int, ...] = ()
    stop: tuple[int, ...] = ()
    """The control tokens that the model may produce to end its answer."""
    expand: int = -1


def markers_of(
    config: Mapping[str, Any], tokenizer_config: Mapping[str, Any], added: Mapping[str, int]
) -> Markers:
    """`added` gives the id of each token that was added to the tokenizer.

    generation_config.json is never read: Open-dCoder's names the wrong mask.
    """

    def role(name: str) -> int:
        token = tokenizer_config[f"{name}_token"]
        return added[token if isinstance(token, str) else token["content"]]

    refuse_unsupported(config)
    match config["model_type"]:
        case "modernbert":
            return Markers("search", role("mask"), start=(role("cls"),), end=(role("sep"),))
        case "Dream" if "expand_token_id" in config:
            # The config's start token can differ from the tokenizer's, which is the one it saw.
            end, expand = (config["eos_token_id"],), config["expand_token_id"]
            return Markers("expand", config["mask_token_id"], 1, (role("bos"),), end, end, expand)
        case "Dream":
            return Markers("calibrated-search", config["mask_token_id"], shift=1)
        case "llada":
            return Markers("calibrated-search", config["mask_token_id"])
        case "qwen2" if OPEN_DCODER_MASK in added:  # Its config is an ordinary causal model's.
            return Markers("calibrated-search", added[OPEN_DCODER_MASK], shift=1)
    return Markers(
        "causal",
        start=(role("bos"),) if tokenizer_config.get("add_bos_token") else (),
        stop=tuple(token for text, token in added.items() if not text.isspace()),
    )


def refuse_unsupported(config: Mapping[str, Any]) -> None:
    """Refuses what we would compute wrongly. It needs no weights, so it runs before they come."""
    if (kind := config.get("model_type")) not in MODEL_TYPES:
        raise MidspanError(
            f"models of type {kind!r} are not supported; the types are {', '.join(MODEL_TYPES)}. "
            f"For another, {OWN_SERVER}"
        )
    if method := quantisation_of(config):
        raise MidspanError(
            f"{method} weights are not supported: name the unquantised model, or {OWN_SERVER}"
        )
    if kind != "modernbert":
        rope_theta(config)
        return
    for key, value in MODERNBERT_CONFIG.items():
        if config.get(key, value) != value:
            raise MidspanError(f"ModernBERT with {key} = {config[key]} is not supported")


def model_type_of(architecture: str) -> str:
    """Maps GGUF's name to transformers'. GGUF's ModernBERT predicts no tokens, and is refused."""
    return "Dream" if architecture == "dream" else architecture


def quantisation_of(config: Mapping[str, Any]) -> str:
    """The method's name, or nothing for plain weights."""
    match config.get("quantization_config") or config.get("quantization") or None:
        case {"config_groups": {"group_0": {"weights": {"type": "float", "num_bits": bits}}}}:
            return f"FP{bits}"
        case {"quant_method": str(method)} if "fp8" in method.lower():
            return "FP8"
        case {"quant_method": str(method)}:
            return method.upper() if method in ("awq", "gptq") else method
        case {"bits": bits}:
            return f"{bits}-bit"
        case None:
            return ""
    return "quantised"


def standard_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """LLaDA is a Llama under other names."""
    if config.get("model_type") != "llada":
        return dict(config)
    renamed = {ours: config[theirs] for theirs, ours in LLADA_CONFIG_KEYS}
    return {**config, **renamed, "vocab_size": config.get("embedding_size") or config["vocab_size"]}


def standard_tensor_name(name: str) -> str:
    if name.startswith("model.transformer."):
        for pattern, replacement in LLADA_TENSOR_NAMES:
            name = re.sub(pattern, replacement, name)
    return name


def rope_theta(config: Mapping[str, Any]) -> float:
    """From a config as transformers 4 or 5 writes it. What we would compute wrongly is refused."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if (kind := rope.get("rope_type") or rope.get("type") or "default") != "default":
        raise MidspanError(f"models with {kind} rotary scaling are not supported: {OWN_SERVER}")
    if config.get("use_sliding_window") or config.get("hidden_act", "silu") != "silu":
        raise MidspanError("Llama-family models with sliding windows or no SiLU are not supported")
    return float(rope.get("rope_theta") or config.get("rope_theta", 10e3))
