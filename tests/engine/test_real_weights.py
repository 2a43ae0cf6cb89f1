import pytest

from midspan.engine import load
from tests.engine.tiny import request_at

pytestmark = pytest.mark.weights

TOTAL = (
    "def total(values):\n    result = 0\n    for |\n        result += value\n    return result\n"
)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (TOTAL, "value in values:"),
        (TOTAL.replace("\n", "\r\n"), "value in values:"),
        (TOTAL.replace("    ", "\t"), "value in values:"),
        ("import collec|", "tions"),
        ("class P:\n    def __init__(self, x, y):\n        self.x = x\n|\n", "        self.y = y"),
        ("def area(width, height):\n    return width * hei|", "ght"),
        ("def greet(name):\n    print(|)\n", None),
    ],
)
def test_the_whole_span_preset(small, source, expected):
    completion = small.complete(request_at(source, language="python"))
    assert not completion.notice
    if expected is None:
        compile(source.replace("|", completion.text), "<test>", "exec")
    else:
        assert completion.text == expected


def test_the_suffix_decides_the_answer(small):
    for name in ("count", "total"):
        source = f"def f(xs):\n    |\n    for x in xs:\n        {name} += x\n    return {name}\n"
        assert small.complete(request_at(source)).text.startswith(f"{name} = ")


@pytest.mark.parametrize(("model", "adapter"), [("small", "none"), ("causal-small", "auto")])
def test_length_search_and_a_causal_model_with_no_adapter(model, adapter):
    engine = load(model, adapter=adapter, device="cpu")
    completion = engine.complete(request_at(TOTAL, language="python", deadline_s=600))
    assert (completion.text, completion.notice) == ("value in values:", "")
