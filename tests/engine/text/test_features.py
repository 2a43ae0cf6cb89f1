import pytest

from midspan.engine.text.features import NameUses
from midspan.engine.text.lexing import Outline
from midspan.engine.text.surroundings import Surroundings


def uses_in(source, language="python"):
    return NameUses.of(Outline.of(Surroundings.of(*source.split("|")), language))


@pytest.mark.parametrize(
    ("language", "source", "names"),
    [
        ("python", "def f(xs):\n    |\n    for x in xs:\n        count += x\n", ["count"]),
        ("python", "def f(xs):\n    for |\n        print(row.width, 'col')  # size\n", ["row"]),
        ("python", "def f(count):\n    |\n    total = len(count)\n    return total\n", []),
        ("python", "def f(counter):\n    |\n    return count\n", ["count"]),
        ("python", 'def f():\n    """Of an item."""\n    |\n    return item\n', ["item"]),
        ("python", "def f(xs):\n    |\n    if key in xs:\n        return 1\n", ["key"]),
        ("python", "def f():\n    |\n    return 1\n\n\ndef g():\n    return other\n", []),
        ("go", "func f() {\n\t|\n\tdata, err := read(path)\n\treturn nil\n}\n", ["path"]),
        ("javascript", "function f(a) {\n  |\n  const b = a.map(c => c + step);\n}\n", ["step"]),
    ],
)
def test_a_name_is_awaited_if_it_is_used_below_and_declared_nowhere(language, source, names):
    assert uses_in(source, language).awaited == names


def test_another_methods_variable_is_awaited_but_not_unheard_of():
    uses = uses_in(
        "class A:\n    def f(self):\n        size = 1\n\n"
        "    def g(self):\n        x = 2\n        |\n        return size + depth\n"
    )
    assert (uses.awaited, uses.unheard_of) == (["size", "depth"], ["depth"])


def test_what_is_brought_in_above_is_unused_until_some_code_uses_it():
    uses = uses_in("def f(xs, limit, key):\n    seen = set(xs)\n    |\n    return key\n")
    assert uses.unused == ["limit", "seen"]
