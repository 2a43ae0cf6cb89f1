"""What training computes on packs is what the runner computes for the same prompts."""

from random import Random

import numpy as np
import pytest
import torch

from midspan.engine.decoding.fill_format import FillFormat
from midspan.engine.models.causal_adapter import Adapters, CausalAdapter
from midspan.engine.models.causal_model import CausalModel
from midspan.engine.runner.causal_runner import CausalRunner, Query, TreeStep, masks
from midspan.engine.runner.eager import EagerBackend
from midspan.engine.runner.steps import Meter
from midspan.engine.training.causal import network
from midspan.engine.training.causal.continuations import Continuer
from midspan.engine.training.causal.documents import Document, Lottery
from midspan.engine.training.causal.drafting import MAX_MASKS, Drafting
from midspan.engine.training.causal.examples import OWN_TOKENS, FillExamples, OpenHoles
from midspan.engine.training.causal.filling import WEIGHTS, Filling, Teacher, spare_markers
from midspan.engine.training.causal.learner import blank_factors, trained_tensors
from midspan.engine.training.causal.loss import Teaching, weighted_loss
from midspan.engine.training.causal.network import Network, Route
from midspan.engine.training.causal.packs import Branch, Packs, Role, Text, Tree
from midspan.engine.training.causal.visibility import attend, banded, dense, tiled
from tests.engine.tiny import CODE, open_checkpoint

CPU = Route(torch.device("cpu"))
ROWS = 768


def random_adapter(base, kind):
    generator = torch.Generator().manual_seed(len(kind))
    blank = blank_factors(base, 4, generator)
    noisy = {n: (t + 0.1 * torch.randn(t.shape, generator=generator)) for n, t in blank.items()}
    factors = {
        n: (noisy[f"{n}.down"].numpy(), noisy[f"{n}.up"].numpy()) for n in base.projection_shapes
    }
    embeddings = torch.randn(MAX_MASKS, base.config["hidden_size"], generator=generator)
    card = {"markers": spare_markers(base)._asdict()}
    return CausalAdapter.quantised(kind, 0.3 * embeddings.numpy(), factors, card)


def fill_examples(base):
    files = [Document("repo", "a.py", "python", CODE)]
    prompts = FillFormat(base.vocabulary, spare_markers(base))
    return FillExamples(files, Lottery(files, {}), prompts)


def predictor(base, adapters):
    runner = CausalRunner(EagerBackend(CausalModel(base, CPU.device, adapters=adapters), 4096), 512)
    return lambda prompt, queries: runner.run(
        [TreeStep(runner, Meter(), tuple(prompt), queries)], ROWS
    )[0]


