import math
from collections import Counter
from dataclasses import replace
from random import Random

import pytest
import torch

from midspan.core.completion import Request, Snippet
from midspan.engine.decoding import writer
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.branching import Effort, Search, Stages
from midspan.engine.decoding.chooser import Candidate, Chooser
from midspan.engine.decoding.pipeline import Task
from midspan.engine.decoding.prompts import Filling, Windows, native_format
from midspan.engine.decoding.writer import Draft, Drafting, Source, from_matches
from midspan.engine.loading.causal import shipped_scorers
from midspan.engine.models.causal_adapter import Adapters
from midspan.engine.models.vocabulary import STOP
from midspan.engine.runner.causal_runner import Query
from midspan.engine.runner.eager import EagerBackend
from midspan.engine.runner.steps import run_alone
from midspan.engine.text.gap import gap_for
from midspan.engine.text.syntax import count_errors
from tests.engine.runner.trees import eager_runner, predict, random_adapters
from tests.engine.tiny import CODE, open_checkpoint

NO_DRAFTS = {"uses_masks": False, "uses_lookups": False}
BRANCHING = Search(invoked=Effort(2, 0.3, (2,), 1e-4, Stages((2, 6), 0.05)))


def decoder_for(folder, fills=False, search=None, prefix_tokens=64, **drafting):
    checkpoint = open_checkpoint(folder)
    vocabulary, (masks, filling) = checkpoint.vocabulary, random_adapters(checkpoint)
    runner = eager_runner(checkpoint, Adapters(masks, filling if fills else None), slots=2048)
    fill = Filling(vocabulary, filling.markers)
    windows = Windows(vocabulary, prefix_tokens, 16)
    prompt_format = fill if fills else native_format(vocabulary, ())
    scorer = shipped_scorers()[0] if search else None
    return BlockDecoder(
        runner, windows, prompt_format, search or Search(), scorer, drafting=Drafting(**drafting)
    )


class Insatiable(Chooser):
    def has_enough(self, candidates):
        return False


def task_for(request):
    gap = gap_for(request, count_errors)
    return Task(request, gap, Insatiable(request, gap))


def decode(decoder, request, tokens=12):
    """The model's own candidates, and the work that they took."""
    task = task_for(request)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(task.gap.scope), "max_tokens", tokens)
        candidates = run_alone(decoder.decode(task)).candidates
    return [one for one in candidates if one.source != "match"], task.meter


def requests(count, seed=0):
    random = Random(seed)
    for _ in range(count):
        cursor = random.randrange(len(CODE))
        yield Request(CODE[:cursor], CODE[cursor + random.randint(0, 20) :], "python")


@pytest.mark.parametrize(("family", "fills"), [("llama", True), ("llama", False), ("qwen2", False)])
@pytest.mark.parametrize("row_cost", [0.001, 0.05])
def test_no_drafts_change_the_text(tiny, monkeypatch, family, fills, row_cost):
    """Masks, lookups, and an oracle that knows the answer and lies at random."""
    plain = decoder_for(tiny(family), fills, BRANCHING, **NO_DRAFTS)
    drafted = decoder_for(tiny(family), fills, BRANCHING, row_cost=row_cost)
    random, truth, totals = Random(0), [], [0, 0, 0]

    def oracle(prompt, sequence, proposals):
        yield from from_matches(prompt, sequence, proposals)
        path, done = sequence.path, len(sequence.probabilities)
        for piece in truth[done:] if done else ():
            token = prompt.vocabulary.pieces.index(piece)
            path = (*path, token if random.random() < 0.8 else random.randrange(300))
            yield Draft(path, Source("oracle", 0, 0.8))

    monkeypatch.setattr(writer, "from_matches", oracle)
    for request in requests(5):
        expected, plain_meter = decode(plain, request)
        truth[:] = expected[0].pieces
        found, meter = decode(drafted, request)
        assert [one.pieces for one in found] == [one.pieces for one in expected]
        assert found[0].probabilities == pytest.approx(expected[0].probabilities, rel=1e-2)
        totals = [
            a + b
            for a, b in zip(totals, (meter.passes, plain_meter.passes, meter.accepted), strict=True)
        ]
    passes, plain_passes, accepted = totals
    assert accepted and passes < plain_passes


