"""From an edit to the next, through the Python API, with the rules alone."""

from random import Random

import pytest

from midspan.core.edits.line_changes import LineChange, lines_diff
from midspan.core.edits.missing_imports import missing_import
from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.question import Site
from midspan.core.edits.vetoes import is_pointless
from midspan.core.edits.words import spliced, word_diff
from midspan.engine import Edit, MidspanError, Trigger, next_edit
from tests.core.editing import Rules
from tests.core.test_harmless_edits import check

LANGUAGES = ["python", "go", "typescript", "rust", "json", "yaml", "toml", "css", "html"]


def after(old, new, line, **options):
    text, history = f"{new}\n{line}\n", [Edit(old, (new,))]
    offer = next_edit(Rules(), text, history, language="python", **options)
    return offer and "\n".join(offer.new)


@pytest.mark.parametrize(
    ("language", "marked"),
    [
        ("python", "class A:\n  def f(self, a«|, b»): pass\ndef h(b):\n  x.f(g(1, 2)‹|, b›)"),
        ("python", "def f(a, b«|, c=0»): pass\ndef h(c):\n  f(1, b=2‹|, c=c›)"),
        ("python", "def f(a«, retries=3|»): pass\nf('a, b'‹, retries=n|›)"),
        ("python", "def f(«a, |»b): pass\nf(‹x[1, 2], |›y)\nf(\n‹  x,\n|›  y,\n)"),
        ("java", "class A {\nvoid put(int a«|, Map<A, B> m») {}\nvoid f(M m) { put(1‹|, m›); }}"),
        ("rust", "fn put(a: u8«|, mut to: &Log») {}\nfn f(to: &Log) { put(1‹|, to›); }"),
        ("go", "func put(«|id int, »a int) {}\nfunc f(r R) { use(r.id); put(‹|r.id, ›1) }"),
        ("python", "def get(k«|, b»): pass\ndef f(b, d):\n  get(1‹|, b›)\n  d.get(1)"),
        ("python", "get(url«|, timeout=5»)\nr = get(f(x)‹|, timeout=5›)"),
        ("python", "get(a, retries=«3|5»)\nget(b, retries=‹3|5›)"),
        ("python", "name = «login|ctx.auth».name\nrole = ‹login|ctx.auth›.role"),
        ("javascript", "if (a.user«|?».ok) {}\nif (a.user‹|?›.id) {}"),
        ("python", "«größe|höhe» = 1\nprint('😀', ‹größe|höhe›)"),
        ("python", "def f(«size|count»):\n  return ‹size|count›\nf(‹size|count›=1)\ng(size=1)"),
        ("python", "\ufeffdef f(«size|count»):\n\treturn ‹size|count›"),
    ],
)
def test_an_edit_is_carried_to_another_line(language, marked):
    check(language, marked)


def test_an_offer_adds_no_syntax_error():
    assert after("a = total", "a = 12", "print(total)") == "print(12)"
    assert after("a = total", "a = 12", "total = 1", trigger=Trigger.INVOKED) is None


def test_eagerness_decides_how_sure_an_offer_must_be():
    unsure = "get(url)", "get(url).json()", "x = post(a, url)"
    assert [bool(after(*unsure, eagerness=one)) for one in (0.5, 1)] == [False, True]
    assert after("count = 0", "total = 0", "print(count)", eagerness=0) == "print(total)"


