from midspan.bench.drafts import measure
from midspan.bench.passes import CACHED_TOKENS, CHAIN_ROWS, passes_by_rows, time_passes
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.text.syntax import count_errors
from tests.engine.decoding.test_block import decoder_for, requests


def test_each_side_sends_its_own_drafts_and_writes_the_same_text(tiny):
    decoder = decoder_for(tiny("llama"))
    pipeline = Pipeline(decoder, count_errors)
    none, *_, tree = savings = measure(pipeline, requests(1))
    assert (none["drafts"], none["tokens_per_pass"]) == ("none", 1)
    assert tree["rows_per_pass"] > 3 * none["rows_per_pass"]
    assert {saving["same_text"] for saving in savings} == {1}


def test_each_timed_pass_has_the_rows_that_it_is_named_for(tiny, monkeypatch):
    runner, rows = decoder_for(tiny("llama")).runner, []
    run = runner.backend.run
    monkeypatch.setattr(
        runner.backend, "run", lambda batch: rows.append(len(batch.tokens)) or run(batch)
    )
    found = time_passes(runner, passes_by_rows(runner.backend.max_masks), repeats=2)
    chains = [*CHAIN_ROWS, 4, 8]
    assert rows[-len(chains) :] == chains and sum(rows) == 2 * (CACHED_TOKENS + sum(chains))
    assert all(one["median_ms"] < one["with_host_ms"] for one in found.values())
