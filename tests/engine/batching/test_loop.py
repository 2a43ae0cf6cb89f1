"""Sharing an engine changes no answer, whatever the others ask and whatever fails."""

from dataclasses import replace

import pytest
import torch

from midspan.core.errors import MidspanError
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.diffusion.decoder import DiffusionDecoder
from midspan.engine.diffusion.runner import DiffusionRunner
from midspan.engine.diffusion.self_ending import slide_block
from midspan.engine.diffusion.torch_backend import TorchBackend
from midspan.engine.runner.causal_runner import PassTimes
from tests.engine.batching.rigs import Recorded, Rig, assert_same, request_in
from tests.engine.decoding.test_block import decoder_for
from tests.engine.tiny import encoder_of, open_checkpoint, random_adapter


@pytest.fixture
def make(tiny, tmp_path):
    """A new pipeline over a tiny model, with an empty cache."""

    def make(family="modernbert"):
        checkpoint = open_checkpoint(tiny(family))
        if checkpoint.is_causal:
            decoder = decoder_for(tiny(family), uses_masks=False, uses_lookups=False)
        else:
            adapter = random_adapter(checkpoint, tmp_path / "a")
            runner = DiffusionRunner(TorchBackend(checkpoint, adapter, "cpu", torch.float32, 512))
            decoder = DiffusionDecoder(runner, encoder_of(checkpoint, 60, 24), slide_block)
        return Pipeline(Recorded(decoder), lambda *_: 0)

    return make


def alone(pipeline, requests):
    for request in requests:
        pipeline.complete(request)
    return pipeline.decoder


@pytest.mark.parametrize(("family", "packs"), [("modernbert", False), ("qwen2", True)])
def test_batched_answers_equal_lone_ones(make, family, packs, monkeypatch):
    monkeypatch.setattr(PassTimes, "add", lambda *_: None)  # Or the machine's load sizes a batch.
    rounds = [
        [request_in(i, line, path=f"{i}.py") for i in range(3)]
        for line in ("x = tot|", "x = total(|)")
    ]
    rig = Rig(pipeline := make(family))
    rig.together(rounds[0])
    before = rig.scheduler.passes
    asked = sum(answer.cost.passes for answer in rig.together(rounds[1]))
    assert (rig.scheduler.passes - before < asked) is packs
    assert_same(pipeline.decoder, alone(make(family), rounds[0] + rounds[1]))


@pytest.mark.parametrize("family", ["qwen2", "modernbert"])
def test_a_right_guess_at_anothers_text_costs_what_it_would_on_a_new_engine(make, family):
    def cost(rig, salt):
        found = rig.answer(salt, request_in(4, cache_salt=salt)).cost
        return replace(found, elapsed_ms=0, model_ms=0)

    rig, unused = Rig(make(family)), Rig(make(family))
    assert cost(rig, "owner").context_rows > 32 and not cost(rig, "owner").context_rows
    assert cost(rig, "other") == cost(unused, "other") and rig.scheduler.cache_bytes


def test_one_requests_fault_is_its_own(make):
    pipeline = make()
    plain = pipeline.decoder.decoder

    def sampler(hole):
        if "bad" in hole.task.gap.around.head:
            hole = replace(hole, window=hole.window._replace(tail=[10**6]))
        return slide_block(hole)

    pipeline.decoder.decoder = replace(plain, sampler=sampler)
    rig, good = Rig(pipeline, make()), [request_in(i) for i in range(3)]
    rig.together(good)
    _, bad, _ = rig.together([good[0], request_in(1, "bad|"), good[2]])
    assert isinstance(bad, IndexError) and rig.engine.config.device == "cuda"
    assert_same(pipeline.decoder, alone(make(), good))


def break_model(pipeline, error, times=10**6):
    model, left = pipeline.decoder.decoder.runner.backend._model, iter(range(times))

    def hidden(*arguments, plain=model.hidden):
        if next(left, None) is not None:
            raise error
        return plain(*arguments)

    model.hidden = hidden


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
    def refuse(config):
        raise refusal

    rig = Rig(pipeline := make(), None)
    rig.engine._open_backend = refuse
    break_model(pipeline, RuntimeError("CUDA error: out of memory"), times=1)
    lost = rig.answer("one", request_in(0))
    assert lost is refusal or "too large" in lost.notice
    assert rig.answer("one", request_in(0)).cost.passes
    rig.engine._open_backend = lambda config: make()
    break_model(pipeline, RuntimeError("CUDA error: out of memory"))
    assert "the CPU took over" in rig.answer("one", request_in(0)).notice


def test_without_the_cache_each_request_of_a_batch_reads_its_prompt_once(make):
    def uncached():
        decoder = replace(make("qwen2").decoder.decoder, keeps_cache=False)
        return Pipeline(Recorded(decoder), lambda *_: 0)

    requests = [request_in(i, "x = tot|", path=f"{i}.py") for i in range(3)]
    lone, rig = uncached(), Rig(uncached())
    expected = [lone.complete(request).cost.context_rows for request in requests * 2]
    first = rig.add("early", requests[0])
    rig.turn()
    later = rig.together((requests * 2)[1:])
    assert [one.cost.context_rows for one in (rig.outcome(first), *later)] == expected
