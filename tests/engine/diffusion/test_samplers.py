from functools import partial
from threading import Event

import pytest

from midspan.core.completion import Trigger
from midspan.engine.decoding.chooser import Candidate
from midspan.engine.diffusion.decoder import Filling
from midspan.engine.diffusion.expanding import MAX_TOKENS, expand_and_delete
from midspan.engine.diffusion.length_search import LengthSearch, calibrated, log_bonus
from midspan.engine.diffusion.self_ending import slide_block
from midspan.engine.runner.steps import run_alone
from midspan.engine.text.trimming import MAX_LINE_TOKENS
from tests.engine.batching.rigs import engine_of
from tests.engine.scripted import believing, scripted_pipeline
from tests.engine.tiny import encoder_of, open_checkpoint, request_at

LINE = "    return total(values) / len(values) + self.count"


@pytest.fixture(params=["modernbert", "dcoder"])
def checkpoint(tiny, request):
    return open_checkpoint(tiny(request.param))


def self_ending(checkpoint, line=LINE, **confidence):
    encoder = encoder_of(checkpoint)
    return scripted_pipeline(checkpoint, slide_block, believing(encoder, line, **confidence))


def test_every_cursor_in_a_line_gets_its_rest(checkpoint):
    pipeline = self_ending(checkpoint)
    for cursor in range(len(LINE)):
        completion = pipeline.complete(request_at(f"if a:\n    b\ndef f():\n{LINE[:cursor]}|\n"))
        assert completion.text == LINE[cursor:], cursor


