"""Reading a checkpoint folder. It never runs the folder's code or unpickles anything."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from midspan.core.errors import MidspanError
from midspan.engine.download import missing_files, weight_files
from midspan.engine.model import Model
from midspan.engine.modernbert import ModernBert
from midspan.engine.vocabulary import Vocabulary
from midspan.kernels.linear import Packer, plain


@dataclass(frozen=True)
class Markers:
    """The control tokens that a denoiser's input is built with."""

    mask: int
    start: tuple[int, ...]
    end: tuple[int, ...]


class Checkpoint:
    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder
        with self._reading():
            if missing := missing_files(folder):
                raise MidspanError(f"{name} is not a usable model: it has no {', '.join(missing)}")
            self.config = json.loads((folder / "config.json").read_bytes())
            if (family := self.config.get("model_type")) != "modernbert":
                raise MidspanError(f"{name} is a {family} model, which midspan cannot run")
            tokenizer_json = (folder / "tokenizer.json").read_text(encoding="utf-8")
            self.vocabulary = Vocabulary(tokenizer_json, self.config["vocab_size"])
            self.markers = self._read_markers(tokenizer_json)
            self._files = {}
            for path in weight_files(folder):
                with safe_open(path, "pt") as file:
                    self._files |= dict.fromkeys(file.keys(), path)

    def build(self, device: torch.device, pack: Packer = plain) -> Model:
        with self._reading():
            return ModernBert(self.config, lambda name: self.read(name).to(device), pack)

    def read(self, name: str) -> Tensor:
        # Opened anew and copied, so that the mapped file does not stay resident beside its packed form.
        with safe_open(self._files[name], "pt") as file:
            tensor: Tensor = file.get_tensor(name).to(torch.float32, copy=True)
        return tensor

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the weights wherever they are stored, by a sample of every tensor."""
        digest = hashlib.sha256()
        for name in sorted(self._files):
            with safe_open(self._files[name], "pt") as file:
                digest.update(file.get_slice(name)[:1].float().numpy().tobytes())
        return digest.hexdigest()[:16]

    def _read_markers(self, tokenizer_json: str) -> Markers:
        ids = {
            token["content"]: token["id"] for token in json.loads(tokenizer_json)["added_tokens"]
        }
        roles = json.loads((self.folder / "tokenizer_config.json").read_bytes())

        def id_of(role: str) -> int:
            token = roles[f"{role}_token"]
            return int(ids[token if isinstance(token, str) else token["content"]])

        return Markers(id_of("mask"), (id_of("cls"),), (id_of("sep"),))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (SafetensorError, ValueError, LookupError, TypeError, AttributeError) as error:
            # A hub snapshot is a folder of links: the damaged bytes lie two levels up.
            in_hub_cache = self.folder.parent.name == "snapshots"
            remedy = (
                f"; delete {self.folder.parents[1]} to download it again" if in_hub_cache else ""
            )
            raise MidspanError(
                f"{self.name} is damaged or incomplete ({type(error).__name__}: {error}){remedy}"
            ) from error
