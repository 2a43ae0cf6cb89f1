"""From an edit to the next, through the Python API, with the rules alone."""

from random import Random

import pytest

from midspan.core.edits.imports import missing_import
from midspan.core.edits.page import Page
from midspan.core.edits.question import Site
from midspan.core.edits.vetoes import is_vetoed
from midspan.core.edits.words import spliced, word_diff
from midspan.engine import Edit, MidspanError, Trigger, next_edit
from midspan.engine.decoding.rewriting import Rewriter
from midspan.engine.runner.steps import Meter, run_alone
from midspan.engine.text.syntax import count_errors


class Rules:
    def complete(self, request, cancel=None):
        assert request.next_edit.is_within_limits
        return run_alone(Rewriter(count_errors)(request, Meter()))


def after(old, new, line, language="python", **options):
    offer = next_edit(
        Rules(), f"{new}\n{line}\n", [Edit(old, (new,))], language=language, **options
    )
    return offer and "\n".join(offer.new)


@pytest.mark.parametrize(
    ("old", "new", "line", "result"),
    [
        ("def f(self, a):", "def f(self, a, b):", "  x.f(g(1, 2))", "  x.f(g(1, 2), b)"),
        ("def f(a, b):", "def f(a, b, c=0):", "  f(1, b=2)", "  f(1, b=2, c=c)"),
        ("def f(a, retries=3):", "def f(a):", "  f('a, b', retries=n)", "  f('a, b')"),
        ("def f(a, b):", "def f(b):", "  f(x[1, 2], y)", "  f(y)"),
        ("void put(int a) {", "void put(int a, Map<A, B> m) {", "  put(1);", "  put(1, m);"),
        ("fn put(a: u8) {", "fn put(a: u8, mut to: &Log) {", "  put(1);", "  put(1, to);"),
        ("get(url)", "get(url, timeout=5)", "r = get(f(x))", "r = get(f(x), timeout=5)"),
        ("if (a.user.ok) {", "if (a.user?.ok) {", "if (a.user.id) {", "if (a.user?.id) {"),
        ("größe = 1", "höhe = 1", "print(größe)", "print(höhe)"),
    ],
)
def test_an_edit_is_carried_to_another_line(old, new, line, result):
    assert after(old, new, line, language="") == result


def test_an_offer_adds_no_syntax_error():
    assert after("a = total", "a = 12", "print(total)") == "print(12)"
    assert after("a = total", "a = 12", "total = 1", trigger=Trigger.INVOKED) is None


def test_eagerness_decides_how_sure_an_offer_must_be():
    unsure = "on = 1", "on = 2", "return pick(a, b, 1, c, 2)"
    assert [bool(after(*unsure, eagerness=one)) for one in (0.5, 1)] == [False, True]
    likely = "count = 0", "total = 0", "print(count)"
    assert [bool(after(*likely, eagerness=one)) for one in (0, 0.5)] == [False, True]


@pytest.mark.parametrize(
    ("line", "new", "is_refused"),
    [
        ("f(id)", "f(key)", False),
        ("f(key)", "f(id)", True),
        ("f(id)", "f(key", True),
    ],
)
def test_a_rewrite_neither_undoes_an_edit_nor_strands_a_bracket(line, new, is_refused):
    assert is_vetoed([Edit("id = 1", ("key = 1",))], Site(line), (new,)) == is_refused


@pytest.mark.parametrize(
    ("language", "text", "other", "start"),
    [
        (
            "python",
            "x = |Path(a)",
            "from pathlib import (\n  A,\n  Path,\n)",
            "from pathlib import Path\n\n",
        ),
        (
            "python",
            '"""A."""\nx = |Cart()',
            "class Cart:",
            '"""A."""\nfrom shop.other import Cart\n',
        ),
        (
            "python",
            "from a import (\n  b,\n)\n|re.sub()",
            "",
            "from a import (\n  b,\n)\nimport re\n",
        ),
        ("python", "def f(json):\n  |json.get(1)", "", None),
        ("python", "import os.path\n|os.getcwd()", "", None),
        ("python", "import a, os\n|os.getcwd()", "", None),
        ("python", "time = now()\n|time.hour", "", None),
        ("python", "for time in times:\n  |time.hour", "", None),
        ("python", "f(lambda code: |code.strip())", "", None),
        ("python", "x = |Cart()", "from .deep import Cart", None),
        (
            "go",
            'package a\nimport (\n\t"os"\n)\n|fmt.Println()',
            "",
            'package a\nimport (\n\t"os"\n\t"fmt"\n)',
        ),
        ("go", "package a\n|strings.Cut()", "", 'package a\n\nimport "strings"\n'),
        ("go", "package a\nlog := f()\n|log.Info()", "", None),
        (
            "java",
            "package a;\n|List x;",
            "import java.util.List;",
            "package a;\n\nimport java.util.List;\n",
        ),
        (
            "rust",
            "use a::B;\n|HashMap::new()",
            "use std::c::{HashMap, S};",
            "use a::B;\nuse std::c::HashMap;",
        ),
        (
            "typescript",
            "|useMemo(f)",
            "import { a, useMemo } from 'r';",
            "import { useMemo } from 'r';",
        ),
    ],
)
def test_a_name_just_used_gets_its_import_unless_it_is_bound(language, text, other, start):
    lines = text.replace("|", "").split("\n")
    edit = Edit(text.partition("|")[0].rpartition("\n")[2].replace("code", "x"), (lines[-1],))
    others = [Page(other.split("\n"), 0, language, "src/shop/other.py")]
    found = missing_import(edit, Page(lines, 0, language, "main.py"), others)
    assert bool(found) == bool(start)
    if found:
        lines[found[0] : found[0] + 1] = found[1]
        assert "\n".join(lines).startswith(start)


def test_lines_given_as_one_string_are_refused():
    with pytest.raises(MidspanError, match="tuples of lines"):
        next_edit(Rules(), "b", [Edit("a", "b")])


def test_any_edit_of_any_text_gives_a_change_or_nothing():
    random = Random(0)
    pieces = [*"ab((),,. \t\"'\\=é{}[]#*", "def ", "import ", "os.", "name", "\ud83d", "x" * 300]

    def line():
        return "".join(random.choices(pieces, k=random.randint(0, 7)))

    for _ in range(600):
        lines = [line() for _ in range(6)]
        news = [(old[: random.randint(0, 4)] + line(), line()) for old in lines[:2]]
        history = [
            Edit(old, new[: random.randint(0, 2)]) for old, new in zip(lines, news, strict=False)
        ]
        language = random.choice(["python", "go", "typescript", ""])
        offer = next_edit(
            Rules(), "\n".join(lines), history, random.randint(0, 9), language=language, eagerness=1
        )
        if offer:
            old, new = lines[offer.line], "\n".join(offer.new)
            assert old != new
            assert spliced(old, word_diff(old, new)) == new
