"""Random checkpoints of any size in Qwen2.5's layout, with the outliers reported of its weights."""

import json
import math
import shutil

import numpy as np

KEY_BIAS_NORM, QUERY_BIAS = 900, 30
"""The keys' is of the 7B model's last layer, against a median of 22."""
SLICE_ROWS = 4096


def tensor_shapes(config):
    width, inner = config["hidden_size"], config["intermediate_size"]
    keys = config["num_key_value_heads"] * width // config["num_attention_heads"]
    layer = {"self_attn.o_proj.weight": (width, width), "mlp.down_proj.weight": (width, inner)}
    layer |= {f"mlp.{part}_proj.weight": (inner, width) for part in ("gate", "up")}
    layer |= {f"{part}_layernorm.weight": (width,) for part in ("input", "post_attention")}
    for part, rows in (("q", width), ("k", keys), ("v", keys)):
        layer[f"self_attn.{part}_proj.weight"] = rows, width
        layer[f"self_attn.{part}_proj.bias"] = (rows,)
    tables = ["model.embed_tokens"] + ["lm_head"] * (not config["tie_word_embeddings"])
    return {
        **{f"{name}.weight": (config["vocab_size"], width) for name in tables},
        **{
            f"model.layers.{index}.{name}": shape
            for index in range(config["num_hidden_layers"])
            for name, shape in layer.items()
        },
        "model.norm.weight": (width,),
    }


def random_rows(name, shape, head_dim, random):
    if len(shape) == 2:
        rows = (random.random(shape, np.float32) - 0.5) * np.float32((12 / shape[1]) ** 0.5)
        if name.endswith("down_proj.weight"):  # A few channels of the stream are far larger.
            rows[7::400] *= 20
        return rows
    vector = random.standard_normal(shape, np.float32)
    slowest = slice(head_dim // 2 - 1, None, head_dim // 2)  # These channels hardly rotate.
    if name.endswith("k_proj.bias"):
        vector[slowest] *= KEY_BIAS_NORM / np.linalg.norm(vector[slowest])
    if name.endswith("q_proj.bias"):
        vector[head_dim // 2 - 2 :: head_dim // 2] *= QUERY_BIAS
    return vector if name.endswith("bias") else 1 + vector / 5


def write_qwen_like(source, folder, sizes):
    """With the tokenizer and config of `source`. Only a slice of a tensor is ever in memory."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((source / "config.json").read_text()) | sizes
    (folder / "config.json").write_text(json.dumps(config))
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    shapes, header, end, random = tensor_shapes(config), {}, 0, np.random.default_rng(0)
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    with (folder / "model.safetensors").open("wb") as file:
        text = json.dumps(header).encode()
        file.write(len(text).to_bytes(8, "little") + text)
        for name, (length, *rest) in shapes.items():
            step = SLICE_ROWS if rest else length
            for first in range(0, length, step):
                rows = random_rows(name, (min(step, length - first), *rest), head_dim, random)
                file.write(rows.view(np.uint16)[..., 1::2].tobytes())
    return folder