def test_without_drafts_each_token_is_the_models_likeliest(tiny):
    decoder = decoder_for(tiny("llama"), **NO_DRAFTS)
    request = Request("result = 0\nfor value in val", language="python")
    [candidate], meter = decode(decoder, request)
    vocabulary, (first, *later) = decoder.windows.vocabulary, candidate.pieces
    ids = tuple(map(vocabulary.pieces.index, [b" val" + first, *later]))
    prompt = decoder.read(task_for(request))[1][: -len(vocabulary.encode(" val"))]
    assert meter.passes == len(candidate.probabilities) > 2
    for length in range(1, len(ids) - 1):
        [[prediction]] = predict(decoder.runner, (prompt, [Query(ids[:length])]))
        assert ids[length] == prediction.tokens[0]


def test_a_model_with_no_scorer_gets_a_match_as_its_last_candidate(tiny):
    request = Request("charge(account, zebra)\ncharge(acc")
    *own, last = run_alone(decoder_for(tiny("llama")).decode(task_for(request))).candidates
    assert last.text == "ount, zebra)\n" not in [one.text for one in own]
    chooser, sound = task_for(request).chooser, Candidate((b"ident, (",), (0.5,), True)
    completion = chooser.choose([sound, last])
    assert completion.text.startswith("ident") and completion.alternatives == ("ount, zebra)",)


def test_typing_along_a_line_recalls_it_and_changes_no_text(tiny):
    warm, cold = (decoder_for(tiny("llama"), search=BRANCHING, **NO_DRAFTS) for _ in range(2))
    passes = Counter()
    for request in requests(4):
        [best, *_], _ = decode(warm, request)
        decode(cold, request)
        assert decode(warm, request)[1].passes == 0
        for typed in range(1, 4):
            prefix = request.prefix + best.text[:typed]
            cold.runner.cache.clear()
            (found, meter), (expected, cold_meter) = (
                decode(decoder, replace(request, prefix=prefix)) for decoder in (warm, cold)
            )
            assert [one.pieces for one in found] == [one.pieces for one in expected]
            assert found[0].probabilities == pytest.approx(expected[0].probabilities, rel=1e-2)
            passes.update(warm=meter.passes, cold=cold_meter.passes)
    assert passes["warm"] < passes["cold"]


def test_samples_follow_the_models_own_distribution_whatever_is_drafted(tiny):
    greedy, request = (
        decoder_for(tiny("llama"), row_cost=0.001),
        Request("x = y", language="python"),
    )
    backend = EagerBackend(greedy.runner.backend._model, 512, temperature=1.0)
    sampler = replace(greedy, runner=type(greedy.runner)(backend, 64), samples=True)
    torch.manual_seed(0)
    drawn = [decode(sampler, request, tokens=2)[0][0] for _ in range(300)]
    [(first, count)] = Counter(one.pieces[:1] for one in drawn).most_common(1)
    seconds = [one for one in drawn if one.pieces[:1] == first]
    likeliest = max(seconds, key=lambda one: one.probabilities[1])
    share, expected = (
        sum(
            one.probabilities == pytest.approx(likeliest.probabilities, rel=1e-4) for one in seconds
        )
        / count,
        likeliest.probabilities[1],
    )
    assert abs(share - expected) < 3 * math.sqrt(expected * (1 - expected) / count) < 1 - expected


def prefilled(decoder, prefix, suffix="\n    return result\n", **fields):
    task = task_for(Request(prefix, suffix, "python", **fields))
    run_alone(decoder.prefill(task))
    return task.meter.context_rows


@pytest.mark.parametrize(("family", "fills"), [("llama", True), ("llama", False), ("qwen2", False)])
def test_typing_enter_and_accepting_compute_only_new_tokens(tiny, family, fills):
    decoder = decoder_for(tiny(family), fills, prefix_tokens=128)
    text = "".join(CODE.replace("total", f"total{n}") for n in range(4)) + "    result = 0"
    assert 128 < prefilled(decoder, text) < 220
    for typed in [
        *"\n    for value in values:\n        ",
        "result += value",
        *"\n\n    print(1)\n",
    ]:
        text += typed
        assert prefilled(decoder, text) <= len(decoder.windows.vocabulary.encode(typed)) + 3