@pytest.mark.parametrize(
    ("line", "new", "is_refused"),
    [
        ("f(id)", "f(key)", False),
        ("f(key)", "f(id)", True),
        ("f(id)", "f(key", True),
    ],
)
def test_a_rewrite_neither_undoes_an_edit_nor_strands_a_bracket(line, new, is_refused):
    assert is_pointless([Edit("id = 1", ("key = 1",))], Site(line), (new,)) == is_refused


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
        ("python", "|urllib.parse.quote(a)", "", "import urllib.parse\n"),
        ("python", "|datetime.now()", "import datetime", "from datetime import datetime\n"),
        ("python", "|datetime.date.today()", "", "import datetime\n"),
        ("python", "x = |here()", '"""\nfrom helpers import here\n"""', None),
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
            "rust",
            "use a::B;\n|Cart::new()",
            "pub struct Cart;",
            "use a::B;\nuse crate::shop::other::Cart;",
        ),
        (
            "java",
            "package a;\n|Cart x;",
            "package b;\npublic class Cart {}",
            "package a;\n\nimport b.Cart;",
        ),
        ("java", "package a;\n|Cart x;", "package a;\npublic class Cart {}", None),
        ("python", "|open(a)", "from gzip import open", None),
        (
            "typescript",
            "import a from './a.js'\n|total(1)",
            "export async function total() {}",
            "import a from './a.js'\nimport { total } from './shop/other.js'\n",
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
    others = [Page(other.split("\n"), 0, language, "src/shop/other.x")]
    placed = PlacedEdit(edit, Page(lines, 0, language, "src/main.x"), len(lines) - 1)
    found = missing_import(placed, lambda name: others)
    assert bool(found) == bool(start)
    if found:
        assert "\n".join(found.made_in(lines)).startswith(start)


def test_lines_given_as_one_string_are_refused():
    with pytest.raises(MidspanError, match="tuples of lines"):
        next_edit(Rules(), "b", [Edit("a", "b")])


def test_any_edit_of_any_text_gives_a_change_or_nothing():
    random = Random(0)
    pieces = [*"ab((),,. \t\"'\\=é{}[]#*", "def ", "import ", "os.", "name", "\ud83d", "x" * 300]

    def line():
        return "".join(random.choices(pieces, k=random.randint(0, 7)))

    offers = 0
    for _ in range(400):
        old = line()
        new = (old[: random.randint(0, 4)] + line(), line())[: random.randint(0, 2)]
        lines = [*new, old, line(), old + line(), line()]
        history = [Edit(line(), (line(),)), Edit(old, new)]
        options = {"language": random.choice([*LANGUAGES, ""]), "eagerness": 1}
        if offer := next_edit(Rules(), "\n".join(lines), history, random.randint(0, 9), **options):
            old, new, offers = lines[offer.line], "\n".join(offer.new), offers + 1
            assert old != new
            assert spliced(old, word_diff(old, new)) == new
    assert offers > 40


def test_a_diff_of_lines_and_a_narrowed_rewrite_both_give_the_new_lines():
    random, choices = Random(0), ["a = 1", "  a = 1", "b(a)", "b(c, d)", "", "}"]
    for _ in range(2000):
        old, new = (random.choices(choices, k=random.randint(least, 5)) for least in (1, 0))
        text = "\n".join(old)
        for start, stop, part in reversed(lines_diff(old, new)):
            text = text[:start] + part + text[stop:]
        assert text == "\n".join(new), (old, new)
        at, gone, added, _ = LineChange(0, old, new).narrowed()
        assert gone
        assert [*old[:at], *added, *old[at + len(gone) :]] == new


@pytest.mark.parametrize(
    ("old", "new", "line", "result"),
    [
        (
            'assertEqual("a", f(0))',
            'assert f(0) == "a"',
            'assertEqual("b", f(1))',
            'assert f(1) == "b"',
        ),
        ("a = [p for p in f(1)]", "a = list(f(1))", "b = [p for p in f(2)]", "b = list(f(2))"),
    ],
)
def test_a_rewritten_line_is_imitated_with_another_lines_words(old, new, line, result):
    assert after(old, new, line, eagerness=1) == result


def test_an_import_gives_way_to_a_new_one_of_its_name():
    check("python", "from a import b«|, Path»\n‹from old import Path\n|›from c import Path2\n")
    check("python", "import a«|\nimport os.path»\nimport os.errors\n")
