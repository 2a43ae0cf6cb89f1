"""`preset-v1.toml` holds every key that the first release documented. Never change it."""

import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from midspan.core.errors import MidspanError
from midspan.engine import load
from midspan.engine.loading.causal import shipped_scorers
from midspan.engine.loading.presets import Preset, built_in_presets, find_preset, validated
from tests.engine.tiny import open_checkpoint

VERSION_1 = Path(__file__).with_name("preset-v1.toml")
RELEASED = "block-small block-medium causal-small causal small dcoder dcoder-verified dreamon"


def test_a_preset_of_the_first_release_opens_whole():
    folder = VERSION_1.parent
    assert find_preset(str(VERSION_1)) == Preset(
        "preset-v1",
        "my-org/my-model",
        revision="v2",
        adapter=str(folder / "drafts.safetensors"),
        filling_adapter=str(folder / "more/fills.safetensors"),
        verify="exact",
        prefix_tokens=512,
        suffix_tokens=128,
        mask_id=151665,
        logit_shift=1,
        length="calibrated-search",
        calibration=(0.8, -1),
        verifier="causal-small",
    )


def test_a_retired_verifier_is_not_loaded_and_the_user_is_told(tiny, tmp_path):
    (path := tmp_path / "mine.toml").write_text(
        f"checkpoint = '{tiny('modernbert')}'\nverifier = 'nobody/nothing'\nverify = 'exact'"
    )
    assert "set `model` to nobody/nothing" in load(str(path), device="cpu").problems[0]


@pytest.mark.parametrize("name", sorted({*RELEASED.split(), *built_in_presets()}))
def test_each_built_in_preset_is_valid_and_has_its_files(name):
    path, preset = built_in_presets()[name], find_preset(name)
    values = tomllib.loads(path.read_text()) | {"name": name}
    assert values.pop("version") == 1 and validated(values, path).checkpoint == preset.checkpoint
    assert all(Path(file).is_file() for file in (preset.adapter, preset.scorer) if file)


def test_built_in_presets_need_no_pydantic():
    script = (
        "import sys; sys.modules['pydantic'] = None;"
        "from midspan.engine.loading.presets import *; list(map(find_preset, built_in_presets()))"
    )
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


def test_paths_are_relative_to_the_file(tmp_path, monkeypatch):
    (tmp_path / "presets/weights").mkdir(parents=True)
    text = "\ufeffcheckpoint = 'weights'\r\nscorer = 'my.scorer'\r\n"
    (tmp_path / "presets/mine.toml").write_bytes(text.encode())
    monkeypatch.chdir(tmp_path)
    preset = find_preset("presets/mine.toml")
    assert Path(preset.checkpoint) == tmp_path / "presets/weights"
    assert (Path(preset.scorer), preset.adapter) == (tmp_path / "presets/my.scorer", "")


def test_a_mistyped_home_folder_is_an_unknown_model():
    with pytest.raises(MidspanError, match="unknown model"):
        find_preset("~nobody-has-this-name/model")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("checkpoint = ", "not valid TOML"),
        ("version = 2", "newer midspan"),
        ("prefix_tokens = 64", "checkpoint: Field required"),
        ("checkpoint = ''", "checkpoint: .* at least 1 character"),
        ("chekpoint = 'a/b'", "chekpoint: it is not a key"),
        ("checkpoint = 'a/b'\nprefix_tokens = 1e3", "prefix_tokens: .* integer"),
        ("checkpoint = 'a/b'\nsuffix_tokens = 5000", "suffix_tokens: .* 4096"),
        ("checkpoint = 'a/b'\nlogit_shift = true", "logit_shift: .* integer"),
        ("checkpoint = 'a/b'\nlength = 'guess'", "length: .*'search'"),
        *(
            (f"checkpoint = 'a/b'\ncalibration = {value}", "calibration")
            for value in ("1", "[1]", "[0, 0]", "[1, nan]", "['1', 0]", "[1, 2, 3]")
        ),
    ],
)
def test_a_wrong_preset_file_says_what_is_wrong(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(MidspanError, match=f"mine.toml.*{message}"):
        find_preset(str(tmp_path / "mine.toml"))


@pytest.mark.parametrize(("line", "expected"), [("", (0.5, -1)), ("calibration = [1, 0]", (1, 0))])
def test_a_presets_calibration_overrides_its_scorers(tiny, tmp_path, line, expected):
    fingerprint = open_checkpoint(tiny("llama")).fingerprint
    scorer = replace(shipped_scorers()[0], base_fingerprint=fingerprint, calibration=(0.5, -1))
    scorer.save(tmp_path / "scorer", {})
    path = tmp_path / "mine.toml"
    path.write_text(f"checkpoint = '{tiny('llama')}'\nscorer = 'scorer'\n{line}")
    assert load(str(path), device="cpu", cache=False).pipeline.calibration == expected
