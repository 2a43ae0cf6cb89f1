import json
import os
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from huggingface_hub import constants

from midspan.cli import completers, models
from midspan.core.auditions import Stage, Verdict, changed_record, read_record
from midspan.core.errors import MidspanError
from midspan.core.schema import Settings
from midspan.engine.loading.inventory import OLLAMA_WEIGHTS
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import find_preset
from midspan.engine.training import preparation
from midspan.engine.training.preparation import Preparation, setbacks
from tests.engine.gguf_writer import write_gguf
from tests.engine.loading.machines import SLOW_CPU, award, pretend

DEFAULT_REVISION = find_preset("block-small").revision


@pytest.fixture(autouse=True)
def slow_machine(monkeypatch, tmp_path):
    for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME", "OLLAMA_MODELS"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(preparation, "AFTER_TYPING_S", 0)
    monkeypatch.setattr(models, "timed_now", lambda options: SLOW_CPU)
    pretend(SLOW_CPU)


def run(*arguments):
    return (
        CliRunner().invoke(models.command, list(map(str, arguments)), catch_exceptions=False).output
    )


def test_the_list_has_every_cache_and_says_why(tiny, tmp_path):
    for name, revision in (("org--mine", "abc"), ("HuggingFaceTB--SmolLM2-135M", DEFAULT_REVISION)):
        (snapshots := tmp_path / f"hub/models--{name}/snapshots").mkdir(parents=True)
        (snapshots / revision).symlink_to(tiny("llama"))
    other = shutil.copytree(tiny("llama"), tmp_path / "hub/models--org--pieces/snapshots/abc")
    (other / "tokenizer.json").write_text('{"decoder": {"type": "Sequence"}}')
    for folder in ("llama.cpp", "blobs", "manifests/host/library/coder"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "llama.cpp/broken.gguf").write_bytes(b"GGUF and no more")
    write_gguf(tiny("qwen2"), tmp_path / "blobs/sha256-12")
    layers = [{"mediaType": OLLAMA_WEIGHTS, "digest": "sha256:12"}]
    (tmp_path / "manifests/host/library/coder/1b").write_text(json.dumps({"layers": layers}))
    (tmp_path / "manifests/host/library/coder/cut").write_text("{")
    award("block-medium", stage=Stage.TURNED_DOWN)
    output = " ".join(run().split())
    for expected in (
        "block-small 270 MB Apache-2.0 80 ms yes",
        "code-small 990 MB Apache-2.0 294 ms code-medium",
        "org/mine 0 MB; licence not stated; 0 ms; from Hugging Face",
        "org/pieces 0 MB; licence not stated; midspan cannot run it",
        "broken.gguf 0 MB; licence not stated; midspan cannot run it; from llama.cpp",
        "sha256-12 0 MB; licence not stated; 0 ms; from Ollama, as coder:1b",
        "`auto` is block-small for typing, and block-small when you ask.",
        "code-large: too large code-medium: too slow code-small: too slow for typing, but fine",
        "block-medium: turned down: it was awarded",
        "A line may take 120 ms, or 750 ms when you ask.",
        "code-small should answer better here",
    ):
        assert expected in output


def test_offline_each_model_is_tried_once_and_the_default_stays():
    output = run("use", "auto")
    assert "code-small takes about 2 min to download at 100 Mbit/s, 3 min to audition" in output
    assert "code-small: unavailable.\nblock-medium takes about" in output
    assert output.endswith("`midspan models use auto` tries again\n")
    assert "`auto` is block-small for typing, and block-small when you ask." in output
    assert [*setbacks(Options())] == [
        (one, "unavailable") for one in ("code-small", "block-medium")
    ]


def test_a_model_that_passes_becomes_auto_until_that_is_undone(tiny, monkeypatch):
    def audition(self, loader, rival):
        return Verdict(Stage.PASSED, "it passed", loader.checkpoint.fingerprint)

    monkeypatch.setattr(Preparation, "_audition", audition)
    monkeypatch.chdir(tiny("llama").parent)
    output = run("use", "llama")
    assert "min to audition" in output and "its fit waits for a project" in output
    assert f"`auto` is {tiny('llama')} for typing" in output
    assert "`auto` is block-small for typing" in run("use", "block-small")


def test_a_model_that_fails_is_named_with_its_reason_and_changes_nothing(tiny):
    with pytest.raises(MidspanError, match="is turned down: only causal models"):
        run("use", tiny("modernbert"))
    assert (read_record().pinned, read_record().agreed_mb, setbacks(Options())) == ("", None, {})


def session(tmp_path, answer):
    orders = {"settings": {}, "roots": [], "called_secret": [], "editor_settings": {}}
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    command = [sys.executable, "-P", "-m", "midspan.cli.upgrade"]
    said = f"{json.dumps(orders)}\n{json.dumps(answer)}\n"
    output = subprocess.check_output(command, input=said, text=True, env=offline)
    return list(map(json.loads, output.splitlines()))


@pytest.mark.parametrize(("answer", "is_asked_again"), [("No", False), (None, True)])
def test_a_refusal_is_final_and_a_dismissal_lasts_a_day(tmp_path, answer, is_asked_again):
    question, note = session(tmp_path, answer)
    assert question["answers"] == ["Download 1.0 GB", "No"]
    assert "midspan models use auto" in note["note"] and not note["is_news"]
    assert session(tmp_path, answer) == [note]
    with changed_record() as record:
        record.asked_at_s -= 25 * 3600
    assert session(tmp_path, answer) == [question] * is_asked_again + [note]
    assert not read_record().verdicts


@pytest.mark.parametrize(
    ("model", "agreed_mb", "is_terminal", "is_told"),
    [
        ("auto", None, True, 1),
        ("auto", None, False, 0),
        ("auto", 0, True, 0),
        ("small", None, True, 0),
    ],
)
def test_a_better_model_is_mentioned_only_to_the_undecided_in_a_terminal(
    capsys, monkeypatch, model, agreed_mb, is_terminal, is_told
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with changed_record() as record:
        record.agreed_mb = agreed_mb
    completers.mention_better_model(Settings(model=model))
    assert capsys.readouterr().err.count("code-small should answer better") == is_told
