"""What an automatic request shows."""

from dataclasses import replace
from random import Random

import pytest

from midspan.core.completion import Trigger
from midspan.engine import load
from midspan.engine.decoding.chooser import NEUTRAL, Calibration, visible_chars, worth_showing
from midspan.engine.diffusion.self_ending import slide_block
from midspan.engine.loading.presets import Preset, find_preset
from midspan.engine.text.gap import Gap
from midspan.engine.text.surroundings import Surroundings
from midspan.engine.text.syntax import count_errors
from tests.engine.runner.trees import random_adapters
from tests.engine.scripted import believing, scripted_pipeline
from tests.engine.text.scripts import decode
from tests.engine.tiny import encoder_of, open_checkpoint, request_at

LINE = "    return total(values) / len(values) + self.counted"


@pytest.fixture(scope="module")
def checkpoint(tiny):
    return open_checkpoint(tiny("modernbert"))


def ask(checkpoint, source, line=LINE, confidence=lambda place: 0.99, fitted=NEUTRAL, **fields):
    encoder = encoder_of(checkpoint)
    pipeline = scripted_pipeline(checkpoint, slide_block, believing(encoder, line, confidence))
    pipeline.calibration = fitted
    fields = {"language": "python", "trigger": Trigger.AUTOMATIC} | fields
    return pipeline.complete(request_at(f"def f():\n    x = 1\n{source}", **fields))


def test_a_part_splits_no_word_and_no_operator():
    line = "a_b.c >= é2(-1)"
    seam = Gap(Surroundings.of("", ""), "python", count_errors).boundary
    assert [line[:end] for end in seam.word_ends(line)] == [
        *("a_b", "a_b.", "a_b.c", "a_b.c >=", "a_b.c >= é2", "a_b.c >= é2(-", "a_b.c >= é2(-1"),
        line,
    ]


def test_the_part_that_saves_most_keys_is_shown():
    parts = [(4, 0.9), (14, 0.7), (30, 0.3)]
    best = [worth_showing(parts, eagerness)[:1] for eagerness in (0, 0.5, 0.9)]
    assert best == [[], [1], [1]]
    assert worth_showing([(6, 0.99), (14, 0.7)], 0) == [0]
    assert worth_showing([(4, 0.95), (14, 0.7), (40, 0.3)], 0.9)[0] == 2


def test_a_long_part_is_worth_more_doubt_than_a_short_one():
    assert worth_showing([(3, 0.6), (20, 0.6)], 0.5) == [1]


@pytest.mark.parametrize("seed", range(6))
def test_stopping_early_shows_what_the_whole_answer_foretold(checkpoint, seed):
    random = Random(seed)
    chances = [random.choice([0.99, 0.95, 0.8, 0.6, 0.3]) for _ in range(99)]
    source = LINE[: random.randrange(4, 24)] + "|"
    whole = ask(checkpoint, source, LINE, chances.__getitem__, eagerness=1)
    assert source[:-1] + whole.text == LINE
    for eagerness in (0.2, 0.5, 0.8):
        part = ask(checkpoint, source, LINE, chances.__getitem__, eagerness=eagerness)
        parts = [(visible_chars(whole.text[:chars]), sure) for chars, sure in whole.stops]
        chars, confidence = next((whole.stops[i] for i in worth_showing(parts, eagerness)), (0, 0))
        assert (part.text, part.confidence) == (whole.text[:chars], confidence)
        assert part.cost.passes <= whole.cost.passes
    assert ask(checkpoint, source, LINE, chances.__getitem__).cost.passes < whole.cost.passes


def test_a_part_fits_before_a_tail(checkpoint):
    sure = len(encoder_of(checkpoint).encode("    print(total"))
    line = "    print(total(values, step))"
    completion = ask(checkpoint, "    print(|)", line, lambda place: 0.99 if place <= sure else 0.3)
    assert completion.text == "total"


@pytest.mark.parametrize(
    ("source", "line", "why"),
    [
        ("    run(\n|", "    )", "Tab"),
        ("    |", "    in values", "syntax error"),
    ],
)
def test_what_is_held_back_comes_when_asked_or_fully_eager(checkpoint, source, line, why):
    held = ask(checkpoint, source, line)
    assert not held.text and why in held.reason
    for fields in ({"eagerness": 1}, {"trigger": Trigger.INVOKED}):
        assert (
            source.rpartition("\n")[2][:-1] + ask(checkpoint, source, line, **fields).text == line
        )


@pytest.mark.parametrize(
    ("source", "line"),
    [("    # the |", "    # the total (it's"), ('    """The |', '    """The total"""')],
)
def test_a_comment_gets_a_suggestion_only_if_that_is_likely(checkpoint, source, line):
    assert source[:-1] + ask(checkpoint, source, line).text == line
    doubtful = request_at(source, language="python", trigger=Trigger.AUTOMATIC)
    assert not decode(doubtful, "¿total of them all")[0].text


def test_a_line_is_cut_before_its_syntax_error(checkpoint):
    assert ask(checkpoint, "    |", "    total(values) 0 len").text == "total(values)"
    assert ask(checkpoint, "    |", "    for value in values:").text == "for value in values:"


def test_the_calibration_decides_what_is_shown(checkpoint):
    plain = ask(checkpoint, "    ret|", trigger=Trigger.INVOKED)
    humble = Calibration(0.5, -3.0)
    fitted = ask(checkpoint, "    ret|", fitted=humble, trigger=Trigger.INVOKED)
    odds = (plain.confidence / (1 - plain.confidence)) ** 0.5 / 2.718282**3
    assert fitted.confidence == pytest.approx(odds / (1 + odds))
    assert len(ask(checkpoint, "    ret|", fitted=humble).text) < len(
        ask(checkpoint, "    ret|").text
    )


def test_a_presets_calibration_reaches_its_own_decoder_only(tiny, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(f"checkpoint = '{tiny('modernbert')}'\ncalibration = [0.5, -1]")
    assert load(str(path), device="cpu").pipeline.calibration == (0.5, -1)
    preset = find_preset(str(path))
    assert preset.calibration_for("other.safetensors") == NEUTRAL
    adapted = replace(preset, adapter="own.safetensors")
    assert [adapted.calibration_for(name).bias for name in ("auto", "other", "none")] == [-1, -1, 0]


def test_drafts_leave_a_calibration_as_it_is_and_a_filling_adapter_does_not(tiny, tmp_path):
    checkpoint = open_checkpoint(tiny("llama"))
    drafts, fills = str(tmp_path / "drafting"), str(tmp_path / "filling")
    for adapter in random_adapters(checkpoint):
        adapter.save(tmp_path / adapter.kind, checkpoint)
    bare = Preset("mine", str(tiny("llama")), calibration=Calibration(0.5, -1))

    def biases(**adapters):
        preset = replace(bare, **adapters)
        return [preset.calibration_for(name).bias for name in ("auto", "none", drafts, fills)]

    assert biases() == biases(adapter=drafts) == [-1, -1, -1, 0]
    assert biases(adapter=drafts, filling_adapter=fills) == [-1, 0, -1, -1]