def two_trees(examples, seed):
    random = Random(seed)
    return [examples.tree(ROWS // 2 - 1, random).cut_to(ROWS // 2 - 1) for _ in range(2)]


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("rows_to_merge", [1, 10**6])
def test_the_filling_loss_is_that_of_each_prompt_alone(tiny, family, rows_to_merge, monkeypatch):
    monkeypatch.setattr(network, "MIN_ROWS_TO_MERGE", rows_to_merge)
    base = open_checkpoint(tiny(family))
    adapter, trees = random_adapter(base, "filling"), two_trees(fill_examples(base), seed=1)
    model = CausalModel(base, CPU.device, adapters=Adapters(filling=adapter))
    backend, total, weights = EagerBackend(model, 1024), 0.0, 0.0
    for tree in trees:
        for fork, text in (Branch(0, tree.trunk), *tree.branches):
            runner = CausalRunner(backend, ROWS)
            prompt = (*tree.trunk.tokens[:fork], *text.tokens)
            runner.run([TreeStep(runner, Meter(), prompt, [])], ROWS)
            logprobs = model.logits(backend._hidden[runner.cache.match(prompt)]).log_softmax(-1)
            for row, (token, role) in enumerate(
                zip(text.tokens, text.roles, strict=True), fork - 1
            ):
                total -= WEIGHTS.get(role, 0) * logprobs[row, token].item()
                weights += WEIGHTS.get(role, 0)

    objective = Filling(Network(base, CPU), base, adapter.markers, None)
    [loss] = objective.losses(trained_tensors(adapter), Packs.of([trees, []], ROWS), seed=0)
    assert loss.item() == pytest.approx(total / weights, rel=1e-4)


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_continuations_and_masks_are_the_runners(tiny, family):
    base = open_checkpoint(tiny(family))
    adapters = Adapters(random_adapter(base, "drafting"), random_adapter(base, "filling"))
    forests = [two_trees(OpenHoles(fill_examples(base)), seed) for seed in (1, 2)]
    packs, frozen = Packs.of(forests, ROWS), Network(base, CPU, adapters.filling)
    written, predict = Continuer(frozen, base, 1)(packs), predictor(base, adapters)
    *_, (placed, hidden) = Drafting(frozen, base, 1)._passes(
        trained_tensors(adapters.drafting), packs, written, np.random.default_rng(0)
    )
    drafts = (hidden @ frozen.head.T).masked_fill(torch.tensor(base.token_kinds) == 1, -torch.inf)

    prompts = [
        tree.trunk.tokens[:fork] + text.tokens[:-OWN_TOKENS]
        for tree in forests[1]
        for fork, text in tree.branches
    ]
    own = written.tokens[1].tolist()
    assert len(prompts) > 1
    for prompt, tokens in zip(prompts, own, strict=False):
        predictions = predict(prompt, [Query(tuple(tokens[:n])) for n in range(OWN_TOKENS)])
        assert [prediction.tokens[0] for prediction in predictions] == tokens

    firsts = np.flatnonzero((placed.numbers[0] == 0) & (placed.answers[0] >= 0))
    assert len(firsts) > 20
    for first in firsts[::4]:
        hole, answer = divmod(placed.answers[0, first] % written.tokens[0].numel(), OWN_TOKENS)
        size = int(np.diff(placed.spans[2, :, 0, first])[0])
        text = prompts[hole] + own[hole][: answer - 1]
        predictions = predict(text, [Query(masks(n + 1)) for n in range(size)])
        expected = drafts[first : first + size].log_softmax(-1).max(-1).values
        assert [p.logprobs[0] for p in predictions] == pytest.approx(expected.tolist(), abs=1e-3)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_tiled_and_banded_attention_are_dense_attention():
    def text(length):
        return Text().add([1] * length)

    trees = [Tree(text(300), [Branch(290, text(200)), Branch(7, text(30))]), Tree(text(90), [])]
    spans = torch.from_numpy(Packs.of([trees, trees[::-1]], ROWS).spans)
    generator = torch.Generator().manual_seed(0)
    vectors = torch.randn(2, 8, ROWS, 16, generator=generator).split([4, 2, 2], 1)
    tiles, bias = tiled(spans, ROWS), dense(spans, ROWS, 2, torch.float32)
    torch.testing.assert_close(attend(*vectors, tiles), attend(*vectors, bias))
    bands = banded(spans, ROWS, 2, torch.float32)
    torch.testing.assert_close(attend(*vectors, bands), attend(*vectors, bias))
    assert sum(len(band.keys) for band in bands) < 0.6 * len(bands) * ROWS

    # Uncompiled, flex attention reads no list of tiles.
    seen = (bias[:, :, :ROWS] == 0).view(2, 1, 6, 128, 6, 128)
    assert torch.equal(tiles.to_dense().bool(), seen.any(5).any(3))
    assert torch.equal(tiles.full_kv_num_blocks, seen.all(5).all(3).sum(-1).int())
    assert tiles.full_kv_num_blocks.any()


def test_the_loss_mixes_the_token_with_the_teachers_distribution():
    generator = torch.Generator().manual_seed(0)
    hidden, taught, head = torch.randn(3, 6, 6, generator=generator)
    targets, weights, shares = torch.arange(6), torch.arange(6.0), torch.linspace(0, 1, 6)
    mixed = torch.eye(6).lerp((taught @ head.T).softmax(-1), shares[:, None])
    each = torch.nn.functional.cross_entropy(hidden @ head.T, mixed, reduction="none")
    loss = weighted_loss(hidden, head, targets, weights, Teaching(taught, head, shares))
    torch.testing.assert_close(loss, each @ weights / weights.sum())


def test_a_teacher_that_cannot_read_the_suffix_teaches_only_the_trunk(tiny):
    base = open_checkpoint(tiny("llama"))
    adapter, frozen = random_adapter(base, "filling"), Network(base, CPU)

    def loss(role, teacher):
        packs = Packs.of([[Tree(Text().add(range(20, 60), role), [])]], 128)
        objective = Filling(frozen, base, adapter.markers, teacher)
        return next(objective.losses(trained_tensors(adapter), packs, seed=0)).item()

    plain, filled = Teacher(frozen, reads_suffix=False), Teacher(frozen, reads_suffix=True)
    assert loss(Role.FIRST_LINE, None) == loss(Role.FIRST_LINE, plain)
    assert loss(Role.FIRST_LINE, None) != loss(Role.FIRST_LINE, filled)
    assert loss(Role.TRUNK, None) != loss(Role.TRUNK, plain)
