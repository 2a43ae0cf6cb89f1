from threading import Event

import pytest
import torch

from midspan.core.completion import Completion, Trigger
from midspan.core.errors import MidspanError
from midspan.engine import load
from midspan.engine.ranking import Ranker, log_probability, sequences
from midspan.engine.window import Surroundings
from tests.engine.tiny import CODE, reference_model, request_at

TEXTS = ["total(values)", "len(values)", "total(v)"]


@pytest.fixture(scope="module")
def causal(tiny):
    return load(str(tiny("llama")), device="cpu")


@torch.no_grad()
def test_scores_equal_transformers_and_share_the_prefix(causal):
    around, reference = Surroundings.of(CODE + "x = ", "\n" + CODE), reference_model("llama")
    size = max(i for i, piece in enumerate(causal.pipeline.layout.vocabulary.pieces) if piece) + 2
    for number, (ids, first) in enumerate(sequences(causal, around, TEXTS)):
        assert causal.pipeline.layout.vocabulary.spell(ids[:first]).endswith(b"\nx =")
        logits = reference(torch.tensor([ids])).logits[0, first - 1 : -1, :size]
        expected = logits.log_softmax(-1)[range(len(logits)), ids[first:]].sum()
        score, rows = log_probability(causal, ids, first)
        assert score == pytest.approx(float(expected), rel=1e-2)
        assert number == 0 or rows == len(ids) - first


def test_an_answer_that_parses_comes_first_and_none_is_lost(causal):
    rank = Ranker(lambda: causal, causal.pipeline.choose)
    request = request_at("x = |\n", language="python")
    ranked = rank(Completion("(", alternatives=("total(values) + len(values)",)), request, None)
    assert ranked.text == "total(values) + len(values)"
    assert "(" in ranked.alternatives

    cancel = Event()
    cancel.set()
    assert rank(Completion("1"), request, cancel).reason == "the request was cancelled"


def test_the_verifier_is_loaded_only_for_invoked_requests_and_may_be_missing(tiny, tmp_path):
    preset = tmp_path / "mine.toml"
    preset.write_text(f"checkpoint = '{tiny('modernbert')}'\nverifier = 'gone'")
    pipeline = load(str(preset), device="cpu").pipeline
    assert not pipeline.complete(request_at("x|", trigger=Trigger.AUTOMATIC)).notice
    completion = pipeline.complete(request_at("x = |"))
    assert completion.text and "not ranked: unknown model 'gone'" in completion.notice
    assert load(str(preset), device="cpu", verify="off").pipeline.verify is None


@pytest.mark.parametrize("verify", ["rank", "exact"])
def test_a_verifier_that_is_not_there_is_refused(tiny, verify):
    with pytest.raises(MidspanError, match=verify):
        load(str(tiny("modernbert")), device="cpu", verify=verify)
