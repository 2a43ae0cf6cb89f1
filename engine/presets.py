"""Presets: everything about a model that its files do not say, as data."""

import tomllib
from dataclasses import dataclass, fields, replace
from pathlib import Path

from midspan.core.errors import MidspanError
from midspan.core.source_text import read_source

FORMAT_VERSION = 1
BUILT_IN = Path(__file__).with_name("data")


@dataclass(frozen=True)
class Preset:
    name: str
    denoiser: str
    """A Hugging Face id, or a folder."""
    revision: str = "main"
    adapter: str = ""
    """An adapter file. With one the model ends its own span; without, the length is searched."""
    prefix_tokens: int = 256
    suffix_tokens: int = 80


def find_preset(model: str) -> Preset:
    """The preset that `model` names: a built-in one, a preset file, a folder or a hub id."""
    built_in = {path.stem: path for path in BUILT_IN.glob("*.toml")}
    path = Path(model).expanduser()
    if model in built_in:
        return read_preset(built_in[model])
    if path.suffix == ".toml":
        return read_preset(path)
    if model and path.is_dir():
        return Preset(name=model, denoiser=str(path))
    if model.count("/") == 1 and model[0].isalnum():
        return Preset(name=model, denoiser=model)
    raise MidspanError(
        f"unknown model {model!r}: give a preset ({', '.join(sorted(built_in))}), "
        "a preset file, a folder or a Hugging Face id"
    )


def read_preset(path: Path) -> Preset:
    """Paths in a preset file are relative to it."""
    try:
        values = tomllib.loads(read_source(path))
    except tomllib.TOMLDecodeError as error:
        raise MidspanError(f"{path} is not valid TOML: {error}") from error
    if values.pop("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise MidspanError(f"{path} needs a newer midspan: this one reads version {FORMAT_VERSION}")
    types = {field.name: field.type for field in fields(Preset)}
    for key, value in values.items():
        if key not in types:
            raise MidspanError(f"{path}: unknown key {key!r}; the keys are {', '.join(types)}")
        if type(value) is not types[key] or (type(value) is int and value <= 0):
            wanted = "a positive whole number" if types[key] is int else "a string"
            raise MidspanError(f"{path}: {key} must be {wanted}")
    if not values.get("denoiser"):
        raise MidspanError(f"{path} names no denoiser")

    preset = Preset(**{"name": path.stem} | values)
    if (folder := path.parent / Path(preset.denoiser).expanduser()).is_dir():
        preset = replace(preset, denoiser=str(folder))
    if preset.adapter:
        preset = replace(preset, adapter=str(path.parent / Path(preset.adapter).expanduser()))
    return preset


def adapter_path(preset: Preset, adapter: str) -> Path | None:
    """`adapter` is `auto` for the preset's own, `none`, or a file."""
    chosen = {"auto": preset.adapter, "none": ""}.get(adapter, adapter)
    return Path(chosen).expanduser() if chosen else None
