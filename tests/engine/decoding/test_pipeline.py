from midspan.core.completion import Request
from midspan.engine.decoding import pipeline
from midspan.engine.text.gap import gap_for
from midspan.engine.text.syntax import count_errors


def test_cached_error_counts_are_the_plain_ones_and_are_bounded_and_salted(monkeypatch):
    monkeypatch.setattr(pipeline, "CACHED_CALLS", 4)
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


def test_keys_on_one_line_share_its_outline_until_they_change_how_the_rest_is_read():
    shared, above = pipeline.Pipeline(None, count_errors), "x = (1,\n 2)\n" * 2000

    def outline(head, salt=""):
        request = Request(above + head, "\ny = 3\n", "python", cache_salt=salt)
        found = shared.task(request).gap.outline
        assert found == gap_for(request, count_errors).outline
        return found

    assert outline("z") is outline("z = f(")
    assert outline("z") is not outline("z", salt="other")
    assert outline("z").code_below != outline('z = """').code_below
