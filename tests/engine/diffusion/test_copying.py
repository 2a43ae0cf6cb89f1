import pytest

from midspan.engine.diffusion.self_ending import slide_block
from tests.engine.scripted import believing, scripted_pipeline
from tests.engine.tiny import encoder_of, open_checkpoint, request_at

SEEN = "result = result + len(values)\n"


@pytest.fixture
def checkpoint(tiny):
    return open_checkpoint(tiny("modernbert"))


def torn(checkpoint, expected_probability):
    """A model that prefers `total` to the `len` that the file had there before."""
    encoder = encoder_of(checkpoint)
    beliefs = believing(encoder, SEEN.rstrip())
    [own], [expected] = encoder.encode(" total"), encoder.encode(" len")

    def predict(row):
        belief = beliefs(row)
        return {own: 0.5, expected: expected_probability} if expected in belief else belief

    return scripted_pipeline(checkpoint, slide_block, predict)


@pytest.mark.parametrize("typed", ["result", "result = result +", "result = result + "])
def test_text_from_far_above_decides_between_two_plausible_tokens(checkpoint, typed):
    far_above = SEEN + "x = 1\n" * 500
    for above, probability, word in (
        (far_above, 0.3, "len"),
        ("", 0.3, "total"),
        (SEEN, 0.01, "total"),
    ):
        answer = torn(checkpoint, probability).complete(request_at(f"{above}{typed}|\n")).text
        assert typed + answer == f"result = result + {word}(values)"


def test_unsure_tokens_that_the_file_confirms_are_committed_together(checkpoint):
    encoder = encoder_of(checkpoint)
    predict = believing(encoder, SEEN.rstrip(), lambda place: 0.4)
    pipeline = scripted_pipeline(checkpoint, slide_block, predict)
    alone, helped = (pipeline.complete(request_at(f"{a}result = result|")) for a in ("", SEEN))
    assert helped.text == alone.text == " + len(values)"
    assert helped.cost.passes <= 2 < alone.cost.passes
    assert helped.confidence > alone.confidence
