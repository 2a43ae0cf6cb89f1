"""What training computes on packs is what the runner computes for the same prompts."""

from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from midspan.engine.loading.causal import CausalBuilder
from midspan.engine.loading.presets import Preset
from midspan.engine.models.causal_adapter import Adapters
from midspan.engine.models.llama import Llama
from midspan.engine.runner.causal_runner import CausalRunner, Query, TreeStep, masks
from midspan.engine.runner.eager import EagerBackend
from midspan.engine.runner.steps import Meter
from midspan.engine.training import drafting
from midspan.engine.training.documents import Document
from midspan.engine.training.drafting import continue_holes
from midspan.engine.training.examples import CONTINUATION_TOKENS, Branch, Examples, Packs, Tree
from midspan.engine.training.learner import Learner, state_of
from midspan.engine.training.network import DeviceConfig, Network, attend, banded, dense, tiled
from tests.engine.tiny import CODE, open_checkpoint
from tests.engine.training.adapters import random_adapter

ROWS = 768
CPU = DeviceConfig(torch.device("cpu"), rows_per_pack=ROWS)


def predictor(base, adapters):
    runner = CausalRunner(EagerBackend(Llama(base, CPU.device, adapters=adapters), 4096), 512)
    return lambda prompt, queries: runner.run(
        [TreeStep(runner, Meter(), tuple(prompt), queries)], ROWS
    )[0]


@pytest.mark.parametrize(("family", "fills"), [("llama", True), ("qwen2", False), ("qwen3", True)])
def test_continuations_and_masks_are_the_runners(tiny, family, fills):
    base = open_checkpoint(tiny(family))
    filling = random_adapter(base, "filling") if fills else None
    adapters = Adapters(random_adapter(base, "drafting"), filling)
    prompts = CausalBuilder(base, Preset("tiny", "tiny"), adapters).format
    examples = Examples([Document("repo", "a.py", "python", CODE)], {}, base, prompts, CPU, "")
    forests = [examples.forest(Random(seed)) for seed in (1, 2)]
    packs, network = Packs.of(forests, ROWS), Network(base, CPU, filling)
    written, predict = continue_holes(network, packs), predictor(base, adapters)
    tensors = Learner(state_of(adapters.drafting), CPU.device).tensors
    *_, (placed, logits) = drafting.mask_passes(
        network, tensors, packs, written, np.random.default_rng(0)
    )
    drafts = logits.masked_fill(torch.tensor(base.token_kinds) == 1, -torch.inf)

    prompts = [trunk[:split] + text for trunk, branches in forests[1] for split, text in branches]
    own = written.tokens[1].tolist()
    assert len(prompts) > 1
    for prompt, tokens in zip(prompts, own, strict=False):
        queries = [Query(tuple(tokens[:n])) for n in range(CONTINUATION_TOKENS)]
        assert [prediction.tokens[0] for prediction in predict(prompt, queries)] == tokens

    firsts = np.flatnonzero((placed.numbers[0] == 0) & (placed.answers[0] >= 0))
    assert len(firsts) > 20
    for first in firsts[::4]:
        index = placed.answers[0, first] % written.tokens[0].numel()
        hole, answer = divmod(index, CONTINUATION_TOKENS)
        size = int(np.diff(placed.spans[2, :, 0, first])[0])
        text = prompts[hole] + own[hole][: answer - 1]
        predictions = predict(text, [Query(masks(n + 1)) for n in range(size)])
        expected = drafts[first : first + size].log_softmax(-1).max(-1).values
        assert [p.logprobs[0] for p in predictions] == pytest.approx(expected.tolist(), abs=1e-3)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_tiled_and_banded_attention_are_dense_attention():
    trees = [Tree([1] * 300, [Branch(290, [1] * 170), Branch(7, [1])]), Tree([1] * 90, [])]
    spans = torch.from_numpy(Packs.of([trees, trees[::-1]], ROWS).spans)
    generator = torch.Generator().manual_seed(0)
    vectors = torch.randn(2, 8, ROWS, 16, generator=generator).split([4, 2, 2], 1)
    bias, bands = dense(spans, ROWS, 2, torch.float32), banded(spans, ROWS, 2, torch.float32)
    torch.testing.assert_close(attend(*vectors, tiled(spans, ROWS)), attend(*vectors, bias))
    torch.testing.assert_close(attend(*vectors, bands), attend(*vectors, bias))
    assert sum(len(keys) for keys, _ in bands) < 0.6 * len(bands) * ROWS


def test_the_loss_mixes_the_token_with_the_models_own_distribution():
    logits, own = torch.randn(2, 6, 6, generator=torch.Generator().manual_seed(0))
    targets, weights = torch.arange(6), torch.arange(6.0)
    mixed = (torch.eye(6) + (own / 0.6).softmax(-1)) / 2
    each = torch.nn.functional.cross_entropy(logits, mixed, reduction="none")
    loss = drafting.mixed_loss(logits, own, targets, weights)
    torch.testing.assert_close(loss, each @ weights / weights.sum())


def test_a_draft_is_accepted_only_after_those_before_it(monkeypatch):
    numbers, guesses = np.array([[0, 1, 0, 1, 0, 1]]), torch.tensor([0, 0, 1, 0, 0, 1])
    placed = drafting.Masks(numbers, None, np.array([[0, 0, 0, 0, 0, -1]]), None)
    written = SimpleNamespace(tokens=torch.tensor([0]))
    monkeypatch.setattr(drafting, "continue_holes", lambda *_: written)
    monkeypatch.setattr(drafting, "mask_passes", lambda *_: [(placed, torch.eye(2)[guesses])])
    assert drafting.score(SimpleNamespace(config=CPU), {}, [None]).accepted == [2 / 3, 1 / 2]
