"""Each sampler in an empty block, with a scripted model."""

import pytest

from midspan.core.completion import Trigger
from midspan.engine.diffusion.expanding import expand_and_delete
from midspan.engine.diffusion.length_search import LengthSearch
from midspan.engine.diffusion.self_ending import slide_block
from midspan.engine.text.trimming import MAX_BLOCK_ANSWER_TOKENS
from tests.engine.scripted import believing, scripted_pipeline
from tests.engine.tiny import encoder_of, open_checkpoint, request_at

HEADER = "def total(values):\n"
BODY = "    result = 0\n    for value in values:\n        result += value\n    return result"
NEXT = "\ndef mean(values):\n    return total(values)"


@pytest.fixture(scope="module", params=["modernbert", "dcoder"])
def checkpoint(tiny, request):
    return open_checkpoint(tiny(request.param))


def complete(checkpoint, source, believed, confidence=lambda place: 0.99, **fields):
    encoder = encoder_of(checkpoint)
    predict = believing(encoder, believed, confidence)
    pipeline = scripted_pipeline(checkpoint, slide_block, predict)
    return pipeline.complete(request_at(source, language="python", **fields))


@pytest.mark.parametrize("head", ["", "    "])
@pytest.mark.parametrize("ending", ["\n\n    print(result)", NEXT])
def test_a_body_ends_at_an_empty_line_or_a_dedent(checkpoint, head, ending):
    completion = complete(checkpoint, f"{HEADER}{head}|\n", BODY + ending)
    assert completion.text == BODY.removeprefix(head)
    assert completion.cost.tokens <= len(encoder_of(checkpoint).encode(BODY)) + 2


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (f"{HEADER}    res|\n", "ult = 0"),
        (f"{HEADER}    |\n    return result\n", "result = 0"),
        (f"{HEADER}    print(values)\n    |\n", "result = 0"),
    ],
)
def test_elsewhere_the_answer_stays_on_its_line(checkpoint, source, expected):
    completion = complete(checkpoint, source, BODY)
    assert completion.text == expected
    assert completion.cost.tokens <= len(encoder_of(checkpoint).encode_line("    result = 0"))


def test_the_span_may_not_end_while_a_block_is_open(tiny):
    checkpoint = open_checkpoint(tiny("modernbert"))
    encoder = encoder_of(checkpoint)
    expected, newline = believing(encoder, BODY), encoder.vocabulary.newline_id
    fork = 1 + len(encoder.encode_line(BODY[: BODY.index(":") + 1]))

    def predict(row):
        if row.place == fork:
            return dict.fromkeys(expected(row), 0.3) | {newline: 0.6}
        return expected(row)

    pipeline = scripted_pipeline(checkpoint, slide_block, predict)
    assert pipeline.complete(request_at(f"{HEADER}|", language="python")).text == BODY


def test_decoding_stops_at_the_line_where_confidence_falls(checkpoint):
    two_lines = "    result = 0\n    print(values)"
    sure = len(encoder_of(checkpoint).encode_line(two_lines))
    believed = two_lines + "\n    self.count = step\n" + BODY
    completion = complete(
        checkpoint, f"{HEADER}|", believed, lambda place: 0.99 if place <= sure else 0.15
    )
    assert completion.text == two_lines
    assert completion.cost.tokens < sure + 10


def test_a_loop_is_said_once_and_not_written_out(checkpoint):
    completion = complete(checkpoint, f"{HEADER}|", "    print(values)\n" * 30)
    assert completion.text == "    print(values)"
    assert completion.cost.tokens < 20


def test_a_block_that_never_ends_is_stopped_at_a_whole_line(checkpoint):
    lines = [f"    {a}{b} = step" for a in "abcdef" for b in "uvwxyz"]
    completion = complete(checkpoint, f"{HEADER}|", "\n".join(lines))
    assert 0 <= completion.cost.tokens - MAX_BLOCK_ANSWER_TOKENS < 6
    shown = completion.text.split("\n")
    assert len(shown) > 10 and shown == lines[: len(shown)]


def test_an_automatic_request_shows_whole_lines_and_stops_when_unsure(checkpoint):
    def ask(sure_text, trigger=Trigger.AUTOMATIC):
        sure = len(encoder_of(checkpoint).encode(sure_text))
        confidence = lambda place: 0.999 if place <= sure else 0.5  # noqa: E731
        return complete(checkpoint, f"{HEADER}|", BODY + NEXT, confidence, trigger=trigger)

    assert ask(BODY + NEXT).text == BODY
    assert ask(BODY.removesuffix(" result")).text == BODY.rpartition("\n")[0]
    early = ask("    result = 0\n    for value")
    assert early.text == "    result = 0"
    unhurried = ask("    result = 0\n    for value", Trigger.INVOKED)
    assert early.cost.tokens < unhurried.cost.tokens


def test_length_search_goes_line_after_line_until_it_doubts(checkpoint):
    encoder = encoder_of(checkpoint)
    lines = ["    for value in values:", "        print(value)"]
    ids, ends = [encoder.vocabulary.newline_id], []
    for line in lines:
        ids += encoder.encode_line(line)
        ends.append(len(ids))

    def predict(row):
        place, length = row.place, row.line_length
        fits = length == next((end for end in ends if end > place), None)
        return {ids[place % len(ids)]: 0.95 if fits else 0.3}

    pipeline = scripted_pipeline(checkpoint, LengthSearch(max_tokens=8, kept=2), predict)
    assert pipeline.complete(request_at(f"{HEADER}|", language="python")).text == "\n".join(lines)


def test_dreamon_fills_a_hole_of_several_lines(tiny):
    checkpoint = open_checkpoint(tiny("dreamon"))
    encoder = encoder_of(checkpoint)
    ids = [0, *encoder.encode_line(BODY)]

    def predict(row):
        return {ids[row.place]: 0.95} if row.place < len(ids) else {encoder.markers.stop[0]: 0.9}

    pipeline = scripted_pipeline(checkpoint, expand_and_delete, predict)
    assert pipeline.complete(request_at(f"{HEADER}|", language="python")).text == BODY
