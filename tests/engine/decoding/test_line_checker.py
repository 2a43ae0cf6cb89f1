import pytest

from midspan.core.completion import Request, Trigger
from midspan.core.edits.question import Edit, EditQuestion, Proposal, Site
from midspan.engine import load, next_edit
from midspan.engine.decoding.rewriting import EditModel
from midspan.engine.runner.causal_runner import Query
from midspan.engine.runner.steps import Meter, run_alone
from tests.engine.runner.trees import eager_runner
from tests.engine.tiny import CODE, open_checkpoint

SITE = Site("    return total", ("def mean(values):",))
REWRITES = ["    return total / 2", "    yield total", "    return"]
REQUEST = Request("", language="python", next_edit=EditQuestion((Edit("a", ("b = 1",)),), (SITE,)))


@pytest.fixture
def checker(tiny):
    checkpoint = open_checkpoint(tiny("llama"))
    return EditModel(eager_runner(checkpoint, slots=512), checkpoint.vocabulary)


def test_one_pass_scores_every_rewrite_as_token_by_token_does(checker):
    meter, encode = Meter(), checker.vocabulary.encode
    gains = run_alone(checker.gains(meter, REQUEST, SITE, REWRITES))

    def logprob(line):
        prompt, total = (*encode("# untitled"), *encode("\nb = 1\ndef mean(values):")), 0
        for token in encode(f"\n{line}"):
            checker.runner.cache.clear()
            [one] = run_alone(checker.runner.predict(Meter(), prompt, [Query(target=token)]))
            prompt, total = (*prompt, token), total + one.target_logprob
        return total

    assert meter.passes == 1
    assert gains == pytest.approx([logprob(one) - logprob(SITE.line) for one in REWRITES], abs=1e-3)


def test_edits_leave_a_completions_prompt_in_the_cache(checker):
    prompt = tuple(checker.vocabulary.encode(CODE))[:200]
    run_alone(checker.runner.predict(Meter(), prompt))
    meter = Meter()
    for number in range(40):
        site = Site("x = 1", (f"{number} + values[{number}] * total",))
        run_alone(checker.gains(meter, REQUEST, site, ["x = 2"]))
    assert meter.rows > 512
    assert len(checker.runner.cache.match(prompt)) == len(prompt)


@pytest.mark.weights
def test_the_default_model_settles_what_the_rules_leave_open():
    engine = load(device="cpu")

    def offered(line, new, log_odds):
        site = Site(
            line, ("def show(items):",), ("        pass",), (Proposal((new,), log_odds, True),)
        )
        question = EditQuestion((Edit("a", ("import sys",)),), (site,))
        asked = Request("", language="python", trigger=Trigger.AUTOMATIC, next_edit=question)
        return bool(engine.complete(asked).rewrite)

    assert offered("    for item in queue_size:", "    for item in items:", log_odds=-1.5)
    assert not offered("    for item in items:", "    for item in queue_size:", log_odds=0)
    history = [Edit("current = head", ("node = head",))]
    renamed = next_edit(engine, "node = head\nprint(current)", history, language="python")
    assert (renamed.line, renamed.new) == (1, ("print(node)",))
