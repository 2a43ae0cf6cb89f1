"""What the tests of every back end share: tiny adapters, and random trees to ask about."""

import numpy as np
import torch

from midspan.engine.models.causal_adapter import NO_ADAPTERS, Adapters, CausalAdapter, FillMarkers
from midspan.engine.models.llama import Llama
from midspan.engine.models.vocabulary import LINE_BREAK
from midspan.engine.runner.causal_runner import CausalRunner, Query, TreeStep, masks
from midspan.engine.runner.eager import EagerBackend
from midspan.engine.runner.steps import Meter

TEXT_TOKENS = 300


def random_adapters(checkpoint, rank=4, max_masks=4, strength=0.1):
    """The filling one's markers are the padding ids, but for the end."""
    generator, width = np.random.default_rng(0), checkpoint.config["hidden_size"]

    def normal(*shape):
        return generator.normal(0, strength, shape).astype(np.float32)

    def adapter(kind, embeddings, card):
        shapes = checkpoint.projection_shapes.items()
        factors = {name: (normal(i, rank), normal(rank, o)) for name, (o, i) in shapes}
        return CausalAdapter.quantised(kind, normal(embeddings, width), factors, card)

    markers = FillMarkers(
        checkpoint.markers.stop[0], *sorted(checkpoint.vocabulary.textless_ids)[-7:]
    )
    filling = adapter("filling", len(markers), {"markers": markers._asdict()})
    return Adapters(adapter("drafting", max_masks, {}), filling)


def eager_runner(checkpoint, adapters=NO_ADAPTERS, slots=1024, chunk_rows=64):
    model = Llama(checkpoint, torch.device("cpu"), adapters=adapters)
    return CausalRunner(EagerBackend(model, slots), chunk_rows)


def random_tree(random, max_masks=0):
    """A prompt and queries. Few tokens are used, so that trees share some and part at others."""

    def text(longest):
        return tuple(random.choices(range(40, 43), k=random.randint(0, longest)))

    queries = []
    for _ in range(random.randint(1, 5)):
        first_rank, path = random.randrange(TEXT_TOKENS), text(4)
        ranks = random.choice(
            [Query().ranks, range(first_rank, first_rank + random.randint(0, 40))]
        )
        queries.append(
            Query(path, ranks, random.choice([0, LINE_BREAK]), random.randrange(TEXT_TOKENS))
        )
        if max_masks and random.random() < 0.5:
            queries += [Query(path + masks(n + 1)) for n in range(random.randint(1, max_masks))]
    start = tuple(range(50, 50 + random.choice([1, 7, 90])))
    return start + text(6), queries


def predict(runner, *trees):
    """Each tree's predictions, from passes that they share."""
    steps = [TreeStep(runner, Meter(), *tree) for tree in trees]
    results = {}
    while waiting := [step for step in steps if results.get(step) is None]:
        results |= zip(waiting, runner.run(waiting, runner.chunk_rows), strict=True)
    return [results[step] for step in steps]


def assert_close(found, expected, tolerance=1e-3):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(
            [*ours.logprobs, *ours[2:]], [*theirs.logprobs, *theirs[2:]], atol=tolerance
        )
        if theirs.logprobs[0] > theirs.logprobs[1] + 2 * tolerance:
            assert ours.tokens[0] == theirs.tokens[0]
