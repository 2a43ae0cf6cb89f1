"""Real weights that were spoilt in ways that no checksum shows, and scripted close calls."""

import json
import shutil
from dataclasses import replace
from itertools import cycle
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file, save_file

from midspan.core.auditions import Stage
from midspan.core.completion import Completion, Request
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.options import Options
from midspan.engine.training import audition
from midspan.engine.training.audition import MAX_DIFFERENCE, float32_difference, shipped_holes

MARKERS = {"<reponame>": "prefix", "<issue_start>": "middle", "<gh_stars>": "suffix"}


def quietly(message, fraction):
    pass


def loaded(folder):
    loader = Loader(Options(str(folder), device="cpu", verify="off", follows_on=False))
    return loader.load(), loader.builder()


def test_the_shipped_holes_are_a_few_dozen_in_ten_languages():
    holes = shipped_holes()
    assert len(holes) == 48 and len({request.language for request, _ in holes}) == 10
    assert not any("⟦" in request.prefix + request.suffix for request, _ in holes)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_a_back_end_is_held_to_float32(tiny, family):
    engine, builder = loaded(tiny(family))
    in_torch = builder.torch_runner(replace(engine.config, precision="float32"))
    assert float32_difference(in_torch, builder, quietly) < 1e-3


@pytest.mark.weights
def test_a_back_end_that_computes_something_else_is_turned_down(block_small, monkeypatch):
    builder, runner = Loader(Options("block-small")).builder(), block_small.pipeline.decoder.runner
    assert float32_difference(runner, builder, quietly) < MAX_DIFFERENCE / 2
    monkeypatch.setattr("midspan.engine.models.llama_weights.rope_theta", lambda config: 10.0)
    verdict = audition.audition(block_small, builder, block_small, iter(()), quietly)
    assert verdict.stage == Stage.TURNED_DOWN and "differ from float32" in verdict.reason


@pytest.mark.parametrize(
    ("own", "bare", "served", "stage", "holes"),
    [
        ("1", "10", "10", Stage.PASSED, 72),
        ("110", "10", "1", Stage.NEEDS_FIT, 72),
        ("10", "1", "1", Stage.TURNED_DOWN, 72),
        ("0" * 2 + "1" * 999, "1", "1", Stage.TURNED_DOWN, 168),
        ("0" * 2 + "1" * 999, "1" * 80 + "0" * 999, "0", Stage.PASSED, 96),
    ],
)
def test_a_close_call_gets_more_holes(tiny, monkeypatch, own, bare, served, stage, holes):
    """Each side gets holes right and wrong in the order of its digits."""
    engine, builder = loaded(tiny("llama"))
    decoder = engine.pipeline.decoder
    other = replace(decoder, scorer="fitted", samples=True)
    rival = SimpleNamespace(pipeline=replace(engine.pipeline, decoder=other), description="rival")
    answers = {(False, False): cycle(own), (True, False): cycle(bare), (True, True): cycle(served)}

    def complete(pipeline, request):
        return Completion(next(answers[pipeline.decoder.samples, bool(pipeline.decoder.scorer)]))

    monkeypatch.setattr(Pipeline, "complete", complete)
    monkeypatch.setattr(audition, "shipped_holes", lambda: [(Request(""), "1")] * 48)
    verdict = audition.audition(engine, builder, rival, cycle([(Request(""), "1")]), quietly)
    assert verdict.stage == stage and f"of {holes} holes" in verdict.reason


@pytest.mark.parametrize(
    ("split", "psm", "stage", "layout"),
    [
        ("1", "1", Stage.PASSED, "split"),
        ("0" + "1" * 99, "1", Stage.PASSED, "split"),
        ("10", "1", Stage.PASSED, "psm"),
        ("1", "0", Stage.TURNED_DOWN, "split"),
    ],
)
def test_the_layout_that_is_quicker_stays_unless_it_is_clearly_worse(
    tiny, monkeypatch, split, psm, stage, layout
):
    engine, builder = loaded(tiny("qwen2"))
    rival, _ = loaded(tiny("llama"))
    answers = {"split": cycle(split), "psm": cycle(psm), None: cycle("100")}

    def complete(pipeline, request):
        return Completion(next(answers[getattr(pipeline.decoder.format, "layout", None)]))

    monkeypatch.setattr(Pipeline, "complete", complete)
    monkeypatch.setattr(audition, "shipped_holes", lambda: [(Request(""), "1")] * 48)
    verdict = audition.audition(engine, builder, rival, iter(()), quietly)
    assert (verdict.stage, verdict.layout) == (stage, layout)


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Of the default model. A hole of each language is enough to tell these from it."""
    holes = shipped_holes()[::4]
    monkeypatch.setattr(audition, "shipped_holes", lambda: holes)
    return shutil.copytree(Loader(Options("block-small")).checkpoint.folder, tmp_path / "copy")


@pytest.mark.weights
def test_shuffled_layers_are_turned_down(copy, block_small, monkeypatch):
    """Even if they fill the easy holes, which a model with few of them moved may do."""
    swaps = {".3.": ".27.", ".27.": ".3.", ".8.": ".21.", ".21.": ".8."}
    tensors = load_file(copy / "model.safetensors")
    moved = {
        name: tensors[name.replace(old, new)]
        for name in tensors
        for old, new in swaps.items()
        if old in name
    }
    save_file(tensors | moved, copy / "shuffled")
    (copy / "shuffled").replace(copy / "model.safetensors")
    monkeypatch.setattr(Loader, "_check", lambda *_: None)
    verdict = audition.audition(*loaded(copy), block_small, iter(()), quietly)
    assert verdict.stage == Stage.TURNED_DOWN and "holes, and block-small" in verdict.reason


@pytest.mark.weights
def test_markers_that_the_model_never_learnt_are_turned_down(copy, block_small, monkeypatch):
    text = (copy / "tokenizer.json").read_text(encoding="utf-8")
    for token, role in MARKERS.items():
        text = text.replace(json.dumps(token), f'"<|fim_{role}|>"')
    (copy / "tokenizer.json").write_text(text, encoding="utf-8")
    monkeypatch.setattr(Loader, "_check", lambda *_: None)
    verdict = audition.audition(*loaded(copy), block_small, iter(()), quietly)
    assert verdict.stage == Stage.TURNED_DOWN and "markers do not work" in verdict.reason
