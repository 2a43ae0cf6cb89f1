"""The models that are already in the caches of Hugging Face, llama.cpp and Ollama."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants
from platformdirs import user_cache_path

from midspan.engine.models import files
from midspan.engine.models.checkpoint import read_contents
from midspan.engine.models.families import refuse_unsupported
from midspan.engine.models.gguf_file import Reader

OLLAMA_WEIGHTS = "application/vnd.ollama.image.model"
OLLAMA_SERVICE = "/usr/share/ollama/.ollama/models"
CARD_LICENCE = re.compile(r"^license: *(\S+)", re.MULTILINE)


class Found(NamedTuple):
    model: str
    """The value of `model` that names it."""
    place: str
    size_mb: int
    licence: str
    parameters: int
    """0 for a model that midspan cannot run."""


def cached_models() -> Iterator[Found]:
    for model, place, path in cached_paths():
        licence, parameters, weights = "", 0, []
        with suppress(Exception):  # Other programs' files may hold anything.
            if path.is_dir():
                weights = files.weight_files(path)
            else:
                weights = list(map(path.with_name, files.gguf_parts(path.name)))
                field = Reader(path).get_field("general.license")
                licence = field.contents() if field else ""
            config, _, tokenizer, tensors = read_contents(path)
            refuse_unsupported(config)
            if tokenizer["decoder"]["type"] == "ByteLevel":
                parameters = sum(math.prod(tensor.shape) for tensor in tensors)
            licence = licence or CARD_LICENCE.findall((path / "README.md").read_text())[0]
        if size_bytes := sum(one.stat().st_size for one in weights if one.is_file()):
            yield Found(model, place, round(size_bytes / 1e6), licence or "not stated", parameters)


def cached_paths() -> Iterator[tuple[str, str, Path]]:
    for snapshot in sorted(Path(constants.HF_HUB_CACHE).glob("models--*/snapshots/*")):
        name = snapshot.parents[1].name.removeprefix("models--").replace("--", "/")
        yield name, "Hugging Face", snapshot
        for path in ggufs_in(snapshot):
            yield f"{name}/{path.relative_to(snapshot).as_posix()}", "Hugging Face", path
    llama_cache = os.environ.get("LLAMA_CACHE") or user_cache_path("llama.cpp", appauthor=False)
    for path in ggufs_in(Path(llama_cache)):
        yield str(path), "llama.cpp", path
    for root in (os.environ.get("OLLAMA_MODELS") or Path.home() / ".ollama/models", OLLAMA_SERVICE):
        with suppress(PermissionError):
            for manifest in sorted(Path(root).glob("manifests/*/*/*/*")):
                with suppress(OSError, ValueError, LookupError, TypeError):
                    layers = json.loads(manifest.read_bytes())["layers"]
                    digest = {one["mediaType"]: one["digest"] for one in layers}[OLLAMA_WEIGHTS]
                    path = Path(root, "blobs", digest.replace(":", "-"))
                    yield str(path), f"Ollama, as {manifest.parent.name}:{manifest.name}", path


def ggufs_in(folder: Path) -> list[Path]:
    """A model that is split counts once."""
    return sorted(
        one for one in folder.rglob("*.gguf") if one.name == files.gguf_parts(one.name)[0]
    )
