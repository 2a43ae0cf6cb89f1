"""`|` is the cursor."""

import re
from dataclasses import replace

import pytest

from midspan.core.completion import Trigger
from midspan.engine.decoding.continuation import may_continue, widened
from midspan.engine.decoding.writer import Drafting
from midspan.engine.text.gap import gap_for
from midspan.engine.text.syntax import count_errors
from tests.engine.tiny import ask, request_at

TOTAL = "def total(values):\n    result = 0\n    |\n    return result\n"
LOOP = "for value in values:\n        result += value"


def gap_at(source, language="python", **fields):
    return gap_for(request_at(source, language=language, **fields), count_errors)


@pytest.mark.parametrize(
    ("source", "language", "kept", "dropped"),
    [
        ("def f(a):\n    b = 1\n    |\n", "python", "c = 2\n    return c", "\n\n\ndef g():\n"),
        ("class A:\n  def f(a):\n    b = 1\n    |\n", "python", "c = 2\n    d()", "\n  x = 1\n"),
        ("def f(a):\n  if a:\n    b()\n    |\n    c()\n", "python", "d()\n    e()", "\n  g()\n"),
        ("def f(a):\n  b()\n  |\n    c()\n", "python", "if a:\n    d()\n  e()", "\nf(1)\n"),
        ("def f():\n    pass\n|\n", "python", "def g():\n    a()\n    b()", "\ng()\n"),
        ("import os\n|\n", "python", "import re", "\nimport sys\n"),
        ("void f() {\n  a();\n  |\n}\n", "c", "if (b) {\n    c();\n  }\n  d();", "\n}\n"),
        ("int a;\n|\nint b;\n", "c", "void f() {\n  c();\n}", "\nint d;\n"),
        ("int a;\n|\n", "c", "void f()\n{\n  c();\n}", "\nint d;\n"),
        ("a\n|\n", "shellscript", "if a; then\n  b\nfi", "\nc\n"),
        ("class A\n  B = 1\n  |\nend\n", "ruby", "def a\n    @a\n  end", "\nend\n"),
        ("local a\n|\n", "lua", "function f()\n  a()\nend", "\nf()\n"),
        ("class A:\n  b = 1\n  |\n", "python", "@c\n  def d():\n    pass", "\n  @e\n"),
        ("a()\n|\n", "python", "try:\n  b()\nexcept E:\n  c()", "\nexceptional()\n"),
        ("def f(module):\n  a()\n  |\n", "python", "b()\n  c()", "\nd()\n"),
        ("func F(v interface{}) {\n  a()\n  |\n}\n", "go", "b()\n  c()", "\n}\n"),
    ],
)
def test_a_stretch_ends_where_it_leaves_the_code_that_it_leads_to(source, language, kept, dropped):
    assert widened(gap_at(source, language), kept).fit(kept + dropped).text == kept


@pytest.mark.parametrize(("step", "written_step"), [("  ", "  "), ("\t", "    ")])
@pytest.mark.parametrize("closer", ["}", " }"])
def test_a_stray_space_before_a_header_does_not_move_its_body(step, written_step, closer):
    gap = gap_at(f"function f() {{\n{step}a();\n}}\n\n|", "javascript")
    fitted = widened(gap, "function g() {").fit(f" function g() {{\n{written_step}b();\n{closer}\n")
    assert fitted.text == f"function g() {{\n{step}b();\n}}"


@pytest.mark.parametrize(
    ("source", "language", "max_lines"),
    [
        (TOTAL, "python", 1),
        (TOTAL.replace("|", "for |"), "python", 32),
        (TOTAL.replace("|", "|x"), "python", 32),
        ('def f():\n    """Adds.\n\n    |\n    """\n', "python", 32),
        ("# Title\n\n|\n", "markdown", 32),
        ("void f() {|}\n", "c", 32),
    ],
)
def test_only_a_blank_line_of_code_stretches(source, language, max_lines):
    assert may_continue(gap_at(TOTAL))
    assert not may_continue(gap_at(source, language, max_lines=max_lines))


@pytest.mark.weights
def renamed(text):
    """`i` and `value` nearly tie as the loop's variable, so a machine's rounding picks one."""
    return re.sub(r"\bi\b", "value", text) if text.startswith("for i ") else text


class TestOnRealWeights:
    @pytest.mark.parametrize("saved", [str, lambda text: text.replace("    ", "\t")])
    @pytest.mark.parametrize("line_end", ["\n", "\r\n"])
    def test_a_header_gets_its_block_and_is_offered_alone_too(self, block_small, saved, line_end):
        completion = ask(block_small, saved(TOTAL).replace("\n", line_end))
        assert renamed(completion.text) == saved(LOOP)
        assert completion.alternatives[0] == completion.text.partition("\n")[0]

    def test_a_full_block_beats_the_empty_one(self, block_small):
        source = "function sum(xs) {\n  let total = 0;\n  |\n  return total;\n}\n"
        completion = ask(block_small, source, "javascript")
        assert completion.stops[-1].chars == len(completion.text)
        lines = completion.text.split("\n")
        assert lines[0].startswith("for (") and lines[1].startswith("    total += ")
        assert lines[2:] == ["  }"]

    def test_the_end_of_a_file_gets_the_rest_of_its_function(self, block_small):
        source = TOTAL.removesuffix("    return result\n")
        assert renamed(ask(block_small, source).text) == f"{LOOP}\n    return result"
        assert renamed(ask(block_small, source, max_lines=2).text) == LOOP

    def test_a_line_that_the_code_below_follows_from_stays_one(self, block_small):
        source = TOTAL.replace("|", "|\n        result += value")
        assert ask(block_small, source).text == "for value in values:"

    def test_typing_still_gets_one_line(self, block_small):
        completion = ask(block_small, TOTAL, trigger=Trigger.AUTOMATIC, eagerness=1)
        assert completion.text == "for value in values:"

    @pytest.mark.parametrize("drafting", [Drafting(False, False), Drafting(row_cost=0.01)])
    def test_no_drafts_change_it(self, block_small, drafting):
        decoder = replace(block_small.pipeline.decoder, drafting=drafting, keeps_cache=False)
        assert renamed(ask(replace(block_small.pipeline, decoder=decoder), TOTAL).text) == LOOP