def test_confident_tokens_are_committed_together_and_unsure_ones_singly(checkpoint):
    sure = self_ending(checkpoint).complete(request_at("|"))
    unsure = self_ending(checkpoint, confidence=lambda place: 0.4).complete(request_at("|"))
    assert sure.text == unsure.text == LINE
    assert sure.cost.passes == -(-sure.cost.tokens // 5)
    assert unsure.cost.passes == unsure.cost.tokens > 8


def test_a_confident_token_waits_behind_an_unsure_one(checkpoint):
    pipeline = self_ending(checkpoint, confidence=lambda place: 0.3 if place == 3 else 0.99)
    decoded = run_alone(pipeline.decoder.decode(pipeline.task(request_at("|", wants_prompt=True))))
    assert decoded.candidates[0].text == LINE + "\n"
    assert decoded.passes[0].masks == 3 and LINE.startswith(decoded.passes[0].chosen)


def test_a_body_starts_indented_whatever_the_model_prefers(checkpoint):
    encoder = encoder_of(checkpoint)
    expected, [outer] = believing(encoder, "    return total"), encoder.encode("def")

    def predict(row):
        belief = expected(row)
        return dict.fromkeys(belief, 0.3) | {outer: 0.6} if row.place == 1 else belief

    pipeline = scripted_pipeline(checkpoint, slide_block, predict)
    request = request_at("def mean(values):\n|\n", language="python")
    assert pipeline.complete(request).text == "    return total"


def test_decoding_stops_once_it_is_copying_a_long_tail(checkpoint):
    pipeline = self_ending(checkpoint, confidence=lambda place: 0.4)
    completion = pipeline.complete(request_at("    return |(values) / len(values) + self.count"))
    assert completion.text == "total"
    assert completion.cost.tokens <= 8


def test_a_model_that_never_ends_is_stopped(checkpoint):
    [word] = encoder_of(checkpoint).encode(" value")
    pipeline = scripted_pipeline(checkpoint, slide_block, lambda *_: {word: 0.9})
    completion = pipeline.complete(request_at("x = |"))
    assert (completion.text, completion.cost.tokens) == ("value", MAX_LINE_TOKENS + 2)


def test_an_automatic_answer_ends_where_confidence_does(checkpoint):
    sure_tokens = len(encoder_of(checkpoint).encode("    return total(values)"))
    pipeline = self_ending(
        checkpoint, confidence=lambda place: 0.99 if place <= sure_tokens else 0.1
    )
    completion = pipeline.complete(request_at("    ret|", trigger=Trigger.AUTOMATIC))
    assert completion.text == "urn total(values)"
    assert completion.confidence > 0.9

    doubtful = self_ending(checkpoint, confidence=lambda place: 0.1)
    silent = doubtful.complete(request_at("|", trigger=Trigger.AUTOMATIC))
    assert (silent.text, silent.reason) == ("", "the model is not sure enough")


def test_cancelling_stops_between_passes(checkpoint):
    cancel = Event()
    pipeline = self_ending(checkpoint, confidence=lambda place: cancel.set() or 0.4)
    completion = engine_of(pipeline).complete(request_at("|"), cancel)
    assert (completion.text, completion.reason) == ("", "the request was cancelled")
    assert len(pipeline.decoder.runner.backend.passes) <= 2


def test_a_deadline_gives_what_there_is(checkpoint):
    late = self_ending(checkpoint).complete(request_at("|", deadline_s=0))
    assert late.cost.passes == 1
    assert late.text.strip() and LINE.startswith(late.text)
    slow = self_ending(checkpoint, confidence=lambda place: 0.4)
    assert "deadline" in slow.complete(request_at("|", deadline_s=0)).reason


def test_no_text_follows_a_control_token(checkpoint):
    vocabulary = checkpoint.vocabulary
    ids = (*vocabulary.encode("dx"), min(vocabulary.textless_ids), *vocabulary.encode("junk"))
    assert Filling(ids, (1.0,) * len(ids)).text(vocabulary) == "dx"


@pytest.mark.parametrize("correction", [log_bonus, calibrated])
@pytest.mark.parametrize("head", ["", "    return tot"])
def test_search_finds_the_length_that_the_model_is_sure_of(checkpoint, correction, head):
    encoder, line = encoder_of(checkpoint), "    return total(values)"
    length = 1 + len(encoder.encode_line(line))

    def predict(row):
        fits = row.line_length == length
        return believing(encoder, line, lambda place: 0.95 if fits else 0.3)(row)

    pipeline = scripted_pipeline(checkpoint, LengthSearch(correction), predict)
    assert pipeline.complete(request_at(f"{head}|")).text == line[len(head) :]
    assert len({row.line_length for row in pipeline.decoder.runner.backend.passes[0]}) >= 15


def test_a_candidate_that_parses_beats_a_likelier_one(checkpoint):
    task = scripted_pipeline(checkpoint, None, None).task(request_at("x = |\n", language="python"))
    completion = task.chooser.choose(
        [Candidate((text,), (0.9,), True) for text in (b"f(a", b"f(a)")]
    )
    assert (completion.text, completion.alternatives) == ("f(a)", ())


@pytest.mark.parametrize("first_tokens", [2, 24])
def test_dreamon_grows_a_short_hole_and_trims_a_long_one(tiny, first_tokens):
    checkpoint = open_checkpoint(tiny("dreamon"))
    encoder, markers = encoder_of(checkpoint), checkpoint.markers
    ids = [0, *encoder.encode_line(LINE)]

    def predict(row):
        if row.line_length < len(ids):
            return {markers.expand: 0.9}
        return {ids[row.place]: 0.95} if row.place < len(ids) else {markers.stop[0]: 0.9}

    pipeline = scripted_pipeline(
        checkpoint, partial(expand_and_delete, first_tokens=first_tokens), predict
    )
    assert pipeline.complete(request_at("|")).text == LINE


def test_dreamon_may_delete_everything_and_cannot_grow_for_ever(tiny):
    checkpoint = open_checkpoint(tiny("dreamon"))
    markers, decoder = checkpoint.markers, expand_and_delete
    deleting = scripted_pipeline(checkpoint, decoder, lambda *_: {markers.stop[0]: 0.9})
    completion = deleting.complete(request_at("|"))
    assert (completion.text, completion.cost.passes) == ("", 1)
    [word] = encoder_of(checkpoint).encode(" value")
    growing = scripted_pipeline(checkpoint, decoder, lambda *_: {markers.expand: 0.9, word: 0.05})
    assert growing.complete(request_at("|")).cost.tokens == MAX_TOKENS
