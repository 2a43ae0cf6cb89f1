"""The files that make a checkpoint: a folder of safetensors, or GGUF files."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from midspan.core.errors import MidspanError
from midspan.engine.models.families import standard_config
from midspan.engine.models.stored_tensors import StoredTensor, stored_tensors
from midspan.engine.models.vocabulary import read_tokenizer

WEIGHTS = "model.safetensors"
WEIGHT_INDEX = "model.safetensors.index.json"
CONFIG = "config.json"
CONFIGS = (CONFIG, "tokenizer_config.json")
TOKENIZER = "tokenizer.json"
TOKENIZER_PARTS = ("vocab.json", "merges.txt")
DESCRIPTIONS = (*CONFIGS, TOKENIZER, *TOKENIZER_PARTS, WEIGHT_INDEX)
WANTED = (*DESCRIPTIONS, WEIGHTS, "model-*.safetensors")
GGUF_PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
"""The end of `model-00002-of-00003.gguf`."""


class Contents(NamedTuple):
    """What the files hold, in the names that transformers uses."""

    config: dict[str, Any]
    tokenizer_config: dict[str, Any]
    tokenizer: dict[str, Any]
    tensors: list[StoredTensor]


def weight_files(folder: Path) -> list[Path]:
    if (index := folder / WEIGHT_INDEX).is_file():
        shards = json.loads(index.read_bytes())["weight_map"].values()
        return [folder / name for name in sorted(set(shards))]
    return [folder / WEIGHTS]


def missing_files(folder: Path) -> list[str]:
    has_parts = all((folder / name).is_file() for name in TOKENIZER_PARTS)
    paths = [folder / name for name in (CONFIGS if has_parts else (*CONFIGS, TOKENIZER))]
    return [path.name for path in [*paths, *weight_files(folder)] if not path.is_file()]


def read_folder(folder: Path, has_weights: bool) -> Contents:
    if missing := [name for name in missing_files(folder) if has_weights or name in DESCRIPTIONS]:
        raise MidspanError(f"it has no {missing[0]}")
    config, tokenizer_config = (json.loads((folder / name).read_bytes()) for name in CONFIGS)
    tokenizer = read_tokenizer(folder, tokenizer_config)
    paths = weight_files(folder) if has_weights else []
    tensors = [tensor for path in paths for tensor in stored_tensors(path)]
    return Contents(standard_config(config), tokenizer_config, tokenizer, tensors)


def gguf_parts(name: str) -> list[str]:
    """The files of a model that may be split, from the name of any of them."""
    if not (found := GGUF_PART.search(name)):
        return [name]
    stem, count = name[: found.start()], found[1]
    return [f"{stem}-{part + 1:05}-of-{count}.gguf" for part in range(int(count))]
