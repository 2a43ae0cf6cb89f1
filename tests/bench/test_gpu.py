import json
import re
from dataclasses import replace

import pytest
import torch

from midspan.bench import gpu, gpu_checks, gpu_decoding
from midspan.bench.gpu_models import SHAPES, Shape
from midspan.core.errors import MidspanError
from midspan.engine.runner import causal_runner, static
from midspan.engine.runner.backend_config import BackendConfig
from midspan.engine.runner.causal_runner import CausalRunner
from midspan.engine.text.trimming import RestOfLine
from midspan.kernels.reference import TORCH

STATIC = BackendConfig("cpu", is_static=True)
TOKENS = 48
BROKEN = {
    "project": lambda rows, projection: TORCH.project(rows, projection._replace(low_rank=None)),
    "rotate_to_slots": lambda queries, keys_values, rotation, cache, slots: TORCH.rotate_to_slots(
        queries, keys_values, rotation, cache.clone(), slots
    ),
    "tree_attention": lambda *arguments: TORCH.tree_attention(*arguments) * 1.01,
    "top_logprobs": lambda logits, *rest: TORCH.top_logprobs(logits * torch.nan, *rest),
}


@pytest.fixture(scope="module")
def made_up():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SHAPES, "tiny", Shape(2, 32, 4, 2, 48, 600))
        return gpu.builder_for("tiny", has_random_weights=True)


@pytest.fixture(autouse=True)
def few_keys(request, monkeypatch):
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(static, "MIN_KEYS", 512)  # The reference reads them all.
        monkeypatch.setattr(gpu_checks, "REPLAYS", 1)


@pytest.mark.parametrize("weights", ["random", "stored"])
def test_the_whole_benchmark_runs_on_the_cpu_at_a_tiny_size(tiny, made_up, monkeypatch, weights):
    monkeypatch.setattr(gpu_decoding, "TYPED_KEYS", 1)
    monkeypatch.setattr(gpu, "WARM_UP_HOLES", 1)
    monkeypatch.setattr(gpu, "HOLES", 2)
    monkeypatch.setattr(causal_runner, "PRIOR_ROW_COST", 0.01)  # As on a card, where masks pay.
    monkeypatch.setattr(RestOfLine, "max_tokens", 5)
    monkeypatch.setattr(gpu_decoding.Span, "max_tokens", 9)
    run, steps_in_passes = CausalRunner.run, []

    def counting(runner, steps, max_prefill_rows):
        steps_in_passes.append(len(steps))
        return run(runner, steps, max_prefill_rows)

    monkeypatch.setattr(CausalRunner, "run", counting)
    builder = made_up if weights == "random" else gpu.builder_for(str(tiny("qwen2")), False)
    report = json.loads(json.dumps(gpu.measure(builder, STATIC, TOKENS, clients=(2,))))
    assert report["agrees"] and report["distance_from_transformers"] < 1e-3
    assert report["prompt_tokens"] > TOKENS / 2

    timings = {(timing["case"], timing["side"]): timing for timing in report["completions"]}
    assert {timing["same_text"] for timing in timings.values()} == {1, None}
    plain, peer = timings["64 tokens", "no drafts"], timings["64 tokens", "eager transformers"]
    assert plain["mean_tokens"] == peer["mean_tokens"]
    assert 0 < plain["p50_ms"] <= plain["p90_ms"] and report["pass_ms"]["one token"] > 0
    if weights == "random":  # It has a drafting adapter, and no end token.
        assert (plain["mean_tokens"], plain["tokens_per_pass"]) == (9, 1)
        assert timings["64 tokens", "masks"]["rows_per_pass"] > plain["rows_per_pass"]

    assert {cell["side"] for cell in report["clients"]} == {"batching on", "batching off"}
    assert all(cell["requests_per_s"] > 0 for cell in report["clients"])
    if weights == "random":  # The other's answers may be over before a second client asks.
        assert max(steps_in_passes) == 2
    report |= {"model": "tiny", "card": "none", "random_weights": False}
    text = "\n".join(gpu.describe(report))
    assert "tree_attention" in text and re.search("batching on +2 +False", text)


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_kernel_is_named(made_up, monkeypatch, name):
    monkeypatch.setattr(BackendConfig, "kernels", replace(TORCH, **{name: BROKEN[name]}))
    results = list(gpu.check_kernels(made_up, STATIC, tuple(range(40, 40 + TOKENS))))
    assert {result["kernel"] for result in results} == set(BROKEN)
    assert {result["kernel"] for result in results if not result["agrees"]} == {name}


def test_a_wrong_pass_is_far_from_transformers(made_up, monkeypatch):
    monkeypatch.setattr(
        BackendConfig, "kernels", replace(TORCH, rotate_to_slots=BROKEN["rotate_to_slots"])
    )
    runner, peer = made_up.torch_runner(STATIC), gpu.transformers_model(made_up, STATIC)
    kinds, text = made_up.checkpoint.token_kinds, tuple(range(40, 40 + TOKENS))
    with torch.inference_mode():
        assert gpu.distance_from(peer, runner, kinds, text) > gpu.MAX_DISTANCE


def test_there_is_enough_real_text_to_fill_every_window():
    sources, count = gpu_decoding.own_sources(), gpu.HOLES + gpu.WARM_UP_HOLES
    holes = gpu_decoding.own_holes(gpu.CONTEXT_TOKENS, count)
    assert len({hole.path for hole in holes}) == count
    for hole in holes:
        assert hole.prompt + hole.canonical_solution + hole.suffix == sources[hole.path]


def test_what_cannot_be_timed_is_refused(tiny, monkeypatch):
    with pytest.raises(MidspanError, match="is a diffusion model"):
        gpu.builder_for(str(tiny("modernbert")), has_random_weights=False)
    with pytest.raises(MidspanError, match="knows the shapes of block-small"):
        gpu.builder_for("small", has_random_weights=True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(MidspanError, match="no cuda device"):
        gpu.main(["--model", "dreamon", "--random-weights"])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_everything_agrees_on_the_card():
    assert gpu.main(["--random-weights"]) == 0
