import math
from dataclasses import replace

import pytest

from midspan.engine import load
from midspan.engine.loading.loader import Loader
from tests.engine.tiny import ask, request_at

pytestmark = pytest.mark.weights

TOTAL = (
    "def total(values):\n    result = 0\n    for |\n        result += value\n    return result\n"
)
ORDERS = (
    "def total(orders):\n    amount = 0\n    for order in orders:\n"
    "        amount += order.unit_price * order.count\n    return amount\n\n\n"
)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("class P:\n    def __init__(self, x, y):\n        self.x = x\n|\n", "        self.y = y"),
        ("def area(width, height):\n    return width * hei|", "ght"),
        ("def greet(name):\n    print(|)\n", None),
    ],
)
def test_the_whole_span_preset(small, source, expected):
    completion = ask(small, source)
    assert not completion.notice
    if expected is None:
        compile(source.replace("|", completion.text), "<test>", "exec")
    else:
        assert completion.text == expected


@pytest.mark.parametrize(
    ("source", "written", "probability"),
    [
        ("import collec|", "tions.collection as collection\n", 0.000379724),
        (
            ORDERS + "def dearest(orders):\n    return max(order.unit_p| for order in orders)\n",
            "rice * order.count\n",
            0.169818,
        ),
        (ORDERS + "def mean(orders):\n|\n", "    return total(orders)\n\n", 0.0642696),
        (
            ORDERS + "def report(orders, tax_rate, discount):\n"
            "    print(round(total(orders) * (1 + tax_rate) - |\n",
            "discount))\n",
            0.117353,
        ),
    ],
    ids=["a cut token", "a copy before a tail", "an empty block", "a long line"],
)
def test_a_version_1_adapter_writes_what_it_wrote_in_the_first_release(
    small, source, written, probability
):
    """The expected values are from that release, with `verify = "off"` in float32."""
    decoder, found = small.pipeline.decoder, []

    def sampler(hole):
        found.extend((yield from decoder.sampler(hole)))
        return found

    pipeline = replace(small.pipeline, decoder=replace(decoder, sampler=sampler))
    ask(pipeline, source)
    assert found[0].text(decoder.encoder.vocabulary) == written
    assert math.prod(found[0].probabilities) == pytest.approx(probability, rel=1e-3)


def test_line_ends_and_tabs_change_no_answer(small):
    sources = TOTAL, TOTAL.replace("\n", "\r\n"), TOTAL.replace("    ", "\t")
    [text] = {ask(small, source).text for source in sources}
    assert text.startswith("value in ")


def test_the_suffix_decides_the_answer(small):
    for name in ("count", "total"):
        source = f"def f(xs):\n    |\n    for x in xs:\n        {name} += x\n    return {name}\n"
        assert small.complete(request_at(source, deadline_s=600)).text.startswith(f"{name} = ")


@pytest.mark.parametrize(("model", "adapter"), [("small", "none"), ("causal-small", "auto")])
def test_length_search_and_a_causal_model_with_no_adapter(model, adapter, monkeypatch):
    monkeypatch.setattr(Loader, "_check", lambda *_: None)  # Three more searches would be slow.
    engine = load(model, adapter=adapter, device="cpu")
    completion = ask(engine, TOTAL)
    assert (completion.text, completion.notice) == ("value in values:", "")
