import pytest

from midspan.core.completion import Trigger
from midspan.engine import load
from midspan.engine.text.trimming import EmptyBlock, RestOfLine
from tests.engine.tiny import CODE, open_checkpoint, random_adapter, request_at

SOURCES = [
    "|",
    "|" + CODE,
    "\n|",
    "é|",
    "名\n|名",
    "x = '🙂|🙂'",
    "a\0b\0\na\0b\0|\0",
    "def f():\r\n\t|\r\n",
    "print(x)\n\n|\nprint(x)\n",
    "total(|) + mean(values, values)\n",
    "x, " * 700_000 + "|" + " y" * 1_000_000,
    "x" * 2_000_000 + "\n" + " " * 20_000 + "|",
]


def assert_each_gets_an_insertion_or_a_reason(engine):
    passes = 0
    for number, source in enumerate(SOURCES):
        for trigger in (Trigger.INVOKED, Trigger.AUTOMATIC):
            answer = engine.complete(request_at(source, language="python", trigger=trigger))
            assert bool(answer.text) != bool(answer.reason), number
            assert "\r" not in answer.text and 0 <= answer.confidence <= 1, number
            passes += answer.cost.passes
    assert passes >= len(SOURCES)


@pytest.mark.weights
def test_the_default_model_with_default_settings(block_small):
    assert_each_gets_an_insertion_or_a_reason(block_small)


@pytest.mark.parametrize(
    ("family", "has_adapter"),
    [
        ("modernbert", True),
        ("dcoder", True),
        ("dcoder", False),
        ("dreamon", False),
        ("qwen2", False),
    ],
)
def test_each_other_decoder(tiny, tmp_path, monkeypatch, family, has_adapter):
    for scope in (RestOfLine, EmptyBlock):  # A random model never ends its line.
        monkeypatch.setattr(scope, "max_tokens", 4)
    checkpoint = open_checkpoint(tiny(family))
    adapter = random_adapter(checkpoint, tmp_path / "adapter") if has_adapter else "none"
    monkeypatch.setattr("midspan.engine.loading.loader.Loader._check", lambda *_: None)
    engine = load(str(checkpoint.folder), adapter=adapter, device="cpu", threads=1)
    assert_each_gets_an_insertion_or_a_reason(engine)
