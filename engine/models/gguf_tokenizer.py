"""A GGUF file's tokenizer as a tokenizer.json. The file only names the rules that split a text."""

import re
from collections.abc import Mapping
from typing import Any

from gguf.constants import TokenType

from midspan.core.errors import MidspanError
from midspan.engine.models.families import OWN_SERVER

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


def tokenizer_of(metadata: Mapping[str, Any]) -> dict[str, Any]:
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
            if types[token] != TokenType.NORMAL
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, byte_level]},
        "decoder": byte_level,
    }
