"""Presets: a checkpoint, and whatever its files do not say, as data."""

import math
import os
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from midspan.core.config_files import read_config_text
from midspan.core.errors import MidspanError
from midspan.engine.models.families import Length
from midspan.engine.text.confidence import NEUTRAL, Calibration

if TYPE_CHECKING:
    from midspan.engine.models.causal_adapter import Adapters
    from midspan.engine.models.checkpoint import Checkpoint

FORMAT_VERSION = 1
BUILT_IN = Path(__file__).parents[1] / "data"
AUTOMATIC = "auto"
DEFAULT_PRESET = "block-small"
ON_HUB = "hf://"
"""Before a hub id, so that no folder in the working directory can stand in for it."""
MAX_WINDOW_TOKENS = 4096
TEXT_KEYS = ("checkpoint", "revision", "adapter", "filling_adapter", "verifier")
CALIBRATION_KEYS = ("calibration", "verified_calibration")
CHOICE_KEYS = (
    ("prefix_tokens", range(16, MAX_WINDOW_TOKENS + 1)),
    ("suffix_tokens", range(16, MAX_WINDOW_TOKENS + 1)),
    ("mask_id", range(2**24)),
    ("logit_shift", range(2)),
    ("length", get_args(Length)),
    ("verify", ("rank", "exact")),
)


@dataclass(frozen=True)
class Preset:
    name: str
    checkpoint: str
    """A Hugging Face id, or a folder's absolute path."""
    revision: str = "main"
    adapter: str = ""
    """A causal model drafts with it. A masked one ends its own span, whatever `length` says."""
    filling_adapter: str = ""
    """With it, a causal model reads the suffix."""
    verifier: str = ""
    """A causal model, named as `--model` would."""
    verify: str = "rank"
    """What the verifier does unless the settings say otherwise."""
    prefix_tokens: int = 256
    suffix_tokens: int = 80
    mask_id: int | None = None
    logit_shift: int | None = None
    length: Length | None = None
    calibration: Calibration = NEUTRAL
    """Of the decoder's own answers. `midspan eval --calibrate` fits both."""
    verified_calibration: Calibration = NEUTRAL

    def calibrations(self, adapter: str) -> tuple[Calibration, Calibration]:
        """Another adapter learns the same way, so it inherits them. Another decoder does not."""
        if self._has_adapted_answers(adapter) != self._has_adapted_answers("auto"):
            return NEUTRAL, NEUTRAL
        return self.calibration, self.verified_calibration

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
    """The preset that `model` names: a built-in one, a preset file, a folder or a hub id."""
    built_in = built_in_presets()
    model = DEFAULT_PRESET if model == AUTOMATIC else model  # Loading may choose better.
    path = user_path(model)
    if model in built_in:
        return read_preset(built_in[model])
    if model.startswith(ON_HUB):
        return Preset(name=model.removeprefix(ON_HUB), checkpoint=model.removeprefix(ON_HUB))
    if model and path.is_dir():
        return Preset(name=model, checkpoint=str(path.absolute()))
    if path.suffix == ".toml" and path.is_file():
        return read_preset(path)
    if is_hub_id(model):
        return Preset(name=model, checkpoint=model)
    raise MidspanError(
        f"unknown model {model!r}: give a preset ({', '.join(sorted(built_in))}), "
        "a preset file, a folder or a Hugging Face id"
    )


def is_hub_id(name: str) -> bool:
    return name.count("/") == 1 and name[0].isalnum() and not name.endswith(".toml")


def built_in_presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"), key=lambda path: path.stem)}


def model_for_adapter(adapter: str) -> str:
    """The model that the `adapter` setting was made for: a preset, if one has those weights."""
    from midspan.engine.models.causal_adapter import read_card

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


def only_drafts(adapter: Path) -> bool:
    """Then it changes no answer, and no confidence."""
    from midspan.engine.models.causal_adapter import read_card

    return adapter.is_file() and read_card(adapter).get("kind") == "drafting"


def read_preset(path: Path) -> Preset:
    """Paths in a preset file are relative to it."""
    try:
        values = tomllib.loads(read_config_text(path))
    except tomllib.TOMLDecodeError as error:
        raise MidspanError(f"{path} is not valid TOML: {error}") from error
    if values.pop("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise MidspanError(f"{path} needs a newer midspan: this one reads version {FORMAT_VERSION}")
    for key, value in values.items():
        if problem := problem_with(key, value):
            raise MidspanError(f"{path}: {key} {problem}")
    if not values.get("checkpoint"):
        raise MidspanError(f"{path} names no checkpoint")

    values |= {key: Calibration(*values[key]) for key in CALIBRATION_KEYS if key in values}
    preset = Preset(path.stem, **values)
    if (folder := path.parent / user_path(preset.checkpoint)).is_dir():
        preset = replace(preset, checkpoint=str(folder.absolute()))
    if is_hub_id(preset.verifier):
        folder = (path.parent / preset.verifier).absolute()
        verifier = str(folder) if folder.is_dir() else ON_HUB + preset.verifier
        preset = replace(preset, verifier=verifier)
    adapter, filling_adapter = (
        name and str(path.parent / user_path(name))
        for name in (preset.adapter, preset.filling_adapter)
    )
    return replace(preset, adapter=adapter, filling_adapter=filling_adapter)


def problem_with(key: str, value: object) -> str:
    choices = dict(CHOICE_KEYS)
    if key in TEXT_KEYS:
        return "" if isinstance(value, str) else "should be a string"
    if key in CALIBRATION_KEYS:
        match value:
            case [int() | float() as slope, int() | float() as bias]:
                if 0 < slope < math.inf and abs(bias) < math.inf:
                    return ""
        return "should be [slope, bias], with a slope above 0"
    if key not in choices:
        keys = ", ".join([*TEXT_KEYS, *choices, *CALIBRATION_KEYS])
        return f"is not a key of a preset; the keys are {keys}"
    allowed = choices[key]
    if type(value) is type(allowed[0]) and value in allowed:
        return ""
    if isinstance(allowed, range):
        return f"should be a whole number from {allowed[0]} to {allowed[-1]}"
    return f"should be one of {', '.join(allowed)}"


def adapter_path(preset: Preset, adapter: str) -> Path | None:
    """`adapter` is `auto` for the preset's own, `none`, or a file."""
    chosen = {"auto": preset.adapter, "none": ""}.get(adapter, adapter)
    return user_path(chosen) if chosen else None


def causal_adapters(preset: Preset, adapter: str, checkpoint: "Checkpoint") -> "Adapters":
    """A file that `adapter` names takes the place of the preset's adapter of its own kind."""
    from midspan.engine.models.causal_adapter import Adapters, CausalAdapter

    adapters = (CausalAdapter.read(path, checkpoint) for path in preset.adapter_files(adapter))
    return Adapters(**{adapter.kind: adapter for adapter in adapters})


def user_path(text: str) -> Path:
    """pathlib's `expanduser` raises on `~typo`, where a missing file's message says more."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