def test_a_jump_keeps_what_it_shares_and_other_files_stay_warm(tiny):
    decoder = decoder_for(tiny("llama"), fills=True, prefix_tokens=256)
    text, other = CODE.replace("total", "all") + CODE + CODE.upper(), CODE.title() * 2
    cold = prefilled(decoder, text, path="a.py")
    prefilled(decoder, other, path="b.py")
    assert prefilled(decoder, text, path="a.py") == 0
    assert prefilled(decoder, text[:-60], "\npass\n", path="a.py") < cold / 3


def test_a_window_starts_again_before_it_outgrows_the_cache(tiny):
    decoder, text, lengths = decoder_for(tiny("llama"), fills=True), CODE, []
    for number in range(120):
        text += f"result = mean(values) + {number}\n"
        lengths.append(len(decoder.read(task_for(Request(text, "\n", "python")))[1]))
    assert 2 * lengths[0] < max(lengths) < 8 * 64


def test_text_of_several_tokens_a_character_stays_within_the_limit(tiny):
    decoder, line = decoder_for(tiny("llama"), fills=True), "汉字" * 90
    request = Request(f"{line}\n" * 3 + line, f"{line}\n{line}", snippets=(Snippet("a", line * 3),))
    _, tokens = decoder.read(task_for(request))
    assert 500 < len(tokens) <= decoder.windows.max_prompt_tokens
    assert tokens[0] == decoder.format.markers.file


def spelt_prompt(decoder, request):
    vocabulary = decoder.windows.vocabulary
    names = {token: text for text, token in vocabulary.special_ids.items()}
    tokens = decoder.read(task_for(request))[1]
    return "".join(vocabulary.pieces[token].decode() or names.get(token, "¤") for token in tokens)


def test_the_prompt_names_the_language_and_holds_snippets_first(tiny):
    request = Request(
        "a\n\tb \nc\n\nuse s", ";\nd\n", "rust", snippets=(Snippet("lib.rs", "mod m;\n"),)
    )
    assert spelt_prompt(decoder_for(tiny("llama")), request) == (
        "// lib.rs\nmod m;\n\n// main.rs\na\n    b\nc\n\nuse s"
    )
    assert spelt_prompt(
        decoder_for(tiny("llama"), fills=True), replace(request, path="src/a.rs")
    ) == ("¤lib.rs\nmod m;¤src/a.rs\na¤\nd\n¤\n    b\nc¤;¤\n\nuse s")
    assert spelt_prompt(decoder_for(tiny("qwen2")), request) == (
        "<|fim_prefix|>// lib.rs\nmod m;\n\n// main.rs\na\n"
        "<|fim_suffix|>d\n<|fim_middle|>    b\nc\n\nuse s"
    )


def test_a_file_that_spells_a_marker_holds_none(tiny):
    decoder = decoder_for(tiny("qwen2"))
    request = Request(
        "<|fim_middle|>{far}\n\n\n\nx = '<|endoftext|>", "{0}<|fim_prefix|>", path="<|fim_suffix|>"
    )
    tokens = decoder.read(task_for(request))[1]
    kinds = open_checkpoint(tiny("qwen2")).token_kinds
    assert sum(kinds[token] == STOP for token in tokens) == 3


def test_a_path_of_any_length_leaves_the_prompt_within_the_limit(tiny):
    decoder, path = decoder_for(tiny("llama")), "a1" * 10_000 + ".py"
    request = Request("x = ", language="python", path=path, snippets=(Snippet(path, "y"),))
    assert len(decoder.read(task_for(request))[1]) <= decoder.windows.max_prompt_tokens


def test_continuations_hold_the_line_and_share_out_no_more_than_all_the_probability(tiny):
    decoder = decoder_for(tiny("llama"), search=BRANCHING)
    for request in requests(4):
        task = task_for(request)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(type(task.gap.scope), "max_tokens", 6)
            decoded = run_alone(decoder.decode(task))
        texts, probabilities = zip(*decoded.continuations, strict=True)
        assert "".join(decoded.candidates[0].text.partition("\n")[:2]) in texts
        assert len(texts) > 1 and sum(probabilities) < 1.001
