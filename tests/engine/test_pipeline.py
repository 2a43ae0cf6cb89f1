from midspan.core.completion import Request
from midspan.engine import pipeline
from midspan.engine.text.syntax import count_errors


def test_cached_error_counts_are_the_plain_ones_and_are_bounded_and_salted(monkeypatch):
    monkeypatch.setattr(pipeline, "CACHED_ERROR_COUNTS", 4)
    parsed = []
    shared = pipeline.Pipeline(None, lambda *asked: parsed.append(asked) or count_errors(*asked))
    count, theirs = (shared.task(Request("x", cache_salt=salt)).gap.count_errors for salt in "ab")
    questions = [("let x = 1;", "python"), ("let x = 1;", "javascript"), ("x = (", "python")]
    assert [count(*one) for one in questions * 2] == [count_errors(*one) for one in questions * 2]
    assert parsed == questions
    theirs(*questions[0])
    assert len(parsed) == 4
    count("y = 2", "python")
    count(*questions[0])
    assert len(parsed) == 6
