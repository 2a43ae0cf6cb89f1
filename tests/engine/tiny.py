"""Random checkpoints of a few kilobytes, in each family's real on-disk format, traps included."""

import json
import re

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import AddedToken, ByteLevelBPETokenizer

from midspan.core.completion import Request
from midspan.engine.diffusion.window import WindowEncoder
from midspan.engine.models.checkpoint import Checkpoint

CODE = """import collections

def total(values):
    result = 0
    for value in values:
        result += value
    return result

def mean(values):
    print(len(values))
    return total(values) / len(values)

class Counter:
    def __init__(self, start):
        self.count = start

    def add(self, step):
        self.count = self.count + step
        return self.count
"""
VOCAB_SIZE = 448
"""More than any of the tokenizers has: real checkpoints are padded too."""
SIZES = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "initializer_range": 0.3,
}
ADDED_TOKENS = {
    "modernbert": ["[CLS]", "[SEP]", "[PAD]", "[MASK]", "    "],
    "llama": ["<|endoftext|>"],
    "qwen2": ["<|endoftext|>", "<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>"],
    "qwen3": ["<|endoftext|>"],
    "dcoder": ["<|endoftext|>", "<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<M>"],
    "dream": ["<|endoftext|>", "<|beginoftext|>", "<|mask|>", "<|dlm_pad|>"],
    "dreamon": ["<|endoftext|>", "<|beginoftext|>", "<|mask|>", "<|expand|>"],
    "llada": ["<|endoftext|>", "<|mdm_mask|>"],
}
LLADA_NAMES = {
    "model.embed_tokens": "model.transformer.wte",
    "model.norm": "model.transformer.ln_f",
    "lm_head": "model.transformer.ff_out",
    "model.layers": "model.transformer.blocks",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ff_norm",
    "self_attn.o_proj": "attn_out",
    "self_attn.": "",
    "mlp.gate_proj": "ff_proj",
    "mlp.up_proj": "up_proj",
    "mlp.down_proj": "ff_out",
}


def request_at(source, **fields):
    prefix, suffix = source.split("|")
    return Request(prefix, suffix, **fields)


def ask(engine, source, language="python", **fields):
    return engine.complete(request_at(source, language=language, deadline_s=600, **fields))


def open_checkpoint(folder):
    return Checkpoint(str(folder), folder)


def encoder_of(checkpoint, prefix_tokens=256, suffix_tokens=80):
    return WindowEncoder(checkpoint.vocabulary, checkpoint.markers, prefix_tokens, suffix_tokens)


def reference_model(family):
    """transformers' model with the family's weights. Diffusion families attend both ways."""
    torch.manual_seed(0)
    if family == "modernbert":
        ids = dict.fromkeys(f"{role}_token_id" for role in ("pad", "bos", "eos", "cls", "sep"))
        config = transformers.ModernBertConfig(
            **SIZES | {"num_hidden_layers": 4}, local_attention=16, **ids
        )
        model = transformers.ModernBertForMaskedLM(config)
    else:
        kind = {"llama": "Llama", "llada": "Llama", "qwen3": "Qwen3"}.get(family, "Qwen2")
        config = getattr(transformers, f"{kind}Config")(
            **SIZES,
            **({"head_dim": 16} if family == "qwen3" else {}),
            num_key_value_heads=4 if family == "llada" else 2,
            rope_parameters={"rope_type": "default", "rope_theta": 5e5},
            tie_word_embeddings=family in ("llama", "qwen2", "dcoder"),
        )
        config.is_causal = family in ("llama", "qwen2", "qwen3")
        model = getattr(transformers, f"{kind}ForCausalLM")(config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # Norms start as ones and biases as zeros, which hide faults.
                parameter.add_(torch.randn_like(parameter), alpha=0.2)
    return model.eval()


def write_checkpoint(family, folder):
    folder.mkdir()
    added = write_tokenizer(family, folder)
    model = reference_model(family)
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    config.pop("is_causal", None)
    tensors = {name: tensor.clone() for name, tensor in model.state_dict().items()}

    if family == "dcoder":
        save_file(tensors, folder / "model.safetensors")
        wrong = {"mask_token_id": added["<|endoftext|>"]}
        (folder / "generation_config.json").write_text(json.dumps(wrong))
    if family in ("dream", "dreamon"):
        end = added["<|endoftext|>"]
        config |= {"model_type": "Dream", "mask_token_id": added["<|mask|>"], "rope_scaling": None}
        config |= {"bos_token_id": end, "eos_token_id": end}
        config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
        if family == "dreamon":
            config["expand_token_id"] = added["<|expand|>"]
        write_shards(tensors, folder)
    if family == "llada":
        pattern = "|".join(map(re.escape, LLADA_NAMES))
        renamed = {re.sub(pattern, lambda m: LLADA_NAMES[m[0]], n): t for n, t in tensors.items()}
        write_shards(renamed, folder)
        config = {"model_type": "llada", "d_model": 32, "n_layers": 2, "n_heads": 4}
        config |= {"n_kv_heads": 4, "mlp_hidden_size": 48, "weight_tying": False}
        config |= {"rope_theta": 5e5, "rms_norm_eps": 1e-6, "vocab_size": VOCAB_SIZE}
        config["mask_token_id"] = added["<|mdm_mask|>"]
    if family in ("dream", "dreamon", "llada"):
        config["auto_map"] = {"AutoModel": "modeling.Model"}
        (folder / "modeling.py").write_text("raise SystemExit('remote code was run')")
    (folder / "config.json").write_text(json.dumps(config))


def write_shards(tensors, folder):
    (folder / "model.safetensors").unlink()
    shards = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({n: t for n, t in tensors.items() if shards[n] == shard}, folder / shard)
    index = {"metadata": {}, "weight_map": shards}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def write_tokenizer(family, folder):
    if family in ("modernbert", "llama"):
        tokenizer = ByteLevelBPETokenizer()
        tokenizer.train_from_iterator([CODE], 400, min_frequency=1, show_progress=False)
    else:
        trained = transformers.Qwen2Tokenizer().train_new_from_iterator([[CODE]], 400)
        tokenizer = trained.backend_tokenizer
    texts = ADDED_TOKENS[family]
    tokenizer.add_tokens([AddedToken(text, special=not text.isspace()) for text in texts])
    added = {text: tokenizer.token_to_id(text) for text in texts}

    config = {"added_tokens_decoder": {added[text]: {"content": text} for text in texts}}
    if family == "modernbert":
        config |= {"cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": "[MASK]"}
    if family in ("dream", "dreamon"):
        config["bos_token"] = "<|beginoftext|>"
        tokenizer.model.save(str(folder))
    else:
        tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return added


def random_adapter(checkpoint, path):
    """In version 1 of the format, which nothing in midspan writes any more."""
    if checkpoint.config["model_type"] == "modernbert":
        shapes = {
            name.removeprefix("model.").removesuffix(".weight"): tensor.shape
            for name, tensor in checkpoint.tensors.items()
            if ".W" in name or "dense" in name
        }
    else:
        shapes = checkpoint.projection_shapes
    generator, tensors = torch.Generator().manual_seed(1), {}
    for name, (outputs, inputs) in sorted(shapes.items()):
        for part, shape in (("down", (inputs, 4)), ("up", (4, outputs))):
            tensors[f"{name}.{part}"] = (torch.randn(shape, generator=generator) / 6).half()
    card = {"version": 1, "base": checkpoint.name, "base_fingerprint": checkpoint.fingerprint}
    save_file(tensors, path, {"midspan": json.dumps(card)})
    return path
