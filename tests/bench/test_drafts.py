from midspan.bench.drafts import measure
from midspan.engine.pipeline import Pipeline
from midspan.engine.text.syntax import count_errors
from tests.engine.decoding.test_block import decoder_for, requests


def test_each_side_sends_its_own_drafts_and_writes_the_same_text(tiny):
    decoder = decoder_for(tiny("llama"))
    pipeline = Pipeline(decoder, count_errors)
    none, *_, tree = savings = measure(pipeline, requests(1))
    assert (none["drafts"], none["tokens_per_pass"]) == ("none", 1)
    assert tree["rows_per_pass"] > 3 * none["rows_per_pass"]
    assert {saving["same_text"] for saving in savings} == {1}
