import pytest

from midspan.core.completion import Request, Trigger
from midspan.core.edits.question import Edit, EditQuestion, Site
from midspan.engine import load
from midspan.engine.decoding import rewriting
from midspan.engine.decoding.rewriting import EditModel
from midspan.engine.runner.steps import Meter, run_alone
from tests.engine.runner.trees import eager_runner
from tests.engine.tiny import open_checkpoint

LINES = (
    "def mean(numbers):",
    "    total = 0",
    "    for value in values:",
    "        total += value",
    "    log.debug('The total is %s', total)",
    "    return total / count",
)
QUESTION = EditQuestion(
    (Edit("def mean(values):", LINES[:1]),),
    (Site(LINES[0], rest=LINES[1:]),),
    ("def mean(values):", *LINES[1:]),
)
REQUEST = Request("", "", "python", Trigger.INVOKED, path="mean.py", next_edit=QUESTION)


def test_drafts_change_the_passes_and_not_the_text(tiny, monkeypatch):
    checkpoint = open_checkpoint(tiny("llama"))

    def write():
        model, meter = (
            EditModel(eager_runner(checkpoint, slots=1024), checkpoint.vocabulary),
            Meter(),
        )
        return run_alone(model.write(meter, REQUEST)), meter.passes

    drafted, drafted_passes = write()
    monkeypatch.setattr(rewriting, "looked_up", lambda *_, **__: ())
    plain, plain_passes = write()
    assert drafted.pieces == plain.pieces
    assert drafted.probabilities == pytest.approx(plain.probabilities, abs=1e-3)
    assert drafted_passes < plain_passes


@pytest.mark.weights
def test_lines_that_stay_cost_a_real_model_few_passes():
    answer = load(model="block-small", device="cpu").complete(REQUEST)
    assert answer.rewrite.lines[3:5] == LINES[3:5]
    assert answer.cost.passes <= 8
