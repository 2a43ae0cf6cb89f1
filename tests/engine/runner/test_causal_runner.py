from random import Random

import pytest
import torch

from midspan.engine.models.causal_adapter import Adapters
from midspan.engine.models.vocabulary import NEVER
from midspan.engine.runner.causal_runner import PassTimes, Query, TreeStep, masks
from midspan.engine.runner.kv_cache import RECENT_PASSES
from midspan.engine.runner.steps import Meter
from tests.engine.runner.trees import (
    assert_close,
    eager_runner,
    predict,
    random_adapters,
    random_tree,
)
from tests.engine.tiny import open_checkpoint, reference_model


@pytest.fixture(scope="module")
def checkpoint(tiny):
    return open_checkpoint(tiny("llama"))


def rows_computed(runner, prompt, *queries):
    step = TreeStep(runner, Meter(), tuple(prompt), queries)
    while runner.run([step], runner.chunk_rows) == [None]:
        pass
    return step.meter.context_rows + step.meter.rows


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_every_path_gets_what_transformers_gives_it_alone(tiny, family):
    checkpoint, random = open_checkpoint(tiny(family)), Random(0)
    runner, reference = eager_runner(checkpoint, slots=128, chunk_rows=32), reference_model(family)
    is_never = torch.tensor(checkpoint.token_kinds) == NEVER
    for _ in range(8):
        trees = [random_tree(random) for _ in range(3)]
        for (prompt, queries), predictions in zip(trees, predict(runner, *trees), strict=True):
            for query, prediction in zip(queries, predictions, strict=True):
                logits = reference(torch.tensor([prompt + query.path])).logits[0, -1].detach()
                expected = logits.masked_fill(is_never, -torch.inf).log_softmax(-1)
                assert prediction.target_logprob == pytest.approx(
                    float(expected[query.target]), abs=1e-3
                )
                if query[1:3] == Query()[1:3]:
                    assert prediction.tokens[0] == expected.argmax()


def test_sharing_and_evicting_change_no_prediction(checkpoint):
    adapters, random = random_adapters(checkpoint), Random(1)
    shared, alone = eager_runner(checkpoint, adapters, 140, 16), eager_runner(checkpoint, adapters)
    for _ in range(30):
        trees = [random_tree(random, max_masks=4) for _ in range(3)]
        for tree, found in zip(trees, predict(shared, *trees), strict=True):
            alone.cache.clear()
            assert_close(found, predict(alone, tree)[0])


def test_what_is_recalled_is_what_a_pass_would_say_though_slots_change_hands(checkpoint):
    adapters, random = random_adapters(checkpoint), Random(2)
    shared, alone = eager_runner(checkpoint, adapters, 140, 16), eager_runner(checkpoint, adapters)
    trees, recalled = [random_tree(random, max_masks=2) for _ in range(12)], 0
    for tree in trees * 2:
        # Without queries, a pass gives slots to new tokens and says nothing of them.
        predict(shared, tree, (tuple(random.choices(range(40, 43), k=9)), []))
        for prompt, queries in trees:
            recall = shared.cached_predictions(prompt)
            if found := {query: said for query in queries if (said := recall(query))}:
                assert_close(found.values(), predict(alone, (prompt, list(found)))[0])
                recalled += len(found)
    assert recalled > 20


def test_a_slot_forgets_what_was_said_of_its_last_token(checkpoint):
    runner = eager_runner(checkpoint)
    [[said]] = predict(runner, ((50, 51), [Query()]))
    assert runner.cached_predictions((50, 51))(Query()) == said
    assert runner.cached_predictions((50, 51))(Query(target=7)) is None
    runner.cache.clear()
    predict(runner, ((60, 61), []))
    assert runner.cached_predictions((60, 61))(Query()) is None


def test_a_row_costs_each_request_more_in_a_shared_pass(checkpoint):
    runner, costs = eager_runner(checkpoint), []
    for count in (1, 4, 1):
        runner.cache.clear()
        predict(runner, *(((50 + n, 51), [Query()]) for n in range(count)))
        costs.append(runner.row_cost / runner.times.row_cost)
    assert costs == pytest.approx([1, 4, 1])


def test_masks_see_each_other_and_change_no_text(checkpoint):
    adapters, prompt = random_adapters(checkpoint), (50, 51, 52)
    plain = eager_runner(checkpoint, Adapters(filling=adapters.filling))
    [[expected]] = predict(plain, (prompt, [Query((60,))]))
    firsts = []
    for size in (1, 3):
        queries = [Query((60,)), Query(masks(1)), Query(masks(size))]
        [[text, first, _]] = predict(eager_runner(checkpoint, adapters), (prompt, queries))
        assert_close([text], [expected])
        firsts.append(first.logprobs)
    assert firsts[0] != pytest.approx(firsts[1], abs=1e-3)


def test_only_new_tokens_are_computed_and_masks_are_not_kept(checkpoint):
    runner, block = eager_runner(checkpoint, random_adapters(checkpoint)), Query((7, *masks(2)))
    assert rows_computed(runner, range(20, 120), block) == 103
    assert rows_computed(runner, range(20, 120), block) == 2
    assert rows_computed(runner, [*range(20, 120), 7, 8], Query()) == 1
    assert rows_computed(runner, [*range(20, 70), 9], Query()) == 1


def test_refused_drafts_are_evicted_before_another_files_prompt(checkpoint):
    runner = eager_runner(checkpoint, slots=200)
    rows_computed(runner, range(20, 100))
    for token in range(100):
        rows_computed(runner, range(21, 60), Query((token, 1, 2, 3)))
    assert rows_computed(runner, range(20, 100)) == 0


def test_a_pass_that_fails_leaves_nothing_half_computed(checkpoint, monkeypatch):
    runner = eager_runner(checkpoint)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(runner.backend, "run", lambda batch: 1 / 0)
        rows_computed(runner, range(20, 40), Query((1,)))
    assert rows_computed(runner, range(20, 40), Query((1,))) == 21


def test_a_prompt_longer_than_the_cache_is_refused(checkpoint):
    with pytest.raises(ValueError, match="does not fit"):
        rows_computed(eager_runner(checkpoint, slots=50), range(20, 120))


@pytest.mark.parametrize("row_cost", [0.003, 0.08, 0.3])
def test_the_cost_of_a_row_is_learnt_despite_stalls(row_cost):
    times, random = PassTimes(), Random(0)
    for count in range(400):
        rows = random.randint(1, 30)
        times.add(rows, 0.005 * (1 + row_cost * rows) + (count % 90 == 50))
    assert times.row_cost == pytest.approx(row_cost, rel=0.3, abs=0.003)


def test_a_full_cache_drops_an_old_prompt_before_the_line_that_is_being_typed(checkpoint):
    runner, line = eager_runner(checkpoint, slots=128), Query((7, 8, 9))
    rows_computed(runner, range(20, 120))
    for _ in range(RECENT_PASSES):
        rows_computed(runner, (5, 6), line)
    assert rows_computed(runner, (5, 6), Query(tuple(range(40, 70)))) == 30
    assert rows_computed(runner, (5, 6), line) == 0
