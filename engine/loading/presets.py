"""Presets: a checkpoint, and whatever its files do not say, as data."""

import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from midspan.core.config_files import read_toml
from midspan.core.errors import MidspanError
from midspan.core.fill_templates import template_for
from midspan.engine.decoding.chooser import NEUTRAL, Calibration
from midspan.engine.decoding.prompts import Layout
from midspan.engine.models.causal_adapter import Adapters, CausalAdapter, read_card
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.families import Length

FORMAT_VERSION = 1
BUILT_IN = Path(__file__).parents[1] / "data"
AUTOMATIC = "auto"
DEFAULT_PRESET = "block-small"
WINDOW_TOKENS = {"ge": 16, "le": 4096}
FILE_KEYS = ("adapter", "filling_adapter", "scorer")


@dataclass(frozen=True)
class Preset:
    """pydantic checks a user's file against these fields, and reads their limits in `metadata`."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    name: str
    checkpoint: str = field(metadata={"min_length": 1})
    """A Hugging Face id, or the absolute path of a folder or a GGUF file."""
    revision: str = "main"
    adapter: str = ""
    """A causal model drafts with it. A diffusion model ends its own span, whatever its `length`."""
    filling_adapter: str = ""
    """With it, a causal model reads the suffix."""
    scorer: str = ""
    """The file of the scorer's weights and calibration. Like the adapters, it is a whole path."""
    verify: Literal["rank", "exact"] = "rank"
    """What the setting `verify = auto` means."""
    layout: Layout = "split"
    """Of the prompt, for a model that was pretrained to fill in the middle."""
    prefix_tokens: int = field(default=256, metadata=WINDOW_TOKENS)
    suffix_tokens: int = field(default=80, metadata=WINDOW_TOKENS)
    mask_id: int | None = field(default=None, metadata={"ge": 0, "lt": 2**24})
    logit_shift: int | None = field(default=None, metadata={"ge": 0, "le": 1})
    length: Length | None = None
    calibration: tuple[float, float] | None = None
    """A slope and a bias, which `midspan eval --calibrate` fits. They override the scorer's."""
    parameters: int = field(default=0, metadata={"ge": 0})
    """With the next two, it describes the model before it is downloaded."""
    download_mb: int = field(default=0, metadata={"ge": 0})
    licence: str = ""
    verifier: str = ""
    """Retired. It is read only to tell the user so."""

    def __post_init__(self) -> None:
        if self.calibration and self.calibration[0] <= 0:
            raise ValueError("calibration should be [slope, bias], with a slope above 0")

    def calibration_for(self, adapter: str, otherwise: Calibration = NEUTRAL) -> Calibration:
        """It holds for another adapter of the same kind, but not with one kind more or less."""
        holds = self._has_adapted_answers(adapter) == self._has_adapted_answers("auto")
        return Calibration(*self.calibration) if self.calibration and holds else otherwise

    def adapter_files(self, adapter: str) -> list[Path]:
        """The preset's own, and then the one that `adapter` names."""
        names = [] if adapter == "none" else [self.adapter, self.filling_adapter]
        names += [adapter] if is_adapter_file(adapter) else []
        return [user_path(name) for name in names if name]

    def _has_adapted_answers(self, adapter: str) -> bool:
        return not all(map(only_drafts, self.adapter_files(adapter)))

    @property
    def overrides(self) -> dict[str, Any]:
        """The fields of `Markers` that this preset sets."""
        values = {"mask": self.mask_id, "shift": self.logit_shift, "length": self.length}
        return {name: value for name, value in values.items() if value is not None}


def find_preset(model: str) -> Preset:
    """The preset that `model` names: a built-in one, a preset file, a checkpoint or a hub id."""
    built_in = built_in_presets()
    model = DEFAULT_PRESET if model == AUTOMATIC else model  # Loading may choose better.
    path = user_path(model)
    if model in built_in:
        return read_preset(built_in[model])
    if path.suffix == ".toml" and path.is_file():
        return read_preset(path)
    if model and (path.is_dir() or path.is_file()):
        return Preset(name=model, checkpoint=str(path.absolute()))
    if is_hub_id(model):
        return Preset(name=model, checkpoint=model)
    raise MidspanError(
        f"unknown model {model!r}: give a preset ({', '.join(sorted(built_in))}), "
        "a preset file, a folder, a GGUF file or a Hugging Face id"
    )


