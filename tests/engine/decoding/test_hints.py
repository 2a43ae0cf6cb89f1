"""What the decoder does with a project's hints, on a tiny random model."""

import math
from dataclasses import replace

import pytest

from midspan.core.completion import Hints, Request, Resolution, Snippet
from midspan.engine.decoding.branching import Search
from midspan.engine.decoding.prompts import Windows
from midspan.engine.runner.steps import run_alone
from tests.engine.decoding.test_block import (
    BRANCHING,
    NO_DRAFTS,
    decode,
    decoder_for,
    requests,
    spelt_prompt,
    task_for,
)
from tests.engine.decoding.test_scorer import trusting
from tests.engine.tiny import CODE

LONG = "".join(CODE.replace("total", f"total{n}") for n in range(12)) + "result = "
CONTEXT = (Snippet("lib.py", "canary = 1"),)
TYPING, IDLE = Hints(), Hints(context=CONTEXT)


def new_decoder(tiny):
    decoder = decoder_for(tiny("llama"), search=Search())
    return replace(decoder, windows=Windows(decoder.windows.vocabulary, 64, 16, 300))


@pytest.fixture
def decoder(tiny):
    return new_decoder(tiny)


def text_of(decoder, request):
    return decode(decoder, request, tokens=40)[0][0].text


def rows_read(decoder, prefix, hints):
    task = task_for(Request(prefix, "\n", "python", hints=hints))
    run_alone(decoder.prefill(task))
    return task.meter.context_rows


def has_context(decoder, prefix, hints):
    return "canary" in spelt_prompt(decoder, Request(prefix, "\n", "python", hints=hints))


def test_drafts_from_the_project_save_passes_and_change_no_text(tiny):
    plain = decoder_for(tiny("llama"), search=BRANCHING, **NO_DRAFTS)
    drafted = decoder_for(tiny("llama"), search=BRANCHING, uses_masks=False, row_cost=0.01)
    hints, saved = Hints((("result_count", 1),), passages=(CODE,)), 0
    for request in requests(4):
        (expected, slow), (found, fast) = (
            decode(one, replace(request, hints=hints)) for one in (plain, drafted)
        )
        assert [one.pieces for one in found] == [one.pieces for one in expected]
        saved += slow.passes - fast.passes
    assert saved > 0


def test_a_match_or_a_name_wins_where_the_model_has_no_idea(decoder):
    """The shipped scorers belong to other models, so this one simply trusts both."""
    decoder = replace(decoder, scorer=trusting())
    line = Hints(passages=("\tcharge(account, zebra_42)\n",))
    assert text_of(decoder, Request("    charge(account, ze", hints=line)).startswith("bra_42)\n")
    name = Hints((("zebra_count", 9), ("zeal", 1)))
    assert text_of(decoder, Request("from zoo import ze", hints=name)).startswith("bra_count")


def test_empty_hints_decode_as_no_hints_do(tiny):
    """A decoder for each: one that has answered drafts other rows, which round differently."""
    request = Request(CODE + "print(val", language="python")
    hinted = replace(request, hints=TYPING)
    assert decode(new_decoder(tiny), hinted)[0] == decode(new_decoder(tiny), request)[0]


def test_odd_hints_do_no_harm(decoder):
    names = (
        ("", 1),
        ("a\ud83d", 1),
        ("a\nb", 2),
        ("ab", float("inf")),
        ("a" * 9999, 1),
        ("ac", -1),
    )
    hints = Hints(
        names,
        {"": Resolution(dict.fromkeys(("", "a\ud83d"), "\ud83d"))},
        ("\0", "x = a\ud83d\r\n", "x = a" * 99_999),
    )
    [candidate], _ = decode(decoder, Request("x = a", hints=hints))
    assert 0 < math.prod(candidate.probabilities) <= 1


def test_the_first_window_is_short_and_an_idle_prefill_extends_it_for_the_keys_after(decoder):
    assert rows_read(decoder, LONG, TYPING) < 100
    assert rows_read(decoder, LONG, IDLE) > 270
    text = LONG
    for key in "0\nprint(result)\n":
        text += key
        assert rows_read(decoder, text, TYPING) <= 3 and has_context(decoder, text, TYPING)
    assert rows_read(decoder, text, IDLE) == 0


def test_an_idle_prefill_that_is_cut_short_costs_the_next_key_nothing(decoder):
    rows_read(decoder, LONG, TYPING)
    steps = decoder.prefill(task_for(Request(LONG, "\n", "python", hints=IDLE)))
    step = next(steps)
    assert decoder.runner.prefill_rows(step) < decoder.runner.chunk_rows / 4
    decoder.runner.run([step], decoder.runner.chunk_rows)
    steps.close()
    assert rows_read(decoder, LONG, TYPING) == 0 and not has_context(decoder, LONG, TYPING)


def test_a_keystroke_does_not_read_again_a_long_window_that_the_cache_lost(decoder):
    rows_read(decoder, LONG, IDLE)
    decoder.runner.cache.clear()
    assert rows_read(decoder, LONG, TYPING) < 100


@pytest.mark.parametrize("hints", [Hints(revision=1), None])
def test_a_context_does_not_outlive_its_revision(decoder, hints):
    rows_read(decoder, LONG, IDLE)
    assert has_context(decoder, LONG, TYPING) and not has_context(decoder, LONG, hints)
