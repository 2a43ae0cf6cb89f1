"""Sharing an engine changes no answer, whatever the others ask and whatever fails."""

from dataclasses import replace

import pytest
import torch

from midspan.core.errors import MidspanError
from midspan.engine.decoding.answers import Chooser
from midspan.engine.loading.routes import Route
from midspan.engine.masked import static_passes, window
from midspan.engine.masked.assembly import Assembly
from midspan.engine.pipeline import Pipeline
from midspan.engine.runner.pass_times import PassTimes
from tests.engine.batching.rigs import PREPARE, Recorded, Rig, assert_same, request_in
from tests.engine.decoding.test_block import decoder_for
from tests.engine.tiny import open_checkpoint, random_adapter

CPU, STATIC = Route("cpu"), Route("cpu", is_static=True)


@pytest.fixture
def make(tiny, tmp_path, monkeypatch):
    """A new pipeline over a tiny model, with an empty cache."""
    monkeypatch.setattr(static_passes, "MAX_HOLE_ROWS", 192)  # The reference reads every slot.
    monkeypatch.setattr(window, "MAX_SNIPPET_TOKENS", 1)

    def make(family="modernbert", route=CPU, **options):
        checkpoint = open_checkpoint(tiny(family))
        if checkpoint.is_causal:
            decoder = decoder_for(tiny(family), uses_masks=False, uses_lookups=False)
        else:
            adapter = random_adapter(checkpoint, tmp_path / "a") if family == "modernbert" else None
            assembly = Assembly(checkpoint, adapter, prefix_tokens=60, suffix_tokens=24, **options)
            decoder = assembly.decoder(route, assembly.network(route))
            if not adapter:
                decoder = replace(decoder, denoise=replace(decoder.denoise, max_tokens=4, kept=2))
        return Pipeline(Recorded(decoder), Chooser(checkpoint.vocabulary, lambda *_: 0))

    return make


def alone(pipeline, requests):
    for request in requests:
        pipeline.complete(request)
    return pipeline.decoder


@pytest.mark.parametrize(
    ("family", "route", "options", "packs"),
    [
        ("modernbert", CPU, {}, True),
        ("modernbert", CPU, {"cache": False}, None),
        ("modernbert", STATIC, {}, False),
        ("dcoder", CPU, {}, True),
        ("dcoder", CPU, {"cache": False}, False),
        ("qwen2", CPU, {}, True),
    ],
)
def test_batched_answers_equal_lone_ones(make, family, route, options, packs, monkeypatch):
    monkeypatch.setattr(PassTimes, "add", lambda *_: None)  # Or the machine's load sizes a batch.
    rounds = [
        [request_in(i, line, path=f"{i}.py") for i in range(3)]
        for line in ("x = tot|", "x = total(|)")
    ]
    rig = Rig(pipeline := make(family, route, **options))
    rig.together(rounds[0])
    before = rig.loop.passes
    asked = sum(answer.cost.passes for answer in rig.together(rounds[1]))
    assert packs is None or (rig.loop.passes - before < asked) is packs
    assert_same(pipeline.decoder, alone(make(family, route, **options), rounds[0] + rounds[1]))


def test_a_keystroke_is_answered_between_the_layers_of_a_context_pass(make):
    rig = Rig(pipeline := make())
    pipeline.decoder._passes = 1
    pipeline.decoder.decoder.runner.chunk_rows = 1
    rig.answer("warm", request_in(0))
    cold = rig.add("cold", request_in(4))
    rig.loop.turn()
    rig.answer("warm", request_in(0))
    assert not rig.loop.jobs[0].step.meter.passes and rig.outcome(cold).cost.passes


@pytest.mark.parametrize("route", [CPU, STATIC], ids=["eager", "static"])
def test_with_a_masked_model_a_client_gains_nothing_from_anothers_text(make, route):
    """Not its context, a patch from it, or its line's rows: even the cost would tell of them."""
    secret = request_in(4)
    for guess in (secret, replace(secret, prefix="y\n" + secret.prefix)):
        rig, expected = Rig(make(route=route)), make(route=route).complete(guess).cost
        rig.answer("owner", secret)
        found = rig.answer("other", guess).cost
        assert (found.context_rows, found.rows) == (expected.context_rows, expected.rows)
        assert not rig.answer("owner", secret).cost.context_rows


def test_clients_of_a_causal_model_share_a_cached_prefix(make):
    rig = Rig(make("qwen2"))
    first, second = (rig.answer(client, request_in(4)).cost.context_rows for client in "ab")
    assert first > 32 and second == 0 and rig.loop.cache_bytes


def test_a_clients_own_context_is_patched_and_made_exact_at_rest(make):
    rig, request = Rig(pipeline := make()), request_in(4)
    edited = replace(request, prefix="y\n" + request.prefix)
    whole = rig.answer("one", request).cost.context_rows
    assert 0 < rig.answer("one", edited).cost.context_rows < whole / 2
    assert rig.answer("one", replace(edited, **PREPARE)).cost.context_rows > whole
    rig.answer("one", edited)
    assert_same(pipeline.decoder, alone(make(patches=False), [request, edited]))


def test_one_requests_fault_is_its_own(make):
    pipeline = make()
    plain = pipeline.decoder.decoder

    def denoise(ask, text, *more):
        def spoiled(rows, questions):
            return ask([row._replace(token=10**6) for row in rows], questions)

        return plain.denoise(spoiled if "bad" in text.head else ask, text, *more)

    pipeline.decoder.decoder = replace(plain, denoise=denoise)
    rig, good = Rig(pipeline, make()), [request_in(i) for i in range(3)]
    rig.together(good)
    _, bad, _ = rig.together([good[0], request_in(1, "bad|"), good[2]])
    assert isinstance(bad, IndexError) and rig.engine.route.device == "cuda"
    assert_same(pipeline.decoder, alone(make(), good))


def break_model(pipeline, error, times=10**6):
    model, left = pipeline.decoder.decoder.runner.contexts._model, iter(range(times))

    def by_layer(*arguments, plain=model.by_layer):
        if next(left, None) is not None:
            raise error
        return plain(*arguments)

    model.by_layer = by_layer


def test_when_the_device_fails_every_request_moves_to_the_cpu_at_once(make):
    broken, spare, requests = make(), make(), [request_in(i) for i in range(3)]
    rig = Rig(broken, spare)
    rig.together(requests[:2])
    break_model(broken, RuntimeError("CUDA error: unspecified launch failure"))
    found = rig.together(requests)
    assert_same(spare.decoder, alone(make(), requests))
    [problem] = rig.engine.problems
    assert "the CPU took over" in problem and {one.notice for one in found} == {problem}


@pytest.mark.parametrize("refusal", [MidspanError("too large"), OSError("no disk")])
def test_if_the_cpu_cannot_take_over_only_the_failed_request_is_lost(make, refusal):
    def refuse(route):
        raise refusal

    rig = Rig(pipeline := make(), None)
    rig.engine._open_route = refuse
    break_model(pipeline, RuntimeError("CUDA error: out of memory"), times=1)
    lost = rig.answer("one", request_in(0))
    assert lost is refusal or "too large" in lost.notice
    assert rig.answer("one", request_in(0)).cost.passes


def test_running_out_of_memory_costs_the_caches_before_the_device(make):
    rig = Rig(pipeline := make(), make())
    rig.answer("old", request_in(0))
    break_model(pipeline, torch.OutOfMemoryError(), times=1)
    assert rig.answer("new", request_in(1)).cost.passes
    assert rig.engine.route.device == "cuda"
    assert rig.answer("old", request_in(0)).cost.context_rows