def full_name(model: str) -> str:
    """A name that means the same model in any folder."""
    is_path = model not in (AUTOMATIC, *built_in_presets()) and user_path(model).exists()
    return str(user_path(model).absolute()) if is_path else model


def is_hub_id(name: str) -> bool:
    """`org/repo`, `org/repo:Q8_0` or `org/repo/file.gguf`."""
    has_repository = name.count("/") >= 2 if name.endswith(".gguf") else name.count("/") == 1
    return has_repository and name[0].isalnum() and not name.endswith(".toml")


def with_defaults(preset: Preset, checkpoint: Checkpoint) -> Preset:
    """A checkpoint that was named without a preset is set up like the nearest one that we ship."""
    if preset != Preset(preset.name, preset.checkpoint):
        return preset
    if checkpoint.original:
        like = find_preset(checkpoint.original.preset)
        return replace(like, name=preset.name, checkpoint=preset.checkpoint, revision="main")
    if checkpoint.is_causal:
        has_markers = template_for(checkpoint.vocabulary.special_ids.__contains__)
        like = find_preset("code-small" if has_markers else DEFAULT_PRESET)
        return replace(preset, prefix_tokens=like.prefix_tokens, suffix_tokens=like.suffix_tokens)
    return preset


def built_in_presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"), key=lambda path: path.stem)}


def model_for_adapter(adapter: str) -> str:
    """The model that the `adapter` setting was made for: a preset, if one has those weights."""
    if not is_adapter_file(adapter):
        return DEFAULT_PRESET
    card = read_card(user_path(adapter))
    for preset in map(read_preset, built_in_presets().values()):
        own = read_card(Path(preset.adapter))["base_fingerprint"] if preset.adapter else None
        if own == card["base_fingerprint"] or preset.checkpoint == card["base"]:
            return preset.name
    return str(card["base"])


def is_adapter_file(adapter: str) -> bool:
    return adapter not in ("auto", "none")


def only_drafts(adapter: str | Path) -> bool:
    """Such an adapter changes no answer, and no confidence."""
    path = user_path(adapter)
    return path.is_file() and read_card(path).get("kind") == "drafting"


def read_preset(path: Path) -> Preset:
    """Paths in a preset file are relative to it."""
    values = read_toml(path)
    if values.pop("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise MidspanError(f"{path} needs a newer midspan: this one reads version {FORMAT_VERSION}")
    values.pop("verified_calibration", None)  # It is retired.
    values["name"] = path.stem
    # A bare GPU host has no pydantic, so our own presets are checked by a test instead.
    preset = Preset(**values) if path.parent == BUILT_IN else validated(values, path)
    home = path.parent.absolute()
    paths: dict[str, Any] = {
        key: str(home / user_path(values[key])) for key in FILE_KEYS if values.get(key)
    }
    if (local := home / user_path(preset.checkpoint)).exists():
        paths["checkpoint"] = str(local)
    return replace(preset, **paths)


def validated(values: dict[str, Any], path: Path) -> Preset:
    from pydantic import TypeAdapter, ValidationError

    try:
        # From JSON, strict mode takes a table for a dataclass and a list for a tuple.
        return TypeAdapter(Preset).validate_json(json.dumps(values, default=str), strict=True)
    except ValidationError as error:
        last = error.errors()[-1]  # A mistyped key comes after the missing one that it explains.
        is_unknown = last["type"] == "unexpected_keyword_argument"
        problem = "it is not a key of a preset" if is_unknown else last["msg"]
        raise MidspanError(": ".join(map(str, [path, *last["loc"][:1], problem]))) from error


def causal_adapters(preset: Preset, adapter: str, checkpoint: Checkpoint) -> Adapters:
    """A file that `adapter` names takes the place of the preset's adapter of its own kind."""
    adapters = (CausalAdapter.read(path, checkpoint) for path in preset.adapter_files(adapter))
    return Adapters(**{adapter.kind: adapter for adapter in adapters})


def user_path(text: str | Path) -> Path:
    """pathlib's `expanduser` raises on `~typo`, where a missing file's message says more."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
